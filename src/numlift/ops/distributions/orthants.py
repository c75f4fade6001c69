"""The primitives for the probability that two or three standard normals lie below their limits.

Each takes arrays of one shape, and its derivatives are in closed form (Plackett, 1954).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ir.value import Value
from numlift.ops import scipy_special as s
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import Values, branch
from numlift.ops.special.normal import density
from numlift.ops.special.partials import strongly
from numlift.ops.ufuncs import select

# Up to this correlation, so many nodes integrate to float64 (Genz, 2004).
_MODERATE, _NODES = 0.925, 24
# The path to three correlations may end near a singular matrix, so its nodes crowd there.
_PATH_NODES, _CROWDING = 64, 4


def _gauss_legendre(count: int) -> tuple[Any, Any]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (1 + nodes) / 2, weights / 2


def _spread(rho: Any) -> Any:
    """The deviation of one variable, given the other."""
    return np.sqrt((1 - rho) * (1 + rho))


def _given(h: Any, k: Any, rho: Any) -> Any:
    """The standardised limit ``k``, given that the other variable is at ``h``."""
    return (k - rho * h) / _spread(rho)


def _joint_density(h: Any, k: Any, rho: Any) -> Any:
    return density(h) * density(_given(h, k, rho)) / _spread(rho)


def _by_angle(h: Any, k: Any, rho: Any) -> Any:
    """The density, integrated from no correlation to this one."""
    nodes, weights = _gauss_legendre(_NODES)
    angle = np.arcsin(rho)
    sine = np.sin(angle[..., None] * nodes)
    exponent = (h * k)[..., None] * sine - ((h * h + k * k) / 2)[..., None]
    terms = np.exp(exponent / (1 - sine * sine)) * (weights / (2 * math.pi))
    return s.ndtr(h) * s.ndtr(k) + angle * np.sum(terms, axis=-1)


def _by_owen(h: Any, k: Any, rho: Any) -> Any:
    """Owen (1956), who divides by the limits."""
    h, k = (select(abs(x) < 1e-100, 1e-100, x) for x in (h, k))
    wedges = s.owens_t(h, _given(h, k, rho) / h) + s.owens_t(k, _given(k, h, rho) / k)
    low, high = np.minimum(h, k), np.maximum(h, k)
    return (s.ndtr(low) + select(h * k < 0, -s.ndtr(-high), s.ndtr(high))) / 2 - wedges


@Composite
def below_two(h: Value, k: Value, rho: Value) -> Any:
    is_strong, usual = abs(rho) > _MODERATE, _by_angle(h, k, rho)
    (result,) = branch(
        anywhere(is_strong),
        lambda: [select(is_strong, _by_owen(h, k, rho), usual)],
        lambda: [usual],
    )
    return select(result < 0, 0, result)


def _chained(slopes: Values, tangents: Tangents) -> Value | None:
    pairs = zip(slopes, tangents, strict=True)
    return sum_of([strongly(slope, tangent) for slope, tangent in pairs if tangent is not None])


@below_two.define_jvp
def _below_two_jvp(tangents: Tangents, result: Value, h: Value, k: Value, rho: Value) -> Any:
    edges = [density(x) * s.ndtr(_given(x, y, rho)) for x, y in ((h, k), (k, h))]
    return _chained([*edges, _joint_density(h, k, rho)], tangents)


def _others(h: Any, k: Any, j: Any, hk: Any, hj: Any, kj: Any) -> tuple[Any, Any, Any]:
    """The limits ``k`` and ``j`` and their correlation, given that the first is at ``h``."""
    return _given(h, k, hk), _given(h, j, hj), (kj - hk * hj) / (_spread(hk) * _spread(hj))


def _by_correlation(h: Any, k: Any, j: Any, hk: Any, hj: Any, kj: Any) -> Any:
    """The slope of ``below_three`` by the correlation ``hk``."""
    return _joint_density(h, k, hk) * s.ndtr(_given(*_others(h, k, j, hk, hj, kj)))


@Composite
def below_three(h: Value, k: Value, j: Value, hk: Value, hj: Value, kj: Value) -> Any:
    """The slope, integrated from where the first variable is independent of the others."""
    start: Any = s.ndtr(h) * below_two(k, j, kj)
    nodes, weights = _gauss_legendre(_PATH_NODES)
    share, weights = 1 - nodes**_CROWDING, weights * _CROWDING * nodes ** (_CROWDING - 1)
    h, k, j, hk, hj, kj = (x[..., None] for x in (h, k, j, hk, hj, kj))
    slope = hk * _by_correlation(h, k, j, hk * share, hj * share, kj)
    slope += hj * _by_correlation(h, j, k, hj * share, hk * share, kj)
    result = start + np.sum(slope * weights, axis=-1)
    return select(result < 0, 0, result)


@below_three.define_jvp
def _below_three_jvp(tangents: Tangents, result: Value, *operands: Value) -> Any:
    h, k, j, hk, hj, kj = operands
    orders = [(h, k, j, hk, hj, kj), (k, j, h, kj, hk, hj), (j, h, k, hj, kj, hk)]
    faces = [density(each[0]) * below_two(*_others(*each)) for each in orders]
    by_hk, by_kj, by_hj = (_by_correlation(*each) for each in orders)
    return _chained([*faces, by_hk, by_hj, by_kj], tangents)
