"""``try``: a failure that would come only at run time must still reach its handler."""

from __future__ import annotations

import contextlib
import dis
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture.guards import specialise
from numlift.capture.scope import Scope, active_scope
from numlift.capture.signals import Abort, GuardFailed, refusal
from numlift.errors import NumliftError
from numlift.ir import Equation, SourceLine
from numlift.ir.interpreter import evaluate_equation
from numlift.ops.primitives import fail_if, host_call
from numlift.ops.value import Value


@dataclass(eq=False)
class Handler:
    """``classes`` gives what it catches. While in ``scope`` it can ``split`` at a failure."""

    classes: Callable[[], Any]
    scope: Scope | None = None
    split: Callable[[Value, BaseException], None] | None = None


@contextlib.contextmanager
def trying(handler: Handler) -> Iterator[None]:
    """The body of a ``try``."""
    scope = active_scope()
    if scope is None:
        yield
        return
    scope.session.on_effect = _emit_effect
    scope.session.handlers.append(handler)
    try:
        yield
    except NumliftError as error:
        raise Abort(error).with_traceback(error.__traceback__) from None
    finally:
        scope.session.handlers.remove(handler)


def catching(classes: Callable[[], Any]) -> contextlib.AbstractContextManager[None]:
    return trying(Handler(classes))


def within(manager: Any) -> contextlib.AbstractContextManager[None]:
    """The body of a ``with``, whose manager may swallow errors."""
    leave = getattr(type(manager).__exit__, "__code__", None)
    # A manager that is made from a generator catches with a ``try`` of its own.
    if leave is None or inspect.isgenerator(getattr(manager, "gen", None)):
        return contextlib.nullcontext()
    steps = itertools.pairwise(dis.get_instructions(leave))
    returned = (
        last if last.opname == "RETURN_CONST" else before
        for before, last in steps
        if "RETURN" in last.opname
    )
    can_swallow = any(not step.opname.endswith("_CONST") or step.argval for step in returned)
    return catching(lambda: Exception if can_swallow else ())


def _emit_effect(scope: Scope, equation: Equation) -> None:
    handlers: list[Handler] = scope.session.handlers
    handled = tuple(handler.classes() for handler in handlers)
    nested = (inner for program in equation.programs for inner in program.walk())
    if any(_is_handled(inner, handled) for inner in nested):
        raise _no_example()
    examples, latest = scope.session.examples, handlers[-1]
    has_examples = all(map(examples.has, equation.operands))
    if equation.primitive is host_call and has_examples and scope.certain:
        _emit_host_call(scope, equation, handled)
    elif not _is_handled(equation, handled):
        scope.append(equation)
    elif has_examples:
        if specialise(np.any(Value(equation.operands[0])), "`try`"):
            evaluate_equation(equation, list(map(examples.of, equation.operands)), {})
    elif (
        latest.split
        and latest.scope is scope
        and scope.source is None
        and _is_handled(equation, handled[-1:])
    ):
        latest.split(np.any(Value(equation.operands[0])), _sample_error(equation))
        latest.scope = active_scope()
    else:
        raise _no_example()


def _sample_error(check: Equation) -> BaseException:
    error: BaseException = check.params["error"](*[0] * (len(check.operands) - 1))
    return error


def _is_handled(equation: Equation, handled: tuple[Any, ...]) -> bool:
    if equation.primitive is not fail_if:
        return False
    error = _sample_error(equation)
    return isinstance(error, handled) and not isinstance(error, GuardFailed | NumliftError)


def _no_example() -> BaseException:
    return refusal(
        "an operation fails for some lanes or passes only, and its handler is beyond a branch, "
        "a loop, a `with` or a `finally`",
        "Put the `try` right around the operation, or test for the failure with `if`",
    )


@dataclass(frozen=True)
class _Expecting:
    """A host function that must fail as it did in the capture, or succeed as it did."""

    function: Callable[..., Any]
    handled: tuple[Any, ...]
    failure: type[BaseException] | None
    source: SourceLine | None

    def __call__(self, *operands: Any) -> Any:
        try:
            results = self.function(*operands)
        except Exception as error:
            if type(error) is self.failure:
                return []
            if isinstance(error, self.handled):
                raise GuardFailed(self.source) from None
            raise
        if self.failure is not None:
            raise GuardFailed(self.source)
        return results


def _emit_host_call(scope: Scope, equation: Equation, handled: tuple[Any, ...]) -> None:
    examples = scope.session.examples
    operands = list(map(examples.of, equation.operands))
    examples.run_effects()
    scope.session.guarded = True

    def expecting(failure: type[BaseException] | None) -> dict[str, Any]:
        function = _Expecting(equation.params["function"], handled, failure, equation.source)
        return {**equation.params, "function": function}

    try:
        results = evaluate_equation(equation, operands, examples.sizes)
    except Exception as error:
        failing = {**expecting(type(error)), "types": ()}
        scope.equations.append(replace(equation, results=(), params=failing))
        raise
    scope.equations.append(replace(equation, params=expecting(None)))
    for var, result in zip(equation.results, results, strict=True):
        examples.give(var, result)
