"""``Composite``: a primitive that is defined by a program of other primitives.

It stays one equation so that it can have a better derivative rule than that program would give.
Those here are linear algebra.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Primitive, Program, Symbol, execute
from numlift.ir.sizes import proves_at_least, smaller
from numlift.ir.value import Value
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.elementwise import select, ufunc
from numlift.ops.primitives.layout import concatenate
from numlift.ops.primitives.reduction import reduce
from numlift.ops.primitives.shorthand import (
    Values,
    batch_all,
    branch,
    index,
    loop,
    set_section,
    stage,
    zeros,
)
from numlift.ops.primitives.sizes import define_size

# Substitution is written out up to this order. Beyond it, so many rows share one matrix product.
_UNROLLED_ORDER, _BLOCK_ROWS = 8, 48
_BLOCK_COLUMNS, _FEW_COLUMNS = 64, 448
_REMEMBERED_PROGRAMS = 32


class Composite(Primitive):
    """A primitive whose types and values come from ``composition``, over any leading axes."""

    def __init__(self, composition: Callable[..., Any], multiple_results: bool = False) -> None:
        name = composition.__name__
        super().__init__(name, self._infer, self._evaluate, multiple_results=multiple_results)
        self._composition = composition
        self.program = functools.lru_cache(_REMEMBERED_PROGRAMS)(self._stage)
        self.define_batch(functools.partial(batch_all, self))

    def _stage(self, *types: ArrayType, **params: Any) -> Program:
        def compose(operands: Values) -> Values:
            results = self._composition(*operands, **params)
            return list(results) if self.multiple_results else [results]

        return stage(compose, types)[0]

    def _as_declared(self, results: list[Any]) -> Any:
        return results if self.multiple_results else results[0]

    def _infer(self, *types: ArrayType, **params: Any) -> Any:
        return self._as_declared(self.program(*types, **params).output_types)

    def _evaluate(self, *arrays: NDArray[Any], **params: Any) -> Any:
        types = [ArrayType(array.shape, array.dtype) for array in arrays]
        return self._as_declared(execute(self.program(*types, **params), arrays))


@Composite
def solve_triangular(a: Value, b: Value, *, lower: bool) -> Value:
    """Solves ``a @ x = b``, reading only the lower or the upper triangle of ``a``."""
    order = a.shape[-1]
    if not isinstance(order, int) or order > _UNROLLED_ORDER:
        rows = 1 if proves_at_least(_BLOCK_ROWS, order) else _BLOCK_ROWS
        return _by_columns(lambda part: _substitute(a, part, lower, rows), b)
    solved: dict[int, Value] = {}
    for i in range(order) if lower else reversed(range(order)):
        row = m.rows(a, i, 1)
        terms = (m.columns(row, j, 1) * x for j, x in solved.items())
        solved[i] = functools.reduce(operator.sub, terms, m.rows(b, i, 1)) / m.columns(row, i, 1)
    return concatenate(*(solved[i] for i in range(order)), axis=b.ndim - 2) if order else b


def _substitute_with_numpy(a: NDArray[Any], b: NDArray[Any], *, lower: bool) -> NDArray[Any]:
    x, order = b.copy(), a.shape[-1]
    for i in range(order) if lower else reversed(range(order)):
        done = slice(i) if lower else slice(i + 1, order)
        x[..., i, :] -= (a[..., i : i + 1, done] @ x[..., done, :])[..., 0, :]
        x[..., i, :] /= a[..., i, i, None]
    return x


# Interpreting the loops would take many times longer.
solve_triangular.evaluate = _substitute_with_numpy


def _by_columns(solve: Callable[[Value], Value], b: Value) -> Value:
    """Solve for many columns a block at a time, which stays in cache and goes to one thread."""
    count = b.shape[-1]
    if proves_at_least(_FEW_COLUMNS, count):
        return solve(b)

    def step(counter: Values, carried: Values) -> Values:
        blocks = Symbol("block", 0, (count - 1) // _BLOCK_COLUMNS)
        define_size.bind(counter[0], defines=blocks)
        first = blocks.size * _BLOCK_COLUMNS
        part = m.columns(b, first, smaller(_BLOCK_COLUMNS, count - first))
        return [set_section(carried[0], b.ndim - 1, first, solve(part))]

    return loop([index((count + _BLOCK_COLUMNS - 1) // _BLOCK_COLUMNS)], [zeros(b.type)], step)[0]


def _substitute(a: Value, b: Value, lower: bool, width: int) -> Value:
    """Solve for ``width`` rows at a time, from those that are done."""
    order = a.shape[-1]

    def step(counter: Values, carried: Values) -> Values:
        symbol, (x,) = Symbol("done", 0, order - 1), carried
        define_size.bind(counter[0] * width, defines=symbol)
        done = symbol.size
        count = smaller(width, order - done)
        start, known = (done, 0) if lower else (order - done - count, order - done)
        strip = m.rows(a, start, count)
        settled = m.product(m.columns(strip, known, done), m.rows(x, known, done), strong=False)
        rest, corner = m.rows(x, start, count) - settled, m.columns(strip, start, count)
        solved = rest / corner if width == 1 else _substitute(corner, rest, lower, 1)
        return [set_section(x, x.ndim - 2, start, solved)]

    return loop([index((order + width - 1) // width)], [b], step)[0]


@Composite
def is_singular(a: Value, suspect: Value) -> Value:
    """Whether each has a zero pivot. They are factorised only if one is ``suspect``."""
    (found,) = branch(
        m.anywhere(suspect), lambda: [lapack.slogdet.bind(a)[0] == 0], lambda: [zeros(suspect.type)]
    )
    return found


def _finite_svd(a: Value) -> Values:
    """LAPACK may never return from an infinity, but gives up at once on NaN."""
    return lapack.svd.bind(select(ufunc(np.isinf)(a), a * np.nan, a))


@Composite
def pinv(a: Value, cutoff: Value) -> Value:
    """The pseudo-inverse, without the singular values up to ``cutoff`` times the largest."""
    u, s, vh = _finite_svd(a)
    floor = cutoff * reduce(s, combine=np.maximum, axes=(s.ndim - 1,))
    reciprocals = select(s <= m.in_each_element(floor, s.shape), zeros(s.type), 1 / s)
    return m.adjoint(m.product(u * m.in_each_row(reciprocals, u.shape[-2]), vh, strong=False))


def minors_of_svd(a: Value) -> tuple[Value, Value, Value, Value]:
    """``u``, ``vh``, the determinant of their product, and ``s`` in each row but the diagonal."""
    u, s, vh = _finite_svd(a)
    repeated = m.in_each_row(s, s.shape[-1])
    others = select(m.band(a.shape) == 0, m.identity(a.shape, s.dtype), repeated)
    return u, vh, lapack.det(u) * lapack.det(vh), others


@Composite
def adjugate(a: Value) -> Value:
    """The determinant times the inverse, which a singular matrix has too."""
    lead, determinant = a.ndim - 2, lapack.det(a)
    plain = m.in_each_element(determinant, a.shape) * lapack.solve(a, m.identity(a.shape, a.dtype))
    lost = (determinant == 0) | m.anywhere(~ufunc(np.isfinite)(plain), lead)

    def from_svd() -> Values:
        u, vh, phase, others = minors_of_svd(a)
        minors = reduce(others, combine=np.multiply, axes=(lead + 1,))
        found = m.adjoint(m.product(m.scaled_columns(minors, u), vh))
        return [select(m.in_each_element(lost, a.shape), phase[..., None, None] * found, plain)]

    return branch(m.anywhere(lost), from_svd, lambda: [plain])[0]


@functools.partial(Composite, multiple_results=True)
def qr(a: Value, *, complete: bool) -> Values:
    """``q`` and ``r``. Only a matrix with more rows than columns may be ``complete``."""
    packed, scales = lapack.householder.bind(a)
    q = (lapack.complete_q if complete else lapack.reduced_q)(packed, scales)
    return [q, m.triangle(m.rows(packed, 0, q.shape[-1]), lower=False)]
