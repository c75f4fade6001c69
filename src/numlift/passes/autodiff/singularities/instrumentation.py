"""Passes that add run-time tests of its sites to a program.

``with_guards`` raises at the first singular one. ``with_summary`` outputs a summary of them all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import ArrayType, Equation, Literal, Program, Var
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.libraries import is_numpys
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    serial_numbers,
    stage,
    total,
)
from numlift.passes.autodiff import scalars
from numlift.passes.autodiff.directions import GOLDEN, scrambled
from numlift.passes.autodiff.singularities.activity import Activity, Mask, as_array, both
from numlift.passes.autodiff.singularities.analysis import (
    EXPONENTIALS,
    POWERS,
    SiteAnalysis,
    SiteKind,
)
from numlift.passes.autodiff.singularities.sites import SiteReading, read_site
from numlift.passes.autodiff.stateful import StatefulRewriter
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import (
    CONTROL,
    emit_outputs,
    function_of,
    loop_parts,
    repeat,
)

# Beyond this argument each of these is flat to rounding, and so hides what it does nearer zero.
_SATURATING = EXPONENTIALS | {np.expm1, np.tanh, np.cosh, np.sinh, np.logaddexp, np.logaddexp2}
_FLAT_BEYOND = 40.0
_SMALL_POWER = 8  # A larger one is as good as an exponential.


class _SiteVisitor(StatefulRewriter):
    """Copies the analysed program with its activity masks, and visits the ``watched`` equations."""

    def __init__(
        self, analysis: SiteAnalysis, watched: Collection[Equation], state: Values
    ) -> None:
        super().__init__(state)
        self.analysis, self._watched = analysis, watched
        self._tracked = analysis.tracked(x for x in watched if x in analysis.sites)
        self._values: dict[Var, Value] = {}
        self._activity = Activity(analysis, self._values)
        self.while_loops = 0  # How many enclose the current equation.

    def visit(self, equation: Equation, reading: SiteReading | None, operands: Values) -> None:
        """Emit something for a watched equation. Only a site has a ``reading``."""
        raise NotImplementedError

    def inline_masked(
        self, program: Program, inputs: Values, masks: Sequence[Mask]
    ) -> tuple[Values, list[Mask]]:
        """Emit a program whose inputs have these masks. Return its outputs and their masks."""
        outer, self._activity = self._activity, Activity(self.analysis, self._values)
        self._values.update(zip(program.inputs, inputs, strict=True))
        self._activity.masks.update(zip(program.inputs, masks, strict=True))
        outputs = self.inline(program, inputs)
        inner, self._activity = self._activity, outer
        return outputs, list(map(inner.of, program.outputs))

    def equation(self, equation: Equation, operands: Values) -> Values:
        is_control = equation.primitive in CONTROL
        results = self._control(equation, operands) if is_control else repeat(equation, operands)
        self._values.update(zip(equation.results, results, strict=True))
        if not is_control and not self._tracked.isdisjoint(equation.results):
            self._activity.step(equation)
        if equation in self._watched:
            site = (self.analysis, self._activity, equation, operands, results)
            self.visit(
                equation, read_site(*site) if equation in self.analysis.sites else None, operands
            )
        return results

    def _control(self, equation: Equation, operands: Values) -> Values:
        """Masks are extra results. What a loop starts with wholly active is taken to stay so."""
        activity, is_loop = self._activity, equation.primitive is not p.cond
        incoming = list(map(activity.of, equation.operands))
        first = int(equation.primitive is p.for_loop)
        inner = equation.params["body"].inputs[first:] if is_loop else equation.results
        slots = [
            j
            for j, pair in enumerate(zip(equation.results, inner, strict=False))
            if not self._tracked.isdisjoint(pair) and not (is_loop and incoming[first + j] is True)
        ]
        starts = loop_parts(equation, incoming)[1] if is_loop else [False] * len(equation.results)
        is_whole = [True] * len(slots)

        def inline(program: Program, arguments: Values) -> Values:
            masks, carried = list(incoming[not is_loop :]), self._pop(len(slots))
            for j, mask in zip(slots if is_loop else (), carried, strict=False):
                masks[first + j] = mask
            outputs, found = self.inline_masked(program, arguments, masks)
            is_whole[:] = [was and found[j] is True for was, j in zip(is_whole, slots, strict=True)]
            self.state[:0] = [as_array(found[j], outputs[j].shape) for j in slots]
            return outputs

        self.state[:0] = [as_array(starts[j], equation.results[j].type.shape) for j in slots]
        self.while_loops += equation.primitive is p.while_loop
        results = self.enter(equation, operands, inline)
        self.while_loops -= equation.primitive is p.while_loop
        activity.masks.update(zip(equation.results, starts, strict=True))
        for j, mask, whole in zip(slots, self._pop(len(slots)), is_whole, strict=True):
            activity.masks[equation.results[j]] = True if whole and not is_loop else mask
        return results

    def _pop(self, count: int) -> Values:
        masks, self.state = self.state[:count], self.state[count:]
        return masks


class _GuardInserter(_SiteVisitor):
    def __init__(self, analysis: SiteAnalysis, error: Callable[..., BaseException]) -> None:
        super().__init__(analysis, analysis.checked, [])
        self._error = error

    def visit(self, equation: Equation, reading: SiteReading | None, operands: Values) -> None:
        if reading is not None and reading.singular is not False:
            error = functools.partial(self._error, equation.source)
            p.fail_if.bind(as_array(reading.singular, ()), error=error)


def with_guards(analysis: SiteAnalysis, error: Callable[..., BaseException]) -> Program:
    """The analysed program, which now raises ``error(source)`` at a singular point."""
    visitor, program = _GuardInserter(analysis, error), analysis.program

    def run(inputs: Values) -> Values:
        return visitor.inline_masked(program, inputs, analysis.varied)[0]

    return eliminate_dead_code(stage(run, program.input_types)[0])


class SiteSummary(NamedTuple):
    """All the sites of a program at one point, in a few scalars for comparing two points."""

    culprit: Any
    """The number, from 1, of the last checked site that is singular, or 0."""
    ties: Any
    """How many active elements are singular."""
    poles: Any
    """How many of those have an infinite or undefined slope."""
    degeneracies: Any
    """How many eigenvalues or singular values are repeated."""
    sides: Any
    """A hash of which side of its ties each element is on."""
    distances: Any
    """The sum of the logarithms of the distances to poles."""
    arguments: Any
    """A random projection of the arguments of functions that saturate."""

    @staticmethod
    def empty() -> SiteSummary:
        return SiteSummary(*[index(0)] * 5, *[scalars.number(0)] * 2)


def _serial_floats(shape: Any) -> Any:
    return p.convert(serial_numbers(shape), dtype=np.dtype(np.float64))


def _sum(x: Any, dtype: Any) -> Value:
    return total(p.convert(x, dtype=np.dtype(dtype)), range(x.ndim))


class _Summariser(_SiteVisitor):
    def __init__(self, analysis: SiteAnalysis) -> None:
        saturating = (x for x in analysis.program.walk() if _saturates(x, analysis))
        self.numbers = {x: k for k, x in enumerate([*analysis.sites, *saturating], start=1)}
        # A site that also saturates has its later position in `numbers`.
        self._site_numbers = {x: k for k, x in enumerate(analysis.sites, start=1)}
        super().__init__(analysis, self.numbers, list(SiteSummary.empty()))

    def visit(self, equation: Equation, reading: SiteReading | None, operands: Values) -> None:
        summary, number = SiteSummary(*self.state), self.numbers[equation]
        if reading is not None:
            summary = self._with_site(summary, equation, reading)
        if _saturates(equation, self.analysis) and not self.while_loops:
            x = _saturating_argument(function_of(equation), operands).real
            x = np.where(abs(x) < _FLAT_BEYOND, x, np.where(x > 0, _FLAT_BEYOND, -_FLAT_BEYOND))
            phases = (_serial_floats(x.shape) + number) * GOLDEN
            signed = np.where(phases - np.floor(phases) < 0.5, x, -x)
            summary = summary._replace(arguments=summary.arguments + _sum(signed, np.float64))
        self.state = list(summary)

    def _with_site(
        self, summary: SiteSummary, equation: Equation, reading: SiteReading
    ) -> SiteSummary:
        culprit, ties, poles, degeneracies, sides, distances, arguments = summary
        count = _sum(as_array(reading.singular, ()), np.int64)
        if equation in self.analysis.checked:
            culprit = p.select(count > 0, index(self._site_numbers[equation]), culprit)
        if self.analysis.sites[equation] is SiteKind.SPECTRUM:
            degeneracies = degeneracies + count
        else:
            ties = ties + count
        if (size := reading.distance) is not None:
            counts = as_array(both(abs(size) > 0, np.isfinite(size)), ())
            poles = poles + count
            distances = distances + _sum(np.log(np.where(counts, abs(size), 1)), np.float64)
        # The iterations of a `while` loop differ from point to point, whatever their sides.
        for side in () if self.while_loops else reading.sides:
            whole = np.where(abs(side) < 2.0**20, side, 0) if side.dtype.kind == "f" else side
            weighted = _sum(whole * (_serial_floats(side.shape) + 1), np.float64)
            sides = sides * 0x9E3779B1 + p.convert(weighted, dtype=np.dtype(np.int64))
        return SiteSummary(culprit, ties, poles, degeneracies, sides, distances, arguments)


def _saturates(equation: Equation, analysis: SiteAnalysis) -> bool:
    function = function_of(equation)
    if function in POWERS:
        exponent = equation.operands[1]
        is_small = isinstance(exponent, Literal) and np.all(abs(exponent.value) <= _SMALL_POWER)
        return not is_small and equation.results[0] in analysis.differentiated
    saturates = function in _SATURATING or (function is not None and not is_numpys(function))
    return saturates and equation.results[0] in analysis.differentiated


def _saturating_argument(function: np.ufunc | None, operands: Values) -> Any:
    if function in POWERS:
        return operands[1] * np.log(abs(operands[0]))
    return operands[0] - operands[1] if function in (np.logaddexp, np.logaddexp2) else operands[-1]


def with_summary(analysis: SiteAnalysis) -> Program:
    """From the analysed program's inputs, to its seeded outputs and then a ``SiteSummary``."""
    visitor, program = _Summariser(analysis), analysis.program

    def run(inputs: Values) -> Values:
        outputs, _ = visitor.inline_masked(program, inputs, analysis.varied)
        return [*itertools.compress(outputs, analysis.seeded), *visitor.state]

    return eliminate_dead_code(stage(run, program.input_types)[0])


def with_split_spectra(analysis: SiteAnalysis) -> Program:
    """The analysed program with a last input, by which its repeated eigenvalues move apart.

    No change of the inputs separates those of a matrix such as ``kron(eye(2), a)``. So the input,
    times the matrix's largest element, scales a generic diagonal that is added to the matrix.
    """
    program = analysis.program

    def run(inputs: Values) -> Values:
        def emit(equation: Equation, operands: Values) -> Values | None:
            if analysis.sites.get(equation) is not SiteKind.SPECTRUM:
                return None
            (a,) = operands
            largest = p.reduce(abs(a), combine=np.maximum, axes=(a.ndim - 2, a.ndim - 1))
            amount = inputs[-1] * p.cancelling(largest + (largest == 0))
            diagonal = m.only(m.band(a.shape[-2:]) == 0, 0.25 + scrambled(a.shape[-2:], 0))
            return repeat(equation, [a + amount[..., None, None] * diagonal])

        return emit_outputs(program, inputs[:-1], emit)

    return stage(run, [*program.input_types, ArrayType((), np.float64)])[0]
