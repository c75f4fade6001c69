"""A specialisation: one compiled program of a function, with generated code that calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numlift.capture.calls import BoundInputs, Capture
from numlift.capture.signals import GuardFailed, SizeMissed, is_interrupt
from numlift.capture.state.checks import Code, fetcher
from numlift.capture.state.locks import holding
from numlift.capture.state.logged_calls import Call, Reference
from numlift.capture.state.outcome import SharedObject, UnionOutput, ViewOutput
from numlift.capture.state.paths import Guard
from numlift.capture.tracer import Kind
from numlift.capture.trees import Structure
from numlift.engines.base import Executable
from numlift.errors import NumliftError
from numlift.ir import SourceLine
from numlift.transforms.running import Execution

# A specialisation that a call's fast path has run, and the guard that it failed.
Miss = tuple["Specialisation", GuardFailed]
Dispatch = Callable[[tuple[Any, ...], dict[str, Any], Miss | None], Any]


class Binder:
    """Checks a capture's guards, and any further ``guards``, and fetches its program's inputs."""

    def __init__(self, capture: Capture, guards: Sequence[Guard]) -> None:
        self.capture = capture
        self._state_guards = (*guards, *capture.guards)
        self._guards = (*self._state_guards, *capture.size_guards)
        code = Code(on_failure="None")
        code.check(capture.type_guards)
        code.check(self._guards)
        ending = (
            f"return ({code.fetch_all(capture.inputs)}), ({code.fetch_all(capture.references)})"
        )
        self._bind = code.compile("args, kwargs", [ending])

    def bind(self, call: Call) -> BoundInputs | None:
        """The program's inputs, or None if it does not apply to this call."""
        found = self._bind(*call.arguments)
        bound = found and BoundInputs(*found)
        return bound if bound and self.capture.fits_layout(bound) else None

    def bind_any_sizes(self, call: Call) -> Sequence[Any]:
        """The inputs of a call that differs from the captured one only in sizes, or else ``()``."""
        leaves = self._bind_any_sizes(*call.arguments)
        ranks = map(len, self.capture.shapes)
        return leaves if leaves and list(map(np.ndim, leaves)) == list(ranks) else ()

    @functools.cached_property
    def _bind_any_sizes(self) -> Callable[..., Sequence[Any]]:
        shapes = {path.attribute("shape") for path in self.capture.inputs}
        others = [guard for guard in self.capture.type_guards if not guard.path.is_within(shapes)]
        return fetcher(self.capture.inputs, [*others, *self._state_guards])


class Specialisation(Binder):
    """A capture with its executable. It serves each call for which its guards hold."""

    def __init__(
        self, execution: Execution, executable: Executable, guards: Sequence[Guard]
    ) -> None:
        super().__init__(execution.capture, guards)
        self.execution, self.executable = execution, executable
        self.is_slow_path = False  # It is only for calls that have met a singular point.
        self.failed_at: SourceLine | None = None  # The guard on values that last failed.
        self._fast_path: tuple[Callable[..., Any], dict[str, Any]] | None = None

    def run(self, bound: BoundInputs, call: Call) -> Any:
        """Run the executable, under the function's locks, and return the function's result."""
        locks = [bound.references[position] for position in self.capture.locks]
        if not locks or call.locks:  # This call's capture has taken them.
            return self.execution.run(self.executable, bound, call)
        with holding(locks):
            # Other threads may have changed what the guards saw.
            if (current := self.bind(call)) is None:
                raise SizeMissed(None)
            return self.execution.run(self.executable, current, call)

    def fast_path(self, bound: BoundInputs, dispatch: Dispatch) -> Callable[..., Any] | None:
        """One generated function that checks the guards, runs the code and builds the result.

        It leaves to ``dispatch`` each call that it cannot serve. There is none if a call needs more
        than the engine's entry, such as stores, locks or calls back to Python.
        """
        capture = self.capture
        if (
            capture.layout is not None
            or capture.calls_python
            or capture.locks
            or self.execution.has_stores
        ):
            return None
        if (entry := self.executable.entry_for(*bound.leaves)) is None:
            return None
        self._fast_path = self._fast_path or self._generate_fast_path(dispatch)
        function, namespace = self._fast_path
        namespace["entry"] = entry
        return function

    def _generate_fast_path(self, dispatch: Dispatch) -> tuple[Callable[..., Any], dict[str, Any]]:
        capture, outcome = self.capture, self.capture.outcome
        code = Code(on_failure="dispatch(args, kwargs, None)")
        code.namespace["dispatch"] = dispatch
        code.check(self._guards)
        if outcome.writes.parts or any(type(slot) is SharedObject for slot in outcome.slots):
            references = code.fetch_all(capture.references)
            result = f"{code.constant(outcome.deliver)}(outputs, ({references}))"
        else:
            result = _expression(code, outcome.result, (self._leaf(code, s) for s in outcome.slots))
        is_retried = capture.defers or capture.is_dynamic
        ending = [
            f"try: outputs = entry({code.fetch_all(capture.inputs)})",
            f"except {code.constant(GuardFailed)} as failure:",
            f" outputs = [{code.constant(self)}, failure.with_traceback(None)]",
            # The full call meets the error again, and makes the writes that come before it.
            f"except {code.constant(Exception if is_retried else NumliftError)} as error:",
            f" if {code.constant(is_interrupt)}(error): raise",
            " outputs = None",
            "if type(outputs) is tuple: return " + result,
            "return dispatch(args, kwargs, tuple(outputs) if type(outputs) is list else None)",
        ]
        return code.compile("*args, **kwargs", ending), code.namespace

    def _leaf(self, code: Code, slot: Any) -> str:
        """Python source for one leaf of the result."""
        if isinstance(slot, Reference):
            return code.fetch(self.capture.references[slot.position])
        if isinstance(slot, ViewOutput):
            return f"{code.constant(slot.of)}({self._leaf(code, slot.base)}, outputs)"
        if isinstance(slot, int):
            return code.constant(slot)
        if isinstance(slot, UnionOutput):
            *options, last = (self._leaf(code, option) for option in slot.options)
            pairs = zip(options, slot.flags, strict=True)
            return f"({''.join(f'{x} if outputs[{y.position}] else ' for x, y in pairs)}{last})"
        output = f"outputs[{slot.position}]"
        is_0d = (
            slot.kind is Kind.ARRAY and not self.capture.program.outputs[slot.position].type.ndim
        )
        return f"{code.constant(np.asarray)}({output})" if is_0d else output


def _expression(code: Code, structure: Structure, leaves: Iterator[str]) -> str:
    """Python source that builds ``structure`` from the source of its ``leaves``."""
    if structure.cls is None:
        return next(leaves) if structure.leaf_count else code.constant(structure.extra)
    if structure.cls not in (tuple, list, dict):
        flat = "".join(f"{next(leaves)}, " for _ in range(structure.leaf_count))
        return f"{code.constant(structure.unflatten)}(({flat}))"
    parts = [_expression(code, part, leaves) for part in structure.parts]
    if structure.cls is dict:
        items = zip(map(code.constant, structure.names), parts, strict=True)
        return "{" + "".join(f"{key}: {part}, " for key, part in items) + "}"
    listed = "".join(f"{part}, " for part in parts)
    return f"({listed})" if structure.cls is tuple else f"[{listed}]"
