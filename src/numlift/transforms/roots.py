"""Gives a root, however it was found, the derivatives of the implicit function theorem.

A chord step ``x - inverse @ residual(x, parameters)``, with the inverse Jacobian held fixed, makes
one more order of derivatives exact. So the root varies as that many steps from it do, and only the
residual is ever differentiated. The Jacobian comes from a few Newton steps, which also show whether
the theorem applies. Where it does not, the derivatives are NaN, for ``failed_solves`` to report.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift import capture, ops
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.errors import UnsupportedError
from numlift.ir import Program
from numlift.ir.context import trace_context
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.functions.creation import eye
from numlift.ops.matching import respell
from numlift.ops.primitives.shorthand import Values, serial_numbers, stage
from numlift.ops.refusals import unsupported
from numlift.passes.autodiff import convergence, forward, jacobians
from numlift.passes.autodiff.directions import GOLDEN
from numlift.passes.autodiff.failed_solves import checked_later
from numlift.passes.autodiff.implicit import beside
from numlift.passes.autodiff.scalars import finite_or_zero, held, relaxed, rounding_of
from numlift.passes.autodiff.tangents import is_inexact, unknown_tangent, varying_variables
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import inline, is_elementwise
from numlift.transforms.solvers import SolverFunction, iterate, needed_orders, solver_function

_MOST_NEWTON_STEPS = 8
_IRREGULAR = "a solver fails, or ends on a jump, a kink, a multiple root or a singular Jacobian"
_COUPLED = ops.Failure(
    UnsupportedError,
    "the function of an elementwise solver mixes its elements, so numlift cannot differentiate "
    "the result.\n  Solve a system of equations with scipy.optimize.root.",
)


def fixed(x: Any) -> Any:
    """``x`` with no derivative, for a value that cancels out of the result."""
    return _like(held(_value(x)), x)


def varying_as(x: Any, other: Any) -> Any:
    """``x`` to the last bit, with the derivatives of ``other``."""
    own = _value(x)
    return _like(_linked(own, respell(ops.cast(_value(other), own.dtype), own.shape)), x)


def without_derivative(x: Any, name: str, *sources: Any) -> Any:
    """``x``, whose derivative by the ``sources`` is refused under ``name`` if a result needs it."""
    own = _value(x)
    varied = [value for value in map(_value, sources) if is_inexact(value.type)]
    if not (needed_orders() and varied and is_inexact(own.type)):
        return x

    def tangent(given: Values) -> Values:
        return [unknown_tangent(*given, type=own.type, cause=name)]

    rule = Rule(RuleKind.JVP, stage(tangent, [v.type for v in varied])[0], 1, len(varied))
    return _like(override.bind(held(own), *varied, rule=rule)[0], x)


def slopes_of(function: Callable[[Any], Any], x: Any) -> Any:
    """The Jacobian of ``function`` at ``x``, or its gradient, by the chain rule alone.

    Whatever differentiates it finds the singular points. With ``grad``, slow paths would nest.
    """
    staged = solver_function(function, x, extra_orders=1)
    varied = [True, *(False for _ in staged.parameters)]
    program = convergence.with_limits(staged.program, varied, later=needed_orders())
    method = jacobians.forward_jacobian if staged.shape else jacobians.reverse_jacobian
    _, ((block,),) = method(program, [_value(x), *staged.parameters], varied, [True])
    return capture.from_value(block)


def implicit_root(residual: SolverFunction, x: Any, reach: Any, elementwise: bool = False) -> Any:
    """``x``, with the derivatives of the root of ``residual`` that lies within ``reach`` of it.

    The arguments are as for ``ImplicitRoot``. If no derivative is to be taken, it costs nothing.
    """
    if not needed_orders() or not any(is_inexact(each.type) for each in residual.parameters):
        return fixed(x)
    return varying_as(x, ImplicitRoot(residual, x, reach, elementwise).root)


class ImplicitRoot:
    """The ``root`` of ``residual`` near ``start``, as a function of what ``residual`` closes over.

    The residual has the shape of ``start``. No element of the root may be further than ``reach``
    from it, so a negative one marks a failed solve. If it is ``elementwise``, each element is a
    problem of its own. ``accepts`` is a further test of the root. ``previous`` is the chord step
    before the last, with one order of derivatives fewer.
    """

    def __init__(
        self,
        residual: SolverFunction,
        start: Any,
        reach: Any,
        elementwise: bool = False,
        accepts: Callable[[Any], Any] | None = None,
    ) -> None:
        self._program = eliminate_dead_code(residual.program, effects=[p.fail_if])
        self._parameters = residual.parameters
        first = held(ops.cast(_value(start), self._program.input_types[0].dtype))
        is_proven = first.size == 1 or _acts_elementwise(self._program)
        self._is_diagonal, self._checks_diagonal = is_proven or elementwise, not is_proven
        if first.dtype.kind == "c" and not self._is_diagonal:
            raise unsupported("differentiating a complex system", "Solve for the real parts.")
        with trace_context.using(derivative_order=0):
            found = self._refined(first, held(_value(reach)))
        if accepts is not None:
            verdict = _value(clone(accepts)(capture.from_value(found.x)))
            found.is_regular &= verdict
        self._is_stationary = found.is_regular | found.is_flat
        previous = root = found.x
        with relaxed():
            inverse = ops.as_array(np.where(found.is_regular, found.inverse, np.nan))
            undefined = self._undefined_unless(found.is_regular, first.shape)
        for _ in range(needed_orders()):
            value = self._value_at(root)
            with relaxed():
                moved = root - self._product(inverse, value) + undefined
            previous, root = root, _linked(found.x, ops.cast(moved, first.dtype))
        # The Jacobian is the chain rule's, so the outer derivative must see the root's own ties.
        (root,) = beside.bind(root, self._value_at(root))
        self.root, self.previous = (
            capture.from_value(checked_later(x, _IRREGULAR)) for x in (root, previous)
        )

    def stationary(self, x: Any, other: Any) -> Any:
        """``x``, varying as ``other``, which is a stationary function's value at ``previous``.

        Its first derivatives need no inverse, and so exist on a ridge of roots too.
        """
        value = _value(other)
        is_valid = self._is_stationary if value.ndim else np.all(self._is_stationary)
        moving = value + self._undefined_unless(is_valid, value.shape)
        return varying_as(x, checked_later(moving, _IRREGULAR))

    def _value_at(self, x: Value) -> Value:
        return respell(inline(self._program, [x, *self._parameters])[0], x.shape)

    def _product(self, matrix: Value, x: Value) -> Value:
        return matrix * x if self._is_diagonal else (matrix @ x.ravel()).reshape(x.shape)

    def _undefined_unless(self, is_valid: Any, shape: Any) -> Value:
        """A term whose derivatives are 0 or NaN. At a jump, the residual's own would be 0."""
        inexact = [x for x in self._parameters if is_inexact(x.type)]
        terms = (
            np.real(x if self._is_diagonal and x.shape == shape else np.sum(x)) for x in inexact
        )
        total = functools.reduce(operator.add, terms, filled((), 0, float))
        if needed_orders() > 1:
            total = call(np.exp, total - held(finite_or_zero(total)))
        term: Any = np.where(is_valid, 0.0, np.nan) * np.where(is_valid, 0.0, total)
        return ops.as_array(term)

    def _refined(self, start: Value, reach: Value) -> Any:
        """Newton's steps, until they have shrunk and the Jacobian has settled, or leave ``reach``.

        Neither happens at a jump, at a multiple root, or where the Jacobian is singular.
        """
        rounding = rounding_of([start.type, *self._program.output_types])
        noise, drift = max(1e-6, 1e3 * rounding), max(1e-4, 1e5 * rounding)
        each: Any = (lambda flags: flags) if self._is_diagonal else np.all
        shape = start.shape if self._is_diagonal else (start.size, start.size)

        def step(s: Any) -> None:
            value, jacobian = self._linearised(s.x)
            s.inverse = 1 / jacobian if self._is_diagonal else _inverse(jacobian)
            change = self._product(s.inverse, value)
            is_first, size = s.count == 0, abs(change)
            s.first_size = np.where(is_first, size, s.first_size)
            scale = abs(s.x) if self._is_diagonal else abs(s.x) + 1e-3 * np.max(abs(s.x))
            error = self._weighted(s.inverse, 4 * rounding * abs(jacobian))
            has_shrunk = each(size <= 1e-3 * s.first_size + (noise + error) * (scale + 1e-4))
            is_invertible = error <= drift
            has_settled = self._weighted(s.inverse, abs(jacobian - s.jacobian)) <= drift
            s.is_regular = ~is_first & is_invertible & has_settled & has_shrunk
            is_root = each(abs(value) <= 1e-4 * self._product(abs(jacobian), 1 + abs(s.x)))
            s.is_flat = is_first & ~is_invertible & is_root
            is_near = each(abs(s.x - change - start) <= reach)
            s.count, s.jacobian = s.count + 1, jacobian
            s.going = ~s.is_regular & is_invertible & is_near & (s.count < _MOST_NEWTON_STEPS)
            s.x = np.where(s.going, s.x - change, s.x)

        blank = filled(shape, 0, start.dtype)
        going = each((reach >= 0) & filled(start.shape, True, bool))
        state = {"jacobian": blank, "inverse": blank, "first_size": abs(start), "count": 0}
        return iterate(step, going, x=start, is_regular=False, is_flat=False, **state)

    def _weighted(self, inverse: Value, error: Value) -> Any:
        """The relative size of an error in the Jacobian, in any units for its rows and columns."""
        return abs(inverse) * error if self._is_diagonal else np.sum(abs(inverse).T * error)

    def _linearised(self, x: Value) -> tuple[Value, Value]:
        """The residual and its Jacobian, or only the diagonal of that."""
        varied = [True, *(False for _ in self._parameters)]
        program = convergence.with_limits(self._program, varied)
        operands = [x, *map(held, self._parameters)]
        if not self._is_diagonal:
            (value,), ((matrix,),) = jacobians.forward_jacobian(program, operands, varied, [True])
            return respell(value, x.shape), matrix.reshape((x.size, x.size))
        pushed = forward.jvp(program, varied)

        def along(direction: Any) -> Values:
            given = [*operands, ops.cast(direction, x.dtype)]
            return [respell(each, x.shape) for each in inline(pushed, given)]

        value, diagonal = along(filled(x.shape, 1, x.dtype))
        if self._checks_diagonal:
            generic = 1 + np.remainder(serial_numbers(x.shape) * GOLDEN, 1)
            generic = generic * (0.6 + 0.8j) if x.dtype.kind == "c" else generic
            gap = abs(along(generic)[1] - diagonal * generic)
            ops.fail_where(gap > rounding_of([diagonal.type]) ** 0.5 * abs(diagonal), _COUPLED)
        return value, diagonal


def inverse_or_nan(matrix: Any) -> Any:
    """Like ``np.linalg.inv``, but it never raises, and so is dropped if it is not used."""
    return capture.from_value(_inverse(_value(matrix)))


def _inverse(matrix: Value) -> Value:
    double = ops.cast(matrix, np.dtype(float))
    return p.solve(double, ops.as_array(eye(matrix.shape[0], dtype=double.dtype)))


def _acts_elementwise(program: Program) -> bool:
    """Whether each element of the real result plainly depends on only that of the first input."""
    varying = varying_variables(program, [k == 0 for k in range(len(program.inputs))])
    moved = (eq for eq in program.equations if not varying.isdisjoint(eq.results))
    is_real = program.input_types[0].dtype.kind == "f"
    return is_real and all(is_elementwise(equation.primitive) for equation in moved)


def _linked(x: Value, other: Value) -> Value:
    identity = Rule(RuleKind.JVP, stage(lambda tangents: tangents, [x.type])[0], 1, 1)
    return override.bind(held(x), other, rule=identity)[0]


def _value(x: Any) -> Value:
    return ops.as_array(capture.to_value(trees.as_array(x)))


def _like(value: Value, x: Any) -> Any:
    return capture.from_value(value, capture.Input.of(x).kind)
