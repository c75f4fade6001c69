"""Discrete Fourier transforms along one axis, with their rules.

Each divides its result by ``length ** norm``, where ``norm`` is 0, 0.5 or 1. The ``length`` is
that of the signal, of whose spectrum ``rfft`` and ``irfft`` hold ``length // 2 + 1`` terms.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Primitive, Size
from numlift.ir.checker import require
from numlift.ir.value import Value
from numlift.ops.primitives.costs import ROUTINE
from numlift.ops.primitives.elementwise import convert, strong_multiply
from numlift.ops.primitives.parts import complex_dtype, conjugated, real_dtype
from numlift.ops.primitives.rules.cotangent import Cotangent
from numlift.ops.primitives.shorthand import Values, index, positions

NORMS = {0: "backward", 0.5: "ortho", 1: "forward"}


class Fourier(Primitive):
    """The function of this name in ``numpy.fft``, with no padding or cropping."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._infer, self._evaluate, cost=ROUTINE)
        self.is_inverse, self.is_real = name.startswith("i"), "r" in name
        self.define_jvp(self._jvp)
        self.define_batch(self._batch)

    def _infer(self, x: ArrayType, *, axis: int, length: Size, norm: float) -> ArrayType:
        signal = (length, real_dtype(x.dtype) if self.is_real else complex_dtype(x.dtype))
        spectrum = (length // 2 + 1 if self.is_real else length, complex_dtype(x.dtype))
        given, (size, dtype) = (spectrum, signal) if self.is_inverse else (signal, spectrum)
        require(x.dtype.char in "fdFD" and (x.shape[axis], x.dtype) == given, "it does not fit")
        return ArrayType((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype)

    def run_with(self, library: Any, x: Any, *, axis: int, length: int, norm: float) -> Any:
        """By ``numpy.fft``, or by a module with the same functions."""
        mode = NORMS[1 - norm if self.is_inverse else norm]
        return getattr(library, self.name)(x, length, axis, mode)

    def _evaluate(self, x: NDArray[Any], **params: Any) -> Any:
        return self.run_with(np.fft, x, **params)

    def _jvp(self, tangents: Values, result: Value, x: Value, **params: Any) -> Value:
        return self(tangents[0], **params)

    def _batch(self, size: Size, batched: Any, x: Value, *, axis: int, **params: Any) -> Value:
        return self(x, axis=axis + 1, **params)


fft, ifft, rfft, irfft = map(Fourier, ["fft", "ifft", "rfft", "irfft"])

fft.define_transpose(lambda cotangent, x, **params: x.add(fft(cotangent, **params)))
ifft.define_transpose(lambda cotangent, x, **params: x.add(ifft(cotangent, **params)))


def _multiplicities(spectrum: Value, axis: int, length: Size) -> Value:
    """How many terms of the whole spectrum each term of its first half stands for."""
    k = positions(spectrum.shape, axis)
    return 1.0 + ((k > 0) & (2 * k < index(length)))


@rfft.define_transpose
def _rfft_transpose(cotangent: Value, x: Cotangent, *, norm: float, **where: Any) -> None:
    shares = convert(1 / _multiplicities(cotangent, **where), dtype=cotangent.dtype)
    x.add(irfft(strong_multiply(shares, conjugated(cotangent)), norm=norm, **where))


@irfft.define_transpose
def _irfft_transpose(cotangent: Value, x: Cotangent, *, norm: float, **where: Any) -> None:
    spectrum = conjugated(rfft(cotangent, norm=norm, **where))
    counts = convert(_multiplicities(spectrum, **where), dtype=spectrum.dtype)
    x.add(strong_multiply(counts, spectrum))
