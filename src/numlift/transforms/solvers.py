"""What the overloads of solvers are built from: a function captured once, and a masked loop."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from numlift import capture, ops
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.capture.context.scope import current_scope
from numlift.capture.control.handlers import is_caught
from numlift.capture.control.places import Snapshot
from numlift.capture.control.speculative import SpeculativeTrace
from numlift.capture.plain import lift, mapped
from numlift.capture.signals import needs_python, refusal
from numlift.capture.wrapper import Wrapper
from numlift.ir import Equation, Program, current_builder
from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.matching import respell
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop
from numlift.passes.autodiff.scalars import held
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import inline
from numlift.transforms.functions import awaited_orders, differentiating


def needed_orders() -> int:
    """How many derivatives a solution needs. A custom rule has used one that its body may need."""
    return awaited_orders() + (trace_context.custom_rule is not None)


def leave_to_python(why: str, remedy: str) -> BaseException:
    """What to raise for a call that cannot be compiled. Under ``jit``, plain Python takes over."""
    needs_python(why)
    return refusal(why, remedy)


@contextlib.contextmanager
def outside_try() -> Iterator[None]:
    """Leave checks as they are. They meet the enclosing handlers where they are emitted again."""
    session = current_scope().session
    handlers, session.handlers = session.handlers, []
    try:
        yield
    finally:
        session.handlers = handlers


def solver_function(
    function: Callable[..., Any], *examples: Any, extra_orders: int = 0
) -> SolverFunction:
    """Capture a function that gives one array, once, for arguments like the ``examples``.

    If the caller will differentiate it to find a residual, that is one of its ``extra_orders``.
    """
    current_scope().session.solver_calls += 1
    inputs = list(map(capture.Input.of, examples))
    snapshot = Snapshot("a loop", [lambda: function], ())
    trace = SpeculativeTrace(snapshot)
    with differentiating(extra_orders if needed_orders() else 0), outside_try(), trace.running():
        variables = [Value(trace.scope.add_input(each.type)) for each in inputs]
        arguments = map(capture.from_value, variables, (each.kind for each in inputs))
        result = capture.to_value(trees.as_array(clone(function)(*arguments)))
        has_changed_state = bool(snapshot.changes())
    if has_changed_state or any(map(trace.is_older, trace.written)):
        raise leave_to_python(
            "a solver's function changes a variable or an array from outside it",
            "Have it compute its result in new arrays, and change nothing else",
        )
    program, captured = trace.program([result])
    return SolverFunction(program, list(map(Value, captured)))


class SolverFunction:
    """A function that a solver calls. Calling it emits its ``program``.

    That takes the arguments and then the ``parameters``: the traced values that it closes over.
    """

    def __init__(self, program: Program, parameters: Values) -> None:
        self.program, self.parameters = program, parameters
        (result,) = program.output_types
        self.shape, self.dtype = lift(result.shape), result.dtype

    def __call__(self, *arguments: Any) -> Any:
        values = map(capture.to_value, arguments)
        return capture.from_value(self.emit(self.program, [*values, *self.parameters]))

    @functools.cached_property
    def plain(self) -> Program:
        """The program, without what only derivatives need."""
        return simplify(self.program, final=True)

    def held(self, *arguments: Value) -> Value:
        """Emit its value, with no derivative by the parameters."""
        return self.emit(self.plain, [*arguments, *map(held, self.parameters)])

    @staticmethod
    def emit(program: Program, operands: Values) -> Value:
        """The result of one of its programs, for operands that may need a cast."""
        pairs = zip(operands, program.input_types, strict=True)
        return inline(program, [respell(ops.cast(x, t.dtype), t.shape) for x, t in pairs])[0]


class on_values(Wrapper):
    """Runs a function as it is written, on IR values that have no derivative.

    It gets them for its tracers and arrays, and each ``SolverFunction`` as its ``held`` method. It
    returns a tuple, whose values become tracers. It is quicker to capture than rewritten code.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        def lowered(leaf: Any) -> Any:
            if isinstance(leaf, SolverFunction):
                return leaf.held
            is_array = capture.is_tracer(leaf) or isinstance(leaf, np.ndarray | np.generic)
            return Value(held(capture.to_value(leaf)).atom) if is_array else leaf

        results = self.function(*mapped(lowered, args), **mapped(lowered, kwargs))
        return tuple(capture.from_value(ops.as_array(x)) for x in results)


def iterate(step: Callable[[Any], None], going: Any, /, **initial: Any) -> Any:
    """Repeat ``step(state)`` while any element is ``going``, and give the final state.

    The state is a namespace of IR values, with ``going`` and the ``initial`` ones, which ``step``
    assigns to. If ``going`` has axes, all of them take its shape, and an element that has stopped
    keeps its values.
    """
    going = ops.as_array(going)
    names, values = ["going", *initial], [going, *map(ops.as_array, initial.values())]
    if going.ndim:
        values = [ops.as_array(np.broadcast_to(x, going.shape)) for x in values]

    def advance(_: Values, carried: Values) -> Values:
        before = carried[2:]
        step(state := SimpleNamespace(**dict(zip(names, before, strict=True))))
        after: Any = (
            ops.cast(ops.as_array(getattr(state, name)), old.dtype)
            for name, old in zip(names, before, strict=True)
        )
        if going.ndim:
            after = map(functools.partial(np.where, before[0]), after, before)
        after = [respell(new, old.shape) for new, old in zip(after, before, strict=True)]
        equations, failure = current_builder().equations, index(-1)
        caught.extend(eq for eq in equations if is_caught(eq) and len(eq.operands) == 1)
        equations[:] = [eq for eq in equations if eq not in caught]
        for place, check in reversed(list(enumerate(caught))):
            failure = p.select(anywhere(Value(check.operands[0])), index(place), failure)
        return [anywhere(after[0]) & (failure < 0), failure, *after]

    caught: list[Equation] = []  # A check in the loop would be out of its handler's reach.
    _, failure, *final = loop([], [anywhere(going), index(-1), *values], advance)
    for place, check in enumerate(caught):
        ops.fail_where(failure == place, check.params["error"])
    return SimpleNamespace(**dict(zip(names, final, strict=True)))


def choose_all(condition: Any, if_true: Sequence[Any], if_false: Sequence[Any]) -> list[Any]:
    """``np.where`` for each pair of items."""
    return [np.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


def raise_where(failed: Any, kind: type[Exception], message: str, *details: Any) -> None:
    """Make the program raise if any element ``failed``. The message shows integer ``details``."""
    failed, *integers = (ops.as_array(capture.to_value(x)) for x in (failed, *details))
    ops.fail_where(failed, ops.Failure(kind, message), *(x.astype(np.int64) for x in integers))
