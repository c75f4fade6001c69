"""Checks on solvers that capture had to unroll, as when they append to a list or recurse.

There is no loop to go on with, so the derivative of the iterations that were made is either good
enough or refused. One pass of forward mode along a generic direction shows which.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlift.capture.control.policy import Unrolled
from numlift.capture.signals import is_guard
from numlift.errors import UnsupportedError
from numlift.ir import Atom, Equation, Program, current_builder
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, stage
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.convergence.dataflow import (
    Dataflow,
    ancestors,
    constant,
)
from numlift.passes.autodiff.convergence.exits import LOOSEST, Exit, tests_behind
from numlift.passes.autodiff.convergence.rewriting import (
    STAIRCASE,
    UNROLLED,
    direction,
    generic,
    held,
    largest,
    magnitude,
    number,
    relaxed,
    rounding_of,
)
from numlift.passes.autodiff.convergence.searches import CLOSE, RUN, compared
from numlift.passes.autodiff.tangents import varying_variables
from numlift.passes.structure import function_of, inline

_FEWEST_DECISIONS = 10


@dataclass(frozen=True)
class _Check:
    """``sides`` has, for each iteration, a value or two whose difference is watched.

    They are a residual if there is a ``test`` of a tolerance, and else the sides of a decision.
    """

    equation: Equation
    sides: list[tuple[Atom, ...]]
    test: Exit | None = None

    @property
    def atoms(self) -> list[Atom]:
        own = self.equation.operands if self.test else ()
        return [*own, *itertools.chain(*self.sides)]


def with_unrolled_checked(
    program: Program, varied: Sequence[bool], loops: Collection[Unrolled]
) -> Program:
    """The same function, with checks on each of the ``loops``."""
    if not loops:
        return program
    flow, own = Dataflow(program, varying_variables(program, varied)), set(program.equations)
    checks: list[_Check] = []
    for loop in loops:
        equations = list(filter(own.__contains__, loop.equations))
        checks += _decisions(equations, flow)
        checks += _residuals(equations, flow) if loop.ends_on_a_test else ()
    if not checks:
        return program
    watched = tuple(atom for check in checks for atom in check.atoms)
    watching = replace(program, outputs=(*program.outputs, *watched))
    try:
        both = forward.jvp(watching, varied)
    except UnsupportedError:
        # Without tangents, all that shows is a loop that has stopped at once.
        checks = [check for check in checks if check.test and len(check.sides) == 1]
        types = [*program.input_types, *itertools.compress(program.input_types, varied)]
        both = stage(functools.partial(_with_generic_tangents, watching), types)[0]
    count = len(program.outputs)

    def run(inputs: Values) -> Values:
        with relaxed():
            seeds = direction(list(itertools.compress(inputs, varied)))
        values = inline(both, [*inputs, *seeds])
        primal = dict(zip(watched, values[count:], strict=False))
        tangent = dict(zip(watched, values[2 * count + len(watched) :], strict=True))
        for check in checks:
            with current_builder().like(check.equation, relaxed=True):
                margins, slopes = (
                    [
                        functools.reduce(operator.sub, (held(each[x]) for x in xs))
                        for xs in check.sides
                    ]
                    for each in (primal, tangent)
                )
                if check.test is None:
                    p.fail_if.bind(_has_closed_in(margins, slopes), error=STAIRCASE)
                else:
                    operands = [held(primal[atom]) for atom in check.equation.operands]
                    p.fail_if.bind(
                        _is_unsettled(check.test, operands, slopes, seeds), error=UNROLLED
                    )
        return values[:count]

    return stage(run, program.input_types)[0]


def _with_generic_tangents(program: Program, inputs: Values) -> Values:
    """Stands in for forward mode over a program."""
    outputs = inline(program, inputs[: len(program.inputs)])
    return [*outputs, *(generic(x.type, salt) for salt, x in enumerate(outputs))]


def _kind(equation: Equation) -> object:
    """What the copies of one operation in all iterations share."""
    return equation.source, equation.primitive, *(var.type for var in equation.results)


def _residuals(equations: list[Equation], flow: Dataflow) -> Iterator[_Check]:
    """The residuals of the tolerances that the loop's last guard found to be met."""
    guards = [eq for eq in equations if eq.primitive is p.fail_if and is_guard(eq)]
    differs = flow.made.get(guards[-1].operands[0]) if guards else None
    if differs is None or function_of(differs) is not np.not_equal:
        return
    outcome = constant(differs.operands[1])
    for test in tests_behind(differs.operands[0], bool(outcome), equations, flow):
        for var in test.residuals or [None]:
            last = test.comparison if var is None else flow.made[var]
            earlier = (eq for eq in equations if _kind(eq) == _kind(last))
            copies = [*itertools.takewhile(functools.partial(operator.is_not, last), earlier), last]
            places = [] if var is None else [last.results.index(var)]
            sides = [tuple(eq.results[k] for k in places) or eq.operands for eq in copies]
            yield _Check(test.comparison, sides, test)


