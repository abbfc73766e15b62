"""Tensors from the arrays of other libraries, and from Python's lists and numbers."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _C
from ._C import Place, Tensor
from ._errors import Error


def from_dlpack(array: object) -> Tensor:
    """A tensor at home with a copy of `array`, which may have any strides.

    Integer types that Weft lacks become int64.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        array = array.detach().resolve_neg().cpu()
    elif isinstance(array, np.ndarray):
        if array.dtype.kind not in "biuf":
            raise Error(f"a tensor holds numbers, and this array holds {array.dtype}")
        if np.ma.is_masked(array):
            raise Error("a tensor has no mask; fill the masked elements first")
        # DLPack has neither a byte order nor strides of a part of an element.
        if not array.dtype.isnative or any(step % array.itemsize for step in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
    elif not hasattr(array, "__dlpack__") and type(array).__name__ != "PyCapsule":
        raise TypeError(f"a {type(array).__name__} does not support DLPack; try weft.tensor")
    return _C._from_dlpack(array)


def tensor(
    data: object, dtype: _C.dtype | None = None, device: Place | str | None = None
) -> Tensor:
    """A tensor with a copy of `data`: an array of any library, a number, or nested lists.

    As in PyTorch, Python's floats become float32 unless `dtype` says otherwise.
    """
    if isinstance(data, Tensor):
        made = data.detach()
    elif hasattr(data, "__dlpack__"):
        made = from_dlpack(data)
    else:
        made = from_dlpack(np.asarray(data))
        if dtype is None and made.dtype == _C.dtype.float64 and not hasattr(data, "__array__"):
            dtype = _C.dtype.float32
    if dtype is not None:
        made = made.to(dtype)
    return made if device is None else made.to(device)


def as_tensor(data: object) -> Tensor:
    """`data` itself if it is a Weft tensor, and otherwise `tensor(data)`."""
    return data if isinstance(data, Tensor) else tensor(data)


def as_tensors(arrays: Mapping[str, object]) -> dict[str, Tensor]:
    return {name: as_tensor(array) for name, array in arrays.items()}


def for_caller(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """The weights as PyTorch tensors if the program has imported PyTorch, or else as they are."""
    torch = sys.modules.get("torch")
    if torch is None:
        return dict(weights)
    return {name: torch.from_dlpack(value) for name, value in weights.items()}
