"""PyTorch's views and in-place ops, on Weft's immutable tensors."""

from collections.abc import Callable
from functools import cache

from .. import _C
from .._C import Tensor

Value = Callable[[], Tensor]


class Slot:
    """One PyTorch tensor, whose value changes when it, its base or another view is written to.

    A write gives the base a new value. That value, and those of the other views, are computed only
    if something reads them.
    """

    def __init__(self, value: Tensor) -> None:
        self._value: Value = lambda: value
        self._base: Slot | None = None
        self._root = self
        self._view: Callable[[Tensor], Tensor] = lambda x: x
        self._keeps_order = True
        self._version = 0  # Of a root, how many writes it has had. Of a view, how many it has seen.

    def view(self, value: Tensor, view: Callable[[Tensor], Tensor], keeps_order: bool) -> "Slot":
        """A view of this tensor, which is `value` now and `view(self)` always.

        `keeps_order` says that it has all the elements in their order, as a reshape has.
        """
        slot = Slot(value)
        slot._base, slot._root, slot._version = self, self._root, self._root._version
        slot._view, slot._keeps_order = view, keeps_order
        return slot

    @property
    def was_written(self) -> bool:
        return self._root._version > 0

    def read(self) -> Tensor:
        return self._current()()

    def write(self, value: Tensor) -> None:
        self._write(lambda: value)

    def _current(self) -> Value:
        if self._base is not None and self._version != self._root._version:
            base = self._base._current()
            self._value, self._version = cache(lambda: self._view(base())), self._root._version
        return self._value

    def _write(self, value: Value) -> None:
        if self._base is None:
            self._version += 1
        else:
            before = self._base._current()
            self._base._write(cache(lambda: self._written(before(), value())))
            self._version = self._root._version
        self._value = value

    def _written(self, base: Tensor, part: Tensor) -> Tensor:
        if self._keeps_order:
            return part.reshape(base.shape)
        positions = self._view(_C.arange(base.numel()).reshape(base.shape))
        return base.flatten().scatter(0, positions.flatten(), part.flatten()).reshape(base.shape)
