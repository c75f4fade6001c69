"""Running a function whose source cannot be found, as one typed at a bare prompt.

Its body sees tracers through NumPy's protocols alone, and all that it can reach is guarded. The
functions and modules that it names are replaced, so that what it calls is captured as usual.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numlift.capture.callees import cloning
from numlift.capture.callees.source_text import all_code, global_names, names_in
from numlift.capture.plain import leaves
from numlift.capture.signals import Abort, refusal
from numlift.capture.state import exposure
from numlift.capture.state.journal import Slot
from numlift.capture.state.recording import Recording


def prepare(state: Recording, function: FunctionType) -> Callable[..., Any]:
    return functools.partial(_call, state, function)


def describe(function: FunctionType) -> str:
    return (
        f"The source of `{function.__name__}` is missing or has changed since it was run, so "
        "numlift could not rewrite it.\n  Define it in a file or a notebook, or reload its module."
    )


def _call(state: Recording, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    code, namespace = function.__code__, function.__globals__
    state.sourceless = state.sourceless or describe(function)
    if any(id(leaf) in state.columns for leaf in leaves((args, kwargs))):
        raise refusal(
            f"a pandas column is passed to `{function.__name__}`, whose source is not known",
            "Call .to_numpy() on the column, or define the function in a file or a notebook",
        )
    names = names_in(code)
    exposure.freeze(state, function)
    instructions = [one for each in all_code(code) for one in dis.get_instructions(each)]
    mentioned = {name for one in instructions for name in _variables(one)}
    ignored = [name not in mentioned for name in code.co_varnames[: code.co_argcount]]
    for position, argument in enumerate((*args, *kwargs.values())):
        if position >= min(len(args), len(ignored)) or not ignored[position]:
            exposure.freeze(state, argument, names)
    stored = [one.argval for one in instructions if one.opname == "STORE_GLOBAL"]
    for name in stored:
        path = exposure.namespace_path(state, namespace).item(name)
        state.journal.will_assign(Slot(namespace, name, True), path)
    runner = function
    if not stored:  # Otherwise it needs its real globals.
        named = {
            name: _replaced(namespace[name]) for name in global_names(code) if name in namespace
        }
        runner = FunctionType(
            code, namespace | named, None, function.__defaults__, function.__closure__
        )
        runner.__kwdefaults__ = function.__kwdefaults__
    try:
        return runner(*args, **kwargs)
    except Abort as stop:
        if not hasattr(stop.error, "__notes__"):
            stop.error.add_note(f"  {describe(function)}")
        raise


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode not in (*dis.haslocal, *dis.hasfree):
        return ()
    return instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)


def _replaced(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return _Module(value)
    return _Function(value) if callable(value) and not isinstance(value, type | np.ufunc) else value


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return _replaced(getattr(self.__module, name))


class _Function:
    def __init__(self, function: Any) -> None:
        self.__function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return cloning.clone(self.__function)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__function, name)
