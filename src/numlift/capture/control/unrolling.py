"""The unrolling budget, which bounds the code that a whole nest of unrolled loops comes to.

Capture first unrolls each short loop, and only watches the code grow. If a loop is set to exceed
the budget, the call is captured again with the budget *enforced*: a short loop is then traced as a
loop, and unrolled if its body turns out small. So inner loops, which gain most, are served first.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Hashable, Iterable

from numlift.capture.context.scope import active_scope, current_scope
from numlift.capture.signals import EarlierFailure, Recapture
from numlift.ir import Equation, Program, Shape
from numlift.ir.source import is_own_file
from numlift.ops import primitives
from numlift.ops.primitives.memory import MARKERS

# Code size is counted in elementwise equations, a thousand of which compile in about half a second.
BUDGET = 1000
_LOOP, _WINDOW, _SCALAR = 20, 0.5, 0.1
_LEAST_SHARE = 100  # Less than this is no slower to compile than the loop that would replace it.
# An engine unrolls the short axes of an array, up to so many elements.
_SHORT_AXIS, _MOST_SCALARS = 8, 64
_FREE = (
    primitives.reshape,
    primitives.transpose,
    primitives.size_value,
    *MARKERS,
)
_UNFUSED = (
    primitives.reduce,
    primitives.accumulate,
    primitives.dot,
    primitives.concatenate,
    primitives.scatter,
    primitives.update_window,
)


def code_size(equations: Iterable[Equation]) -> float:
    """An estimate of the time to compile these equations and their nested programs."""
    return sum(map(_size_of, equations))


def _size_of(equation: Equation) -> float:
    primitive = equation.primitive
    if equation.programs:
        own = 1 if primitive is primitives.cond else _LOOP
        return own + sum(code_size(program.equations) for program in equation.programs)
    if primitive in _FREE or not equation.operands:
        return _SCALAR
    if primitive is primitives.window:
        return _WINDOW
    is_update = primitive in (primitives.update_window, primitives.scatter)
    shape = equation.operands[is_update].type.shape
    if not shape:
        return 1
    scalars = _scalars(shape)
    if primitive is primitives.dot or isinstance(primitive, primitives.Lapack):
        scalars *= 2 * _scalars(equation.operands[-1].type.shape[-1:])
    own_loop = _LOOP if primitive in _UNFUSED and is_long(shape) else 1
    return own_loop + _SCALAR * (scalars - 1)


def _scalars(shape: Shape) -> int:
    short = (n for n in shape if isinstance(n, int) and n <= _SHORT_AXIS)
    return min(math.prod(short), _MOST_SCALARS)


def is_long(shape: Shape) -> bool:
    """Whether work on an array of this shape takes a loop."""
    return math.prod(shape) != _scalars(shape)


def share() -> float:
    """What is left for a loop here, which the loops that cannot be rolled repeat."""
    session = current_scope().session
    traces = 2 if session.budget.is_enforced else 1  # The loops around it then trace it repeatedly.
    return max(BUDGET / traces / session.copies, _LEAST_SHARE)


def allows(count: int, body: Program) -> bool:
    """Whether a short loop may be unrolled. Copies of the loops in its body would not fuse."""
    if any(x.primitive is primitives.host_call for x in body.walk()):
        return True  # With a constant index, the call may be made during capture.
    has_loop = any(x.primitive in (primitives.for_loop, primitives.while_loop) for x in body.walk())
    return (count - 1) * code_size(body.equations) <= (_LEAST_SHARE if has_loop else share())


def is_enforced() -> bool:
    scope = active_scope()
    return scope is not None and not scope.eager and scope.session.budget.is_enforced


def call_site() -> Hashable:
    """The running lines, which tell one loop from another, and from its use by another caller."""
    lines = ((frame.f_code, line) for frame, line in traceback.walk_stack(None))
    return tuple((code, line) for code, line in lines if not is_own_file(code.co_filename))


class UnrolledCode:
    """Measures the iterations of one loop, as they are unrolled."""

    def __init__(self) -> None:
        self._scope = current_scope()
        self._measured, self._size = len(self._scope.equations), 0.0
        self._share = share()

    def overflows(self, done: int, left: int) -> bool:
        """Whether ``left`` more iterations like those ``done`` would exceed the budget.

        Unless the budget is enforced already, that ends the capture.
        """
        equations, budget = self._scope.equations, self._scope.session.budget
        if not budget.applies or self._scope.eager or not done:
            return False
        self._size += code_size(equations[self._measured :])
        self._measured = len(equations)
        if self._size / done * (done + left - 1) <= self._share:
            return False
        if not budget.is_enforced:
            budget.is_exceeded = True
            raise EarlierFailure(Recapture(None))
        return True
