"""Python's arithmetic on numbers that are known only when the plan runs, as scalar tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _C
from .._C import Tensor
from .._errors import Error

_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "add": _C.add,
    "sub": _C.sub,
    "mul": _C.mul,
    "neg": _C.neg,
    "floordiv": _C.floor_divide,
    "mod": _C.remainder,
    "sym_max": _C.maximum,
    "sym_min": _C.minimum,
    "truediv": lambda a, b: a.double() / b,
    "pow": lambda a, b: a.double() ** b,
    "sym_float": lambda x: x.double(),
    "_sym_sqrt": lambda x: x.double().sqrt(),
    "sym_sqrt": lambda x: x.double().sqrt(),
    "trunc": lambda x: x.trunc().long(),
    "sym_int": lambda x: x.trunc().long(),
    "floor": lambda x: x.floor().long(),
    "ceil": lambda x: x.ceil().long(),
}


def as_scalar(number: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number
    return _C.full((), number, _C.dtype.float64 if isinstance(number, float) else None)


def python_operator(name: str, args: Sequence[Any]) -> Tensor:
    if name not in _OPERATORS:
        raise Error("")
    return _OPERATORS[name](*map(as_scalar, args))
