"""Rewrites a kernel's program so that the padding of edge blocks stays out of its results.

A dataflow analysis finds which axes of each value may end in padding. An equation that reduces
along such an axis gets the identity element there, and one that cannot be masked is refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Atom, Equation, Literal, Program, Var
from numlift.ir.sizes import product
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.reduction import REDUCERS, identity
from numlift.ops.primitives.rerun import rerun
from numlift.ops.primitives.shorthand import Values, positions
from numlift.ops.refusals import explain
from numlift.passes.alignment import subscripts
from numlift.passes.dependence import Marked, dependents
from numlift.passes.overrides import RuleKind, override
from numlift.passes.structure import CONTROL, emit_outputs, repeat

_COMBINING = (p.reduce, p.dot, p.scatter, p.fail_if)
_ARRANGING = (p.reshape, p.transpose, p.broadcast, p.convert)


class Edge(NamedTuple):
    """Position ``k`` along ``axis`` is padding if ``start + k * step`` reaches ``limit``."""

    axis: int
    limit: Atom
    start: int = 0
    step: int = 1
    is_masked: bool = False  # The kernel has put values of its own there.


def skipping_padding(
    kernel: Program, arguments: Values, edges: Mapping[Var, Iterable[Edge]], outputs: Sequence[Var]
) -> Values:
    """Emit ``kernel``. Its inputs have these ``edges``, and some are its ``outputs``' blocks."""
    padding = _EdgeMasker(kernel, edges, dependents(kernel, outputs, _accumulates))
    return emit_outputs(kernel, arguments, padding.emit)


def _combine_of(equation: Equation) -> np.ufunc | None:
    """For an elementwise step that could add a term to an accumulator, its reduction."""
    function = getattr(equation.primitive, "function", equation.params.get("combine"))
    function = np.add if function is np.subtract else function
    return function if function in REDUCERS else None


def _accumulates(equation: Equation, accumulators: Marked) -> Iterable[Var]:
    if isinstance(equation.primitive, p.Ufunc):
        continues = _combine_of(equation) and not accumulators.isdisjoint(equation.operands)
    else:
        moves = equation.primitive in (*_ARRANGING, p.window, p.update_window)
        continues = moves and equation.operands[0] in accumulators
    return equation.results if continues else ()


