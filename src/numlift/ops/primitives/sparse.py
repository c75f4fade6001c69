"""``sparse_product``: the primitive behind every product with a sparse matrix, and its rules.

It adds up terms ``a[j] * b[k]`` at ``result[i]``. Each of the three arrays has an *addressing*,
which says what position a term has in it. Transposition only exchanges their roles.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Program, Shape, Size, Symbol, as_primitive
from numlift.ir.checker import require
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value, call, filled
from numlift.ops.primitives.elementwise import convert, select, strong_multiply
from numlift.ops.primitives.indexing import gather, scatter, update_window
from numlift.ops.primitives.layout import iota, reshape
from numlift.ops.primitives.reduction import accumulate
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand, Tangents
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    loop,
    move_axis,
    row,
    section,
    set_row,
    spread,
    stage,
    total,
    zeros,
)
from numlift.ops.primitives.sizes import define_size, size_value

Array = NDArray[Any]

# The terms that repay threads, and those that repay clearing and merging one sum of a part.
_FEWEST_SHARED, _TERMS_FOR_A_SUM = 100_000, 4


class Addressing(enum.Enum):
    """Where the terms are along the first axis of an array."""

    DIRECT = "term n is at position n"
    LISTED = "an index array gives each term's position"
    COMPRESSED = "an array of pointers gives the first term of each position, as `indptr` does"

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__


class Zeros(enum.Enum):
    """Which zeros make a term zero, though the other factor be infinite or NaN."""

    NONE = enum.auto()
    FIRST = enum.auto()
    BOTH = enum.auto()

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__


Modes = tuple[Addressing, Addressing, Addressing]  # Of the result, ``a`` and ``b``.


def _by_role(modes: Modes, indices: Sequence[Any]) -> list[Any]:
    """The index array of each of the three, or None where it has none."""
    rest = iter(indices)
    return [None if mode is Addressing.DIRECT else next(rest) for mode in modes]


def _count(modes: Modes, arrays: Sequence[Any]) -> Any:
    """The number of terms."""
    return arrays[modes.index(Addressing.LISTED)].shape[0]


def _product_type(
    a: ArrayType, b: ArrayType, *indices: ArrayType, modes: Modes, shape: Shape, strong: Zeros
) -> ArrayType:
    require(a.dtype == b.dtype and a.ndim == b.ndim == len(shape), "the factors do not fit")
    require(len(indices) == 3 - modes.count(Addressing.DIRECT), "an index array is missing")
    require(all(x.ndim == 1 and x.dtype.kind == "i" for x in indices), "indices: integer vectors")
    require(Addressing.LISTED in modes, "no index array counts the terms")
    return ArrayType(shape, a.dtype)


@as_primitive(_product_type, cost=40)
def sparse_product(
    a: Array, b: Array, *indices: Array, modes: Modes, shape: tuple[int, ...], strong: Zeros
) -> Array:
    """The sums of the terms, as an array of ``shape``. Indices are clamped.

    Along further axes the factors broadcast, and the terms are summed where ``shape`` has 1.
    """
    arrays, result = _by_role(modes, indices), np.zeros(shape, a.dtype)
    count = _count(modes, arrays)
    if not (a.size and b.size and result.size):
        return result
    if Addressing.COMPRESSED in modes:
        count = min(count, int(arrays[modes.index(Addressing.COMPRESSED)][-1]))

    def positions(mode: Addressing, array: Array, size: int) -> Any:
        if mode is Addressing.COMPRESSED:
            array = np.repeat(np.arange(size), np.maximum(np.diff(array), 0))
        return slice(count) if mode is Addressing.DIRECT else np.clip(array[:count], 0, size - 1)

    i, j, k = map(positions, modes, arrays, (len(result), len(a), len(b)))
    first, second = a[j], b[k]
    terms = first * second
    if strong is not Zeros.NONE:
        terms = np.where((first == 0) | ((second == 0) & (strong is Zeros.BOTH)), 0, terms)
    summed = tuple(axis for axis in range(1, len(shape)) if shape[axis] == 1)
    np.add.at(result, i, terms.sum(summed, a.dtype, keepdims=True))
    return result


@sparse_product.define_jvp
def _product_jvp(
    tangents: Tangents, result: Value, a: Value, b: Value, *indices: Value, **params: Any
) -> Value:
    params["strong"] = Zeros.BOTH
    pairs = (tangents[0], b), (a, tangents[1])
    first, *rest = (
        sparse_product(x, y, *indices, **params)
        for x, y in pairs
        if x is not None and y is not None
    )
    return first + rest[0] if rest else first


@sparse_product.define_transpose
def _product_transpose(
    cotangent: Value, a: Operand, b: Operand, *indices: Value, modes: Modes, **_: Any
) -> None:
    order = (1, 0, 2) if isinstance(a, Cotangent) else (2, 1, 0)
    target, *factors = ((cotangent, a, b)[k] for k in order)
    assert isinstance(target, Cotangent)
    arrays = _by_role(modes, indices)
    operands: list[Any] = [*factors, *(arrays[k] for k in order if arrays[k] is not None)]
    exchanged = tuple(modes[k] for k in order)
    target.add(
        sparse_product(*operands, modes=exchanged, shape=target.type.shape, strong=Zeros.BOTH)
    )


@sparse_product.define_batch
def _product_batch(
    size: Size, batched: Sequence[bool], *operands: Value, shape: Shape, **params: Any
) -> Any:
    if any(batched[2:]):
        return NotImplemented
    factors = [
        move_axis(x, 0, x.ndim - 1) if is_batched else reshape(x, shape=(*x.shape, 1))
        for x, is_batched in zip(operands[:2], batched, strict=False)
    ]
    result = sparse_product(*factors, *operands[2:], shape=(*shape, size), **params)
    return move_axis(result, len(shape), 0)


def has_terms(operands: Values, modes: Modes, shape: Shape) -> Value | bool:
    """A mask that is false at the empty rows of a product, where that is cheap to tell."""
    if modes[0] is not Addressing.COMPRESSED:
        return True
    return spread(
        section(operands[2], 0, 1, shape[0]) > section(operands[2], 0, 0, shape[0]), shape, [0]
    )


def _terms(a: Value, b: Value, shape: Shape, strong: Zeros) -> Value:
    """The products of the factors' elements, summed or repeated to have ``shape``."""
    full = [next((n for n in sizes if n != 1), 1) for sizes in zip(a.shape, b.shape, shape)]  # noqa: B905

    def stretched(x: Value) -> Value:
        kept = [axis for axis, size in enumerate(full) if x.shape[axis] == size]
        return spread(reshape(x, shape=tuple(full[axis] for axis in kept)), tuple(full), kept)

    a, b = stretched(a), stretched(b)
    terms = strong_multiply(a, b) if strong is Zeros.BOTH else a * b
    if strong is Zeros.FIRST:
        terms = select(a == 0, zeros(terms.type), terms)
    return reshape(
        total(terms, [k for k, size in enumerate(full) if shape[k] != size]), shape=shape
    )


