"""Copies of a program that watch its singular sites: by guards, or by a summary of them all."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from numlift.capture.signals import SingularPoint
from numlift.ir import ArrayType, Equation, Literal, Program
from numlift.ir.value import Value, filled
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
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import (
    CONTROL,
    emit_outputs,
    function_of,
    loop_parts,
    repeat,
    with_state,
)
from numlift.transforms.singularities.activity import Activity, Mask, as_array, both
from numlift.transforms.singularities.analysis import (
    EXPONENTIALS,
    POWERS,
    Analysis,
    Kind,
)
from numlift.transforms.singularities.sites import Reading, read_site

GOLDEN = (5**0.5 - 1) / 2

# Beyond this argument each of these is flat to rounding, and so hides what it does nearer zero.
_SATURATING = EXPONENTIALS | {np.expm1, np.tanh, np.cosh, np.sinh, np.logaddexp, np.logaddexp2}
_FLAT_BEYOND = 40.0
_SMALL_POWER = 8  # A larger one is as good as an exponential.


class _Walker:
    """Emits a program with its activity masks, and shows ``visit`` the ``watched`` equations."""

    def __init__(self, analysis: Analysis, watched: Collection[Equation]) -> None:
        self.analysis, self._watched = analysis, watched
        self._tracked = analysis.tracked(x for x in watched if x in analysis.sites)
        self.while_loops = 0  # How many enclose the current equation.

    def visit(
        self, equation: Equation, reading: Reading | None, operands: Values, state: Any
    ) -> Any:
        """Emit something for one equation, and give the new ``state``: a list of values."""
        raise NotImplementedError

    def walk(self, program: Program, inputs: Values, masks: Sequence[Mask], state: Values) -> Any:
        """The outputs, their masks, and the final state."""
        values = dict(zip(program.inputs, inputs, strict=True))
        activity = Activity(self.analysis, values)
        activity.masks.update(zip(program.inputs, masks, strict=True))

        def emit(equation: Equation, operands: Values) -> Values:
            nonlocal state
            if equation.primitive in CONTROL:
                results, state = self._control(equation, operands, activity, state)
                values.update(zip(equation.results, results, strict=True))
                return results
            results = repeat(equation, operands)
            values.update(zip(equation.results, results, strict=True))
            if not self._tracked.isdisjoint(equation.results):
                activity.step(equation)
            if equation in self._watched:
                site = (self.analysis, activity, equation, operands, results)
                reading = read_site(*site) if equation in self.analysis.sites else None
                state = self.visit(equation, reading, operands, state)
            return results

        outputs = emit_outputs(program, inputs, emit)
        return outputs, list(map(activity.of, program.outputs)), state

    def _control(
        self, equation: Equation, operands: Values, activity: Activity, state: Values
    ) -> tuple[Values, Values]:
        """Masks are extra results. What a loop starts with wholly active is taken to stay so."""
        incoming, is_loop = (
            list(map(activity.of, equation.operands)),
            equation.primitive is not p.cond,
        )
        first = int(equation.primitive is p.for_loop)
        inner = equation.params["body"].inputs[first:] if is_loop else equation.results
        slots = [
            j
            for j, pair in enumerate(zip(equation.results, inner, strict=False))
            if not self._tracked.isdisjoint(pair) and not (is_loop and incoming[first + j] is True)
        ]
        starts = loop_parts(equation, incoming)[1] if is_loop else [False] * len(equation.results)
        extra = [as_array(starts[j], equation.results[j].type.shape) for j in slots]
        is_whole = [True] * len(slots)

        def run(program: Program, arguments: Values, carried: Values) -> Values:
            masks = list(incoming[not is_loop :])
            for j, mask in zip(slots if is_loop else (), carried, strict=False):
                masks[first + j] = mask
            outputs, found, after = self.walk(program, arguments, masks, carried[len(slots) :])
            is_whole[:] = [was and found[j] is True for was, j in zip(is_whole, slots, strict=True)]
            return [*outputs, *(as_array(found[j], outputs[j].shape) for j in slots), *after]

        self.while_loops += equation.primitive is p.while_loop
        results, final = with_state(equation, operands, [*extra, *state], run)
        self.while_loops -= equation.primitive is p.while_loop
        activity.masks.update(zip(equation.results, starts, strict=True))
        for j, mask, whole in zip(slots, final, is_whole, strict=False):
            activity.masks[equation.results[j]] = True if whole and not is_loop else mask
        return results, final[len(slots) :]


class _Guards(_Walker):
    def __init__(self, analysis: Analysis, error: Callable[..., BaseException]) -> None:
        super().__init__(analysis, analysis.checked)
        self._error = error

    def visit(
        self, equation: Equation, reading: Reading | None, operands: Values, state: Any
    ) -> Any:
        if reading is not None and reading.singular is not False:
            error = functools.partial(self._error, equation.source)
            p.fail_if.bind(as_array(reading.singular, ()), error=error)
        return state


def with_guards(analysis: Analysis, error: Callable[..., BaseException] = SingularPoint) -> Program:
    """The analysed program, which now raises ``error(source)`` at a singular point."""
    walker, program = _Guards(analysis, error), analysis.program

    def run(inputs: Values) -> Any:
        return walker.walk(program, inputs, analysis.varied, [])[0]

    return eliminate_dead_code(stage(run, program.input_types)[0])


class Summary(NamedTuple):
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
    def empty() -> Summary:
        return Summary(*[index(0)] * 5, *[filled((), 0, np.float64)] * 2)


def scrambled(shape: Any, salt: int) -> Value:
    """Numbers in [0, 1) with no relation among them, the same at every call."""
    bits = p.convert(serial_numbers(shape), dtype=np.dtype(np.uint64)) + np.uint64((salt + 1) << 32)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = bits * np.uint64(multiplier)
        bits = bits ^ (bits >> np.uint64(31))
    return p.convert(bits >> np.uint64(11), dtype=np.dtype(np.float64)) * 2.0**-53


def _serial_floats(shape: Any) -> Any:
    return p.convert(serial_numbers(shape), dtype=np.dtype(np.float64))


def _sum(x: Any, dtype: Any) -> Value:
    return total(p.convert(x, dtype=np.dtype(dtype)), range(x.ndim))


class _Summaries(_Walker):
    def __init__(self, analysis: Analysis) -> None:
        saturating = (x for x in analysis.program.walk() if _saturates(x, analysis))
        self.numbers = {x: k for k, x in enumerate([*analysis.sites, *saturating], start=1)}
        # A site that also saturates has its later position in `numbers`.
        self._site_numbers = {x: k for k, x in enumerate(analysis.sites, start=1)}
        super().__init__(analysis, self.numbers)

    def visit(
        self, equation: Equation, reading: Reading | None, operands: Values, state: Any
    ) -> Any:
        summary, number = Summary(*state), self.numbers[equation]
        if reading is not None:
            summary = self._with_site(summary, equation, reading)
        if _saturates(equation, self.analysis) and not self.while_loops:
            x = _saturating_argument(function_of(equation), operands).real
            x = np.where(abs(x) < _FLAT_BEYOND, x, np.where(x > 0, _FLAT_BEYOND, -_FLAT_BEYOND))
            turns = (_serial_floats(x.shape) + number) * GOLDEN
            signed = np.where(turns - np.floor(turns) < 0.5, x, -x)
            summary = summary._replace(arguments=summary.arguments + _sum(signed, np.float64))
        return list(summary)

    def _with_site(self, summary: Summary, equation: Equation, reading: Reading) -> Summary:
        culprit, ties, poles, degeneracies, sides, distances, arguments = summary
        count = _sum(as_array(reading.singular, ()), np.int64)
        if equation in self.analysis.checked:
            culprit = p.select(count > 0, index(self._site_numbers[equation]), culprit)
        if self.analysis.sites[equation] is Kind.SPECTRUM:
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
        return Summary(culprit, ties, poles, degeneracies, sides, distances, arguments)


def _saturates(equation: Equation, analysis: Analysis) -> bool:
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


def with_summary(analysis: Analysis) -> Program:
    """From the analysed program's inputs, to its seeded outputs and then a ``Summary``."""
    walker, program = _Summaries(analysis), analysis.program

    def run(inputs: Values) -> Values:
        outputs, _, state = walker.walk(program, inputs, analysis.varied, list(Summary.empty()))
        return [*itertools.compress(outputs, analysis.seeded), *state]

    return eliminate_dead_code(stage(run, program.input_types)[0])


def with_split_spectra(analysis: Analysis) -> Program:
    """The analysed program with a last input, by which its repeated eigenvalues move apart.

    No change of the inputs separates those of a matrix such as ``kron(eye(2), a)``. So the input,
    times the matrix's largest element, scales a generic diagonal that is added to the matrix.
    """
    program = analysis.program

    def run(inputs: Values) -> Values:
        def emit(equation: Equation, operands: Values) -> Values | None:
            if analysis.sites.get(equation) is not Kind.SPECTRUM:
                return None
            (a,) = operands
            largest = p.reduce(abs(a), combine=np.maximum, axes=(a.ndim - 2, a.ndim - 1))
            amount = inputs[-1] * p.cancelling(largest + (largest == 0))
            diagonal = m.only(m.band(a.shape[-2:]) == 0, 0.25 + scrambled(a.shape[-2:], 0))
            return repeat(equation, [a + amount[..., None, None] * diagonal])

        return emit_outputs(program, inputs[:-1], emit)

    return stage(run, [*program.input_types, ArrayType((), np.float64)])[0]
