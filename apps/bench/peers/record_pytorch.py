"""Records what PyTorch computes for every op, module and optimiser of Weft's.

tests/runtime/pytorch_test.cpp checks Weft against the file that this writes. A tensor's name there
is KIND/CASE/given/NAME or KIND/CASE/expected/NAME. PyTorch computes in float64, on inputs that
float32 holds exactly, and the results are stored in float32.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn, optim

DEFAULT_FILE = Path(__file__).parents[3] / "tests/runtime/pytorch.safetensors"
INF, NAN = math.inf, math.nan

Function = Callable[..., Tensor]
Tensors = dict[str, Tensor]
# The name of a sample in tests/support, the same call in PyTorch, and the inputs of each case.
Op = tuple[str, Function, Sequence[Sequence[Tensor]]]


def real(*shape: int, low: float = -2, high: float = 2) -> Tensor:
    return (torch.rand(shape) * (high - low) + low).float().double()


def positive(*shape: int) -> Tensor:
    return real(*shape, low=0.5)


def tied(*shape: int) -> Tensor:
    return torch.randint(2, shape).double()


def index(count: int, *shape: int) -> Tensor:
    return torch.randint(count, shape)


def flags(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.5


def exactly(*rows: Any) -> Tensor:
    return torch.tensor(rows).float().double()


def spoiled(x: Tensor, value: float = NAN) -> Tensor:
    x.view(-1)[1] = value
    return x


def each(functions: dict[str, Function], *cases: Sequence[Tensor]) -> Iterator[Op]:
    return ((name, function, cases) for name, function in functions.items())


def elementwise() -> Iterator[Op]:
    # Every kink of every activation, values that overflow a careless formula, and the rest.
    kinks = exactly(0, 0.5, -1, 1, -3, 3, 6, 20, 21, -30, -1000, 1000)
    unbounded = exactly(NAN, INF, -INF)
    yield from each(
        {
            "neg": torch.neg,
            "abs": torch.abs,
            "sign": lambda x: x.detach().sign(),  # PyTorch gives zeros, and Weft no gradient.
            "relu": torch.relu,
            "tanh": torch.tanh,
            "sigmoid": torch.sigmoid,
            "erf": torch.erf,
            "clamp": lambda x: x.clamp(-1, 3),
            "clamp from above": lambda x: x.clamp(max=0.5),
            "gelu": F.gelu,
            "gelu by tanh": lambda x: F.gelu(x, approximate="tanh"),
            "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
            "elu": lambda x: F.elu(x, 1.5),
            "silu": F.silu,
            "softplus": F.softplus,
            "softplus, sharp": lambda x: F.softplus(x, 2, 6),
            "hardtanh": F.hardtanh,
            "relu6": F.relu6,
            "hardsigmoid": F.hardsigmoid,
            "hardswish": F.hardswish,
        },
        [torch.cat([real(6, low=-4, high=4), kinks])],
        [unbounded],
    )
    yield from each(
        {
            "square": lambda x: x**2,
            "cube": lambda x: x**3,
            "exp": torch.exp,
            "sin": torch.sin,
            "cos": torch.cos,
            "log": torch.log,
            "log1p": torch.log1p,
            "sqrt": torch.sqrt,
            "detach": torch.detach,
            "full": lambda x: torch.full_like(x, 7),
            "zeros_like": torch.zeros_like,
            "ones_like": torch.ones_like,
            "arange": lambda x: torch.arange(len(x)),
            "dropout, evaluating": lambda x: F.dropout(x, 0.5, False),
            "numbers on both sides": lambda x: 1 - 2.5 * x / 4 + True,
            "a number to a power": lambda x: 1.5**x,
            "numbers as bounds": lambda x: x.maximum(-x.new_ones(())).minimum(x.new_ones(())),
            "mask": lambda x: torch.where(x > 0, x, 0.5),
            "a length as a number": lambda x: x / len(x),
            "one input twice": lambda x: x * x + x,
        },
        [torch.cat([real(4), exactly(0, -1, 1)])],
    )
    yield from each(
        {
            "add": torch.add,
            "sub": torch.sub,
            "mul": torch.mul,
            "div": torch.div,
            "pow": torch.pow,
            "maximum": torch.maximum,
            "minimum": torch.minimum,
            "eq": torch.eq,
            "ne": torch.ne,
            "lt": torch.lt,
            "le": torch.le,
            "gt": torch.gt,
            "ge": torch.ge,
        },
        [positive(2, 1), real(3)],
        [exactly(1, 0, 0, -2, 2), exactly(1, 0, 2, 3, 0)],
        [exactly(NAN, 1, INF, -INF), exactly(1, NAN, INF, 2)],
    )
    yield "cast", lambda x, like: x.to(like.dtype), [[real(6), index(2, 0)], [real(3), flags(0)]]
    yield "mul, promoting", torch.mul, [[index(9, 3), real(3)]]
    yield "where", torch.where, [[flags(2, 3), real(3), real(2, 1)]]
    yield "clamp by tensors", torch.clamp, [[real(4, 3), -positive(3), positive()]]
    yield from each(
        {
            "floor": lambda x: x.detach().floor(),
            "ceil": lambda x: x.detach().ceil(),
            "round": lambda x: x.detach().round(),
            "trunc": lambda x: x.detach().trunc(),
        },
        [torch.cat([real(4), exactly(-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5), unbounded])],
    )
    yield from each(
        {
            "grad": lambda x, w: torch.autograd.grad((x * w).tanh().sum(), x, create_graph=True)[0],
            "checkpoint": lambda x, w: (x.tanh() * w).sin(),
            "custom function": lambda x, w: (x * x).mean(0) * w.exp(),
        },
        [real(2, 3), real(3)],
    )


def layout() -> Iterator[Op]:
    yield from each(
        {
            "reshape": lambda x: x.reshape(-1, 6),
            "permute": lambda x: x.permute(-1, 0, 1),
            "slice": lambda x: x[:, 1:3],
            "slice past the end": lambda x: x[..., -4:99],
            "slice of nothing": lambda x: x[3:1],
            "select": lambda x: x[:, -1],
            "flatten": lambda x: x.flatten(1),
            "squeeze": lambda x: x.squeeze(-1),
            "unsqueeze": lambda x: x.unsqueeze(-1),
            "transpose": lambda x: x.transpose(0, -1),
        },
        [real(2, 3, 2)],
    )
    yield from each(
        {
            "pad": lambda x: F.pad(x, (1, 2, -1, 2), value=1),
            "pad, reflecting": lambda x: F.pad(x, (3, 1, 0, 2), "reflect"),
            "pad, replicating": lambda x: F.pad(x, (3, 1, 0, 2), "replicate"),
            "pad, wrapping": lambda x: F.pad(x, (3, 1, 0, 2), "circular"),
            "narrow": lambda x: x.narrow(-1, 1, 3),
            "split_with_sizes": lambda x: torch.cat(x.split([1, 0, 3], -1)[::-1], -1),
        },
        [real(1, 3, 4)],
    )
    yield "split", lambda x: torch.cat(x.split(3, 1)[::-2], 1), [[real(2, 7)]]
    yield "split into many", lambda x: x[[69, 32, 0]], [[real(70)]]
    yield "reshape to a scalar", lambda x: x.reshape(()), [[real(1, 1)]]
    yield "broadcast_to", lambda x: x.expand(2, 3, 4), [[real(3, 1)]]
    yield "broadcast_to nothing", lambda x: x.expand(0, 3), [[real(3)]]
    yield "cat", lambda *x: torch.cat(x, -2), [[real(2, 1, 2), real(2, 0, 2), real(2, 2, 2)]]
    yield "cat, promoting", lambda *x: torch.cat(x), [[index(9, 2), real(2)]]
    yield "stack", lambda *x: torch.stack(x, -1), [[real(3), real(3)]]
    yield "gather", lambda x, i: x.gather(1, i), [[real(2, 3), index(3, 2, 4)]]
    yield "index_select", lambda x, i: x.index_select(1, i), [[real(2, 3), index(3, 4)]]
    yield "embedding", F.embedding, [[index(3, 2, 2), real(3, 2)]]


def reductions() -> Iterator[Op]:
    yield from each(
        {
            "amax": torch.amax,
            "amax along 0": lambda x: x.amax(0),
            "amax along 1": lambda x: x.amax(1),
            "amax, keeping -1": lambda x: x.amax(-1, True),
            "amax, keeping 0 and 2": lambda x: x.amax((0, 2), True),
            "amin": torch.amin,
            "amin along 1": lambda x: x.amin(1),
            "amin along 0 and 2": lambda x: x.amin((0, 2)),
            "argmax along 1": lambda x: x.argmax(1),
            "argmax along -1": lambda x: x.argmax(-1, True),
            "argmin along 1": lambda x: x.argmin(1),
        },
        [exactly([[1, 1], [0, 2], [0, -1]], [[1, 0], [3, 3], [-1, -1]])],
        [spoiled(real(2, 2, 2))],
    )
    extremes = [torch.tensor([[0, 255, 1]], dtype=torch.uint8), torch.tensor([[3, -(2**63), 0]])]
    yield "amin", torch.amin, [[x] for x in extremes]
    yield from each(
        {
            "sum": torch.sum,
            "sum along 0": lambda x: x.sum(0),
            "sum along 1": lambda x: x.sum(1),
            "sum, keeping 0": lambda x: x.sum(0, True),
            "sum along 0 and 2": lambda x: x.sum((0, 2)),
            "mean": torch.mean,
            "mean along 0": lambda x: x.mean(0),
            "mean, keeping 1": lambda x: x.mean(1, True),
            "mean along -1 and 1": lambda x: x.mean((-1, 1)),
            "var": torch.var,
            "var along 0": lambda x: x.var(0),
            "var, biased, keeping 0 and 2": lambda x: x.var((0, 2), correction=0, keepdim=True),
        },
        [real(2, 3, 2)],
        [real(0, 2, 2)],
    )
    yield "var", torch.var, [[real()], [exactly(1000, 1000.5, 1001.5)]]
    yield from each(
        {
            "log_softmax along 0": lambda x: x.log_softmax(0),
            "log_softmax along -1": lambda x: x.log_softmax(-1),
            "softmax along -1": lambda x: x.softmax(-1),
        },
        [real(2, 3)],
        [exactly([1e4, 0, -1e4], [-INF, 1, 2])],
        [real()],
    )


def windows() -> Iterator[Op]:
    yield "matmul", torch.matmul, [[real(2, 1, 2, 3), real(2, 3, 2)], [real(3), real(3)]]
    yield "linear", F.linear, [[real(2, 2, 3), real(2, 3), real(2)]]
    yield from each(
        {
            "conv2d, strided": lambda x, w: F.conv2d(x, w, stride=(2, 3)),
            "conv2d, padded": lambda x, w: F.conv2d(x, w, padding=(1, 3)),
            "conv2d, dilated": lambda x, w: F.conv2d(x, w, dilation=(3, 2)),
        },
        [real(1, 1, 4, 5), real(2, 1, 2, 2)],
    )
    yield "conv2d", F.conv2d, [[real(2, 2, 3, 3), real(2, 2, 2, 2), real(2)]]
    yield (
        "conv2d, depthwise",
        lambda x, w: F.conv2d(x, w, padding=1, groups=3),
        [[real(1, 3, 2, 3), real(3, 1, 3, 3)]],
    )
    yield (
        "conv2d, every option",
        lambda *x: F.conv2d(*x, (2, 1), (1, 2), (2, 1), 2),
        [[real(1, 4, 4, 2), real(2, 2, 2, 2), real(2)]],
    )
    yield "conv1d", F.conv1d, [[real(2, 2, 4), real(3, 2, 2), real(3)]]
    yield (
        "conv1d, every option",
        lambda x, w: F.conv1d(x, w, None, 2, 1, 2, 2),
        [[real(1, 2, 7), real(4, 1, 3)]],
    )
    yield from each(
        {
            "max_pool1d": lambda x: F.max_pool1d(x, 3, 2, 1),
            "avg_pool1d": lambda x: F.avg_pool1d(x, 2, padding=1),
            "adaptive_avg_pool1d": lambda x: F.adaptive_avg_pool1d(x, 4),
            "adaptive_max_pool1d": lambda x: F.adaptive_max_pool1d(x, 4),
        },
        [tied(2, 1, 7)],
        [real(1, 2, 3)],
    )
    yield from each(
        {
            "max_pool2d": lambda x: F.max_pool2d(x, 2),
            "max_pool2d, overlapping": lambda x: F.max_pool2d(x, 3, 2, 1),
            "max_pool2d, with gaps": lambda x: F.max_pool2d(x, (1, 2), (3, 1)),
            "avg_pool2d": lambda x: F.avg_pool2d(x, 2),
            "avg_pool2d, overlapping": lambda x: F.avg_pool2d(x, 3, 2, 1),
            "avg_pool2d, without the padding": lambda x: F.avg_pool2d(x, 3, 2, 1, False, False),
            "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
            "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
        },
        [tied(1, 1, 5, 5)],
        [real(1, 2, 2, 6)],
        [spoiled(real(1, 1, 3, 4))],
    )


def norms() -> Iterator[Op]:
    def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, training: bool) -> Tensor:
        mean = torch.arange(6).double() / 4
        return F.batch_norm(
            x, mean, mean + 0.5, weight, bias, training, eps=1e-5 if training else 0.01
        )

    yield from each(
        {
            "batch_norm, training": lambda x, w, b: batch_norm(x, w, b, True),
            "batch_norm, evaluating": lambda x, w, b: batch_norm(x, w, b, False),
            "group_norm": lambda x, w, b: F.group_norm(x, 2, w, b),
        },
        [real(2, 6, 1, 2), real(6), real(6)],
        [real(4, 6), real(6), real(6)],
    )
    yield "group_norm, plain", lambda x: F.group_norm(x, 1), [[real(2, 4)]]
    yield (
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, (7,), w, b),
        [[x, real(7), real(7)] for x in (real(2, 7), torch.ones(7).double(), real(0, 7))],
    )
    yield (
        "layer_norm, plain, over two axes",
        lambda x: F.layer_norm(x, (2, 3), eps=0.1),
        [[real(2, 2, 3)]],
    )


def recurrence(kind: Any, reverse: bool = False, **options: str) -> Function:
    """One layer's output, and then its last state."""

    def run(x: Tensor, *rest: Tensor) -> Tensor:
        weights, state = rest[:4], tuple(part[None] for part in rest[4:])
        layer = kind(x.size(2), weights[1].size(1), bias=len(weights) == 4, **options).double()
        named = dict(zip(dict(layer.named_parameters()), weights, strict=True))
        start = state[0] if len(state) == 1 else state or None
        y, last = torch.func.functional_call(layer, named, (x.flip(0) if reverse else x, start))
        return torch.cat([y.flip(0) if reverse else y, *(last if kind is nn.LSTM else [last])])

    return run


