"""Scores a finished model: all that the command `weft evaluate` does."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import _C
from ._C import Plan
from ._client import CoordinatorClient
from ._cluster import Tls, as_tls
from ._errors import Error
from ._run import Run
from ._settings import MemoryFiles, PathLike, is_array, is_frame


@dataclass(frozen=True)
class Estimate:
    """A metric, and its 95% confidence interval if it has one."""

    value: float
    low: float | None = None
    high: float | None = None
    approximate: bool = False
    """Whether it is estimated from binned scores."""


def _estimates(metrics: Mapping[str, Any]) -> dict[str, Estimate]:
    return {
        name: Estimate(**(own | {"value": float("nan") if own["value"] is None else own["value"]}))
        for name, own in metrics.items()
    }


class Evaluation:
    """The metrics of a model on a file, or at sites. Printing it gives the command's table."""

    def __init__(self, result: _C._ModelEvaluation) -> None:
        self._result = result
        self._json = json.loads(result.json())
        self._all = self._json.get("all") or self._json["test"]

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Reads the folder of an evaluation, or that of a run, which has its best round's."""
        return cls(_C._ModelEvaluation.load(folder))

    @property
    def rows(self) -> int:
        return int(self._all["rows"])

    @property
    def metrics(self) -> dict[str, Estimate]:
        """By name, over the file or over all the sites."""
        return _estimates(self._all["metrics"])

    @property
    def sites(self) -> dict[str, dict[str, Estimate]]:
        """Each site's own metrics."""
        return {site["site"]: _estimates(site["metrics"]) for site in self._json.get("sites", [])}

    @property
    def per_class(self) -> dict[str | int, dict[str, Estimate]]:
        """The metrics of each class, or each of several labels, by its name or else its number."""
        return {
            entry.get("name", entry["index"]): _estimates(entry["metrics"])
            for entry in self._all["per_class"]
        }

    def to_dict(self) -> dict[str, Any]:
        """What `weft evaluate --json` prints."""
        return dict(json.loads(self._result.json()))

    def __repr__(self) -> str:
        lines = []
        for table in self._result.tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table] + [""]
        return "\n".join(lines + self._result.notes()).rstrip()


def evaluate(
    model: Run | Plan | PathLike,
    data: Any = None,
    labels: Any = None,
    *,
    best: bool = False,
    dataset: str | None = None,
    sites: Iterable[str] | int | None = None,
    listen: str | None = None,
    to: str | CoordinatorClient | None = None,
    quorum: int | None = None,
    patience: float | None = None,
    tls: Tls | None = None,
    insecure: bool = False,
    all_rows: bool = False,
    task: str | None = None,
    group: str | None = None,
    varies_by_site: Iterable[str] = (),
    format: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Scores a model on `data`, or at the sites that publish `dataset`, and waits for the result.

    `data` is a file, a pandas frame, an array, or a dict of arrays or files by the model's inputs.
    Arrays need `labels`. `sites` lists the sites that listen, or counts those that dial in to
    `listen`. `format` has the options of a file, such as {"delimiter": ";"} or {"masks": folder}.
    `to` is the address of a lasting coordinator, or a client of one. A run stands for its last
    round, or with `best` for its best round. The other keywords are the flags of `weft evaluate`.
    """
    options = _C._EvaluateOptions()
    if isinstance(model, Plan):
        options.plan = model
    elif isinstance(model, Run | str | os.PathLike):
        options.model = Path(model.folder if isinstance(model, Run) else model)
    else:
        raise TypeError(
            f"the model is a {type(model).__name__}; give a run, a path, or a weft.Plan from "
            "weft.from_torch"
        )
    options.dataset, options.task, options.group = dataset or "", task or "", group or ""
    options.listen, options.quorum, options.best = listen, quorum, best
    options.insecure, options.all_rows, options.overwrite = insecure, all_rows, overwrite
    options.varies_by_site = _as_list(varies_by_site)
    if isinstance(sites, int):
        options.site_count = sites
    elif sites is not None:
        options.sites = _as_list(sites)
    if patience is not None:
        options.set_patience(patience)
    if tls is not None:
        options.tls = as_tls(tls)
    if out is not None:
        options.out = Path(out).absolute()
    for key, value in (format or {}).items():
        if not hasattr(options.format, key):
            raise TypeError(f"a file's format has no option {key!r}")
        setattr(options.format, key, value)

    if is_frame(data) and labels is not None:
        raise TypeError(
            "a frame brings its labels, in the column that the model was trained on; "
            "leave out labels="
        )
    client = CoordinatorClient(to, tls=tls, insecure=insecure) if isinstance(to, str) else to

    with MemoryFiles() as files:
        if is_frame(data):
            data, options.format.header = files.csv("frame", data)
            options.format.delimiter, options.format.decimal = ",", "."
        if isinstance(data, Mapping):
            options.inputs = [f"{name}={_file_of(name, data[name], files)}" for name in data]
        elif data is not None:
            options.inputs = [str(_file_of("data", data, files))]
        if labels is not None:
            options.labels = _file_of("labels", labels, files)
        try:
            return Evaluation(_C._evaluate(options, client._client if client else None, _say))
        except Error as error:
            # Names the caller's argument, and not the file in memory that stands for it.
            own_file = re.escape(str(files.folder)) + r"/\d+-(\S+?)\.(?:csv|npy)"
            error.args = (re.sub(own_file, r"the \1", str(error)),)
            raise


def _as_list(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _file_of(name: str, value: object, files: MemoryFiles) -> Path:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if not is_array(value):
        raise TypeError(f"{name} is a {type(value).__name__}; give a file, a frame or an array")
    if not hasattr(value, "detach") and np.asarray(value).dtype.kind in "OSU":
        raise TypeError(
            f"{name} must be numbers, such as the number of each row's class from 0; a model that "
            "was trained on a table takes a frame, with the names of the classes in a column"
        )
    return files.npy(name, value)


def _say(text: str, is_warning: bool) -> None:
    print(f"warning: {text}" if is_warning else text, file=sys.stderr, flush=True)
