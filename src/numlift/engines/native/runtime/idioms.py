"""The path by which ``codegen/`` imports these."""

from numlift.engines.native.llvm.idioms import Struct as Record
from numlift.engines.native.llvm.idioms import atomic_get, atomic_update

__all__ = ["Record", "atomic_get", "atomic_update"]
