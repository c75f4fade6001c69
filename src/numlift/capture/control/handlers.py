"""Failures inside ``try``: a check that would fail only at run time must still reach its handler.

It is decided now behind a guard, turned into a branch, or refused.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from numlift._records import dataclass
from numlift.capture.context.guards import specialise
from numlift.capture.context.scope import Handler, Scope, active_scope, current_scope
from numlift.capture.signals import Abort, GuardFailed, is_interrupt, pass_on_interrupt, refusal
from numlift.errors import NumliftError
from numlift.ir import Equation, SourceLine
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops.primitives import fail_if, host_call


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
    except Exception as error:
        pass_on_interrupt(error)
        raise
    finally:
        scope.session.handlers.remove(handler)


def catching(classes: Callable[[], Any]) -> contextlib.AbstractContextManager[None]:
    return trying(Handler(classes, active_scope()))


def within(manager: Any) -> contextlib.AbstractContextManager[None]:
    """The body of a ``with``, whose manager may swallow errors."""
    leave = getattr(type(manager).__exit__, "__code__", None)
    # A manager that is made from a generator catches with a ``try`` of its own.
    if leave is None or inspect.isgenerator(getattr(manager, "gen", None)):
        return contextlib.nullcontext()
    return catching(lambda: Exception if _may_return_true(leave) else ())


def _may_return_true(code: CodeType) -> bool:
    """Whether any ``return`` gives something other than a false constant."""
    for before, last in itertools.pairwise(dis.get_instructions(code)):
        if "RETURN" in last.opname:
            source = last if last.opname == "RETURN_CONST" else before
            has_other_sources = source is before and last.is_jump_target
            if has_other_sources or not source.opname.endswith("_CONST") or source.argval:
                return True
    return False


def _emit_effect(scope: Scope, equation: Equation) -> None:
    evaluator, handlers = scope.session.evaluator, scope.session.handlers
    has_values = all(map(evaluator.has, equation.operands))
    everything = tuple(handler.classes() for handler in handlers)
    # A handler outside this transform meets the failure again when the program is inlined.
    nearby = tuple(h.classes() for h in handlers if h.scope and h.scope.trace is scope.trace)
    if any(_is_handled(inner, nearby) for inner in nested_in(equation)):
        raise _unreachable_handler()
    if equation.primitive is host_call and has_values and scope.certain and not scope.is_batched:
        _emit_python_call(scope, equation, everything)
    elif not _is_handled(equation, everything):
        scope.append(equation)
    elif has_values and not evaluator.is_slow(equation.operands[0]):
        _decide_now(scope, equation)
    elif not _split(handlers[-1], scope, equation):
        _emit_unsplit(scope, equation, has_values, nearby)


def _decide_now(scope: Scope, check: Equation) -> None:
    if specialise(Value(check.operands[0]).any(), "`try`"):
        evaluate_equation(check, list(map(scope.session.evaluator.evaluate, check.operands)), {})


def _split(handler: Handler, scope: Scope, check: Equation) -> bool:
    is_replaying = scope.source is not None
    if handler.split is None or handler.scope is not scope or is_replaying:
        return False
    failed = Value(check.operands[0]).any()
    if not _is_handled(check, (handler.classes(),)) or scope.session.evaluator.has(failed.atom):
        return False
    handler.split(failed, _sample_error(check))
    handler.scope = active_scope()
    return True


def _emit_unsplit(scope: Scope, check: Equation, has_values: bool, nearby: Any) -> None:
    if scope.guards and not scope.eager:
        # Assume success. A call that fails is captured again without guards of this kind.
        error = functools.partial(GuardFailed, check.source)
        scope.append(replace(check, operands=check.operands[:1], params={"error": error}))
        scope.session.guarded = True
    elif has_values:
        _decide_now(scope, check)
    elif _is_handled(check, nearby):
        raise _unreachable_handler()
    else:
        scope.append(check)


def _sample_error(check: Equation) -> BaseException:
    error: BaseException = check.params["error"](*[0] * (len(check.operands) - 1))
    return error


def is_caught(equation: Equation) -> bool:
    """Whether it is a check whose error an enclosing ``try`` handles."""
    handlers = current_scope().session.handlers
    return bool(handlers) and _is_handled(equation, tuple(each.classes() for each in handlers))


def _is_handled(equation: Equation, handled: tuple[Any, ...]) -> bool:
    if equation.primitive is not fail_if:
        return False
    error = _sample_error(equation)
    return isinstance(error, handled) and not isinstance(error, GuardFailed | NumliftError)


def _unreachable_handler() -> BaseException:
    return refusal(
        "an operation fails for some batch elements or iterations only, and its handler is beyond "
        "a branch, a loop, a `with` or a `finally`",
        "Put the `try` right around the operation, or test for the failure with `if`",
    )


@dataclass(frozen=True)
class _Expecting:
    """A Python function that must fail as it did in the capture, or succeed as it did."""

    function: Callable[..., Any]
    handled: tuple[Any, ...]
    failure: type[BaseException] | None
    source: SourceLine | None
    is_guard = True

    def __call__(self, *operands: Any) -> Any:
        try:
            results = self.function(*operands)
        except Exception as error:
            if is_interrupt(error):
                raise
            if type(error) is self.failure:
                return []
            if isinstance(error, self.handled):
                raise GuardFailed(self.source) from None
            raise
        if self.failure is not None:
            raise GuardFailed(self.source)
        return results


def _emit_python_call(scope: Scope, equation: Equation, handled: tuple[Any, ...]) -> None:
    evaluator = scope.session.evaluator
    operands = list(map(evaluator.evaluate, equation.operands))
    evaluator.run_effects()
    scope.session.guarded = True

    def expecting(failure: type[BaseException] | None) -> dict[str, Any]:
        function = _Expecting(equation.params["function"], handled, failure, equation.source)
        return {**equation.params, "function": function}

    try:
        results = evaluate_equation(equation, operands, evaluator.sizes)
    except Exception as error:
        pass_on_interrupt(error)
        failing = {**expecting(type(error)), "types": ()}
        scope.equations.append(replace(equation, results=(), params=failing))
        raise
    scope.equations.append(replace(equation, params=expecting(None)))
    for var, result in zip(equation.results, results, strict=True):
        evaluator.give(var, result)
