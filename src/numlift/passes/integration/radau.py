"""The Radau IIA method of order 5 for stiff problems, after Hairer and Wanner.

A simplified Newton iteration finds its three stages. In the eigenvectors of the method's matrix,
that needs one real and one complex linear system, whose inverses serve for several steps.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numlift.ir import ArrayType
from numlift.ir.value import Value, filled
from numlift.ops import as_value
from numlift.ops.primitives import lapack
from numlift.ops.primitives.shorthand import Values, branch, index, loop, positions, set_row, zeros
from numlift.ops.refusals import unsupported
from numlift.passes.autodiff.scalars import flag, number
from numlift.passes.integration.problems import one_by_one
from numlift.passes.integration.runge_kutta import combined
from numlift.passes.integration.stepping import Attempt, OdeStep, OdeSystem

_EPSILON = float(np.finfo(float).eps)
_MOST_ITERATIONS = 6
_ROOT = np.sqrt(6)
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_ERROR = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3
_POWERS = np.arange(1, 4)
_INTERPOLATION = np.linalg.inv(_NODES[:, None] ** _POWERS)


def _eigensystem() -> tuple[Any, Any, Any]:
    """The inverse matrix's real and one complex eigenvalue, and maps to and from their basis."""
    differentiation = _POWERS * _NODES[:, None] ** (_POWERS - 1) @ _INTERPOLATION
    values, vectors = np.linalg.eig(differentiation)
    vectors, kept = vectors / vectors[-1], np.argsort(values.imag)[[1, 0]]
    return values[kept], np.linalg.inv(vectors)[kept] * [[1], [2]], vectors[:, kept]


_EIGENVALUES, _TO_BASIS, _FROM_BASIS = _eigensystem()


class _RadauMemory(NamedTuple):
    jacobian: Any
    is_wanted: Any  # Whether this try is to compute the Jacobian.
    is_fresh: Any  # Whether it was computed at the present state.
    inverses: Any
    inverted_for: Any  # The step size.
    polynomial: Any  # This and the rest are of the latest accepted step.
    h: Any
    error: Any


class _NewtonState(NamedTuple):
    is_going: Any
    has_converged: Any
    count: Any
    stages: Any  # Each as a change from the step's start.
    change: Any
    rate: Any


class RadauMethod:
    """The stiff method. It takes its Jacobians from finite differences."""

    error_order = degree = 3

    def memory(self, system: OdeSystem, slope: Value) -> _RadauMemory:
        if slope.dtype.kind == "c":
            raise unsupported("a stiff ODE's derivative by complex values", "Pass their two parts.")
        square = system.width, system.width
        jacobian, inverses = filled(square, 0, slope.dtype), filled((2, *square), 0, complex)
        polynomial = zeros(ArrayType((3, *slope.shape), slope.dtype))
        return _RadauMemory(
            jacobian, flag(True), flag(True), inverses, number(0), polynomial, number(1), number(0)
        )

    def attempt(
        self, system: OdeSystem, t: Any, y: Any, h: Any, is_retry: Any, memory: Values
    ) -> Attempt:
        old = _RadauMemory(*memory)
        (jacobian,) = branch(
            old.is_wanted, lambda: [_jacobian(system, t, y, h)], lambda: [old.jacobian]
        )
        inverts = old.is_wanted | (abs(h - old.inverted_for) > 1e-6 * abs(h))
        inverses, inverted_for = branch(
            inverts, lambda: [_inverses(jacobian, h), h], lambda: [old.inverses, old.inverted_for]
        )
        fractions = 1 + h / old.h * _NODES[:, None]
        before = OdeStep(0.0, 0.0, 1.0, None, old.polynomial)
        guess = before(fractions) - np.sum(old.polynomial, axis=0)
        newton = _collocation(system, t, y, h, guess, inverses)
        y_next = y + newton.stages[-1]
        error, tests = _error(system, t, y, h, newton, inverses, is_retry)

        is_accepted, is_fresh = newton.has_converged & (error <= 1), old.is_wanted | old.is_fresh
        trend = np.where(old.error > 0, abs(h / old.h) * np.sqrt(np.sqrt(old.error / error)), 1.0)
        most = 2 * _MOST_ITERATIONS
        safety = 0.9 * (most + 1) / (most + np.maximum(newton.count - system.order, 1))
        factor = safety * np.minimum(trend, 1) / np.sqrt(np.sqrt(error))
        is_slow = (newton.count > 2 + system.order) & (newton.rate > 1e-3)
        growth = np.where(~is_slow & (factor < 1.2), 1.0, np.minimum(factor, 10))
        cut = np.where(newton.has_converged, np.fmax(factor, 0.2), np.where(is_fresh, 0.5, 1.0))
        polynomial = combined(_INTERPOLATION, newton.stages)
        latest = zip((polynomial, h, error), old[-3:], strict=True)
        is_wanted = np.where(is_accepted, is_slow, ~newton.has_converged & ~is_fresh)
        kept = [jacobian, is_wanted, is_fresh & ~is_accepted, inverses, inverted_for]
        kept += [np.where(is_accepted, new, stale) for new, stale in latest]
        work = np.stack([3 * newton.count + tests, 1 * old.is_wanted, 2 * inverts])
        factor = np.where(is_accepted, growth, cut)
        return Attempt(is_accepted, y_next, factor, lambda: polynomial, kept, work)


