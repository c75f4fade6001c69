"""Effect handlers for a model's function.

``Model`` calls the function with one subclass of ``Run``, whose ``_choose`` decides what
``run.sample`` returns: a given value, a constrained one, or a fresh draw.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from numlift import random
from numlift.stats._distribution import Distribution, fits_into
from numlift.stats._parameters import Shape, as_result, as_shape, real
from numlift.stats.bijectors import Bijector, for_support
from numlift.stats.supports import Integers, Point

Values = Mapping[str, Any]


class Run:
    """The first argument of a model's function, through which it names what is random."""

    def __init__(self) -> None:
        self._pinned: Values = {}
        self._given: Values = {}
        self._names: dict[str, str] = {}  # Whether each is a "variable", "record" or "factor".
        self._values: dict[str, Any] = {}
        self._log_probs: dict[str, Any] = {}

    def sample(self, name: str, distribution: Distribution, shape: Any = ()) -> Any:
        """The value of a random variable, with independent repeats along leading axes ``shape``."""
        self._declare(name, "variable")
        if not isinstance(distribution, Distribution):
            found = type(distribution).__name__
            raise TypeError(f"{name!r} needs a distribution of nl.stats, but got a {found}")
        distribution = distribution.expand(as_shape(shape) + distribution.batch_shape)
        if name in self._pinned:
            value = self._pinned[name]
            self._observe(name, _as_many(name, distribution, value.shape), value)
        else:
            value = self._values[name] = self._choose(name, distribution)
        return value.copy()  # The function may write to it.

    def record(self, name: str, value: Any) -> Any:
        """Keep a derived quantity beside the variables, and return it."""
        self._declare(name, "record")
        self._values[name] = np.array(value)[()]
        return value

    def factor(self, name: str, log_weight: Any) -> None:
        """Add the sum of ``log_weight`` to the log density. Forward draws ignore it."""
        self._declare(name, "factor")
        self._log_probs[name] = np.array(log_weight)[()]

    def _declare(self, name: str, kind: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name comes first and is a string, not {name!r}")
        if name in self._names:
            raise ValueError(f"the model uses the name {name!r} twice: each needs its own")
        self._names[name] = kind

    def _observe(self, name: str, distribution: Distribution, value: Any) -> None:
        self._log_probs[name] = distribution.log_prob(value)

    def _choose(self, name: str, distribution: Distribution) -> Any:
        raise NotImplementedError

    def _take(self, name: str, shape: Shape) -> Any:
        if name not in self._given:
            raise ValueError(f"there is no value for {name!r}: give one, or pin it")
        value = real(self._given[name], f"the value for {name!r}")[0]
        if value.shape != shape:
            raise ValueError(f"{name!r} needs a value of shape {shape}, but got {value.shape}")
        return value[()]

    def _check_names(self) -> None:
        """A misspelt name would leave its variable to the prior."""
        variables = [name for name, kind in self._names.items() if kind == "variable"]
        unknown = [name for name in self._pinned if name not in variables]
        unknown += [name for name in self._given if name not in self._names]
        if unknown:
            known = ", ".join(map(repr, variables))
            raise ValueError(f"the model has no variable {unknown[0]!r}. It has {known or 'none'}")


class Scoring(Run):
    """Evaluates the log density of each variable at the given values."""

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if isinstance(distribution.support, Point) and name not in self._given:
            return distribution.mean()
        value = self._take(name, _shape_of(distribution))
        self._observe(name, distribution, value)
        return value

    def _check_names(self) -> None:
        super()._check_names()
        for name in self._given:
            if name in self._pinned:
                raise ValueError(f"{name!r} is pinned: leave it out, or pin it to the new value")


class Constraining(Run):
    """Constrains the given unconstrained values, and adds the Jacobians to their log densities."""

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if isinstance(distribution.support, Point):
            return distribution.mean()
        event = _bijector(name, distribution).inverse_event_shape(distribution.event_shape)
        free = distribution._argument(self._take(name, distribution.batch_shape + event))
        with np.errstate(all="ignore"):
            value, log_density = distribution._own_constrained(free)
            self._log_probs[name] = as_result(log_density, free.dtype)
            return as_result(value, free.dtype)


class Unconstraining(Run):
    """Maps the given values to an unconstrained ``position``."""

    def __init__(self) -> None:
        super().__init__()
        self.position: dict[str, Any] = {}

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if isinstance(distribution.support, Point):
            return distribution.mean()
        value = self._take(name, _shape_of(distribution))
        self.position[name] = _bijector(name, distribution).inverse(value)
        return value


class Initialising(Constraining):
    """Picks a starting ``position``: towards a prior draw, within ``reach`` of the centre.

    A variable that is given starts at that constrained value.
    """

    def __init__(self, key: Any, reach: float) -> None:
        super().__init__()
        self._key, self._reach = key, reach
        self.position: dict[str, Any] = {}

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if isinstance(distribution.support, Point):
            return distribution.mean()
        inverse = _bijector(name, distribution).inverse
        if name in self._given:
            self.position[name] = inverse(super()._take(name, _shape_of(distribution)))
        else:
            draw_key, share_key = random.split(random.fold_in(self._key, len(self._names)))
            with np.errstate(all="ignore"):
                centre = inverse(distribution._moment(distribution._centre()))
                offset = inverse(distribution.sample(draw_key)) - centre
            offset = np.clip(np.nan_to_num(offset), -self._reach, self._reach)
            share = random.uniform(share_key, centre.shape, centre.dtype)
            self.position[name] = np.where(np.isfinite(centre), centre, 0) + share * offset
        return super()._choose(name, distribution)

    def _take(self, name: str, shape: Shape) -> Any:
        return self.position[name]


class Drawing(Run):
    """Draws the variables that are not given and, if ``replicated``, the pinned ones too."""

    def __init__(self, key: Any, replicated: bool) -> None:
        super().__init__()
        self._key, self._replicated = key, replicated

    def _draw(self, distribution: Distribution) -> Any:
        return distribution.sample(random.fold_in(self._key, len(self._names)))

    def _observe(self, name: str, distribution: Distribution, value: Any) -> None:
        if self._replicated:
            self._values[name] = self._draw(distribution)

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if name in self._given:
            return self._take(name, _shape_of(distribution))
        return self._draw(distribution)


class InferringShape(Drawing):
    """Runs on the first of many given draws, to find the ``leading`` axes that they lie along."""

    def __init__(self, key: Any) -> None:
        super().__init__(key, replicated=False)
        self.leading: Shape | None = None

    def _take(self, name: str, shape: Shape) -> Any:
        draws = np.asarray(self._given[name])
        if self.leading is None:
            self.leading = draws.shape[: max(draws.ndim - len(shape), 0)]
        if draws.shape != self.leading + shape or 0 in self.leading:
            raise ValueError(
                f"the draws of {name!r} have the shape {draws.shape}, but must be one or more "
                f"values of shape {shape}, along the same leading axes as the other variables"
            )
        return draws[(0,) * len(self.leading)]


def _shape_of(distribution: Distribution) -> Shape:
    return distribution.batch_shape + distribution.event_shape


def _as_many(name: str, distribution: Distribution, shape: Shape) -> Distribution:
    """The distribution, repeated as the pinned value requires. The value itself never is."""
    cut = len(shape) - len(distribution.event_shape)
    if shape[cut:] != distribution.event_shape or not fits_into(_shape_of(distribution), shape):
        raise ValueError(
            f"{name!r} is pinned to a value of shape {shape}, "
            f"but its distribution has the shape {_shape_of(distribution)}"
        )
    return distribution.expand(shape[:cut])


def _bijector(name: str, distribution: Distribution) -> Bijector:
    if isinstance(support := distribution.support, Integers):
        raise ValueError(
            f"{name!r} is discrete, so it has no unconstrained form: "
            "pin it, or sum over it and give the result to `factor`"
        )
    return for_support(support)
