"""The model's parameters, buffers and constants as Weft tensors."""

import torch

from .. import _C
from .._arrays import from_dlpack
from .._errors import Error
from .export import Callee

HALF_TYPES = (torch.bfloat16, torch.float16)


def dtype_of(dtype: torch.dtype) -> _C.dtype:
    """The type that Weft computes in where PyTorch computes in `dtype`."""
    if dtype.is_complex:
        raise Error("complex numbers")
    own = {
        torch.float64: _C.dtype.float64,
        torch.uint8: _C.dtype.uint8,
        torch.bool: _C.dtype.bool,
    }
    return own.get(dtype, _C.dtype.float32 if dtype.is_floating_point else _C.dtype.int64)


def computed(value: torch.Tensor) -> _C.Tensor:
    """A copy of `value`, in the type that Weft computes in."""
    return from_dlpack(value.float() if value.dtype in HALF_TYPES else value)


class State:
    def __init__(self, callee: Callee) -> None:
        model = callee.model
        self.weights: dict[str, _C.Tensor] = {}  # A tied weight is here under each of its names.
        self.parameters = {name for name, _ in model.named_parameters()}
        self._constants: list[tuple[torch.Tensor, _C.Tensor]] = []
        saved = {id(value) for value in model.state_dict(keep_vars=True).values()}
        made: dict[int, _C.Tensor] = {}
        for name, value in [
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ]:
            if torch.nn.parameter.is_lazy(value) or value.is_meta:
                raise Error(f'from_torch: "{name}" has no values yet; run the model once first')
            if isinstance(value, torch.nn.Parameter) or id(value) in saved:
                if id(value) not in made:
                    made[id(value)] = _weight(name, value)
                self.weights[name] = made[id(value)]

    def constant(self, value: torch.Tensor) -> _C.Tensor:
        """One Weft tensor for equal constants, so that the two modes share it."""
        for known, tensor in self._constants:
            if known is value or (known.dtype == value.dtype and torch.equal(known, value)):
                return tensor
        self._constants.append((value, computed(value)))
        return self._constants[-1][1]


def _weight(name: str, value: torch.Tensor) -> _C.Tensor:
    if not isinstance(value, torch.nn.Parameter) or not value.is_floating_point():
        return _C.buffer(name, computed(value))
    # Only a frozen matrix stays in 16 bits. Vectors are small, and a norm takes them directly.
    is_stored = not value.requires_grad and value.ndim > 1
    return _C.parameter(
        name, from_dlpack(value) if is_stored else computed(value), value.requires_grad
    )
