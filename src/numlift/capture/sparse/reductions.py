"""Sums, extrema and counts of the entries of a sparse matrix whose data is traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from numlift import ops
from numlift.capture.plain import lift
from numlift.capture.sparse import instances
from numlift.capture.sparse.arithmetic import refuse_out, times_dense
from numlift.capture.sparse.matrices import (
    SparseMatrix,
    is_nonzero,
    of_real,
    taken,
    without_duplicates,
)
from numlift.capture.sparse.rearranging import in_format, transposed
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.emit import literal

Function = Callable[..., Any]


def summed(
    function: Function, matrix: SparseMatrix, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    refuse_out(function, out)
    sample = matrix.empty().sum(axis, dtype)
    if np.size(axis) == len(matrix.shape) or axis is None:
        values = in_format(matrix, "coo").values if matrix.format == "dia" else matrix.values
        return instances.dense_like(values.sum(dtype=sample.dtype), sample)
    matrix = matrix if np.ravel(axis)[0] % 2 else transposed(function, matrix)
    return instances.dense_like(
        times_dense(matrix, filled(matrix.shape[1:], 1, sample.dtype)), sample
    )


def extreme(
    function: Function, matrix: SparseMatrix, axis: Any = None, out: Any = None, **options: Any
) -> Any:
    """``max`` and ``min``, in which the elements that are not stored count as zeros."""
    refuse_out(function, out)
    if options.get("explicit"):
        raise ops.unsupported("`explicit=True` for a traced sparse matrix", "Reduce its `data`.")
    sample, name = function(matrix.empty(), axis), function.__name__
    matrix, combine = without_duplicates(matrix), np.maximum if name == "max" else np.minimum
    entries = matrix.entries
    values = taken(matrix.values, entries.numbers)
    if not sample.ndim:
        zeros = filled((int(values.size != np.prod(matrix.shape)),), 0, values.dtype)
        return lift(combine.reduce(np.concatenate([values, zeros])))
    axis = np.ravel(axis)[0] % 2
    lines, count = entries.rows if axis else entries.columns, matrix.shape[1 - axis]
    firsts = np.zeros(count, np.int64)  # A line starts from zero, or if it is full from an entry.
    firsts[lines] = entries.numbers
    start = taken(
        matrix.values, firsts * (np.bincount(lines, minlength=count) == matrix.shape[axis])
    )
    found = p.scatter(start, values, literal(lines), axes=(0,), batch=0, combine=combine)
    return of_real(type(sample)(np.ones(sample.shape))).with_data(found).dropping_zeros()


def _counted(matrix: SparseMatrix, mask: Value, axis: Any) -> Any:
    if axis is None:
        return lift(Value(mask.sum().atom, weak=True))
    ones = matrix.with_data(
        mask.astype(np.int64), cls=getattr(scipy.sparse, f"{matrix.format}_array")
    )
    return summed(ones.cls.sum, ones, axis)


def count(function: Function, matrix: SparseMatrix, axis: Any = None) -> Any:
    """``nnz`` and ``getnnz``."""
    sample = function(matrix.empty()) if axis is None else function(matrix.empty(), axis)
    if matrix.format in ("dia", "bsr"):
        instances.require_exact(matrix, "nnz")
        return lift(matrix.numbered().nnz if axis is None else function(matrix.numbered(), axis))
    if matrix.stored is None:
        instances.require_exact(matrix, "nnz")
        if axis is None:
            return lift(matrix.values.size)
    stored = filled(matrix.values.shape, True, bool) if matrix.stored is None else matrix.stored
    found = _counted(matrix, stored, axis)
    return found if axis is None else found.astype(sample.dtype)


def count_nonzero(function: Function, matrix: SparseMatrix, axis: Any = None) -> Any:
    function(matrix.empty(), axis)
    matrix = without_duplicates(in_format(matrix, "csr"))
    return _counted(matrix, is_nonzero(matrix.values), axis)
