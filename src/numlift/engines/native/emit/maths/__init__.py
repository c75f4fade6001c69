"""Emits LLVM code for NumPy's and SciPy's ufuncs, on a scalar or on a SIMD vector.

Each function takes the registers of its operands, and returns that of its result. ``ufuncs`` holds
the table that ``emit`` looks them up in.
"""

from numlift.engines.native.emit.maths.conversion import convert, register_type
from numlift.engines.native.emit.maths.logarithm import log_extended
from numlift.engines.native.emit.maths.ufuncs import (
    constant_power,
    emit,
    is_constant_power,
    supports,
)

__all__ = [
    "constant_power",
    "convert",
    "emit",
    "is_constant_power",
    "log_extended",
    "register_type",
    "supports",
]