def _is_unsettled(test: Exit, operands: Values, slopes: Values, seeds: Values) -> Value:
    """Whether a tolerance was met while the residual's tangent had not fallen in step with it."""
    sizes = list(map(largest, slopes))
    floors = (1e-3 * largest(seed) for seed in seeds)  # Its tangent may have been zero throughout.
    peak, latest = functools.reduce(functools.partial(call, np.fmax), [*sizes, *floors]), sizes[-1]
    if len(sizes) > 1:  # The result is one iteration ahead of the last change.
        latest = call(np.fmin, latest, latest * latest / sizes[-2])
    stops = function_of(test.comparison)(*operands) == test.stops_on  # type: ignore[misc]
    bound = number(0) if test.bound is None else largest(operands[test.bound])
    if test.is_unknown:
        stops = anywhere(stops) & (bound <= LOOSEST)
    least = max(1e-6, 1e3 * rounding_of([operands[0].type]))
    allowed = call(np.minimum, call(np.maximum, 300 * bound, least), 0.5)
    return anywhere(stops) & (latest > allowed * peak)


def _decisions(equations: list[Equation], flow: Dataflow) -> Iterator[_Check]:
    """The repeated comparisons that choose Python's path, or among values with no tangent."""
    guards = [eq.operands[0] for eq in equations if eq.primitive is p.fail_if and is_guard(eq)]
    choices = [
        equation.operands[0]
        for equation in equations
        if equation.primitive in (p.select, p.cond)
        and any(x.type.dtype.kind == "f" and x not in flow.varying for x in equation.results)
    ]
    steering = ancestors(
        [*guards, *choices], lambda var: () if var in flow.varying else flow.parents(var)
    )
    groups: dict[object, list[Equation]] = {}
    for equation in equations:
        is_moved = not flow.varying.isdisjoint(compared(equation, flow))
        if is_moved and equation.results[0] in steering:
            groups.setdefault(_kind(equation), []).append(equation)
    for group in groups.values():
        if len(group) >= _FEWEST_DECISIONS:
            yield _Check(group[0], [compared(equation, flow) for equation in group])


def _stacked(values: Values) -> Value:
    return p.concatenate(*(p.reshape(x, shape=(1, *x.shape)) for x in values), axis=0)


def _has_closed_in(margins: Values, slopes: Values) -> Value:
    """Whether a margin has gone to zero from both sides, while an input could still move it."""
    signed, slope = _stacked(margins), magnitude(_stacked(slopes))
    margin = magnitude(signed)
    peak = np.max(margin, axis=0)
    is_small = margin <= CLOSE * peak
    is_close = (
        is_small & (margin <= CLOSE * slope) & (margin > 1e2 * rounding_of([signed.type]) * peak)
    )
    crossings = np.sum(np.sign(signed[1:]) != np.sign(signed[:-1]), axis=0)
    is_two_sided = (crossings >= index(2)) | np.any(margin == 0, axis=0)
    return anywhere(is_small[-1] & is_two_sided & (np.sum(is_close, axis=0) >= RUN))
