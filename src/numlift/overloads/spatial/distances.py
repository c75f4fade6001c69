"""Distances between many pairs of points. Capture follows SciPy's functions of a single pair."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from numlift.capture.callees.overloading import overload
from numlift.capture.plain import is_known
from numlift.ops.refusals import unsupported
from numlift.overloads._filtering import run_time_size
from numlift.transforms import stop_gradient, vmap

Array = Any

# Each metric takes points that broadcast, with their coordinates on the last axis.


def _total(terms: Array, w: Array | None) -> Array:
    return np.sum(terms if w is None else w * terms, axis=-1)


def _sqeuclidean(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.square(u - v), w)


def _euclidean(u: Array, v: Array, w: Array = None) -> Array:
    return np.sqrt(_sqeuclidean(u, v, w))


def _cityblock(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.abs(u - v), w)


def _chebyshev(u: Array, v: Array, w: Array = None) -> Array:
    gaps = np.abs(u - v) if w is None else np.where(stop_gradient(w) > 0, np.abs(u - v), 0)
    return np.fmax.reduce(gaps, axis=-1, initial=0)


def _minkowski(u: Array, v: Array, p: Any = 2.0, w: Array = None) -> Array:
    if p == 2:
        return _euclidean(u, v, w)
    if p == 1:
        return _cityblock(u, v, w)
    return _chebyshev(u, v, w) if p == math.inf else _total(np.abs(u - v) ** p, w) ** (1 / p)


def _seuclidean(u: Array, v: Array, V: Array) -> Array:
    return np.sqrt(_total(np.square((u - v) / np.sqrt(V)), None))


def _mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    return np.sqrt(_total(((u - v) @ VI) * (u - v), None))


def _cosine(u: Array, v: Array, w: Array = None) -> Array:
    gap = 1 - _total(u * v, w) / (np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w)))
    held = stop_gradient(gap)
    return gap + (np.clip(held, 0, 2) - held)  # Only rounding is clipped, so there is no kink.


def _correlation(u: Array, v: Array, w: Array = None) -> Array:
    u, v = (x - np.average(x, axis=-1, weights=w, keepdims=True) for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Array, v: Array, w: Array = None) -> Array:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / (size + (stop_gradient(size) == 0)), w)


def _braycurtis(u: Array, v: Array, w: Array = None) -> Array:
    return _cityblock(u, v, w) / _total(np.abs(u + v), w)


def _jensenshannon(u: Array, v: Array) -> Array:
    is_valid = [~np.any(x < 0, axis=-1) & np.any(x != 0, axis=-1) for x in stop_gradient((u, v))]
    u, v = (x / np.sum(x, axis=-1, keepdims=True) for x in (u, v))
    left, right = (np.where(stop_gradient(x) > 0, x * np.log(2 * x / (u + v)), 0) for x in (u, v))
    divergence = _total(left + right, None)
    return np.where(is_valid[0] & is_valid[1], np.sqrt(divergence / 2), math.inf)


def _hamming(u: Array, v: Array, w: Array = None) -> Array:
    differs = stop_gradient(u) != stop_gradient(v)
    return _total(differs, w) / (u.shape[-1] if w is None else np.sum(w))


def _jaccard(u: Array, v: Array, w: Array = None) -> Array:
    u, v = stop_gradient(u) != 0, stop_gradient(v) != 0
    either = _total(u | v, w)
    return _total(u ^ v, w) / (either + (stop_gradient(either) == 0))


_NAMES: dict[Callable[..., Array], str] = {
    _braycurtis: "braycurtis",
    _canberra: "canberra",
    _chebyshev: "chebyshev chebychev cheby cheb ch",
    _cityblock: "cityblock cblock cb c",
    _correlation: "correlation co",
    _cosine: "cosine cos",
    _euclidean: "euclidean euclid eu e",
    _hamming: "hamming matching hamm ha h",
    _jaccard: "jaccard jacc ja j",
    _jensenshannon: "jensenshannon js",
    _mahalanobis: "mahalanobis mahal mah",
    _minkowski: "minkowski mi m pnorm",
    _seuclidean: "seuclidean se s",
    _sqeuclidean: "sqeuclidean sqe sqeuclid",
}
_METRICS = {name: metric for metric, names in _NAMES.items() for name in names.split()}


def _metric(metric: Any, samples: list[Array], options: dict[str, Any]) -> Callable[..., Array]:
    """The function of two arrays of points. The ``samples`` give the default ``V`` or ``VI``."""
    options = {name: value for name, value in options.items() if value is not None}
    if metric is distance.seuclidean or metric is distance.mahalanobis:
        metric = metric.__name__
    if callable(metric):
        return lambda u, v: _pair_by_pair(lambda a, b: metric(a, b, **options), u, v)
    if not isinstance(metric, str) or metric.lower() not in _METRICS:
        raise unsupported(f"the metric {metric!r}", "Pass a function of two points instead.")
    function, size = _METRICS[metric.lower()], samples[0].shape[1]
    if function is _seuclidean and "V" not in options:
        options["V"] = np.var(np.vstack(samples), axis=0, ddof=1, dtype=np.float64)
    if function is _mahalanobis and "VI" not in options:
        if sum(len(each) for each in samples) <= size:
            raise ValueError("There are too few observations: the covariance matrix is singular.")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.vstack(samples).T))).T
    for name, shape in (("w", (size,)), ("V", (size,)), ("VI", (size, size))):
        if name in options:
            options[name] = np.asarray(options[name], dtype=np.float64)
            if options[name].shape != shape:
                raise ValueError(f"`{name}` must have the shape {shape}")
    if "w" in options and np.any(stop_gradient(options["w"]) < 0):
        raise ValueError("Input weights should be all non-negative")
    return lambda u, v: function(u.astype(np.float64), v.astype(np.float64), **options)


def _pair_by_pair(metric: Callable[[Array, Array], Any], u: Array, v: Array) -> Array:
    if u.ndim == 2:
        return np.asarray(vmap(metric)(u, v), dtype=np.float64).reshape(len(u))
    table = vmap(vmap(metric, in_axes=(None, 0)), in_axes=(0, None))(u[:, 0], v[0])
    return np.asarray(table, dtype=np.float64).reshape(len(u), v.shape[1])


def _points(x: Any) -> Array:
    points = np.asarray(x)
    if points.ndim != 2 or points.dtype.kind == "c":
        raise ValueError("The points must be a 2-dimensional array of real numbers.")
    return points


def _stored(distances: Array, out: Array | None) -> Array:
    if out is None:
        return distances
    if out.shape != distances.shape or out.dtype != distances.dtype:
        raise ValueError("Output array has incorrect shape or type.")
    out[...] = distances
    return out


@overload(distance.cdist)
def cdist(
    XA: Any,
    XB: Any,
    metric: Any = "euclidean",
    *,
    out: Any = None,
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Array:
    u, v = _points(XA), _points(XB)
    if u.shape[1] != v.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    between = _metric(metric, [u, v], {"p": p, "w": w, "V": V, "VI": VI})
    return _stored(between(u[:, None], v[None]), out)


def _pairs(count: int) -> tuple[Array, Array]:
    """``np.triu_indices(count, 1)``, for a count that may be known only at run time."""
    if is_known(count):
        return np.triu_indices(count, 1)
    total = run_time_size(count * (count - 1) // 2)
    later = total - 1 - np.arange(total)  # Counted from the end, the rows have 1, 2, 3... pairs.
    rows = ((np.sqrt(8.0 * later + 1) - 1) / 2).astype(np.int64)
    return count - 2 - rows, count - 1 - later + (rows * (rows + 1) >> 1)


@overload(distance.pdist)
def pdist(
    X: Any,
    metric: Any = "euclidean",
    *,
    out: Any = None,
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Array:
    x = _points(X)
    between = _metric(metric, [x], {"p": p, "w": w, "V": V, "VI": VI})
    first, second = _pairs(len(x))
    return _stored(between(x[first], x[second]), out)


@overload(distance.squareform)
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Array:
    x = np.atleast_1d(X)
    if x.ndim > 2 or force.lower() == ("tovector" if x.ndim == 1 else "tomatrix"):
        raise ValueError("X must be a distance vector or a distance matrix, as `force` asks.")
    if x.ndim == 2:
        held = stop_gradient(x)
        if x.shape[0] != x.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks and not np.all(held == held.T):
            raise ValueError("Distance matrix 'X' must be symmetric.")
        if checks and np.any(np.diagonal(held) != 0):
            raise ValueError("Distance matrix 'X' diagonal must be zero.")
        return x[np.triu_indices(len(x), 1)]
    count = math.isqrt(2 * len(x)) + 1
    if count * (count - 1) != 2 * len(x):
        raise ValueError("Incompatible vector size. It must be n choose 2 for some integer n.")
    if count == 1:
        return np.zeros((1, 1), x.dtype)
    numbers = np.arange(count)
    low, high = np.minimum(numbers[:, None], numbers), np.maximum(numbers[:, None], numbers)
    places = (low * (2 * count - low - 3) >> 1) + high - 1
    return np.where(low == high, np.zeros((), x.dtype), np.take(x, places, mode="clip"))


@overload(spatial.distance_matrix, ignoring=["threshold"])
def distance_matrix(x: Any, y: Any, p: Any = 2.0) -> Array:
    if p == math.inf:  # Unlike the metric, it passes a NaN on.
        return spatial.minkowski_distance(_points(x)[:, None], _points(y), p)
    return cdist(x, y, "minkowski", p=p)
