"""``scipy.signal``'s ``detrend``, and ``csd``, which ``welch`` and ``periodogram`` call."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads._filtering import extended, run_time_size
from numlift.transforms import stop_gradient


def _without_line(x: Any) -> Any:
    if not np.isfinite(x).all():
        raise ValueError("array must not contain infs or NaNs")
    n = x.shape[-1]
    ramp = (np.arange(n) - (n - 1) / 2).astype(x.real.dtype)
    x = x - x.mean(-1, keepdims=True)
    return x - (x * ramp).sum(-1, keepdims=True) * (ramp / max(n * (n * n - 1.0) / 12, 0.5))


@overload(scipy.signal.detrend)
def detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0) -> Any:
    x = np.asarray(data)
    if type in ("constant", "c"):
        return x - x.mean(axis, keepdims=True)
    if type not in ("linear", "l"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    x = np.moveaxis(x if x.dtype.char in "fdFD" else x.astype(np.float64), axis, -1)
    breaks = [int(place) for place in np.unique(bp) if place]
    if any(place < 0 or place > x.shape[-1] for place in breaks):
        raise ValueError("Breakpoints must be less than length of data along given axis.")
    ends = [0, *(place for place in breaks if place < x.shape[-1]), None]
    parts = [_without_line(x[..., start:stop]) for start, stop in itertools.pairwise(ends)]
    return np.moveaxis(np.concatenate(parts, -1), -1, axis)


@overload(scipy.signal.windows.tukey)
def tukey(M: int, alpha: Any = 0.5, sym: bool = True) -> Any:
    """Without SciPy's slices, whose sizes follow ``alpha``."""
    if M <= 1:
        return scipy.signal.windows.boxcar(M)
    k, last = np.arange(M), M - 1 if sym else M
    from_end, alpha = 2 * np.minimum(k, last - k) / last, np.minimum(alpha, 1.0)
    return np.where(from_end < stop_gradient(alpha), np.sin(np.pi / 2 * from_end / alpha) ** 2, 1.0)


def _taper(window: Any, nperseg: Any, length: int) -> Any:
    if not isinstance(window, str | tuple):
        window = np.asarray(window)
        if window.ndim != 1 or (nperseg is not None and nperseg != len(window)):
            raise ValueError("the window must be 1-D, with nperseg elements")
        if window.dtype.kind == "c" or len(window) > length:
            raise unsupported("a window that is complex, or longer than the signal", "Shorten it.")
        return window
    nperseg = 256 if nperseg is None else int(nperseg)
    if nperseg < 1:
        raise ValueError("nperseg must be a positive integer")
    if nperseg > length:
        message = f"{nperseg=} is greater than signal length {length}, using nperseg = {length}"
        warnings.warn(message, stacklevel=3)
    return scipy.signal.get_window(window, min(nperseg, length))


@overload(scipy.signal.csd)
def csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Any, Any]:
    signals = [np.moveaxis(np.asarray(each), axis, -1) for each in ([x] if y is x else [x, y])]
    first, second = signals[0], signals[-1]
    is_halved = return_onesided and first.dtype.kind != "c"
    if 0 in (first.size, second.size) or first.ndim != second.ndim:
        raise unsupported("signals that are empty, or differ in rank", "Broadcast them first.")
    length = max(first.shape[-1], second.shape[-1])
    taper = _taper(window, nperseg, length)
    size = len(taper)
    nfft, overlap = (
        int(size if nfft is None else nfft),
        int(size // 2 if noverlap is None else noverlap),
    )
    if nfft < size or overlap >= size:
        raise ValueError("nfft must be at least nperseg, and noverlap must be less than it")
    if scaling not in ("density", "spectrum") or stop_gradient(fs) <= 0:
        raise ValueError("scaling must be 'density' or 'spectrum', and fs must be positive")
    count = run_time_size((length - overlap) // (size - overlap))
    places = np.arange(count)[:, None] * (size - overlap) + np.arange(size)

    def spectra(signal: Any) -> Any:
        signal = extended(signal, signal.ndim - 1, 0, length - signal.shape[-1])
        segments = np.take(signal, places, -1, mode="clip")
        if callable(detrend):
            segments = np.stack([detrend(segments[..., k, :]) for k in range(count)], -2)
        elif detrend is not False and detrend is not None:
            segments = scipy.signal.detrend(segments, type=detrend)
        return (scipy.fft.rfft if is_halved else scipy.fft.fft)(segments * taper, nfft)

    u, *others = map(spectra, signals)
    power = np.conj(u) * others[0] if others else u.real**2 + u.imag**2
    frequencies = (np.fft.rfftfreq if is_halved else np.fft.fftfreq)(nfft, 1 / fs)
    k = np.arange(len(frequencies))
    folds = 1 + ((k > 0) & (2 * k < nfft)) if is_halved else 1
    scale = folds / (fs * np.sum(taper**2) if scaling == "density" else np.sum(taper) ** 2)
    dtype = np.result_type(first, second, np.complex64)
    result = (_averaged(power, average) * scale).astype(dtype if others else np.finfo(dtype).dtype)
    return frequencies, np.moveaxis(result, -1, axis)


def _averaged(power: Any, average: str) -> Any:
    """The mean, or the median without its bias, over the segments in the last axis but one."""
    count = power.shape[-2]
    if average == "mean" or count == 1:
        return power.mean(-2)
    if average != "median":
        raise ValueError("average must be 'median' or 'mean'")
    even = 2.0 * np.arange(1, (count + 1) // 2)
    median = np.median(power.real, -2)
    if power.dtype.kind == "c":
        median = median + 1j * np.median(power.imag, -2)
    return median / (1 - np.sum(1 / (even * (even + 1))))
