"""Applying a pure function to each member of a union, with no branch in the program."""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numlift.capture.context.guards import raise_if
from numlift.capture.signals import Abort, EarlierFailure, pass_on_interrupt
from numlift.capture.unions.joining import UnionTracer, flag_of, is_number, join, value_of
from numlift.errors import NumliftError, UnsupportedError
from numlift.ir import Atom, Builder, Primitive, Program, Var
from numlift.ir.value import Value
from numlift.ops.primitives import fail_if
from numlift.ops.refusals import explain


class NeedsBranch(Abort):
    """The function has an effect other than failing, or gives something other than numbers."""

    def __init__(self) -> None:
        why = "this cannot be done to a number whose type depends on a traced value"
        super().__init__(UnsupportedError(explain(why, "Give it one type on every path")))


class Case:
    """One choice of a member for each union among some operands."""

    def __init__(self, operands: Sequence[Any], choices: Mapping[int, int]) -> None:
        self._unions = {id(x): x for x in operands if type(x) is UnionTracer}
        self._choices = choices
        self.operands = [x.members[choices[id(x)]] if id(x) in choices else x for x in operands]

    def flag(self) -> Value:
        flags = (flag_of(union, self._choices[key]) for key, union in self._unions.items())
        return functools.reduce(operator.and_, map(value_of, flags))


def cases_of(operands: Sequence[Any]) -> list[Case]:
    unions = {id(x): x for x in operands if type(x) is UnionTracer}
    for union in unions.values():
        union.check_assigned()
    choices = itertools.product(*(range(len(union.members)) for union in unions.values()))
    return [Case(operands, dict(zip(unions, each, strict=True))) for each in choices]


class _Deferring(Builder):
    """Hands pure equations to the enclosing builder, and keeps the checks back."""

    def __init__(self) -> None:
        super().__init__()
        self.checks: list[tuple[Sequence[Atom], Mapping[str, Any]]] = []

    def local(self, atom: Atom) -> Atom:
        assert self.parent is not None
        return self.parent.local(atom)

    def emit(
        self, primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any]
    ) -> tuple[Var, ...]:
        assert self.parent is not None
        if primitive is fail_if and not operands[0].type.shape:
            self.checks.append((operands, params))
            return ()
        nested = (x for x in params.values() if isinstance(x, Program))
        if primitive.has_effect or "defines" in params or any(x.has_effect for x in nested):
            raise NeedsBranch
        return self.parent.emit(primitive, operands, params)


class MaskedCall:
    """A call whose arithmetic is always done, but whose errors count only where a flag holds."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        self.result: Any = None
        self.error: Exception | None = None
        builder = _Deferring()
        with builder:
            try:
                self.result = function(*operands)
            except (NeedsBranch, EarlierFailure):
                raise
            except Abort as refused:
                self.error = refused.error
            except Exception as error:
                pass_on_interrupt(error)
                self.error = error
        self._checks = builder.checks
        results = self.result if type(self.result) is tuple else (self.result,)
        if self.error is None and not all(map(is_number, results)):
            raise NeedsBranch

    def emit_checks(self, flag: Callable[[], Value]) -> None:
        for (failed, *details), params in self._checks:
            fail_if.bind(flag() & Value(failed), *map(Value, details), **params)
        if self.error is not None:
            raise_if(flag(), copy.copy, self.error)


def joined(
    attempts: Sequence[MaskedCall],
    flags: Sequence[Callable[[], Value]],
    covered: Sequence[bool] = (),
) -> Any:
    """The result of the attempt whose flag holds, after its checks."""
    succeeded = [k for k, attempt in enumerate(attempts) if attempt.error is None]
    for attempt, flag in zip(attempts, flags, strict=True):
        if attempt is attempts[-1] and not succeeded:
            assert attempt.error is not None
            raise Abort(attempt.error) if isinstance(attempt.error, NumliftError) else attempt.error
        attempt.emit_checks(flag)
    results = [attempts[k].result for k in succeeded]
    tests = [flags[k]() for k in succeeded[:-1]]
    if type(results[0]) is tuple:
        return tuple(join(tests, column) for column in zip(*results, strict=True))
    return join(tests, results, [covered[k] for k in succeeded] if covered else ())


def distribute(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``, with each union's chosen member in its place.

    The function returns a number or a tuple of them, and does nothing else but raise.
    """
    if not any(type(x) is UnionTracer for x in operands):
        return function(*operands)
    cases = cases_of(operands)
    return joined([MaskedCall(function, case.operands) for case in cases], [x.flag for x in cases])
