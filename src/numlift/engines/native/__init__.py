"""The native engine: programs become fused, vectorised, threaded machine code."""

from numlift.engines.native.executable import NativeExecutable
from numlift.engines.native.support import has_code

__all__ = ["NativeExecutable", "has_code"]
