"""Emits the *probe*: a loop that finds how many iterations a solver's derivatives need.

It runs the solver's forced body in forward mode along one generic direction, until the tangents
of the results have converged, the values have moved away, or its budget is spent.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from numlift.ir import Equation, Program
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.comparisons import ABOVE, BELOW
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop, stage, zeros
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.convergence.exits import LOOSEST, Exits, is_tight
from numlift.passes.autodiff.convergence.forcing import NEAR, ForcedBody, Report, bounded
from numlift.passes.autodiff.directions import generic_tangents
from numlift.passes.autodiff.scalars import (
    choose,
    either,
    flag,
    greatest,
    held,
    largest,
    number,
    relaxed,
    rounding_of,
    split,
)
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.dependence import downstream
from numlift.passes.structure import function_of, inline

# Relative changes of a tangent in one iteration. It has converged at the first. Below the second, a
# lack of progress is rounding. Above the third, a tangent that had converged has only paused.
_CONVERGED, _NOISE, _RELAPSED = 1e-11, 1e-8, 1e-5
# Relative distances of a tangent from its limit: the aim, and what will do if progress ends.
_AIM, _ACCEPTABLE = 1e-9, 3e-7
# The user's own iterations have done most of the work if as many again would add this share.
_SETTLED = 0.05
# Values that move by this share when the tolerances are off had not converged.
MOVED = 1e-2
# A slow solver meets its tolerance far from its limit, and may move by this share while it does.
_CRAWLED = 0.5
# Iterations to wait for progress, and for a safeguarded method to come back.
_PATIENCE, _DETOUR = 200, 100
# Iterations to allow beyond ten times the user's, if those had settled and if not.
_FEW_MORE, _MANY_MORE = 500, 1_000_000


# Combines a scalar, by a ufunc, over the batch elements that must stay in step.
Agree: TypeAlias = Callable[[Value, np.ufunc], Value]


class Solver(NamedTuple):
    """A ``while`` loop that stops on a tolerance.

    ``varied`` flags the body's inputs that have tangents, and ``slots`` lists the results that
    derivatives need. ``is_iteration`` is false for a series or a scan.
    """

    loop: Equation
    exits: Exits
    varied: Sequence[bool]
    slots: Sequence[int]
    is_iteration: bool


class OwnRun(NamedTuple):
    """What the user's own loop did."""

    results: Values
    iterations: Value
    active: Value  # How many of them were made before masks had frozen every element.
    passed: Values  # For each test, whether it passed at the end.
    has_stopped: Value  # On a tolerance.
    has_come_far: Value  # Its residuals fell so far that its own tangents must have converged.


class Verdict(NamedTuple):
    """How to differentiate a loop: for ``length`` iterations, with its tests off if forced."""

    is_forced: Value
    has_limit: Value
    length: Value
    is_refused: Value


class _ProbeState(NamedTuple):
    """What the probe carries, beside the loop's state and the tangents."""

    going: Value
    iteration: Value
    best: Value  # The smallest error so far,
    best_at: Value  # and its iteration.
    last_valid: Value
    had_settled: Value  # Where the user's loop stopped.
    has_moved: Value
    is_balanced: Value  # At the last valid iteration, a residual had no tangent.
    is_exhausted: Value  # The loop has come to the end of an array that it reads.
    is_loose: Value  # The bound that it met may be a threshold of the model.
    had_agreed: Value  # Without its masks, the loop reached the same values.


class _Tolerances(NamedTuple):
    """How the tolerances that ended the user's loop stand in one iteration of the probe."""

    is_near: Value  # One is nearly met,
    is_met: Value  # or quite,
    is_loose: Value  # and its bound is above ``LOOSEST``.
    imbalance: Value  # The relative tangent of its residual, which tends to zero.


