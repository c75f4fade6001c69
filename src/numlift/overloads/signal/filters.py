"""``scipy.signal``'s filters along one axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal
from numpy.lib.array_utils import normalize_axis_index

from numlift.capture.arrays.integers import with_fixed_integers
from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads._filtering import along, correlated, extended, filtered
from numlift.transforms import stop_gradient

_SECTIONS_TOGETHER = 4  # Their recurrences overlap in one loop, and their delays fit in registers.


def _floating(*arrays: Any) -> list[Any]:
    """The arrays in their common dtype. Any of them may be None."""
    given = [x if x is None else np.asarray(x) for x in arrays]
    dtype = np.result_type(*[x.dtype for x in given if x is not None])
    if dtype.char not in "fdFD":
        raise NotImplementedError(f"input type '{dtype}' not supported")
    return [x if x is None else x.astype(dtype) for x in given]


def _polynomials(b: Any, a: Any) -> tuple[Any, Any]:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim != 1 or a.ndim != 1 or b.size == 0 or a.size == 0:
        raise ValueError("the coefficients `b` and `a` must be non-empty 1-D arrays")
    return b, a


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    """Both polynomials with one length, divided by ``a[0]``."""
    size = max(len(b), len(a))
    return extended(b, 0, 0, size - len(b)) / a[0], extended(a, 0, 0, size - len(a)) / a[0]


def _columns(x: Any, axis: int) -> Any:
    x = np.moveaxis(x, axis, 0)
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def _from_columns(columns: Any, like: Any, axis: int) -> Any:
    others = (*like.shape[:axis], *like.shape[axis + 1 :])
    return np.moveaxis(columns.reshape((columns.shape[0], *others)), 0, axis)


def _final_delays(b: Any, a: Any, x: Any, y: Any, z: Any) -> Any:
    """Repeat the last steps of a filter, by which all that was in ``z`` has moved out of it."""
    count = min(len(x), len(z))
    for step in range(count):
        t = len(x) - count + step
        z = extended(z[1:], 0, 0, 1) + x[t] * b[1:, None] - y[t] * a[1:, None]
    return z


@overload(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x, zi = _floating(*_polynomials(b, a), x, zi)
    axis, order = normalize_axis_index(axis, x.ndim), max(len(b), len(a)) - 1
    if (zi is not None or len(a) == 1) and x.size == 0:
        raise ValueError("the signal cannot be empty")
    if zi is not None:
        if zi.ndim != x.ndim or zi.shape[axis] != order:
            raise ValueError("Unexpected shape for parameter zi")
        zi = np.broadcast_to(zi, (*x.shape[:axis], order, *x.shape[axis + 1 :]))
    if len(a) == 1:
        return _finite_response(b / a[0], x, axis, zi)
    (b, a), columns = _normalised(b, a), _columns(x, axis)
    z = np.zeros((order, columns.shape[1]), x.dtype) if zi is None else _columns(zi, axis)
    (y,) = filtered(columns, b[:, None], a[:, None], z)
    if zi is None:
        return _from_columns(y, x, axis)
    return _from_columns(y, x, axis), _from_columns(_final_delays(b, a, columns, y, z), x, axis)


def _finite_response(b: Any, x: Any, axis: int, zi: Any) -> Any:
    order, length = len(b) - 1, x.shape[axis]
    kernel = b[::-1].reshape([len(b) if k == axis else 1 for k in range(x.ndim)])
    if zi is None:
        return correlated(extended(x, axis, order, 0), kernel, x.shape)
    start = extended(zi, axis, 0, length)
    full = correlated(extended(x, axis, order, order), kernel, start.shape) + start
    return along(full, axis, 0, length), along(full, axis, length)


def _sections(sos: Any) -> Any:
    sos = np.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    if np.any(stop_gradient(sos[:, 3]) != 1):
        raise ValueError("sos[:, 3] should be all ones")
    return np.where(np.arange(6) == 3, 1, sos)  # Those ones cannot vary.


@overload(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x, zi = _floating(_sections(sos), x, zi)
    axis = normalize_axis_index(axis, x.ndim)
    if x.size == 0:
        raise ValueError("the signal cannot be empty")
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if zi is not None and zi.shape != shape:
        raise ValueError("Invalid zi shape: it needs the sections first, and 2 along the axis")
    delays = [_columns(z, axis) for z in (np.zeros(shape, x.dtype) if zi is None else zi)]
    pairs = zip(sos[..., None], delays, strict=True)
    operands = [part for s, z in pairs for part in (s[:3], s[3:], z)]
    signals, step = [_columns(x, axis)], 3 * _SECTIONS_TOGETHER
    for first in range(0, len(operands), step):
        signals += filtered(signals[-1], *operands[first : first + step])
    y = _from_columns(signals[-1], x, axis)
    if zi is None:
        return y
    stages = zip(sos, signals[:-1], signals[1:], delays, strict=True)
    final = [_final_delays(s[:3], s[3:], *rest) for s, *rest in stages]
    return y, np.stack([_from_columns(z, x, axis) for z in final])


def _steady_state(b: Any, a: Any) -> tuple[Any, Any]:
    """The delays and the output that a unit step ends in, for normalised filters in rows."""
    if np.any(stop_gradient(a).sum(-1) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    gain = b.sum(-1, keepdims=True) / a.sum(-1, keepdims=True)
    return np.cumsum((b - gain * a)[..., :0:-1], -1)[..., ::-1], gain


@overload(scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _polynomials(b, a)
    if max(len(b), len(a)) < 2 or stop_gradient(a[0]) == 0:
        raise ValueError("`scipy.signal.lfilter_zi` compiles for filters with delays and a[0] != 0")
    return _steady_state(*_normalised(b, a))[0]


@overload(scipy.signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Any:
    sos = np.asarray(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must be shape (n_sections, 6)")
    delays, gains = _steady_state(sos[:, :3] / sos[:, 3:4], sos[:, 3:] / sos[:, 3:4])
    return delays * np.cumprod(extended(gains[:-1], 0, 1, 0, fill=1), 0)


@overload(scipy.signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos, x = _sections(sos), np.asarray(x)
    axis = normalize_axis_index(axis, x.ndim)
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"Unknown value {padtype!r} given to padtype")
    if padlen is None:
        first_order = np.count_nonzero(stop_gradient(sos)[:, 2::3] == 0, axis=0).min()
        padlen = 3 * (2 * len(sos) + 1 - int(first_order))
    edge, length = 0 if padtype is None else max(padlen, 0), x.shape[axis]
    if length <= edge:
        raise ValueError("The length of the input vector x must be greater than padlen")
    y = extended(x, axis, edge, edge, "nearest" if padtype == "constant" else "mirror")
    if padtype == "odd":
        y = 2 * extended(x, axis, edge, edge, "nearest") - y
    zi = scipy.signal.sosfilt_zi(sos).reshape([-1] + [2 if k == axis else 1 for k in range(x.ndim)])
    for _ in ("forwards", "backwards"):
        y = np.flip(sosfilt(sos, y, axis, zi * along(y, axis, 0, 1))[0], axis)
    return along(y, axis, edge, edge + length)


@overload(scipy.signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    if mode not in ("mirror", "constant", "nearest", "wrap", "interp"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest', 'wrap' or 'interp'.")
    x = np.asarray(x)
    if x.dtype.kind == "c":
        raise unsupported("a complex signal", "Filter its two parts.")
    x = np.moveaxis(x if x.dtype == np.float32 else x.astype(np.float64), axis, -1)
    size, degree, deriv = with_fixed_integers((window_length, polyorder, deriv), "savgol_filter")
    impulses = np.eye(size)
    weights = scipy.signal.savgol_filter(impulses[size // 2], size, degree, deriv, mode="constant")
    weights = weights / delta**deriv
    y = scipy.ndimage.convolve1d(x, weights, mode=mode.replace("interp", "constant"), cval=cval)
    if mode == "interp" and (half := window_length // 2):
        if window_length > x.shape[-1]:
            raise ValueError("If mode is 'interp', window_length must not exceed the size of x.")
        responses = scipy.signal.savgol_filter(impulses, size, degree, deriv)
        y[..., :half] = x[..., :window_length] @ responses[:, :half] / delta**deriv
        y[..., -half:] = x[..., -window_length:] @ responses[:, -half:] / delta**deriv
    return np.moveaxis(y, -1, axis)
