"""``scipy.signal``'s direct convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads._filtering import correlated, extended

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "reflect", "symmetric": "reflect"}


def _convolved(
    x: Any, kernel: Any, mode: str, boundary: str = "constant", fill: Any = 0, is_late: bool = False
) -> Any:
    """A direct convolution. In the mode "same", ``is_late`` picks an even kernel's centre."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("Acceptable mode flags are 'valid', 'same', or 'full'.")
    dtype = np.result_type(x, kernel)
    if dtype.char in "?e" or x.size == 0 or kernel.size == 0:
        raise unsupported("convolving booleans, float16 or nothing", "Convert them to float64.")
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    if mode == "valid" and not _covers(x, kernel):
        x, kernel = kernel, x
        if not _covers(x, kernel):
            raise ValueError("For 'valid' mode, one must be as large as the other in every axis")
    for axis, size in enumerate(kernel.shape if mode != "valid" else ()):
        after = size - 1 if mode == "full" else (size - 1 + is_late) // 2
        x = extended(x, axis, size - 1 - (0 if mode == "full" else after), after, boundary, fill)
    shape = [n - k + 1 for n, k in zip(x.shape, kernel.shape, strict=True)]
    return correlated(x, np.flip(kernel), shape)


def _covers(x: Any, kernel: Any) -> bool:
    return all(n >= k for n, k in zip(x.shape, kernel.shape, strict=True))


@overload(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    x, kernel = np.asarray(in1), np.conj(np.flip(np.asarray(in2)))
    if method == "direct" and x.ndim == kernel.ndim > 0:
        return _convolved(x, kernel, mode)
    return scipy.signal.convolve(x, kernel, mode, method)


def _planar(x: Any, kernel: Any, mode: str, boundary: str, fill: Any, is_late: bool) -> Any:
    if x.ndim != 2 or kernel.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    if np.size(fill) != 1 or (np.iscomplexobj(fill) and np.result_type(x, kernel).kind != "c"):
        raise ValueError("`fillvalue` must be one number, which the result's dtype can hold")
    return _convolved(x, kernel, mode, _BOUNDARIES[boundary], fill, is_late)


@overload(scipy.signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _planar(np.asarray(in1), np.asarray(in2), mode, boundary, fillvalue, is_late=False)


@overload(scipy.signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    x, kernel = np.asarray(in1), np.flip(np.asarray(in2).conj())
    result = _planar(x, kernel, mode, boundary, fillvalue, is_late=True)
    # Where SciPy swaps the inputs, it conjugates the first in the place of the second.
    return result.conj() if mode == "valid" and not _covers(x, kernel) else result
