"""Adds run-time checks to solvers that capture had to unroll, such as those that grow a list.

There is no loop to go on with, so the derivative of the iterations that were made is either good
enough or refused. One pass of forward mode along a generic direction shows which.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numlift._records import dataclass
from numlift.errors import UnsupportedError
from numlift.ir import Atom, Equation, Program, current_builder
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.comparisons import COMPARISONS
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, stage
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.convergence.exits import LOOSEST, Exit, UnrolledReader, tests_behind
from numlift.passes.autodiff.convergence.masking import protects_division
from numlift.passes.autodiff.convergence.refusals import STAIRCASE, UNROLLED
from numlift.passes.autodiff.convergence.searches import CLOSE, RUN, compared
from numlift.passes.autodiff.dataflow import (
    Dataflow,
    ancestors,
    constant,
)
from numlift.passes.autodiff.directions import generic_tangents
from numlift.passes.autodiff.scalars import (
    finite_or_zero,
    greatest,
    held,
    largest,
    magnitude,
    number,
    relaxed,
    rounding_of,
)
from numlift.passes.autodiff.tangents import is_inexact, varying_variables
from numlift.passes.structure import function_of, inline

_FEWEST_DECISIONS = 10
_PRODUCTS = (np.multiply, np.divide, np.power, np.negative)
_ACCEPTABLE = 5e-7  # A tangent's estimated relative distance from its limit.


class UnrolledLoop(NamedTuple):
    """The equations of all of a loop's iterations, and the guards among them.

    If it ``ends_on_a_test``, its last guard is the test that ended it.
    """

    equations: Sequence[Equation]
    guards: Sequence[Equation]
    ends_on_a_test: bool


@dataclass(frozen=True)
class _RepeatedValue:
    """``sides`` has, for each iteration, a value or two whose difference is watched.

    They are a residual if there is a ``test`` of a tolerance, and else the sides of a decision.
    The result ``is_ahead`` if the loop made one more step after the last residual. A residual that
    ``decays`` is a term or a state that shrinks, and no equation's imbalance. One that
    ``is_norm`` stands for arrays that are hidden in conditionals.
    """

    equation: Equation
    sides: Sequence[tuple[Atom, ...]]
    test: Exit | None = None
    is_ahead: bool = False
    decays: bool = False
    is_norm: bool = False

    def differences(self, values: Mapping[Atom, Value]) -> Values:
        return [functools.reduce(operator.sub, (held(values[x]) for x in xs)) for xs in self.sides]

    @property
    def atoms(self) -> list[Atom]:
        own = self.equation.operands if self.test else ()
        return [*own, *itertools.chain(*self.sides)]


def with_unrolled_checked(
    program: Program, varied: Sequence[bool], loops: Collection[UnrolledLoop]
) -> Program:
    """The same function, with checks on each of the ``loops``."""
    flow, own = Dataflow(program, varying_variables(program, varied)), set(program.equations)
    needed = flow.needed_by(program.outputs, 1)
    checks: list[_RepeatedValue] = []
    for loop in loops:
        equations = list(filter(own.__contains__, loop.equations))
        guards = [guard.operands[0] for guard in loop.guards if guard in own]
        checks += _decisions(equations, guards, flow)
        tests = _final_tests(equations, guards, flow) if loop.ends_on_a_test else []
        tests += _mask_tests(equations, flow, needed)
        checks += (x for test in tests for x in _residuals(test, equations, flow, needed))
    if not checks:
        return program
    watched = tuple(atom for check in checks for atom in check.atoms)
    watching = replace(program, outputs=(*program.outputs, *watched))
    try:
        both, has_tangents = forward.jvp(watching, varied), True
    except UnsupportedError:
        both, has_tangents = watching, False
    count = len(program.outputs)

    def run(inputs: Values) -> Values:
        with relaxed():
            seeds = (
                generic_tangents(list(itertools.compress(inputs, varied))) if has_tangents else []
            )
        values = inline(both, [*inputs, *seeds])
        primal = dict(zip(watched, values[count:], strict=False))
        tangent = dict(zip(watched, values[2 * count + len(watched) :], strict=False))
        for check in checks:
            with current_builder().like(check.equation, relaxed=True):
                margins = check.differences(primal)
                slopes = check.differences(tangent) if has_tangents and not check.is_norm else None
                if check.test is not None:
                    operands = [held(primal[atom]) for atom in check.equation.operands]
                    is_wrong = _has_stopped(check.test, operands, margins)
                    is_wrong &= _is_unsettled(check, operands, margins, slopes, seeds)
                    p.fail_if.bind(is_wrong, error=UNROLLED)
                elif slopes is not None:
                    p.fail_if.bind(_has_closed_in(margins, slopes), error=STAIRCASE)
        return values[:count]

    return stage(run, program.input_types)[0]


def _kind(equation: Equation) -> object:
    """What the copies of one operation in all iterations share."""
    return equation.source, equation.primitive, *(var.type for var in equation.results)


def _final_tests(equations: list[Equation], guards: list[Atom], flow: Dataflow) -> list[Exit]:
    """The tolerances that the loop's last guard found to be met."""
    differs = flow.made.get(guards[-1]) if guards else None
    if differs is None or function_of(differs) is not np.not_equal:
        return []
    return tests_behind(differs.operands[0], bool(constant(differs.operands[1])), equations, flow)


