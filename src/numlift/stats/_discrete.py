"""The discrete distributions: counts, ``Categorical`` and ``Deterministic``."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from numlift import random
from numlift.ops.families.discrete import DISCRETE, log_multisets, log_subsets
from numlift.ops.families.family import Family
from numlift.ops.special.saddle_point import log_binomial, log_negative_binomial
from numlift.stats._distribution import Distribution
from numlift.stats._parameters import (
    FINITE,
    NON_NEGATIVE,
    NUMBER,
    POSITIVE,
    Constraint,
    Shape,
    double,
)
from numlift.stats.supports import Integers, Point, Simplex, Support

_COUNT = Constraint(
    "a whole number from 0 up", lambda x: (x >= 0) & (x < np.inf) & (np.floor(x) == x)
)
_BELOW_INFINITY = Constraint("below infinity", lambda x: x < np.inf)
_ANY_CHANCE = {"probs": Constraint("from 0 to 1", lambda x: (x >= 0) & (x <= 1)), "logits": NUMBER}
_SHORT_OF_CERTAIN = {
    "probs": Constraint("at least 0 and below 1", lambda x: (x >= 0) & (x < 1)),
    "logits": _BELOW_INFINITY,
}


class _Counts(Distribution):
    _family: Family

    @property
    def support(self) -> Integers:
        return Integers()

    def _shapes(self) -> list[Any]:
        """The family's parameters, as doubles."""
        raise NotImplementedError

    def _tail(self, name: str, x: Any) -> Any:
        tail = self._family.tail(name, double(x), *self._shapes(), is_discrete=True)
        return np.where(x == x, tail, np.nan)

    def _quantile(self, q: Any) -> Any:
        is_inside = (q > 0) & (q < 1)
        ends = np.where(q == 0, -1, np.where(q == 1, self.support.high, np.nan))
        return np.where(is_inside, self._search(np.where(is_inside, double(q), 0.5)), ends)

    def _search(self, q: Any) -> Any:
        """From the normal approximation, stride ever further until past the count, then bisect."""
        guess = np.rint(self._mean() + np.sqrt(self._variance()) * special.ndtri(q))
        below, above = np.full(guess.shape, -1.0), self.support.high + np.zeros(guess.shape)
        probe, stride = np.maximum(np.minimum(guess, above - 1), 0), 1.0
        while np.any(is_open := (probe > below) & (probe < above)):
            is_short = self._tail("cdf", probe) < q
            below = np.where(is_open & is_short, probe, below)
            above = np.where(is_open & ~is_short, probe, above)
            probe = probe + np.where(is_short, 1, -1) * np.maximum(stride, probe * 2.0**-52)
            is_within = (probe > below) & (probe < above)
            probe, stride = np.where(is_within, probe, np.floor((below + above) / 2)), 2 * stride
        return above


class _BernoulliTrials(_Counts):
    """Counts of trials whose chance of success is given as ``probs`` or as ``logits``."""

    probs: Any = None
    logits: Any = None

    def _store_chance(
        self, rules: dict[str, Constraint], probs: Any, logits: Any, **rest: Any
    ) -> None:
        name, chance = self._exactly_one_of(probs=probs, logits=logits)
        self._store(**rest, **{name: (chance, rules[name])})

    def _chances(self) -> tuple[Any, Any]:
        """Of success and of failure."""
        if self.logits is None:
            return double(self.probs), 1 - double(self.probs)
        return special.expit(double(self.logits)), special.expit(-double(self.logits))

    def _log_sequence(self, successes: Any, failures: Any) -> Any:
        """The log probability of one order of these outcomes."""
        if self.logits is None:
            probs = double(self.probs)
            return special.xlogy(successes, probs) + special.xlog1py(failures, -probs)
        # Infinite logits are certain, and the other outcome must then count for nothing.
        logits = double(self.logits)
        against = np.where(logits < 0, successes, -failures)
        linear = np.where(against == 0, 0, against * logits)
        likelier = special.log_expit(np.where(logits < 0, -logits, logits))
        return linear + (successes + failures) * likelier


