"""What distributions and bijectors share: parameter validation, dtype promotion and shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numlift.api.validity import checked
from numlift.capture.pandas.pairing import note_conversion
from numlift.capture.trees import as_array
from numlift.capture.unions.lists import promoted
from numlift.ir.context import is_tolerant

Shape: TypeAlias = tuple[int, ...]
# None is for Python numbers and integers, which take the precision of whatever they meet.
Precision: TypeAlias = np.dtype[Any] | None

STATIC = {"static": True}


class Constraint(NamedTuple):
    """A condition on each element of a parameter, and its wording after "must be"."""

    wording: str
    holds: Callable[[Any], Any]


FINITE = Constraint("finite", np.isfinite)
NUMBER = Constraint("a number", lambda x: x == x)
POSITIVE = Constraint("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Constraint("finite and not negative", lambda x: (x >= 0) & (x < np.inf))


@dataclass(init=False, repr=False, eq=False)
class Parametrised:
    """The base of distributions and bijectors, which stores validated array parameters.

    It is a dataclass, so transforms treat every subclass as a container of its attributes.
    """

    _precision: Precision = field(default=None, kw_only=True, metadata=STATIC)

    def _store(self, **parameters: tuple[Any, Constraint]) -> None:
        """Keep copies as attributes. They get one shape, so ``vmap`` can slice or stack them."""
        arrays = self._converted(**parameters)
        try:
            shape = common_shape(*[array.shape for array in arrays])
        except ValueError:
            pairs = zip(parameters, arrays, strict=True)
            shapes = ", ".join([f"{name} {array.shape}" for name, array in pairs])
            raise ValueError(self._message(f"the shapes do not broadcast: {shapes}")) from None
        for name, array in zip(parameters, arrays, strict=True):
            setattr(self, name, broadcast(array, shape))

    def _converted(self, **parameters: tuple[Any, Constraint]) -> list[Any]:
        given = [real(value, self._message(name)) for name, (value, _) in parameters.items()]
        self._precision = widest([precision for _, precision in given])
        dtype, arrays = float_type(self._precision), []
        for (name, (_, rule)), (array, _) in zip(parameters.items(), given, strict=True):
            array = array.astype(dtype)
            # What is not finite spoils the density by itself.
            if not (rule is FINITE and is_tolerant()):
                array = self._checked(array, rule.holds(array), f"{name} must be {rule.wording}")
            arrays.append(array)
        return arrays

    def _checked(self, value: Any, is_valid: Any, rule: str) -> Any:
        return checked(value, is_valid, self._message(rule))

    def _message(self, problem: str) -> str:
        return f"{type(self).__name__}: {problem}"

    def _exactly_one_of(self, **alternatives: Any) -> tuple[str, Any]:
        given = [(name, value) for name, value in alternatives.items() if value is not None]
        if len(given) != 1:
            raise TypeError(self._message(f"give exactly one of {', '.join(alternatives)}"))
        return given[0]

    def _argument(self, value: Any) -> Any:
        """``value`` as an array, with the dtype of a result that is computed from it."""
        array, precision = real(value, self._message("the argument"))
        return array.astype(float_type(widest([self._precision, precision])), copy=False)

    def __repr__(self) -> str:
        with np.printoptions(threshold=8, edgeitems=2):
            shown = [f"{name}={value}" for name, value in vars(self).items() if name[0] != "_"]
        return f"{type(self).__name__}({', '.join(shown)})"


def real(value: Any, name: str) -> tuple[Any, Precision]:
    """``value`` as an array of real numbers, and the precision that it imposes on results."""
    value = promoted(value)
    note_conversion(name, value)
    array = np.asarray(as_array(value))
    if array.dtype.kind not in "biuf":
        found = array.dtype if array.dtype.kind == "c" else type(value).__name__
        raise TypeError(f"{name} must hold real numbers, not {found}")
    is_python = isinstance(value, float) and not isinstance(value, np.generic)
    if is_python or array.dtype.kind != "f":
        return array, None
    return array, np.promote_types(array.dtype, np.float32)


def widest(precisions: Iterable[Precision]) -> Precision:
    dtypes = [dtype for dtype in precisions if dtype is not None]
    return np.result_type(*dtypes) if dtypes else None


def float_type(precision: Precision) -> np.dtype[Any]:
    return np.dtype(np.float64) if precision is None else precision


def as_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ValueError(f"a shape must hold integers that are not negative, but is {shape}")
    return tuple(int(size) for size in sizes)


def common_shape(*shapes: Shape) -> Shape:
    """The broadcast shape. If all the non-scalar shapes agree, dynamic dimensions stay dynamic."""
    full = [shape for shape in shapes if shape]
    if all(shape == full[0] for shape in full[1:]):
        return full[0] if full else ()
    return np.broadcast_shapes(*full)


def broadcast(array: Any, shape: Shape) -> Any:
    if not shape:
        return array[()]
    return array if array.shape == shape else np.broadcast_to(array, shape)


def with_rank(array: Any, ndim: int) -> Any:
    return np.reshape(array, (1,) * (ndim - np.ndim(array)) + np.shape(array))[()]


def last_axes(count: int) -> tuple[int, ...]:
    return tuple(range(-count, 0))


def summed(array: Any, count: int) -> Any:
    """``array`` summed over its last ``count`` axes."""
    return np.sum(array, axis=last_axes(count)) if count else array


def as_result(result: Any, dtype: Any) -> Any:
    """``result`` cast to ``dtype``, as a NumPy scalar if it has no axes."""
    result = np.asarray(result, dtype)
    return result if result.ndim else result[()]


def double(array: Any) -> Any:
    """``array`` in float64, for terms such as log-factorials that nearly cancel."""
    return np.asarray(array, np.float64)


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)
