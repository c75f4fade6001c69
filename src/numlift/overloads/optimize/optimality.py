"""A minimum as the root of its optimality conditions, with the active constraints held."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from numlift.overloads.optimize.arguments import reach_of
from numlift.transforms.roots import ImplicitRoot, fixed, slopes_of, varying_as
from numlift.transforms.routines import call_routine
from numlift.transforms.solvers import needed_orders, solver_function


class RangeConstraint(NamedTuple):
    """``lower <= function(x) <= upper``, for a function that gives a vector."""

    function: Callable[[Any], Any]
    lower: Any
    upper: Any


class Minimum:
    """A local minimum of ``objective`` that a solver has found at ``x``.

    ``bounds`` has the lower and the upper limits of ``x``, if any. An ``elementwise`` objective has
    a value for each element. The attribute ``x`` has the derivatives of the exact minimum.
    """

    def __init__(
        self,
        objective: Callable[[Any], Any],
        x: Any,
        success: Any,
        bounds: tuple[Any, Any] | None = None,
        constraints: Sequence[RangeConstraint] = (),
        elementwise: bool = False,
    ) -> None:
        self.x = x = fixed(x)
        self.is_varied = needed_orders() > 0
        if not self.is_varied:
            return
        self._objective, self._constraints, self._shape = objective, constraints, np.shape(x)
        self._is_bound: Any = None
        start, reach = x, reach_of(x, success)
        if constraints or (bounds is not None and np.ndim(x)):
            multipliers = self._find_active_constraints(x, bounds or (-np.inf, np.inf))
            if constraints:
                start = np.concatenate([x, multipliers])
                reach = np.concatenate([reach, np.full_like(multipliers, np.inf)])
        elif bounds is not None:
            slope, hessian, least = self._quadratic_model(x)
            below, above = ((abs(hessian) + least) * abs(x - fixed(limit)) for limit in bounds)
            self._hold(below <= slope, above <= -slope, bounds)
        conditions = solver_function(self._conditions, start)
        self._bounds = bounds
        self._root = ImplicitRoot(conditions, start, reach, elementwise, self._is_feasible)
        self.x = varying_as(x, self._split(self._root.root)[0])

    def value(self, found: Any) -> Any:
        """The objective's value as the solver ``found`` it, with its derivatives."""
        if not self.is_varied:
            return found
        lagrangian = self._lagrangian(*self._split(self._root.previous))
        return self._root.stationary(found, np.reshape(lagrangian, np.shape(found)))

    def varying(self, found: Any, function: Callable[[Any], Any]) -> Any:
        """What the solver ``found`` for ``function`` at the minimum, with its derivatives."""
        if not self.is_varied:
            return found
        return varying_as(found, np.reshape(function(self.x), np.shape(found)))

    def gradient(self, x: Any) -> Any:
        return slopes_of(lambda x: np.sum(self._objective(x)), x)

    def _quadratic_model(self, x: Any) -> tuple[Any, Any, Any]:
        """The gradient, the Hessian, and a curvature to add so that steps stay moderate.

        A constraint is active if it stops the step to this model's minimum. That test has no
        threshold, so it serves solvers that stop on a bound and those that stop short of it.
        """
        slope, hessian = fixed(self.gradient(x)), fixed(slopes_of(self.gradient, x))
        share = 1.0 if self._constraints else 1e-8  # It stands in for the constraints' curvature.
        least = share * np.max(abs(slope)) / (1 + np.max(abs(x))) + 1e-300
        return slope, np.where(np.isfinite(hessian), hessian, 0.0), least

    def _hold(self, at_lower: Any, at_upper: Any, bounds: tuple[Any, Any]) -> None:
        self._is_bound = at_lower | at_upper
        self._bound = np.where(at_lower, bounds[0], np.where(at_upper, bounds[1], 0.0))

    def _constrained(self, x: Any) -> Any:
        return _joined([each.function(x) for each in self._constraints])

    def _find_active_constraints(self, x: Any, bounds: tuple[Any, Any]) -> Any:
        """Note which bounds and constraints are active, and give the multipliers of the latter."""
        lower = _joined([each.lower for each in self._constraints])
        upper = _joined([each.upper for each in self._constraints])
        values, count = self._constrained(x), len(lower)
        sides, multipliers = call_routine(
            _active_set,
            *self._quadratic_model(x),
            np.concatenate([slopes_of(self._constrained, x), np.eye(len(x))]),
            np.concatenate([values - lower, x - bounds[0]]),
            np.concatenate([upper - values, bounds[1] - x]),
            results=[(count + len(x), int), (count + len(x), float)],
        )
        self._hold(sides[count:] < 0, sides[count:] > 0, bounds)
        self._is_active = sides[:count] != 0
        self._level = np.where(sides[:count] < 0, lower, np.where(self._is_active, upper, 0.0))
        return multipliers[:count]

    def _split(self, unknowns: Any) -> tuple[Any, Any]:
        """The point, with each active bound in place, and the multipliers."""
        x, multipliers = unknowns, None
        if self._constraints:
            x, multipliers = unknowns[: self._shape[0]], unknowns[self._shape[0] :]
        if self._is_bound is not None:
            x = np.where(self._is_bound, self._bound, x)[()]
        return x, multipliers

    def _is_feasible(self, unknowns: Any) -> Any:
        """Whether the exact solution bears out which constraints were taken to be inactive."""
        x = self._split(unknowns)[0]
        holds: Any = True
        ranges = [(each.function(x), each.lower, each.upper) for each in self._constraints]
        for value, lower, upper in ranges + ([(x, *self._bounds)] if self._bounds else []):
            margin = 1e-7 * (1 + abs(value))
            holds &= np.all((value >= lower - margin) & (value <= upper + margin))
        return holds

    def _excess(self, x: Any) -> Any:
        return np.where(self._is_active, self._constrained(x) - self._level, 0.0)

    def _lagrangian(self, x: Any, multipliers: Any) -> Any:
        value = self._objective(x)
        return value if multipliers is None else value - multipliers @ self._excess(x)

    def _conditions(self, unknowns: Any) -> Any:
        """The Karush-Kuhn-Tucker equations, with one for each unknown."""
        x, multipliers = self._split(unknowns)
        slope = slopes_of(lambda x: np.sum(self._lagrangian(x, multipliers)), x)
        if self._is_bound is not None:
            own = unknowns if multipliers is None else unknowns[: len(x)]
            slope = np.where(self._is_bound, own - self._bound, slope)
        if multipliers is None:
            return slope
        return np.concatenate([slope, np.where(self._is_active, self._excess(x), multipliers)])


