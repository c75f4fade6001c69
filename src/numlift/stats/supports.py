"""The sets that distributions take their values from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numlift.api.validity import is_surely
from numlift.stats._bijector import Bijector
from numlift.stats._parameters import STATIC, last_axes

__all__ = ["Image", "Integers", "Interval", "Point", "Simplex", "Support"]


@dataclass(frozen=True, eq=False)
class Support:
    """A set of values, each of which spans the last ``event_ndims`` axes of an array."""

    event_ndims: int = field(default=0, kw_only=True, metadata=STATIC)

    def contains(self, value: Any) -> Any:
        """For each value, whether it is in the set."""
        with np.errstate(all="ignore"):
            inside, own = self._contains(np.asarray(value))
        outer = self.event_ndims - own
        return np.all(inside, axis=last_axes(outer)) if outer else inside

    def _contains(self, x: Any) -> tuple[Any, int]:
        """The answers, and how many of the event's axes they have already covered."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Interval(Support):
    """The finite numbers from ``low`` to ``high``, which are included unless ``is_open``."""

    low: Any = -np.inf
    high: Any = np.inf
    is_open: bool = field(default=False, metadata=STATIC)

    def _contains(self, x: Any) -> tuple[Any, int]:
        if self.is_open:
            return (x > self.low) & (x < self.high), 0
        is_line = (self.low == -np.inf) & (self.high == np.inf)
        if not np.ndim(is_line) and is_surely(is_line):
            return np.isfinite(x), 0  # The commonest likelihoods need no more.
        return np.isfinite(x) & (x >= _rounded(self.low, x)) & (x <= _rounded(self.high, x)), 0


@dataclass(frozen=True, eq=False)
class Integers(Support):
    """The whole numbers from ``low`` to ``high``, both included."""

    low: Any = 0
    high: Any = np.inf

    def _contains(self, x: Any) -> tuple[Any, int]:
        return (x >= self.low) & (x <= self.high) & (x < np.inf) & (np.floor(x) == x), 0


@dataclass(frozen=True, eq=False)
class Simplex(Support):
    """The vectors that have no negative element and sum to 1, within 1e-6 or rounding."""

    event_ndims: int = field(default=1, kw_only=True, metadata=STATIC)

    def _contains(self, x: Any) -> tuple[Any, int]:
        tolerance = max(1e-6, 100 * float(np.finfo(np.result_type(x.dtype, 1.0)).eps))
        return np.all(x >= 0, axis=-1) & (abs(np.sum(x, axis=-1) - 1) <= tolerance), 1


@dataclass(frozen=True, eq=False)
class Point(Support):
    """Only ``value``."""

    value: Any

    def _contains(self, x: Any) -> tuple[Any, int]:
        return x == _rounded(self.value, x), 0


@dataclass(frozen=True, eq=False)
class Image(Support):
    """What ``bijector`` makes of the values in ``source``."""

    source: Support
    bijector: Bijector

    def _contains(self, x: Any) -> tuple[Any, int]:
        # Outside its range, the inverse of a bijector is not finite.
        return self.source.contains(self.bijector.inverse(x)), self.source.event_ndims


def _rounded(end: Any, x: Any) -> Any:
    """To the precision of ``x``, so that an end stays inside when it is rounded itself."""
    return np.asarray(end, x.dtype) if x.dtype.kind == "f" else end
