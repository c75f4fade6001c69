"""Products, sums and elementwise operations of sparse matrices whose data is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from numlift import ops
from numlift.capture.context.guards import specialise_shape
from numlift.capture.plain import is_known, lift, realised, to_value
from numlift.capture.sparse import instances
from numlift.capture.sparse.matrices import (
    INCREMENTAL,
    Array,
    Entries,
    SparseMatrix,
    added_at,
    fixed,
    numbers_at,
    of_real,
    range_of,
    taken,
    without_duplicates,
)
from numlift.capture.sparse.rearranging import in_format, transposed
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.emit import literal
from numlift.ops.primitives.shorthand import section
from numlift.ops.primitives.sparse import Addressing, Zeros, expanded, sparse_product

Function = Callable[..., Any]

_MOST_DIAGONALS = 32  # Each is code of its own.
_DIRECT, _LISTED, _COMPRESSED = Addressing.DIRECT, Addressing.LISTED, Addressing.COMPRESSED


def _is_operand(x: Any) -> bool:
    return isinstance(
        x, SparseMatrix | np.ndarray | np.generic | list | tuple | int | float | complex
    )


def _is_scalar(x: Any) -> bool:
    return not isinstance(x, SparseMatrix) and not to_value(x).ndim


def _dense(x: Any) -> Value:
    return specialise_shape(to_value(x), "a sparse matrix")


def _blank(x: Any) -> Any:
    """A real operand like ``x`` that takes no memory."""
    if isinstance(x, SparseMatrix):
        return x.empty()
    value = _dense(x)
    ones = np.broadcast_to(np.ones((), value.dtype), value.shape)  # type: ignore[arg-type]
    return ones.item() if value.weak else ones[()]


def times_dense(matrix: SparseMatrix, x: Value) -> Value:
    """The product with a vector or a matrix on the right. A sparse vector counts as one row."""
    dtype, height = np.result_type(matrix.dtype, x.dtype), (1, *matrix.shape)[-2]
    x = ops.cast(x, dtype)
    if (
        matrix.format == "dia"
        and len(offsets := fixed(matrix.pattern["offsets"])) <= _MOST_DIAGONALS
    ):
        return _by_diagonals(ops.cast(to_value(matrix.data), dtype), offsets, height, x)
    matrix = in_format(matrix, "csr") if matrix.format in ("dia", "bsr") else matrix
    data = ops.cast(matrix.values, dtype)
    if matrix.format == "coo":
        modes, indices = (_LISTED, _DIRECT, _LISTED), coordinates(matrix)
    elif matrix.format == "csc":
        modes, indices = (_LISTED, _DIRECT, _COMPRESSED), _arrays(matrix, "indices", "indptr")
    else:
        modes, indices = (_COMPRESSED, _DIRECT, _LISTED), _arrays(matrix, "indptr", "indices")
    indices = [
        _with_length(k, data) if mode is _LISTED else k
        for mode, k in zip(modes[::2], indices, strict=True)
    ]
    strong = Zeros.NONE if matrix.stored is None else Zeros.FIRST
    data, shape = p.reshape(data, shape=(*data.shape, *(1,) * (x.ndim - 1))), (height, *x.shape[1:])
    return sparse_product(data, x, *indices, modes=modes, shape=shape, strong=strong)


def _arrays(matrix: SparseMatrix, *names: str) -> list[Value]:
    return [to_value(matrix.pattern[name]) for name in names]


def _with_length(indices: Value, data: Value) -> Value:
    """``indices`` with the size of ``data``, which may be another symbol for the same number."""
    return np.broadcast_arrays(data, indices)[1]  # type: ignore[return-value]


def coordinates(matrix: SparseMatrix) -> list[Value]:
    """The row and the column of each entry of a matrix that is compressed or has the format COO."""
    if matrix.format == "coo":
        found = list(map(to_value, matrix.pattern["coords"]))
        return found if len(found) == 2 else [filled(found[0].shape, 0, np.int64), *found]
    indices, pointers = _arrays(matrix, "indices", "indptr")
    found = [expanded(pointers, indices.shape[0]), indices]
    return found[::-1] if matrix.format == "csc" else found


def _by_diagonals(data: Any, offsets: Array, height: int, x: Any) -> Value:
    """A sum of shifted slices, which fuses as a stencil does."""
    result = filled((height, *x.shape[1:]), 0, x.dtype)
    data = specialise_shape(data, "a sparse matrix")
    for row, offset in enumerate(map(int, offsets)):
        start, stop = max(offset, 0), min(height + offset, data.shape[1], x.shape[0])
        if start < stop:
            terms = (section(x, 0, start, stop - start).T * data[row, start:stop]).T
            margins = [(start - offset, height + offset - stop), *[(0, 0)] * (x.ndim - 1)]
            result = result + np.pad(terms, margins)
    return result


def _times_sparse(a: SparseMatrix, b: SparseMatrix) -> Any:
    """The product of two sparse matrices, with one term for each pair of entries that meet."""
    real = a.marked() @ b.marked()
    left, right = a.entries, b.entries
    if len(b.shape) == 1:
        right = Entries(right.columns, right.rows, right.numbers)
    order = np.argsort(right.rows, kind="stable")
    counts = np.bincount(right.rows, minlength=b.shape[0])
    repeats, starts = counts[left.columns], (np.cumsum(counts) - counts)[left.columns]
    first = np.repeat(range_of(repeats), repeats)
    second = order[range_of(first) + (starts - (np.cumsum(repeats) - repeats))[first]]
    dtype = np.result_type(a.dtype, b.dtype)
    if not scipy.sparse.issparse(real):
        terms = taken(a.values, left.numbers[first]) * taken(b.values, right.numbers[second])
        return lift(terms.sum(dtype=dtype))
    result, rows, columns = of_real(real), left.rows[first], right.columns[second]
    slots = numbers_at(result, *((columns, rows) if len(b.shape) == 1 else (rows, columns)))
    indices = [literal(k - 1) for k in (slots, left.numbers[first], right.numbers[second])]
    factors, shape = [ops.cast(x.values, dtype) for x in (a, b)], (result.data.size,)
    modes = _LISTED, _LISTED, _LISTED
    has_zeros = [_has_unstored_zeros(x, result.format) for x in (a, b)]
    strong = Zeros.BOTH if all(has_zeros) else Zeros.FIRST if any(has_zeros) else Zeros.NONE
    if has_zeros[1]:
        factors, indices[1:] = factors[::-1], indices[:0:-1]
    data = sparse_product(*factors, *indices, modes=modes, shape=shape, strong=strong)
    return _computed(result, data, a, b)


def _has_unstored_zeros(matrix: SparseMatrix, format: str) -> bool:
    """Whether it may hold zeros that SciPy would lack, once it had converted it to ``format``."""
    return matrix.stored is not None or matrix.format == "dia" != format


def _computed(result: SparseMatrix, data: Value, *operands: SparseMatrix) -> SparseMatrix:
    """``result`` with the data from an operation that drops zeros, unless it gives diagonals."""
    result = result.with_data(data.reshape(result.data.shape)).after(*operands)
    return result if result.format == "dia" else result.dropping_zeros()


def product(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``@`` and ``dot``, with the matrix on either side."""
    if not _is_operand(other):
        return NotImplemented
    is_reflected = function.__name__.startswith("__r")
    if isinstance(other, SparseMatrix):
        return _times_sparse(other, matrix) if is_reflected else _times_sparse(matrix, other)
    sample = function(matrix.empty(), _blank(other))
    if _is_scalar(other):
        return scaled(matrix, other)
    if (x := _dense(other)).ndim > 2:
        raise ops.unsupported("a sparse product with a stack of arrays", "Use nl.vmap.")
    if not is_reflected:
        return instances.dense_like(times_dense(matrix, x), sample)
    return instances.dense_like(times_dense(transposed(function, matrix), x.T).T, sample)


