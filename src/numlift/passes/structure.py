"""Helpers for passes: copying with a callback, and taking loops and conditionals apart.

A loop's operands line up with its body's inputs: the count with the index, if it is a ``for`` loop,
then the carried values, then the fixed ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from numlift.errors import InvalidProgramError
from numlift.ir import (
    Atom,
    Effect,
    Equation,
    Literal,
    Primitive,
    Program,
    Rewriter,
    Symbol,
    Var,
    current_builder,
)
from numlift.ir.rewriter import Inliner
from numlift.ir.sizes import fold, proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives import opaque
from numlift.ops.primitives.rerun import rerun
from numlift.ops.primitives.shorthand import Values, branch, index, loop

T = TypeVar("T")
Environment: TypeAlias = dict[Var, Value]
Emit: TypeAlias = Callable[[Equation, Values], Values | None]

LOOPS = (p.for_loop, p.while_loop)
CONTROL = (*LOOPS, p.cond)

_NEVER_RAISING = frozenset(
    {p.broadcast, p.transpose, p.reshape, p.concatenate, p.iota, p.size_value}
    | {*p.ELEMENTWISE, p.reduce, p.accumulate, p.dot}
    | {p.window, p.update_window, p.gather, p.scatter, opaque.wrap, opaque.unwrap, rerun}
)


def read(environment: Mapping[Var, Value], atoms: Iterable[Atom]) -> Values:
    return [Value(atom) if isinstance(atom, Literal) else environment[atom] for atom in atoms]


def inline(program: Program, arguments: Iterable[Value]) -> Values:
    """Emit ``program``. The symbols that it defines are renamed, so it can be inlined twice."""
    values = [Value(argument.atom) for argument in arguments]
    current_builder()  # Explains, if there is none, that the arguments have escaped.
    inliner = Inliner(program, [value.shape for value in values])
    for var, value in zip(program.inputs, values, strict=True):
        if inliner.type(var.type) != value.type:
            raise InvalidProgramError(f"the program takes {var.type}, but got {value.type}")
    return inliner.inline(program, values)


def repeat(equation: Equation, operands: Iterable[Value]) -> Values:
    """Emit ``equation`` again, on other operands of the same types."""
    atoms = [operand.atom for operand in operands]
    return list(map(Value, current_builder().emit(equation.primitive, atoms, equation.params)))


class _Replacing(Rewriter):
    """A rewriter from a function, which gives None for the equations that it keeps."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def equation(self, equation: Equation, operands: Values) -> Values:
        if (results := self._emit(equation, operands)) is not None:
            return results
        if equation.primitive in CONTROL:
            return inline_control(self, equation, operands)
        return super().equation(equation, operands)


def emit_each(program: Program, arguments: Iterable[Value], emit: Emit) -> Environment:
    """Emit ``emit(equation, operands)`` for each equation, and return every variable's value."""
    return _Replacing(emit).run(program.equations, zip(program.inputs, arguments, strict=True))


def emit_outputs(program: Program, arguments: Iterable[Value], emit: Emit) -> Values:
    """Like ``emit_each``, but it returns only the outputs.

    Where ``emit`` gives None the equation is kept, and ``emit`` sees those nested in it.
    """
    return _Replacing(emit).inline(program, arguments)


def restaged(program: Program, emit: Emit) -> Program:
    """Like ``emit_outputs``, but it returns a new program."""
    return _Replacing(emit).rewrite(program)


def inline_control(rewriter: Rewriter, equation: Equation, operands: Values) -> Values:
    """Emit a loop or conditional whose rewritten bodies may use values of the enclosing program."""
    return with_state(equation, operands, [], lambda body, xs, _: rewriter.inline(body, xs))[0]


def sizes_as_integers() -> Emit:
    """An ``emit`` that turns the sizes that a program defines into integers, which can be batched.

    It serves a program in which they shape no array, and gives None for other equations.
    """
    values: dict[Symbol, Value] = {}

    def value_of(symbol: Symbol) -> Value:
        return values[symbol] if symbol in values else index(symbol.size)

    def emit(equation: Equation, operands: Values) -> Values | None:
        if equation.defines is not None:
            values[equation.defines] = operands[0]
            return []
        if equation.primitive is p.size_value and not equation.free_symbols.isdisjoint(values):
            return [fold(equation.params["size"], value_of, excess=lambda x: np.maximum(x, 0))]
        return None

    return emit


