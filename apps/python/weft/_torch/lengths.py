"""Turns torch.export's symbolic sizes into Weft's free lengths, and its guards into checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from .. import _C
from .._errors import Error
from .example import BATCH, Axis, Example
from .state import dtype_of

Length = int | _C.Dim
_LARGEST = 2**62
# A guard that holds at each of these lengths is taken to hold at all.
_SAMPLES = (2, 3, 4, 5, 7, 12, 33, 64, 100, 1021, 65536, 10**9 + 7)


@dataclass(frozen=True)
class Condition:
    length: Length
    least: int = -_LARGEST
    most: int = _LARGEST


def user_inputs(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    names = program.graph_signature.user_inputs
    return [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]


class Symbols:
    """The symbols of one exported program, and the conditions under which its graph holds."""

    def __init__(self, program: torch.export.ExportedProgram, example: Example) -> None:
        self.lengths: dict[Any, Length] = {}
        self.conditions: dict[Condition, None] = {}
        self.sizes: list[list[Any]] = []  # Of each input, as expressions.
        self._examples: dict[Any, int] = {}
        environment = None
        for node, own in zip(user_inputs(program), example.inputs, strict=True):
            self.sizes.append([expression_of(size) for size in node.meta["val"].shape])
            for size, length in zip(self.sizes[-1], own.value.shape, strict=True):
                if size.is_Symbol:
                    self._examples[size] = length
                    environment = node.meta["val"].fake_mode.shape_env
        guards = [environment.replace(g.expr) for g in environment.guards] if environment else []
        self._guards = [g for g in dict.fromkeys(guards) if g.free_symbols <= set(self._examples)]

    def knows(self, expression: Any) -> bool:
        return bool(expression.free_symbols <= set(self.lengths))

    def length(self, expression: Any) -> Length:
        """Raises an Error if Weft's free lengths cannot express it."""
        kind, args = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if expression in self.lengths:
            return self.lengths[expression]
        if kind == "Add":
            # Integers last, since the batch size alone takes none.
            return sum(self.length(term) for term in sorted(args, key=lambda a: bool(a.is_Integer)))
        if kind == "Mul":
            return math.prod(self.length(factor) for factor in args)
        if kind in ("Pow", "PowByNatural") and args[1].is_Integer and args[1] > 0:
            return self.length(args[0]) * self.length(args[0] ** (args[1] - 1))
        if kind in ("FloorDiv", "CleanDiv"):
            return self.length(args[0]) // self.length(args[1])
        if kind in ("Mod", "PythonMod"):
            a, b = map(self.length, args)
            return a - a // b * b
        if kind in ("Max", "Min"):
            pick = max if kind == "Max" else min
            chosen = pick(args, key=lambda arg: int(arg.xreplace(self._examples)))
            for other in args:
                self._require(chosen >= other if kind == "Max" else chosen <= other)
            return self.length(chosen)
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            return self._rounded(args[0], kind == "CeilToInt")
        raise Error(f"the length {self._named(expression)} is not a sum of products and quotients")

    def divides_by(self, symbol: Any) -> int:
        """The least number of which the guards need the symbol to be a multiple, or else 1."""
        own = [g for g in self._guards if g.free_symbols == {symbol} and isinstance(g, sympy.Eq)]
        for factor in sympy.divisors(self._examples[symbol]):
            multiples = ({symbol: sympy.Integer(factor * k)} for k in _SAMPLES)
            if all(guard.xreplace(values) for values in multiples for guard in own):
                return int(factor)
        return 1

    def require_guards(self) -> None:
        for guard in self._guards:
            try:
                self._require(guard)
            except Error as error:
                raise Error(
                    f"from_torch: the model's graph holds only if {self._named(guard)}, which a "
                    "plan cannot check; leave those lengths fixed"
                ) from error

    def _rounded(self, real: Any, up: bool) -> Length:
        """A length times a number, or divided by one, as an integer."""
        if type(real).__name__ == "IntTrueDiv":
            a, b = map(self.length, real.args)
        else:
            scale, rest = real.as_coeff_Mul()
            if type(rest).__name__ != "ToFloat":
                raise Error(f"the length {self._named(real)} is not a fraction of a length")
            numerator, b = float(scale).as_integer_ratio()
            a = self.length(rest.args[0]) * numerator
        return (a + b - 1) // b if up else a // b

    def _require(self, guard: Any) -> None:
        if self._always_holds(guard):
            return
        if isinstance(guard, sympy.And):
            parts = list(guard.args)
        elif isinstance(guard, sympy.Or):
            true = [part for part in guard.args if part.xreplace(self._examples)]
            # An inequation needs no check, so it is the best choice.
            parts = [min(true, key=lambda part: not isinstance(part, sympy.Ne))]
        else:
            return self._require_relation(guard)
        for part in parts:
            self._require(part)

    def _require_relation(self, guard: Any) -> None:
        if not guard.is_Relational:
            raise Error("it is not a comparison")
        bound, difference = (guard.rhs - guard.lhs).as_coeff_Add()
        bound, length = int(bound), -difference  # The guard is `length ? bound`.
        if isinstance(guard, sympy.Ne):
            # Most of these only tell PyTorch whether a tensor is contiguous.
            if "Mod" not in type(length).__name__ or bound != 0:
                return
            guard = sympy.Gt(length, 0, evaluate=False)
        least, most = {
            "==": (bound, bound),
            "<=": (-_LARGEST, bound),
            "<": (-_LARGEST, bound - 1),
            ">=": (bound, _LARGEST),
            ">": (bound + 1, _LARGEST),
        }[guard.rel_op]
        if length.could_extract_minus_sign():
            length, least, most = -length, -most, -least
        self.conditions[Condition(self.length(length), least, most)] = None

    def _always_holds(self, guard: Any) -> bool:
        symbols = sorted(guard.free_symbols, key=str)
        names = [str(self.lengths.get(symbol, symbol)) for symbol in symbols]
        for shift in (0, 5):
            for i in range(len(_SAMPLES)):
                # Symbols that stand for one length get one value.
                at = [_SAMPLES[(i + shift * names.index(name)) % len(_SAMPLES)] for name in names]
                try:
                    if not guard.xreplace(dict(zip(symbols, map(sympy.Integer, at), strict=True))):
                        return False
                except ZeroDivisionError:
                    continue
        return True

    def _named(self, expression: Any) -> str:
        names = {s: sympy.Symbol(str(length), integer=True) for s, length in self.lengths.items()}
        return str(expression.xreplace(names))


