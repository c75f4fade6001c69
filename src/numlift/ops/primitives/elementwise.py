"""Elementwise primitives: ufuncs, ``select`` and ``convert``. All operands have one shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Atom, Primitive, Shape, as_primitive
from numlift.ir.checker import require
from numlift.ir.types import is_opaque
from numlift.ops.libraries import is_foreign, is_numpys, reporting_special
from numlift.ops.primitives.costs import ufunc_cost

Array = NDArray[Any]


def _common_shape(*types: ArrayType) -> Shape:
    require(all(type.shape == types[0].shape for type in types), "the operands' shapes differ")
    return types[0].shape


def ufunc_name(function: np.ufunc) -> str:
    """The name that programs print and engines' tables list. No foreign ufunc gets a listed one."""
    return f"foreign_{function.__name__}" if is_foreign(function) else function.__name__


class Ufunc(Primitive):
    """A NumPy ufunc with one result, on operands that already have the dtypes of one loop."""

    def __init__(self, function: np.ufunc) -> None:
        evaluate = function if is_numpys(function) else self._evaluate_silently
        super().__init__(ufunc_name(function), self._infer, evaluate)
        self.function, self._table_name = function, self.name

    def cost_for(self, operands: Sequence[Atom]) -> float:
        return ufunc_cost(self._table_name, operands[0].type.dtype)

    def _evaluate_silently(self, *operands: Array) -> Any:
        """A program reports SciPy's errors by checks of its own, which spare the derivatives."""
        with reporting_special({}):
            return self.function(*operands)

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_plain = self is ufunc(self.function)
        return (ufunc, (self.function,)) if is_plain else super().__reduce_ex__(protocol)

    def _infer(self, *types: ArrayType) -> ArrayType:
        require(len(types) == self.function.nin, f"it takes {self.function.nin} operands")
        dtypes = tuple(type.dtype for type in types)
        *loop, result = self.function.resolve_dtypes((*dtypes, None))
        require(tuple(loop) == dtypes, "NumPy has no loop for these dtypes")
        return ArrayType(_common_shape(*types), result)


@functools.cache
def ufunc(function: np.ufunc) -> Ufunc:
    return Ufunc(function)


# The identity, which differentiation treats as a constant.
stop_gradient = Ufunc(np.positive)
stop_gradient.name = "stop_gradient"
# The same for a value that cancels out of the result, so that the derivatives stay the true ones.
cancelling = Ufunc(np.positive)
cancelling.name = "cancelling"
# The identity, which promises that whatever the inputs can move of its operand is not negative.
nonnegative = Ufunc(np.positive)
nonnegative.name = "nonnegative"


def _select_type(condition: ArrayType, if_true: ArrayType, if_false: ArrayType) -> ArrayType:
    require(condition.dtype == bool, "the condition must be boolean")
    require(if_true.dtype == if_false.dtype, "the alternatives' dtypes differ")
    return ArrayType(_common_shape(condition, if_true, if_false), if_true.dtype)


@as_primitive(_select_type)
def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


def _convert_type(x: ArrayType, *, dtype: np.dtype[Any]) -> ArrayType:
    require(not (is_opaque(x.dtype) or is_opaque(dtype)), "opaque elements cannot be converted")
    return ArrayType(x.shape, dtype)


@as_primitive(_convert_type)
def convert(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return x.astype(dtype)


def _strong_multiply_type(a: ArrayType, b: ArrayType) -> ArrayType:
    require(a == b and a.dtype.kind in "fc", "the factors must have one floating type")
    return a


@as_primitive(_strong_multiply_type)
def strong_multiply(a: Array, b: Array) -> Array:
    """The chain rule's product: zero if either factor is, though the other be infinite or NaN."""
    plain = a * b
    return np.where(np.isnan(plain) & ((a == 0) | (b == 0)), plain.dtype.type(0), plain)
