"""The primitives that programs are made of, by family.

Each has a type rule and a NumPy reference here. Most have their derivative and batching rules in
``rules/``.
"""

from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.control import cond, for_loop, while_loop
from numlift.ops.primitives.effects import fail_if, host_call
from numlift.ops.primitives.elementwise import (
    Ufunc,
    cancelling,
    convert,
    nonnegative,
    select,
    stop_gradient,
    strong_multiply,
    ufunc,
    ufunc_name,
)
from numlift.ops.primitives.fourier import Fourier
from numlift.ops.primitives.indexing import gather, scatter, update_window, window
from numlift.ops.primitives.lapack import Lapack, cholesky, det, slogdet, solve
from numlift.ops.primitives.layout import broadcast, concatenate, iota, reshape, transpose
from numlift.ops.primitives.ordering import argsort, sort
from numlift.ops.primitives.parts import from_parts, imag, real
from numlift.ops.primitives.pointwise import Paired, Pointwise, bitcast
from numlift.ops.primitives.reduction import accumulate, dot, reduce
from numlift.ops.primitives.rules import Cotangent
from numlift.ops.primitives.sizes import define_size, size_value

# With the ufuncs, these work on each element alone.
ELEMENTWISE = (convert, select, strong_multiply, real, imag, from_parts)

__all__ = [
    "ELEMENTWISE",
    "Composite",
    "Cotangent",
    "Fourier",
    "Lapack",
    "Paired",
    "Pointwise",
    "Ufunc",
    "accumulate",
    "argsort",
    "bitcast",
    "broadcast",
    "cancelling",
    "cholesky",
    "concatenate",
    "cond",
    "convert",
    "define_size",
    "det",
    "dot",
    "fail_if",
    "for_loop",
    "from_parts",
    "gather",
    "host_call",
    "imag",
    "iota",
    "nonnegative",
    "real",
    "reduce",
    "reshape",
    "scatter",
    "select",
    "size_value",
    "slogdet",
    "solve",
    "sort",
    "stop_gradient",
    "strong_multiply",
    "transpose",
    "ufunc",
    "ufunc_name",
    "update_window",
    "while_loop",
    "window",
]
