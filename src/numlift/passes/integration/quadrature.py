"""Globally adaptive Gauss-Kronrod quadrature of a vector, with the strategy of QUADPACK's QAGS.

It bisects the interval with the largest error. Where only the shortest ones are left to blame, as
at a singularity, it extrapolates the sequence of totals with Wynn's epsilon algorithm.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numlift.ir import Size
from numlift.ir.value import Value, filled
from numlift.ops import as_size, as_value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, branch, index, loop, row, set_row, set_section
from numlift.passes.autodiff.scalars import flag, split
from numlift.passes.integration.problems import at_once, joined, summed
from numlift.passes.integration.runge_kutta import combined

_EPSILON, _TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)
_COLUMNS = 21  # Of the epsilon table.
_ROOM = 256  # Intervals. With a higher limit it starts again, with more room, if it has to.


class QuadratureStatus(enum.IntEnum):
    """How a quadrature ended, by QUADPACK's numbers."""

    CONVERGED = 0
    LIMIT = 1
    ROUNDING = 2
    IRREGULAR = 3
    DIVERGENT = 5


@functools.cache
def kronrod_rule(size: int) -> tuple[Any, Any, Any]:
    """The ``size`` nodes on [-1, 1], their weights, and those of the Gauss rule among them."""
    order = size // 2
    x, w = legendre.leggauss(size)
    basis = legendre.legvander(x, order + 1)
    moments = (basis[:, :-1].T * w * basis[:, order]) @ basis
    # The new nodes are the zeros of the polynomial that is orthogonal with that one as a weight.
    stieltjes = [*np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1]
    nodes, gauss = np.zeros(size), np.zeros(size)
    nodes[::2], (nodes[1::2], gauss[1::2]) = legendre.legroots(stieltjes), legendre.leggauss(order)
    slopes = legendre.legval(nodes[::2], legendre.legder(stieltjes))
    nodes[::2] -= legendre.legval(nodes[::2], stieltjes) / slopes
    nodes = (nodes - nodes[::-1]) / 2
    weights = np.linalg.solve(legendre.legvander(nodes, size - 1).T, 2 * np.eye(size)[0])
    return nodes, (weights + weights[::-1]) / 2, gauss


class QuadratureResult(NamedTuple):
    integral: Any
    error: Any
    status: Any
    intervals: Any
    rules: Any  # How many times the rule was applied.


class _Partition(NamedTuple):
    """The intervals. Those before ``done`` have their sums, but for the one at ``slot``."""

    is_going: Any
    slot: Any
    done: Any
    count: Any
    ends: Any
    pieces: Any
    levels: Any  # How many bisections made each.
    integrals: Any
    errors: Any  # Beside each is the part of it that is due to rounding.


_GEOMETRY = ("count", "ends", "pieces", "levels")


class _EpsilonTable(NamedTuple):
    depth: Any  # How many totals it has had. An interval of this level is a shortest one.
    diagonal: Any
    recent: Any  # The latest three limits.
    best: Any
    error: Any


