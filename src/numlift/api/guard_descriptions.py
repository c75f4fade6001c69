"""Describing guards in the user's own names, for ``explain``."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from numlift.api.specialisation import Specialisation
from numlift.capture.state.checks import fetcher
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.paths import ARGS, KWARGS, Guard, Path, PathStep, Test
from numlift.engines.base import Finding

_NOUNS = {type: "the type of {}", len: "the length of {}", tuple: "the keys of {}"}
_PLUMBING = ("__code__", "__globals__", "__func__", "__self__", "__name__")


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    skipped = inspect.ismethod(inspect.unwrap(function))
    return list(code.co_varnames[skipped : code.co_argcount]) if code else []


def _spell(path: Path, parameters: Sequence[str]) -> str:
    """An access path as the user would write it."""
    parent, operand = path.parent, path.operand
    if parent is None:
        if not path.is_held:
            return "the arguments" if path is ARGS else "the keyword arguments"
        return getattr(operand.value, "__name__", None) or f"a {type(operand.value).__name__}"
    if path.step is PathStep.ITEM:
        if parent == ARGS and operand < len(parameters):
            return parameters[int(operand)]
        if parent == KWARGS or (parent.is_held and type(parent.operand.value) is dict):
            return str(operand)
        return f"{'args' if parent == ARGS else _spell(parent, parameters)}[{operand!r}]"
    inner = _spell(parent, parameters)
    if path.step is PathStep.ATTRIBUTE:
        return f"{inner}.{operand}"
    if path.step is PathStep.CONTAINS:
        return f"{operand!r} in {inner}"
    return _NOUNS.get(operand, "{}").format(inner)


def _subject(guard: Guard, parameters: Sequence[str]) -> str:
    if guard.test is Test.SAME_ERRSTATE:
        return "np.errstate"
    if guard.path.operand == "__code__" and guard.path.parent:
        return f"the code of {_spell(guard.path.parent, parameters)}"
    return _spell(guard.path, parameters)


def _value(value: Any) -> str:
    return getattr(value, "__name__", "") if isinstance(value, type) else reprlib.repr(value)


def _expected(guard: Guard, parameters: Sequence[str]) -> str | None:
    """The value that a guard asks for, if that is worth printing."""
    if guard.test is Test.AT_LEAST:
        return f"at least {guard.expected.operand.value}"
    if guard.test is Test.EQUALS and not guard.expected.is_held:
        return f"equal to {_spell(guard.expected, parameters)}"
    if guard.test not in (Test.IS, Test.EQUALS, Test.EXACTLY) or not guard.expected.is_held:
        return None
    value = guard.expected.operand.value
    if isinstance(value, bytes | CodeType):
        return None
    return value.name if isinstance(value, np.dtype) else _value(value)


def _is_plumbing(guard: Guard) -> bool:
    """Whether it only checks the number of arguments, or a module, function or class."""
    value = guard.expected.operand.value if guard.expected.is_held else None
    is_identity = guard.test is Test.IS and (callable(value) or isinstance(value, ModuleType))
    is_shape_of_call = guard.path == KWARGS or guard.path == ARGS.apply(len)
    return is_identity or is_shape_of_call or guard.path.operand in _PLUMBING


def describe_guards(
    specialisation: Specialisation, function: Callable[..., Any]
) -> Iterator[Finding]:
    """A line for each guard that the user would care about, then a count of the rest."""
    parameters = _parameter_names(function)
    guards = (
        *specialisation.capture.type_guards,
        *specialisation.capture.size_guards,
        *specialisation.capture.guards,
    )
    shown = [guard for guard in guards if not _is_plumbing(guard)]
    for guard in shown:
        yield Finding(
            f"{_subject(guard, parameters)} is {_expected(guard, parameters) or 'unchanged'}",
            guard.source,
        )
    yield Finding(f"{len(guards) - len(shown)} more, on functions, modules and classes", None)


def why_not(specialisation: Specialisation, function: Callable[..., Any], call: Call) -> Finding:
    """The first reason why ``specialisation`` does not serve ``call``."""
    capture = specialisation.capture
    for guard in (*capture.guards, *capture.type_guards, *capture.size_guards):
        if fetcher((), [guard])(*call.arguments) is None:
            was = _expected(guard, _parameter_names(function))
            change = "changed" if was is None else f"was no longer {was}"
            return Finding(f"{_subject(guard, _parameter_names(function))} {change}", guard.source)
    if specialisation.bind(call):
        return Finding("the values took another path", specialisation.failed_at)
    return Finding("the engine changed, or the strides or overlap of arrays that it writes", None)
