"""Turns a dict of settings into the TOML text that the library reads and checks."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import _C
from ._arrays import as_tensor
from ._errors import Error

PathLike = str | os.PathLike[str]

# The keys that name files of arrays. Elsewhere, as for class weights, an array is a list.
_ARRAY_KEY = re.compile(r"(simulate|parallel|evaluate|datasets)\.(.+\.)?(features|labels)(\..+)?")


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


class MemoryFiles:
    """Files for the library's readers, also in a simulated site, that never reach the disk."""

    def __enter__(self) -> Self:
        self._open = ExitStack()
        self.keys: list[str] = []
        self.folder = Path(self._open.enter_context(tempfile.TemporaryDirectory(prefix="weft-")))
        return self

    def __exit__(self, *raised: object) -> None:
        self._open.close()

    def _create(self, key: str, extension: str) -> Path:
        descriptor = _C._memory_file()
        self._open.callback(os.close, descriptor)
        self.keys.append(key)
        # A link, so that errors show the key, and readers see the extension.
        link = self.folder / f"{len(self.keys)}-{key.replace('/', '_')[:100]}{extension}"
        link.symlink_to(Path("/proc/self/fd").resolve() / str(descriptor))
        return link

    def npy(self, name: str, array: object) -> Path:
        file = self._create(name, ".npy")
        with file.open("wb") as out:
            np.save(out, as_tensor(array).numpy())
        return file

    def csv(self, name: str, frame: Any) -> tuple[Path, bool]:
        """The frame without its index, and whether the file has a header."""
        if frame.columns.nlevels > 1:
            raise Error(f"{name} has columns of several levels; give each column one name")
        header = list(frame.columns) != list(range(frame.shape[1]))
        file = self._create(name, ".csv")
        # With these line ends, a cell that holds a carriage return is quoted too.
        frame.to_csv(file, index=False, header=header, lineterminator="\r\n")
        return file, header


def to_toml(settings: Mapping[str, object], files: MemoryFiles) -> str:
    """A key whose value is None is left out. Arrays and frames become files in `files`."""
    return "\n".join(assignments(settings, files, quotes_keys=True))


def assignments(
    settings: Mapping[str, object], files: MemoryFiles, *, quotes_keys: bool
) -> list[str]:
    """A "KEY = VALUE" for each setting. Without `quotes_keys`, a key may be a path with dots."""

    def text(value: str) -> str:
        # JSON's escapes are TOML's too, but for the one control character that JSON leaves.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    def pairs(table: Mapping[Any, object], prefix: str) -> list[str]:
        name = text if prefix or quotes_keys else str
        given = ((str(key), value) for key, value in table.items() if value is not None)
        return [f"{name(key)} = {spell(value, prefix + key)}" for key, value in given]

    def spell(value: object, key: str) -> str:
        if is_frame(value) and key.endswith(".table"):
            file, header = files.csv(key, value)
            value = {"file": file, "header": header, "delimiter": ",", "decimal": "."}
        elif is_array(value) and _ARRAY_KEY.fullmatch(key):
            value = files.npy(key, value)
        elif hasattr(value, "tolist"):
            value = value.tolist()
        match value:
            case bool():
                return str(value).lower()
            case int() | float():
                return repr(value)
            case str() | os.PathLike():
                return text(os.fsdecode(value))
            case Mapping():
                return "{" + ", ".join(pairs(value, key + ".")) + "}"
            case list() | tuple() | range():
                return "[" + ", ".join(spell(v, f"{key}[{i}]") for i, v in enumerate(value)) + "]"
        hint = "; give a model as model= and a loss as loss=" if callable(value) else ""
        raise TypeError(f"the setting {key} cannot be a {type(value).__name__}{hint}")

    return pairs(settings, "")
