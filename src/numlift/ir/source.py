"""Source locations: the line of the user's code that each equation came from."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
from types import FrameType
from typing import Any

import numpy as np

from numlift._records import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__)
_SCIPY = os.path.join(os.path.dirname(_NUMPY), "scipy")
_OURS = (_PACKAGE, "<numlift")
_INTERNAL = (*_OURS, _NUMPY + os.sep, _SCIPY + os.sep, contextlib.__file__, functools.__file__)
_EXAMPLES = _PACKAGE + "examples"


class SourceLine(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}, in {self.function}"
        return f"{place}:  {text}" if (text := self._text()) else place

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._text(), *self)

    def _text(self) -> str:
        return _foreign_texts.get(self) or linecache.getline(self.file, self.line).strip()


class SmoothLine(SourceLine):
    """The line of equations whose comparisons and guarded poles are known to join up smoothly."""


# Of lines that came from a process whose files or notebook this one lacks.
_foreign_texts: dict[SourceLine, str] = {}


def _unpickled(text: str, *fields: Any) -> SourceLine:
    source = SourceLine(*fields)
    if source._text() != text:
        _foreign_texts[source] = text
    return source


def is_own_file(file: str) -> bool:
    return file.startswith(_OURS) and not file.startswith(_EXAMPLES)


def user_line() -> SourceLine | None:
    """The innermost running line that belongs to none of numlift, NumPy and SciPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_INTERNAL) or file.startswith(_EXAMPLES):
            return SourceLine(file, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return None


def locate(error: BaseException, source: SourceLine | None) -> BaseException:
    """Add the user's line to an error that compiled code raised."""
    if source is not None and not hasattr(error, "__notes__"):
        error.add_note(f"  {source}")
    return error
