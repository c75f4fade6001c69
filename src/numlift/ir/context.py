"""All the ambient state of numlift: what is being traced, what is running, and the user's settings.

``trace_context`` and ``run_context`` are private to a thread, so a new thread starts with neither a
trace nor a running call. ``settings`` is a context variable, which asyncio tasks inherit.

A field whose class belongs to a later layer is typed ``Any``, and its comment names the module that
sets it.
"""

from __future__ import annotations

import contextvars
import dataclasses
import threading
from collections.abc import Callable
from typing import Any


class _ThreadState(threading.local):
    def using(self, **fields: Any) -> _Override:
        """A ``with`` block in which these fields have these values."""
        return _Override(vars(self), fields)


class _Override:
    def __init__(self, state: dict[str, Any], fields: dict[str, Any]) -> None:
        self._state, self._fields = state, fields

    def __enter__(self) -> None:
        self._saved = {name: self._state[name] for name in self._fields}
        self._state.update(self._fields)

    def __exit__(self, *exception: object) -> None:
        self._state.update(self._saved)


class TraceContext(_ThreadState):
    """What this thread is tracing. Python that a trace calls, as in a callback, sees it too."""

    def __init__(self) -> None:
        # ir.builder: the innermost open builder, and a set that collects new builders' scopes.
        self.builder: Any = None
        self.opened_scopes: set[int] | None = None
        # ops.conversion: gives a traced value's elements, under a guard, or None.
        self.specialise: Callable[[Any], Any] = lambda value: None
        # capture.state.recording: the reads and writes of external state so far.
        self.recording: Any = None
        # capture.signals: the latest leak of a tracer, in case C code swallows the exception.
        self.leak: BaseException | None = None
        # capture.fallback: the policies of the enclosing ``jit`` functions, outermost first, and
        # whether the trace is inside SciPy's own Python code.
        self.fallback_policies: tuple[Any, ...] = ()
        self.is_in_library = False
        # capture.control.policy: the test for the loops that differentiation needs kept as loops.
        self.solvers: Any = None
        # capture.pandas.pairing: the row labels that data must match.
        self.paired_labels: Any = None
        # passes.autodiff.budget: the batch axes that will be added to the program being built.
        self.pending_batches: tuple[Any, ...] = ()
        # transforms.functions: how reverse mode asks for a new capture if a tape is too long.
        self.tape_guards: Any = None
        # transforms: how many derivatives will be taken, the custom rule that is being traced,
        # and the named axes of the enclosing ``vmap`` calls, innermost first.
        self.derivative_order = 0
        self.custom_rule: Any = None
        self.named_axes: tuple[Any, ...] = ()
        # grid.position: the indices of the innermost grid kernel.
        self.grid_position: Any = None
        # api.validity: the recording in which invalid parameters give NaN, or None for plain
        # Python. A capture that starts inside has another, as its program may serve other calls.
        self.tolerant_recording: object = False


class RunContext(_ThreadState):
    """What this thread is running."""

    def __init__(self) -> None:
        # capture.state: the call of a transformed function on whose behalf Python is called back.
        self.call: Any = None
        # engines.native: the outputs that the running machine code has allocated for itself.
        self.allocated_outputs: list[Any] = []
        # ir.progress: the compilation to which new stages belong.
        self.compilation: Any = None


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    """What the user's ``with`` blocks have chosen."""

    engine: Any = None  # api.engine_choice: an engine and a device, or None for the default.
    # Called with each equation that the interpreter runs, its operands and its results.
    observer: Callable[[Any, list[Any], list[Any]], None] | None = None
    disables_jit: bool = False


trace_context = TraceContext()
run_context = RunContext()
settings = contextvars.ContextVar("numlift", default=Settings())  # noqa: B039 - It is immutable.


def is_tolerant() -> bool:
    """Whether a numerical failure is to give NaN, as it does in a sampler's density."""
    return trace_context.tolerant_recording is trace_context.recording


class using_settings:
    """A ``with`` block in which ``settings`` has these changes."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        self._token = settings.set(dataclasses.replace(settings.get(), **self._changes))

    def __exit__(self, *exception: object) -> None:
        settings.reset(self._token)
