"""The methods that every distribution of one variable inherits, the user's own too.

SciPy hands a distribution's formulas only the valid elements, whose number depends on the data.
These apply the same formulas to all elements and select afterwards, which fuses and vectorises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from numlift.capture.callees.overloading import overload

# Each method's values below the support and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-math.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -math.inf),
}


def _parameters(distribution: Any, args: Any, options: Any) -> tuple[list[Any], Any, Any, Any]:
    """The shapes, the location, the scale, and where they are valid."""
    shapes, loc, scale = distribution._parse_args(*args, **options)
    shapes, loc, scale = [np.asarray(x) for x in shapes], np.asarray(loc), np.asarray(scale)
    return shapes, loc, scale, distribution._argcheck(*shapes) & (scale > 0)


def _applied(formula: Callable[..., Any], *operands: Any) -> Any:
    """A formula may count on vectors of one length."""
    arrays = np.broadcast_arrays(*operands)
    flat = [np.ravel(x) for x in arrays]
    return np.broadcast_to(formula(*flat), flat[0].shape).reshape(arrays[0].shape)


def _continuous(name: str) -> Callable[..., Any]:
    below, above = _OUTSIDE[name]

    def method(self: Any, x: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale, is_valid = _parameters(self, args, options)
        x = np.asarray((np.asarray(x) - loc) / scale, np.float64)
        values = _applied(getattr(self, f"_{name}"), x, *shapes)
        if name.endswith("pdf"):
            values = values / scale if name == "pdf" else values - np.log(scale)
            values = np.where(self._support_mask(x, *shapes), values, below)
        else:
            low, high = self._get_support(*shapes)
            values = np.where(x <= low, below, np.where(x >= high, above, values))
        return np.where(is_valid & ~np.isnan(x), values, self.badvalue)[()]

    return method


def _inverse(name: str) -> Callable[..., Any]:
    def method(self: Any, q: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale, is_valid = _parameters(self, args, options)
        q, ends = np.asarray(q), self._get_support(*shapes)
        at_zero, at_one = ends if name == "ppf" else ends[::-1]
        is_inside = (q > 0) & (q < 1)
        x = _applied(getattr(self, f"_{name}"), np.where(is_inside, q, 0.5), *shapes)
        x = np.where(q == 0, at_zero, np.where(q == 1, at_one, x)).astype(np.float64)
        is_valid = is_valid & ~np.isnan(loc) & (q >= 0) & (q <= 1)
        return np.where(is_valid, x * scale + loc, self.badvalue)[()]

    return method


def _discrete(name: str) -> Callable[..., Any]:
    below, above = _OUTSIDE[name.replace("pmf", "pdf")]

    def method(self: Any, k: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, _, is_valid = _parameters(self, args, options)
        k, (low, high) = np.asarray(np.asarray(k) - loc), self._get_support(*shapes)
        if not name.endswith("pmf"):
            is_inside = (k >= low) & (k < high) & np.isfinite(k)
        elif hasattr(self, "xk"):  # A table's values need not be integers.
            is_inside = (k >= low) & (k <= high)
        else:
            is_inside = (k >= low) & (k <= high) & self._nonzero(k, *shapes)
        # A formula may index by the count.
        safe = np.where(is_inside, k, np.maximum(low, np.minimum(high, 0)).astype(k.dtype))
        values = _applied(getattr(self, f"_{name}"), safe, *shapes).astype(np.float64)
        values = values if name.startswith("log") else np.clip(values, 0, 1)
        values = np.where(is_inside, values, np.where(k >= high, above, below))
        if name == "logcdf":  # SciPy's is 0 there regardless.
            is_valid = is_valid | (k >= high)
        return np.where(is_valid & ~np.isnan(k), values, self.badvalue)[()]

    return method


def _moment(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        def standard(_: Any, *shapes: Any) -> Any:
            asked = {"moments": "m" if name == "mean" else "v"} if self._stats_has_moments else {}
            mean, variance = self._stats(*shapes, **asked)[:2]
            if name != "mean" and variance is not None:
                return variance
            mean = self._munp(1, *shapes) if mean is None else mean
            if name == "mean":
                return mean
            return np.where(np.isinf(mean), np.inf, self._munp(2, *shapes) - mean**2)

        shapes, loc, scale, is_valid = _parameters(self, args, options)
        value = _applied(standard, loc, *shapes).astype(np.float64)
        value = value * scale + loc if name == "mean" else value * scale * scale
        value = np.where(is_valid & ~np.isnan(loc), value, self.badvalue)[()]
        return np.sqrt(value) if name == "std" else value

    return method


for _name in _OUTSIDE:
    overload(getattr(stats.rv_continuous, _name))(_continuous(_name))
    _name = _name.replace("pdf", "pmf")
    overload(getattr(stats.rv_discrete, _name))(_discrete(_name))
for _name in ("ppf", "isf"):
    overload(getattr(stats.rv_continuous, _name))(_inverse(_name))
for _name in ("mean", "var", "std"):
    overload(getattr(stats.rv_continuous, _name))(_moment(_name))