def _as_index(x: Value) -> Value:
    return x if x.dtype == np.int64 else convert(x, dtype=np.dtype(np.int64))


def expanded(pointers: Value, count: Size) -> Value:
    """The position of each of ``count`` terms, from the pointers to the first ones."""
    starts = _as_index(section(pointers, 0, 1, pointers.shape[0] - 1))
    ones, blank = filled(starts.shape, 1, np.int64), filled((count + 1,), 0, np.int64)
    marks = scatter(blank, ones, starts, axes=(0,), batch=0, combine=np.add)
    return accumulate(section(marks, 0, 0, count), combine=np.add, axis=0)


def _by_gathers(operands: Values, modes: Modes, shape: Shape, strong: Zeros) -> Value:
    """The product as a gather of each factor, and one scatter."""
    arrays = _by_role(modes, operands[2:])
    count = _count(modes, arrays)
    i, j, k = (
        None if x is None else _as_index(x) if mode is Addressing.LISTED else expanded(x, count)
        for mode, x in zip(modes, arrays, strict=True)
    )
    a, b = (
        x if at is None else gather(x, at, axes=(0,), batch=0)
        for x, at in zip(operands, (j, k), strict=False)
    )
    terms = _terms(a, b, (count, *shape[1:]), strong)
    if Addressing.COMPRESSED in modes:  # The arrays may have room beyond the last pointer.
        pointers = arrays[modes.index(Addressing.COMPRESSED)]
        is_used = iota(size=count) < row(pointers, pointers.shape[0] - 1)
        terms = select(spread(is_used, terms.shape, [0]), terms, zeros(terms.type))
    if i is None:
        return terms
    return scatter(filled(shape, 0, a.dtype), terms, i, axes=(0,), batch=0, combine=np.add)


