"""The example's tensors as a flat list, each with its name and the axes that are free."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._errors import Error

BATCH = "batch"


@dataclass(frozen=True)
class Axis:
    """A free axis, whose length is `scale * name + offset`."""

    name: str | None  # None if the user has left the naming to Weft.
    scale: int = 1
    offset: int = 0
    least: int = 0
    most: int | None = None
    may_be_fixed: bool = False  # For Dim.AUTO.


@dataclass
class Input:
    name: str
    value: torch.Tensor
    axes: dict[int, Axis | None]  # None for an axis that the user has fixed.

    @property
    def free_axes(self) -> dict[int, Axis]:
        return {i: axis for i, axis in self.axes.items() if axis is not None}

    @property
    def batch_axes(self) -> list[int]:
        return [i for i, axis in self.free_axes.items() if axis.name == BATCH]


class Example:
    """The arguments of one call. Those that are not tensors become constants."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any] | torch.Tensor,
        kwargs: Mapping[str, Any] | None,
        dynamic_shapes: Any,
    ) -> None:
        if isinstance(args, Mapping):
            raise Error("from_torch: args is a tuple; pass a dictionary of inputs as kwargs")
        self._args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
        self._kwargs = dict(kwargs or {})
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, self._args, self._kwargs)
        names = _positional_names(model, len(self._args))
        named = {**dict(zip(names, self._args, strict=True)), **self._kwargs}
        if isinstance(dynamic_shapes, Mapping):
            if unknown := set(dynamic_shapes) - set(named):
                raise Error(
                    f"from_torch: dynamic_shapes names {sorted(map(str, unknown))}, and the "
                    f"inputs are {list(named)}"
                )
        elif dynamic_shapes is not None:
            if len(dynamic_shapes) != len(named):
                raise Error(f"from_torch: dynamic_shapes needs an entry for each of {list(named)}")
            dynamic_shapes = dict(zip(named, dynamic_shapes, strict=True))
        self.inputs: list[Input] = []
        for name, value in named.items():
            for found in _inputs(name, value, (dynamic_shapes or {}).get(name, {})):
                # Two dicts may have the same keys, as a loss's outputs and labels do.
                while any(found.name == own.name for own in self.inputs):
                    found.name = f"{name}_{found.name}"
                self.inputs.append(found)
        if not self.inputs:
            raise Error("from_torch: the example has no tensor")
        self.output_names: list[str] = []  # Known after a call. Empty unless each has a name.
        self._find_batch()

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [own.value for own in self.inputs]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        """The example's args and kwargs, with `tensors` in the place of its own."""
        remaining = iter(tensors)
        return _rebuilt(self._args, remaining), _rebuilt(self._kwargs, remaining)

    def row(self, index: int) -> list[torch.Tensor] | None:
        """One row of the batch as a batch, if there is such a row."""
        if not 0 <= index < self.rows:
            return None
        tensors = self.tensors
        for i, own in enumerate(self.inputs):
            for axis in own.batch_axes:
                tensors[i] = tensors[i].narrow(axis, index, 1)
        return tensors

    def _find_batch(self) -> None:
        axes = [(own, i, axis) for own in self.inputs for i, axis in own.free_axes.items()]
        sizes = [own.value.shape[i] for own, i, axis in axes if axis.name == BATCH]
        candidates = [
            own
            for own in self.inputs
            if own.value.ndim > 0 and own.axes.get(0, Axis(None)) and not own.batch_axes
        ]
        alias = None
        if not sizes and candidates:
            sizes = [candidates[0].value.shape[0]]
            first = candidates[0].axes.get(0)
            alias = first.name if first else None
        self.rows = sizes[0] if sizes else 0
        for own, i, axis in axes:
            if alias is not None and axis.name == alias:
                own.axes[i] = replace(axis, name=BATCH)
        for own in candidates:
            first = own.axes.get(0) or Axis(None)
            if first.name is None and own.value.shape[0] == self.rows and not own.batch_axes:
                own.axes[0] = replace(first, name=BATCH)
        if self.rows == 1:  # torch.export takes a length of 1 for a fixed one.
            self.rows = 2
            for own in self.inputs:
                for i in own.batch_axes:
                    own.value = torch.cat([own.value, own.value], i).requires_grad_(False)


def _positional_names(model: Callable[..., Any], count: int) -> list[str]:
    try:
        function = model.forward if isinstance(model, torch.nn.Module) else model
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A function that is written in C++.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input{i or ''}" for i in range(count)]


def _inputs(name: str, value: Any, spec: Any) -> Iterator[Input]:
    """The tensors inside an argument. `spec` is its part of dynamic_shapes."""
    if isinstance(value, torch.Tensor):
        detached = value.detach().cpu().clone().requires_grad_(value.requires_grad)
        yield Input(name, detached, _axes(name, value.ndim, spec))
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _inputs(str(key), part, spec if spec is None else spec.get(key, {}))
    elif isinstance(value, list | tuple):
        for i, part in enumerate(value):
            yield from _inputs(f"{name}_{i}", part, spec[i] if spec else spec)
    elif hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0:
        raise Error(f'from_torch: the input "{name}" must be a PyTorch tensor')


def _rebuilt(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return next(tensors)
    if isinstance(value, Mapping):
        return {key: _rebuilt(part, tensors) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [_rebuilt(part, tensors) for part in value]
        return getattr(value, "_make", type(value))(parts)
    return value


def _axes(name: str, rank: int, spec: Any) -> dict[int, Axis | None]:
    if spec is None:
        return dict.fromkeys(range(rank))
    listed = dict(spec) if isinstance(spec, Mapping) else dict(enumerate(spec))
    if any(not isinstance(i, int) or not -rank <= i < rank for i in listed):
        raise Error(f'from_torch: "{name}" has {rank} axes, and dynamic_shapes names {[*listed]}')
    return {i % rank: _axis(dim) for i, dim in listed.items()}


def _axis(dim: Any) -> Axis | None:
    if dim is None or isinstance(dim, int):
        return None
    if isinstance(dim, str):
        return Axis(dim)
    root = getattr(dim, "root", dim)
    most = root.max if isinstance(root.max, int) else None
    if not hasattr(root, "__name__"):  # Dim.STATIC, Dim.AUTO or Dim.DYNAMIC.
        kind = dim.type.name
        free = Axis(None, least=dim.min or 0, most=most, may_be_fixed=kind == "AUTO")
        return None if kind == "STATIC" else free
    derive = getattr(dim, "fn", lambda length: length)
    name = re.sub(r"\W", "_", root.__name__)
    return Axis(name, int(derive(1) - derive(0)), int(derive(0)), root.min, most)
