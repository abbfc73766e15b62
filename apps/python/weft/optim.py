"""Optimisers, with PyTorch's formulas. Each parameter steps where it lives."""

from collections.abc import Iterable

from . import _C
from ._C import Tensor

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_", "clip_grad_value_"]


class Optimizer(_C._Optimizer):
    """Has `step()`, `zero_grad()`, `state_dict()`, `load_state_dict()` and the learning rate `lr`.

    One thread may use it at a time.
    """

    def __init__(self, params: Iterable[Tensor], options: _C._OptimizerOptions) -> None:
        super().__init__(_listed(params), options)
        self._options = options


class SGD(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, _C._OptimizerOptions.sgd(lr, momentum, weight_decay, nesterov))


class Adam(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, _C._OptimizerOptions.adam(lr, betas, eps, weight_decay, False))


class AdamW(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, _C._OptimizerOptions.adam(lr, betas, eps, weight_decay, True))


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales the gradients to a joint 2-norm of at most `max_norm`. Returns the norm before."""
    return _C._clip_grad_norm(_listed(parameters), max_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    _C._clip_grad_value(_listed(parameters), clip_value)


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            kind = type(parameter)
            raise TypeError(
                f"a {kind.__module__}.{kind.__name__} is not a Weft parameter; for a PyTorch "
                "model, take those of weft.PlanModule(weft.from_torch(...))"
            )
    return listed
