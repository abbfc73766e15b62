"""Runs a job: all that the command `weft train` does."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from . import _C, _exit
from ._C import Plan
from ._cluster import Tls, as_tls
from ._command import PROGRAM
from ._progress import Progress
from ._run import Run, metrics_lines
from ._settings import MemoryFiles, PathLike, assignments, to_toml

OnRound = Callable[[dict[str, Any]], object]


def train(
    job: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    set: Mapping[str, object] | None = None,
    model: Plan | None = None,
    loss: Plan | None = None,
    on_round: OnRound | None = None,
    resume: bool = False,
    overwrite: bool = False,
    listen: str | None = None,
    tls: Tls | None = None,
    insecure: bool = False,
    device: str | None = None,
    trace: PathLike | None = None,
    stop: threading.Event | None = None,
    progress: bool = True,
) -> Run:
    """Trains a job into the folder `out`, and waits until it has finished.

    `job` is a job file, or a dict of the same keys, in which arrays and pandas frames may stand in
    place of data files. `set` overrides keys, as in `{"train.optimizer.lr": 0.01}`, and None there
    removes one. `model` and `loss` take the place of the job's own. `on_round` gets the metrics of
    each round, once it is saved; in a fold or a sweep's run, with that run's folder as "run". Most
    other keywords are the flags of `weft train`.

    Ctrl-C, SIGTERM, an exception in `on_round` and setting `stop` each drop the round that is
    running, and keep those before it for `resume=True`. A parallel job keeps that round's steps
    too. With `stop`, the call returns normally. After SIGTERM, the program ends.
    """
    overrides = _C._JobOverrides()
    overrides.listen, overrides.insecure = listen, insecure
    if model is not None:
        overrides.model = as_plan("model", model)
    if loss is not None:
        overrides.loss = as_plan("loss", loss)
    if tls is not None:
        overrides.tls = as_tls(tls)
    options = _C._RunOptions()
    options.out, options.site_program = Path(out).absolute(), PROGRAM
    options.resume, options.overwrite = resume, overwrite
    if trace is not None:
        options.trace = Path(trace).absolute()
    if device is not None:
        options.set_device(device)

    with _deferred_sigterm() as terminated, ExitStack() as stack:
        files = stack.enter_context(MemoryFiles())
        if set is not None:
            overrides.set = assignments(set, files, quotes_keys=False)
            overrides.unset = [key for key, value in set.items() if value is None]
        if isinstance(job, Mapping):
            checked = _C._Job.parse(to_toml(job, files), overrides)
        else:
            checked = _C._Job.load(job, overrides)
        stops = [terminated] if stop is None else [terminated, stop]
        observer = _Observer(options.out, Progress(checked.rounds(), progress), on_round, stops)
        _exit.register(observer.stop_and_wait)
        stack.callback(_exit.unregister, observer.stop_and_wait)
        stack.callback(observer.close)
        try:
            observer.show(checked.run(options, observer))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"The finished rounds are in {out}, and resume=True continues them.")
            raise
    return Run(options.out)


def as_plan(name: str, plan: object) -> Plan:
    if isinstance(plan, Plan):
        return plan
    raise TypeError(
        f"{name} must be a weft.Plan, not a {type(plan).__name__}; make one with weft.from_torch, "
        "weft.trace or weft.load_model"
    )


@contextmanager
def _deferred_sigterm() -> Iterator[threading.Event]:
    """Gives an event that SIGTERM sets. The signal ends the program only after the block.

    A handler that the program has set is left alone.
    """
    terminated = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield terminated
        return
    signal.signal(signal.SIGTERM, lambda _number, _frame: terminated.set())
    try:
        yield terminated
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if terminated.is_set():
            signal.raise_signal(signal.SIGTERM)


class _Observer:
    """The callbacks of one run, which the library calls on the thread that called `train`."""

    def __init__(
        self, out: Path, progress: Progress, on_round: OnRound | None, stops: list[threading.Event]
    ) -> None:
        self._out, self._progress, self._on_round, self._stops = out, progress, on_round, stops
        self._run = out
        self._is_exiting = False
        self._ended = threading.Event()

    def is_stopped(self) -> bool:
        return self._is_exiting or any(stop.is_set() for stop in self._stops)

    def on_message(self, text: str, site: str, is_warning: bool) -> None:
        self._progress.message(f"{site}: {text}" if site else text, is_warning)

    def on_progress(self, round: int, fraction: float) -> None:
        self._progress.advance(round, fraction)

    def on_part(self, name: str, folder: Path, rounds: int, is_baseline: bool) -> None:
        self._run = folder
        self._progress.restart(f"baseline: {name}" if is_baseline else name, rounds)

    def show(self, tables: list[list[list[str]]]) -> None:
        for table in tables:
            self._progress.table(table)

    def on_round(self) -> None:
        metrics = json.loads(metrics_lines(self._run)[-1])
        if self._run != self._out:
            metrics["run"] = self._run.relative_to(self._out).as_posix()
        self._progress.round_saved(metrics)
        if self._on_round is not None:
            self._on_round(metrics)

    def close(self) -> None:
        self._ended.set()
        self._progress.close()

    def stop_and_wait(self) -> None:
        """For a run on a daemon thread, when the program exits."""
        self._is_exiting = True
        self._ended.wait()
