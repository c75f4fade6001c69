"""When a loop that could be rolled is better unrolled, judging by its captured body."""

from __future__ import annotations

import collections
import contextlib
import itertools
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

import numpy as np

from numlift._records import dataclass
from numlift.capture.context.scope import active_scope, current_scope
from numlift.capture.control import unrolling
from numlift.errors import IntegerRangeError
from numlift.ir import (
    ArrayType,
    Atom,
    Equation,
    Interpreter,
    Literal,
    Primitive,
    Program,
    Var,
    user_line,
)
from numlift.ir.context import trace_context
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.comparisons import decides_by_floats
from numlift.ops.emit import recent_equations
from numlift.ops.primitives import fail_if, for_loop, host_call, scatter, while_loop
from numlift.ops.primitives.memory import MARKERS

_CONSTANT_ITERATIONS = 20_000
_FUSED_ITERATIONS = 64
_EXACT_ITERATIONS = 1000
_GUESSED_ITERATIONS = 100
_DEEP, _RECENT = 8, 20
_LOOSEST = 1e-2
_NORMS = tuple(map(primitives.ufunc, (np.absolute, np.fabs, np.sqrt, np.hypot, np.square)))
_SHORT_AXIS, _SHORT_PRODUCT = 32, 8
_MIXING = (primitives.reduce, primitives.dot, primitives.concatenate, primitives.window)
_MOVING = (
    primitives.window,
    primitives.update_window,
    primitives.reshape,
    primitives.transpose,
    primitives.size_value,
    *MARKERS,
)


@dataclass(frozen=True)
class Unrolled:
    """A loop that could not be rolled. Its last guard ended it, if it ``ends_on_a_test``."""

    equations: Sequence[Equation]
    ends_on_a_test: bool


@dataclass(frozen=True)
class _Solvers:
    test: Callable[[Equation], bool]
    unrolled: dict[Hashable, Unrolled]


@contextlib.contextmanager
def rolling_solvers(test: Callable[[Equation], bool]) -> Iterator[Collection[Unrolled]]:
    """Keep each loop whose equation passes ``test``, however short it is and even without ``jit``.

    Differentiation has to see a loop that converges as a loop. The result collects each
    loop or recursion that might have passed, but cannot be rolled.
    """
    solvers = _Solvers(test, {})
    with trace_context.using(solvers=solvers):
        yield solvers.unrolled.values()


def seeks_solvers() -> bool:
    return trace_context.solvers is not None


@contextlib.contextmanager
def unguarded(is_wanted: bool = True) -> Iterator[None]:
    """Within ``rolling_solvers``, make branches conditionals: a guard could hide a loop."""
    if not (is_wanted and seeks_solvers() and (scope := active_scope())):
        yield
        return
    guards, scope.guards = scope.guards, False
    try:
        yield
    finally:
        scope.guards = guards


def note_unrolled(start: int, ends_on_a_test: bool) -> None:
    """Tell ``rolling_solvers`` that the equations from ``start`` on are those of a loop."""
    if (solvers := trace_context.solvers) is not None:
        solvers.unrolled[object()] = Unrolled(current_scope().equations[start:], ends_on_a_test)


def note_recursion() -> None:
    """After a guard, tell ``rolling_solvers`` if the user's function is deep inside itself."""
    solvers, scope = trace_context.solvers, current_scope()
    if solvers is None or scope.session.decisions < _DEEP or (line := user_line()) is None:
        return
    frames = (frame for frame, _ in traceback.walk_stack(None))
    places = (frame.f_lineno for frame in frames if frame.f_code.co_filename == line.file)
    if max(collections.Counter(places).values()) >= _DEEP:
        solvers.unrolled[scope] = Unrolled(scope.equations, ends_on_a_test=False)


def may_test_tolerance(flag: Value) -> bool:
    """Whether a flag has just been computed from an absolute value or a Euclidean norm."""
    behind: set[Atom] = {flag.atom}
    for equation in itertools.islice(recent_equations(), _RECENT if seeks_solvers() else 0):
        if not behind.isdisjoint(equation.results):
            if equation.primitive in _NORMS:
                return True
            behind.update(equation.operands)
    return False


def compares_with_tolerance(equation: Equation) -> bool:
    """Whether it compares floats, of which one is a small constant."""
    return decides_by_floats(equation) and any(
        isinstance(x, Literal) and x.is_uniform and 0 < abs(x.value) <= _LOOSEST
        for x in equation.operands
    )


def may_mask_updates(equations: Sequence[Equation]) -> bool:
    """Whether these equations of one iteration may test a tolerance, constant or traced."""
    traced = (x for x in equations if not any(isinstance(atom, Literal) for atom in x.operands))
    may_be_traced = has_norm(equations) and any(map(decides_by_floats, traced))
    return may_be_traced or any(map(compares_with_tolerance, equations))


def has_norm(equations: Sequence[Equation]) -> bool:
    return any(equation.primitive in _NORMS for equation in equations)


def is_tolerance_test(flag: Value) -> bool:
    """Whether a flag has just been computed from a comparison with a small constant."""
    behind: set[Atom] = {flag.atom}
    for equation in itertools.islice(recent_equations(), _RECENT):
        if not behind.isdisjoint(equation.results):
            if compares_with_tolerance(equation):
                return True
            behind.update(x for x in equation.operands if x.type.dtype == bool)
    return False


