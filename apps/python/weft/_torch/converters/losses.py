"""Losses. ATen numbers their reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import _C
from ..._C import Tensor
from .elementwise import xlogy
from .registry import converts, register_all

_REDUCTIONS = ("none", "mean", "sum")


def reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


def class_loss(
    function: Callable[..., Tensor],
    x: Tensor,
    target: Tensor,
    weight: Any,
    reduction: int,
    ignore_index: int,
    label_smoothing: float = 0,
) -> Tensor:
    is_one_row = x.ndim == 1
    if is_one_row:
        x, target = x.unsqueeze(0), target.unsqueeze(0)
    loss = function(
        x,
        target if target.is_floating_point() else target.long(),
        weight,
        ignore_index=ignore_index,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=label_smoothing,
    )
    return loss.reshape([]) if is_one_row else loss


@converts("binary_cross_entropy_with_logits")
def with_logits(x: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Tensor:
    loss = partial(_C.binary_cross_entropy_with_logits, x, target, pos_weight=pos_weight)
    if weight is None:
        return loss(reduction=_REDUCTIONS[reduction])
    return reduced(loss(reduction="none") * weight, reduction)


@converts("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    # PyTorch bounds the logarithms at -100, and the gradient's divisor at 1e-12. So the loss stays
    # finite where a sigmoid has rounded to 0 or 1.
    fixed = x.detach()
    losses = -(target * fixed.log().clamp(-100) + (1 - target) * (-fixed).log1p().clamp(-100))
    losses = losses + (x - fixed) * ((fixed - target) / (fixed * (1 - fixed)).clamp(1e-12)).detach()
    return reduced(losses if weight is None else losses * weight, reduction)


@converts("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    if beta == 0:
        return _C.l1_loss(x, target, reduction=_REDUCTIONS[reduction])
    return _C.huber_loss(x, target, reduction=_REDUCTIONS[reduction], delta=beta) / beta


@converts("kl_div")
def kl_div(x: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    losses = target.exp() * (target - x) if log_target else xlogy(target, target) - target * x
    return reduced(losses, reduction)


register_all(
    {
        "cross_entropy_loss": partial(class_loss, _C.cross_entropy),
        "nll_loss nll_loss_nd nll_loss2d": partial(class_loss, _C.nll_loss),
        "mse_loss": lambda x, y, how: _C.mse_loss(x, y, reduction=_REDUCTIONS[how]),
        "l1_loss": lambda x, y, how: _C.l1_loss(x, y, reduction=_REDUCTIONS[how]),
        "huber_loss": lambda x, y, how, delta: _C.huber_loss(
            x, y, reduction=_REDUCTIONS[how], delta=delta
        ),
    }
)