def expression_of(size: Any) -> Any:
    return size.node.expr if hasattr(size, "node") else sympy.Integer(size)


class FreeLengths:
    """The plan's inputs, and what each exported program's symbols are in their lengths."""

    def __init__(self, example: Example, programs: Sequence[torch.export.ExportedProgram]) -> None:
        self._symbols = {id(program): Symbols(program, example) for program in programs}
        modes = list(self._symbols.values())
        free = [
            (k, i, axis)
            for k, own in enumerate(example.inputs)
            for i, axis in own.free_axes.items()
            if all(mode.sizes[k][i].free_symbols for mode in modes)
        ]
        factors: dict[str | None, int] = {}
        for k, i, axis in free:
            for mode in modes:
                if mode.sizes[k][i].is_Symbol and (axis.scale, axis.offset) == (1, 0):
                    factor = mode.divides_by(mode.sizes[k][i])
                    factors[axis.name] = math.lcm(factors.get(axis.name, 1), factor)

        shapes: list[list[Length]] = [list(own.value.shape) for own in example.inputs]
        # First the axes that define a symbol, with those that the user has named before the others.
        for k, i, axis in sorted(
            free, key=lambda f: (not modes[0].sizes[f[0]][f[1]].is_Symbol, f[2].name is None)
        ):
            size = modes[0].sizes[k][i]
            if modes[0].knows(size):
                shapes[k][i] = modes[0].length(size)
                continue
            name = axis.name or _name_of_axis(example, k, i)
            factor = 1 if name == BATCH else factors.get(axis.name, 1)
            shapes[k][i] = modes[0].lengths[size] = _declared(axis, name, factor)

        for mode in modes:
            for k, shape in enumerate(shapes):
                for size, length in zip(mode.sizes[k], shape, strict=True):
                    if size.is_Symbol:
                        mode.lengths.setdefault(size, length)
            mode.require_guards()
            for k, i, axis in free:
                if axis.least > 1 or axis.most is not None:
                    least = axis.scale * axis.least + axis.offset
                    most = _LARGEST if axis.most is None else axis.scale * axis.most + axis.offset
                    mode.conditions[Condition(shapes[k][i], least, most)] = None
        self.ports = [
            _C.Port(own.name, shape, dtype_of(own.value.dtype))
            for own, shape in zip(example.inputs, shapes, strict=True)
        ]

    def of(self, program: torch.export.ExportedProgram) -> Symbols:
        return self._symbols[id(program)]


def _name_of_axis(example: Example, k: int, i: int) -> str:
    """Unnamed axes at one position with one length, as of ids and their mask, are one length."""
    length = example.inputs[k].value.shape[i]
    first = next(
        own for own in example.inputs if i in own.free_axes and own.value.shape[i] == length
    )
    stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in first.name[:48])
    return first.free_axes[i].name or f"{stem}_length{i}"


def _declared(axis: Axis, name: str, factor: int) -> Length:
    root = _C.batch if name == BATCH else _C.free_length(name)
    return root * (axis.scale * factor) + axis.offset
