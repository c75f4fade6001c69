"""``Distribution``, the base class: it checks arguments and calls a subclass's formulas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from numlift.capture.trees import flatten, map_leaves
from numlift.stats._parameters import (
    Parametrised,
    Shape,
    as_result,
    as_shape,
    broadcast,
    common_shape,
    float_type,
    last_axes,
)
from numlift.stats.bijectors import for_support
from numlift.stats.supports import Integers, Support


class Distribution(Parametrised):
    """A batch of independent distributions, each over values of the shape ``event_shape``.

    The argument of a method broadcasts against ``batch_shape + event_shape``.
    """

    # How many axes the parameters of one distribution in the batch have.
    _parameter_ndims = 0

    def __init__(self) -> None:
        raise TypeError("Distribution is only a base class: use one such as Normal")

    @property
    def batch_shape(self) -> Shape:
        """The shape to which the parameters broadcast."""
        shape: Shape = self._first_parameter().shape
        return shape[: len(shape) - self._parameter_ndims]

    @property
    def event_shape(self) -> Shape:
        """The shape of one value: ``()`` for a number."""
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a sample: ``int64`` for counts, and else that of the parameters."""
        is_count = isinstance(self.support, Integers)
        return np.dtype(np.int64) if is_count else float_type(self._precision)

    @property
    def support(self) -> Support:
        """The set of possible values."""
        raise NotImplementedError

    def sample(self, key: Any, shape: Any = ()) -> Any:
        """Independent draws, in an array of ``shape + batch_shape + event_shape``."""
        with np.errstate(all="ignore"):
            return as_result(self._sample(key, as_shape(shape) + self.batch_shape), self.dtype)

    def log_prob(self, value: Any) -> Any:
        """The logarithm of the density or mass, which is minus infinity outside the support."""
        return self._log_prob(self._log_density, value)

    def _log_prob(self, formula: Callable[[Any], Any], value: Any) -> Any:
        x = self._point(value)
        is_nan = np.any(x != x, last_axes(len(self.event_shape))) if self.event_shape else x != x
        with np.errstate(all="ignore"):
            outside = np.where(is_nan, x.dtype.type(np.nan), -np.inf)
            result = np.where(self.support.contains(x), formula(x), outside)
            return as_result(result, x.dtype)

    def prob(self, value: Any) -> Any:
        """The density or mass."""
        if self._overrides("log_prob"):
            return np.exp(self.log_prob(value))
        return np.exp(self._log_prob(self._precise_log_density, value))

    def _precise_log_density(self, x: Any) -> Any:
        """Like ``_log_density``, but it may take longer to keep its digits for huge parameters."""
        return self._log_density(x)

    def cdf(self, value: Any) -> Any:
        """The probability of ``value`` or less."""
        return self._tail_at("cdf", value)

    def log_cdf(self, value: Any) -> Any:
        """The logarithm of ``cdf``, accurate where that is near 1."""
        return self._tail_at("logcdf", value)

    def survival_function(self, value: Any) -> Any:
        """The probability of more than ``value``, accurate where that is small."""
        return self._tail_at("sf", value)

    def log_survival_function(self, value: Any) -> Any:
        """The logarithm of ``survival_function``."""
        return self._tail_at("logsf", value)

    def quantile(self, q: Any) -> Any:
        """The least value whose ``cdf`` is ``q`` or more, as a float. NaN unless 0 <= q <= 1."""
        q = self._point(q)
        with np.errstate(all="ignore"):
            return as_result(self._quantile(q), q.dtype)

    def mean(self) -> Any:
        """The mean of each element: infinite if it diverges, and NaN if undefined."""
        with np.errstate(all="ignore"):
            return self._moment(self._mean())

    def variance(self) -> Any:
        """The variance of each element: infinite if it diverges, and NaN if undefined."""
        with np.errstate(all="ignore"):
            return self._moment(self._variance())

    def stddev(self) -> Any:
        """The square root of ``variance``."""
        return np.sqrt(self.variance())

    def expand(self, batch_shape: Any) -> Self:
        """The same distribution with its parameters broadcast to a larger batch."""
        old, new = self.batch_shape, as_shape(batch_shape)
        if not fits_into(old, new):
            raise ValueError(self._message(f"the batch shape {old} does not broadcast to {new}"))
        return self if new == old else self._expanded(new)

    def _expanded(self, batch_shape: Shape) -> Self:
        shape = batch_shape + self._first_parameter().shape[len(self.batch_shape) :]
        expanded: Self = map_leaves(lambda leaf: broadcast(leaf, shape), self)
        return expanded

    def _first_parameter(self) -> Any:
        return flatten(self)[0][0]

    def _point(self, value: Any) -> Any:
        x, event = self._argument(value), self.event_shape
        outer = x.ndim - len(event)
        try:
            common_shape(x.shape[:outer], self.batch_shape)
            is_fit = outer >= 0 and x.shape[outer:] == event
        except ValueError:
            is_fit = False
        if not is_fit:
            own = f"the batch shape {self.batch_shape} and the event shape {event}"
            raise ValueError(self._message(f"an argument of shape {x.shape} does not fit {own}"))
        return x

    def _tail_at(self, name: str, value: Any) -> Any:
        x = self._point(value)
        with np.errstate(all="ignore"):
            return as_result(self._tail(name, x), x.dtype)

    def _moment(self, moment: Any) -> Any:
        moment = np.asarray(moment, float_type(self._precision))
        return broadcast(moment, self.batch_shape + self.event_shape).copy()

    def _lacks(self, what: str) -> Exception:
        return NotImplementedError(
            self._message(f"{what} has no formula: estimate it from samples")
        )

    # Models and wrappers call these three, which prefer a user's override to our own formulas.

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Distribution, method)

    def _own_sample(self, key: Any, shape: Shape) -> Any:
        if self._overrides("sample"):
            return self.sample(key, shape[: len(shape) - len(self.batch_shape)])
        return self._sample(key, shape)

    def _own_log_density(self, x: Any) -> Any:
        return self.log_prob(x) if self._overrides("log_prob") else self._log_density(x)

    def _own_constrained(self, free: Any) -> tuple[Any, Any]:
        if self._overrides("log_prob"):
            return Distribution._constrained(self, free)
        return self._constrained(free)

    # Subclasses give the rest. They run with NumPy's warnings off, and may return any float dtype.

    def _sample(self, key: Any, shape: Shape) -> Any:
        """``shape`` includes the batch's axes, but not the event's."""
        raise NotImplementedError

    def _log_density(self, x: Any) -> Any:
        """The log density, which need be right only inside the support."""
        raise NotImplementedError

    def _tail(self, name: str, x: Any) -> Any:
        """``cdf``, ``logcdf``, ``sf`` or ``logsf``."""
        raise self._lacks("the distribution function")

    def _inverse_tail(self, name: str, q: Any) -> Any:
        """``ppf`` or ``isf``."""
        raise self._lacks("a quantile")

    def _quantile(self, q: Any) -> Any:
        return self._inverse_tail("ppf", q)

    def _mean(self) -> Any:
        raise self._lacks("the mean")

    def _variance(self) -> Any:
        raise self._lacks("the variance")

    def _centre(self) -> Any:
        """An ordinary value, near which a sampler can start."""
        return self._mean()

    def _constrained(self, free: Any) -> tuple[Any, Any]:
        """The default bijector's image of ``free``, and the log density of ``free`` itself."""
        bijector = for_support(self.support)
        x = bijector._forward(free)
        return x, self._own_log_density(x) + bijector._log_det_over(free, len(self.event_shape))


def fits_into(shape: Shape, whole: Shape) -> bool:
    """Whether ``shape`` broadcasts to ``whole``."""
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size == 1 or size == full for size, full in pairs)
