"""The exceptions that stop a capture or a running program early, and tests for them.

A program raises ``GuardFailed`` if it does not apply to a call. A capture raises ``Abort`` to get
past the user's handlers. ``CaptureDriver`` decides what is tried next.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import signal
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from types import FrameType
from typing import Any

from numlift.errors import TracerLeakError, UndecidableSizeError, UnsupportedError
from numlift.ir import Equation, SourceLine, Symbol, building, user_line
from numlift.ir.context import trace_context
from numlift.ops.refusals import explain

_INTERRUPT = "_numlift_interrupt"


class GuardFailed(Exception):
    """The arguments take another path through the Python code than the one captured."""

    def __init__(self, source: SourceLine | None) -> None:
        super().__init__(source)
        self.source = source


class Recapture(GuardFailed):
    """Asks for a new capture. Each keyword names a set in ``Assumptions``, and adds to it."""

    def __init__(self, source: SourceLine | None, **facts: Collection[Any]) -> None:
        super().__init__(source)
        self.facts = facts


class SizeMissed(GuardFailed):
    """A program with dynamic dimensions does not serve the sizes of this call."""


class StaticShapesNeeded(SizeMissed):
    """Nor will any other program with dynamic dimensions."""


class SingularPoint(GuardFailed):
    """A derivative has met a tie or a pole, and needs a program that holds its slow path."""


class SizeNeeded(UndecidableSizeError):
    """Python needs the sizes of these dynamic dimensions, so they must be made static."""

    def __init__(self, symbols: frozenset[Symbol]) -> None:
        super().__init__(f"Python needs the value of {', '.join(map(repr, symbols))}")
        self.symbols = symbols


class ConstantsNeeded(Exception):
    """A capture that made inputs of external state has raised. With constants, it may not."""


class LongLoop(Exception):
    """A capture has stopped unrolling a loop. Like an interrupt, this passes every handler."""

    def __init__(self) -> None:
        vars(self)[_INTERRUPT] = True


class ArraysOverlap(Exception):
    """The capture must start again, with each of these groups of arrays as views of one buffer."""

    def __init__(self, groups: Sequence[Sequence[Any]]) -> None:
        self.groups = groups


class EffectsConflict(UnsupportedError):
    """No one program can keep the function's effects in order. Plain Python must run it."""

    def __init__(self, why: str, source: SourceLine | None, is_of_guard: bool = False) -> None:
        remedy = "Do that outside the transformed function, or in an nl.callback of its arguments"
        super().__init__(explain(why, remedy, source))
        self.why, self.source, self.is_of_guard = why, source, is_of_guard
        self.guards: Sequence[Any] = ()  # On the state under which the function comes to this.


class Abort(BaseException):
    """Carries an error to the transform's boundary, past every ``except Exception`` on the way."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Leak(Abort):
    """A traced value reached code that needs real numbers."""


class AmbiguousWrite(Abort):
    """A write met two arrays that share memory in some calls, or some iterations of a loop."""


class EarlierFailure(Abort):
    """A concrete value showed that plain Python would have raised before it got here.

    It also carries interrupts, as no other way of capturing the code would avoid them.
    """


def refusal(
    why: str, remedy: str, kind: Callable[[str], Exception] = UnsupportedError
) -> BaseException:
    """What to raise when the code cannot be captured with Python's meaning."""
    error = kind(explain(why, remedy))
    return error if building() is None else Abort(error)


def needs_python(why: str) -> None:
    """Leave the whole call to plain Python, unless it is being captured only to be run once."""
    builder = building()
    while builder is not None and not hasattr(builder, "eager"):
        builder = builder.parent
    if not getattr(builder, "eager", True):
        raise EarlierFailure(EffectsConflict(why, user_line()))


def lost_writes(error: BaseException) -> UnsupportedError:
    """What to raise in place of an error that leaves writes unmade."""
    why = (
        f"the function raised {error!r} inside a derivative or a vmap that had written to an "
        "argument or an object, and those writes cannot be made"
    )
    return UnsupportedError(explain(why, "Write to a copy, or avoid the error"))


def is_guard(equation: Equation) -> bool:
    """Whether ``equation`` is a check or a Python call that can raise ``GuardFailed``."""
    if (error := equation.params.get("error")) is not None:
        kind = getattr(error, "func", None)
        return isinstance(kind, type) and issubclass(kind, GuardFailed)
    return getattr(equation.params.get("function"), "is_guard", False)


def is_singular_guard(equation: Equation) -> bool:
    """Whether it is a check that raises ``SingularPoint``."""
    return getattr(equation.params.get("error"), "func", None) is SingularPoint


def is_interrupt(error: BaseException) -> bool:
    """Whether it came from Ctrl-C or a signal handler, and so says nothing about the code.

    A handler is known by its frame, which Python gives the frame that it interrupts.
    """
    error = error.error if isinstance(error, Abort) else error
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(map(_is_signal_handler, frames)):
        vars(error)[_INTERRUPT] = True  # Its traceback may be replaced on the way out.
    return isinstance(error, KeyboardInterrupt) or _INTERRUPT in vars(error)


def _is_signal_handler(frame: FrameType) -> bool:
    code, caller = frame.f_code, frame.f_back
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    if caller is None or (code.co_argcount < 2 and not has_rest):
        return False
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + has_rest]
    given: list[Any] = list(map(frame.f_locals.get, names))
    if has_rest and type(given[-1]) is tuple:
        given += given.pop()
    pairs = itertools.pairwise(given)
    if any(other is caller and isinstance(number, int) for number, other in pairs):
        return True
    has_lost_one = any(x is None for x in given)
    installed = map(signal.getsignal, signal.valid_signals()) if has_lost_one else ()
    return any(getattr(handler, "__code__", None) is code for handler in installed)


def pass_on_interrupt(error: BaseException) -> None:
    """If ``error`` is an interrupt, raise it so that it ends the capture, past all handlers."""
    if is_interrupt(error):
        raise EarlierFailure(error) if isinstance(error, Exception) and building() else error


def leak(what: str) -> BaseException:
    """What to raise when a tracer reaches code that needs real numbers."""
    error = TracerLeakError(
        explain(
            f"a traced {what} was given to code that numlift cannot see into",
            "Write that step with NumPy functions, or make the argument that it depends on static",
        )
    )
    if building() is None:
        return error
    trace_context.leak = Leak(error)
    return trace_context.leak


@contextlib.contextmanager
def surfacing_leaks() -> Iterator[None]:
    """Raise a leak again if C code has replaced it by an error of its own, or dropped it."""
    trace_context.leak = None
    try:
        yield
    finally:
        found, trace_context.leak = trace_context.leak, None
        if found is not None:
            raise found
