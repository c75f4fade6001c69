"""The native engine: programs become fused, vectorised, threaded machine code."""

from numlift.engines.native.executable import NativeExecutable

__all__ = ["NativeExecutable"]
