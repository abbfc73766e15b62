"""PyTorch's own decompositions, for the ops that have no converter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate

from .._errors import Error

# Gives the graph for one node, and which of the node's flattened arguments it takes.
Recorder = Callable[[Node], tuple[GraphModule, list[int]]]


def decomposition(op: Any) -> Recorder | None:
    if op._can_decompose():
        return partial(_record, op.decompose)
    return partial(_record, decomposition_table[op]) if op in decomposition_table else None


def _record(function: Callable[..., Any], node: Node) -> tuple[GraphModule, list[int]]:
    leaves: list[Any] = []
    map_aggregate((node.args, node.kwargs), leaves.append)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Node)]
    fakes = [leaves[i].meta["val"] for i in positions]

    def call(*given: Any) -> Any:
        remaining = iter(given)
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda _: next(remaining))
        return function(*args, **kwargs)

    mode: Any = detect_fake_mode([*fakes, node.meta["val"]])
    try:
        with mode, enable_python_dispatcher():
            inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]
            graph = make_fx(call)(*inputs)
    except Exception as error:
        raise Error("") from error
    return graph, positions
