"""A minimum as the root of its optimality conditions, with the active constraints held."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from numlift.overloads.optimize.arguments import reach_of
from numlift.transforms import grad, jacfwd
from numlift.transforms.roots import fixed, root_near, varying_as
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
        if constraints:
            multipliers = self._find_active_constraints(x, bounds or (-np.inf, np.inf))
            start = np.concatenate([x, multipliers])
            reach = np.concatenate([reach, np.full_like(multipliers, np.inf)])
        elif bounds is not None:
            slope, curvature = self._slope_and_curvature(x)
            at_lower, at_upper = (curvature * abs(x - fixed(limit)) for limit in bounds)
            self._hold(at_lower <= slope, at_upper <= -slope, bounds)
        conditions = solver_function(self._conditions, start)
        self._root = root_near(conditions, start, reach, elementwise)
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

    def _total(self, x: Any) -> Any:
        return np.sum(self._objective(x))

    def _slope_and_curvature(self, x: Any) -> tuple[Any, Any]:
        """The gradient, and a positive diagonal for the Hessian.

        A constraint is active if a Newton step with these would cross it. That test has no
        threshold, so it serves solvers that stop on a bound and those that stop short of it.
        """
        slope, hessian = fixed(grad(self._total)(x)), fixed(jacfwd(grad(self._total))(x))
        diagonal = np.nan_to_num(np.diagonal(hessian) if np.ndim(x) else hessian, posinf=0.0)
        return slope, abs(diagonal) + np.max(abs(slope)) / (1 + np.max(abs(x))) + 1e-300

    def _hold(self, at_lower: Any, at_upper: Any, bounds: tuple[Any, Any]) -> None:
        self._is_bound = at_lower | at_upper
        self._bound = np.where(at_lower, bounds[0], np.where(at_upper, bounds[1], 0.0))

    def _constrained(self, x: Any) -> Any:
        return np.concatenate([each.function(x) for each in self._constraints])

    def _find_active_constraints(self, x: Any, bounds: tuple[Any, Any]) -> Any:
        """Note which bounds and constraints are active, and give the multipliers of the latter."""
        lower = np.concatenate([each.lower for each in self._constraints])
        upper = np.concatenate([each.upper for each in self._constraints])
        values, count = self._constrained(x), len(lower)
        sides, multipliers = call_routine(
            _active_set,
            *self._slope_and_curvature(x),
            np.concatenate([jacfwd(self._constrained)(x), np.eye(len(x))]),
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

    def _excess(self, x: Any) -> Any:
        return np.where(self._is_active, self._constrained(x) - self._level, 0.0)

    def _lagrangian(self, x: Any, multipliers: Any) -> Any:
        value = self._objective(x)
        return value if multipliers is None else value - multipliers @ self._excess(x)

    def _conditions(self, unknowns: Any) -> Any:
        """The Karush-Kuhn-Tucker equations, with one for each unknown."""
        x, multipliers = self._split(unknowns)
        slope = grad(lambda x: np.sum(self._lagrangian(x, multipliers)))(x)
        if self._is_bound is not None:
            own = unknowns if multipliers is None else unknowns[: len(x)]
            slope = np.where(self._is_bound, own - self._bound, slope)
        if multipliers is None:
            return slope
        return np.concatenate([slope, np.where(self._is_active, self._excess(x), multipliers)])


def _active_set(slope: Any, curvature: Any, normals: Any, below: Any, above: Any) -> Any:
    """The side at which each constraint is active (-1, 0 or 1), and its multiplier.

    They are those of the local quadratic programme. ``below`` and ``above`` have the room to each
    constraint's limits. The active ones are linearly independent.
    """
    sides, multipliers = np.zeros(len(below), int), np.zeros(len(below))
    pull, rows = slope / np.sqrt(curvature), normals / np.sqrt(curvature)
    lengths = np.linalg.norm(rows, axis=1) + 1e-300
    if not (np.isfinite(pull).all() and np.isfinite(lengths).all()):
        return sides, multipliers + np.nan
    rows, basis = rows / lengths[:, None], np.eye(len(pull))
    (equalities,) = np.nonzero(below + above <= 0)
    if len(equalities):
        basis, triangle, order = linalg.qr(rows[equalities].T, pivoting=True)
        rank = np.count_nonzero(abs(np.diagonal(triangle)) > 1e-9)
        sides[equalities[order[:rank]]], basis = -1, basis[:, rank:]
    size = np.linalg.norm(pull) + 1e-300
    inward = np.concatenate([rows, -rows]) @ basis
    room = np.maximum(np.concatenate([below, above]), 0) / np.tile(lengths, 2) / size
    (near,) = np.nonzero((room <= 1) & (np.linalg.norm(inward, axis=1) > 1e-9))
    if len(near):  # Lawson and Hanson's least-distance programme.
        gaps = inward[near] @ (basis.T @ pull / size) - room[near]
        target = np.append(np.zeros(basis.shape[1]), 1.0)
        weights, _ = optimize.nnls(np.vstack([inward[near].T, gaps]), target)
        pressed = near[weights > 0]
        sides[pressed % len(sides)] = np.where(pressed < len(sides), -1, 1)
    active = sides != 0
    multipliers[active] = np.linalg.lstsq(rows[active].T, pull)[0] / lengths[active]
    return sides, multipliers