@dataclass(frozen=True)
class Quadrature:
    """Integrates ``integrand(u, piece)`` over pieces, to the ``tolerance`` of the integral.

    ``find_switch(low, high, piece)`` says whether the integrand may jump in an interval, and where.
    It is cut there, since a jump can hide beyond the outer nodes or mislead the extrapolation.
    """

    integrand: Callable[[Value, Value], Value]
    tolerance: Callable[[Value], Any]
    rule_size: int
    like: Value  # It has the integral's type.
    find_switch: Callable[[Value, Value, Value], tuple[Any, Any]] | None = None

    def __call__(self, ends: Value, limit: int) -> QuadratureResult:
        """The sum over pieces, each a row of ``ends``, in at most ``limit`` intervals."""
        if isinstance(ends.shape[0], int) and limit <= _ROOM:
            return self._refine(ends, index(limit), max(limit, ends.shape[0]))

        def attempt(_: Values, carried: Any) -> Any:
            room = carried[1] * 8
            found = self._refine(ends, np.minimum(room, limit), as_size(room, lower=1))
            return [(found.status == QuadratureStatus.LIMIT) & (room < limit), room, *found]

        blank = QuadratureResult(self.like, abs(self.like), index(0), index(0), index(0))
        return QuadratureResult(
            *loop([], [flag(True), index(ends.shape[0] + 3), *blank], attempt)[2:]
        )

    def _apply_rule(self, ends: Any, piece: Value) -> tuple[Value, Value, Value]:
        """An interval's integral and errors, and whether that error is no more than a guess."""
        nodes, weights, gauss = kronrod_rule(self.rule_size)
        half = (ends[1] - ends[0]) / 2
        points = (ends[0] + ends[1]) / 2 + half * as_value(nodes)
        (values,) = at_once(lambda u: [self.integrand(u, piece)], points)
        total = combined(weights, values)
        spread = half * combined(weights, abs(values - total / 2))
        gap = half * abs(total - combined(gauss, values))
        ratio = np.minimum(200 * gap / spread, 1)
        error = np.where(spread == 0, gap, spread * ratio * np.sqrt(ratio))
        rounding = 50 * _EPSILON * half * combined(weights, abs(values))
        is_guess = np.any((ratio == 1) & (spread > rounding))
        return half * total, np.stack([np.maximum(error, rounding), rounding]), is_guess  # type: ignore[return-value]

    def _refine(self, ends: Any, limit: Any, room: Size) -> QuadratureResult:
        is_empty = ends[:, 0] == ends[:, 1]
        order: Any = np.argsort(is_empty, kind="stable") if ends.shape[0] != 1 else as_value([0])
        first, (size,), dtype = np.sum(~is_empty), self.like.shape, self.like.dtype
        ends = p.gather(ends, order, axes=(0,), batch=0)
        partition = _Partition(
            first > 0,
            index(0),
            index(0),
            first,
            set_section(filled((room, 2), 0, float), 0, 0, ends),
            set_section(filled((room,), 0, np.int64), 0, 0, order),
            filled((room,), 0, np.int64),
            filled((room, size), 0, dtype),
            filled((room, 2, size), 0, float),
        )
        nothing, unknown = filled((size,), 0, dtype), filled((size,), np.inf, float)
        blanks = (filled((rows, size), np.nan, dtype) for rows in (_COLUMNS, 3))
        table = _EpsilonTable(index(0), *blanks, nothing, unknown)  # type: ignore[call-arg]
        result = QuadratureResult(nothing, abs(nothing), index(0), first, first)
        counts = len(partition), len(table), len(result)

        def advance(_: Values, carried: Values) -> Values:
            fields, table, result = split(carried, counts)
            now = self._cut(_Partition(*fields), limit)
            integral, errors, is_guess = self._apply_rule(
                row(now.ends, now.slot), row(now.pieces, now.slot)
            )
            done = np.maximum(now.done, now.slot + 1)
            now = now._replace(
                slot=done,
                done=done,
                integrals=set_row(now.integrals, now.slot, integral),
                errors=set_row(now.errors, now.slot, errors),
            )

            def decide() -> Values:
                is_doubtful = is_guess & (now.count == first)
                target, after, found = self._judge(now, _EpsilonTable(*table), limit, is_doubtful)
                found = found._replace(rules=2 * now.count - first)
                middle = summed(row(now.ends, target)) / 2
                geometry = _divided(now, target, middle, 1)
                return [target >= 0, target, done, *geometry, *after, *found]

            changed = branch(done == now.count, decide, lambda: [*now[:-2], *table, *result])
            return [*changed[: counts[0] - 2], *now[-2:], *changed[counts[0] - 2 :]]

        return QuadratureResult(*loop([], [*partition, *table, *result], advance)[-counts[2] :])

    def _cut(self, partition: _Partition, limit: Any) -> _Partition:
        """Split the interval at ``slot`` until it holds no switch."""
        if (find_switch := self.find_switch) is None:
            return partition

        def cut(_: Values, carried: Values) -> Any:
            now = partition._replace(**dict(zip(_GEOMETRY, carried[1:], strict=True)))
            low, high = row(now.ends, now.slot)
            inset = 1e-10 * (high - low) + 64 * _EPSILON * abs(high)
            is_found, place = find_switch(low + inset, high - inset, row(now.pieces, now.slot))
            is_found &= (4 * inset < high - low) & (now.count < limit)
            divided = functools.partial(_divided, now, now.slot, place, 0)
            return [is_found, *branch(is_found, divided, lambda: carried[1:])]

        final = loop([], [flag(True), *(getattr(partition, name) for name in _GEOMETRY)], cut)
        return partition._replace(**dict(zip(_GEOMETRY, final[1:], strict=True)))

    def _judge(
        self, now: _Partition, table: _EpsilonTable, limit: Any, is_doubtful: Any
    ) -> tuple[Any, _EpsilonTable, QuadratureResult]:
        """The interval to bisect or else -1, the next table, and the result so far."""
        total, (error, rounding) = summed(now.integrals, axis=0), summed(now.errors, axis=0)
        floor = 2 * rounding + _TINY
        tolerance = np.maximum(self.tolerance(total), floor)
        blame, is_long = np.max(now.errors[:, 0] / tolerance, axis=1), now.levels < table.depth
        worst: Any = np.argmax(blame)
        has_converged = np.all(error <= tolerance) & ~is_doubtful
        others = summed(np.where(is_long[:, None], now.errors[:, 0], 0), axis=0)
        extrapolates = ~has_converged & ~row(is_long, worst) & np.all(others <= tolerance)
        table = _EpsilonTable(*branch(extrapolates, lambda: _extended(table, total), lambda: table))
        target: Any = np.where(extrapolates, worst, np.argmax(np.where(is_long, blame, -1)))

        is_better = (table.error < error) & (error > tolerance)
        integral, error = (
            np.where(is_better, table.best, total),
            np.where(is_better, table.error, error),
        )
        is_met = np.all(error <= np.maximum(self.tolerance(integral), floor)) & ~is_doubtful
        ratio = (integral / total).real
        is_large = np.maximum(abs(integral), abs(total)) > rounding / (5000 * _EPSILON)
        low, high = row(now.ends, target)
        is_full, is_short = now.count >= limit, high - low <= 200 * _EPSILON * abs(high)
        is_divergent = np.any(is_large & ((ratio < 0.01) | (ratio > 100)))
        outcomes = {
            QuadratureStatus.ROUNDING: ~np.all(np.isfinite(total)),
            QuadratureStatus.DIVERGENT: (is_met | is_full | is_short) & is_divergent,
            QuadratureStatus.LIMIT: ~is_met & is_full,
            QuadratureStatus.IRREGULAR: ~is_met & is_short,
        }
        status: Any = index(0)
        for code, holds in reversed(outcomes.items()):
            status = np.where(holds, int(code), status)
        target = np.where(is_met | (status != 0), -1, target)
        return target, table, QuadratureResult(integral, error, status, now.count, None)


