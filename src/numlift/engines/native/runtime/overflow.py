"""The path by which ``codegen/`` imports these."""

from numlift.engines.native.runtime.os import has_overflowed, take_overflow

__all__ = ["has_overflowed", "take_overflow"]