def _at_most(x: Value, last: Size) -> Value:
    """An index, or ``last`` if it is larger or negative. That takes one unsigned comparison."""
    unsigned = (convert(each, dtype=np.dtype(np.uint64)) for each in (x, index(last)))
    return _as_index(call(np.minimum, *unsigned))


def _within(position: Value, extent: Size) -> Value:
    """A position that is known to lie within ``extent``, so that no read clamps it again."""
    if not proves_at_least(extent, 1):
        return position
    define_size.bind(position, defines=(symbol := Symbol("position", 0, extent - 1)))
    return size_value(size=symbol.size)


def _by_loops(operands: Values, modes: Modes, shape: Shape, strong: Zeros) -> Value:
    """The product as a loop over the compressed positions, around one over the terms of each.

    Many terms that scatter into few sums are cut into parts with sums of their own, for threads.
    """
    arrays, (a, b) = _by_role(modes, operands[2:]), operands[:2]
    pointers, count = arrays[modes.index(Addressing.COMPRESSED)], _count(modes, arrays)
    extents, length = (shape[0], a.shape[0], b.shape[0]), pointers.shape[0] - 1

    def over_terms(position: Value, initial: Value, add: Callable[..., Value]) -> Value:
        first, end = (_at_most(row(pointers, at), count) for at in (position, position + 1))

        def one_term(counter: Values, sums: Values) -> Values:
            term = _within(first + counter[0], count)
            i, j, k = (
                _within(_at_most(row(x, term), extent - 1), extent)
                if mode is Addressing.LISTED
                else (term if x is None else position)
                for mode, x, extent in zip(modes, arrays, extents, strict=True)
            )
            return [add(sums[0], i, _terms(row(a, j), row(b, k), shape[1:], strong))]

        return loop([end - first], [initial], one_term)[0]

    def one_position(counter: Values, results: Values) -> Values:
        if modes[0] is Addressing.DIRECT:
            return [over_terms(counter[0], results[0], set_row)]
        found = over_terms(counter[0], filled(shape[1:], 0, a.dtype), lambda x, _, y: x + y)
        return [set_row(results[0], counter[0], found)]

    if modes[0] is not Addressing.LISTED:
        return loop([index(length)], [filled(shape, 0, a.dtype)], one_position)[0]
    needed = {n: n * _TERMS_FOR_A_SUM * shape[0] + _FEWEST_SHARED for n in (8, 4, 2)}
    parts = next((n for n, terms in needed.items() if proves_at_least(count, terms)), 1)

    def one_part(part: Values, results: Values) -> Values:
        each = index((length + parts - 1) // parts)  # Beyond the end, the pointers read alike.

        def add(sums: Value, position: Value, term: Value) -> Value:
            starts = [part[0], position, *(index(0) for _ in shape[1:])]
            term, steps = reshape(term, shape=(1, 1, *shape[1:])), (1,) * sums.ndim
            return update_window(sums, term, *starts, steps=steps, combine=np.add)

        def scatter_one(counter: Values, sums: Values) -> Values:
            return [over_terms(part[0] * each + counter[0], sums[0], add)]

        return loop([each], results, scatter_one)

    blank = filled((parts, *shape), 0, a.dtype)
    if parts == 1:
        return reshape(one_part([index(0)], [blank])[0], shape=shape)
    return total(loop([index(parts)], [blank], one_part)[0], [0])


def _lowering(engine: str, operands: Values, params: Any) -> Program | None:
    if engine == "numpy":
        return None
    is_nest = engine == "native" and Addressing.COMPRESSED in params["modes"]

    def product(inputs: Values) -> Values:
        if any(0 in x.shape for x in inputs) or 0 in params["shape"]:
            return [filled(params["shape"], 0, inputs[0].dtype)]
        return [(_by_loops if is_nest else _by_gathers)(inputs, **params)]

    return stage(product, [x.type for x in operands])[0]


sparse_product.lowering_rule = _lowering
