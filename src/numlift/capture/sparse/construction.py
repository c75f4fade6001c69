"""The constructors of SciPy's sparse classes, for data that is traced."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.guards import raise_if
from numlift.capture.plain import is_known, mapped, realised, to_value
from numlift.capture.sparse.matrices import CLASSES, SparseMatrix, fixed, of_real
from numlift.capture.sparse.rearranging import as_operand, in_format, rearranged
from numlift.capture.tracer import ArrayTracer
from numlift.errors import UnsupportedError
from numlift.ops.refusals import explain


def constructed(
    cls: Any, source: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> SparseMatrix:
    """What ``cls(source, shape, dtype, copy)`` holds."""
    shape, format = fixed(shape), CLASSES[cls]
    if (
        isinstance(source, SparseMatrix)
        and source.format == format
        and not options.get("blocksize")
    ):
        matrix = source.with_data(source.data, cls=cls)
        if shape is not None and tuple(shape) != source.shape:
            raise ops.unsupported("giving a sparse matrix another `shape`", "Use `resize`.")
    elif type(source) is not tuple:
        matrix = rearranged(lambda real: cls(real, shape, **options), [as_operand(source)])
    elif format in ("csr", "csc") and len(source) == 2:
        listed = SparseMatrix(cls, (), None, {}).in_format("coo")
        return in_format(constructed(listed, source, shape, dtype, True), format)
    else:
        matrix = _from_arrays(cls, source, shape, options)
    if dtype is not None and np.dtype(dtype) != matrix.dtype:
        matrix = matrix.with_data(ops.cast(to_value(matrix.data), np.dtype(dtype)))
    return matrix.copy() if copy else matrix


def _from_arrays(cls: Any, source: tuple[Any, ...], shape: Any, options: Any) -> SparseMatrix:
    """A matrix that shares the data which it is given."""
    data, *indices = source
    data = data if isinstance(data, ArrayTracer) else ops.as_array(to_value(data))
    is_plain = CLASSES[cls] in ("csr", "csc", "coo") and shape is not None and len(shape) == 2
    if is_plain and not is_known(indices := realised(indices)):
        return _from_traced_indices(cls, data, indices, cls(tuple(shape)).shape)
    blank = np.zeros(fixed(to_value(data).shape), data.dtype)
    matrix = of_real(cls((blank, *mapped(np.array, fixed(indices))), shape, **options))
    if matrix.data.size < blank.size:  # SciPy cuts off what no pointer reaches.
        data = data[: len(matrix.data)]
    return matrix.with_data(
        data if data.ndim == matrix.data.ndim else data.reshape(matrix.data.shape)
    )


def _from_traced_indices(cls: Any, data: Any, indices: Any, shape: Any) -> SparseMatrix:
    """The program takes the indices as they come, and makes SciPy's checks of them."""
    format, blank = CLASSES[cls], SparseMatrix(cls, shape, data, {})
    arrays = [ops.as_array(to_value(x)) for x in (indices[0] if format == "coo" else indices)]
    is_wide = blank.is_array and not all(np.can_cast(x.dtype, np.int32) for x in arrays)
    dtype = np.dtype(np.int64 if is_wide or max(shape) >= 2**31 else np.int32)
    if len(arrays) != 2 or any(x.ndim != 1 for x in (data, *arrays)):
        raise ValueError("a sparse matrix needs a vector of data and two vectors of indices")
    length = ops.as_value(to_value(data).size)
    for x in arrays[: 1 + (format == "coo")]:
        raise_if(
            ops.as_value(x.size) != length, ValueError, "the indices and the data differ in size"
        )
    if format == "coo":
        for x, size in zip(arrays, shape, strict=True):
            raise_if((x < 0) | (x >= size), ValueError, "an index is outside the sparse matrix")
        return replace(blank, pattern={"coords": tuple(ops.cast(x, dtype) for x in arrays)})
    pointers, count = arrays[1], shape[format == "csc"] + 1
    raise_if(
        ops.as_value(pointers.size) != count, ValueError, f"`indptr` must have {count} elements"
    )
    raise_if((pointers[0] != 0) | (pointers[-1] > length), ValueError, "`indptr` is out of range")
    pattern = {"indices": ops.cast(arrays[0], dtype), "indptr": ops.cast(pointers, dtype)}
    why = "the traced `indptr` of a sparse matrix ends before its data does"
    raise_if(pointers[-1] < length, UnsupportedError, explain(why, "Cut the arrays to that length"))
    return replace(blank, pattern=pattern)
