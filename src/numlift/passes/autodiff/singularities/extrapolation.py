"""Emits the limit of a derivative at a point, from its values at shrinking steps either side.

All of it is emitted as one ``while`` loop of the program, on a vector of every element of the
derivative. Each iteration evaluates the derivative at one step, forwards and backwards.

The first two steps are tiny. If they break every tie and no pole is near, their mean is the answer.
Near a pole, tiny steps lose every digit, and may even agree on a wrong value. The steps then start
again from a large one, and Richardson extrapolation takes them to zero. A step counts only if it
has crossed no other kink, and has saturated no function. If rounding noise sets in too early, a
second descent starts higher and goes more slowly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, branch, index, loop, spread, zeros
from numlift.passes.autodiff import scalars
from numlift.passes.autodiff.scalars import flag
from numlift.passes.autodiff.singularities.activity import either
from numlift.passes.autodiff.singularities.instrumentation import SiteSummary

# The powers of the step in the error of a smooth function, and of one with a kink or an edge.
_POWERS = ((2, 4, 6, 8), (1, 2, 3, 4))
_KEPT_MEANS, _KEPT_SIZES = 5, 3
# Between one step and the next. With powers of two, their rounding errors would be alike.
_RATIO, _SLOWER_RATIO = 3.8731, 1.9319
_SLOWER_STEPS = 20
_INDEPENDENT_STEPS = 6  # Of the first descent, which are still far larger than the tiny one.
_BY_CHANCE = 30
_POLE_IN_SIGHT = 2.0  # A change in ``SiteSummary.distances`` between the tiny steps.
_SATURATION = 4.0  # A change in ``SiteSummary.arguments``.


class NearbySample(NamedTuple):
    """A program at one point. ``slopes`` are NaN if it is outside the function's domain."""

    slopes: Any
    is_valid: Any
    change: Any
    """How far the function's value has moved, if that is one number, and beyond rounding."""
    summary: SiteSummary


class Precision(NamedTuple):
    """The steps and the relative tolerance for one floating type."""

    tiny: float
    tinier: float
    coarse: float
    smallest: float
    tolerance: float

    @staticmethod
    def of(epsilon: float, order: int) -> Precision:
        coarse = epsilon ** (1 / (6 + 2 * order))
        return Precision(epsilon**0.5, epsilon**0.77, coarse, epsilon, epsilon**0.44)


class _Limit(NamedTuple):
    slopes: Value
    is_known: Value
    """Whether each element has converged, or has no limit to find."""


class _Tiny(NamedTuple):
    """What the tiny steps have shown."""

    ahead: Any
    behind: Any
    change: Any
    sides: Any
    ties: Any
    distances: Any
    arguments: Any
    is_usable: Any
    is_at_edge: Any
    has_pole: Any


class _Descent(NamedTuple):
    """The next step, and each element's best estimate so far."""

    going: Any
    step: Any
    phase: Any
    """0 and 1 for the tiny steps, 2 for the first descent and 3 for the second."""
    count: Any
    """The steps so far in this phase."""
    run: Any
    """How many of the latest were near enough, and on the same ``sides``."""
    sides: Any
    arguments: Any
    apart: Any
    """How far apart the two sides were at the latest step."""
    scale: Any
    """The size of the largest element."""
    best: Any
    error: Any
    is_new: Any
    is_final: Any
    is_absent: Any
    """Whether the slope is infinite, or the function jumps."""
    is_noisy: Any


class _ExtrapolationState(NamedTuple):
    progress: _Descent
    tiny: _Tiny
    means: list[Any]
    """Of the two sides, at the latest steps, newest first."""
    sizes: list[Any]
    """Of the larger of the two sides, likewise."""

    def flat(self) -> Values:
        return list(itertools.chain(*self))

    @staticmethod
    def of(values: Values) -> _ExtrapolationState:
        counts = len(_Descent._fields), len(_Tiny._fields), _KEPT_MEANS, _KEPT_SIZES
        progress, tiny, means, sizes = scalars.split(values, counts)
        return _ExtrapolationState(_Descent(*progress), _Tiny(*tiny), means, sizes)


