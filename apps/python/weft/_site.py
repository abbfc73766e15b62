"""A site in this process: a node that publishes data, under its owner's rules."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from . import _C, _exit
from ._arrays import as_tensor
from ._C import ApprovalRequest, Plan
from ._errors import Error
from ._rows import to_rows
from ._settings import MemoryFiles, PathLike, is_array, to_toml


def _is_in_memory(value: object) -> bool:
    """Whether a value is data, and not a file's name, or a table of names and options."""
    if isinstance(value, Mapping):
        return any(map(is_array, value.values()))
    return value is not None and not isinstance(value, str | os.PathLike)


def _take_rows(table: dict[str, Any]) -> object:
    """Removes the rows from a dataset's keys, and returns them. None if they are in files."""
    if "rows" in table:
        return table.pop("rows")
    if _is_in_memory(table.get("table")):
        return table.pop("table")
    if _is_in_memory(table.get("features")):
        return table.pop("features"), table.pop("labels", None)
    return None


def _take_test(table: dict[str, Any]) -> object:
    """The same for the rows of its `test`, which is rows or a dict of the same keys."""
    test = table.get("test")
    if not isinstance(test, Mapping):
        return table.pop("test") if _is_in_memory(test) else None
    others = dict(test)
    if (rows := _take_rows(others)) is None:
        return None
    if others:
        raise TypeError(f"a `test` in memory takes no `{next(iter(others))}`")
    del table["test"]
    return rows


def read_site(config: PathLike | None, keys: Mapping[str, Any]) -> _C._SiteFile:
    """Takes the Python objects out of a site's keys, and has the library read the rest."""
    keys = dict(keys)

    def tables(kind: str, main_key: str) -> dict[str, dict[str, Any]]:
        if not isinstance(keys.get(kind), Mapping | None):
            raise TypeError(f"`{kind}` must be a dict by name")
        keys[kind] = {
            name: dict(value) if isinstance(value, Mapping) else {main_key: value}
            for name, value in (keys.get(kind) or {}).items()
        }
        return dict(keys[kind])

    datasets, ids, tests = {}, {}, {}
    for name, table in tables("datasets", "rows").items():
        if (rows := _take_rows(table)) is not None:
            datasets[name] = to_rows(name, rows)
        if _is_in_memory(table.get("ids")):
            ids[name] = _as_texts(table.pop("ids"))
        if (rows := _take_test(table)) is not None:
            tests[name] = to_rows(name, rows)
    tensors = {
        name: as_tensor(table.pop("file"))
        for name, table in tables("tensors", "file").items()
        if _is_in_memory(table.get("file"))
    }
    models = {
        name: table.pop("file")
        for name, table in tables("models", "file").items()
        if isinstance(table.get("file"), Plan)
    }
    objects = _C._SiteObjects(datasets, tensors, models)

    if config is None:
        with MemoryFiles() as files:
            file = _C._SiteFile.parse(to_toml(keys, files), objects)
    else:
        for key, value in keys.items():
            if key not in ("datasets", "tensors", "models") or any(value.values()):
                raise TypeError(f"beside a site's file, give only data; put `{key}` in the file")
        file = _C._SiteFile.load(Path(config).absolute(), objects)
    for name, own in ids.items():
        file.site.set_ids(name, own)
    for name, test in tests.items():
        file.site.set_test(name, test)
    return file


def _as_texts(ids: Any) -> list[str]:
    return [str(one) for one in (ids.tolist() if hasattr(ids, "tolist") else ids)]


class SiteOwner:
    """What the owner of a node in this process can see and decide."""

    def __init__(self, site: _C._Site) -> None:
        self._site = site

    @property
    def address(self) -> str:
        """The HOST:PORT that it listens on. Empty if it does not listen."""
        return self._site.address()

    def drivers(self) -> list[str]:
        """The names of the drivers that have a link to it now."""
        return self._site.drivers()

    def samples(self) -> int:
        """Rows trained on so far, each as often as it was used."""
        return self._site.samples()

    def pending(self) -> list[ApprovalRequest]:
        """The jobs that wait for the owner, the latest first. This needs a `state_dir`."""
        return self._site.pending()

    def approve(self, id: str) -> None:
        self._site.approve(id)

    def reject(self, id: str) -> None:
        """Also withdraws an approval."""
        self._site.reject(id)

    def replace(self, dataset: str, rows: object, ids: Iterable[object] = ()) -> None:
        """Replaces a dataset's rows, from each job's next round on, and keeps its rules."""
        self._site.replace(dataset, to_rows(dataset, rows), _as_texts(ids))


class Site(SiteOwner):
    """A site for others to drive. It works in the background until `close()`, or until exit.

    The keywords are the keys of a site's file, and Python objects may stand in place of its data
    files. With the file `config`, only such objects may be given.
    """

    def __init__(self, config: PathLike | None = None, /, **keys: Any) -> None:
        file = read_site(config, keys)
        self._closed = threading.Event()
        self._cluster = _C._Cluster(file.cluster)
        try:
            super().__init__(self._cluster.serve(file.site))
            self._metrics = _C._SiteMetrics(file, self._site)
        except BaseException:
            self._cluster.close()
            raise
        _exit.register(self.close)

    @property
    def metrics_address(self) -> str | None:
        """The HOST:PORT of its /metrics, if it has the key `metrics`."""
        return self._metrics.address()

    def wait(self) -> None:
        """Waits until Ctrl-C, or until another thread closes the site.

        Raises Error if a GPU fails in a way that only a restart of the process mends.
        """
        while not self._closed.wait(0.1):
            if (failure := _C._gpu_failure()) is not None:
                raise Error(failure)

    def close(self) -> None:
        """Stops the site, after its current step."""
        self._metrics.close()
        self._cluster.close()
        self._closed.set()
        _exit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
