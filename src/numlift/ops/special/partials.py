"""Declaring the partial derivatives of SciPy's ufuncs, and ways to derive them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.broadcasting import broadcast_together, stretch
from numlift.ops.conversion import cast
from numlift.ops.emit import emit
from numlift.ops.primitives.rules.partials import PARTIALS, Partials, unknown

Partial: TypeAlias = Callable[..., Any]

_REACH = 6
# Those of the central difference that is exact for polynomials of degree 12.
_WEIGHTS = [
    (-1) ** (k + 1) * math.comb(2 * _REACH, _REACH + k) / math.comb(2 * _REACH, _REACH) / k
    for k in range(1, _REACH + 1)
]


def declare(table: Mapping[Any, Partials]) -> None:
    """Register partials that hold for real operands, and that may compute in float64."""
    for function, partials in table.items():
        PARTIALS[function] = tuple(p if p in (None, unknown) else _real(p) for p in partials)


def _real(partial: Any) -> Partial:
    def checked(*operands: Value) -> Any:
        result = operands[-1]
        if result.dtype.kind != "f":
            return NotImplemented
        slope = partial(*operands)
        is_array = isinstance(slope, Value)
        return stretch(cast(slope, result.dtype), result.shape) if is_array else slope

    return checked


def negated(partials: Partials) -> Partials:
    """Those of one less the function, if they do not use its result."""

    def negate(partial: Partial) -> Partial:
        return lambda *operands: -partial(*operands)

    return tuple(partial and negate(partial) for partial in partials)


def of_inverse(partials: Partials) -> Partials:
    """Those of the function that solves for the last operand, by the implicit function theorem."""
    *by_parameters, by_last = partials
    assert by_last is not None

    def by_value(*operands: Any) -> Any:
        *parameters, value, solution = operands
        return 1 / by_last(*parameters, solution, value)

    def through(partial: Partial) -> Partial:
        return lambda *xs: -strongly(partial(*xs[:-2], xs[-1], xs[-2]), by_value(*xs))

    return (*(partial and through(partial) for partial in by_parameters), by_value)


def strongly(a: Any, b: Any) -> Any:
    """A product that is zero if either factor is."""
    dtype = np.promote_types(a.dtype, b.dtype)
    return emit(primitives.strong_multiply, *broadcast_together(cast(a, dtype), cast(b, dtype)))


def double(x: Any) -> Any:
    return cast(x, np.float64)


def held(x: Any) -> Value:
    """A choice, such as a step, on which the result does not depend."""
    return emit(primitives.cancelling, x)


def horner(x: Any, coefficients: list[float]) -> Any:
    """A polynomial, whose constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def by_stencil(function: Partial, at: Any, rate: Any, rough: Any = None) -> Any:
    """The slope of an analytic function that has no closed form for it, to about 12 digits.

    Its derivatives must grow no faster than the powers of ``rate``. It gets a last axis of points.
    These avoid the whole values of ``rough``, which moves with them or against them.
    """
    step: Any = held(np.exp2(np.floor(np.log2(0.25 / double(rate)))))
    if rough is not None:
        gap = abs(held(rough) - np.rint(held(rough)))
        step = np.where(gap > step / 2, gap / (np.ceil(gap / step - 0.5) + 0.5), step)
    offsets = np.array([*range(1, _REACH + 1), *range(-1, -_REACH - 1, -1)], float)
    values = function(double(at)[..., None] + step[..., None] * offsets)
    return np.sum((values[..., :_REACH] - values[..., _REACH:]) * _WEIGHTS, axis=-1) / step
