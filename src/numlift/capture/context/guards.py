"""Specialisation: Python gets a traced value's concrete value, and the program guards on it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.scope import Scope, active_scope, current_scope
from numlift.capture.signals import GuardFailed, SizeMissed, refusal
from numlift.errors import UndecidableSizeError
from numlift.ir import Dim, Literal, Shape, Size, Var, user_line
from numlift.ir.sizes import proves_at_least, substitute, symbols_in
from numlift.ir.value import Value
from numlift.ops.matching import respell

MOST_DECISIONS = 200
_MOST_SIZE_TESTS = 32  # More suggest a loop or a recursion, which no other size would repeat.


def raise_if(failed: Any, kind: Callable[..., BaseException], *arguments: Any) -> None:
    """Make the program raise ``kind(*arguments)`` here if any element of ``failed`` is true."""
    ops.fail_where(ops.as_value(failed), functools.partial(kind, *arguments))


def settled(value: Value) -> Any:
    """The Python number that a scalar is already sure to be, or None."""
    if isinstance(value.atom, Literal):
        return value.atom.value.item()
    scope = active_scope()
    return scope.lookup(value.atom) if scope else None


def settled_size(size: Size) -> Size:
    """``size`` without the symbols that guards have fixed."""
    scope = active_scope()
    if not isinstance(size, Dim) or scope is None:
        return size
    fixed = {symbol: scope.lookup(symbol) for symbol in symbols_in(size)}
    result: Size = substitute(size, {k: v for k, v in fixed.items() if v is not None})
    return result


def can_specialise(value: Value) -> bool:
    return current_scope().session.evaluator.has(value.atom)


def prefers_guard(value: Value) -> bool:
    """Whether to specialise on a value, where the program could also take it as it comes."""
    scope = current_scope()
    evaluator, atom = scope.session.evaluator, value.atom
    if evaluator.is_slow(atom):
        return False
    return evaluator.is_constant(atom) or (scope.guards and evaluator.has(atom))


def specialise(value: Value, use: str) -> Any:
    """The concrete value of an integer or boolean scalar, with a guard that it stays so."""
    if (number := settled(value)) is not None:
        return number
    scope = current_scope()
    evaluator = scope.session.evaluator
    scope.local(value.atom)
    if not evaluator.has(value.atom):
        raise refusal(
            f"{use} needs a value that is known only at run time: it varies within a loop or "
            "a vmap, or there are no arguments to capture with",
            "Use array indexing or np.where there, or compute the value from static arguments",
        )
    tests_size = value.dtype == bool and evaluator.follows_dynamic_dims(value.atom)
    tests_size = tests_size and scope.session.size_tests < _MOST_SIZE_TESTS
    number = (evaluator.for_guard if tests_size else evaluator.evaluate)(value.atom).item()
    assert isinstance(value.atom, Var)
    scope = _outside_loops(scope, value.atom)
    if tests_size:
        scope.session.size_tests += 1
        with scope.resumed():
            raise_if(value != number, SizeMissed, user_line())
    elif not evaluator.is_constant(value.atom):
        scope.session.decisions += 1
        if scope.session.decisions > MOST_DECISIONS and not scope.eager:
            raise refusal(
                f"Python needs over {MOST_DECISIONS} traced values to find its way, as in a loop "
                "that sometimes appends, and new arguments would seldom take the same way",
                "Fill an array that was made beforehand, or compile only the body of the loop",
            )
        with scope.resumed():
            raise_if(value != number, GuardFailed, user_line())
        scope.session.guarded = True
    scope.facts[value.atom] = number
    return number


def _outside_loops(scope: Scope, var: Var) -> Scope:
    """The outermost scope that has ``var``, where one check serves all the loops' iterations."""
    while scope.construct and scope.outer and scope.scope != var.scope:
        scope = scope.outer
    return scope


def settle_size_test(test: Value) -> bool | Value:
    """A bool, behind a guard, if only dynamic dimensions decide the test."""
    is_of_sizes = current_scope().session.evaluator.follows_dynamic_dims(test.atom)
    return bool(specialise(test, "this test")) if is_of_sizes else test


def specialise_elements(value: Value) -> Any:
    """The elements of a value that an operation wants as a constant, or None."""
    scope = current_scope()
    evaluator = scope.session.evaluator
    if evaluator.is_constant(value.atom):
        return evaluator.evaluate(value.atom)
    if value.dtype.kind in "fc" or value.type.free_symbols or not evaluator.has(value.atom):
        return None
    if not value.ndim:
        return specialise(value, "an argument")
    elements = evaluator.evaluate(value.atom)
    assert isinstance(value.atom, Var)
    if not scope.lookup(key := (specialise_elements, value.atom)):
        with (outer := _outside_loops(scope, value.atom)).resumed():
            raise_if(value != elements, GuardFailed, user_line())
        outer.facts[key] = scope.session.guarded = True
    return elements


def specialise_size(size: Size, use: str) -> int:
    scope = current_scope()
    for symbol in symbols_in(settled_size(size)):
        is_of_input = any(symbol in var.type.free_symbols for var in scope.outermost.inputs)
        if is_of_input and symbol not in scope.session.evaluator.sizes:
            why = f"{use} needs the value of the symbolic size {symbol}"
            raise refusal(why, "Give that axis a fixed size", UndecidableSizeError)
        scope.facts[symbol] = specialise(ops.as_value(symbol.size), use)
    fixed = settled_size(size)
    assert not isinstance(fixed, Dim)
    return fixed


def specialise_shape(value: Value, use: str) -> Value:
    """``value`` with the sizes that it has for these arguments."""
    if not value.type.free_symbols:
        return value
    shape = tuple(specialise_size(size, use) for size in value.shape)
    return respell(value, shape)


def ready_to_broadcast(operands: Sequence[Any], into: Shape = ()) -> list[Any]:
    """The operands, with 1 behind a guard for a data-dependent size that must be stretched."""
    shapes = [into, *(x.shape for x in operands if isinstance(x, Value | np.ndarray))]

    def is_stretched(size: Size, axis: int) -> bool:
        others = {shape[axis] for shape in shapes if len(shape) >= -axis} - {size, 1}
        if not (isinstance(size, Dim) and others) or proves_at_least(size, 2):
            return False
        if not (scope := current_scope()).certain:
            return False
        is_one, evaluator = ops.as_value(size) == 1, scope.session.evaluator
        if evaluator.is_constant(is_one.atom) or evaluator.is_slow(is_one.atom):
            return False
        return evaluator.has(is_one.atom) and bool(specialise(is_one, "broadcasting"))

    def ready(x: Any) -> Any:
        if not (isinstance(x, Value) and x.type.free_symbols):
            return x
        return respell(x, [1 if is_stretched(n, k) else n for k, n in enumerate(x.shape, -x.ndim)])

    return list(map(ready, operands))
