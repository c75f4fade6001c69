"""Decompositions of reductions, cumulative sums, matrix products and sorts."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numlift.engines.frameworks.decompositions.floats import bits_of
from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.framework import BOOL, COMPLEX, FLOATS, INTEGERS
from numlift.ir import Equation
from numlift.ir.sizes import product
from numlift.ir.value import Value, call
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.reduction import free_axes
from numlift.ops.primitives.rules.reduction import running
from numlift.ops.primitives.shorthand import branch, permute, section, spread, total
from numlift.ops.ufuncs import select

# A framework multiplies so few factors one after another.
_LONGEST_SEQUENTIAL = 3
_WITH_NAN: dict[np.ufunc, tuple[np.ufunc, float]] = {
    np.fmax: (np.maximum, -np.inf),
    np.fmin: (np.minimum, np.inf),
}


def combines(*functions: np.ufunc | None) -> Any:
    return lambda equation: equation.params["combine"] in functions


def in_any_order(*functions: np.ufunc) -> Any:
    """Like ``combines``, but not for a long floating product, whose parts may leave the range."""

    def holds(equation: Equation) -> bool:
        (x,), combine = equation.operands, equation.params["combine"]
        is_product = combine is np.multiply and x.type.dtype.kind in "fc" and not equation.relaxed
        count = product(x.type.shape[axis] for axis in equation.params["axes"])
        is_short = isinstance(count, int) and count <= _LONGEST_SEQUENTIAL
        return combine in functions and (is_short or not is_product)

    return holds


@DECOMPOSITIONS.rule(
    p.reduce, p.accumulate, dtypes=BOOL + INTEGERS + FLOATS, when=combines(*_WITH_NAN)
)
def _skipping_nan(equation: Equation, x: Value, *, combine: np.ufunc, **where: Any) -> Value:
    primitive = p.reduce if equation.primitive is p.reduce else p.accumulate
    plain, edge = _WITH_NAN[combine]
    if x.dtype.kind != "f":
        return primitive(x, combine=plain, **where)
    extreme = primitive(select(x == x, x, edge), combine=plain, **where)
    return select(primitive(x == x, combine=np.logical_or, **where), extreme, np.nan)


@DECOMPOSITIONS.rule(p.reduce, p.accumulate, dtypes=COMPLEX, when=combines(np.add))
def _sum_of_parts(equation: Equation, z: Value, **params: Any) -> Value:
    primitive: Any = equation.primitive
    return p.from_parts(primitive(p.real(z), **params), primitive(p.imag(z), **params))


@DECOMPOSITIONS.rule(p.reduce)
def _last_running(equation: Equation, x: Value, *, combine: np.ufunc, axes: Any) -> Value:
    kept, count = equation.results[0].type.shape, product(x.shape[axis] for axis in axes)
    flat = p.reshape(permute(x, [*axes, *free_axes(x.ndim, (), axes)]), shape=(count, *kept))
    steps = p.accumulate(flat, combine=combine, axis=0)
    return p.reshape(section(steps, 0, count - 1, 1), shape=kept)


@DECOMPOSITIONS.rule(p.accumulate)
def _as_loop(equation: Equation, x: Value, **params: Any) -> Value:
    return running(x, **params)


def is_plain(equation: Equation) -> bool:
    return not equation.params["strong"]


@DECOMPOSITIONS.rule(p.dot, dtypes=COMPLEX)
def _dot_of_parts(equation: Equation, a: Value, b: Value, **params: Any) -> Value:
    (x, y), (u, v) = ((p.real(z), p.imag(z)) for z in (a, b))
    dot = functools.partial(p.dot, **params)
    return p.from_parts(dot(x, u) - dot(y, v), dot(x, v) + dot(y, u))


@DECOMPOSITIONS.rule(p.dot, dtypes=FLOATS, when=lambda equation: not is_plain(equation))
def _strong_dot(equation: Equation, a: Value, b: Value, *, strong: bool, **axes: Any) -> Value:
    dot = functools.partial(p.dot, strong=False, **axes)

    def any_pair(*pairs: tuple[Value, Value]) -> Value:
        counts = (dot(cast(x, np.float32), cast(y, np.float32)) for x, y in pairs)
        return functools.reduce(operator.add, counts) > 0

    def infinite(sign: int) -> Value:
        pairs = [(a == s * np.inf, b * (s * sign) > 0) for s in (1, -1)]
        pairs += [(a * (s * sign) > 0, b == s * np.inf) for s in (1, -1)]
        return cast(select(any_pair(*pairs), sign * np.inf, 0.0), a.dtype)

    def carefully() -> list[Value]:
        """Sum the finite terms, then count the others that no zero factor removes."""
        finite = dot(*(select(call(np.isfinite, x), x, 0) for x in (a, b)))
        lost = any_pair((a != a, b != 0), (a != 0, b != b))
        return [select(lost, np.nan, finite + infinite(1) + infinite(-1))]

    plain = dot(a, b)
    return branch(anywhere(plain != plain), carefully, lambda: [plain])[0]


@DECOMPOSITIONS.rule(p.dot, dtypes="lL")
def _sum_of_products(
    equation: Equation, *factors: Value, batch: Any, contract: Any, **_: Any
) -> Value:
    kept = equation.results[0].type.shape
    shape = (*kept, *(factors[0].shape[axis] for axis in contract[0]))
    summed, first, terms = range(len(kept), len(shape)), len(batch[0]), []
    for side, x in enumerate(factors):
        free = free_axes(x.ndim, batch[side], contract[side])
        places = [*range(len(batch[0])), *range(first, first + len(free)), *summed]
        terms.append(spread(permute(x, [*batch[side], *free, *contract[side]]), shape, places))
        first += len(free)
    return total(terms[0] * terms[1], summed)


def _in_order(x: Value, order: Value) -> Value:
    return p.gather(x, order, axes=(x.ndim - 1,), batch=x.ndim - 1)


@DECOMPOSITIONS.rule(p.sort)
def _sort(equation: Equation, x: Value, **params: bool) -> Value:
    return _in_order(x, p.argsort(x, **params))


@DECOMPOSITIONS.rule(p.argsort, dtypes=FLOATS)
def _argsort_floats(equation: Equation, x: Value, **params: bool) -> Value:
    """By integers in the same order, in which both zeros are one and NaN is last."""
    bits = bits_of(x)
    highest = np.iinfo(bits.dtype).max
    size = bits & highest
    return p.argsort(select(x != x, highest, select(bits < 0, -size, size)), **params)


@DECOMPOSITIONS.rule(p.argsort, dtypes=COMPLEX)
def _argsort_complex(equation: Equation, z: Value, **params: bool) -> Value:
    x, y = p.real(z), p.imag(z)
    order = p.argsort(y, stable=True)
    for key in (x, 2 * cast(x != x, np.int64) + (y != y)):
        order = _in_order(order, p.argsort(_in_order(key, order), stable=True))
    return order