def repeats_a_count(value: Value) -> bool:
    """Whether a loop's length, or its test of integers, comes from the result of a rolled loop.

    A loop that is undone afterwards, as in scaling and squaring, has no limit to differentiate.
    """
    if not seeks_solvers() or not current_scope().session.evaluator.is_slow(value.atom):
        return False
    makers = (x for x in itertools.islice(recent_equations(), _RECENT) if value.atom in x.results)
    return value.dtype != bool or any(x.operands[0].type.dtype.kind == "i" for x in makers)


def is_solver(primitive: Primitive, operands: Sequence[Value], body: Program) -> bool:
    """Whether ``rolling_solvers`` asks for this loop to be kept."""
    solvers, atoms = trace_context.solvers, tuple(x.atom for x in operands)
    results = tuple(map(Var, body.output_types))
    loop = Equation(primitive, atoms, results, {"body": body})
    return solvers is not None and solvers.test(loop)


def is_quick_constant(count: int, body: Program, operands: Sequence[Value]) -> bool:
    """Nothing traced comes in, so plain Python can run it and keep the results as constants."""
    evaluator = current_scope().session.evaluator
    return (
        count * _iterations(body) < _CONSTANT_ITERATIONS
        and not body.free_symbols
        and all(evaluator.is_constant(x.atom) for x in operands)
        and not any(evaluator.follows_dynamic_dims(x.atom) for x in operands)
        and not any(map(_is_left_to_the_program, body.walk()))
    )


def _is_left_to_the_program(equation: Equation) -> bool:
    return equation.primitive is host_call or isinstance(equation.primitive, primitives.Pointwise)


def _iterations(body: Program) -> int:
    """About how many iterations the loops in a body make, itself included."""
    total = 1
    for equation in body.equations:
        repeats = _GUESSED_ITERATIONS if equation.primitive in (for_loop, while_loop) else 1
        if equation.primitive is for_loop and isinstance(count := equation.operands[0], Literal):
            repeats = int(count.value)
        total += repeats * sum(map(_iterations, equation.programs))
    return total


def fuses_unrolled(count: int, body: Program, in_place: Collection[ArrayType]) -> bool:
    """Whether a short loop over arrays, or under ``vmap``, would fuse if it were unrolled.

    Arrays of the types ``in_place`` are written where they are, which takes a kernel each time.
    """
    scope = current_scope()
    work = [equation for equation in body.walk() if equation.primitive not in _MOVING]
    is_small = count <= _FUSED_ITERATIONS and (
        count * unrolling.code_size(body.equations) <= unrolling.share()
    )
    if not is_small or any(equation.programs or equation.primitive is scatter for equation in work):
        return False
    updates = (x.operands[:2] for x in body.equations if x.primitive is primitives.update_window)
    if any(whole.type in in_place and part.type.size != 1 for whole, part in updates):
        return False
    if _mixes_what_it_carries(body):
        return False
    is_batched = any(value is None for each in scope.chain() for _, value in each.arguments)
    sizes = (var.type.size for equation in work for var in equation.results)
    return is_batched or any(isinstance(size, int) and size > 1 for size in sizes)


def _mixes_what_it_carries(body: Program) -> bool:
    """Whether each iteration needs all of a long array from the last, so that none can fuse."""
    carried: set[Atom] = {var for var in body.inputs[1 : 1 + len(body.outputs)] if var.type.ndim}
    mixed: set[Atom] = set()
    for equation in body.equations:
        sources = [atom for atom in equation.operands if atom in carried]
        if sources:
            carried.update(equation.results)
            is_mixing = equation.primitive in _MIXING and _mixes(equation, sources)
            if is_mixing or not mixed.isdisjoint(sources):
                mixed.update(equation.results)
    return any(atom in mixed and atom.type.ndim for atom in body.outputs)


def _mixes(equation: Equation, sources: Sequence[Atom]) -> bool:
    """Whether a long axis of ``sources`` is summed in a product, or is gone from the result."""
    short = _SHORT_PRODUCT if equation.primitive is primitives.dot else _SHORT_AXIS
    extents = {n for x in sources for n in x.type.shape if not proves_at_least(short, n)}
    after = equation.results[0].type.shape
    shapes = [atom.type.shape for atom in equation.operands]
    return any(shape.count(n) > after.count(n) for n in extents for shape in shapes)


def outgrows_64_bits(count: int, body: Program, operands: Sequence[Value]) -> bool:
    """Whether a Python integer that does not depend on the data overflows, as a factorial does.

    ``operands`` are those of a body that takes only the number of the iteration before them.
    """
    if count > _EXACT_ITERATIONS or not any(map(_checks_overflow, body.equations)):
        return False
    state = [x.atom.value if isinstance(x.atom, Literal) else None for x in operands]
    for number in range(count):
        interpreter = Interpreter()
        values = interpreter.values
        for var, value in zip(body.inputs, [np.int64(number), *state], strict=True):
            if value is not None and not var.type.shape:
                values[var] = np.asarray(value)
        for equation in body.equations:
            is_known = all(x in values or not isinstance(x, Var) for x in equation.operands)
            is_scalar = not any(var.type.shape for var in equation.results)
            if is_known and is_scalar and equation.free_symbols <= interpreter.sizes.keys():
                if _checks_overflow(equation) and interpreter.read(equation.operands[0]).any():
                    return True
                if not equation.has_effect:
                    with np.errstate(all="ignore"):
                        interpreter.step(equation)
        results = (values.get(x) if isinstance(x, Var) else x.value for x in body.outputs)
        state[: len(body.outputs)] = results
    return False


def _checks_overflow(equation: Equation) -> bool:
    is_check = equation.primitive is fail_if
    return is_check and getattr(equation.params["error"], "func", None) is IntegerRangeError
