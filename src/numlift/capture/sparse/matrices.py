"""``SparseMatrix``: what capture knows of a sparse matrix, and templates with its pattern."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from numlift import ops
from numlift.capture.context.guards import specialise_elements, specialise_shape
from numlift.capture.plain import is_known, mapped, realised, to_value
from numlift.capture.signals import refusal
from numlift.capture.tracer import Tracer
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.emit import emit, literal

Array = NDArray[Any]

# By format, the attributes that hold the pattern.
PATTERNS: dict[str, tuple[str, ...]] = dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr"))
PATTERNS |= {"coo": ("coords",), "dia": ("offsets",)}
# These keep their entries in Python objects. Capture holds the arrays of CSR in their place.
INCREMENTAL = ("lil", "dok")
CLASSES: dict[type, str] = {
    getattr(scipy.sparse, f"{format}_{kind}"): format
    for format in (*PATTERNS, *INCREMENTAL)
    for kind in ("array", "matrix")
}


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """The arrays of a matrix of SciPy's class ``cls``, each a tracer or a real array.

    Some of SciPy's operations drop the entries that come out as zero. Here those stay, so that they
    keep their derivatives, and ``stored`` says which entries SciPy would have. ``is_exact`` says
    whether the arrays are just as they would be there.
    """

    cls: Any
    shape: tuple[int, ...]
    data: Any
    pattern: dict[str, Any]
    stored: Value | None = None
    is_exact: Value | bool = True
    instance: Any = None  # The object that it was read from.

    @property
    def format(self) -> str:
        return CLASSES[self.cls]

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.data.dtype
        return dtype

    @property
    def is_array(self) -> bool:
        return issubclass(self.cls, scipy.sparse.sparray)

    @property
    def values(self) -> Value:
        """The data as a vector."""
        return to_value(self.data).ravel()  # type: ignore[no-any-return]

    @property
    def is_constant(self) -> bool:
        return self.is_exact is True and is_known(realised((self.data, self.pattern)))

    def in_format(self, format: str) -> Any:
        """The class of its own kind that has this format."""
        return getattr(scipy.sparse, f"{format}_{'array' if self.is_array else 'matrix'}")

    def with_data(self, data: Any, **changes: Any) -> SparseMatrix:
        return replace(self, data=data, instance=None, **changes)

    def copy(self) -> SparseMatrix:
        return self.with_data(to_value(self.data), pattern=mapped(to_value, self.pattern))

    def after(self, *operands: Any) -> SparseMatrix:
        """The same matrix, whose arrays are exact only if those of ``operands`` were."""
        flags = [x.is_exact for x in (self, *operands) if x.is_exact is not True]
        return replace(self, is_exact=functools.reduce(operator.and_, flags) if flags else True)

    def storing(self, stored: Value) -> SparseMatrix:
        """The same matrix, of which SciPy would have only the ``stored`` entries."""
        return replace(self, stored=stored, is_exact=stored.all()).after(self)

    def cleared(self) -> SparseMatrix:
        """The same matrix, with zeros again where arithmetic has spoilt the entries SciPy lacks."""
        if self.stored is None or self.dtype.kind not in "fc":
            return self
        values: Any = self.values
        data = np.where(self.stored | np.isfinite(values), values, 0)
        return self.with_data(data.reshape(self.data.shape))

    def dropping_zeros(self) -> SparseMatrix:
        return self.storing(is_nonzero(self.values))

    @functools.cached_property
    def data_shape(self) -> Any:
        return specialise_shape(to_value(self.data), "a sparse matrix").shape

    def template(self, values: Any) -> Any:
        """A real matrix with its pattern, behind a guard, and with ``values`` as its data."""
        data = np.array(values).reshape(self.data_shape)
        return with_arrays(self.cls, self.shape, data, mapped(np.array, fixed(self.pattern)))

    def numbered(self, first: int = 1) -> Any:
        """A template whose values count up from ``first``, but for the zeros that SciPy skips."""
        numbers = np.arange(first, first + np.prod(self.data_shape), dtype=float)
        if self.format in ("dia", *INCREMENTAL) and is_known(known := realised(self.data)):
            numbers[known.ravel() == 0] = 0
        return self.template(numbers)

    def marked(self, value: float = 1) -> Any:
        """A template that has ``value`` wherever ``numbered`` has a number."""
        real = self.numbered()
        real = real.tocsr() if self.format in INCREMENTAL else real
        real.data = np.where(real.data == 0, 0.0, value)
        return real.asformat(self.format)

    def empty(self) -> Any:
        """A real matrix like it with no entries, on which SciPy shows a result's type or error."""
        return self.cls(self.shape, dtype=self.dtype)

    @functools.cached_property
    def entries(self) -> Entries:
        return Entries.of(self.numbered())


def is_nonzero(x: Value) -> Value:
    """A test that is no singular point, since no value of the program depends on it."""
    return (p.cancelling(x) if x.dtype.kind in "fc" else x) != 0


