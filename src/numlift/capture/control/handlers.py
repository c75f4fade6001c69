"""``try``: a failure that would come only at run time must still reach its handler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture.guards import specialise
from numlift.capture.rules import stands_for
from numlift.capture.scope import Scope, active_scope
from numlift.capture.signals import Abort, GuardFailed, refusal
from numlift.errors import NumliftError
from numlift.ir import Equation, SourceLine
from numlift.ir.interpreter import evaluate_equation
from numlift.ops.primitives import fail_if, host_call
from numlift.ops.value import Value


@contextlib.contextmanager
def trying(handled: Callable[[], Any]) -> Iterator[None]:
    """The body of a ``try``. ``handled`` gives the classes of its ``except`` clauses."""
    scope = active_scope()
    if scope is None:
        yield
        return
    scope.session.on_effect = _emit_effect
    scope.session.handlers.append(handled)
    try:
        yield
    except NumliftError as error:
        raise Abort(error).with_traceback(error.__traceback__) from None
    finally:
        scope.session.handlers.remove(handled)


@stands_for(contextlib.suppress)
@contextlib.contextmanager
def _suppress(*classes: type[BaseException]) -> Iterator[None]:
    with contextlib.suppress(*classes), trying(lambda: classes):
        yield


def _emit_effect(scope: Scope, equation: Equation) -> None:
    handled = tuple(handler() for handler in scope.session.handlers)
    nested = (inner for program in equation.programs for inner in program.walk())
    if any(_is_handled(inner, handled) for inner in nested):
        raise _no_example(equation)
    examples = scope.session.examples
    has_examples = all(map(examples.has, equation.operands))
    if equation.primitive is host_call and has_examples and scope.certain:
        _emit_host_call(scope, equation, handled)
    elif not _is_handled(equation, handled):
        scope.append(equation)
    elif not has_examples:
        raise _no_example(equation)
    elif specialise(np.any(Value(equation.operands[0])), "`try`"):
        evaluate_equation(equation, list(map(examples.of, equation.operands)), {})


def _is_handled(equation: Equation, handled: tuple[Any, ...]) -> bool:
    if equation.primitive is not fail_if:
        return False
    error = equation.params["error"](*[0] * (len(equation.operands) - 1))
    return isinstance(error, handled) and not isinstance(error, GuardFailed | NumliftError)


def _no_example(equation: Equation) -> BaseException:
    return refusal(
        "an operation that can fail is inside `try`, where it varies within a loop or a vmap",
        "Test for the failure with `if` instead",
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