class Bernoulli(_BernoulliTrials):
    """1 with the probability ``probs``, whose log-odds are ``logits``, and else 0."""

    _family = DISCRETE["bernoulli"]

    def __init__(self, probs: Any = None, logits: Any = None) -> None:
        self._store_chance(_ANY_CHANCE, probs, logits)

    @property
    def support(self) -> Integers:
        return Integers(0, 1)

    def _shapes(self) -> list[Any]:
        return [self._chances()[0]]

    def _log_density(self, x: Any) -> Any:
        if self.logits is None:
            return self._family.logpdf(x, self.probs)
        return special.log_expit((2 * x - 1) * self.logits)

    def _sample(self, key: Any, shape: Shape) -> Any:
        return random.bernoulli(key, self._mean(), shape)

    def _mean(self) -> Any:
        return self._chances()[0]

    def _variance(self) -> Any:
        success, failure = self._chances()
        return success * failure


class Binomial(_BernoulliTrials):
    """The successes in ``total_count`` trials, each like ``Bernoulli(probs, logits)``."""

    total_count: Any
    _family = DISCRETE["binom"]

    def __init__(self, total_count: Any, probs: Any = None, logits: Any = None) -> None:
        self._store_chance(_ANY_CHANCE, probs, logits, total_count=(total_count, _COUNT))

    @property
    def support(self) -> Integers:
        return Integers(0, self.total_count)

    def _shapes(self) -> list[Any]:
        return [double(self.total_count), self._chances()[0]]

    def _log_density(self, x: Any) -> Any:
        k, n = double(x), double(self.total_count)
        return log_subsets(k, n) + self._log_sequence(k, n - k)

    def _precise_log_density(self, x: Any) -> Any:
        k = double(x)
        return log_binomial(k, double(self.total_count) - k, *self._chances())

    def _sample(self, key: Any, shape: Shape) -> Any:
        """A trial succeeds if its uniform number is below the chance. The median settles half."""
        left, chance = (np.broadcast_to(x, shape).copy() for x in self._shapes())
        successes = np.zeros(shape)
        while np.any(left > 0):
            key, median_key = random.split(key)
            rank = np.floor(left / 2) + 1
            median = random.beta(median_key, rank, np.maximum(left + 1 - rank, 1), shape)
            is_below = (median < chance) & (left > 0)
            successes = successes + np.where(is_below, rank, 0)
            left = np.where(is_below, left - rank, rank - 1)
            chance = np.where(is_below, (chance - median) / (1 - median), chance / median)
        return successes

    def _mean(self) -> Any:
        return self.total_count * self._chances()[0]

    def _variance(self) -> Any:
        return self._mean() * self._chances()[1]


class NegativeBinomial(_BernoulliTrials):
    """The successes before ``total_count`` failures, which need not be a whole number.

    The mean is ``total_count * exp(logits)``. In SciPy it is ``nbinom(total_count, 1 - probs)``.
    """

    total_count: Any
    _family = DISCRETE["nbinom"]

    def __init__(self, total_count: Any, probs: Any = None, logits: Any = None) -> None:
        self._store_chance(_SHORT_OF_CERTAIN, probs, logits, total_count=(total_count, POSITIVE))

    def _shapes(self) -> list[Any]:
        return [double(self.total_count), self._chances()[1]]

    def _log_density(self, x: Any) -> Any:
        k, n = double(x), double(self.total_count)
        return log_multisets(k, n) + self._log_sequence(k, n)

    def _precise_log_density(self, x: Any) -> Any:
        return log_negative_binomial(double(x), double(self.total_count), *self._chances()[::-1])

    def _sample(self, key: Any, shape: Shape) -> Any:
        gamma_key, poisson_key = random.split(key)
        success, failure = self._chances()
        rate = random.gamma(gamma_key, self.total_count, shape) * (success / failure)
        return random.poisson(poisson_key, rate, shape)

    def _mean(self) -> Any:
        success, failure = self._chances()
        return self.total_count * success / failure

    def _variance(self) -> Any:
        return self._mean() / self._chances()[1]