def _mask_tests(equations: list[Equation], flow: Dataflow, needed: set[Atom]) -> Iterator[Exit]:
    """The last of each repeated tolerance that steers its own residual, or leaves the loop idle."""
    reader, groups = UnrolledReader(set(), flow.numeric_parents, flow), dict[object, list[int]]()
    for place, equation in enumerate(equations):
        if function_of(equation) in COMPARISONS and is_inexact(equation.operands[0].type):
            groups.setdefault(_kind(equation), []).append(place)
    for places in groups.values():
        last, since = equations[places[-1]], equations[places[-2:][0] :]
        made = {var for equation in since for var in equation.results}
        behind = ancestors(last.operands, lambda x: flow.parents(x) if x in made else ())  # noqa: B023
        if since[0].results[0] in behind or needed.isdisjoint(made & flow.varying):
            tests = filter(None, (reader.tolerance(last, side) for side in (True, False)))
            own = (x for x in tests if x.residuals and not protects_division(x, since, flow))
            yield from (replace(test, is_mask=True) for test in own)


def _residuals(
    test: Exit, equations: list[Equation], flow: Dataflow, needed: set[Atom]
) -> Iterator[_RepeatedValue]:
    """A check of each of a test's residuals, with its copies in all iterations."""
    if test.bound is not None and not {flow.made[x] for x in test.residuals} <= set(equations):
        copies = [eq for eq in equations if _kind(eq) == _kind(test.comparison)]
        sizes = [(eq.operands[1 - test.bound],) for eq in copies]
        yield _RepeatedValue(test.comparison, sizes, test, is_norm=True)
        return
    for var in test.residuals or [None]:
        last = test.comparison if var is None else flow.made[var]
        earlier = (eq for eq in equations if _kind(eq) == _kind(last))
        copies = [*itertools.takewhile(functools.partial(operator.is_not, last), earlier), last]
        places = [] if var is None else [last.results.index(var)]
        sides = [tuple(eq.results[k] for k in places) or eq.operands for eq in copies]
        before = copies[-2:][0]
        fresh = [x for x in last.operands if x not in before.operands]
        is_ahead = var in needed or (
            len(fresh) == 1 and fresh[0] in needed and _is_change(before, last)
        )
        decays = (
            test.bound is not None
            if var is None
            else _decays(copies, set(equations) - set(copies), flow)
        )
        if not (decays and test.is_mask):
            yield _RepeatedValue(
                test.comparison, sides, test, is_ahead and not test.is_mask, decays
            )


def _is_change(before: Equation, last: Equation) -> bool:
    """Whether two iterations' residuals are ``x1 - x0`` and ``x2 - x1``, or their negatives."""
    return any(a is b for a, b in zip(before.operands, last.operands[::-1], strict=True))


def _decays(copies: list[Equation], equations: Container[Equation], flow: Dataflow) -> bool:
    """Whether a residual is a product of fixed values, or is updated from no difference."""
    for first, latest in zip(copies[0].operands, copies[-1].operands, strict=False):
        if latest in copies[-2:][0].results:
            return not flow.is_difference(first)
    pending = [copies[-1]]
    while pending:
        if function_of(made := pending.pop()) not in _PRODUCTS:
            return False
        makers = (flow.made.get(x) for x in made.operands if x in flow.varying)
        pending += (eq for eq in makers if eq is not None and eq in equations)
    return True


def _has_stopped(test: Exit, operands: Values, residuals: Values) -> Value:
    """Whether a tolerance was met. Under a mask, its residual must also have stopped changing."""
    stops = function_of(test.comparison)(*operands) == test.stops_on  # type: ignore[misc]
    if test.is_mask:
        stops = anywhere(stops) & anywhere(residuals[-1] == residuals[-2:][0])
    if test.is_unknown and test.bound is not None:
        return anywhere(stops) & (largest(operands[test.bound]) <= LOOSEST)
    return anywhere(stops)


def _is_unsettled(
    check: _RepeatedValue, operands: Values, residuals: Values, slopes: Values | None, seeds: Values
) -> Value:
    """Whether the results' tangents are still far from their limits.

    If the residuals' ``slopes`` fall at a steady rate, what is left is the tail of a geometric
    series. Where there are none, they are taken to have fallen as the residuals did.
    """
    side = None if check.test is None else check.test.bound
    bound = number(0) if side is None else largest(operands[side])
    if slopes is None:
        peak = greatest(finite_or_zero(largest(x)) for x in residuals)
        left, total = call(np.maximum, bound, 1e-14), peak
    else:
        sizes = list(map(largest, slopes))
        floors = (1e-3 * largest(seed) for seed in seeds)  # They may have been zero throughout.
        total = functools.reduce(operator.add, [*map(finite_or_zero, sizes), *floors])
        rate = call(np.fmin, sizes[-1] / sizes[-2:][0], 1 - 1 / len(sizes))
        left = sizes[-1] * (rate if check.is_ahead and len(sizes) > 1 else 1) / (1 - rate)
    allowed = number(max(_ACCEPTABLE, 1e3 * rounding_of([operands[0].type])))
    if check.decays:  # Its tangent need only keep up with its value.
        allowed = call(np.maximum, allowed, call(np.minimum, 300 * bound, 0.5))
    return left > allowed * total


def _decisions(
    equations: list[Equation], guards: list[Atom], flow: Dataflow
) -> Iterator[_RepeatedValue]:
    """The repeated comparisons that choose Python's path, or among values with no tangent."""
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
            yield _RepeatedValue(group[0], [compared(equation, flow) for equation in group])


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