def sequences() -> Iterator[Op]:
    for name, kind, rows in (("rnn", nn.RNN, 2), ("gru", nn.GRU, 6), ("lstm", nn.LSTM, 8)):
        bare = [real(3, 2, 1), real(rows, 1), real(rows, 2)]
        state = [real(2, 2) for _ in range(2 if name == "lstm" else 1)]
        yield name, recurrence(kind), [[*bare, real(rows), real(rows), *state]]
        if name == "rnn":
            relu = recurrence(kind, True, nonlinearity="relu")
            yield "rnn, bare, in reverse, with relu", relu, [bare]
        else:
            yield f"{name}, bare, in reverse", recurrence(kind, True), [bare]

    def masked_and_causal(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        later = torch.ones(3, 4).triu(1).bool()
        return attend(q, k, v, mask.masked_fill(later, -INF if mask.is_floating_point() else False))

    attend = F.scaled_dot_product_attention
    qkv = [real(2, 3, 2), real(2, 4, 2), real(2, 4, 1)]
    yield "attention", attend, [qkv]
    yield "attention, causal and scaled", lambda *x: attend(*x, is_causal=True, scale=0.4), [qkv]
    allowed = exactly([0, 1, 1, 0], [0, 0, 0, 0], [1, 0, 1, 1]).bool()
    yield from each(
        {"attention, masked": attend, "attention, masked and causal": masked_and_causal},
        [*qkv, allowed],
        [*qkv, real(3, 4).masked_fill(~allowed, -INF)],
    )


def losses() -> Iterator[Op]:
    large = exactly([1e4, 0, -1e4, 3], [-INF, 1, 2, 0], [0, 0, 0, 0])
    labelled = [
        [real(2, 4, 3), index(4, 2, 3)],
        [large, torch.tensor([2, 1, 3])],
        [real(0, 4), index(4, 0)],
    ]
    yield from each({"cross_entropy": F.cross_entropy, "nll_loss": F.nll_loss}, *labelled)
    yield (
        "cross_entropy, ignoring 4",
        lambda x, y: F.cross_entropy(x, y, ignore_index=4),
        [[large, torch.tensor(labels)] for labels in ([1, 4, 0], [4, 4, 4])],
    )
    yield from each(
        {
            "cross_entropy, weighted": lambda x, y, w: F.cross_entropy(x, y, w.detach()),
            "nll_loss, weighted, ignoring 1": lambda x, y, w: F.nll_loss(
                x, y, w.detach(), ignore_index=1
            ),
        },
        *([*case, positive(4)] for case in labelled[:2]),
    )
    logits = exactly(0, 0, 1000, 1000, -1000, -1000, 0.5, -2)
    truth = exactly(0, 1, 0, 1, 0, 1, 0.25, 1)
    bce = F.binary_cross_entropy_with_logits
    yield "bce_with_logits", bce, [[logits, truth], [real(), tied()], [real(0), real(0)]]
    yield (
        "bce_with_logits, weighted",
        lambda x, y, w: bce(x, y, pos_weight=w.detach()),
        [[logits.view(4, 2), truth.view(4, 2), positive(2)]],
    )
    yield from each(
        {
            "mse_loss": F.mse_loss,
            "l1_loss": F.l1_loss,
            "huber_loss": lambda x, y: F.huber_loss(x, y, delta=1.5),
        },
        [exactly(1, 2.5, -0.5, 0.3, 9, -7), torch.ones(6).double()],
        [real(0), real(0)],
    )


def indexing() -> Iterator[Op]:
    def distinct(keys: Tensor, axis: int, count: int) -> Tensor:
        return keys.argsort(dim=axis, descending=True, stable=True).narrow(axis, 0, count)

    cube = real(3, 4, 3)
    yield "index, adjacent", lambda x, i, j: x[:, i, j], [[cube, index(8, 2, 1) - 4, index(3, 5)]]
    yield "index, apart", lambda x, i, j: x[i, :, j[None]], [[cube, index(6, 5) - 3, index(3)]]
    yield "index of each row", lambda x, i: x[torch.arange(3), i], [[cube, index(8, 3) - 4]]
    yield "gather, by a shorter index", lambda x, i: x.gather(1, i), [[cube, index(4, 2, 6, 2)]]
    yield "one_hot", lambda x: F.one_hot(x, 4), [[index(4, 3, 2)]]
    yield from each(
        {
            "flip": lambda x: x.flip(0, -1),
            "repeat": lambda x: x.repeat(2, 1, 3),
            "tril": lambda x: x.tril(-1),
            "triu": torch.triu,
            "topk": lambda x: x.topk(3).values,
            "topk, smallest": lambda x: x.topk(2, 0, False).values,
        },
        [real(3, 4)],
    )
    yield (
        "scatter",
        lambda x, keys, values: x.scatter(1, distinct(keys, 1, 3), values),
        [[real(2, 4), index(9, 2, 4), real(2, 3)]],
    )
    yield (
        "scatter_add",
        lambda x, i, values: x.scatter_add(1, i, values),
        [[real(2, 4), index(2, 2, 3), real(2, 3)]],
    )
    yield (
        "scatter_add, by a shorter index",
        lambda x, i, values: x.scatter_add(1, i, values[:2, :3]),
        [[real(3, 4), index(4, 2, 3), real(3, 6)]],
    )
    yield from each(
        {
            "index_add": lambda x, i, values: x.index_add(-1, i, values),
            "index_add of rows": lambda x, i, values: x.index_add(0, i, values),
        },
        [real(3, 3), index(2, 3), real(3, 3)],
    )

    def put(x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        x = x.clone()
        x[:, distinct(keys, 0, 2)] = values
        return x

    yield "index_put", put, [[cube, index(9, 4), real(2, 1)]]
    yield (
        "index_put, accumulating",
        lambda x, i, j, v: x.transpose(1, 2).index_put((i, j), v, True).transpose(1, 2),
        [[cube, index(6, 7) - 3, index(2, 7), real(7, 4)]],
    )
    yield from each(
        {
            "argsort": lambda x: x.argsort(dim=1, stable=True),
            "argsort, descending": lambda x: x.argsort(dim=0, descending=True, stable=True),
            "sort": lambda x: x.sort(dim=1, descending=True, stable=True).values,
        },
        [tied(3, 7, 2)],
        [exactly([1, NAN, -INF, NAN, 0], [INF, 2, NAN, -0.0, 0])],
    )
    yield from each(
        {
            "cumsum": lambda x: x.cumsum(1),
            "cumsum over rows": lambda x: x.cumsum(0),
            "cumprod": lambda x: x.cumprod(1),
            "logcumsumexp": lambda x: x.logcumsumexp(1),
        },
        [real(3, 7)],
        [exactly([3, 0, 2, 0, 1])],
    )
    yield "logcumsumexp", lambda x: x.logcumsumexp(1), [[exactly([-1000, -999, 0, 200, 199])]]
    yield "cumsum", lambda x: x.cumsum(1), [[flags(2, 5)]]


def volumes_and_resizing() -> Iterator[Op]:
    yield "conv3d", F.conv3d, [[real(2, 2, 3, 2, 3), real(2, 2, 2, 2, 2), real(2)]]
    yield (
        "conv3d, every option",
        lambda x, w: F.conv3d(x, w, None, (2, 1, 1), (1, 1, 0), (2, 1, 1), 2),
        [[real(1, 4, 4, 2, 3), real(2, 2, 2, 1, 2)]],
    )
    yield (
        "conv_transpose3d, every option",
        lambda x, w, b: F.conv_transpose3d(x, w, b, (2, 1, 1), (1, 0, 0), (1, 0, 0), 2, (2, 1, 1)),
        [[real(2, 2, 3, 2, 1), real(2, 2, 2, 1, 2), real(4)]],
    )
    yield (
        "conv_transpose1d",
        lambda x, w, b: F.conv_transpose1d(x, w, b, 2, 1, 1),
        [[real(2, 2, 3), real(2, 3, 3), real(3)]],
    )
    yield (
        "conv_transpose2d",
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2),
        [[real(1, 2, 2, 3), real(2, 1, 2, 2), real(1)]],
    )
    yield (
        "conv_transpose2d, every option",
        lambda x, w: F.conv_transpose2d(x, w, None, (3, 1), (1, 0), (1, 1), 2, (1, 3)),
        [[real(1, 4, 2, 3), real(4, 1, 2, 2)]],
    )
    yield from each(
        {
            "max_pool3d": lambda x: F.max_pool3d(x, 2, padding=(1, 0, 1)),
            "avg_pool3d": lambda x: F.avg_pool3d(x, (3, 2, 3), 2, (1, 0, 1), False, False),
            "max_pool3d, ceil_mode": lambda x: F.max_pool3d(x, 2, ceil_mode=True),
            "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x, 2),
            "adaptive_max_pool3d": lambda x: F.adaptive_max_pool3d(x, 2),
        },
        [tied(1, 2, 3, 4, 3)],
    )
    resize = F.interpolate
    yield from each(
        {
            "avg_pool2d, ceil_mode": lambda x: F.avg_pool2d(x, 3, 2, 1, True),
            "interpolate, nearest": lambda x: resize(x, (7, 2)),
            "interpolate, nearest_exact": lambda x: resize(x, (7, 2), mode="nearest-exact"),
            "interpolate, linear by factors": lambda x: resize(x, None, (2.4, 0.6), "bilinear"),
            "interpolate, linear with corners": lambda x: resize(x, (7, 2), None, "bilinear", True),
            "interpolate, cubic": lambda x: resize(x, (7, 2), mode="bicubic"),
        },
        [real(1, 1, 3, 4)],
        [real(1, 1, 8, 3)],
    )
    yield "interpolate, doubling", lambda x: resize(x, scale_factor=2), [[real(1, 2, 3)]]
    yield (
        "interpolate, trilinear",
        lambda x: resize(x, None, 2, "trilinear"),
        [[real(1, 1, 2, 1, 3)]],
    )


def other_forms() -> Iterator[Op]:
    """More functions, and other forms of those above."""
    yield from each(
        {"atan": torch.atan, "logsigmoid": F.logsigmoid, "check_length": torch.clone},
        [exactly(0, 0.5, -2, 1000, -1000)],
    )
    yield from each(
        {"floor_divide": lambda a, b: a.detach() // b.detach(), "remainder": torch.remainder},
        [exactly(7, -7, 7.5, -6, 0.25), exactly(2, 2, -2, -3, 1)],
        [torch.tensor([7, -7, 7, -6]), torch.tensor([2, 2, -2, -3])],
    )
    yield "logsumexp", lambda x: x.logsumexp((0, 2)), [[spoiled(real(2, 3, 2), -INF)]]
    yield "logsumexp", lambda x: x.logsumexp((0, 2)), [[exactly([[200, -1000]])]]
    yield (
        "instance_norm",
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        [[real(2, 2, 3, 2), real(2), real(2)]],
    )
    yield "rms_norm", lambda x, w: F.rms_norm(x, (2, 3), w, 0.01), [[real(2, 2, 3), real(2, 3)]]
    yield (
        "attention, grouped",
        lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True),
        [[real(1, 4, 2, 2), real(1, 2, 3, 2), real(1, 2, 3, 1)]],
    )

    def packed_in_reverse(x: Tensor, ih: Tensor, hh: Tensor, lengths: Tensor) -> Tensor:
        layer = nn.LSTM(3, 2, bias=False, bidirectional=True).double()
        rows = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        weights = {"weight_ih_l0_reverse": ih, "weight_hh_l0_reverse": hh}
        packed, (hidden, cell) = torch.func.functional_call(layer, weights, (rows,))
        output = nn.utils.rnn.pad_packed_sequence(packed)[0]
        return torch.cat([output[..., 2:], hidden[1:], cell[1:]])

    yield (
        "lstm on padded rows, in reverse",
        packed_in_reverse,
        [[real(3, 3, 3), real(8, 3), real(8, 2), torch.tensor([2, 3, 1])]],
    )

    def entropy(**options: Any) -> Function:
        return lambda x, y, w: F.cross_entropy(x, y, w.detach(), **options)

    yield from each(
        {
            "cross_entropy, smoothed": entropy(ignore_index=1, label_smoothing=0.25),
            "cross_entropy, summed": entropy(reduction="sum"),
            "cross_entropy of each": entropy(ignore_index=1, reduction="none"),
        },
        [real(2, 4, 3), torch.tensor([[0, 1, 3], [2, 2, 1]]), positive(4)],
    )
    yield (
        "cross_entropy of probabilities",
        entropy(label_smoothing=0.25),
        [[real(2, 4, 3), real(2, 4, 3, low=0, high=1), positive(4)]],
    )
    yield (
        "other losses, not as means",
        lambda x, y: (
            F.binary_cross_entropy_with_logits(x, y, reduction="none")
            + F.mse_loss(x, y, reduction="sum")
            + F.l1_loss(x, y, reduction="none")
            + F.huber_loss(x, y, reduction="none", delta=1.5)
        ),
        [[real(2, 3), real(2, 3)]],
    )


def backward(y: Tensor) -> None:
    """From a gradient that the test can compute too."""
    if y.requires_grad:
        y.backward(torch.sin(torch.arange(y.numel()).double() * 1.7 + 1).view(y.shape))


def call(function: Function, inputs: Sequence[Tensor]) -> tuple[Tensors, Tensors]:
    """The inputs; and the value and the gradients."""
    given = {str(i): x.clone().requires_grad_(x.is_floating_point()) for i, x in enumerate(inputs)}
    expected = {"value": function(*given.values())}
    # The gradient at a NaN is anybody's choice, and differs between PyTorch's own kernels.
    if not any(x.isnan().any() for x in inputs):
        backward(expected["value"])
    return given, expected | {i: x.grad for i, x in given.items() if x.grad is not None}


def modules() -> dict[str, tuple[nn.Module, Callable[..., Tensor], list[Tensor]]]:
    def plain(module: nn.Module, *x: Tensor) -> Tensor:
        return module(*x)

    def first(module: nn.Module, x: Tensor) -> Tensor:
        return module(x)[0]

    def with_state(module: nn.Module, x: Tensor, h: Tensor, c: Tensor) -> Tensor:
        y, (h, c) = module(x, (h, c))
        return torch.cat([y.flatten(), h.flatten(), c.flatten()])

    def cross(module: nn.Module, q: Tensor, kv: Tensor, mask: Tensor, padding: Tensor) -> Tensor:
        return module(q, kv, kv, padding, False, mask)[0]

    later = torch.ones(3, 3).triu(1).bool()
    padding = exactly([0, 0, 1], [0, 0, 0]).bool()
    activations = [nn.ELU(), nn.GELU(), nn.Hardswish(), nn.SiLU(), nn.LeakyReLU(), nn.Tanh()]
    activations += [nn.Softplus(), nn.ReLU6(), nn.Hardtanh(), nn.LogSoftmax(1), nn.Hardsigmoid()]
    activations += [nn.ReLU(), nn.Sigmoid(), nn.Softmax(0)]
    images = [nn.Conv2d(2, 4, 2, padding=1, groups=2, bias=False), nn.BatchNorm2d(4)]
    images += [nn.MaxPool2d(2, 1), nn.GroupNorm(2, 4), nn.AvgPool2d(2, 1, 1)]
    images += [nn.AdaptiveMaxPool2d(3), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 2)]
    signals = [nn.Embedding(4, 8), nn.Conv1d(2, 3, 2), nn.MaxPool1d(2, 1), nn.AvgPool1d(2, 1)]
    signals += [nn.AdaptiveMaxPool1d(4), nn.AdaptiveAvgPool1d(3), nn.LayerNorm((3, 3))]
    block = nn.TransformerEncoderLayer
    return {
        "activations": (nn.Sequential(*activations), plain, [real(3, 4, low=-4, high=8)]),
        "images": (nn.Sequential(*images), plain, [real(2, 2, 4, 4)]),
        "signals": (nn.Sequential(*signals), plain, [index(4, 2, 2)]),
        "BatchNorm1d": (nn.BatchNorm1d(3, 0.01, 0.3, affine=False), plain, [real(4, 3)]),
        "BatchNorm1d of nothing": (nn.BatchNorm1d(3), plain, [real(0, 3)]),
        "RNNCell": (nn.RNNCell(3, 2), plain, [real(2, 3), real(2, 2)]),
        "RNN": (nn.RNN(1, 2, 2, "relu", bias=False), first, [real(3, 2, 1)]),
        "GRU": (nn.GRU(1, 2, 2, batch_first=True), first, [real(2, 35, 1)]),
        "LSTM": (
            nn.LSTM(1, 2, 2, bidirectional=True),
            with_state,
            [real(3, 2, 1), real(4, 2, 2), real(4, 2, 2)],
        ),
        "MultiheadAttention": (
            nn.MultiheadAttention(4, 2),
            cross,
            [
                real(2, 2, 4),
                real(3, 2, 4),
                flags(4, 2, 3) & torch.tensor([False, True, True]),
                padding,
            ],
        ),
        "causal MultiheadAttention": (
            nn.MultiheadAttention(4, 2, bias=False, batch_first=True),
            lambda module, x: module(x, x, x, attn_mask=later)[0],
            [real(2, 3, 4)],
        ),
        "TransformerEncoderLayer": (
            block(4, 2, 3, 0),
            plain,
            [real(3, 2, 4), real(3, 3), real(2, 3)],
        ),
        "causal TransformerEncoderLayer": (
            block(4, 2, 3, 0, "gelu", batch_first=True, norm_first=True),
            lambda module, x: module(x, later),
            [real(2, 3, 4)],
        ),
    }