class Poisson(_Counts):
    """With the mean ``rate``, whose logarithm is ``log_rate``."""

    rate: Any = None
    log_rate: Any = None
    _family = DISCRETE["poisson"]

    def __init__(self, rate: Any = None, log_rate: Any = None) -> None:
        name, value = self._exactly_one_of(rate=rate, log_rate=log_rate)
        self._store(**{name: (value, FINITE if rate is None else NON_NEGATIVE)})

    def _shapes(self) -> list[Any]:
        return [self._mean()]

    def _log_density(self, x: Any) -> Any:
        k = double(x)
        if self.log_rate is None:
            return self._family.logpdf(k, self._mean())
        return k * self.log_rate - special.gammaln(k + 1) - self._mean()

    def _sample(self, key: Any, shape: Shape) -> Any:
        return random.poisson(key, self._mean(), shape)

    def _mean(self) -> Any:
        return double(self.rate) if self.log_rate is None else np.exp(double(self.log_rate))

    _variance = _mean


class Categorical(Distribution):
    """A position along the last axis of ``probs``, or of the unnormalised ``logits``."""

    probs: Any = None
    logits: Any = None
    _parameter_ndims = 1

    def __init__(self, probs: Any = None, logits: Any = None) -> None:
        name, value = self._exactly_one_of(probs=probs, logits=logits)
        self._store(**{name: (value, _BELOW_INFINITY if probs is None else NON_NEGATIVE)})
        value = getattr(self, name)
        if not value.ndim or not value.shape[-1]:
            raise ValueError(self._message(f"{name} must have a last axis of categories"))
        if probs is None:
            is_valid, rule = np.max(value, axis=-1) > -np.inf, "not all be minus infinity"
        else:
            is_valid, rule = Simplex().contains(value), "sum to 1 along the last axis"
        setattr(self, name, self._checked(value, is_valid[..., None], f"{name} must {rule}"))

    @property
    def support(self) -> Integers:
        return Integers(0, self._first_parameter().shape[-1] - 1)

    def _log_probs(self) -> Any:
        return np.log(self.probs) if self.logits is None else special.log_softmax(self.logits, -1)

    def _probs(self) -> Any:
        return double(self.probs if self.logits is None else special.softmax(self.logits, -1))

    def _categories(self) -> Any:
        return np.arange(self.support.high + 1)

    def _log_density(self, x: Any) -> Any:
        index, table = np.where(self.support.contains(x), x, 0).astype(np.int64), self._log_probs()
        if table.ndim == 1:
            return table[index]
        return np.sum(np.where(index[..., None] == self._categories(), table, 0), axis=-1)

    def _sample(self, key: Any, shape: Shape) -> Any:
        return self._quantile(random.uniform(key, shape))

    def _tail(self, name: str, x: Any) -> Any:
        is_counted = self._categories() <= x[..., None]
        is_counted = is_counted if name.endswith("cdf") else ~is_counted
        probs = self._probs()
        tail = np.sum(np.where(is_counted, probs, 0), axis=-1) / np.sum(probs, axis=-1)
        return np.where(x == x, np.log(tail) if name.startswith("log") else tail, np.nan)

    def _quantile(self, q: Any) -> Any:
        running = np.cumsum(self._probs(), axis=-1)
        position = np.sum(running / running[..., -1:] < q[..., None], axis=-1)
        return np.where((q > 0) & (q <= 1), position, np.where(q == 0, -1, np.nan))

    def _mean(self) -> Any:
        return np.sum(self._probs() * self._categories(), axis=-1)

    def _variance(self) -> Any:
        return np.sum(self._probs() * (self._categories() - self._mean()[..., None]) ** 2, axis=-1)


class Deterministic(Distribution):
    """Always ``loc``. In a model it is a constant, and no parameter of the sampler's."""

    loc: Any

    def __init__(self, loc: Any) -> None:
        self._store(loc=(loc, FINITE))

    @property
    def support(self) -> Support:
        return Point(self.loc)

    def _log_density(self, x: Any) -> Any:
        return np.zeros_like(x)

    def _sample(self, key: Any, shape: Shape) -> Any:
        return np.broadcast_to(self.loc, shape).copy()

    def _tail(self, name: str, x: Any) -> Any:
        tail = double(x >= self.loc if name.endswith("cdf") else x < self.loc)
        return np.where(x == x, np.log(tail) if name.startswith("log") else tail, np.nan)

    def _quantile(self, q: Any) -> Any:
        return np.where((q >= 0) & (q <= 1), self.loc, np.nan)

    def _mean(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        return 0.0
