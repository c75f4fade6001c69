"""What SciPy's distributions of one variable share: arguments, supports and invalid parameters."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import stats

from numlift.ops.broadcasting import broadcast_together
from numlift.ops.conversion import as_array, cast
from numlift.ops.refusals import unsupported
from numlift.ops.registry import BOUND_METHODS
from numlift.ops.ufuncs import select
from numlift.ops.value import Value

Formula: TypeAlias = Callable[..., Any]


def _all_positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, (shape > 0 for shape in shapes), True)


@dataclass(frozen=True)
class Law:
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


def log_complement(logarithm: Any) -> Any:
    """``log(1 - exp(logarithm))``."""
    near_one = logarithm > -math.log(2)
    return np.where(near_one, np.log(-np.expm1(logarithm)), np.log1p(-np.exp(logarithm)))


def from_logsf(logpdf: Formula, logsf: Formula, inverse: Formula | None = None, **rest: Any) -> Law:
    """``inverse`` gives the point at which ``logsf`` has a value."""
    return Law(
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


def symmetric(logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> Law:
    return Law(logpdf, cdf, _at_negative(cdf), logcdf, _at_negative(logcdf), ppf, _negative(ppf))


def mirrored(law: Law) -> Law:
    """That of minus the variable, for a law on the whole line."""
    formulas = map(_at_negative, (law.logpdf, law.sf, law.cdf, law.logsf, law.logcdf))
    return Law(*formulas, _negative(law.isf), _negative(law.ppf))  # type: ignore[call-arg]


def _logarithm(own: Formula, other: Formula) -> Formula:
    """Beyond one half, the other tail has more digits."""

    def formula(*xs: Any) -> Any:
        probability = own(*xs)
        return np.where(probability < 0.5, np.log(probability), np.log1p(-other(*xs)))

    return formula


class _Method:
    """One method of one distribution, with SciPy's arguments."""

    def __init__(self, distribution: Any, law: Law, name: str) -> None:
        self._law, self._name = law, name
        self._is_discrete = isinstance(distribution, stats.rv_discrete)
        kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        point = "q" if name in ("ppf", "isf") else "k" if self._is_discrete else "x"
        shapes = (distribution.shapes or "").replace(",", " ").split()
        defaults = dict.fromkeys([point, *shapes], required) | {"loc": 0}
        defaults |= {} if self._is_discrete else {"scale": 1}
        self._signature = inspect.Signature(
            [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
        )

    def __call__(self, *args: Any, **options: Any) -> Value:
        bound = self._signature.bind(*args, **options)
        bound.apply_defaults()
        x, *shapes = given = list(map(as_array, bound.args))
        if any(value.dtype.kind == "c" for value in given):
            raise unsupported("a distribution of complex numbers", "Pass their real parts.")
        scale = as_array(1) if self._is_discrete else shapes.pop()
        loc = shapes.pop()
        shapes = [cast(shape, np.float64) for shape in shapes]
        is_valid = (scale > 0) & self._law.is_valid(*shapes)
        if self._name in ("ppf", "isf"):
            result = self._quantile(cast(x, np.float64), shapes) * scale + loc
        else:
            x = cast(x - loc if self._is_discrete else (x - loc) / scale, np.float64)
            is_valid = is_valid & (x == x)
            if self._is_discrete and self._name == "logcdf":  # SciPy's is 0 there regardless.
                is_valid = is_valid | (x >= self._law.support(*shapes)[1])
            is_density = self._name.endswith(("pdf", "pmf"))
            result = self._density(x, shapes, scale) if is_density else self._tail(x, shapes)
        return broadcast_together(select(is_valid, result, np.nan), *given)[0]

    def _density(self, x: Value, shapes: list[Value], scale: Value) -> Value:
        low, high = self._law.support(*shapes)
        inside = (x > low) & (x < high) if self._law.is_open else (x >= low) & (x <= high)
        if self._is_discrete:
            inside = inside & (np.floor(x) == x)
        logarithm = self._law.logpdf(x, *shapes)
        if self._name.startswith("log"):
            return select(inside, logarithm - np.log(scale), -np.inf)
        return select(inside, np.exp(logarithm) / scale, 0.0)

    def _tail(self, x: Value, shapes: list[Value]) -> Value:
        law, (low, high) = self._law, self._law.support(*shapes)
        formula, below, above = {
            "cdf": (law.cdf, 0.0, 1.0),
            "sf": (law.sf, 1.0, 0.0),
            "logcdf": (law.logcdf or _logarithm(law.cdf, law.sf), -np.inf, 0.0),
            "logsf": (law.logsf or _logarithm(law.sf, law.cdf), 0.0, -np.inf),
        }[self._name]
        within = formula(np.floor(x) if self._is_discrete else x, *shapes)
        is_below = x < low if self._is_discrete else x <= low
        return select(is_below, below, select(x >= high, above, within))

    def _quantile(self, q: Value, shapes: list[Value]) -> Value:
        at_zero, at_one = self._law.support(*shapes)[:: 1 if self._name == "ppf" else -1]
        within = select((q > 0) & (q < 1), getattr(self._law, self._name)(q, *shapes), np.nan)
        return select(q == 0, at_zero, select(q == 1, at_one, within))


def register(laws: dict[Any, Law]) -> None:
    for distribution, law in laws.items():
        density = "pmf" if isinstance(distribution, stats.rv_discrete) else "pdf"
        names = [density, f"log{density}", "cdf", "logcdf", "sf", "logsf"]
        names += [name for name in ("ppf", "isf") if getattr(law, name)]
        for name in names:
            BOUND_METHODS[type(distribution), name] = _Method(distribution, law, name)
