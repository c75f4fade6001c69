"""The Radau IIA method of order 5 for stiff problems, after Hairer and Wanner.

A simplified Newton iteration finds its three stages. In the eigenvectors of the method's matrix,
that needs one real and one complex linear system, whose factors serve for several steps.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numlift.ir import ArrayType
from numlift.ir.value import Value, filled
from numlift.ops import as_value
from numlift.ops.primitives.shorthand import Values, branch, index, loop, set_row, stage, zeros
from numlift.ops.refusals import unsupported
from numlift.passes.autodiff.scalars import flag, number
from numlift.passes.integration.problems import one_by_one, summed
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
    """The method's memory, but for the factors that follow it."""

    jacobian: Any
    is_wanted: Any  # Whether this try is to compute the Jacobian.
    is_fresh: Any  # Whether it was computed at the present state.
    factorised_for: Any  # The step size.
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
    """The stiff method."""

    error_order = degree = 3

    def memory(self, system: OdeSystem, slope: Value) -> Values:
        if slope.dtype.kind == "c":
            raise unsupported("a stiff ODE's derivative by complex values", "Pass their two parts.")
        jacobian = filled((system.layout.height(system.width), system.width), 0, slope.dtype)
        factors, _ = stage(lambda xs: _factors(system, *xs), [jacobian.type, number(1).type])
        polynomial = zeros(ArrayType((3, *slope.shape), slope.dtype))
        own = _RadauMemory(
            jacobian, flag(True), flag(True), number(0), polynomial, number(1), number(0)
        )
        return [*own, *map(zeros, factors.output_types)]

    def attempt(
        self, system: OdeSystem, t: Any, y: Any, h: Any, is_retry: Any, memory: Values
    ) -> Attempt:
        count = len(_RadauMemory._fields)
        old = _RadauMemory(*memory[:count])
        (jacobian,) = branch(
            old.is_wanted, lambda: [_jacobian(system, t, y, h)], lambda: [old.jacobian]
        )
        factorises = old.is_wanted | (abs(h - old.factorised_for) > 1e-6 * abs(h))
        factorised_for, *factors = branch(
            factorises,
            lambda: [h, *_factors(system, jacobian, h)],
            lambda: [old.factorised_for, *memory[count:]],
        )
        fractions = 1 + h / old.h * _NODES[:, None]
        before = OdeStep(0.0, 0.0, 1.0, None, old.polynomial)
        guess = before(fractions) - summed(old.polynomial, axis=0)
        newton = _collocation(system, t, y, h, guess, factors)
        y_next = y + newton.stages[-1]
        error, tests = _error(system, t, y, h, newton, factors, is_retry)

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
        kept = [jacobian, is_wanted, is_fresh & ~is_accepted, factorised_for]
        kept += [np.where(is_accepted, new, stale) for new, stale in latest]
        work = np.stack([3 * newton.count + tests, 1 * old.is_wanted, 2 * factorises])
        factor = np.where(is_accepted, growth, cut)
        return Attempt(is_accepted, y_next, factor, lambda: polynomial, [*kept, *factors], work)


def _jacobian(system: OdeSystem, t: Any, y: Any, h: Any) -> Any:
    """That of the first block, with zeros for what is not finite."""
    found = system.jacobian(t, y) if system.jacobian else _by_differences(system, t, y, h)
    return np.where(np.isfinite(found), found, 0)


def _by_differences(system: OdeSystem, t: Any, y: Any, h: Any) -> Any:
    """The Jacobian, from a slope for each group of columns. Each step shows above rounding."""
    width, layout = system.width, system.layout
    state, scale, groups = y[:width], system.scale(y)[:width], layout.groups(width)

    def group(counter: Values, carried: Any) -> Any:
        base, moved, differences = carried
        place = counter[0] - 1  # At first it moves no element.
        point: Any = np.concatenate([np.where(groups == place, moved, state), y[width:]])
        slope = system.slope(t, point)[:width]
        base = np.where(place < 0, slope, base)
        noise = 1000 * _EPSILON * abs(h) * index(width) * np.max(abs(base) / scale)
        size = np.sqrt(_EPSILON) * np.maximum(abs(state), system.atol[:width])
        size = np.maximum(size, noise * scale)
        moved = state + np.where(state < 0, -size, size)
        return [base, moved, set_row(differences, place, slope - base)]

    height = layout.height(width)
    blank = [state, state, filled((height, width), 0, y.dtype)]
    _, moved, differences = loop([index(height + 1)], blank, group)
    return layout.from_differences(differences, moved - state)


def _shifts(h: Any) -> Any:
    return _EIGENVALUES * (1 / h)  # A complex division takes far more code.


def _factors(system: OdeSystem, jacobian: Any, h: Any) -> Values:
    return system.layout.factorised(jacobian, _shifts(h))


def _solved(system: OdeSystem, factors: Values, shift: Any, right: Any) -> Any:
    """``right`` divided by ``shift - jacobian``, given the ``factors`` of that for one block."""
    length = system.blocks * system.width
    blocks = right[:length].reshape((system.blocks, system.width))
    solved = system.layout.solved(factors, blocks).ravel()
    return solved if length == right.shape[0] else np.concatenate([solved, right[length:] / shift])


def _collocation(
    system: OdeSystem, t: Any, y: Any, h: Any, guess: Any, factors: Values
) -> _NewtonState:
    """Iterate on the stages. Each order of derivative may lag by one iteration."""
    rtol, scale, shifts = np.min(system.rtol), system.scale(y), _shifts(h)
    tolerance = np.maximum(10 * _EPSILON / rtol, np.minimum(0.03, np.sqrt(rtol)))
    most = _MOST_ITERATIONS + system.order

    def iterate(_: Values, carried: Values) -> _NewtonState:
        now = _NewtonState(*carried)
        slopes = one_by_one(system.slope, t + h * as_value(_NODES), y + now.stages)
        residuals = combined(_TO_BASIS, slopes) - shifts[:, None] * combined(_TO_BASIS, now.stages)
        real = _solved(system, factors, shifts[0].real, residuals[0].real)
        paired = _solved(system, factors, shifts[1], residuals[1])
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
    system: OdeSystem, t: Any, y: Any, h: Any, newton: _NewtonState, factors: Values, is_retry: Any
) -> Values:
    """The norm of the error, and how many slopes it took. A retry that fails is filtered twice."""
    defect, scale = combined(_ERROR, newton.stages) / h, system.scale(y, y + newton.stages[-1])

    def estimate(_: Values, carried: Any) -> Any:
        count, right = carried[3], system.slope(t, y + carried[1]) + defect
        error = _solved(system, factors, _EIGENVALUES[0].real / h, right)
        norm = system.norm(error / scale)
        return [is_retry & (norm > 1) & (count == 0), error, norm, count + 1]

    return loop([], [newton.has_converged, zeros(y.type), number(1), index(0)], estimate)[2:]
