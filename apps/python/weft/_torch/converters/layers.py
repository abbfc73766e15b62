"""Products, convolutions, pools, resizing, norms, attention and recurrent layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ... import _C
from ..._arrays import from_dlpack
from ..._C import Tensor
from .elementwise import scaled
from .registry import converts, register_all, require

aten = torch.ops.aten


def with_batch(rank: int, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The same function, for an input without a batch axis too."""
    return lambda x, *rest: (
        function(x, *rest) if x.ndim == rank else function(x.unsqueeze(0), *rest).squeeze(0)
    )


def conv(axes: int, x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Tensor:
    stride, padding, dilation, groups = settings
    if padding == "same":
        dilations = list(dilation) * (axes // len(dilation))
        totals = [d * (int(k) - 1) for d, k in zip(dilations, weight.shape[2:], strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            x = _C.pad(x, [n for total in reversed(totals) for n in (0, total % 2)])
    function = getattr(_C, f"conv{axes}d")
    return function(x, weight, bias, stride, 0 if padding == "valid" else padding, dilation, groups)


def max_pool(axes: int, x: Tensor, kernel: Any, stride: Any, *settings: Any) -> Tensor:
    padding, dilation, ceil_mode = settings
    require(set(dilation if isinstance(dilation, list | tuple) else [dilation]) == {1}, "dilation")
    function = getattr(_C, f"max_pool{axes}d")
    return function(x, kernel, stride or None, padding, ceil_mode=ceil_mode)


def avg_pool(axes: int, x: Tensor, kernel: Any, stride: Any, *settings: Any) -> Tensor:
    require(settings[3:] in ((), (None,)), "divisor_override")
    function = getattr(_C, f"avg_pool{axes}d")
    return function(x, kernel, stride or None, *settings[:3])


def adaptive_max_pool(axes: int, x: Tensor, size: Any) -> list[Tensor]:
    """Without the second result, the indices."""
    return [with_batch(axes + 2, getattr(_C, f"adaptive_max_pool{axes}d"))(x, size)]


def resize(mode: str, x: Tensor, size: Any, *settings: Any) -> Tensor:
    align_corners, scales = (None, settings) if "nearest" in mode else (settings[0], settings[1:])
    if size is None:
        return _C.interpolate(x, None, scales[0], mode, align_corners)
    # The ops that take a size may be given the scales too, which then decide the positions.
    is_scaled = all(isinstance(scale, float) for scale in scales)
    return _C.interpolate(
        x, None if is_scaled else size, list(scales) if is_scaled else None, mode, align_corners
    )


def resize_antialiased(op: Any, x: Tensor, size: Any, *settings: Any) -> Tensor:
    """Each axis is resized by a matrix, which is what PyTorch makes of an identity matrix."""
    sizes = [*x.shape[2:], *(size or ())]
    require(size and all(isinstance(n, int) for n in sizes), "a scale factor or a free length")
    for axis in (2, 3):
        length = int(x.shape[axis])
        identity = torch.eye(length, dtype=torch.float64)[None, None]
        scale = settings[axis - 1] if len(settings) == 3 else None
        matrix = op.default(identity, [size[axis - 2], length], settings[0], scale)[0, 0]
        x = _C.linear(x.transpose(axis, 3), from_dlpack(matrix).to(x.dtype)).transpose(axis, 3)
    return x


@converts("batch_norm")
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Tensor:
    require(not isinstance(rest[1], Tensor), "momentum=None")
    if mean is None:
        mean, variance = _C.zeros(x.shape[1], dtype=x.dtype), _C.ones(x.shape[1], dtype=x.dtype)
    return _C.batch_norm(x, mean, variance, weight, bias, *rest)


@converts("instance_norm")
def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Tensor:
    uses_own, momentum, eps = rest
    if not uses_own:
        return _C.batch_norm(x, mean, variance, weight, bias, False, momentum, eps)
    if mean is not None:
        values = x.detach().flatten(2)
        mean.assign(mean + (values.mean([0, 2]) - mean) * momentum)
        variance.assign(variance + (values.var(2).mean(0) - variance) * momentum)
    return _C.instance_norm(x, weight=weight, bias=bias, eps=eps)


@converts("recurrent")
def recurrent(
    kind: str, x: Tensor, lengths: Any, state: Sequence[Tensor], weights: Any, reverse: bool
) -> list[Tensor]:
    options = {"reverse": reverse, "hidden": state[0], "lengths": lengths}
    if kind == "lstm":
        output, last = _C.lstm(x, *weights, cell=state[1], **options)
        return [output, *last]
    if kind == "gru":
        return list(_C.gru(x, *weights, **options))
    return list(_C.rnn(x, *weights, nonlinearity=kind.removeprefix("rnn_"), **options))


@converts("addmm baddbmm addmv")
def add_product(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    product: Tensor = scaled(a @ b, alpha)
    return product if beta == 0 else product + scaled(x, beta)


@converts("bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Any) -> Tensor:
    pairs = (a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(a.ndim - 1)
    return _C.linear(pairs, weight.flatten(1), bias)


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _batched = partial(with_batch, _axes + 2)
    register_all(
        {
            f"conv{_axes}d": _batched(partial(conv, _axes)),
            f"conv_transpose{_axes}d": _batched(getattr(_C, f"conv_transpose{_axes}d")),
            f"max_pool{_axes}d": _batched(partial(max_pool, _axes)),
            f"avg_pool{_axes}d": _batched(partial(avg_pool, _axes)),
            f"adaptive_avg_pool{_axes}d": _batched(getattr(_C, f"adaptive_avg_pool{_axes}d")),
            f"adaptive_max_pool{_axes}d": partial(adaptive_max_pool, _axes),
            f"upsample_nearest{_axes}d": partial(resize, "nearest"),
            f"_upsample_nearest_exact{_axes}d": partial(resize, "nearest-exact"),
            f"upsample_{_linear}{_axes}d": partial(resize, _linear),
        }
    )
register_all(
    {
        "upsample_bicubic2d": partial(resize, "bicubic"),
        "_upsample_bicubic2d_aa": partial(resize_antialiased, aten._upsample_bicubic2d_aa),
        "_upsample_bilinear2d_aa": partial(resize_antialiased, aten._upsample_bilinear2d_aa),
        "matmul mm bmm mv dot": _C.matmul,
        "linear": _C.linear,
        "layer_norm": _C.layer_norm,
        "group_norm": _C.group_norm,
        "rms_norm": _C.rms_norm,
        "scaled_dot_product_attention": _C.scaled_dot_product_attention,
    }
)
