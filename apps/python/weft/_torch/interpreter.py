"""Walks an exported graph, and calls Weft's ops for its nodes while a plan is traced."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from .. import _C
from .._C import Tensor
from .._errors import Error
from .._scopes import no_grad, source
from .aliases import Slot
from .converters import Call, Converter, View, converter_for
from .decompose import decomposition
from .export import PREFIX, SOURCE_KEY, user_line
from .lengths import FreeLengths, expression_of
from .numbers import python_operator
from .selections import Selections
from .state import State, dtype_of

_UNKNOWN: Any = object()  # The value of a node that could not be converted.
_MOST_NESTED = 16


class Interpreter:
    def __init__(
        self, program: torch.export.ExportedProgram, state: State, lengths: FreeLengths
    ) -> None:
        self.problems: list[tuple[str, str]] = []  # Each is a cause, and the place in the model.
        self._program = program
        self._state = state
        self._symbols = lengths.of(program)
        self._selections = Selections()
        self._caller = user_line()
        self._records_gradients = True
        self._depth = 0  # How many decompositions are open.

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        slots = self._placeholders(inputs)
        results = self._run_graph(self._program.graph_module, [slot for _, slot in slots], True)
        outputs = [slot.read() for slot in results if slot is not _UNKNOWN]
        if any(map(self._selections.holds, self._program.graph.output_node().all_input_nodes)):
            self.problems.append(("x[mask] as an output", str(_C.Source(*self._caller))))
        if self.problems:
            return list(inputs)
        outputs = self._checked([_own_handle(output) for output in outputs])
        for name, slot in dict(slots).items():
            if name and slot.was_written:
                self._update(name, slot)
        return outputs

    def _placeholders(self, inputs: Sequence[Tensor]) -> list[tuple[str, Slot]]:
        """The slot of each of the graph's inputs, and its name if it is a part of the model."""
        remaining = iter(inputs)
        weights: dict[str, Slot] = {}
        slots = []
        for spec in self._program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                slots.append(("", Slot(next(remaining))))
                continue
            name = str(spec.target).removeprefix(PREFIX)
            if (weight := self._state.weights.get(name)) is not None:
                slots.append((weight.name, weights.setdefault(weight.name, Slot(weight))))
                continue
            value = self._program.constants[spec.target]
            is_buffer = spec.kind == InputKind.BUFFER
            slots.append((name if is_buffer else "", Slot(self._state.constant(value))))
        return slots

    def _checked(self, outputs: list[Tensor]) -> list[Tensor]:
        """The outputs, behind the checks that the graph holds for the inputs' lengths."""
        with source(*self._caller):
            for check in self._symbols.conditions:
                if not isinstance(check.length, int):
                    outputs[0] = _C.check_length(outputs[0], check.length, check.least, check.most)
        return outputs

    def _update(self, name: str, slot: Slot) -> None:
        weight = self._state.weights.get(name)
        if weight is None:
            self.problems.append(("a change to a buffer with persistent=False", name))
        elif name in self._state.parameters:
            self.problems.append(("a change to a parameter in forward", name))
        else:
            with source(*self._caller, name.rpartition(".")[0]):
                weight.assign(slot.read().detach())

    def _run_graph(
        self, module: torch.fx.GraphModule, arguments: Sequence[Any], is_needed: bool
    ) -> Any:
        placeholders = module.graph.find_nodes(op="placeholder")
        values: dict[Node, Any] = dict(zip(placeholders, arguments, strict=True))
        needed = _needed_nodes(module.graph) if is_needed else set()
        for node in module.graph.nodes:
            if node.op == "get_attr":
                value = operator.attrgetter(str(node.target))(module)
                is_tensor = isinstance(value, torch.Tensor)
                values[node] = Slot(self._state.constant(value)) if is_tensor else value
            elif node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                run = self._call if self._depth else self._call_or_note
                values[node] = run(node, args, kwargs, node in needed)
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _call_or_note(self, node: Node, args: Any, kwargs: Any, is_needed: bool) -> Any:
        """Converts one of the model's own nodes, or else notes the problem and goes on."""
        file, line = node.meta.get("custom", {}).get(SOURCE_KEY, self._caller)
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        module = paths[-1].removeprefix(PREFIX) if paths and paths[-1].startswith(PREFIX) else ""
        place = str(_C.Source(file, line, module))
        try:
            with source(file, line, module):
                return self._call(node, args, kwargs, is_needed)
        except Error as error:
            cause = str(error).removesuffix(f" ({place})")
            name = getattr(node.target, "_overloadpacket", node.target).__name__
            if is_needed:
                self.problems.append((f"{name}: {cause}" if cause else name, place))
        try:  # With zeros in its place, the later nodes show their own problems.
            return map_aggregate(node.meta["val"], self._zeros_like)
        except (Error, AttributeError, KeyError):
            return _UNKNOWN

    def _zeros_like(self, like: Any) -> Slot:
        shape = [self._symbols.length(expression_of(size)) for size in like.shape]
        return Slot(_C.zeros(shape, dtype=dtype_of(like.dtype)))

    def _call(self, node: Node, args: Any, kwargs: Any, is_needed: bool) -> Any:
        target: Any = node.target
        name = getattr(target, "__name__", "")
        like = node.meta.get("val")
        if name.startswith(("_assert", "sym_constrain")) or isinstance(like, torch.SymBool):
            return None
        if isinstance(like, torch.SymInt) and self._symbols.knows(expression_of(like)):
            try:
                return self._symbols.length(expression_of(like))
            except Error:
                pass  # Such as `batch - 1`, which still works as a number beside a tensor.
        is_aten = isinstance(target, torch._ops.OpOverload)
        if any(leaf is _UNKNOWN for leaf in _flat((args, kwargs))):
            if is_aten and not converter_for(target) and not decomposition(target):
                raise Error("")
            return _UNKNOWN
        if target is operator.getitem:
            if args[1] >= len(args[0]):
                raise Error(f"result {args[1]} of {node.all_input_nodes[0].target}")
            return args[0][args[1]]
        if name == "wrap_with_set_grad_enabled":
            outer, self._records_gradients = self._records_gradients, args[0]
            try:
                return self._run_graph(args[1], args[2:], is_needed)
            finally:
                self._records_gradients = outer
        if name == "wrap_with_autocast":  # Weft computes in float32 all the same.
            return self._run_graph(args[4], args[5:], is_needed)
        if not is_aten:
            return python_operator(name, _read(args))
        if (converter := converter_for(target)) is not None:
            return self._convert(node, converter, args, kwargs)
        return self._decompose(node, args, kwargs)

    def _decompose(self, node: Node, args: Any, kwargs: Any) -> Any:
        """Runs an op that Weft lacks as the ops that PyTorch decomposes it into."""
        record = decomposition(node.target)
        if record is None or self._depth == _MOST_NESTED:
            raise Error(f"it needs {node.target}" if self._depth else "")
        graph, positions = record(node)
        leaves = _flat((args, kwargs))
        self._depth += 1
        try:
            return self._run_graph(graph, [leaves[i] for i in positions], True)
        finally:
            self._depth -= 1

    def _convert(self, node: Node, converter: Converter, args: Any, kwargs: Any) -> Any:
        like = node.meta.get("val")
        call = Call(node, converter, *_read((args, kwargs), converter.takes_half))
        mode: Callable[[], AbstractContextManager[None]] = (
            nullcontext if self._records_gradients else no_grad
        )
        with mode():
            result = self._selections.run(call)
        if call.is_in_place:
            args[0].write(_own_handle(result))
            return args[0]

        def slot(value: Any, like: Any, pick: Callable[[Any], Tensor]) -> Any:
            if not isinstance(like, torch.Tensor):
                return value
            if not args or not _shares_memory(like, node.args[0]):
                return Slot(_own_handle(value))

            def view(base: Tensor) -> Tensor:
                with mode():
                    return base if converter.view is View.NONE else pick(call.run_on(base))

            return args[0].view(value, view, converter.view is not View.PART)

        if not isinstance(like, list | tuple):
            return slot(result, like, lambda whole: whole)
        parts = enumerate(zip(result, like, strict=False))
        return [slot(part, own, operator.itemgetter(i)) for i, (part, own) in parts]


def _flat(values: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(values, leaves.append)
    return leaves


def _read(values: Any, keeps_half: bool = False) -> Any:
    def read(value: Any) -> Any:
        if not isinstance(value, Slot):
            return value
        tensor = value.read()
        return tensor.float() if tensor.dtype.itemsize == 2 and not keeps_half else tensor

    return map_aggregate(values, read)


def _own_handle(value: Tensor) -> Tensor:
    """The value, under a handle that a later change to a buffer leaves as it is."""
    return value.reshape(value.shape) if value.name else value


def _shares_memory(like: torch.Tensor, source_node: Any) -> bool:
    other = source_node.meta.get("val") if isinstance(source_node, Node) else None
    return isinstance(other, torch.Tensor) and torch._C._is_alias_of(like, other)


def _needed_nodes(graph: torch.fx.Graph) -> set[Node]:
    """The nodes that an output or a write depends on."""
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        schema = getattr(node.target, "_schema", None)
        has_subgraph = isinstance(node.target, torch._ops.HigherOrderOperator)
        if node in needed or node.op == "output" or has_subgraph or (schema and schema.is_mutable):
            needed.update([node, *node.all_input_nodes])
    return needed