def _divided(now: _Partition, target: Any, place: Any, deeper: int) -> Values:
    """The geometry with the two parts of ``target``, in its place and at the end."""
    (low, high), level = row(now.ends, target), row(now.levels, target) + deeper
    return [
        now.count + 1,
        set_row(set_row(now.ends, target, joined([low, place])), now.count, joined([place, high])),
        set_row(now.pieces, now.count, row(now.pieces, target)),
        set_row(set_row(now.levels, target, level), now.count, level),
    ]


def _extended(table: _EpsilonTable, total: Any) -> _EpsilonTable:
    """The table after one more total. Its even columns are estimates of the limit."""
    old = table.diagonal

    def extend(counter: Values, carried: Any) -> Any:
        (diagonal, best, spread), column = carried, counter[0]
        here, before = row(diagonal, column), row(old, column)
        entry: Any = np.where(column > 0, row(old, column - 1), 0) + 1 / (here - before)
        # A column that has settled makes the later ones infinite.
        source = row(diagonal, column - 1)
        estimate = np.where(np.isfinite(entry), entry, source)
        change = abs(estimate - source) + abs(source - row(old, column - 1))
        is_better = (change < spread) & (column % 2 == 1)
        best, spread = np.where(is_better, estimate, best), np.where(is_better, change, spread)
        return [set_row(diagonal, column + 1, entry), best, spread]

    start = [set_row(old + 0, 0, total), total, filled(total.shape, np.inf, float)]
    diagonal, limit, _ = loop([np.minimum(table.depth, _COLUMNS - 1)], start, extend)
    error = np.maximum(summed(abs(limit - table.recent), axis=0), 5 * _EPSILON * abs(limit))
    is_better = error < table.error
    return _EpsilonTable(
        table.depth + 1,
        diagonal,
        np.concatenate([np.where(table.depth > 1, limit, np.nan)[None], table.recent[:2]]),
        np.where(is_better, limit, table.best),
        np.where(is_better, error, table.error),
    )
