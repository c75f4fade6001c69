"""The ways in which a capture stops early."""

from __future__ import annotations

from collections.abc import Callable

from numlift.errors import TracerLeakError, UnsupportedError
from numlift.ir import SourceLine, building, user_line


class GuardFailed(Exception):
    """The arguments take another path through the Python code than the one captured."""

    def __init__(self, source: SourceLine | None) -> None:
        super().__init__(source)
        self.source = source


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


def explain(why: str, remedy: str, source: SourceLine | None = None) -> str:
    return f"{why}.\n  {source or user_line()}\n  {remedy}."


def refusal(
    why: str, remedy: str, kind: Callable[[str], Exception] = UnsupportedError
) -> BaseException:
    """What to raise when the code cannot be captured with Python's meaning."""
    error = kind(explain(why, remedy))
    return error if building() is None else Abort(error)


def leak(what: str, receiver: str = "code that numlift cannot see into") -> BaseException:
    error = TracerLeakError(
        explain(
            f"a traced {what} was given to {receiver}, which needs real numbers",
            "Write that step with NumPy functions, wrap it in nl.callback, or make the "
            "argument that it depends on static",
        )
    )
    return error if building() is None else Leak(error)
