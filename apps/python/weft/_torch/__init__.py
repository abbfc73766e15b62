"""Turns a PyTorch module or function into a plan. docs/pytorch.md describes it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import _C
from .._errors import Error
from .check import check_plan
from .example import Example
from .export import Callee, export
from .interpreter import Interpreter
from .lengths import FreeLengths
from .python_state import attributes_restored
from .state import State


def from_torch(
    model: torch.nn.Module | Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    check: bool = True,
) -> _C.Plan:
    """A plan that computes what `model` does, in training and in evaluation, with its weights.

    The arguments are those of `torch.export.export`. Each input's first axis is the batch unless
    `dynamic_shapes` says otherwise, and a string there names a free length. The outputs are the
    tensors that the model returns, in order. The model is left as it was.

    Raises an Error that lists every op that Weft lacks. Unless `check` is false, it also raises one
    if the plan's outputs, gradients or buffers differ from PyTorch's on the example.
    """
    example = Example(model, args, kwargs, dynamic_shapes)
    callee = Callee(model, example)
    state = State(callee)
    programs = {training: export(callee, example, training) for training in (True, False)}
    lengths = FreeLengths(example, list(programs.values()))
    modes = {training: Interpreter(programs[training], state, lengths) for training in programs}

    def run(*inputs: _C.Tensor) -> list[_C.Tensor]:
        training = bool(_C.traces_training())
        outputs = modes[training].run(inputs)
        if not training:
            _refuse_problems(list(modes.values()))
        return outputs

    plan = _C.trace(run, lengths.ports, state=state.weights)
    if example.output_names:
        plan = plan.with_output_names(example.output_names)
    if check:
        with attributes_restored(callee.model):
            check_plan(plan, callee, example)
    return plan


def _refuse_problems(modes: list[Interpreter]) -> None:
    """Lists what could not be converted in either mode, each with the places that use it."""
    most_places = 3
    places: dict[str, dict[str, None]] = {}
    for mode in modes:
        for cause, place in mode.problems:
            places.setdefault(cause, {})[place] = None
    lines = []
    for cause, own in places.items():
        more = f"; and {len(own) - most_places} more" if len(own) > most_places else ""
        lines.append(f"\n  {cause} ({'; '.join(list(own)[:most_places])}{more})")
    if lines:
        raise Error("from_torch: the model uses what Weft does not support:" + "".join(lines))
