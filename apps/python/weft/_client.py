"""A client of `weft serve`: all that `weft submit`, `jobs`, `logs`, `cancel` and `fetch` do."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from . import _C
from ._C import Plan
from ._cluster import Tls, as_tls
from ._errors import Error
from ._run import Run
from ._settings import MemoryFiles, PathLike, to_toml
from ._train import as_plan

_ENDED = ("finished", "failed", "rejected", "cancelled")


@dataclass(frozen=True)
class JobInfo:
    """A submitted job at one moment. The fields are those of `weft jobs --json`."""

    id: str
    state: str
    name: str
    submitter: str
    dataset: str
    sites: list[str]
    part: str | None
    round: int
    rounds: int
    waiting_for: str | None
    awaiting_approval: dict[str, str]
    reason: str | None
    submitted: datetime
    ended: datetime | None


@dataclass(frozen=True)
class LogLine:
    """A line of a job's log. Its level is "info", "warning" or "error"."""

    time: datetime
    level: str
    text: str

    def __str__(self) -> str:
        level = "" if self.level == "info" else f"{self.level}: "
        return f"{self.time:%Y-%m-%dT%H:%M:%SZ}  {level}{self.text}"


class CoordinatorClient:
    """Submits jobs to the `weft serve` at HOST:PORT, and follows them. Thread-safe.

    `tls` has the files `ca`, `cert` and `key` of a submitter. Or `config` is a file with the key
    `tls`, as `weft enroll` writes. Each call makes a connection of its own.
    """

    def __init__(
        self,
        address: str,
        *,
        tls: Tls | None = None,
        config: PathLike | None = None,
        insecure: bool = False,
        proxy: str = "",
    ) -> None:
        file = None if config is None else Path(config).absolute()
        files = None if tls is None else as_tls(tls)
        self._client = _C._CoordinatorClient(address, file, files, insecure, proxy)

    def submit(
        self,
        job: PathLike | Mapping[str, Any],
        *,
        model: Plan | None = None,
        loss: Plan | None = None,
        name: str = "",
        set: Mapping[str, object] | None = None,
        unset: Iterable[str] = (),
    ) -> str:
        """Queues a job, and returns its id once the coordinator has checked and stored it.

        `job`, `model` and `loss` are as in `weft.train`. The model's files are sent, and no data
        is. `set` overrides keys, as in `{"train.optimizer.lr": 0.01}`, and `unset` removes them.
        """
        submission = _C._Submission()
        submission.name = name
        submission.unset = [unset] if isinstance(unset, str) else list(unset)
        if model is not None:
            submission.model = as_plan("model", model)
        if loss is not None:
            submission.loss = as_plan("loss", loss)
        with MemoryFiles() as files:
            submission.set = [_assignment(key, value, files) for key, value in (set or {}).items()]
            if isinstance(job, Mapping):
                submission.text = to_toml(job, files)
            else:
                submission.file = Path(job)
            for key in files.keys:
                if key.startswith("evaluate."):
                    raise Error(
                        f"{key} cannot be a frame or an array, since a submitted job carries no "
                        "data. Give the name of a file that the coordinator's operator has "
                        "published, or evaluate at the sites, with holdout"
                    )
            return self._client.submit(submission, _warn).id

    def jobs(self) -> list[JobInfo]:
        """All the coordinator's jobs, the oldest first."""
        return [_job_info(job) for job in self._client.jobs()]

    def job(self, id: str | int) -> JobInfo:
        return _job_info(self._client.job(str(id)))

    def logs(self, id: str | int) -> list[LogLine]:
        """The job's log so far. To follow it, give `wait` an `on_line`."""
        return [_log_line(line) for line in self._client.log(str(id))]

    def wait(
        self,
        id: str | int,
        *,
        on_line: Callable[[LogLine], object] | None = None,
        timeout: float | None = None,
    ) -> JobInfo:
        """Waits until the job has ended, in any way, also while the coordinator restarts.

        `on_line`, such as `print`, gets each line of the job's log. After `timeout` seconds this
        raises an Error. Neither that nor Ctrl-C ends the job.
        """

        def pass_on(line: _C._JobLogLine) -> None:
            if on_line is not None:
                on_line(_log_line(line))

        milliseconds = None if timeout is None else math.ceil(min(timeout, 1e9) * 1000)
        return _job_info(self._client.wait(str(id), pass_on, milliseconds))

    def cancel(self, id: str | int) -> JobInfo:
        """Ends the job for good. Its saved rounds can still be fetched."""
        return _job_info(self._client.cancel(str(id)))

    def fetch(self, id: str | int, out: PathLike) -> Run:
        """Copies the run's folder, as it was after its last saved round. It replaces no file."""
        self._client.fetch(str(id), Path(out))
        return Run(out)

    def delete(self, id: str | int) -> None:
        """Removes an ended job from the coordinator, with its log and its run."""
        self._client.remove(str(id))


def _assignment(key: str, value: object, files: MemoryFiles) -> str:
    if value is None:
        raise TypeError(f"the setting {key} cannot be None; to remove it, give unset=[{key!r}]")
    return f"{key}={to_toml({'value': value}, files).partition(' = ')[2]}"


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _job_info(job: _C._JobInfo) -> JobInfo:
    has_ended = job.state in _ENDED
    return JobInfo(
        id=job.id,
        state=job.state,
        name=job.name,
        submitter=job.submitter,
        dataset=job.dataset,
        sites=job.sites,
        part=job.part or None,
        round=job.round,
        rounds=job.rounds,
        waiting_for=None if has_ended else job.reason or None,
        awaiting_approval=job.awaiting_approval,
        reason=job.reason or None if has_ended else None,
        submitted=datetime.fromtimestamp(job.submitted, UTC),
        ended=None if job.ended is None else datetime.fromtimestamp(job.ended, UTC),
    )


def _log_line(line: _C._JobLogLine) -> LogLine:
    level = ("info", "warning", "error")[line.level]
    return LogLine(datetime.fromtimestamp(line.time, UTC), level, line.text)
