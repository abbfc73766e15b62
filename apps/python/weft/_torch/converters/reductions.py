"""Ops that work along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import _C
from ..._C import Tensor
from .layout import select
from .registry import converts, register_all, require


def axes_of(x: Tensor, dim: Any) -> list[int]:
    if dim is None or dim in ([], ()):
        return list(range(x.ndim))
    return [dim] if isinstance(dim, int) else list(dim)


def root(x: Tensor, degree: float = 2) -> Tensor:
    """The root of a norm or a variance, whose gradient at 0 is 0 and not infinite."""
    safe = _C.where(x == 0, 1, x)
    return _C.where(x == 0, 0, safe.sqrt() if degree == 2 else safe ** (1 / degree))


def extreme(find: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    indices = find(x, dim, True)
    parts = [x.gather(dim, indices), indices]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


@converts("var")
def variance(x: Tensor, *arguments: Any) -> Tensor:
    dim, correction, keepdim = (None, arguments[0], False) if len(arguments) == 1 else arguments
    return x.var(dim, correction=1 if correction is None else correction, keepdim=keepdim)


@converts("var_mean")
def variance_and_mean(x: Tensor, *arguments: Any) -> list[Tensor]:
    dim, keepdim = (None, False) if len(arguments) == 1 else arguments[::2]
    return [variance(x, *arguments), x.mean(dim, keepdim)]


@converts("std_mean")
def deviation_and_mean(x: Tensor, *arguments: Any) -> list[Tensor]:
    squares, mean = variance_and_mean(x, *arguments)
    return [root(squares), mean]


@converts("linalg_vector_norm")
def norm(x: Tensor, p: float | None, dim: Any = None, keepdim: bool = False) -> Tensor:
    p, axes = 2 if p is None else p, axes_of(x, dim)
    if math.isinf(p):
        return (_C.amax if p > 0 else _C.amin)(x.abs(), axes, keepdim)
    if p in (0, 1):
        return (x.abs() if p == 1 else x != 0).sum(axes, keepdim)
    return root((x * x if p == 2 else x.abs() ** p).sum(axes, keepdim), p)


@converts("linalg_norm")
def vector_or_frobenius_norm(x: Tensor, p: Any, dim: Any, keepdim: bool) -> Tensor:
    require(p in (None, "fro") or len(axes_of(x, dim)) == 1, "a matrix norm but Frobenius's")
    return norm(x, None if p == "fro" else p, dim, keepdim)


@converts("cosine_similarity")
def cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float) -> Tensor:
    shape = (a * b).shape
    a, b = (x.broadcast_to(shape) for x in (a, b))
    return (a / norm(a, 2, dim, True).clamp(eps) * (b / norm(b, 2, dim, True).clamp(eps))).sum(dim)


@converts("prod")
def product(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    last = select(x.cumprod(dim), dim, -1)
    return last.unsqueeze(dim % x.ndim) if keepdim else last


@converts("median.dim")
def median(x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    middle = (_C.full([1], x.shape[dim]) - 1) // 2
    parts = [part.index_select(dim, middle) for part in x.sort(dim)]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


_SAME_NAME = "sum mean amax amin argmax argmin"
register_all({name: getattr(_C, name) for name in _SAME_NAME.split()})
register_all(
    {
        "max.default": _C.amax,
        "min.default": _C.amin,
        "max.dim": partial(extreme, _C.argmax),
        "min.dim": partial(extreme, _C.argmin),
        "any": lambda x, *where: (x != 0).sum(*where) > 0,
        "all": lambda x, *where: (x == 0).sum(*where) == 0,
        "count_nonzero": lambda x, dim: (x != 0).sum(dim),
        "nansum": lambda x, *where: _C.where(x != x, 0, x).sum(*where),
        "std": lambda *arguments: root(variance(*arguments)),
        "norm": norm,
        "cdist": lambda a, b, p, _: norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1),
        "logsumexp": lambda x, dim, keepdim: x.logsumexp(axes_of(x, dim), keepdim),
        "softmax _softmax": lambda x, dim, *rest: x.softmax(dim),
        "log_softmax _log_softmax": lambda x, dim, *rest: x.log_softmax(dim),
        "cumsum": _C.cumsum,
        "cumprod": _C.cumprod,
        "logcumsumexp": _C.logcumsumexp,
    }
)
