"""Distributions that wrap another: ``Independent``, ``Sample``, ``TransformedDistribution``."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, Self

import numpy as np

from numlift.capture.trees import map_leaves
from numlift.stats._distribution import Distribution
from numlift.stats._parameters import STATIC, Shape, as_shape, double, summed, widest, with_rank
from numlift.stats.bijectors import Bijector, for_support
from numlift.stats.supports import Image, Interval, Support

_MIRRORED = {"cdf": "sf", "logcdf": "logsf", "ppf": "isf"}
_MIRRORED |= {upper: lower for lower, upper in _MIRRORED.items()}


class _Derived(Distribution):
    distribution: Distribution

    def _derive_from(self, distribution: Distribution) -> None:
        if not isinstance(distribution, Distribution):
            raise TypeError(self._message(f"expected a distribution, but got {distribution!r}"))
        self.distribution, self._precision = distribution, distribution._precision


@dataclasses.dataclass(init=False, repr=False, eq=False)
class Independent(_Derived):
    """``distribution`` with the last axes of its batch as one event, whose log densities add.

    ``reinterpreted_batch_ndims`` says how many axes those are.
    """

    reinterpreted_batch_ndims: int = dataclasses.field(metadata=STATIC)

    def __init__(self, distribution: Distribution, reinterpreted_batch_ndims: int = 1) -> None:
        self._derive_from(distribution)
        batch = distribution.batch_shape
        if reinterpreted_batch_ndims not in range(len(batch) + 1):
            problem = f"reinterpreted_batch_ndims is {reinterpreted_batch_ndims}"
            raise ValueError(self._message(f"{problem}, but the batch shape is {batch}"))
        self.reinterpreted_batch_ndims = range(len(batch) + 1)[reinterpreted_batch_ndims]

    def _split(self) -> tuple[Shape, Shape]:
        shape = self.distribution.batch_shape
        cut = len(shape) - self.reinterpreted_batch_ndims
        return shape[:cut], shape[cut:]

    @property
    def batch_shape(self) -> Shape:
        return self._split()[0]

    @property
    def event_shape(self) -> Shape:
        return self._split()[1] + self.distribution.event_shape

    @property
    def support(self) -> Support:
        return dataclasses.replace(self.distribution.support, event_ndims=len(self.event_shape))

    def _expanded(self, batch_shape: Shape) -> Self:
        expanded = copy.copy(self)
        expanded.distribution = self.distribution.expand(batch_shape + self._split()[1])
        return expanded

    def _sample(self, key: Any, shape: Shape) -> Any:
        return self.distribution._own_sample(key, shape + self._split()[1])

    def _log_density(self, x: Any) -> Any:
        return summed(self.distribution._own_log_density(x), self.reinterpreted_batch_ndims)

    def _constrained(self, free: Any) -> tuple[Any, Any]:
        x, log_density = self.distribution._own_constrained(free)
        return x, summed(log_density, self.reinterpreted_batch_ndims)

    def _mean(self) -> Any:
        return self.distribution._mean()

    def _variance(self) -> Any:
        return self.distribution._variance()

    def _centre(self) -> Any:
        return self.distribution._centre()


class Sample(Independent):
    """Independent repeats of ``distribution`` as one event, of ``sample_shape + event_shape``."""

    def __init__(self, distribution: Distribution, sample_shape: Any) -> None:
        self._derive_from(distribution)
        batch, repeats = distribution.batch_shape, as_shape(sample_shape)
        new_axes = tuple(range(len(batch), len(batch) + len(repeats)))
        spaced = map_leaves(lambda leaf: np.expand_dims(leaf, new_axes), distribution)
        super().__init__(spaced.expand(batch + repeats), len(repeats))


class TransformedDistribution(_Derived):
    """The distribution of ``bijector(x)``, where ``x`` follows a continuous ``distribution``."""

    bijector: Bijector

    def __init__(self, distribution: Distribution, bijector: Bijector) -> None:
        self._derive_from(distribution)
        if not isinstance(bijector, Bijector):
            raise TypeError(
                self._message(f"expected a bijector such as Exp(), but got {bijector!r}")
            )
        if not _fills_its_space(distribution):
            problem = "the distribution must be continuous, and not on a simplex"
            raise ValueError(self._message(f"{problem}: use `record` to derive a value in a model"))
        if bijector.event_ndims > len(distribution.event_shape):
            distribution = Independent(distribution, bijector.event_ndims)
        event = bijector.forward_event_shape(distribution.event_shape)
        whole = distribution.batch_shape + distribution.event_shape
        shape = np.shape(bijector.forward(np.zeros(whole)))
        cut = len(shape) - len(event)
        if shape[cut:] != event:
            raise ValueError(
                self._message(f"the bijector's parameters do not fit events of {event}")
            )
        # With the full rank, the parameters stay in line with the batch when vmap stacks them.
        self.distribution = distribution.expand(shape[:cut])
        self.bijector = map_leaves(lambda leaf: with_rank(leaf, len(shape)), bijector)
        self._precision = widest([self._precision, bijector._precision])

    @property
    def batch_shape(self) -> Shape:
        return self.distribution.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.bijector.forward_event_shape(self.distribution.event_shape)

    @property
    def support(self) -> Support:
        return Image(self.distribution.support, self.bijector, event_ndims=len(self.event_shape))

    def _expanded(self, batch_shape: Shape) -> Self:
        return type(self)(self.distribution.expand(batch_shape), self.bijector)

    def _log_det(self, x: Any) -> Any:
        return self.bijector._log_det_over(x, len(self.event_shape))

    def _sample(self, key: Any, shape: Shape) -> Any:
        return self.bijector._forward(self.distribution._own_sample(key, shape))

    def _log_density(self, y: Any) -> Any:
        x = self.bijector._inverse(y)
        return self.distribution._own_log_density(x) - self._log_det(x)

    def _constrained(self, free: Any) -> tuple[Any, Any]:
        x, log_density = self.distribution._own_constrained(free)
        return self.bijector._forward(x), log_density

    def _centre(self) -> Any:
        return self.bijector._forward(self.distribution._moment(self.distribution._centre()))

    def _tail(self, name: str, y: Any) -> Any:
        if self.event_shape:
            return super()._tail(name, y)
        (low, high), is_increasing = _bounds(self.support), self.bijector._is_increasing()
        top = np.where(is_increasing, np.inf, -np.inf)
        x = np.where(y <= low, -top, np.where(y >= high, top, self.bijector._inverse(y)))
        tail = self.distribution._tail
        return np.where(is_increasing, tail(name, x), tail(_MIRRORED[name], x))

    def _inverse_tail(self, name: str, q: Any) -> Any:
        if self.event_shape:
            return super()._inverse_tail(name, q)
        inverse = self.distribution._inverse_tail
        x = np.where(self.bijector._is_increasing(), inverse(name, q), inverse(_MIRRORED[name], q))
        at_zero, at_one = _bounds(self.support)[:: 1 if name == "ppf" else -1]
        return np.where(q == 0, at_zero, np.where(q == 1, at_one, self.bijector._forward(x)))

    def _mean(self) -> Any:
        if not self.bijector._is_affine():
            return super()._mean()
        return self.bijector._forward(self.distribution.mean())

    def _variance(self) -> Any:
        if not self.bijector._is_affine():
            return super()._variance()
        variance = self.distribution.variance()
        return variance * np.exp(2 * self.bijector._log_det(np.zeros_like(variance)))


def _fills_its_space(distribution: Distribution) -> bool:
    """A Jacobian corrects neither masses, nor a density on a surface such as the simplex."""
    support, event = distribution.support, distribution.event_shape
    if not isinstance(support, Interval | Image):
        return False
    return for_support(support).inverse_event_shape(event) == event


def _bounds(support: Any) -> tuple[Any, Any]:
    if isinstance(support, Interval):
        return double(support.low), double(support.high)
    first, last = support.bijector._ends(*_bounds(support.source))
    return np.minimum(first, last), np.maximum(first, last)
