"""``MatrixRoutine``: a primitive whose values come from SciPy, one matrix of a stack at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_lapack_funcs

from numlift.ir import ArrayType, Primitive, Shape
from numlift.ir.value import Value
from numlift.ops.primitives.routine import routine
from numlift.ops.primitives.shorthand import batch_all

Array = NDArray[Any]
Cores = Callable[..., Sequence[tuple[Shape, Any]]]


class MatrixRoutine(Primitive):
    """Applies ``function`` to the matrices on the last two axes of its operands.

    ``cores(*types, **params)`` gives the shape and the dtype of each result of one call. Where
    SciPy raises ``LinAlgError`` or ``ValueError``, floating results are NaN and others are zero.
    """

    runs_in_python = True

    def __init__(self, function: Callable[..., Sequence[Any]], cores: Cores) -> None:
        name = function.__name__
        super().__init__(
            name, self._infer, self._evaluate, multiple_results=True, cost=routine.cost
        )
        self._function, self._cores = function, cores
        self.define_batch(functools.partial(batch_all, self))

    def _infer(self, *types: Any, **params: Any) -> list[ArrayType]:
        lead = types[0].shape[:-2]
        return [ArrayType((*lead, *core), dtype) for core, dtype in self._cores(*types, **params)]

    def _evaluate(self, *arrays: Array, **params: Any) -> list[Array]:
        lead = arrays[0].shape[:-2]
        cores: Any = self._cores(*arrays, **params)
        results = [np.zeros((*lead, *core), dtype) for core, dtype in cores]
        with np.errstate(all="ignore"):
            for place in (
                itertools.product(*map(range, lead)) if any(x.size for x in results) else ()
            ):
                try:
                    found = self._function(*(x[place] for x in arrays), **params)
                except ValueError:
                    found = [np.nan if x.dtype.kind in "fc" else 0 for x in results]
                for result, part in zip(results, found, strict=True):
                    result[place] = part
        return results


def matrix_routine(cores: Cores) -> Callable[[Callable[..., Sequence[Any]]], MatrixRoutine]:
    """A decorator that makes a ``MatrixRoutine`` from its function, which also names it."""
    return functools.partial(MatrixRoutine, cores=cores)


def like_last(*types: Value | ArrayType, **params: Any) -> list[tuple[Shape, Any]]:
    """The ``cores`` of a routine whose one result has the type of its last operand."""
    return [(types[-1].shape[-2:], types[-1].dtype)]


def wrapper(name: str, a: Array) -> Any:
    """SciPy's wrapper of the LAPACK routine that has this name for the dtype of ``a``."""
    return get_lapack_funcs(name, (a,))
