"""Keeping numlift's own frames out of the tracebacks that users see."""

from __future__ import annotations

import contextlib
import os
from types import TracebackType

from numlift.ir.source import is_own_file


class HiddenFrames:
    """An error that leaves this block loses our frames, unless ``NUMLIFT_FULL_TRACEBACK=1``."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or os.environ.get("NUMLIFT_FULL_TRACEBACK") == "1":
            return
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            error.__traceback__ = _without_ours(error.__traceback__)
            error = error.__cause__ or error.__context__


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry is not None:
        file = entry.tb_frame.f_code.co_filename
        if not is_own_file(file) and file != contextlib.__file__:
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        each.tb_next, entry = entry, each
    return entry
