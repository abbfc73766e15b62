"""Ops that work element by element."""

import math
from collections.abc import Callable
from typing import Any

from ... import _C
from ..._C import Tensor, dtype
from ..numbers import as_scalar
from .registry import converts, register_all, require


def real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


@converts("div true_divide divide")
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return _C.floor_divide(a, b)
    return _C.div(a, b) if rounding_mode is None else (as_scalar(a).double() / b).trunc()


@converts("pow")
def power(base: Any, exponent: Any) -> Tensor:
    # Products are quicker than the general power. GPT-2's activation has a cube.
    if isinstance(base, Tensor) and isinstance(exponent, int | float) and exponent == 3:
        return base * base * base
    if isinstance(exponent, Tensor) and not exponent.is_floating_point():
        exponent = exponent if isinstance(base, float) else exponent.double()
    return _C.pow(base, exponent)


def logical(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(as_scalar(a).bool(), as_scalar(b).bool())


@converts("__and__ bitwise_and")
def bitwise_and(a: Any, b: Any) -> Tensor:
    a, b = as_scalar(a), as_scalar(b)
    require(dtype.bool in (a.dtype, b.dtype), "the bits of integers")
    return a * b if a.dtype == b.dtype else (a * b) % 2  # A bool has only the lowest bit.


def of_bools(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(a: Any, b: Any) -> Tensor:
        a, b = as_scalar(a), as_scalar(b)
        require(a.dtype == b.dtype == dtype.bool, "the bits of integers")
        return function(a, b)

    return convert


@converts("nan_to_num", takes_type=True)
def nan_to_num(kind: dtype, x: Tensor, nan: Any, above: Any, below: Any) -> Tensor:
    if not kind.is_floating_point:
        return x
    largest = 1.7976931348623157e308 if kind == dtype.float64 else 3.4028234663852886e38
    x = _C.where(x != x, nan or 0, x)
    x = _C.where(x == math.inf, largest if above is None else above, x)
    return _C.where(x == -math.inf, -largest if below is None else below, x)


@converts("atan2 arctan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    # Each quotient is at most 1, so no gradient overflows.
    is_flat = x.abs() >= y.abs()
    larger = _C.where(is_flat, x, y)
    angle = _C.atan(_C.where(is_flat, y, x) / _C.where(larger == 0, 1, larger))
    turn = _C.where(y < 0, -1, 1).to(angle.dtype) * math.pi
    return _C.where(is_flat, _C.where(x < 0, angle + turn, angle), turn / 2 - angle)


def cosine_of_asin(x: Tensor) -> Tensor:
    return ((1 - real(x)) * (1 + x)).sqrt()


@converts("xlogy special_xlogy")
def xlogy(x: Any, y: Any) -> Tensor:
    x, y = as_scalar(x), as_scalar(y)
    return x * _C.where((x == 0) * (y <= 0), 1, y).log()


@converts("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    if input_scale == 1:
        return scaled(_C.elu(x, alpha), scale)
    return _C.where(x > 0, x, _C.elu(x * input_scale, alpha)) * scale


@converts("prelu")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape(-1, *[1] * (x.ndim - 2)) if x.ndim > 1 else weight.reshape([])
    return _C.where(x > 0, x, x * slopes)


@converts("glu")
def glu(x: Tensor, dim: int) -> Tensor:
    values, gates = x.split(int(x.shape[dim]) // 2, dim)
    return values * gates.sigmoid()


@converts("logaddexp")
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    shape = (a + b).shape
    return _C.stack([a.broadcast_to(shape), b.broadcast_to(shape)]).logsumexp(0)


@converts("dropout")
def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    return _C.dropout(x, p, training) if training and p > 0 else x


@converts("feature_dropout")
def feature_dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if not training or p == 0:
        return x
    return x * _C.dropout(_C.ones([*x.shape[:2], *[1] * (x.ndim - 2)], dtype=x.dtype), p)


_SAME_NAME = "abs sign neg floor ceil trunc relu exp log log1p sqrt tanh sigmoid sin cos atan erf"
_SAME_NAME += " eq ne lt le gt ge maximum minimum mul floor_divide remainder clamp leaky_relu silu"
_SAME_NAME += " softplus hardtanh relu6 hardsigmoid hardswish gelu"
register_all({name: getattr(_C, name) for name in _SAME_NAME.split()})
register_all(
    {
        "add": lambda a, b, alpha=1: _C.add(a, scaled(b, alpha)),
        "sub subtract": lambda a, b, alpha=1: _C.sub(a, scaled(b, alpha)),
        "rsub": lambda a, b, alpha: _C.sub(b, scaled(a, alpha)),
        "multiply": _C.mul,
        "addcmul": lambda x, a, b, value: x + scaled(a * b, value),
        "addcdiv": lambda x, a, b, value: x + scaled(a / b, value),
        "lerp": lambda start, end, weight: start + weight * (end - start),
        "fmod": lambda a, b: a - divide(a, b, "trunc").to(a.dtype) * b,
        "round": lambda x, decimals=0: (x * 10.0**decimals).round() / 10.0**decimals,
        "round.default": _C.round,
        "sgn": _C.sign,
        "square": lambda x: x * x,
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / x.sqrt(),
        "exp2": lambda x: _C.pow(2.0, real(x)),
        "expm1": lambda x: (x / 2).tanh() * (x.exp() + 1),
        "log2": lambda x: x.log() / math.log(2),
        "log10": lambda x: x.log() / math.log(10),
        "erfc": lambda x: 1 - x.double().erf(),
        "tan": lambda x: x.sin() / x.cos(),
        "sinh": lambda x: x.tanh() * (x.exp() + (-real(x)).exp()) / 2,
        "cosh": lambda x: (x.exp() + (-real(x)).exp()) / 2,
        "asin": lambda x: atan2(real(x), cosine_of_asin(x)),
        "acos": lambda x: atan2(cosine_of_asin(x), real(x)),
        "atanh": lambda x: (x.log1p() - (-real(x)).log1p()) / 2,
        "max.other": _C.maximum,
        "min.other": _C.minimum,
        "clip": _C.clamp,
        "clamp_min": lambda x, least: x.clamp(least),
        "clamp_max": lambda x, most: x.clamp(None, most),
        "where.self where.Scalar where.ScalarSelf where.ScalarOther": _C.where,
        "masked_fill": lambda x, mask, value: _C.where(mask.bool(), value, x),
        "isnan": lambda x: x != x,
        "isinf": lambda x: real(x).abs() == math.inf,
        "isfinite": lambda x: real(x).abs() < math.inf,
        "logical_not": lambda x: x == 0,
        "bitwise_not": lambda x: x == 0 if x.dtype == dtype.bool else -1 - x,
        "logical_and": logical(_C.minimum),
        "logical_or": logical(_C.maximum),
        "logical_xor": logical(_C.ne),
        "__or__ bitwise_or": of_bools(_C.maximum),
        "__xor__ bitwise_xor": of_bools(_C.ne),
        "log_sigmoid": _C.logsigmoid,
        "mish": lambda x: x * _C.softplus(x).tanh(),
        "selu": lambda x: _C.elu(x, 1.6732632423543772) * 1.0507009873554805,
        "celu": lambda x, alpha: _C.elu(x / alpha) * alpha,
        "threshold": lambda x, bound, value: _C.where(x <= bound, value, x),
    }
)
