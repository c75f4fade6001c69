"""The types of values, and element types that extensions define."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.plain import as_dim, is_known, realised
from numlift.core.equations import bind
from numlift.ir import ArrayType, Dim, Size
from numlift.ir.types import OPAQUE
from numlift.ops.primitives import opaque
from numlift.ops.refusals import misuse, supported_dtype


def as_size(size: Any) -> Size:
    """A size as types hold it. Captured code has a tracer in place of a symbolic one."""
    size = size if (symbolic := as_dim(size)) is None else symbolic
    return size if isinstance(size, Dim) else operator.index(size)


def type_of(value: Any) -> ArrayType:
    """The shape and dtype of an array, a number or a tracer. A type is its own type."""
    if isinstance(value, ArrayType):
        shape = tuple(map(as_size, value.shape))
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise misuse(ValueError, f"{value} has a negative size", "Give sizes from 0 up")
        return ArrayType(shape, supported_dtype(value.dtype))
    if not trees.is_leaf(value):
        problem = f"a {type(value).__name__} has no array type"
        raise misuse(TypeError, problem, "Pass an array of numbers, a number or an ArrayType")
    return capture.Input.of(trees.as_array(value)).type


def is_traced(value: Any) -> bool:
    """Whether it is an array or a number that is known only at run time."""
    return not is_known(realised(value))


@dataclass(frozen=True, init=False)
class ElementType:
    """Elements that have no arithmetic, each stored as an array of ``storage`` and ``shape``.

    Their arrays are ordinary ones with this ``dtype``, and may be indexed, reshaped and joined.
    """

    dtype: np.dtype[Any]

    def __init__(self, name: str, storage: Any, shape: Sequence[int] = ()) -> None:
        dtype = np.dtype([(OPAQUE + name, supported_dtype(storage), tuple(shape))], align=True)
        if np.dtype(storage).kind not in "iu" or not dtype.itemsize:
            problem = f"an element cannot be stored as {ArrayType(shape, storage)}"
            raise misuse(TypeError, problem, "Store it as one or more integers")
        object.__setattr__(self, "dtype", dtype)

    def wrap(self, data: Any) -> Any:
        """The elements that the last axes of ``data`` store."""
        return bind(opaque.wrap, data, dtype=self.dtype)[0]

    def unwrap(self, elements: Any) -> Any:
        """What stores ``elements``, on further axes."""
        if (found := type_of(elements)).dtype != self.dtype:
            problem = f"expected {ArrayType(found.shape, self.dtype)}, but got {found}"
            raise misuse(TypeError, problem, "Make the elements with this type's wrap")
        return bind(opaque.unwrap, elements)[0]
