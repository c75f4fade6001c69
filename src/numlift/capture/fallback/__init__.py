"""Fallbacks: calls of NumPy or SciPy functions that numlift lacks, made from inside a program."""

from numlift.capture.fallback.calling import fall_back, is_data, is_library, trace_or_fall_back
from numlift.capture.fallback.policy import Policy, report

__all__ = ["Policy", "fall_back", "is_data", "is_library", "report", "trace_or_fall_back"]