class Probe:
    """Forward mode over a loop's forced iterations, to the first or the second ``order``.

    It raises ``UnsupportedError`` if the body has no derivative.
    """

    def __init__(self, solver: Solver, body: ForcedBody, order: int, agree: Agree) -> None:
        equation, exits, varied, slots, self._is_iteration = solver
        self._tests, self._has_masks, self._body = exits.tests, bool(exits.frozen), body
        self._varied, self._slots, self._order = varied, slots, order
        self._agree = agree
        self._floats = [j for j in slots if is_inexact(equation.results[j].type)]
        self._rounding = rounding_of([equation.results[j].type for j in self._floats])
        others = (eq for eq in equation.params["body"].walk() if eq not in exits.comparisons)
        self._detour = _DETOUR if any(function_of(eq) in (*BELOW, *ABOVE) for eq in others) else 0
        both = self._onward_and_ending(bounded(body.program))
        flags = [*varied, *(False for _ in both.inputs[len(varied) :])]
        self._outputs, self._program = len(both.outputs), forward.jvp(both, flags)
        if order > 1:
            self._program = forward.jvp(self._program, [*flags, *[True] * sum(varied)])

    def _onward_and_ending(self, step: Program) -> Program:
        """The forced iteration with every test failing, then its results had the loop ended there.

        It takes the inputs of ``step`` but the one that forces.
        """
        first = len(step.inputs) - len(self._tests)
        by_outcomes = downstream(step, step.inputs[first:])
        has_epilogue = any(step.outputs[j] in by_outcomes for j in self._slots)

        def run(inputs: Values) -> Values:
            arguments, outcomes = [*inputs[: first - 1], flag(True)], inputs[first - 1 :]
            onward = inline(step, [*arguments, *(flag(False) for _ in outcomes)])
            ending = inline(step, [*arguments, *outcomes]) if has_epilogue else onward
            return [*onward, *(ending[j] for j in self._slots)]

        return stage(run, [*step.input_types[: first - 1], *step.input_types[first:]])[0]

    def run(self, operands: Values, seeds: list[Values], own: OwnRun) -> Verdict:
        """Emit the probe of a loop, after its ``own`` run.

        ``seeds`` has, for each order, the derivatives of the varying operands along one direction.
        """
        body, orders = self._body, min(self._order, 2)
        results, passed = list(map(held, own.results)), own.passed
        moving = [j for j in range(body.width) if self._varied[j]]
        fixed, constant = operands[body.width :], [each[len(moving) :] for each in seeds]
        # An element that the loop returns as NaN or infinite has no derivative to wait for.
        counts = {j: call(np.isfinite, results[j]) for j in self._floats}

        def counted(xs: Values) -> dict[int, Value]:
            pairs = zip(self._slots, xs, strict=True)
            return {
                j: p.select(counts[j], x, zeros(x.type)) if j in counts else x for j, x in pairs
            }

        targets = list(counted([results[j] for j in self._slots]).values())
        blank = [zeros(results[j].type) for j in self._floats] * orders
        start = _ProbeState(
            self._agree(own.has_stopped & body.may_run(operands), np.logical_or),
            *(index(0), number(np.inf), index(0), index(-1)),
            *(flag(False) for _ in range(6)),
        )
        parts: list[Sequence[Value]] = [start, operands[: body.width]]
        parts += [[x for each in seeds for x in each[: len(moving)]], blank, blank]
        parts += [[number(0) for _ in blank], [number(0) for _ in body.residuals]]
        last = call(np.maximum, call(np.minimum, own.active, own.iterations - 1), 0)

        def step(_: Values, carried: Values) -> Values:
            old, state, tangents, earlier, steps, peaks, highs = split(carried, map(len, parts))
            first = [*tangents[: len(moving)], *constant[0]]
            second = [*first, *tangents[len(moving) :], *constant[1]] if orders > 1 else []
            with relaxed(False):  # The state must be that of the loop which follows, to the bit.
                values = inline(self._program, [*state, *fixed, *passed, *first, *second])
            blocks = split(values, [self._outputs] * 2**orders)
            blocks = [blocks[2**order - 1] for order in range(orders + 1)]
            now, *changes = map(body.report, blocks)
            ended, *slopes = (counted(block[len(block) - len(self._slots) :]) for block in blocks)
            ends, latest = list(ended.values()), [each[j] for each in slopes for j in self._floats]
            norms = list(map(largest, latest))
            is_beyond = old[1] >= last
            peaks = self._peaks(peaks, norms, is_beyond)
            imbalances = list(map(largest, changes[0].projections))
            highs = [call(np.fmax, *pair) for pair in zip(highs, imbalances, strict=True)]
            scale = greatest((*norms[: len(self._floats)], *map(largest, seeds[0])))
            shares = [_share(x, high + scale) for x, high in zip(imbalances, highs, strict=True)]
            onward = list(counted([now.state[j] for j in self._slots]).values())
            tests = self._tolerances(now, own, shares, onward)
            is_far, is_very_far = self._has_moved(ends, targets, norms)
            has_moved = is_far | ~tests.is_near
            if self._is_iteration:
                has_moved &= ~tests.is_met | is_very_far
            moves = list(map(operator.sub, latest, earlier))
            error = self._error(moves, steps, norms, peaks, tests.imbalance, is_far)
            is_finite = call(np.isfinite, greatest((*norms, *map(largest, ends))))
            is_broken = now.is_out_of_range | ~is_finite
            progress = self._advance(_ProbeState(*old), last, error, is_broken, has_moved)
            is_exhausted = ~body.may_run(now.state) | now.is_out_of_range
            going = self._agree(progress.going & ~is_exhausted, np.logical_or)
            progress = progress._replace(
                going=going,
                is_balanced=choose(is_broken, progress.is_balanced, tests.imbalance <= _CONVERGED),
                is_exhausted=is_exhausted,
                is_loose=progress.is_loose | tests.is_loose,
            )
            if self._has_masks:
                agrees = (old[1] == last) & ~is_broken & ~self._has_moved(onward, targets, norms)[0]
                progress = progress._replace(had_agreed=progress.had_agreed | agrees)
            tangents = [change.state[j] for change in changes for j in moving]
            return [*progress, *now.state, *tangents, *latest, *moves, *peaks, *highs]

        final = _ProbeState(*loop([], list(itertools.chain(*parts)), step)[: len(start)])
        return self._verdict(final, own, last)

    def _peaks(self, peaks: Values, norms: Values, is_beyond: Value) -> Values:
        """The largest norm of each tangent so far. For the second order, since the loop's end."""
        larger = [call(np.fmax, *pair) for pair in zip(peaks, norms, strict=True)]
        count = len(self._floats)
        return [*larger[:count], *(choose(is_beyond, x, number(0)) for x in larger[count:])]

    def _tolerances(self, now: Report, own: OwnRun, shares: Values, onward: Values) -> _Tolerances:
        """``shares`` has the relative tangent of each residual, and ``onward`` the next results."""
        passed = dict(zip(self._tests, own.passed, strict=True))
        near, met, loose, imbalance = [], [], [], number(np.inf)
        for test, excess, bound in zip(
            self._body.tolerances, now.excesses, now.bounds, strict=True
        ):
            counts = passed[test] & (excess >= 0)
            if test.is_unknown:
                counts &= is_tight(test, bound, own.iterations <= 1)
                loose.append(counts & (bound > LOOSEST))
            is_close = counts & (excess <= NEAR)
            pairs = zip(shares, self._body.residuals, strict=True)
            share = greatest(share for share, (owner, _) in pairs if owner is test)
            imbalance = choose(is_close & (share < imbalance), share, imbalance)
            # Beside the elements that a mask froze, others may never meet the tolerance.
            near.append(counts if self._has_masks else is_close)
            met.append(counts & (excess <= 2))
        is_near = either(near)
        if any(x.shape for x in onward):
            # Elements that are NaN or unconverged hide it. The change of the tangents then decides.
            can_go_on = call(np.isfinite, greatest(map(largest, onward)))
            imbalance = choose(is_near & can_go_on & (imbalance == np.inf), number(0), imbalance)
        return _Tolerances(is_near, either(met), either(loose), imbalance)

    def _error(
        self,
        moves: Values,
        earlier: Values,
        norms: Values,
        peaks: Values,
        imbalance: Value,
        is_far: Value,
    ) -> Value:
        """The relative change of the results' tangents, by their last two ``moves``."""
        count = len(self._floats)
        scales = [norm + 1e-6 * peak for norm, peak in zip(norms[:count], peaks, strict=False)]
        scales += [norm + 1e-3 * scale for norm, scale in zip(norms[count:], scales, strict=False)]
        lengths = list(map(largest, moves))
        change = greatest(map(_share, lengths[:count], scales))
        curvature = greatest(map(_share, lengths[count:], scales[count:]))
        # A second derivative that has been far larger on the way has lost its digits.
        lost = self._rounding * greatest(map(_share, peaks[count:], scales[count:]))
        # Along a direction that breaks a constraint, such as a sum of 1, tangents drift evenly.
        bend = greatest(largest(a - b) for a, b in zip(moves[:count], earlier, strict=False))
        drift = choose(
            (change > 1e-7) & ~is_far, 1e3 * bend / greatest(lengths[:count]), number(np.inf)
        )
        return call(np.fmin, greatest((change, curvature, lost, imbalance)), drift)

    def _has_moved(self, ends: Values, targets: Values, slopes: Values) -> tuple[Value, Value]:
        """Whether further iterations have moved a result by ``MOVED``, and by ``_CRAWLED`` too."""
        pairs = list(zip(ends, targets, strict=True))
        floats = [pair for pair in pairs if is_inexact(pair[0].type)]
        sizes = [largest(target) for _, target in floats]
        moved = [anywhere(end != target) for end, target in pairs if not is_inexact(end.type)]
        far, biggest = list(moved), greatest(sizes)
        for (end, target), size, slope in zip(floats, sizes, slopes, strict=False):
            distance = largest(end - target)
            moved.append(distance > MOVED * (size + 0.1 * slope))
            if len(floats) > 1:  # A result that is a residual goes on shrinking.
                moved[-1] &= ~((size <= MOVED * biggest) & (largest(end) <= size + 1e-9 * biggest))
            far.append(moved[-1] & (distance > _CRAWLED * size))
        return either(moved), either(far)

    def _advance(
        self, old: _ProbeState, last: Value, error: Value, is_broken: Value, has_moved: Value
    ) -> _ProbeState:
        """The progress after one more iteration. The user's loop ended with the ``last``."""
        now = old.iteration
        noise, span = max(_NOISE, 100 * self._rounding), _time_constant(old.best_at)
        converged = call(
            np.minimum, max(_CONVERGED, 10 * self._rounding), max(_AIM, 100 * self._rounding) / span
        )
        has_moved = choose(is_broken, old.has_moved, (now >= last) & has_moved)
        is_valid = (now >= last) & ~is_broken & ~has_moved
        has_relapsed = (old.best <= converged) & (error > max(_RELAPSED, noise))
        is_better = is_valid & ((error < old.best) & (old.best > converged) | has_relapsed)
        best, best_at = choose(is_better, error, old.best), choose(is_better, now, old.best_at)
        last_valid = choose(is_valid, now, old.last_valid)
        # A tangent can pause, as that of a series does at a term that vanishes.
        patience = choose(best * span <= noise, index(10), _PATIENCE + now // 2)
        patience = choose(best <= converged, index(2 * self._order), patience)
        has_left = has_moved & (now - call(np.maximum, last_valid, last) >= self._detour)
        is_done = (now - call(np.maximum, best_at, last) >= patience) | has_left | is_broken
        had_settled = old.had_settled | is_valid & (now == last) & (error * (now + 1) <= _SETTLED)
        return old._replace(
            going=~is_done & (now < _budget(last, had_settled)),
            iteration=now + 1,
            best=best,
            best_at=best_at,
            last_valid=last_valid,
            had_settled=had_settled,
            has_moved=has_moved,
        )

    def _verdict(self, final: _ProbeState, own: OwnRun, last: Value) -> Verdict:
        remaining = final.best * _time_constant(final.best_at)
        has_converged = remaining <= max(_ACCEPTABLE, 5e3 * self._rounding)
        was_valid = final.last_valid >= 0
        # An iteration that has solved its equation exactly may be unable to make another step.
        is_exact = final.is_balanced & (final.last_valid < final.iteration - 1) & (self._order == 1)
        is_series = flag(not self._is_iteration)
        is_complete = (final.is_exhausted & is_series | is_exact) & was_valid & ~final.has_moved
        has_limit = has_converged | is_complete
        # The probe has not seen the orders above the second, which take a little longer.
        enough = call(np.minimum, final.best_at + 2 * max(self._order - 2, 0), final.last_valid)
        length = self._agree(choose(has_converged, enough, final.last_valid) + 1, np.maximum)
        all_have = self._agree(has_limit, np.logical_and)
        # A series that is too slow to finish keeps the derivative of the sum as it is written.
        is_slow = final.iteration > _budget(last, final.had_settled)
        keeps_own = choose(was_valid, is_slow & final.had_settled & is_series, own.has_come_far)
        is_refused = own.has_stopped & ~(has_limit | final.has_moved | keeps_own | final.is_loose)
        # While some elements were still moving, those that were frozen could have iterated too.
        is_forced = all_have
        if self._has_masks:
            is_unmasked = final.had_agreed & final.has_moved & (own.active == own.iterations)
            is_forced |= self._agree(is_unmasked, np.logical_and)
        return Verdict(is_forced, all_have, choose(all_have, length, own.iterations), is_refused)


def generic_derivatives(
    upstream: Program, arguments: Values, varied: Sequence[bool], order: int
) -> list[Values]:
    """The derivatives of a program's outputs along a generic direction, for each order up to 2."""
    seeds = generic_tangents(list(itertools.compress(arguments, varied)))
    program, count = forward.jvp(upstream, varied), len(upstream.outputs)
    if order == 1:
        return [inline(program, [*arguments, *seeds])[count:]]
    program = forward.jvp(program, [*varied, *(False for _ in seeds)])
    return split(inline(program, [*arguments, *seeds, *seeds]), [count] * 4)[1::2]


def _time_constant(iterations: Value) -> Value:
    """About how many of its latest changes a tangent has still to make, after so many iterations.

    At a linear rate ``r`` that is ``1 / (1 - r)``, and six digits take 14 times as many.
    """
    return call(np.maximum, iterations / 5, 1.0)


def _budget(last: Value, had_settled: Value) -> Value:
    return 10 * last + choose(had_settled, index(_FEW_MORE), index(_MANY_MORE))


def _share(part: Value, whole: Value) -> Value:
    return choose(part == 0, number(0), part / whole)
