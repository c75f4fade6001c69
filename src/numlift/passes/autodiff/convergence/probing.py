"""Finding how many iterations a loop's derivatives need, by running it beside generic tangents."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from numlift.ir import Equation, Program
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop, stage, zeros
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.convergence.exits import ABOVE, BELOW, Exits
from numlift.passes.autodiff.convergence.forcing import ForcedBody, Report, bounded
from numlift.passes.autodiff.convergence.rewriting import (
    Agree,
    choose,
    direction,
    either,
    flag,
    largest,
    number,
    relaxed,
    rounding_of,
)
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.dependence import downstream
from numlift.passes.structure import function_of, inline

# Relative changes of a tangent in one iteration. It has converged at the first. Below the second, a
# lack of progress is rounding. The third is good enough if the iteration breaks down, as the secant
# method does at its root.
_CONVERGED, _NOISE, _ACCEPTABLE = 1e-11, 1e-8, 1e-5
# The user's own iterations have done most of the work if as many again would add this share.
_SETTLED = 0.05
# Values that move by this share when the tolerances are off had not converged.
MOVED = 1e-2
# Iterations to wait for progress, and for a safeguarded method to come back.
_PATIENCE, _DETOUR = 200, 100
# Iterations to allow beyond ten times the user's, if those had settled and if not.
_FEW_MORE, _MANY_MORE = 500, 1_000_000


class Verdict(NamedTuple):
    """Whether the limit was found, how many iterations to differentiate, and whether to refuse."""

    has_limit: Value
    length: Value
    is_refused: Value


class _Progress(NamedTuple):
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


class Probe:
    """Forward mode over a loop's forced iterations, to the first or the second ``order``.

    ``varied`` flags the body's inputs that have tangents, and ``slots`` lists the results that
    matter. It raises ``UnsupportedError`` if the body has no derivative.
    """

    def __init__(
        self,
        equation: Equation,
        exits: Exits,
        body: ForcedBody,
        varied: Sequence[bool],
        slots: Sequence[int],
        order: int,
        agree: Agree,
    ) -> None:
        self._tests, self._body = exits.tests, body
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

    def run(
        self,
        operands: Values,
        seeds: list[Values],
        results: Values,
        count: Value,
        passed: Values,
        has_stopped: Value,
    ) -> Verdict:
        """Emit the probe of a loop that made ``count`` iterations, and ``passed`` these tests.

        ``seeds`` has, for each order, the derivatives of the varying operands along one direction.
        """
        body, orders = self._body, min(self._order, 2)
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
        start = _Progress(
            self._agree(has_stopped & body.may_run(operands), np.logical_or),
            *(index(0), number(np.inf), index(0), index(-1)),
            *(flag(False) for _ in range(4)),
        )
        parts: list[Sequence[Value]] = [start, operands[: body.width]]
        parts += [[x for each in seeds for x in each[: len(moving)]], blank, blank]
        parts += [[number(0) for _ in blank], [number(0) for _ in body.residuals]]
        last = call(np.maximum, count - 1, 0)

        def step(_: Values, carried: Values) -> Values:
            old, state, tangents, earlier, steps, peaks, highs = _split(carried, map(len, parts))
            first = [*tangents[: len(moving)], *constant[0]]
            second = [*first, *tangents[len(moving) :], *constant[1]] if orders > 1 else []
            with relaxed(False):  # The state must be that of the loop which follows, to the bit.
                values = inline(self._program, [*state, *fixed, *passed, *first, *second])
            blocks = _split(values, [self._outputs] * 2**orders)
            blocks = [blocks[2**order - 1] for order in range(orders + 1)]
            now, *changes = map(body.report, blocks)
            ended, *slopes = (counted(block[len(block) - len(self._slots) :]) for block in blocks)
            ends, latest = list(ended.values()), [each[j] for each in slopes for j in self._floats]
            norms = list(map(largest, latest))
            is_beyond = old[1] >= last
            peaks = self._peaks(peaks, norms, is_beyond)
            imbalances = list(map(largest, changes[0].projections))
            highs = [call(np.fmax, *pair) for pair in zip(highs, imbalances, strict=True)]
            scale = _most((*norms[: len(self._floats)], *map(largest, seeds[0])))
            shares = [_share(x, high + scale) for x, high in zip(imbalances, highs, strict=True)]
            imbalance, is_met = self._imbalance(now, passed, shares)
            moves = list(map(operator.sub, latest, earlier))
            error = self._error(moves, steps, norms, peaks, imbalance)
            is_finite = call(np.isfinite, _most((*norms, *map(largest, ends))))
            has_moved = self._has_moved(ends, targets, norms) | ~is_met
            is_broken = now.is_out_of_range | ~is_finite
            progress = self._advance(_Progress(*old), last, error, is_broken, has_moved)
            is_exhausted = ~body.may_run(now.state) | now.is_out_of_range
            going = self._agree(progress.going & ~is_exhausted, np.logical_or)
            is_balanced = choose(is_broken, progress.is_balanced, imbalance <= _CONVERGED)
            progress = progress._replace(
                going=going, is_balanced=is_balanced, is_exhausted=is_exhausted
            )
            tangents = [change.state[j] for change in changes for j in moving]
            return [*progress, *now.state, *tangents, *latest, *moves, *peaks, *highs]

        final = _Progress(*loop([], list(itertools.chain(*parts)), step)[: len(start)])
        return self._verdict(final, count, last, has_stopped)

    def _peaks(self, peaks: Values, norms: Values, is_beyond: Value) -> Values:
        """The largest norm of each tangent so far. For the second order, since the loop's end."""
        larger = [call(np.fmax, *pair) for pair in zip(peaks, norms, strict=True)]
        count = len(self._floats)
        return [*larger[:count], *(choose(is_beyond, x, number(0)) for x in larger[count:])]

    def _imbalance(self, now: Report, passed: Values, shares: Values) -> tuple[Value, Value]:
        """A residual's relative tangent, which tends to zero, and whether a tolerance is met."""
        body, met = self._body, dict(zip(self._tests, passed, strict=True))
        eligible = [met[test] & near for test, near in zip(body.tolerances, now.near, strict=True)]
        imbalance = number(np.inf)
        for test, is_eligible in zip(body.tolerances, eligible, strict=True):
            pairs = zip(shares, body.residuals, strict=True)
            own = _most(share for share, (owner, _) in pairs if owner is test)
            imbalance = choose(is_eligible & (own < imbalance), own, imbalance)
        return imbalance, either(eligible)

    def _error(
        self, moves: Values, earlier: Values, norms: Values, peaks: Values, imbalance: Value
    ) -> Value:
        """How far the results' tangents are from converged, by their last two ``moves``."""
        count = len(self._floats)
        scales = [norm + 1e-6 * peak for norm, peak in zip(norms[:count], peaks, strict=False)]
        scales += [norm + 1e-3 * scale for norm, scale in zip(norms[count:], scales, strict=False)]
        lengths = list(map(largest, moves))
        change = _most(map(_share, lengths[:count], scales))
        curvature = _most(map(_share, lengths[count:], scales[count:]))
        # A second derivative that has been far larger on the way has lost its digits.
        lost = self._rounding * _most(map(_share, peaks[count:], scales[count:]))
        # Along a direction that breaks a constraint, such as a sum of 1, tangents drift evenly.
        bend = _most(largest(a - b) for a, b in zip(moves[:count], earlier, strict=False))
        drift = choose(change > 1e-7, 1e3 * bend / _most(lengths[:count]), number(np.inf))
        return call(np.fmin, _most((change, curvature, lost, imbalance)), drift)

    def _has_moved(self, ends: Values, targets: Values, slopes: Values) -> Value:
        """Whether further iterations have taken a result away from what the loop returned."""
        pairs = list(zip(ends, targets, strict=True))
        floats = [pair for pair in pairs if is_inexact(pair[0].type)]
        sizes = [largest(target) for _, target in floats]
        moved = [anywhere(end != target) for end, target in pairs if not is_inexact(end.type)]
        for (end, target), size, slope in zip(floats, sizes, slopes, strict=False):
            is_far = largest(end - target) > MOVED * (size + 0.1 * slope)
            is_residual = (size <= MOVED * _most(sizes)) & (
                largest(end) <= size + 1e-9 * _most(sizes)
            )
            moved.append(is_far & ~is_residual)
        return either(moved)

    def _advance(
        self, old: _Progress, last: Value, error: Value, is_broken: Value, has_moved: Value
    ) -> _Progress:
        """The progress after one more iteration. The user's loop ended with the ``last``."""
        now = old.iteration
        converged, noise = max(_CONVERGED, 10 * self._rounding), max(_NOISE, 100 * self._rounding)
        has_moved = choose(is_broken, old.has_moved, (now >= last) & has_moved)
        is_valid = (now >= last) & ~is_broken & ~has_moved
        has_relapsed = (old.best <= converged) & (error > max(_ACCEPTABLE, noise))
        is_better = is_valid & ((error < old.best) & (old.best > converged) | has_relapsed)
        best, best_at = choose(is_better, error, old.best), choose(is_better, now, old.best_at)
        last_valid = choose(is_valid, now, old.last_valid)
        # A tangent can pause, as that of a series does at a term that vanishes.
        patience = choose(best <= noise, index(10), _PATIENCE + now // 2)
        patience = choose(best <= converged, index(2 * self._order), patience)
        has_left = has_moved & (now - call(np.maximum, last_valid, last) >= self._detour)
        is_done = (now - call(np.maximum, best_at, last) >= patience) | has_left | is_broken
        had_settled = old.had_settled | is_valid & (now == last) & (error * (now + 1) <= _SETTLED)
        return _Progress(
            ~is_done & (now < _budget(last, had_settled)),
            now + 1,
            best,
            best_at,
            last_valid,
            had_settled,
            has_moved,
            old.is_balanced,
            old.is_exhausted,
        )

    def _verdict(self, final: _Progress, count: Value, last: Value, has_stopped: Value) -> Verdict:
        is_slow = final.iteration > _budget(last, final.had_settled)
        acceptable = choose(is_slow, number(1e-9), number(max(_ACCEPTABLE, 1e3 * self._rounding)))
        was_valid, has_converged = final.last_valid >= 0, final.best <= acceptable
        # An iteration that has solved its equation exactly may be unable to make another step.
        is_exact = final.is_balanced & (final.last_valid < final.iteration - 1) & (self._order == 1)
        is_complete = (final.is_exhausted | is_exact) & was_valid & ~final.has_moved
        has_limit = has_converged | is_complete
        # The probe has not seen the orders above the second, which take a little longer.
        enough = call(np.minimum, final.best_at + 2 * max(self._order - 2, 0), final.last_valid)
        length = self._agree(choose(has_converged, enough, final.last_valid) + 1, np.maximum)
        all_have = self._agree(has_limit, np.logical_and)
        # If the limit is out of reach, a long run's own derivative is the best that there is.
        is_settled = choose(was_valid, is_slow & final.had_settled, count > 3)
        is_refused = has_stopped & ~(has_limit | final.has_moved | is_settled)
        return Verdict(all_have, choose(all_have, length, count), is_refused)


def generic_direction(
    upstream: Program, arguments: Values, varied: Sequence[bool], order: int
) -> list[Values]:
    """The derivatives of a program's outputs along a generic direction, for each order up to 2."""
    seeds = direction(list(itertools.compress(arguments, varied)))
    program, count = forward.jvp(upstream, varied), len(upstream.outputs)
    if order == 1:
        return [inline(program, [*arguments, *seeds])[count:]]
    program = forward.jvp(program, [*varied, *(False for _ in seeds)])
    return _split(inline(program, [*arguments, *seeds, *seeds]), [count] * 4)[1::2]


def _budget(last: Value, had_settled: Value) -> Value:
    return 10 * last + choose(had_settled, index(_FEW_MORE), index(_MANY_MORE))


def _split(values: Values, sizes: Iterable[int]) -> list[Values]:
    rest = iter(values)
    return [list(itertools.islice(rest, size)) for size in sizes]


def _most(numbers: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(call, np.maximum), numbers, number(0))


def _share(part: Value, whole: Value) -> Value:
    return choose(part == 0, number(0), part / whole)
