"""The rows that a site publishes from Python: arrays, a pandas frame or a PyTorch Dataset."""

from collections.abc import Mapping
from typing import Any

from . import _C
from ._arrays import as_tensor
from ._C import Dataset, Tensor
from ._errors import Error
from ._settings import MemoryFiles, is_array, is_frame

# In a row that is one dict, as in Hugging Face's datasets, these keys are the labels.
_LABEL_KEYS = ("label", "labels")


def to_rows(name: str, data: Any) -> _C._Rows:
    if is_frame(data):
        with MemoryFiles() as files:
            return _C._Rows.of_csv(*files.csv(name, data))
    if isinstance(data, Dataset):
        return _C._Rows.of_arrays(data)
    if isinstance(data, tuple) and len(data) == 2:
        return _C._Rows.of_arrays(Dataset(*data))
    if is_array(data):
        return _C._Rows.of_arrays(Dataset(data))
    if isinstance(data, str | bytes | Mapping) or not (
        hasattr(data, "__getitem__") and hasattr(data, "__len__")
    ):
        raise TypeError(
            f"the dataset {name!r} is a {type(data).__name__}; give (features, labels), a pandas "
            "frame, or a PyTorch Dataset with __len__ and __getitem__"
        )
    if isinstance(data, list) and len(data) == 2 and all(map(is_array, data)):
        raise TypeError(f"the dataset {name!r} is a list; give (features, labels) as a tuple")
    if len(data) == 0:
        raise Error(f"the dataset {name!r} has no rows")
    # The library asks for no rows to learn the types and shapes.
    no_rows = _collate([data[0]]).select([])
    return _C._Rows.of_function(
        len(data), lambda indices: _collate([data[i] for i in indices]) if indices else no_rows
    )


def _collate(rows: list[Any]) -> Dataset:
    features, labels = zip(*map(_split, rows), strict=True)
    return Dataset(_stack(features), None if labels[0] is None else _stack(labels))


def _split(row: Any) -> tuple[Any, Any]:
    """A row's features, and its labels or None."""
    if isinstance(row, Mapping):
        features = {key: value for key, value in row.items() if key not in _LABEL_KEYS}
        return features, {key: row[key] for key in _LABEL_KEYS if key in row} or None
    if not isinstance(row, tuple | list):
        return row, None
    if len(row) not in (1, 2):
        raise Error(
            f"a row has {len(row)} parts; return (features, labels), with a dict by name for "
            "several of either"
        )
    return row[0], row[1] if len(row) == 2 else None


def _stack(parts: tuple[Any, ...]) -> Tensor | dict[str, Any]:
    if isinstance(parts[0], Mapping):
        return {key: _stack(tuple(part[key] for part in parts)) for key in parts[0]}
    return _C.stack([as_tensor(part) for part in parts])
