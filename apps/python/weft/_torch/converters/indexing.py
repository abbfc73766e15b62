"""Ops that read or write at the positions in an index tensor, and sorting."""

from collections.abc import Sequence
from typing import Any

from ... import _C
from ..._C import Tensor, dtype
from ..numbers import as_scalar
from .elementwise import scaled
from .registry import converts, register_all, require


@converts("embedding", takes_half=True)
def embedding(weight: Tensor, ids: Tensor, padding_idx: int, by_frequency: bool, _: bool) -> Tensor:
    require(not by_frequency, "scale_grad_by_freq")
    is_padded = padding_idx >= 0 and (weight.requires_grad or not weight.name)
    return _C.embedding(ids.long(), weight, padding_idx if is_padded else None)


@converts("embedding_bag")
def embedding_bag(weight: Tensor, ids: Tensor, offsets: Tensor, *settings: Any) -> list[Tensor]:
    by_frequency, mode, sparse, factors, has_end, padding_idx = (*settings, None)[:6]
    require(mode < 2 and not has_end, "the mode max, or include_last_offset")
    padding = -1 if padding_idx is None else padding_idx
    rows = embedding(weight, ids, padding, by_frequency, sparse)
    counts = (ids != padding).to(rows.dtype).unsqueeze(1)
    rows = rows * (counts if factors is None else counts * factors.unsqueeze(1))
    starts = _C.zeros(ids.shape, dtype=dtype.int64).index_add(
        0, _C.where(offsets < ids.numel(), offsets, 0), (offsets < ids.numel()).long()
    )
    bags = starts.cumsum(0) - 1

    def totals(x: Tensor) -> Tensor:
        return _C.zeros([offsets.numel(), x.shape[1]], dtype=x.dtype).index_add(0, bags, x)

    return [totals(rows) / totals(counts).clamp(1) if mode == 1 else totals(rows)]


@converts("where.default nonzero nonzero_numpy argwhere masked_select unique _unique2 unique_dim")
def data_dependent(*arguments: Any) -> None:
    require(False, "its length depends on values; multiply by a mask, or use where(mask, a, b)")


@converts("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool) -> Tensor:
    values = values.to(x.dtype)
    masks = [i for i, own in enumerate(indices) if own is not None and own.dtype == dtype.bool]
    if not masks:
        return x.index_put(indices, values, accumulate)
    require(sum(own is not None for own in indices) == 1, "a mask beside other indices")
    mask = indices[masks[0]]
    later_axes = x.ndim - masks[0] - mask.ndim
    require(values.ndim <= later_axes or values.numel() == 1, "a value for each place of a mask")
    mask = mask.reshape([*mask.shape, *[1] * later_axes])
    return _C.where(mask, x + values if accumulate else values, x)


@converts("scatter")
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Tensor:
    require(reduce in (None, "add"), f"the reduction {reduce}")
    if not isinstance(source, Tensor) or source.ndim == 0:
        source = as_scalar(source).to(x.dtype).broadcast_to(index.shape)
    return (x.scatter_add if reduce else x.scatter)(dim, index, source)


@converts("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    require(reduce != "prod", "the reduction prod")
    require(source.shape == index.shape, "a source that is larger than the index")

    def totals(values: Tensor) -> Tensor:
        return _C.zeros_like(x).scatter_add(dim, index, values.to(x.dtype))

    hits = totals(_C.ones_like(source))
    keeps = _C.maximum(hits == 0, include_self)
    if reduce in ("amax", "amin"):
        # Written in order, the extreme value comes last. Equal ones share the gradient.
        order = source.argsort(dim, descending=reduce == "amin")
        best = x.scatter(dim, index.gather(dim, order), source.gather(dim, order))
        best = _C.where(keeps, (_C.maximum if reduce == "amax" else _C.minimum)(best, x), best)
        wins = source == best.gather(dim, index)
        source, hits, keeps = _C.where(wins, source, 0), totals(wins), keeps * (x == best)
    total = totals(source) + _C.where(keeps, x, 0)
    if reduce == "sum":
        return total
    return total / (hits + keeps) if x.is_floating_point() else total // (hits + keeps)


@converts("one_hot")
def one_hot(labels: Tensor, classes: Any) -> Tensor:
    require(classes != -1, "a number of classes that depends on the labels; give num_classes")
    return _C.one_hot(labels, classes)


def along(x: Tensor, dim: int, index: Tensor) -> list[Tensor | None]:
    return [*[None] * (dim % x.ndim), index]


register_all(
    {
        "index _unsafe_index": _C.index,
        "gather": _C.gather,
        "index_select": lambda x, dim, index: x.index_select(dim, index.flatten()),
        "take": lambda x, index: _C.index(x.flatten(), [index]),
        "scatter_add": _C.scatter_add,
        "index_add": lambda x, dim, i, source, alpha: x.index_add(dim, i, scaled(source, alpha)),
        "index_copy": lambda x, dim, i, source: x.index_put(along(x, dim, i), source),
        "index_fill": lambda x, dim, i, value: index_put(
            x, along(x, dim, i), as_scalar(value), False
        ),
        "sort": _C.sort,
        "argsort": _C.argsort,
        "topk": lambda x, k, dim, largest, _: x.topk(k, dim, largest),
    }
)