def run_module(
    module: nn.Module, function: Function, inputs: Sequence[Tensor]
) -> tuple[Tensors, Tensors]:
    """A pass in training, the buffers that it leaves, and a pass in evaluation."""
    module.double()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(real(*parameter.shape, low=-1, high=1))
    state = {f"state/{name}": x.clone() for name, x in module.state_dict().items()}
    given, expected = call(lambda *x: function(module, *x), inputs)
    expected |= {name: x.grad for name, x in module.named_parameters()}
    expected |= dict(module.named_buffers())
    expected["evaluation"] = function(module.eval(), *inputs)
    return given | state, expected


def descend(make: Callable[..., Any], clip: Callable[..., Any] | None = None) -> Tensors:
    """Six steps on the cosines of two parameters."""
    weights = [exactly(1, -2, 0).requires_grad_(), exactly(0.5).requires_grad_()]
    optimizer = make(weights)
    expected = {}
    for _ in range(6):
        optimizer.zero_grad()
        torch.cat(weights).cos().sum().backward()
        if clip and (norm := clip(weights)) is not None:
            expected["norm"] = norm
        optimizer.step()
    return expected | {"value": torch.cat(weights)}


def optimizers() -> dict[str, Tensors]:
    def plain(w: list[Tensor]) -> Any:
        return optim.SGD(w, 0.3)

    return {
        "SGD": descend(plain),
        "SGD with momentum": descend(lambda w: optim.SGD(w, 0.1, 0.9, weight_decay=0.1)),
        "Nesterov": descend(lambda w: optim.SGD(w, 0.1, 0.9, nesterov=True)),
        "Adam": descend(lambda w: optim.Adam(w, 0.1, (0.8, 0.9), 0.01, 0.1)),
        "AdamW": descend(lambda w: optim.AdamW(w, 0.1)),
        "AdamW, every option": descend(lambda w: optim.AdamW(w, 0.1, (0.8, 0.9), 0.01, 0.5)),
        "clipped by norm": descend(plain, lambda w: nn.utils.clip_grad_norm_(w, 1.2)),
        "clipped by value": descend(plain, lambda w: nn.utils.clip_grad_value_(w, 0.6)),
    }


