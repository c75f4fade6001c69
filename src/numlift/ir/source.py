"""The line of the user's code that an equation came from."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__)
_SCIPY = os.path.join(os.path.dirname(_NUMPY), "scipy")
_OURS = (_PACKAGE, "<numlift")
_INTERNAL = (*_OURS, _NUMPY + os.sep, _SCIPY + os.sep, contextlib.__file__)
_EXAMPLES = _PACKAGE + "examples"


class SourceLine(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}, in {self.function}"
        text = linecache.getline(self.file, self.line).strip()
        return f"{place}:  {text}" if text else place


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