def star(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``*``, which is a matrix product for the ``_matrix`` classes."""
    return (multiplied if matrix.is_array else product)(function, matrix, other)


def scaled(matrix: SparseMatrix, factor: Any) -> SparseMatrix:
    dtype = (matrix.empty() * _blank(factor)).dtype
    data = ops.cast(to_value(matrix.data), dtype) * ops.cast(to_value(factor), dtype)
    result = matrix.copy().with_data(data).cleared()
    return result.dropping_zeros() if matrix.format in INCREMENTAL else result


def divided(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    if isinstance(other, SparseMatrix):
        raise ops.unsupported("dividing by a sparse matrix", "Multiply by its `power(-1)`.")
    if not _is_operand(other):
        return NotImplemented
    if not _is_scalar(other):
        return multiplied(matrix.cls.multiply, matrix, lift(1 / _dense(other)))
    dtype = function(matrix.empty(), _blank(other)).dtype
    if type(known := realised(other)) in (int, float) and known == 0:
        raise ZeroDivisionError("division by zero")
    wide = matrix.with_data(ops.cast(to_value(matrix.data), dtype))
    return scaled(wide, lift(1 / to_value(other)))


def scaled_in_place(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``*=`` and ``/=``. With anything but a number, Python goes on to the plain operator."""
    if not (_is_operand(other) and _is_scalar(other)) or matrix.format in INCREMENTAL:
        return NotImplemented
    function(matrix.empty(), _blank(other))
    factor = to_value(other) if function.__name__ == "__imul__" else 1.0 / to_value(other)
    data = ops.cast(to_value(matrix.data) * factor, matrix.dtype)
    instances.update(matrix, matrix.with_data(data).cleared())
    return matrix


def _paired(
    function: Function, combine: Function, a: SparseMatrix, b: SparseMatrix, *marks: Any
) -> Any:
    """An elementwise function of two sparse matrices. ``marks`` give it no zeros by chance."""
    result = of_real(function(a.marked(marks[0]), b.marked(marks[1])))
    wanted = result.entries

    def aligned(x: SparseMatrix) -> Value:
        x, numbers = without_duplicates(x), np.zeros(result.data.size, np.int64)
        numbers[wanted.numbers - 1] = numbers_at(x, wanted.rows, wanted.columns)
        return taken(x.values, numbers)

    return _computed(result, combine(aligned(a), aligned(b)), a, b)


def added(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``+`` and ``-``, with the matrix on either side."""
    name = function.__name__
    if isinstance(other, list | tuple) or not _is_operand(other):
        return NotImplemented
    if isinstance(other, SparseMatrix):
        combine, sign = (np.subtract, -1) if "sub" in name else (np.add, 1)
        return _paired(function, combine, matrix, other, 1, sign)
    if _is_scalar(other):
        if not is_known(number := realised(other)):
            raise ops.unsupported("adding a traced number to a sparse matrix", "Use .toarray().")
        function(matrix.empty(), number)  # Only zero passes.
        return scaled(matrix, -1) if name == "__rsub__" else matrix.copy()
    own, x = as_dense(matrix), np.broadcast_to(_dense(other), matrix.shape)
    result = own - x if name == "__sub__" else x - own if name == "__rsub__" else own + x
    return instances.as_dense(result, is_matrix=not matrix.is_array)


def multiplied(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``multiply``, which broadcasts."""
    if not _is_operand(other):
        return NotImplemented
    if isinstance(other, SparseMatrix):
        return _paired(function, np.multiply, matrix, other, 1, 1)
    if _is_scalar(other):
        return scaled(matrix, other)
    x, real = _dense(other), function(matrix.marked(), _blank(other))
    if scipy.sparse.issparse(real) and (of_real(real).data.real > 1).any():
        return multiplied(function, without_duplicates(matrix), other)
    if not scipy.sparse.issparse(real):
        return instances.as_dense(as_dense(matrix) * x, isinstance(real, np.matrix))
    result, (height, width) = of_real(real), (1, 1, *x.shape)[-2:]
    wanted, numbers = result.entries, np.zeros((2, result.data.size), np.int64)
    # Repeated entries stay apart, so only SciPy can say which is which.
    numbers[0] = of_real(function(matrix.numbered(), _blank(other))).data.real.ravel()
    numbers[1, wanted.numbers - 1] = wanted.rows % height * width + wanted.columns % width + 1
    data = taken(matrix.values, numbers[0]) * taken(x.ravel(), numbers[1])
    result = result.with_data(data.reshape(result.data.shape)).after(matrix)
    if matrix.stored is None:
        return result
    return result.storing(taken(matrix.stored, numbers[0])).cleared()


def extremum(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """``maximum`` and ``minimum``."""
    name = function.__name__
    if isinstance(other, SparseMatrix):
        sign = 1 if name == "maximum" else -1
        return _paired(function, getattr(np, name), matrix, other, sign, sign)
    return with_number(function, matrix, other)


def with_number(function: Function, matrix: SparseMatrix, other: Any) -> Any:
    """An extremum or a comparison with a constant, if it keeps the zeros."""
    name = function.__name__
    combine = getattr(np if name.isalpha() else operator, name)
    if not (np.isscalar(number := realised(other)) and is_known(number)) or combine(0, number):
        raise ops.unsupported(
            f"`{name}` of a sparse matrix, unless with a constant that keeps its zeros,",
            "Apply it to .toarray().",
        )
    matrix = without_duplicates(in_format(matrix, "csc" if matrix.format == "csc" else "csr"))
    return matrix.with_data(combine(to_value(matrix.data), number)).dropping_zeros()


def elementwise(function: Function, matrix: SparseMatrix, *args: Any, **options: Any) -> Any:
    """A method that keeps the pattern, and maps the sum of the values at each position."""
    name, data = function.__name__.strip("_"), to_value(matrix.data)
    blanks = [_blank(x) if not is_known(x := realised(each)) else x for each in args]
    sample = function(matrix.empty(), *blanks, **options)
    if name in ("astype", "conjugate") and sample.dtype == matrix.dtype and data.dtype.kind != "c":
        copies = options.get("copy", args[-1] if args and type(args[-1]) is bool else True)
        return matrix.copy() if copies else matrix
    if matrix.format in INCREMENTAL and name != "astype":
        matrix = in_format(matrix, "csr")
    if name not in ("neg", "real", "imag", "conjugate") and matrix.format != "dia":
        matrix = without_duplicates(matrix)
    data = to_value(matrix.data)
    if name == "power":
        data = ops.cast(data, sample.dtype) ** to_value(args[0])
    elif name == "round":
        data = np.round(data, *args)
    elif name != "astype":
        data = getattr(np, "negative" if name == "neg" else name)(data)
    return matrix.copy().with_data(ops.cast(data, sample.dtype)).cleared()


def as_dense(matrix: SparseMatrix) -> Value:
    matrix = in_format(matrix, "coo") if matrix.format in ("dia", "bsr") else matrix
    rows, columns = (
        _with_length(ops.cast(k, np.dtype(np.int64)), matrix.values) for k in coordinates(matrix)
    )
    flat = added_at(int(np.prod(matrix.shape)), rows * matrix.shape[-1] + columns, matrix.values)
    return flat.reshape(matrix.shape)  # type: ignore[no-any-return]


def to_dense(function: Function, matrix: SparseMatrix, order: Any = None, out: Any = None) -> Any:
    """``toarray`` and ``todense``."""
    refuse_out(function, out)
    is_matrix, dense = function.__name__ == "todense" and not matrix.is_array, as_dense(matrix)
    if (order or "CF"[matrix.format == "csc"]).upper() == "F" and not is_matrix:
        return instances.as_dense(dense.T, is_matrix).T
    return instances.as_dense(dense, is_matrix)


def refuse_out(function: Function, out: Any) -> None:
    if out is not None:
        raise ops.unsupported(
            f"`out` in `{function.__name__}` of a sparse matrix", "Assign the result."
        )
