"""Ops that make tensors, with fixed or random values."""

import math
from typing import Any

from ... import _C
from ..._C import Tensor, dtype
from ..._errors import Error
from ..numbers import as_scalar
from .registry import converts, register_all, require


def full(kind: dtype, size: Any, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(kind).broadcast_to(size)
    return _C.full(size, value, kind)


@converts("arange", takes_type=True)
def arange(kind: dtype, *bounds: Any) -> Tensor:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(not any(isinstance(x, Tensor) for x in bounds), "a length that depends on values")
    if start == 0 and step == 1 and not isinstance(end, float):
        return _C.arange(end)
    if any(isinstance(x, _C.Dim) for x in bounds):
        require(not isinstance(step, float), "a free length with a step that is not an integer")
        try:
            count = (
                end - start + (step + 1 if isinstance(step, int) and step < 0 else step - 1)
            ) // step
        except Error:  # The batch size alone takes no sum, and a free step only an exact quotient.
            count = (end - start) // step
    else:
        count = max(math.ceil((end - start) / step), 0)
    positions = _C.arange(count)
    return (positions.double() if kind.is_floating_point else positions) * step + start


@converts("linspace", takes_type=True)
def linspace(kind: dtype, start: Any, end: Any, steps: Any) -> Tensor:
    gaps = _C.maximum(as_scalar(steps) - 1, 1).double()
    return _C.arange(steps).double() * ((as_scalar(end) - start) / gaps) + start


@converts("eye", takes_type=True)
def eye(kind: dtype, rows: Any, columns: Any = None) -> Tensor:
    return _C.eq(_C.arange(rows).unsqueeze(1), _C.arange(rows if columns is None else columns))


def integers(low: Any, high: Any, size: Any) -> Tensor:
    return (_C.rand(size, dtype=dtype.float64) * (as_scalar(high) - low)).long() + low


@converts("bernoulli")
def bernoulli(x: Tensor, chance: Any = None) -> Tensor:
    return _C.rand(x.shape) >= 1 - (x if chance is None else chance)


@converts("normal")
def normal(*arguments: Any) -> Tensor:
    """torch.normal(mean, std), with or without a size, and x.normal_(mean, std)."""
    if len(arguments) == 2:
        mean, std = arguments
        return _C.randn((as_scalar(mean) + as_scalar(std)).shape) * std + mean
    if isinstance(arguments[0], Tensor):
        return _C.randn(arguments[0].shape) * arguments[2] + arguments[1]
    return _C.randn(arguments[2]) * arguments[1] + arguments[0]


register_all(
    {
        "zeros empty": lambda kind, size: full(kind, size, 0),
        "ones": lambda kind, size: full(kind, size, 1),
        "full": full,
        "scalar_tensor": lambda kind, value: full(kind, (), value),
        "empty_strided": lambda kind, size, strides, *rest: full(kind, size, 0),
        "zeros_like empty_like zero": lambda kind, x: full(kind, x.shape, 0),
        "ones_like": lambda kind, x: full(kind, x.shape, 1),
        "full_like fill": lambda kind, x, value: full(kind, x.shape, value),
        "new_zeros new_empty": lambda kind, x, size: full(kind, size, 0),
        "new_ones": lambda kind, x, size: full(kind, size, 1),
        "new_full": lambda kind, x, size, value: full(kind, size, value),
        "rand": lambda kind, size: _C.rand(size, dtype=kind),
        "rand_like": lambda kind, x: _C.rand(x.shape, dtype=kind),
        "randn": lambda kind, size: _C.randn(size, dtype=kind),
        "randn_like": lambda kind, x: _C.randn(x.shape, dtype=kind),
        "uniform": lambda kind, x, low, high: _C.rand(x.shape, dtype=kind) * (high - low) + low,
        "exponential": lambda kind, x, rate: -_C.log1p(-_C.rand(x.shape, dtype=kind)) / rate,
        "randint": lambda kind, *bounds: integers(*(0, *bounds)[-3:]),
        "randint_like": lambda kind, x, *bounds: integers(*(0, *bounds, x.shape)[-3:]),
        "randperm": lambda kind, count: _C.rand([count], dtype=dtype.float64).argsort(),
    },
    takes_type=True,
)
