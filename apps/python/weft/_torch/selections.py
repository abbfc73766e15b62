"""`x[mask]`, whose length depends on the mask's values, as no length in a plan can.

Such a result keeps all its rows, and the mask is remembered. That is enough for what losses do with
it: ops that treat each row by itself, and then a sum or a mean, which leave the other rows out.
"""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .. import _C
from .._C import Tensor
from .._errors import Error
from .converters import Call
from .lengths import expression_of

# Beside the element-wise ops, and those with an axis as an argument.
_BY_ROW = {"to", "type_as", "clone", "contiguous", "detach", "linear", "embedding", "one_hot"}
_BY_ROW |= {"view", "reshape", "where", "zeros_like", "ones_like", "full_like", "item", "alias"}
_REFUSAL = "after x[mask], Weft takes only ops on each row, a sum, a mean and the losses"


class Selections:
    def __init__(self) -> None:
        self._masks: dict[Any, tuple[Any, Tensor]] = {}  # By the symbol of the selection's length.

    def run(self, call: Call) -> Any:
        if call.name == "index" and any(map(_is_mask, call.arguments[1])):
            return self._select(call)
        found = [own for node in call.node.all_input_nodes if (own := self._mask_of(node))]
        if not found:
            return call.run()
        key, mask = found[0]
        if any(other != key for other, _ in found):
            raise Error("it joins the results of two different masks")
        named = call.named
        if call.name in ("sym_size", "sym_numel"):
            row = call.arguments[0].numel() // mask.numel() if call.name == "sym_numel" else 1
            return mask.sum() * row if named.get("dim", 0) == 0 else call.run()
        if call.name == "index_put":
            return _put(call, key, mask)
        if named.get("reduction", 0) != 0:
            return _reduced_loss(call, mask)
        rank = call.arguments[0].ndim if isinstance(call.arguments[0], Tensor) else 1
        dim = named.get("dim")
        axes = [i % (rank + (call.name == "unsqueeze")) for i in _listed(dim)]
        if call.name in ("sum", "mean") and (not axes or 0 in axes):
            return _reduced(call.name, call.arguments[0], mask, axes, named.get("keepdim", False))
        is_by_row = torch.Tag.pointwise in call.op.tags or "reduction" in named
        if not (is_by_row or call.name in _BY_ROW or (axes and 0 not in axes)):
            raise Error(_REFUSAL)
        if call.name in ("view", "reshape"):
            if not self.holds(call.node):
                raise Error(_REFUSAL)
            return call.arguments[0].reshape(mask.numel(), *call.like.shape[1:])
        return call.run()

    def holds(self, node: Node) -> bool:
        """Whether the node's result is a selection."""
        return self._mask_of(node) is not None

    def _mask_of(self, node: Node) -> tuple[Any, Tensor] | None:
        like = node.meta.get("val")
        like = like[0] if isinstance(like, list | tuple) and like else like
        if not self._masks or not isinstance(like, torch.Tensor) or like.ndim == 0:
            return None
        return self._masks.get(expression_of(like.shape[0]))

    def _select(self, call: Call) -> Tensor:
        x, indices = call.arguments
        if len(indices) != 1 or self._mask_of(call.node.all_input_nodes[0]):
            raise Error("a mask must be the only index, and be that of the first axes")
        mask = indices[0].flatten()
        key = _structure(call.node.args[1])
        self._masks[expression_of(call.like.shape[0])] = key, mask
        rows = x.reshape(mask.numel(), *x.shape[indices[0].ndim :])
        # The other rows may hold what later ops refuse, or make NaN of. They repeat a chosen one.
        chosen = rows.index_select(0, mask.argmax().reshape(1))
        filler = _C.where(mask.amax(), chosen, _C.zeros_like(chosen))
        return _C.where(_column(mask, rows), rows, filler)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == _C.dtype.bool


def _listed(dim: Any) -> list[int]:
    return [] if dim is None else [dim] if isinstance(dim, int) else list(dim)


def _structure(value: Any, depth: int = 4) -> Any:
    """Equal for two masks that are computed alike, as `y > 0` is each time that it is written."""

    def of_node(node: Node) -> Any:
        is_pure = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if depth == 0 or not (is_pure or str(node.target).startswith("aten.to.")):
            return node
        return node.target, _structure((node.args, node.kwargs), depth - 1)

    return map_arg(value, of_node)


def _column(mask: Tensor, rows: Tensor) -> Tensor:
    return mask.reshape(mask.numel(), *[1] * (rows.ndim - 1))


def _reduced(name: str, x: Tensor, mask: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    counted = _column(mask, x).broadcast_to(x.shape)
    total = _C.where(counted, x, False).sum(axes, keepdim)
    return total if name == "sum" else total / counted.to(x.dtype).sum(axes, keepdim)


def _reduced_loss(call: Call, mask: Tensor) -> Tensor:
    named = call.named
    target = named["target"]
    if "ignore_index" in named and not target.is_floating_point():
        ignored = _C.where(_column(mask, target), target, named["ignore_index"])
        return call.run(target=ignored)  # type: ignore[no-any-return]
    name = "mean" if named["reduction"] == 1 else "sum"
    return _reduced(name, call.run(reduction=0), mask, [], False)


def _put(call: Call, key: Any, mask: Tensor) -> Tensor:
    """x[mask] = f(y[mask])."""
    x, indices, values, accumulate = call.arguments
    if len(indices) != 1 or _structure(call.node.args[1]) != key:
        raise Error(_REFUSAL)
    rows = x.reshape(mask.numel(), *x.shape[indices[0].ndim :])
    return _C.where(_column(mask, rows), rows + values if accumulate else values, rows).reshape(
        x.shape
    )
