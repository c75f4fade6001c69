"""Capture: from a call of plain Python to a program, and the guards under which it holds.

Start at ``driver``, which repeats a call until some program serves it. ``calls`` makes one capture,
and ``tracing`` runs a function on tracers.
"""

from numlift.capture import methods, operators  # noqa: F401
from numlift.capture.plain import to_value
from numlift.capture.signals import GuardFailed
from numlift.capture.tracer import Kind, Tracer, from_value, is_tracer
from numlift.capture.tracing import Input, Traced, trace

__all__ = [
    "GuardFailed",
    "Input",
    "Kind",
    "Traced",
    "Tracer",
    "from_value",
    "is_tracer",
    "to_value",
    "trace",
]