def _joined(vectors: list[Any]) -> Any:
    return np.concatenate([np.zeros(0), *vectors])


def _whitened(hessian: Any, least: Any, vectors: Any) -> Any:
    """Gradients, one in each row, in coordinates where the Hessian, made positive, is round."""
    scale = np.sqrt(abs(np.diagonal(hessian)) + least)
    values, axes = np.linalg.eigh(np.nan_to_num(hessian / scale / scale[:, None]))
    values = abs(values) + 1e-13 * abs(values).max()
    factor = np.linalg.cholesky((axes * values) @ axes.T + np.diag(least / scale**2))
    return linalg.solve_triangular(factor, (vectors / scale).T, lower=True).T


def _active_set(slope: Any, hessian: Any, least: Any, normals: Any, below: Any, above: Any) -> Any:
    """The side at which each constraint is active (-1, 0 or 1), and its multiplier.

    They are those of the local quadratic programme. ``below`` and ``above`` have the room to each
    constraint's limits. The active ones are linearly independent.
    """
    sides, multipliers = np.zeros(len(below), int), np.zeros(len(below))
    if not (np.isfinite(least) and np.isfinite(normals).all()):
        return sides, multipliers + np.nan
    gradients = _whitened(hessian, least, np.vstack([slope, normals]))
    pull, rows = gradients[0], gradients[1:]
    lengths = np.linalg.norm(rows, axis=1) + 1e-300
    rows, free = rows / lengths[:, None], np.eye(len(pull))

    def activate(place: Any, side: int) -> None:
        """Hold a constraint if it is independent. ``free`` projects on what is left to move."""
        normal = free @ rows[place]
        if (length := np.linalg.norm(normal)) > 1e-7:
            sides[place], free[:] = side, free - np.outer(normal, normal) / length**2

    for place in np.flatnonzero(below + above <= 0):
        activate(place, -1)
    size = np.linalg.norm(pull) + 1e-300
    inward = np.concatenate([rows, -rows]) @ free
    room = np.maximum(np.concatenate([below, above]), 0) / np.tile(lengths, 2) / size
    near = np.flatnonzero((room <= 2) & (np.linalg.norm(inward, axis=1) > 1e-7))
    if len(near):  # Lawson and Hanson's least-distance programme.
        system = np.vstack([inward[near].T, inward[near] @ pull / size - room[near]])
        target = np.append(np.zeros(len(pull)), 1.0)
        weights, _ = optimize.nnls(system, target, maxiter=30 * len(near))
        # At a degenerate vertex, the step also ends on constraints that it does not press on.
        is_met = (system @ weights - target) @ system <= 1e-9
        for place in [*near[weights > 0], *near[is_met]]:
            activate(place % len(sides), -1 if place < len(sides) else 1)
    active = sides != 0
    multipliers[active] = np.linalg.lstsq(rows[active].T, pull)[0] / lengths[active]
    return sides, multipliers