def unused_results(program: Program) -> set[Var]:
    """The results that nothing reads, at any depth."""
    return program.unused.union(*(each.unused for eq in program.walk() for each in eq.programs))


def loop_parts(equation: Equation, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """Split whatever lines up with a loop's operands into count, carried and fixed."""
    first = int(equation.primitive is p.for_loop)
    last = first + len(equation.results)
    return list(items[:first]), list(items[first:last]), list(items[last:])


def branches(equation: Equation) -> tuple[Program, Program]:
    return equation.params["if_true"], equation.params["if_false"]


def with_state(
    equation: Equation,
    operands: Values,
    state: Values,
    run: Callable[[Program, Values, Values], Values],
) -> tuple[Values, Values]:
    """Emit a loop or conditional that also carries ``state``; give its results and final state.

    ``run(program, arguments, state)`` emits a nested program, giving its outputs then the state.
    """
    count = len(equation.results)
    if equation.primitive is p.cond:
        if_true, if_false = branches(equation)
        results = branch(
            operands[0],
            lambda: run(if_true, operands[1:], state),
            lambda: run(if_false, operands[1:], state),
        )
    else:
        bound, initial, fixed = loop_parts(equation, operands)

        def step(counter: Values, carried: Values) -> Values:
            arguments = [*counter, *carried[:count], *fixed]
            return run(equation.params["body"], arguments, carried[count:])

        results = loop(bound, [*initial, *state], step)
    return results[:count], results[count:]


def function_of(equation: Equation | None) -> np.ufunc | None:
    """The NumPy ufunc that an equation applies, if it is one."""
    primitive = equation and equation.primitive
    return primitive.function if isinstance(primitive, p.Ufunc) else None


def is_elementwise(primitive: Primitive) -> bool:
    return isinstance(primitive, p.Ufunc | p.Pointwise) or primitive in p.ELEMENTWISE


def never_raises(primitive: object, operands: Sequence[Atom]) -> bool:
    """Whether it is safe to run this operation where the user's program would not have."""
    if isinstance(primitive, p.Ufunc):
        return primitive.function is not np.power or operands[0].type.dtype.kind != "i"
    return primitive in _NEVER_RAISING or isinstance(primitive, p.Pointwise)


def may_not_fit(primitive: object, operands: Sequence[Atom], params: Mapping[str, Any]) -> bool:
    """Whether it is a window that only the code around it shows to be no larger than its array."""
    if primitive not in (p.window, p.update_window):
        return False
    shape = params["shape"] if primitive is p.window else operands[1].type.shape
    geometry = zip(shape, params["steps"], operands[0].type.shape, strict=True)
    return not all(proves_at_least(extent - 1, (n - 1) * abs(step)) for n, step, extent in geometry)


def has_side_effect(equation: Equation) -> bool:
    """Whether it, or anything nested in it, has an effect other than raising an error."""
    if equation.primitive.has_effect:
        return equation.primitive.effect is not Effect.RAISES
    nested = (inner for program in equation.programs for inner in program.equations)
    return equation.has_effect and any(map(has_side_effect, nested))


def updated_operands(cond: Equation, place: int) -> list[int]:
    """The operands that a result comes from. The ``else`` side leads, as it often does nothing."""
    branches = cond.params["if_false"], cond.params["if_true"]
    found = (updated_input(branch, branch.outputs[place]) for branch in branches)
    return [origin + 1 for origin in found if origin is not None]


def updated_input(program: Program, atom: Atom) -> int | None:
    """The input that an array comes from by updates alone, and so could share memory with."""
    for equation in reversed(program.equations):
        if atom not in equation.results:
            continue
        place, primitive = equation.results.index(atom), equation.primitive
        if primitive is p.cond:
            operand = next(iter(updated_operands(equation, place)), None)
        elif primitive in (p.update_window, p.scatter, p.while_loop):
            operand = place
        else:
            operand = place + 1 if primitive is p.for_loop else None
        if operand is None or equation.operands.count(equation.operands[operand]) > 1:
            return None  # An array that is also read as it was must be copied.
        atom = equation.operands[operand]
    return program.inputs.index(atom) if atom in program.inputs else None
