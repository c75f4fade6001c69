"""Watching Python code that runs during capture without being rewritten.

Compiled code may call back into the user's functions and special methods, and some functions have
no source. What such code reads is guarded beforehand. What it calls is seen here, through the
profiler's hook, just before each call is made.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from numlift.capture.signals import needs_python, refusal
from numlift.capture.source.bytecode import is_rewritten
from numlift.capture.state import purity
from numlift.capture.state.libraries import REWRITTEN_STANDARD, rewrites
from numlift.capture.state.purity import Purity
from numlift.capture.state.reachability import Reach
from numlift.capture.state.recording import Recording

_RELEASES = ("__exit__", "release")  # Stopping just before one of these would leave a lock held.


def check_current(state: Recording, root: Any, name: str) -> None:
    """Such code sees real arrays and containers, which lack the writes that are still pending."""
    arrays = state.written_arrays
    containers = [state.rebuilt[id(x)] for x in state.journal.holders if id(x) in state.rebuilt]
    if not (arrays or containers):
        return
    reach = Reach(root, lambda thing: None)
    if any(map(reach.overlaps, arrays)) or any(map(reach.has, containers)):
        why = f"{name} runs code that numlift cannot follow, on an object that the call has changed"
        needs_python(why)
        raise refusal(why, "Pass it the arrays and numbers that it needs")


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """Meanwhile, a call by such code of anything that is not pure leaves the call to Python."""
    if sys.getprofile() is not None:  # A profiler's hook cannot always be put back.
        yield
        return
    collects = gc.isenabled()
    gc.disable()  # The finalisers of other objects are not the code's own calls.
    sys.setprofile(_on_event)
    try:
        yield
    finally:
        sys.setprofile(None)
        if collects:
            gc.enable()


def _on_event(frame: FrameType, event: str, function: Any) -> None:
    if event == "c_call" and _is_unfollowed(frame):
        if getattr(function, "__name__", "") in _RELEASES:
            return
        name = purity.name_of(function)
    elif event == "call" and frame.f_back is not None and _is_unfollowed(frame.f_back):
        module = frame.f_globals.get("__name__")
        if not isinstance(module, str) or rewrites(module) or module.startswith("importlib"):
            return
        name = purity.name_in(module, frame.f_code.co_qualname.replace("__init__", "__new__"))
    else:
        return
    if purity.purity_by_name(name) is not Purity.PURE:
        needs_python(f"code that numlift cannot follow calls `{name}`")


def _is_standard(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in REWRITTEN_STANDARD and not is_rewritten(frame.f_code)


def _is_unfollowed(frame: FrameType) -> bool:
    """Whether it runs code that capture would have rewritten, had it made the call itself."""
    while frame.f_back is not None and _is_standard(frame):  # It acts for whoever has called it.
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__"))
    if is_rewritten(frame.f_code) or not rewrites(module) or module.startswith("numlift."):
        return False
    outer: FrameType | None = frame
    while outer is not None and outer.f_code.co_name != "<module>":
        if outer.f_globals.get("__name__") == __name__ or is_rewritten(outer.f_code):
            break
        outer = outer.f_back
    return outer is None or outer.f_code.co_name != "<module>"  # An import runs only once.
