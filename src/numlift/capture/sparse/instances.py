"""Reading a ``SparseMatrix`` from the object that captured code holds, and storing it in one."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture import trees
from numlift.capture.context.guards import raise_if
from numlift.capture.context.scope import current_scope
from numlift.capture.memory import layouts
from numlift.capture.plain import is_known, lift, mapped, new_array, realised, to_value
from numlift.capture.signals import needs_python, refusal
from numlift.capture.sparse.matrices import (
    CLASSES,
    INCREMENTAL,
    PATTERNS,
    SparseMatrix,
    fixed,
    numbers_at,
    of_real,
    scipy_class,
    taken,
    with_arrays,
)
from numlift.capture.state import attributes, containers
from numlift.capture.state.recording import Provisional, Recording, active
from numlift.capture.tracer import constant
from numlift.errors import UnsupportedError
from numlift.ir.value import Value
from numlift.ops.refusals import explain

# The attributes of a LIL or DOK matrix: its arrays, and the single elements assigned since.
_HELD, WRITTEN = "_compressed", "_written"


def recording() -> Recording:
    assert active.recording is not None
    return active.recording


@dataclass(frozen=True, eq=False)
class _StoredArray(Provisional):
    """The attribute ``name`` of a matrix that may hold zeros which SciPy would have dropped."""

    matrix: SparseMatrix
    name: str

    @property
    def array(self) -> Any:
        return self.matrix.pattern.get(self.name, self.matrix.data)

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    def __getattr__(self, name: str) -> Any:
        """Only code that capture does not follow meets it in place of an array."""
        if not hasattr(np.ndarray, name) or name.startswith("__"):
            raise AttributeError(name)
        return self.__array__()

    def __array__(self, *_: Any, **__: Any) -> Any:
        why = "a sparse matrix with traced data is given to code that numlift cannot see into"
        raise refusal(why, "Use the matrix's own methods")

    def read(self) -> Any:
        matrix = self.matrix
        if matrix.format in INCREMENTAL:
            why = f"the code uses the storage of a {matrix.cls.__name__} that it has made"
            raise refusal(why, "Convert the matrix with .tocsr() first")
        require_exact(matrix, self.name)
        return self.array

    @functools.cached_property
    def final(self) -> Any:
        stored = self.matrix.stored
        if stored is None or self.matrix.format not in ("csr", "csc", "coo"):
            return self.read()
        if self.name != "indptr":
            return lift(mapped(lambda x: to_value(x)[stored], self.array))
        counts = np.concatenate([np.zeros(1, np.int64), np.cumsum(stored)])
        return lift(counts[to_value(self.array)].astype(self.array.dtype))


def require_exact(matrix: SparseMatrix, name: str) -> None:
    """Have the program refuse to show the attribute ``name`` unless it is just what SciPy has."""
    message = explain(
        f"the code reads `{name}` of a sparse matrix, from which SciPy would have dropped entries "
        "that are zero",
        "Use the matrix's own operations, or assemble it from its data and indices",
    )
    raise_if(np.logical_not(matrix.is_exact), UnsupportedError, message)


def read(instance: Any) -> SparseMatrix:
    """The arrays that a sparse matrix has now, with guards if it outlives the call."""
    state, cls = recording(), scipy_class(instance)
    path = state.path_of(instance)
    if CLASSES[cls] in INCREMENTAL:
        if _HELD in vars(instance):
            return replace(_with_writes(instance), instance=instance)
        if path is None:
            return replace(of_real(instance), instance=instance)
        # Its lists have no cheap guard. Each call converts it, as SciPy does for a product.
        held = read(state.read(path.apply(_compressed), _compressed(instance)))
        return replace(held, cls=cls, instance=instance)
    shape = state.read(path.attribute("shape"), instance.shape, True) if path else instance.shape
    shape, found = containers.use(state, shape), {}
    if len(shape) > 2:
        raise refusal("a sparse array has more than two axes", "Reshape it to a matrix first")
    stored: Value | None = None
    is_exact: Value | bool = True
    for name in ("data", *PATTERNS[CLASSES[cls]]):
        if isinstance(held := vars(instance)[name], _StoredArray):
            found[name], stored, is_exact = held.array, held.matrix.stored, held.matrix.is_exact
        else:
            found[name] = containers.use(state, attributes.get_stored(state, instance, name))
    return SparseMatrix(cls, shape, found.pop("data"), found, stored, is_exact, instance)


def _compressed(instance: Any) -> Any:
    return instance.tocsr()


def _with_writes(instance: Any) -> SparseMatrix:
    """The arrays of a LIL or DOK matrix, with the single elements that were assigned merged in."""
    held, written = vars(instance)[_HELD], vars(instance)[WRITTEN]
    if not written:
        return held  # type: ignore[no-any-return]
    entries, width = held.entries, held.shape[-1]
    elements = realised(list(written.values()))
    keys = np.concatenate([np.array(list(written)) @ [width, 1], entries.keys(width)])
    own = [0 if is_known(x) and x == 0 else number for number, x in enumerate(elements, 1)]
    numbers = np.concatenate([own, entries.numbers + len(written)])
    keys, first = np.unique(keys, return_index=True)
    numbered = held.in_format("csr")((numbers[first], np.divmod(keys, width)), shape=held.shape)
    numbered.eliminate_zeros()
    values: Any = np.concatenate([to_value(elements).astype(held.dtype), held.values])
    result = replace(of_real(numbered), cls=held.cls, data=_as_tracer(taken(values, numbered.data)))
    return result if result.is_constant else result.dropping_zeros()


def element_key(instance: Any, key: Any) -> tuple[int, int] | None:
    """The coordinates of the one element that ``key`` names in a LIL or DOK matrix, or None."""
    if WRITTEN not in vars(instance) or type(key) is not tuple or len(key) != len(instance.shape):
        return None
    if len(key) != 2 or not all(isinstance(part, int | np.integer) for part in key):
        return None
    (row, column), (height, width) = map(operator.index, fixed(key)), instance.shape
    is_inside = -height <= row < height and -width <= column < width
    return (row % height, column % width) if is_inside else None


def element(instance: Any, key: tuple[int, int]) -> Any:
    """One element of a LIL or DOK matrix. Assignments are not merged in for it."""
    held, written = vars(instance)[_HELD], vars(instance)[WRITTEN]
    if key in written:
        return written[key]
    (number,) = numbers_at(held, np.array(key[:1]), np.array(key[1:]))
    return lift(held.values[int(number) - 1]) if number else held.dtype.type(0)


def _as_tracer(array: Any) -> Any:
    if isinstance(array, Value):
        return new_array(array, layouts.packed(array.shape))
    return constant(array)


def fill(instance: Any, matrix: SparseMatrix) -> None:
    """Give all its attributes to an instance that the captured code has made."""
    matrix = replace(
        matrix, data=_as_tracer(matrix.data), pattern=mapped(_as_tracer, matrix.pattern)
    )
    arrays = {"data": matrix.data, **matrix.pattern}
    if matrix.format in INCREMENTAL:
        blank = vars(matrix.cls((1, 1), dtype=matrix.dtype))
        hidden = [name for name, x in blank.items() if isinstance(x, np.ndarray | dict)]
        arrays = {name: _StoredArray(matrix, name) for name in hidden}
        arrays |= {"_shape": matrix.shape, _HELD: matrix, WRITTEN: {}}
    else:
        blank = vars(matrix.cls(matrix.shape))
        if matrix.is_exact is not True:
            arrays = {name: _StoredArray(matrix, name) for name in arrays}
        if matrix.format == "coo":
            arrays["has_canonical_format"] = False
    for name in ("_has_canonical_format", "_has_sorted_indices"):  # SciPy's notes on the pattern.
        vars(instance).pop(name, None)
    vars(instance).update(blank | arrays)


def as_instance(matrix: SparseMatrix) -> Any:
    """The object that ``matrix`` was read from, or else a new one."""
    if matrix.instance is not None:
        return matrix.instance
    instance = matrix.cls.__new__(matrix.cls)
    recording().made[id(instance)] = instance
    fill(instance, matrix)
    return instance


class DataContainer:
    """A matrix among the differentiated arguments. What is rebuilt from it is a matrix again."""

    def __init__(self, instance: Any) -> None:
        self.matrix = matrix = read(instance)
        if current_scope().eager:  # A pullback may outlive the capture.
            self.matrix = replace(matrix, pattern=fixed(matrix.pattern))

    def flatten(self) -> tuple[list[Any], Any]:
        return [self.matrix.data], (self.matrix, np.ndim(self.matrix.data))

    @staticmethod
    def unflatten(static: Any, children: Any) -> Any:
        """A block of a Jacobian that has further axes stays an array."""
        (matrix, ndim), (data,) = static, children
        if not isinstance(data, np.ndarray) or data.ndim != ndim:
            return data
        if active.recording is None:
            return with_arrays(matrix.cls, matrix.shape, data, mapped(np.array, matrix.pattern))
        return as_instance(matrix.with_data(data))


trees.register_container(DataContainer, DataContainer.flatten, DataContainer.unflatten)


def update(old: SparseMatrix, new: SparseMatrix) -> None:
    """Make the object that ``old`` was read from hold ``new``, as a method that changes it does."""
    is_same = old.shape == new.shape and old.format not in INCREMENTAL
    is_same = is_same and (new.pattern is old.pattern or have_one_pattern(old, new))
    if is_same:  # Other matrices may share the array.
        array = _as_tracer(old.data)
        both = realised((old.data, new.data))
        if old.data is not new.data and not (
            is_known(both) and len(set(map(trees.exact, both))) == 1
        ):
            array[...] = _as_tracer(new.data)
        new = replace(new, data=array, pattern=old.pattern)
    if is_same and new.is_exact is old.is_exact and new.stored is old.stored:
        return
    if recording().path_of(old.instance) is not None:
        why = "the code changes the pattern of a sparse matrix that outlives the call"
        needs_python(why)
        raise refusal(why, "Change a copy of it, made with .copy()")
    fill(old.instance, new)


def have_one_pattern(first: SparseMatrix, second: SparseMatrix) -> bool:
    patterns = fixed((first.pattern, second.pattern))
    return all(np.array_equal(patterns[0][name], patterns[1][name]) for name in first.pattern)


def dense_like(value: Value, sample: Any) -> Any:
    """``value``, with the shape, the dtype and the class of a result that SciPy gave."""
    value = ops.cast(value, sample.dtype).reshape(sample.shape)
    if not isinstance(sample, np.ndarray):
        return lift(value)
    return as_dense(value, is_matrix=isinstance(sample, np.matrix))


def as_dense(value: Value, is_matrix: bool) -> Any:
    array = _as_tracer(value)
    return recording().clone(np.ndarray.view)(array, np.matrix) if is_matrix else array