class _EdgeMasker:
    """Finds the edges of every value in a kernel, and emits its equations with masks."""

    def __init__(self, kernel: Program, edges: Mapping[Var, Iterable[Edge]], accumulators: Marked):
        self._accumulators = accumulators
        self._edges: dict[Atom, dict[Edge, None]] = defaultdict(dict)
        self._sums: dict[Atom, Any] = {}  # How many terms each would have in a whole block.
        for var, own in edges.items():
            self._add(var, own)
        known = None
        while known != (known := sum(map(len, self._edges.values()))):
            for equation in kernel.walk():
                self._follow(equation)

    def _add(self, atom: Atom, edges: Iterable[Edge]) -> None:
        self._edges[atom] |= dict.fromkeys(edges)

    def _propagate(self, sources: Iterable[Atom], targets: Iterable[Var]) -> None:
        for source, target in zip(sources, targets, strict=False):
            self._add(target, self._edges[source])

    def _follow(self, equation: Equation) -> None:
        primitive, operands = equation.primitive, equation.operands
        if primitive in CONTROL:
            for nested in equation.programs:
                self._propagate(operands[primitive is p.cond :], nested.inputs)
                self._propagate(nested.outputs, equation.results)
                if primitive is not p.cond:
                    carried = nested.inputs[primitive is p.for_loop :]
                    self._propagate(nested.outputs, carried)
                    self._propagate(carried, equation.results)
        elif primitive is override:
            self._propagate(operands, equation.results)
        elif primitive is not rerun and any(self._edges[atom] for atom in operands):
            self._follow_plain(equation)

    def _follow_plain(self, equation: Equation) -> None:
        given, made = subscripts(equation)
        masks = equation.primitive is p.select and not self._edges[equation.operands[0]]
        for place, (atom, numbers) in enumerate(zip(equation.operands, given, strict=True)):
            for edge in () if self._is_term(equation, place) else self._edges[atom]:
                if numbers[edge.axis] is None:
                    for var in equation.results if place == 0 else ():
                        self._add(var, _moved(equation, edge))
                    continue
                for var, own in zip(equation.results, made, strict=True):
                    if numbers[edge.axis] in own:
                        axis = own.index(numbers[edge.axis])
                        self._add(var, [edge._replace(axis=axis, is_masked=edge.is_masked | masks)])

    def _is_term(self, equation: Equation, place: int) -> bool:
        """Whether an operand is being accumulated into an output, as in ``out += term``."""
        if not isinstance(equation.primitive, p.Ufunc) or _combine_of(equation) is None:
            return False
        accumulators = [atom in self._accumulators for atom in equation.operands]
        reverses = equation.primitive.function is np.subtract and place == 0
        return accumulators[1 - place] and not accumulators[place] and not reverses

    def emit(self, equation: Equation, operands: Values) -> Values | None:
        primitive = equation.primitive
        self._refuse_means(equation)
        if primitive in CONTROL or not any(self._edges[atom] for atom in equation.operands):
            return None
        if primitive is rerun:  # Ones in the padding make NumPy signal nothing.
            pairs = zip(operands, equation.operands, strict=True)
            return repeat(equation, [_filling(x, self._edges[a], np.multiply) for x, a in pairs])
        if primitive is override:
            rule = equation.params["rule"]
            if rule.form is RuleKind.CHECKPOINT:
                return operands[: rule.outputs]
            if any(inner.primitive in (p.reduce, p.dot) for inner in rule.program.walk()):
                edges = (edge for atom in equation.operands for edge in self._edges[atom])
                _refuse(equation, edges, "a custom derivative that sums")
            if any(
                x.primitive in _COMBINING for each in rule.programs.values() for x in each.walk()
            ):
                # A second run of the body would not leave out the padding.
                return override.bind(*operands, rule=replace(rule, body=None, whole=None))
            return None
        return repeat(equation, [self._cleared(equation, *each) for each in enumerate(operands)])

    def _cleared(self, equation: Equation, place: int, value: Value) -> Value:
        """An operand with neutral elements in the padding that the equation would combine."""
        primitive, edges = equation.primitive, self._edges[equation.operands[place]]
        given, made = subscripts(equation)
        if not _can_move_edges(equation):
            mixed = (edge for edge in edges if given[place][edge.axis] is None)
            _refuse(equation, mixed, f"`{primitive.name}`")
        if self._is_term(equation, place):
            return _filling(value, edges, _combine_of(equation))
        if primitive not in _COMBINING:
            return value
        kept = {None, *(number for numbers in made for number in numbers)}
        # A zero is no shield against an infinity, so both factors of a product are cleared.
        combined = [
            edge._replace(axis=given[place].index(numbers[edge.axis]))
            for atom, numbers in zip(equation.operands, given, strict=True)
            for edge in self._edges[atom]
            if numbers[edge.axis] not in kept and numbers[edge.axis] in given[place]
        ]
        if primitive is p.scatter and _combine_of(equation) is None:
            _refuse(equation, combined, "selecting or assigning by its elements")
            return value
        is_sum = primitive is p.reduce and _combine_of(equation) is np.add
        if is_sum and not all(edge.is_masked for edge in combined):
            terms = product(value.shape[axis] for axis in equation.params["axes"])
            self._sums[equation.results[0]] = terms
        return _filling(value, combined, _combine_of(equation) or np.add)

    def _refuse_means(self, equation: Equation) -> None:
        if not equation.operands or (terms := self._sums.get(equation.operands[0])) is None:
            return
        if equation.primitive in _ARRANGING:
            self._sums[equation.results[0]] = terms
        elif equation.primitive is p.ufunc(np.divide):
            by = equation.operands[1]
            if isinstance(by, Literal) and by.is_uniform and by.value == terms:
                raise _refusal(equation, "a mean", "Pass where=mask, or divide by the true count")


def _can_move_edges(equation: Equation) -> bool:
    """Indexing may reach the padding on purpose, and a running total meets it last."""
    if equation.primitive in (p.window, p.update_window):
        return all(step > 0 for step in equation.params["steps"])
    is_print = equation.primitive is p.host_call and not equation.results
    return is_print or equation.primitive in (p.gather, p.scatter, p.accumulate)


def _moved(equation: Equation, edge: Edge) -> list[Edge]:
    """Where an edge is after an equation that moves positions along its axis, if that is known."""
    primitive = equation.primitive
    if primitive is p.window:
        start, step = equation.operands[1 + edge.axis], equation.params["steps"][edge.axis]
        if not isinstance(start, Literal) or equation.params["shape"][edge.axis] == 1:
            return []
        first = edge.start + int(start.value) * edge.step
        return [edge._replace(start=first, step=edge.step * step)]
    return [edge] if primitive in (p.accumulate, p.update_window, p.scatter) else []


def _filling(x: Value, edges: Iterable[Edge], combine: Any) -> Value:
    for axis, limit, start, step, _ in edges:
        inside = start + step * positions(x.shape, axis) < Value(limit)
        x = p.select(inside, x, filled(x.shape, identity(combine, x.dtype), x.dtype))
    return x


def _refuse(equation: Equation, edges: Iterable[Edge], what: str) -> None:
    if not all(edge.is_masked for edge in edges):
        raise _refusal(equation, what, "Fill the padding yourself with np.where(mask, block, fill)")


def _refusal(equation: Equation, what: str, remedy: str) -> UnsupportedError:
    problem = f"a block runs past the edge of its array, and {what} would take in the padding"
    remedy += ", or choose a block shape that divides the array's"
    return UnsupportedError(explain(problem, remedy, equation.source))