def rates(make: Callable[..., Any]) -> Tensors:
    optimizer = optim.SGD([real().requires_grad_()], 2)
    schedule = make(optimizer)
    seen = []
    for _ in range(9):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return {"value": exactly(*seen)}


def schedules() -> dict[str, Tensors]:
    lr = optim.lr_scheduler
    return {
        "step": rates(lambda o: lr.StepLR(o, 3, 0.5)),
        "cosine": rates(lambda o: lr.CosineAnnealingLR(o, 8, 0.25)),
        "warm-up": rates(lambda o: lr.LinearLR(o, 0.25, total_iters=4)),
        "warm-up, then cosine": rates(
            lambda o: lr.SequentialLR(
                o, [lr.LinearLR(o, 0.1, total_iters=3), lr.CosineAnnealingLR(o, 5)], [3]
            )
        ),
    }


def cases() -> Iterator[tuple[str, tuple[Tensors, Tensors]]]:
    counts: dict[str, int] = {}
    families = (elementwise, layout, reductions, windows, norms, sequences, losses)
    for family in (*families, indexing, volumes_and_resizing, other_forms):
        torch.manual_seed(0)
        for name, function, inputs in family():
            for one in inputs:
                counts[name] = counts.get(name, 0) + 1
                yield f"op/{name} #{counts[name]}", call(function, one)
    torch.manual_seed(0)
    for name, case in modules().items():
        yield f"module/{name}", run_module(*case)
    for kind, results in (("optimizer", optimizers()), ("schedule", schedules())):
        for name, expected in results.items():
            yield f"{kind}/{name}", ({}, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEFAULT_FILE)
    out = parser.parse_args().out
    stored = {}
    recorded = dict(cases())
    for case, sides in recorded.items():
        for side, tensors in zip(("given", "expected"), sides, strict=True):
            for name, x in tensors.items():
                narrow = x.float() if x.is_floating_point() else x
                stored[f"{case}/{side}/{name}"] = narrow.detach().contiguous().clone()
    save_file(stored, out, {"torch": str(torch.__version__)})
    print(f"{len(recorded)} cases, {out.stat().st_size} bytes, in {out}")


if __name__ == "__main__":
    main()
