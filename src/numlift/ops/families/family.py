"""``Family``: the formulas of a univariate distribution, and ways to derive some from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Formula: TypeAlias = Callable[..., Any]


def _all_positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, (shape > 0 for shape in shapes), True)


@dataclass(frozen=True)
class Family:
    """A distribution with no shift or scale. Its formulas take a point and then the shapes.

    They need hold only inside the support, and for valid shapes.
    """

    logpdf: Formula
    cdf: Formula
    sf: Formula
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    support: Formula = lambda *shapes: (-math.inf, math.inf)
    is_valid: Formula = _all_positive
    is_open: bool = False
    """Whether the density is zero at the ends of the support."""
    precise_logpdf: Formula | None = None
    """A slower ``logpdf`` that keeps its digits for huge shapes, where SciPy's density does."""

    def pdf(self, x: Any, *shapes: Any) -> Any:
        """The density inside the support."""
        return np.exp((self.precise_logpdf or self.logpdf)(x, *shapes))

    def tail(self, name: str, x: Any, *shapes: Any, is_discrete: bool = False) -> Any:
        """``cdf``, ``sf``, ``logcdf`` or ``logsf``, at any point."""
        formula, below, above = {
            "cdf": (self.cdf, 0.0, 1.0),
            "sf": (self.sf, 1.0, 0.0),
            "logcdf": (self.logcdf or _logarithm(self.cdf, self.sf), -np.inf, 0.0),
            "logsf": (self.logsf or _logarithm(self.sf, self.cdf), 0.0, -np.inf),
        }[name]
        low, high = self.support(*shapes)
        within = formula(np.floor(x) if is_discrete else x, *shapes)
        is_below = x < low if is_discrete else x <= low
        return np.where(is_below, below, np.where(x >= high, above, within))

    def inverse(self, name: str, q: Any, *shapes: Any) -> Any:
        """``ppf`` or ``isf``, of any number."""
        at_zero, at_one = self.support(*shapes)[:: 1 if name == "ppf" else -1]
        within = np.where((q > 0) & (q < 1), getattr(self, name)(q, *shapes), np.nan)
        return np.where(q == 0, at_zero, np.where(q == 1, at_one, within))


def log_complement(logarithm: Any) -> Any:
    """``log(1 - exp(logarithm))``."""
    near_one = logarithm > -math.log(2)
    return np.where(near_one, np.log(-np.expm1(logarithm)), np.log1p(-np.exp(logarithm)))


def from_logsf(
    logpdf: Formula, logsf: Formula, inverse: Formula | None = None, **rest: Any
) -> Family:
    """``inverse`` gives the point at which ``logsf`` has a value."""
    return Family(
        logpdf,
        cdf=lambda *xs: -np.expm1(logsf(*xs)),
        sf=lambda *xs: np.exp(logsf(*xs)),
        logcdf=lambda *xs: log_complement(logsf(*xs)),
        logsf=logsf,
        ppf=inverse and (lambda q, *shapes: inverse(np.log1p(-q), *shapes)),
        isf=inverse and (lambda q, *shapes: inverse(np.log(q), *shapes)),
        **rest,
    )


def _at_negative(formula: Formula | None) -> Any:
    return formula and (lambda x, *shapes: formula(-x, *shapes))


def _negative(formula: Formula | None) -> Any:
    return formula and (lambda *xs: 0 - formula(*xs))


def symmetric(logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> Family:
    return Family(logpdf, cdf, _at_negative(cdf), logcdf, _at_negative(logcdf), ppf, _negative(ppf))


def mirrored(family: Family) -> Family:
    """That of minus the variable, for a family on the whole line."""
    formulas = map(
        _at_negative, (family.logpdf, family.sf, family.cdf, family.logsf, family.logcdf)
    )
    return Family(*formulas, _negative(family.isf), _negative(family.ppf))  # type: ignore[call-arg]


def _logarithm(own: Formula, other: Formula) -> Formula:
    """Beyond one half, the other tail has more digits."""

    def formula(*xs: Any) -> Any:
        probability = own(*xs)
        return np.where(probability < 0.5, np.log(probability), np.log1p(-other(*xs)))

    return formula
