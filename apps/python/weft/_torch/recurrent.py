"""Keeps each recurrent layer as one node of the exported graph, with or without packed sequences.

torch.export cannot record packing, whose result has a size that depends on the lengths' values, and
it fixes the number of steps of some layers. So while it runs, a packed sequence holds the padded
rows, and their lengths travel to the layer in the place of its batch sizes.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .._errors import Error


@torch.library.custom_op("weft::recurrent", mutates_args=())  # type: ignore[untyped-decorator]
def _recurrent(
    kind: str,
    x: Tensor,
    lengths: Tensor | None,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    reverse: bool,
) -> list[Tensor]:
    """One layer in one direction, over [time, batch, in]. Gives the output and the last state."""
    raise NotImplementedError("this op is only recorded")


@_recurrent.register_fake  # type: ignore[untyped-decorator]
def _recurrent_shapes(kind: str, x: Tensor, lengths: Any, state: Any, *rest: Any) -> list[Tensor]:
    return [x.new_empty(*x.shape[:2], state[0].shape[1]), *map(torch.empty_like, state)]


class _Lengths:
    """Stands for the `batch_sizes` of a packed sequence."""

    device = torch.device("cpu")

    def __init__(self, lengths: Tensor, steps: int, rows: int) -> None:
        self.lengths, self.steps, self.rows = lengths, steps, rows

    def __getitem__(self, step: int) -> int:
        return self.rows

    def size(self, axis: int) -> int:
        return self.steps

    def unpacked(self, data: Tensor) -> Tensor:
        return data.reshape(self.steps, self.rows, *data.shape[1:])


def _layers(kind: str, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    packing = args[0] if isinstance(args[0], _Lengths) else None
    if packing is not None:
        x, args = packing.unpacked(x), (*args[1:], False)
    start, weights, has_biases, layers, dropout, training, bidirectional, batch_first = args
    start = start if kind == "lstm" else [start]
    directions = 2 if bidirectional else 1
    each = 4 if has_biases else 2
    if len(weights) != each * layers * directions:
        raise NotImplementedError("Weft has no LSTM with proj_size")
    x = x.transpose(0, 1) if batch_first else x
    states = []
    for layer in range(layers):
        x = torch.dropout(x, dropout, training) if layer > 0 else x
        outputs = []
        for direction in range(directions):
            i = layer * directions + direction
            own = weights[i * each : (i + 1) * each]
            lengths = None if packing is None else packing.lengths
            output, *state = _recurrent(
                kind, x, lengths, [s[i] for s in start], own, direction == 1
            )
            outputs.append(output)
            states.append(state)
        x = torch.cat(outputs, 2)
    x = x.transpose(0, 1) if batch_first else x
    return x if packing is None else x.flatten(0, 1), *map(torch.stack, zip(*states, strict=True))


class _Functions:
    """Takes the place of `torch._VF` in PyTorch's two modules for recurrent layers."""

    def __getattr__(self, name: str) -> Any:
        is_layer = name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        return partial(_layers, name) if is_layer else getattr(torch._VF, name)

    def _pack_padded_sequence(self, x: Tensor, lengths: Tensor, batch_first: bool) -> Any:
        x = x.transpose(0, 1) if batch_first else x
        return x.flatten(0, 1), _Lengths(lengths, x.shape[0], x.shape[1])

    def _pad_packed_sequence(
        self, data: Tensor, packing: _Lengths, batch_first: bool, value: float, steps: int
    ) -> Any:
        x = packing.unpacked(data)
        counts = torch.arange(packing.steps)[:, None] < packing.lengths
        x = torch.where(counts.reshape(*counts.shape, *[1] * (x.ndim - 2)), x, value)
        if steps != packing.steps:
            x = torch.cat([x, x.new_full((steps - packing.steps, *x.shape[1:]), value)])
        return x.transpose(0, 1) if batch_first else x, packing.lengths


@contextmanager
def whole_recurrent_layers() -> Iterator[None]:
    with (
        mock.patch("torch.nn.modules.rnn._VF", _Functions()),
        mock.patch("torch.nn.utils.rnn._VF", _Functions()),
        # These turn the batch size into an int. Weft's ops check the same shapes.
        mock.patch.object(torch.nn.RNNBase, "check_forward_args"),
        mock.patch.object(torch.nn.LSTM, "check_forward_args"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "(?s).*_flat_weights")
        yield


class _RaggedFunctions:
    def __getattr__(self, name: str) -> Any:
        return getattr(torch._VF, name)

    def _pad_packed_sequence(self, data: Tensor, batch_sizes: Tensor, *rest: Any) -> Any:
        if batch_sizes[0] == batch_sizes[-1]:
            raise Error(
                "from_torch: the example's packed rows are all of one length, so the check cannot "
                "tell whether their padding changes the result. Give rows of different lengths"
            )
        return torch._VF._pad_packed_sequence(data, batch_sizes, *rest)


def ragged_rows_required() -> AbstractContextManager[object]:
    """For the check, which compares a short row in its batch with that row alone."""
    return mock.patch("torch.nn.utils.rnn._VF", _RaggedFunctions())
