"""Ops that rearrange elements. Many of them are views in PyTorch."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ... import _C
from ..._C import Tensor
from .registry import View, converts, register_all, require

_TO_THE_END = 2**31 - 1


def is_batch(length: Any) -> bool:
    """Whether it depends on the batch size alone. Weft slices such an axis only by indices."""
    return re.fullmatch(r"(\d+\*)?batch(\^\d+)?", str(length)) is not None


def part(x: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    if start == 0 and length == x.shape[dim]:
        return x
    if isinstance(start, Tensor) or is_batch(x.shape[dim]):
        return x.index_select(dim, _C.arange(length) + start)
    return x.narrow(dim, start, length)


@converts("slice", view=View.PART)
def take_slice(x: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    require(not isinstance(start, Tensor) and not isinstance(end, Tensor), "bounds from values")
    size = x.shape[dim]
    start = 0 if start is None else start
    to_the_end = end is None or (isinstance(end, int) and end >= _TO_THE_END)
    if start != 0 or not (to_the_end or end == size):
        if is_batch(size):
            x = part(x, dim, start, (size if to_the_end else end) - start)
        else:
            x = _C.slice(x, dim, start, _TO_THE_END if to_the_end else end)
    if step == 1:
        return x
    return x.index_select(dim, _C.arange((x.shape[dim] + step - 1) // step) * step)


@converts("select", view=View.PART)
def select(x: Tensor, dim: int, index: Any) -> Tensor:
    if isinstance(index, int) and not is_batch(x.shape[dim]):
        return x.select(dim, index)
    position = index if isinstance(index, Tensor) else _C.full((), index)
    return _C.index(x, [*[None] * (dim % x.ndim), position])


@converts("split_with_sizes unsafe_split_with_sizes", view=View.PART)
def split_with_sizes(x: Tensor, sizes: Sequence[Any], dim: int) -> list[Tensor]:
    if all(isinstance(size, int) for size in [*sizes, x.shape[dim]]):
        return x.split_with_sizes(sizes, dim)
    starts = accumulate(sizes[:-1], initial=0)
    return [part(x, dim, start, size) for start, size in zip(starts, sizes, strict=True)]


@converts("split unsafe_split", view=View.PART)
def split(x: Tensor, size: Any, dim: int) -> list[Tensor]:
    if isinstance(size, list | tuple):
        return split_with_sizes(x, size, dim)
    if isinstance(size, int):
        return x.split(size, dim)
    return split_with_sizes(x, [size] * int(x.shape[dim] // size), dim)


@converts("chunk unsafe_chunk", view=View.PART)
def chunk(x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    length = x.shape[dim]
    if isinstance(length, int):
        return x.split(max(-(-length // chunks), 1), dim)
    size = length // chunks if is_batch(length) else (length + chunks - 1) // chunks
    return split_with_sizes(x, [size] * (chunks - 1) + [length - size * (chunks - 1)], dim)


@converts("squeeze", view=View.RESHAPE)
def squeeze(x: Tensor, dims: Any = None) -> Tensor:
    axes = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    gone = {axis % max(x.ndim, 1) for axis in axes}
    return x.reshape([size for i, size in enumerate(x.shape) if i not in gone or size != 1])


@converts("unflatten", view=View.RESHAPE)
def unflatten(x: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim %= x.ndim
    return x.reshape([*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


@converts("view.default reshape _unsafe_view", view=View.RESHAPE)
def reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    require(not any(isinstance(size, Tensor) for size in shape), "a length that no plan can have")
    return x.reshape(shape)


@converts("cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    # PyTorch skips `torch.tensor([])`, which is how an empty cache starts.
    parts = [x for x in tensors if x.shape != (0,)] or list(tensors)
    return parts[0] if len(parts) == 1 else _C.cat(parts, dim)


@converts("roll")
def roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int]) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (_C.arange(x.shape[dim]) - shift) % x.shape[dim])
    return x


@converts("repeat_interleave.self_int")
def repeat_interleave(x: Tensor, repeats: Any, dim: int | None, output_size: Any) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    before, after = x.shape[: dim + 1], x.shape[dim + 1 :]
    return x.unsqueeze(dim + 1).broadcast_to([*before, repeats, *after]).flatten(dim, dim + 1)


@converts("pad")
def pad(x: Tensor, amounts: Sequence[Any], mode: str, value: float | None) -> Tensor:
    if all(isinstance(amount, int) for amount in amounts):
        return _C.pad(x, amounts, mode, value)
    require(mode == "constant", f"the mode {mode} with amounts that depend on a free length")
    for i in range(len(amounts) // 2):
        axis, (before, after) = x.ndim - 1 - i, amounts[2 * i : 2 * i + 2]
        length = x.shape[axis]
        sources = _C.arange(length + before + after) - before
        inside = ((sources >= 0) * (sources < length)).reshape(-1, *[1] * i)
        x = _C.where(inside, x.index_select(axis, sources.clamp(0, length - 1)), value or 0)
    return x


@converts("unfold", view=View.PART)
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    dim %= x.ndim
    starts = _C.arange((x.shape[dim] - size) // step + 1).unsqueeze(1) * step
    windows = _C.index(x, [*[None] * dim, starts + _C.arange(size)])
    return windows.permute(*[i for i in range(windows.ndim) if i != dim + 1], dim + 1)


@converts("diagonal", view=View.PART)
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    first, second = first % x.ndim, second % x.ndim
    x = x.permute(*[i for i in range(x.ndim) if i not in (first, second)], first, second)
    rows: Any = x.shape[-2] - max(-offset, 0)
    columns: Any = x.shape[-1] - max(offset, 0)
    i = _C.arange(rows if int(rows - columns) < 0 else columns)
    return _C.index(x, [*[None] * (x.ndim - 2), i + max(-offset, 0), i + max(offset, 0)])


@converts("broadcast_in_dim", view=View.PART)
def broadcast_in_dim(x: Tensor, shape: Sequence[Any], dims: Sequence[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape, strict=True))
    return x.reshape([sizes.get(i, 1) for i in range(len(shape))]).broadcast_to(shape)


register_all(
    {
        "to _to_copy type_as convert_element_type": lambda x, *rest: x,
        "alias contiguous clone lift_fresh lift_fresh_copy resolve_conj view_of": lambda x: x,
        "item _local_scalar_dense": lambda x: x.detach().reshape([]),
        "requires_grad": lambda x, requires_grad: x,
        "copy": lambda x, source: source.broadcast_to(x.shape),
        "sym_size": lambda x, dim: x.shape[dim],
        "sym_numel": lambda x: x.numel(),
        "stack": _C.stack,
        "flip": _C.flip,
        "repeat": lambda x, counts: x.repeat(counts),
        "tril": _C.tril,
        "triu": _C.triu,
        "constant_pad_nd": lambda x, amounts, value: pad(x, amounts, "constant", value),
    }
)
register_all(
    {
        "detach": _C.detach,
        "flatten": _C.flatten,
        "unsqueeze": _C.unsqueeze,
        "view_as reshape_as": lambda x, other: x.reshape(other.shape),
    },
    view=View.RESHAPE,
)
register_all(
    {
        "permute transpose.default": _C.permute,
        "transpose.int swapaxes swapdims": _C.transpose,
        "t": lambda x: x.T,
        "expand broadcast_to": _C.broadcast_to,
        "expand_as": lambda x, other: x.broadcast_to(other.shape),
        "narrow": part,
        "unbind": lambda x, dim: [row.squeeze(dim) for row in x.split(1, dim)],
    },
    view=View.PART,
)