def with_arrays(cls: Any, shape: tuple[int, ...], data: Array, pattern: dict[str, Any]) -> Any:
    """A real matrix that holds these very arrays. For LIL and DOK they are those of CSR."""
    format = CLASSES[cls]
    real = cls(shape).tocsr() if format in INCREMENTAL else cls(shape)
    vars(real).update(pattern, data=data)
    if format == "coo":
        real.has_canonical_format = False
    elif format in INCREMENTAL:
        real = type(real)((data, real.indices, real.indptr), shape)
        real.eliminate_zeros()
    return real.asformat(format)


def of_real(real: Any) -> SparseMatrix:
    """A real matrix of SciPy's, with its own arrays."""
    cls = scipy_class(real)
    held = real.tocsr() if CLASSES[cls] in INCREMENTAL else real
    pattern = {name: getattr(held, name) for name in PATTERNS[held.format]}
    return SparseMatrix(cls, real.shape, held.data, pattern)


def scipy_class(instance: Any) -> Any:
    """The class of SciPy's that a sparse matrix has or derives from. None for anything else."""
    return next((cls for cls in type(instance).__mro__ if cls in CLASSES), None)


def fixed(thing: Any) -> Any:
    """``thing`` with real arrays and numbers in place of its tracers, behind guards."""

    def elements(x: Any) -> Any:
        if not isinstance(x, Tracer | Value):
            return x
        found = specialise_elements(specialise_shape(to_value(x), "a sparse matrix"))
        if found is None:
            raise refusal(
                "the pattern of a sparse matrix depends on a value that is known only at run "
                "time, as one that varies within a loop or a vmap is",
                "Keep the indices fixed and vary only the data, or use a COO matrix in products",
            )
        return found if np.ndim(x) else np.asarray(found).item()

    return mapped(elements, realised(thing))


@dataclass(frozen=True)
class Entries:
    """The coordinates of a matrix's entries, and the place of each in its data, counted from 1."""

    rows: Array
    columns: Array
    numbers: Array

    @staticmethod
    def of(numbered: Any) -> Entries:
        """From a template of serial numbers. A vector counts as one row."""
        listed = numbered.tocoo()
        kept = np.flatnonzero(listed.data)
        return Entries(*(x[kept].astype(np.int64) for x in (listed.row, listed.col, listed.data)))

    def keys(self, width: int) -> Any:
        """Each entry's place in the dense matrix."""
        return self.rows * width + self.columns


def taken(values: Value, numbers: Array) -> Value:
    """The ``values`` with these serial numbers, which count from 1. The number 0 gives a zero."""
    positions = numbers.astype(np.int64) - 1
    if positions.size == values.size and np.array_equal(positions.ravel(), range_of(positions)):
        return values.reshape(positions.shape)  # type: ignore[no-any-return]
    found = emit(p.gather, values, literal(positions), axes=(0,), batch=0)
    if (positions >= 0).all():
        return found
    return emit(p.select, literal(positions >= 0), found, filled(found.shape, 0, found.dtype))


def range_of(array: Array) -> Array:
    return np.arange(array.size)


def added_at(size: int, positions: Any, values: Value) -> Value:
    """A vector of ``size`` zeros, to which ``values`` are added at their ``positions``."""
    where = ops.cast(ops.as_array(positions), np.dtype(np.int64))
    blank = filled((size,), 0, values.dtype)
    return p.scatter(blank, values, where, axes=(0,), batch=0, combine=np.add)


def without_duplicates(matrix: SparseMatrix) -> SparseMatrix:
    """``matrix``, or if entries repeat, one of the same class in which they are summed."""
    entries = matrix.entries
    keys, slots = np.unique(entries.keys(matrix.shape[-1]), return_inverse=True)
    if len(keys) == len(slots):
        return matrix
    coords = np.unravel_index(keys, matrix.shape)
    numbered = matrix.in_format("coo")((range_of(keys) + 1.0, coords), shape=matrix.shape)
    result = of_real(numbered.asformat(matrix.format))
    numbers = result.data.ravel().astype(np.int64)
    places = np.argsort(numbers)[len(numbers) - len(keys) :][slots]

    def summed(values: Value) -> Value:
        return added_at(len(numbers), places, taken(values, entries.numbers))

    stored = None if matrix.stored is None else summed(matrix.stored.astype(np.int64)) > 0
    data = summed(matrix.values).reshape(result.data.shape)
    return result.with_data(data, stored=stored, is_exact=matrix.is_exact)


def numbers_at(matrix: SparseMatrix, rows: Array, columns: Array) -> Any:
    """The serial numbers at these coordinates, in a matrix without duplicates that broadcasts."""
    height, width = (1, *matrix.shape)[-2:]
    keys, wanted = matrix.entries.keys(width), rows % height * width + columns % width
    if not len(keys):
        return np.zeros_like(wanted)
    order = np.argsort(keys, kind="stable")
    places = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, matrix.entries.numbers[places], 0)
