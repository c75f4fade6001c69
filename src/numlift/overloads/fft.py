"""``scipy.fft``, in terms of ``numpy.fft``."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numlift.capture.callees.overloading import overload
from numlift.overloads._filtering import along

_HINTS = ("overwrite_x", "workers")
_EXPONENTS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _inexact(x: Any) -> Any:
    x = np.asarray(x)
    return x.astype(np.promote_types(x.dtype, np.float32) if x.dtype.kind in "fc" else np.float64)


def _lengths_and_axes(x: Any, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length of each axis to transform, which is None where ``s`` does not give it."""
    if s is not None and not np.iterable(s):
        s = [s]
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = normalize_axis_tuple(axes, x.ndim)
    if s is None:
        return [(None, axis) for axis in axes]
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _along_one(name: str, x: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _in_steps(name, _inexact(x), [(n, normalize_axis_index(axis, np.ndim(x)))], norm)


def _along_several(
    name: str, default_axes: Any, x: Any, s: Any = None, axes: Any = ..., norm: Any = None
) -> Any:
    steps = _lengths_and_axes(np.asarray(x), s, default_axes if axes is ... else axes)
    if not steps and name in ("fft", "ifft"):
        return x
    if not steps:
        raise ValueError("at least 1 axis must be transformed")
    return _in_steps(name, _inexact(x), steps, norm)


def _in_steps(name: str, x: Any, steps: list[tuple[Any, int]], norm: Any) -> Any:
    """``name`` is that of the transform along the last of the axes."""
    if name in ("fft", "ifft") and x.dtype.kind == "f":
        return _completed(_in_steps("rfft" if name == "fft" else "ihfft", x, steps, norm), x, steps)
    last = getattr(np.fft, name)
    others = np.fft.ifft if name.startswith("i") else np.fft.fft
    order = [(others, *step) for step in steps[:-1]]
    order.insert(len(order) if name in ("irfft", "hfft") else 0, (last, *steps[-1]))
    for transform, n, axis in order:
        x = transform(x, n, axis, norm)
    return x


def _completed(half: Any, x: Any, steps: list[tuple[Any, int]]) -> Any:
    """The whole spectrum of the real ``x``, from the half that the last of the steps leaves."""
    n, last = steps[-1]
    rest = along(half, last, ((x.shape[last] if n is None else n) - 1) // 2, 0, -1).conj()
    for _, axis in steps[:-1]:
        rest = np.concatenate([along(rest, axis, 0, 1), along(rest, axis, None, 0, -1)], axis)
    return np.concatenate([half, rest], last)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _one = functools.partial(_along_one, _name)
    overload(getattr(scipy.fft, _name), ignoring=_HINTS)(_one)
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _several = functools.partial(_along_several, _name, _axes)
        overload(getattr(scipy.fft, _name + _suffix), ignoring=_HINTS)(_several)


def _phases(angles: Any, like: Any) -> Any:
    """``exp(-1j * pi * angles)``, in the precision of ``like``."""
    radians = (np.pi * angles).astype(like.dtype)
    return np.cos(radians) - 1j * np.sin(radians)


def _alternated(x: Any) -> Any:
    return x * (1 - 2 * (np.arange(x.shape[-1]) % 2)).astype(x.dtype)


def _cosine(x: Any, type: int) -> Any:
    """The unscaled cosine transform of real rows. Types 2 and 3 are Makhoul's (1980)."""
    n = x.shape[-1]
    half = n // 2 + 1
    if type == 1:
        return np.fft.rfft(np.concatenate([x, x[..., -2:0:-1]], -1), 2 * n - 2).real
    if type == 2:
        shuffled = np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)
        spectrum = np.fft.rfft(shuffled, n) * (2 * _phases(np.arange(half) / (2 * n), x))
        return np.concatenate([spectrum.real, -spectrum.imag[..., n - half : 0 : -1]], -1)
    if type == 3:
        mirrored = np.concatenate([np.zeros_like(x[..., :1]), x[..., ::-1]], -1)[..., :half]
        spectrum = (x[..., :half] - 1j * mirrored) * _phases(-np.arange(half) / (2 * n), x)
        shuffled = np.fft.irfft(spectrum, n, norm="forward")
        pairs = [shuffled[..., : (n + 1) // 2], shuffled[..., ::-1][..., : (n + 1) // 2]]
        return np.stack(pairs, -1).reshape((*x.shape[:-1], 2 * ((n + 1) // 2)))[..., :n]
    k = np.arange(n)
    if n % 2:
        spectrum = np.fft.fft(x * _phases(k / (2 * n), x), 2 * n)[..., :n]
        return 2 * (spectrum * _phases((2 * k + 1) / (4 * n), x)).real
    k = k[: n // 2]
    packed = (x[..., ::2] + 1j * x[..., ::-2]) * _phases((4 * k + 1) / (4 * n), x)
    spectrum = np.fft.fft(packed) * (2 * _phases(k / n, x))
    return np.stack([spectrum.real, -spectrum.imag[..., ::-1]], -1).reshape(x.shape)


def _sine(x: Any, type: int) -> Any:
    """The unscaled sine transform of real rows."""
    if type == 1:
        zero = np.zeros_like(x[..., :1])
        return -np.fft.rfft(np.concatenate([zero, x, zero, -x[..., ::-1]], -1)).imag[..., 1:-1]
    if type == 2:
        return _cosine(_alternated(x), 2)[..., ::-1]
    return _alternated(_cosine(x[..., ::-1], type))


def _trigonometric(x: Any, is_sine: bool, type: int, exponent: float, is_orthogonal: bool) -> Any:
    """The transform of real rows, divided by the length of its period to the ``exponent``."""
    n = x.shape[-1]
    period = 2 * n if type != 1 else 2 * n + 2 if is_sine else 2 * n - 2
    if period < 2:
        raise RuntimeError("zero-length FFT requested")
    k, ends = np.arange(n), np.ones((), x.dtype)
    if is_orthogonal and type != 4 and not (is_sine and type == 1):
        is_end = (k == 0) | (k == n - 1) if type == 1 else k == (n - 1 if is_sine else 0)
        ends = np.where(is_end, np.sqrt(2), 1).astype(x.dtype)
    y = (_sine if is_sine else _cosine)(x if type == 2 else x * ends, type)
    return y * (float(period) ** -exponent / (1.0 if type == 3 else ends))


def _real_along_several(
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    orthogonalize: Any = None,
) -> Any:
    """``name`` is "dct" or "dst", after an "i" for the inverse."""
    if type not in (1, 2, 3, 4) or norm not in _EXPONENTS:
        raise ValueError(f"invalid type {type!r} or norm {norm!r}")
    type, exponent = operator.index(type), _EXPONENTS[norm]
    if name.startswith("i"):
        type, exponent = 5 - type if type in (2, 3) else type, 1 - exponent
    for n, axis in _lengths_and_axes(np.asarray(x), s, axes):
        x = np.moveaxis(_inexact(x), axis, -1)
        if (x.shape[-1] if n is None else n) < 1:
            raise ValueError("invalid number of data points specified")
        if n is not None:
            x = np.concatenate([x, np.zeros((*x.shape[:-1], n), x.dtype)], -1)[..., :n]
        is_complex = x.dtype.kind == "c"  # SciPy then does not pass ``orthogonalize`` on.
        is_orthogonal = norm == "ortho" if orthogonalize is None or is_complex else orthogonalize
        how = name.endswith("dst"), type, exponent, is_orthogonal
        y = _trigonometric(x.real, *how)
        x = np.moveaxis(y + 1j * _trigonometric(x.imag, *how) if is_complex else y, -1, axis)
    return x


def _real_along_one(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    orthogonalize: Any = None,
) -> Any:
    axes = [normalize_axis_index(axis, np.ndim(x))]
    if n is not None and n < 1:
        raise ValueError("invalid number of data points specified")
    return _real_along_several(name, x, type, n if n is None else [n], axes, norm, orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    for _suffix, _function in (("", _real_along_one), ("n", _real_along_several)):
        _transform = functools.partial(_function, _name)
        overload(getattr(scipy.fft, _name + _suffix), ignoring=_HINTS)(_transform)
