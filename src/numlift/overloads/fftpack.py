"""``scipy.fftpack``'s transforms, in terms of ``scipy.fft``."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack

from numlift.capture.callees.overloading import overload

_HINTS = ("overwrite_x",)


def _transform(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    shape: Any = None,
    axes: Any = ...,
    norm: Any = None,
) -> Any:
    """The inverse sine and cosine transforms are forward ones, and so are not scaled."""
    if name.startswith("id"):
        name, type = name[1:], 5 - type if type in (2, 3) else type
    options = {"type": type} if name.startswith("d") else {}
    if name.endswith("t"):
        return getattr(scipy.fft, name)(x, n=n, axis=axis, norm=norm, **options)
    if axes is ...:
        axes = (-2, -1) if name.endswith("2") else None
    if shape is not None and axes is None and np.size(shape) != np.ndim(x):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return getattr(scipy.fft, name)(x, s=shape, axes=axes, norm=norm, **options)


@overload(scipy.fftpack.rfft, ignoring=_HINTS)
def rfft(x: Any, n: Any = None, axis: int = -1) -> Any:
    """The real and imaginary parts in turn, without those that are always zero."""
    spectrum = np.moveaxis(scipy.fft.rfft(x, n, axis), axis, -1)
    pairs = np.stack([spectrum.real, spectrum.imag], -1).reshape((*spectrum.shape[:-1], -1))
    length = np.shape(x)[axis] if n is None else n
    return np.moveaxis(np.concatenate([pairs[..., :1], pairs[..., 2 : length + 1]], -1), -1, axis)


@overload(scipy.fftpack.irfft, ignoring=_HINTS)
def irfft(x: Any, n: Any = None, axis: int = -1) -> Any:
    x = np.moveaxis(np.asarray(x), axis, -1)
    if x.dtype.kind == "c":
        raise TypeError("x must be a real sequence")
    length, zero = x.shape[-1] if n is None else n, np.zeros_like(x[..., :1])
    parts = np.concatenate([x[..., :1], zero, x[..., 1:length], zero], -1)
    spectrum = parts[..., :-1:2] + 1j * parts[..., 1::2]
    return np.moveaxis(scipy.fft.irfft(spectrum, length), -1, axis)


for _stem in ("fft", "fft2", "fftn", "dct", "dctn", "dst", "dstn"):
    for _name in (_stem, "i" + _stem):
        _function = functools.partial(_transform, _name)
        overload(getattr(scipy.fftpack, _name), ignoring=_HINTS)(_function)
