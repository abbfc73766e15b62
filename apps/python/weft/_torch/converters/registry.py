"""The table of converters, and how one is called.

A converter takes its op's arguments in the order of the schema, with the defaults filled in, and
without those that only choose a type, a device or a layout. Its results are converted to the types
of PyTorch's. It raises an Error for a form of the op that Weft lacks.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..._C import Tensor
from ..._errors import Error
from ..state import dtype_of

Function = TypeVar("Function", bound=Callable[..., Any])

_IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy"}
_IGNORED |= {"generator", "cudnn_enable", "cudnn_enabled", "implicit", "sparse_grad", "stable"}
# These are in place only in PyTorch's eyes: they change a shape or a history, and no memory.
_NO_WRITE = {"squeeze", "unsqueeze", "transpose", "t", "detach"}
# The primitives of PyTorch's decompositions that mean what the converter of their name does.
_PRIMS = """abs add amax amin bitwise_and bitwise_not bitwise_or broadcast_in_dim cat ceil clone
    convert_element_type cos div eq erf exp expm1 floor ge gt isfinite le log log1p lt maximum
    minimum mul ne neg pow reciprocal reshape rsqrt sign sin sqrt squeeze sub sum tanh transpose
    trunc view_of where"""


class View(enum.Enum):
    """What an op's result is, where it shares the memory of the first argument."""

    NONE = enum.auto()  # That argument itself.
    RESHAPE = enum.auto()  # All its elements, in their order.
    PART = enum.auto()  # Some of its elements, in any order.


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    view: View = View.NONE
    takes_half: bool = False  # Whether it takes bfloat16 and float16 weights as they are stored.
    takes_type: bool = False  # Whether its first argument is the type of the result.


_TABLE: dict[str, Converter] = {}


def converts(names: str, **options: Any) -> Callable[[Function], Function]:
    """Registers a function for each of the names: an op such as `sum`, or one form, `sum.dim`."""

    def register(function: Function) -> Function:
        for name in names.split():
            _TABLE[name] = Converter(function, **options)
        return function

    return register


def register_all(functions: dict[str, Callable[..., Any]], **options: Any) -> None:
    for names, function in functions.items():
        converts(names, **options)(function)


def require(condition: object, lacking: str) -> None:
    if not condition:
        raise Error(lacking)


def _functional_name(op: Any) -> str:
    name: str = op._overloadpacket.__name__
    if name.startswith("__i") and name.endswith("__"):
        return "__" + name[3:] if op._schema.is_mutable else name
    return name if name.endswith("__") else name.removesuffix("_")


def converter_for(op: Any) -> Converter | None:
    name = _functional_name(op)
    is_known = op.namespace in ("aten", "weft") or (
        op.namespace == "prims" and name in _PRIMS.split()
    )
    if not is_known or any(a.is_out for a in op._schema.arguments):
        return None
    form = "self" if str(op) == "prims.where.default" else op._overloadname
    return _TABLE.get(f"{name}.{form}") or _TABLE.get(name)


class Call:
    """One node's op, with Weft's values as its arguments."""

    def __init__(self, node: torch.fx.Node, converter: Converter, args: Any, kwargs: Any) -> None:
        self.node = node
        self.op: Any = node.target
        self.name = _functional_name(self.op)
        self.like = node.meta.get("val")  # PyTorch's result, without its values.
        self._converter = converter
        schema = self.op._schema.arguments
        is_write = bool(schema and schema[0].alias_info and schema[0].alias_info.is_write)
        self.is_in_place = is_write and self.name not in _NO_WRITE
        given = dict(zip([a.name for a in schema], args, strict=False)) | dict(kwargs)
        self.named = {
            a.name: given.get(a.name, a.default_value) for a in schema if a.name not in _IGNORED
        }
        self._cast = None if converter.takes_type else given.get("dtype")

    @property
    def arguments(self) -> list[Any]:
        return list(self.named.values())

    def run(self, **changes: Any) -> Any:
        arguments = list((self.named | changes).values())
        if self._cast is not None and isinstance(arguments[0], Tensor):
            arguments[0] = arguments[0].to(dtype_of(self._cast))
        if self._converter.takes_type:
            arguments.insert(0, dtype_of(self.like.dtype))
        result = self._invoke(arguments)
        if isinstance(self.like, list | tuple):
            return [_typed(part, like) for part, like in zip(result, self.like, strict=False)]
        return _typed(result, self.like)

    def run_on(self, base: Tensor) -> Any:
        """The same view of another tensor, which may have another type."""
        return self._invoke([base, *self.arguments[1:]])

    def _invoke(self, arguments: list[Any]) -> Any:
        try:
            return self._converter.function(*arguments)
        except TypeError as error:
            raise Error(f"this form of it, {self.op}, or these arguments") from error


def _typed(value: Any, like: Any) -> Any:
    return value.to(dtype_of(like.dtype)) if isinstance(like, torch.Tensor) else value
