"""The routines that solve with SuperLU's factors while a program runs."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.sparse.linalg
from numpy.typing import NDArray

Array = NDArray[Any]


class FactorCache:
    """Factorises a matrix from its CSC arrays, and keeps the latest factors for further solves.

    Its methods are pure: the factors serve only a matrix whose arrays are equal.
    """

    def __init__(self, factorise: Any, options: dict[str, Any]) -> None:
        self._factorise, self._options = factorise, options
        self._latest: tuple[list[bytes], Any] = [], None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": ([], None)}

    def _factors(self, *arrays: Array) -> Any:
        """SciPy's ``SuperLU``, or None for a singular matrix."""
        key, (latest, factors) = [x.tobytes() for x in arrays], self._latest
        if key != latest:
            data, indices, pointers, stored = arrays
            if not np.all(stored):
                kept = np.concatenate([[0], np.cumsum(stored)])[pointers].astype(pointers.dtype)
                data, indices, pointers = data[stored], indices[stored], kept
            shape = len(pointers) - 1, len(pointers) - 1
            matrix = scipy.sparse.csc_array((data, indices, pointers), shape, copy=True)
            try:
                factors = self._factorise(matrix, **self._options)
            except RuntimeError as error:
                if "singular" not in str(error):
                    raise
                factors = None
            self._latest = key, factors
        return factors

    def is_singular(self, *arrays: Array) -> tuple[bool]:
        return (self._factors(*arrays) is None,)

    def permutations(self, *arrays: Array) -> tuple[Array, Array]:
        factors = self._factors(*arrays)
        return factors.perm_r, factors.perm_c

    def triangles(self, *arrays: Array) -> tuple[Array, Array]:
        factors = self._factors(*arrays)
        return factors.L.toarray(), factors.U.toarray()

    def solve(self, b: Array, *arrays: Array, trans: str, warns: bool = False) -> tuple[Array]:
        """The solution, which is NaN for a singular matrix."""
        if (factors := self._factors(*arrays)) is not None:
            return (factors.solve(b, trans),)
        if warns:
            warnings.warn("Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning, 2)
        return (np.full_like(b, np.nan),)


def solve_with(b: Array, *, factors: Any, trans: str) -> tuple[Array]:
    """The solution by ``factors`` that SciPy made outside the program."""
    return (factors.solve(b, trans),)


def dtype_of(factors: Any) -> Any:
    """The dtype of SciPy's ``SuperLU``, which only a solution shows."""
    return factors.solve(np.zeros(factors.shape[0], bool)).dtype