def _largest(x: Any) -> Any:
    sizes: Any = np.where(np.isfinite(x), abs(x), 0)
    return p.reduce(sizes, combine=np.maximum, axes=(0,))


def _mean(ahead: Any, behind: Any) -> Any:
    """Of those sides that are inside the domain."""
    both = np.where(np.isnan(behind), ahead, (ahead + behind) / 2)
    return np.where(np.isnan(ahead), behind, both)


def _size(ahead: Any, behind: Any) -> Any:
    return np.fmax(abs(ahead), abs(behind))


def _differences(values: Sequence[Any]) -> list[Any]:
    return [a - b for a, b in itertools.pairwise(values)]


def _joint(ahead: NearbySample, behind: NearbySample) -> SiteSummary:
    """One summary of the sides that are valid."""
    first, second = (
        SiteSummary(*(np.where(side.is_valid, x, 0) for x in side.summary))
        for side in (ahead, behind)
    )
    return SiteSummary(*map(np.maximum, first, second))._replace(
        sides=(first.sides * 3 + second.sides) * 4 + ahead.is_valid * 2 + behind.is_valid,
        distances=first.distances + second.distances,
        arguments=np.where(ahead.is_valid, first.arguments, second.arguments),
    )


def _estimates(means: Sequence[Any], ratio: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """Each extrapolation of the first ``count`` of ``means``, and its error.

    Two noisy estimates may agree by chance. So their gap is checked against the gap before it, or
    counts for much more if there is none. The slower descent meets too much noise to risk that.
    """
    penalty = np.where(ratio == _RATIO, _BY_CHANCE, np.inf)
    for powers in _POWERS:
        column = list(means)
        for needs, power in enumerate(powers, start=2):
            gaps, fall = _differences(column), ratio**power
            column = [a + gap * (1 / (fall - 1)) for a, gap in zip(column, gaps, strict=False)]
            gap, earlier = abs(gaps[0]), abs(gaps[1]) / fall
            error = np.where(count > needs, np.maximum(gap, earlier) / 2, penalty * gap)
            yield column[0], np.where(count >= max(needs, 3), error, np.inf)
    # Aitken's method finds the power by itself.
    gaps = _differences(means[:4])
    limits = [means[k] + gaps[k] * gaps[k] / (gaps[k + 1] - gaps[k]) for k in (0, 1)]
    shrinks = (abs(gaps[0]) < 0.95 * abs(gaps[1])) & (count >= 4)
    yield limits[0], np.where(shrinks, penalty * abs(limits[0] - limits[1]), np.inf)


def _best_estimate(now: _Descent, means: Sequence[Any], ratio: Any, floor: Any) -> tuple[Any, Any]:
    """For each element, the extrapolation of least error, and that error or else the ``floor``."""
    best: Any = now.best
    error: Any = np.inf
    for estimate, gap in _estimates(means, ratio, now.count + 1):
        gap = np.maximum(gap, floor)
        best, error = np.where(gap < error, estimate, best), np.fmin(gap, error)
    return best, error


def _growth(values: Sequence[Any]) -> tuple[Any, Any]:
    """The ratio of the latest two differences, and how far the ratio before it is from that."""
    newest, middle, oldest = _differences(values[:4])
    return (newest / middle).real, abs(middle * middle / (oldest * newest) - 1)


class Extrapolation:
    """``sample(step)`` evaluates the derivative near the point, where it came out as ``own``.

    ``here`` is the point's summary, and ``persistent_ties`` of its ties outlast a large step.
    ``floor`` is the size below which rounding in the function's value hides a slope.
    """

    def __init__(
        self,
        sample: Callable[[Any], NearbySample],
        own: Value,
        here: SiteSummary,
        persistent_ties: Any,
        floor: Any,
        precision: Precision,
    ) -> None:
        self._sample, self._own, self._here, self._persistent = sample, own, here, persistent_ties
        self._floor, self._precision = floor, precision

    def limit(self, keeps_own: bool) -> _Limit:
        """If it ``keeps_own``, an element stays as it is where that is right, or one side's."""
        own, tolerance = self._own, self._precision.tolerance
        final = loop(
            [], self._start().flat(), lambda _, xs: self._iterate(_ExtrapolationState.of(xs)).flat()
        )
        found, tiny, *_ = _ExtrapolationState.of(final)
        allowed = self._allowed(found.best, found.scale)
        is_close = found.error <= np.maximum(allowed, tolerance * found.scale * ~np.isinf(own))
        takes_limit = has_converged = is_close & ~found.is_absent
        if keeps_own:
            jump = np.where(tiny.has_pole, 0, abs(tiny.ahead - tiny.behind))
            nearest = np.fmin(abs(own - tiny.ahead), abs(own - tiny.behind))
            is_one_sided = (nearest < 10 * tolerance * jump) & (jump > allowed)
            is_right = abs(own - found.best) <= np.minimum(allowed, 4 * found.error + allowed / 1e3)
            takes_limit = has_converged & ~is_one_sided & ~is_right
        return _Limit(p.select(takes_limit, found.best, own), has_converged | found.is_absent)

    def _start(self) -> _ExtrapolationState:
        shape, vector, none = self._own.shape, zeros(self._own.type), index(0)
        no, number = flag(False), scalars.number(0)
        sizes, flags = filled(shape, 0, np.float64), filled(shape, False, bool)
        step, unknown = scalars.number(self._precision.tiny), filled(shape, np.inf, float)
        steps = ~no, step, none, none, none, none, number, sizes
        progress = _Descent(*steps, number, vector, unknown, *[flags] * 4)
        tiny = _Tiny(vector, vector, number, none, none, number, number, no, no, no)
        return _ExtrapolationState(progress, tiny, [vector] * _KEPT_MEANS, [sizes] * _KEPT_SIZES)

    def _allowed(self, estimate: Any, scale: Any, strictness: float = 1.0) -> Any:
        """The error that is accepted. Zeros are judged by the size of the other elements."""
        floor = np.where(np.isinf(self._own), 0, (scale / 100 + self._floor) / strictness)
        return self._precision.tolerance * (abs(estimate) + floor)

    def _iterate(self, state: _ExtrapolationState) -> _ExtrapolationState:
        phase, sides = (
            state.progress.phase,
            self._both_ways(state.progress.step, state.tiny.is_at_edge),
        )

        def tiny() -> Values:
            first, second = self._first(state, *sides), self._second(state, *sides)
            pairs = zip(first.flat(), second.flat(), strict=True)
            return [p.select(spread(phase == 0, a.shape), a, b) for a, b in pairs]

        after = _ExtrapolationState.of(
            branch(phase < 2, tiny, lambda: self._coarse(state, *sides).flat())
        )
        return after._replace(progress=self._advanced(after.progress, after.tiny.has_pole))

    def _advanced(self, now: _Descent, has_pole: Any) -> _Descent:
        """With the next step."""
        precision, phase = self._precision, now.phase
        is_spent = ~anywhere(~now.is_final & ~now.is_noisy) | (now.step < precision.smallest)
        moves_on = (phase < 2) | ((phase == 2) & is_spent)
        phase = phase + moves_on + ((phase == 0) & has_pole)
        lower = now.step / np.where(phase == 2, _RATIO, _SLOWER_RATIO)
        higher = now.step * _SLOWER_RATIO ** (_SLOWER_STEPS - 0.5)
        first = np.where(
            phase == 1, precision.tinier, np.where(phase == 2, precision.coarse, higher)
        )
        count = np.where(moves_on, 0, now.count + 1)
        going = anywhere(~now.is_final) & ((phase < 3) | (count < _SLOWER_STEPS))
        return now._replace(
            going=going, step=np.where(moves_on, first, lower), phase=phase, count=count
        )

    def _both_ways(self, step: Value, is_one_sided: Any) -> tuple[NearbySample, NearbySample]:
        """By a loop, so that the derivative is compiled once. At an edge it only goes forwards."""

        def flat(sample: NearbySample) -> Values:
            return [*sample[:3], *sample.summary]

        no, nothing = flag(False), scalars.number(0)
        unknown = filled(self._own.shape, np.nan, self._own.dtype)
        blank = flat(NearbySample(unknown, no, nothing + np.nan, SiteSummary.empty()))

        def once(counter: Values, carried: Values) -> Values:
            sign = np.where(is_one_sided | (counter[0] == 1), 1.0, -1.0)
            return [*flat(self._sample(sign * step)), *carried[: len(blank)]]

        both = loop([index(2) - is_one_sided], [*blank, *blank], once)
        ahead, behind = (
            NearbySample(x[0], x[1], x[2], SiteSummary(*x[3:]))
            for x in (both[: len(blank)], both[len(blank) :])
        )
        return ahead, behind

    def _first(
        self, state: _ExtrapolationState, ahead: NearbySample, behind: NearbySample
    ) -> _ExtrapolationState:
        summary, is_usable = _joint(ahead, behind), ahead.is_valid | behind.is_valid
        poles = self._here.poles + self._here.degeneracies + summary.poles
        slopes = ahead.slopes, behind.slopes, np.fmin(ahead.change, behind.change)
        seen = summary.sides, summary.ties, summary.distances, summary.arguments
        return state._replace(
            tiny=_Tiny(
                *slopes,
                *seen,
                is_usable,
                ahead.is_valid & ~behind.is_valid,
                (poles > 0) | ~is_usable,
            )
        )

    def _second(
        self, state: _ExtrapolationState, ahead: NearbySample, behind: NearbySample
    ) -> _ExtrapolationState:
        summary, tiny, precision = _joint(ahead, behind), state.tiny, self._precision
        has_pole = (abs(summary.distances - tiny.distances) > _POLE_IN_SIGHT) | (summary.poles > 0)
        # Rounding may have absorbed the step, and left a tie unbroken.
        is_clean = ~has_pole & (tiny.ties <= self._persistent)
        mean, share = _mean(ahead.slopes, behind.slopes), precision.tinier / precision.tiny
        gap, is_unbroken = mean - _mean(tiny.ahead, tiny.behind), summary.ties > tiny.ties
        change = np.where(summary.sides == tiny.sides, gap * (share / (1 - share)), 0)
        change = np.where(is_unbroken, -gap, change)
        error = np.where(is_clean & np.isfinite(mean), abs(change), np.inf)
        scale = np.where(is_clean, _largest(_size(ahead.slopes, behind.slopes)), 0)
        is_nearer = is_clean & ~is_unbroken
        jumps = np.fmin(ahead.change, behind.change) > tiny.change / 2
        is_absent = is_clean & (jumps | ~np.isfinite(mean))
        is_final = (error <= self._allowed(mean, scale)) | is_absent
        return state._replace(
            tiny=tiny._replace(
                ahead=np.where(is_nearer, ahead.slopes, tiny.ahead),
                behind=np.where(is_nearer, behind.slopes, tiny.behind),
                sides=np.where(is_nearer, summary.sides, tiny.sides),
                has_pole=has_pole,
            ),
            progress=state.progress._replace(
                scale=scale, best=mean + change, error=error, is_final=is_final, is_absent=is_absent
            ),
        )

    def _is_near(self, state: _ExtrapolationState, summary: SiteSummary, ratio: Any) -> Any:
        """Whether nothing lies between this step and the tiny one that this one would miss."""
        now, tiny = state.progress, state.tiny
        # The tiny step is no guide where rounding absorbed it.
        is_on_same_sides = (summary.sides == tiny.sides) | (tiny.ties > summary.ties)
        # An argument that is a logarithm of the step moves evenly, and hides nothing.
        left = np.log(now.step / self._precision.tiny) / np.log(ratio)
        trend = (summary.arguments - now.arguments) * left
        ends = tiny.arguments, tiny.arguments - trend, self._here.arguments
        is_unmoved = either(*(abs(summary.arguments - end) <= _SATURATION for end in ends))
        return (is_on_same_sides & is_unmoved) | ~tiny.is_usable

    def _coarse(
        self, state: _ExtrapolationState, ahead: NearbySample, behind: NearbySample
    ) -> _ExtrapolationState:
        """One step of a descent."""
        now, summary, is_slower = state.progress, _joint(ahead, behind), state.progress.phase == 3
        ratio = np.where(is_slower, _SLOWER_RATIO, _RATIO)
        means = [_mean(ahead.slopes, behind.slopes), *state.means]
        sizes = [_size(ahead.slopes, behind.slopes), *state.sizes]
        apart = np.where(ahead.is_valid & behind.is_valid, abs(ahead.slopes - behind.slopes), 0)
        is_near = self._is_near(state, summary, ratio)
        goes_on = (
            (now.count > 0) & (ahead.is_valid | behind.is_valid) & (summary.sides == now.sides)
        )
        run = np.where(is_near, np.where(goes_on, now.run + 1, 1), 0)
        scale = np.where((now.scale == 0) & is_near, _largest(sizes[0]), now.scale)

        parting = apart - 1.5 * now.apart  # The sides must not drift apart, though their mean stay.
        best, error = _best_estimate(now, means, ratio, parting)
        now = now._replace(run=run, scale=scale, apart=apart)
        now = now._replace(sides=summary.sides, arguments=summary.arguments)
        now = self._accepted(state._replace(progress=now), best, error, ratio)
        return self._with_trend(state, now, means, sizes)

    def _accepted(self, state: _ExtrapolationState, best: Any, error: Any, ratio: Any) -> _Descent:
        """Take the estimate ``best`` for each element where it is trustworthy and better.

        The result's ``is_final`` leaves out the elements that this estimate settles.
        """
        now, scale, is_slower = state.progress, state.progress.scale, state.progress.phase == 3
        # Noise grows no faster than this, so it shows what the step before may have hidden.
        hidden = np.where(now.is_new & (error < np.inf), error / ratio**3, 0)
        hidden = np.maximum(now.error, hidden)
        stays_final = now.is_final & (hidden <= self._allowed(now.best, scale))
        now = now._replace(error=hidden, is_final=stays_final | now.is_absent)
        # The tiny step errs by noise, and this one by what it crosses, but not both alike.
        agrees = abs(best - _mean(state.tiny.ahead, state.tiny.behind)) <= self._allowed(
            best, scale
        )
        agrees &= (now.count < _INDEPENDENT_STEPS) & ~is_slower
        # Noise can look settled, but only by contradicting what other steps have found.
        is_anchored = now.error < abs(now.best) + scale
        is_consistent = np.where(
            is_anchored, abs(best - now.best) <= _BY_CHANCE * now.error, ~is_slower
        )
        is_better = (
            ((now.run >= 3) | agrees) & is_consistent & ~now.is_final & (is_slower | ~now.is_noisy)
        )
        is_better &= error < now.error
        best, error = np.where(is_better, best, now.best), np.where(is_better, error, now.error)
        return now._replace(best=best, error=error, is_new=is_better)

    def _with_trend(
        self, state: _ExtrapolationState, now: _Descent, means: list[Any], sizes: list[Any]
    ) -> _ExtrapolationState:
        """Mark the elements that have settled, that diverge, and that have reached their noise."""
        is_slower, run = now.phase == 3, now.run
        is_settled = (now.error <= self._allowed(now.best, now.scale, 1e3)) & ~is_slower
        is_settled |= (now.error <= self._allowed(now.best, now.scale)) & ~now.is_new
        growth, unevenness = _growth(means)
        is_rough = (abs(growth) > 1) & ((growth < 0) | ((run > 3) & ~(unevenness < 0.5)))
        is_open = ~is_slower & ~now.is_final & ~now.is_noisy & (run > 3)
        is_absent = now.is_absent | (is_open & self._diverges(state, sizes))
        progress = now._replace(
            is_final=now.is_final | is_settled | is_absent,
            is_absent=is_absent,
            is_noisy=now.is_noisy | (is_rough & (run >= 3) & ~now.is_new),
        )
        return _ExtrapolationState(progress, state.tiny, means[:-1], sizes[:-1])

    def _diverges(self, state: _ExtrapolationState, sizes: Sequence[Any]) -> Any:
        """Whether the slope grows by a power or a logarithm, all the way down to the tiny step."""
        rise, (growth, unevenness) = sizes[0] - sizes[1], _growth(sizes)
        left = np.log(state.progress.step / self._precision.tiny) / math.log(_RATIO)
        expected = rise * np.maximum(left, growth**left)
        found = (_size(state.tiny.ahead, state.tiny.behind) - sizes[0]) / expected
        is_even = (rise > 0) & (growth > 0.97) & (unevenness < 0.1)
        return is_even & (left > 1) & (found > 0.5) & (found < 20)
