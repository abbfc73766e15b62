"""Compares a plan with the PyTorch model that it was made from, on the example."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _C
from .._errors import Error
from .._scopes import no_grad
from .example import Example
from .export import Callee
from .python_state import refuse_python_state
from .recurrent import ragged_rows_required
from .state import HALF_TYPES, computed

# Of a tensor's largest element. Rounding gives far less, and another formula far more.
_TOLERANCE = 1e-3
# Relative changes of the weights, about as large as the rounding errors that a model accumulates.
_NUDGES = (1e-6, -1e-6, 1e-5, -1e-5)
_MOST_ROWS = 4
# In both libraries this stands for every random number, so that dropout keeps all and still scales.
_UNIFORM = 31 / 32
_NORMAL = math.sqrt(-2 * math.log(1 - _UNIFORM)) * math.cos(2 * math.pi * _UNIFORM)

Results = dict[str, Tensor]  # By what each is, in words.


@dataclass
class _Trial:
    title: str
    tensors: Sequence[Tensor]
    training: bool
    is_one_row: bool = False


def check_plan(plan: _C.Plan, callee: Callee, example: Example) -> None:
    module = _C.PlanModule(_C._with_fixed_random(plan, _UNIFORM))
    names = [port.name for port in plan.outputs]
    trials = [_Trial("in evaluation", example.tensors, False)]
    for index in range(_MOST_ROWS):
        if (row := example.row(index)) is not None:
            trials.append(_Trial(f"on row {index} alone", row, False, is_one_row=True))
    trials.append(_Trial("in training", example.tensors, True))  # Last, since it changes buffers.
    wanted = _differentiated_inputs(callee, example)

    for trial in trials:
        try:
            expected = _run_pytorch(callee, names, trial, wanted)
            if trial.training:
                again = partial(_run_pytorch, callee, names, trial, wanted)
                refuse_python_state(callee.model, again)
            actual = _run_weft(module, names, trial, wanted)
        except Exception:
            if trial.is_one_row:  # Not every model takes a batch of one.
                continue
            raise
        rerun = cache(partial(_run_pytorch, callee, names, trial, wanted))
        faults = list(_differences(actual, expected, rerun, trial.is_one_row))
        if faults:
            most = 5
            more = [f"and {len(faults) - most} more"] if len(faults) > most else []
            raise Error(
                f"from_torch: the plan differs from the model {trial.title}:\n  "
                + "\n  ".join([*faults[:most], *more])
                + "\ntorch.export records neither hooks on gradients nor the backward of a "
                "torch.autograd.Function. pad_packed_sequence needs its total_length if the "
                "padding changes the result"
            )


def _differentiated_inputs(callee: Callee, example: Example) -> dict[int, str]:
    """For a loss or another function without trained weights, the inputs to differentiate by."""
    if any(parameter.requires_grad for parameter in callee.parameters()):
        return {}
    reals = {i: own for i, own in enumerate(example.inputs) if own.value.is_floating_point()}
    chosen = [i for i, own in reals.items() if own.value.requires_grad] or list(reals)[:1]
    return {i: reals[i].name for i in chosen}


def _direction(index: int, like: Any) -> Tensor:
    """The gradient that backward starts from at an output."""
    positions = torch.arange(math.prod(like.shape), dtype=torch.float64) + index + 1
    return positions.square().sin().float().view(like.shape)


def _run_pytorch(
    callee: Callee,
    names: Sequence[str],
    trial: _Trial,
    wanted: Mapping[int, str],
    dtype: torch.dtype | None = None,
    nudge: float = 0,
) -> Results:
    def widened(x: Tensor) -> Tensor:
        is_real = x.is_floating_point()
        return x.to(
            (dtype if is_real else None) or (torch.float32 if x.dtype in HALF_TYPES else x.dtype)
        )

    device = next(callee.parameters(), torch.empty(0)).device
    inputs = [widened(x.detach().clone()).to(device) for x in trial.tensors]
    model = callee.model
    with (
        callee.in_mode(trial.training),
        _substitutes(model, widened, nudge),
        _FixedRandom(),
        ragged_rows_required() if not trial.is_one_row else nullcontext(),
        torch.set_grad_enabled(trial.training),
    ):
        leaves = {f'the input "{wanted[i]}"': inputs[i].requires_grad_() for i in wanted}
        leaves |= {f'"{name}"': p for name, p in model.named_parameters() if p.requires_grad}
        outputs = callee(*[x.clone() for x in inputs])
        results = {f'the output "{name}"': y for name, y in zip(names, outputs, strict=True)}
        if trial.training:
            results |= {f'the buffer "{name}"': b.clone() for name, b in model.named_buffers()}
            roots = [(y * _direction(i, y).to(y)).sum() for i, y in enumerate(outputs)]
            total = torch.stack([root.double() for root in roots]).sum()
            gradients: Sequence[Tensor | None] = [None] * len(leaves)
            if total.requires_grad:
                gradients = torch.autograd.grad(total, list(leaves.values()), allow_unused=True)
            for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True):
                dense = torch.zeros_like(leaf) if gradient is None else gradient.to_dense()
                results[f"the gradient of {name}"] = dense
    return {name: value.detach().cpu() for name, value in results.items()}


def _run_weft(
    module: _C.PlanModule, names: Sequence[str], trial: _Trial, wanted: Mapping[int, str]
) -> Results:
    inputs = [computed(x) for x in trial.tensors]
    for i in wanted:
        inputs[i] = _C.parameter(wanted[i], inputs[i])
    module.train(trial.training)
    with nullcontext() if trial.training else no_grad():
        given = module(*inputs)
    outputs = given if isinstance(given, tuple) else (given,)
    results = {f'the output "{name}"': y for name, y in zip(names, outputs, strict=True)}
    if trial.training:
        results |= {f'the buffer "{buffer.name}"': buffer for buffer in module.buffers()}
        leaves = {f'the input "{wanted[i]}"': inputs[i] for i in wanted}
        leaves |= {f'"{p.name}"': p for p in module.parameters() if p.requires_grad}
        roots = [(y * computed(_direction(i, y))).sum().double() for i, y in enumerate(outputs)]
        total = _C.stack(roots).sum()
        if total.requires_grad:
            total.backward(parameters=[])
        for name, leaf in leaves.items():
            results[f"the gradient of {name}"] = (
                _C.zeros_like(leaf) if leaf.grad is None else leaf.grad
            )
    return {name: torch.from_dlpack(value) for name, value in results.items()}


def _differences(actual: Results, expected: Results, rerun: Any, is_one_row: bool) -> Iterator[str]:
    # A gradient that is zero but for rounding, as of a bias before a norm, has no scale of its own.
    gradients = [_size(value) for name, value in expected.items() if "the gradient" in name]
    floor = 1e-3 * max(gradients, default=0)
    for name, ours in actual.items():
        theirs = expected[name]
        if is_one_row and ours.numel() != theirs.numel():
            continue  # Packed sequences come back as long as the longest row.
        if not is_one_row and ours.shape != theirs.shape:
            yield f"{name} has the shape {[*ours.shape]}, and PyTorch's has {[*theirs.shape]}"
            continue
        gap, size = _gap(ours, theirs), _size(theirs)
        allowed = _TOLERANCE * max(size, floor if "the gradient" in name else 1e-3)
        if gap <= allowed:
            continue
        try:  # Rounding may explain it, if it moves PyTorch's own result as far.
            reference = rerun(torch.float64)[name]
            if _gap(ours, reference) <= max(allowed, 10 * _gap(theirs, reference)) < math.inf:
                continue
        except RuntimeError:
            pass  # The model does not run in float64.
        # A gradient jumps where rounding decides which side of a ReLU an element is on.
        nudged = (rerun(None, nudge)[name] for nudge in _NUDGES if "the gradient" in name)
        if any(gap <= 2 * _gap(theirs, other) < math.inf for other in nudged):
            continue
        yield f"{name} differs by {gap:.2g}, where PyTorch's largest value is {size:.2g}"


def _size(x: Tensor) -> float:
    return float(x.double().nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0


def _gap(a: Tensor, b: Tensor) -> float:
    a, b = a.flatten().double(), b.flatten().double()
    gaps = (a - b).abs().nan_to_num(math.inf, math.inf)
    gaps[(a == b) | (a.isnan() & b.isnan())] = 0
    return float(gaps.max()) if gaps.numel() else 0


@contextmanager
def _substitutes(model: torch.nn.Module, widened: Any, nudge: float) -> Iterator[None]:
    """Gives the model copies of its buffers, and its parameters in a wider type and nudged."""
    parameters = [(p, p.data) for p in model.parameters()]
    buffers = [(module, dict(module._buffers)) for module in model.modules()]
    copies = {id(b): widened(b.clone()) for b in model.buffers()}
    try:
        for parameter, value in parameters:
            parameter.data = widened(value)
            if nudge != 0 and value.is_floating_point():
                parameter.data = parameter.data * (1 + nudge * _direction(0, value).to(parameter))
        for module, own in buffers:
            module._buffers.update({name: copies.get(id(b)) for name, b in own.items()})
        yield
    finally:
        for parameter, value in parameters:
            parameter.data = value
        for module, own in buffers:
            module._buffers.update(own)


class _FixedRandom(TorchDispatchMode):
    """Makes PyTorch's random ops give what their converters give for _UNIFORM."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        schema = func._schema.arguments
        named = {a.name: a.default_value for a in schema}
        named |= dict(zip([a.name for a in schema], args, strict=False)) | kwargs
        name = func._overloadpacket.__name__.removesuffix("_like").removesuffix("_")
        if name == "bernoulli":
            chance = torch.as_tensor(named.get("p", named["self"]))
            value: Any = 1 - chance <= _UNIFORM
        elif name in ("randn", "normal"):
            value = _NORMAL * named.get("std", 1) + named.get("mean", 0)
        elif name in ("rand", "uniform"):
            value = _UNIFORM * (named.get("to", 1) - named.get("from", 0)) + named.get("from", 0)
        elif name == "randint":
            value = int(_UNIFORM * (named["high"] - named.get("low", 0))) + named.get("low", 0)
        elif name == "exponential":
            value = -math.log(1 - _UNIFORM) / named["lambd"]
        elif name == "randperm":
            value = torch.arange(named["n"])
        else:
            return func(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            result = func(*args, **kwargs)
        return result.copy_(torch.as_tensor(value, dtype=torch.float64))
