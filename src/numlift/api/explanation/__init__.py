"""``explain``: what a call compiles to, and why."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from numlift.api.explanation.page import as_html, as_text
from numlift.api.guard_descriptions import describe_guards
from numlift.api.jit import Compiled, Options
from numlift.api.specialisation import Specialisation
from numlift.capture.signals import GuardFailed
from numlift.capture.state.logged_calls import Call
from numlift.engines.base import Finding, Outline
from numlift.ir import Program
from numlift.ir.tracebacks import HiddenFrames
from numlift.ops.primitives import fail_if, host_call

__all__ = ["Explanation", "explain"]


class Explanation:
    """What ``explain`` returns. Print it, or show it in a notebook. Its wording may change."""

    def __init__(
        self, compiled: Compiled, specialisation: Specialisation, outline: Outline
    ) -> None:
        self._name = getattr(inspect.unwrap(compiled), "__qualname__", repr(compiled.function))
        self._outline = outline
        self.program: Program = specialisation.executable.program
        self.guards = [*describe_guards(specialisation, compiled), *_path_guards(self.program)]
        self.fallbacks = list(_python_calls(self.program))
        self.recompilations = list(compiled._recompilations)

    def plan(self) -> str:
        """The native engine's plan: its kernels, their loops and its buffers."""
        return self._outline.code("plan")

    def llvm(self) -> str:
        """The native kernel as LLVM IR, before optimisation."""
        return self._outline.code("llvm")

    def assembly(self) -> str:
        """The native kernel as this processor's assembly."""
        return self._outline.code("assembly")

    def _sections(self) -> dict[str, list[Finding]]:
        return {
            "Scratch memory": self._outline.scratch,
            "Guards": self.guards,
            "Fallbacks and other calls to Python": self.fallbacks,
            "Why it was compiled again": self.recompilations,
        }

    def __str__(self) -> str:
        return as_text(self._name, self.program, self._outline.parts, self._sections())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._name, self.program, self._outline.parts, self._sections())


def _path_guards(program: Program) -> Iterator[Finding]:
    for equation in program.walk():
        error = equation.params["error"] if equation.primitive is fail_if else None
        if getattr(error, "func", None) is GuardFailed:
            yield Finding("the values take the same path here", equation.source)


def _python_calls(program: Program) -> Iterator[Finding]:
    for equation in program.walk():
        if equation.primitive is host_call:
            function = equation.params["function"]
            yield Finding(getattr(function, "__name__", type(function).__name__), equation.source)


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What ``jit(f)(*args, **kwargs)`` compiles to, without running the compiled code.

    Pass a function that is already under ``jit`` to see also why its calls compiled again.

    The result prints as a report, and draws itself in a notebook. It has ``program``, ``guards``,
    ``fallbacks`` and ``recompilations`` as data, and ``llvm()`` and ``assembly()`` as text.
    """
    compiled = f if isinstance(f, Compiled) else Compiled(f, Options(fallback="allow"))
    with HiddenFrames():
        specialisation, bound = compiled._specialisation_for(*args, **kwargs)
    leaves = specialisation.execution.arguments(bound, Call())
    return Explanation(compiled, specialisation, specialisation.executable.outline(*leaves))
