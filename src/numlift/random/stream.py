"""``Stream``: a key and a counter, with a method for each sampler.

Capture traces this module as it does the user's code, and so sees the counter advance.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.capture.state.recording import expect_changes
from numlift.capture.writes import counters
from numlift.random import keys, samplers, selection
from numlift.random.generators import PHILOX, Domain

_UNCARRIED = (
    "a Stream is advanced inside a vmap, a kernel or a custom rule, but was made outside it",
    "Pass in keys, such as nl.random.split(stream.next_key(), n), or seed a Stream inside",
)


class Stream:
    """A sequence of keys, with a method for each sampler that takes the next one.

    The seed is anything that ``key`` takes. A stream advances under ``jit``, derivatives and
    compiled loops as it does in plain Python, and it pickles.
    """

    def __init__(self, seed: Any = None, *, generator: str = PHILOX.name) -> None:
        self._key = keys.single(keys.key(seed, generator=generator), "Stream")
        self._count = counters.counter()

    def __copy__(self) -> Stream:
        twin = Stream(self._key)
        twin._count[...] = self._count
        return twin

    def next_key(self) -> Any:
        """A new key. This advances the stream."""
        key = self._derived(Domain.NEXT)
        counters.advance(self._count, *_UNCARRIED)
        return key

    def kernel_key(self) -> Any:
        """A key for code that derives its own, which stays the same until the stream advances.

        It is independent of all that ``next_key`` gives.
        """
        return self._derived(Domain.KERNEL)

    def _derived(self, domain: Domain) -> Any:
        expect_changes(self, "_key", "_count")
        return keys.derive(self._key, self._count, domain)

    def spawn(self) -> Stream:
        """An independent stream. This advances the present one."""
        return Stream(self.next_key())

    def bits(self, shape: Any = (), dtype: Any = np.uint32) -> Any:
        """``nl.random.bits`` with the next key."""
        return samplers.bits(self.next_key(), shape, dtype)

    def uniform(
        self, shape: Any = None, dtype: Any = np.float64, minval: Any = 0.0, maxval: Any = 1.0
    ) -> Any:
        """``nl.random.uniform`` with the next key."""
        return samplers.uniform(self.next_key(), shape, dtype, minval, maxval)

    def normal(
        self, shape: Any = None, dtype: Any = np.float64, *, loc: Any = 0.0, scale: Any = 1.0
    ) -> Any:
        """``nl.random.normal`` with the next key."""
        return samplers.normal(self.next_key(), shape, dtype, loc=loc, scale=scale)

    def exponential(self, shape: Any = None, dtype: Any = np.float64, *, scale: Any = 1.0) -> Any:
        """``nl.random.exponential`` with the next key."""
        return samplers.exponential(self.next_key(), shape, dtype, scale=scale)

    def gumbel(
        self, shape: Any = None, dtype: Any = np.float64, *, loc: Any = 0.0, scale: Any = 1.0
    ) -> Any:
        """``nl.random.gumbel`` with the next key."""
        return samplers.gumbel(self.next_key(), shape, dtype, loc=loc, scale=scale)

    def truncated_normal(
        self, lower: Any, upper: Any, shape: Any = None, dtype: Any = np.float64
    ) -> Any:
        """``nl.random.truncated_normal`` with the next key."""
        return samplers.truncated_normal(self.next_key(), lower, upper, shape, dtype)

    def gamma(self, a: Any, shape: Any = None, dtype: Any = np.float64, *, scale: Any = 1.0) -> Any:
        """``nl.random.gamma`` with the next key."""
        return samplers.gamma(self.next_key(), a, shape, dtype, scale=scale)

    def loggamma(self, a: Any, shape: Any = None, dtype: Any = np.float64) -> Any:
        """``nl.random.loggamma`` with the next key."""
        return samplers.loggamma(self.next_key(), a, shape, dtype)

    def beta(self, a: Any, b: Any, shape: Any = None, dtype: Any = np.float64) -> Any:
        """``nl.random.beta`` with the next key."""
        return samplers.beta(self.next_key(), a, b, shape, dtype)

    def bernoulli(self, p: Any = 0.5, shape: Any = None) -> Any:
        """``nl.random.bernoulli`` with the next key."""
        return samplers.bernoulli(self.next_key(), p, shape)

    def poisson(self, lam: Any, shape: Any = None, dtype: Any = np.int64) -> Any:
        """``nl.random.poisson`` with the next key."""
        return samplers.poisson(self.next_key(), lam, shape, dtype)

    def integers(
        self,
        low: Any,
        high: Any,
        shape: Any = None,
        dtype: Any = np.int64,
        *,
        endpoint: bool = False,
    ) -> Any:
        """``nl.random.integers`` with the next key."""
        return samplers.integers(self.next_key(), low, high, shape, dtype, endpoint=endpoint)

    def categorical(self, logits: Any, axis: int = -1, shape: Any = None) -> Any:
        """``nl.random.categorical`` with the next key."""
        return selection.categorical(self.next_key(), logits, axis, shape)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """``nl.random.permutation`` with the next key."""
        return selection.permutation(self.next_key(), x, axis)

    def choice(
        self, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
    ) -> Any:
        """``nl.random.choice`` with the next key."""
        return selection.choice(self.next_key(), a, shape, replace, p, axis)