def _jacobian(system: OdeSystem, t: Any, y: Any, h: Any) -> Any:
    """That of the first block. Each difference is large enough to show above rounding."""
    width, scale = system.width, system.scale(y)

    def column(counter: Values, carried: Any) -> Any:
        base, steps, columns = carried
        place = counter[0] - 1  # At first it moves no element.
        moved = np.where(positions(y.shape, 0) == place, y + steps, y)
        slope = system.slope(t, moved)[:width]
        base = np.where(place < 0, slope, base)
        noise = 1000 * _EPSILON * abs(h) * index(width) * np.max(abs(base) / scale[:width])
        size = np.maximum(np.sqrt(_EPSILON) * np.maximum(abs(y), system.atol), noise * scale)
        found: Any = (slope - base) / np.sum(moved - y)
        found = np.where(np.isfinite(found), found, 0)
        return [base, np.where(y.real < 0, -size, size), set_row(columns, place, found)]

    blank = [zeros(y[:width].type), zeros(scale.type), filled((width, width), 0, y.dtype)]
    return loop([index(width + 1)], blank, column)[2].T


def _inverses(jacobian: Any, h: Any) -> Value:
    shape = 2, *jacobian.shape
    identity: Any = (positions(shape, 1) == positions(shape, 2)) * (1 + 0j)
    return lapack.solve((_EIGENVALUES / h)[:, None, None] * identity - jacobian, identity)


def _solved(system: OdeSystem, inverse: Any, shift: Any, right: Any) -> Any:
    """``right`` divided by ``shift - jacobian``, given the ``inverse`` of that for one block."""
    length = system.blocks * system.width
    blocks = right[:length].reshape((system.blocks, system.width))
    solved = (blocks @ inverse.T).ravel()
    return solved if length == right.shape[0] else np.concatenate([solved, right[length:] / shift])


def _collocation(
    system: OdeSystem, t: Any, y: Any, h: Any, guess: Any, inverses: Any
) -> _NewtonState:
    """Iterate on the stages. Each order of derivative may lag by one iteration."""
    rtol, scale, shifts = np.min(system.rtol), system.scale(y), _EIGENVALUES / h
    tolerance = np.maximum(10 * _EPSILON / rtol, np.minimum(0.03, np.sqrt(rtol)))
    most = _MOST_ITERATIONS + system.order

    def iterate(_: Values, carried: Values) -> _NewtonState:
        now = _NewtonState(*carried)
        slopes = one_by_one(system.slope, t + h * as_value(_NODES), y + now.stages)
        residuals = combined(_TO_BASIS, slopes) - shifts[:, None] * combined(_TO_BASIS, now.stages)
        real = _solved(system, inverses[0].real, shifts[0].real, residuals[0].real)
        paired = _solved(system, inverses[1], shifts[1], residuals[1])
        change = system.norm(np.stack([real, paired.real, paired.imag]) / scale)
        rate, is_rated = change / now.change, now.count > system.order
        is_hopeless = (rate >= 1) | (rate ** (most - now.count) / (1 - rate) * change > tolerance)
        is_near = is_rated & ~is_hopeless & (rate / (1 - rate) * change < tolerance)
        has_converged = is_near | (change < 1e-6 * tolerance)
        is_over = has_converged | (is_rated & is_hopeless) | ~np.isfinite(change)
        update = _FROM_BASIS[:, :1].real * real + (_FROM_BASIS[:, 1:] * paired).real
        is_going = ~is_over & (now.count + 1 < most)
        return _NewtonState(
            is_going, has_converged, now.count + 1, now.stages + update, change, rate
        )

    start = _NewtonState(flag(True), flag(False), index(0), guess, number(1), number(0))
    return _NewtonState(*loop([], start, iterate))


def _error(
    system: OdeSystem, t: Any, y: Any, h: Any, newton: _NewtonState, inverses: Any, is_retry: Any
) -> Values:
    """The norm of the error, and how many slopes it took. A retry that fails is filtered twice."""
    defect, scale = combined(_ERROR, newton.stages) / h, system.scale(y, y + newton.stages[-1])

    def estimate(_: Values, carried: Any) -> Any:
        count, right = carried[3], system.slope(t, y + carried[1]) + defect
        error = _solved(system, inverses[0].real, _EIGENVALUES[0].real / h, right)
        norm = system.norm(error / scale)
        return [is_retry & (norm > 1) & (count == 0), error, norm, count + 1]

    return loop([], [newton.has_converged, zeros(y.type), number(1), index(0)], estimate)[2:]
