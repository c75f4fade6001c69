"""The operations that only move entries: conversions, subscripts, assignments and stacks.

SciPy runs on templates of serial numbers, and each number in its result says where a value is from.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from numlift import ops
from numlift.capture.context.guards import specialise_shape
from numlift.capture.plain import is_known, realised, to_value
from numlift.capture.sparse import instances
from numlift.capture.sparse.matrices import (
    INCREMENTAL,
    SparseMatrix,
    fixed,
    is_nonzero,
    of_real,
    taken,
    without_duplicates,
)
from numlift.capture.tracer import Tracer
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.sparse import expanded

Function = Callable[..., Any]


class _DenseOperand:
    """An array or a number among the operands, with the interface of a ``SparseMatrix``."""

    format, stored, is_exact = "dense", None, True

    def __init__(self, given: Any) -> None:
        array: Any = specialise_shape(ops.as_array(to_value(given)), "a sparse matrix")
        self.values, self.dtype, self.data_shape = array.ravel(), array.dtype, array.shape
        self.data = realised(given)

    def numbered(self, first: int) -> Any:
        numbers = np.arange(first, first + self.values.size, dtype=float).reshape(self.data_shape)
        return np.where(is_known(self.data) and np.equal(self.data, 0), 0, numbers)

    def marked(self) -> Any:
        return np.sign(self.numbered(1))


def as_operand(x: Any) -> Any:
    return x if isinstance(x, SparseMatrix) else _DenseOperand(x)


def _data_of(result: Any) -> Any:
    return of_real(result).data if scipy.sparse.issparse(result) else np.asarray(result)


def _joined(parts: Sequence[Value]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _numbering(operands: Sequence[Any]) -> list[Any]:
    """Their templates, whose numbers run on from each to the next."""
    firsts = itertools.accumulate((int(np.prod(x.data_shape)) for x in operands), initial=1)
    return [x.numbered(first) for x, first in zip(operands, firsts, strict=False)]


def _without_sums(function: Function, operands: Sequence[Any]) -> tuple[Sequence[Any], Any]:
    """Operands of which ``function`` sums no entries, and its result on templates of ones."""
    counted = function(*(x.marked() for x in operands))
    if (_data_of(counted) > 1).any():
        operands = [without_duplicates(x) if isinstance(x, SparseMatrix) else x for x in operands]
    return operands, counted


def rearranged(
    function: Function, given: Sequence[Any], dtype: Any = None, keeps_zeros: bool = False
) -> Any:
    """The result of ``function``, which takes real matrices and only moves or sums their entries.

    If it ``keeps_zeros``, it stores every element of a dense operand.
    """
    operands, counted = _without_sums(function, given)
    real = function(*(templates := _numbering(operands)))
    dtype = np.dtype(np.result_type(*(x.dtype for x in operands)) if dtype is None else dtype)
    numbers = _data_of(real)
    values = taken(_joined([ops.cast(x.values, dtype) for x in operands]), numbers)
    if not scipy.sparse.issparse(real):
        return instances.dense_like(values, real.astype(dtype))
    first, result = given[0], of_real(real)
    is_view = operands is given and isinstance(first, SparseMatrix) and first.dtype == dtype
    is_view = is_view and np.may_share_memory(numbers, _data_of(templates[0]))
    if is_view and np.array_equal(numbers, _data_of(first.numbered())):
        values = first.data
    is_exact = operands is given or instances.have_one_pattern(result, of_real(counted))
    result = result.with_data(values, is_exact=is_exact)
    masks = _masks(operands, result.format, keeps_zeros)
    return _with_flags(result.after(*operands), masks and _kept(_joined(masks), numbers))


def _masks(operands: Sequence[Any], format: str, keeps_zeros: bool = False) -> list[Value] | None:
    """Which of their entries SciPy would take into a matrix of this format. None for all."""

    def mask(x: Any) -> Any:
        skips_zeros = (x.format == "dense" and not keeps_zeros) or x.format == "dia" != format
        return is_nonzero(x.values) if skips_zeros and not is_known(realised(x.data)) else x.stored

    pairs = [(mask(x), filled(x.values.shape, True, bool)) for x in operands]
    if all(own is None for own, _ in pairs):
        return None
    return [every if own is None else own for own, every in pairs]


def _kept(mask: Value, numbers: Any) -> Value:
    """The mask of a result. A zero that SciPy has put into the template is stored."""
    return ~taken(~mask, numbers)


def _with_flags(result: SparseMatrix, stored: Any) -> SparseMatrix:
    if result.format in INCREMENTAL:
        return result.dropping_zeros()
    return result if stored is None else result.storing(stored.ravel())


def kronecker(function: Function, a: Any, b: Any, format: str | None = None) -> SparseMatrix:
    """``kron``, each of whose entries is the product of one from each operand."""
    run = functools.partial(function, format=format)
    (a, b), _ = _without_sums(run, [as_operand(a), as_operand(b)])
    result = of_real(run(a.numbered(1), b.marked()))
    numbers = result.data, _data_of(run(a.marked(), b.numbered(1)))
    data = taken(a.values, numbers[0]) * taken(b.values, numbers[1])
    masks = _masks((a, b), "coo")
    stored = masks and _kept(masks[0], numbers[0]) & _kept(masks[1], numbers[1])
    return _with_flags(result.with_data(data).after(a, b), stored)


def stacked(function: Function, blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """``bmat`` and its relatives, whose first argument is a list of blocks, or a list of lists."""
    is_grid = function.__name__ in ("bmat", "block_array")
    rows = [list(row) for row in blocks] if is_grid else [list(blocks)]
    operands = [as_operand(x) for row in rows for x in row if x is not None]

    def run(*reals: Any) -> Any:
        rest = iter(reals)
        grid = [[None if x is None else next(rest) for x in row] for row in rows]
        return function(grid if is_grid else grid[0], format=format)

    return rearranged(run, operands, dtype, keeps_zeros=function.__name__ == "block_diag")


def moved(function: Function, matrix: Any, *args: Any, **options: Any) -> Any:
    """A function of one matrix, whose other arguments hold no values."""
    args, options = fixed((args, options))
    return rearranged(lambda real: function(real, *args, **options), [as_operand(matrix)])


def items(function: Function, matrix: SparseMatrix, key: Any) -> Any:
    """A subscript. Rows of CSR at traced positions need no guard, so that batches may vary."""
    is_rows = type(key) is tuple and len(key) == 2 and type(key[1]) is slice
    rows = realised(key[0] if is_rows and is_known(key[1]) and key[1] == slice(None) else key)
    is_traced = isinstance(rows, Tracer) and not is_known(rows) and to_value(rows).dtype.kind == "i"
    if not (is_traced and matrix.format == "csr" and len(matrix.shape) == 2 and np.ndim(rows) < 2):
        return moved(function, matrix, key)
    wanted: Any = specialise_shape(ops.cast(to_value(rows), np.dtype(np.int64)), "a sparse matrix")
    indices, pointers = (to_value(matrix.pattern[name]) for name in ("indices", "indptr"))
    starts, stops = pointers[:-1][wanted.ravel()], pointers[1:][wanted.ravel()]
    ends: Any = np.concatenate([np.zeros(1, np.int64), np.cumsum(stops - starts)])
    count = ops.as_size(ends[-1])
    places = (starts - ends[:-1])[expanded(ends, count)] + p.iota(size=count)
    pattern: Any = {"indices": indices[places], "indptr": ops.cast(ends, pointers.dtype)}
    result = SparseMatrix(
        matrix.cls, (wanted.size, matrix.shape[1]), matrix.values[places], pattern
    )
    if not wanted.ndim and matrix.is_array:
        pattern = {"coords": (pattern["indices"],)}
        result = SparseMatrix(scipy.sparse.coo_array, matrix.shape[1:], result.data, pattern)
    result = result.after(matrix)
    return result if matrix.stored is None else result.storing(matrix.stored[places])


def converted(function: Function, matrix: SparseMatrix, *args: Any, **options: Any) -> Any:
    """``tocsr`` and its relatives, which need no pattern to keep a format."""
    if function.__name__ != f"to{matrix.format}" or matrix.format == "bsr":
        return moved(function, matrix, *args, **options)
    return matrix.copy() if options.get("copy", any(args)) else matrix


def in_format(matrix: SparseMatrix, format: str) -> SparseMatrix:
    if matrix.format == format:
        return matrix
    return rearranged(lambda real: real.asformat(format), [matrix])  # type: ignore[no-any-return]


def transposed(
    function: Function, matrix: SparseMatrix, axes: Any = None, copy: bool = False
) -> Any:
    """``transpose``. CSR, CSC and COO only read their index arrays in another way."""
    sample = matrix.empty().transpose(axes)
    if matrix.format not in ("csr", "csc", "coo"):
        return moved(matrix.cls.transpose, matrix, axes, copy)
    pattern = (
        {"coords": matrix.pattern["coords"][::-1]} if matrix.format == "coo" else matrix.pattern
    )
    result = matrix.with_data(matrix.data, cls=type(sample), shape=sample.shape, pattern=pattern)
    return result.copy() if copy else result


def changed(function: Function, matrix: SparseMatrix, *args: Any, **options: Any) -> None:
    """A method that moves the entries of its matrix in place."""

    def run(real: Any, *args: Any, **options: Any) -> Any:
        function(real, *args, **options)
        return real

    instances.update(matrix, moved(run, matrix, *args, **options))


def _assigned(assign: Function, matrix: SparseMatrix, value: Any) -> None:
    def run(real: Any, values: Any) -> Any:
        assign(real, values)
        return real

    operands = [matrix, as_operand(value)]
    instances.update(matrix, rearranged(run, operands, matrix.dtype, keeps_zeros=True))


def with_items(function: Function, matrix: SparseMatrix, key: Any, value: Any) -> None:
    key = fixed(key)
    _assigned(lambda real, values: function(real, key, values), matrix, value)


def with_diagonal(function: Function, matrix: SparseMatrix, values: Any, k: int = 0) -> None:
    _assigned(lambda real, given: function(real, given, fixed(k)), matrix, values)
