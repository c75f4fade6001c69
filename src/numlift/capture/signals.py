"""The ways in which a capture stops early."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from numlift.errors import NumliftError, TracerLeakError, UndecidableSizeError, UnsupportedError
from numlift.ir import SourceLine, Symbol, building
from numlift.ops.refusals import explain


class GuardFailed(Exception):
    """The arguments take another path through the Python code than the one captured."""

    def __init__(self, source: SourceLine | None) -> None:
        super().__init__(source)
        self.source = source


class LessonLearnt(GuardFailed):
    """A fallback did what its trial runs had not, which the next capture will allow for."""


class SizeMissed(GuardFailed):
    """A program with open extents does not serve these ones."""


class SizeNeeded(UndecidableSizeError):
    """Python needs the values of some open extents, so the capture must start again with them."""

    def __init__(self, symbols: frozenset[Symbol]) -> None:
        super().__init__(f"Python needs the value of {', '.join(map(repr, symbols))}")
        self.symbols = symbols


class Abort(BaseException):
    """Carries an error to the transform's boundary, past every ``except Exception`` on the way."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Leak(Abort):
    """A traced value reached code that needs real numbers."""


class AmbiguousWrite(Abort):
    """A write met two arrays that share memory in some calls, or some passes of a loop."""


class EarlierFailure(Abort):
    """An example showed that plain Python would have raised before it got here."""


class _Latest(threading.local):
    leak: Leak | None = None


_latest = _Latest()


def refusal(
    why: str, remedy: str, kind: Callable[[str], Exception] = UnsupportedError
) -> BaseException:
    """What to raise when the code cannot be captured with Python's meaning."""
    error = kind(explain(why, remedy))
    return error if building() is None else Abort(error)


def note_lost_writes(error: Exception) -> None:
    note = (
        "Any writes that the transformed function made to its arguments or to Python objects "
        "before this error were discarded."
    )
    if not isinstance(error, NumliftError) and note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def leak(what: str) -> BaseException:
    error = TracerLeakError(
        explain(
            f"a traced {what} was given to code that numlift cannot see into",
            "Write that step with NumPy functions, or make the argument that it depends on static",
        )
    )
    if building() is None:
        return error
    _latest.leak = Leak(error)
    return _latest.leak


@contextlib.contextmanager
def surfacing_leaks() -> Iterator[None]:
    """Raise a leak again if C code has replaced it by an error of its own, or dropped it."""
    _latest.leak = None
    try:
        yield
    finally:
        found, _latest.leak = _latest.leak, None
        if found is not None:
            raise found
