"""LLVM code for one element, or one vector of elements, of NumPy's ufuncs."""

from numlift.engines.native.emit.maths.conversion import convert, register_type
from numlift.engines.native.emit.maths.logarithm import log_extended
from numlift.engines.native.emit.maths.ufuncs import (
    cost,
    emit,
    is_whole_power,
    supports,
    whole_power,
)

__all__ = [
    "convert",
    "cost",
    "emit",
    "is_whole_power",
    "log_extended",
    "register_type",
    "supports",
    "whole_power",
]
