"""Factorisations of the matrices on the last two axes. All operands have the same leading axes.

None of them raises: a matrix that cannot be factorised gives NaN throughout.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from numpy.typing import NDArray

from numlift.ir import ArrayType, Primitive, Size
from numlift.ir.checker import require
from numlift.ir.sizes import smaller
from numlift.ops.primitives.costs import ROUTINE
from numlift.ops.primitives.shorthand import batch_all


class Lapack(Primitive):
    """The float64 and complex128 inner loops of one of NumPy's own generalised ufuncs.

    If it ``overwrites`` its operand, what it leaves there is the first result.
    """

    def __init__(self, name: str, gufunc: np.ufunc, overwrites: bool = False) -> None:
        several = gufunc.nout + overwrites > 1
        super().__init__(name, self._infer, self._evaluate, multiple_results=several, cost=ROUTINE)
        self.gufunc, self.overwrites = gufunc, overwrites
        groups = re.findall(r"\((.*?)\)", gufunc.signature or "")
        self.cores: list[list[str]] = [re.findall(r"\w+", group) for group in groups]
        """The names of the core axes of each operand, then of each result."""
        self.define_batch(functools.partial(batch_all, self))

    def core_sizes(self, operands: Sequence[ArrayType]) -> dict[str, Size]:
        """The size of each named core axis, in their order in the signature."""
        sizes: dict[str, Size] = {}
        lead = operands[0].shape[:-2]
        for names, type in zip(self.cores, operands, strict=False):
            sizes = dict(zip(names, type.shape[len(lead) :], strict=False)) | sizes
            require(type.shape == (*lead, *map(sizes.get, names)), "an operand does not fit")
        shorter = smaller(*operands[0].shape[-2:])
        return {name: sizes.get(name, shorter) for names in self.cores for name in names}

    def _infer(self, *operands: ArrayType) -> ArrayType | list[ArrayType]:
        codes = "".join(type.dtype.char for type in operands)
        loops = dict(loop.split("->") for loop in self.gufunc.types)
        require(codes in loops and codes[0] in "dD", "it takes float64 or complex128 matrices")
        sizes, lead = self.core_sizes(operands), operands[0].shape[:-2]
        types = [
            ArrayType((*lead, *(sizes[name] for name in names)), code)
            for names, code in zip(self.cores[len(operands) :], loops[codes], strict=True)
        ]
        return [*operands[: self.overwrites], *types] if self.multiple_results else types[0]

    def _evaluate(self, a: NDArray[Any], *others: NDArray[Any]) -> Any:
        if not self.overwrites:
            return self.gufunc(a, *others)
        overwritten = a.copy()
        return overwritten, self.gufunc(overwritten, *others)


cholesky = Lapack("cholesky", _umath_linalg.cholesky_lo)
solve = Lapack("solve", _umath_linalg.solve)
det = Lapack("det", _umath_linalg.det)
slogdet = Lapack("slogdet", _umath_linalg.slogdet)
eig = Lapack("eig", _umath_linalg.eig)
eigvals = Lapack("eigvals", _umath_linalg.eigvals)
eigh_lower = Lapack("eigh_lower", _umath_linalg.eigh_lo)
eigh_upper = Lapack("eigh_upper", _umath_linalg.eigh_up)
eigvalsh_lower = Lapack("eigvalsh_lower", _umath_linalg.eigvalsh_lo)
eigvalsh_upper = Lapack("eigvalsh_upper", _umath_linalg.eigvalsh_up)
svd = Lapack("svd", _umath_linalg.svd_s)
svd_full = Lapack("svd_full", _umath_linalg.svd_f)
svdvals = Lapack("svdvals", _umath_linalg.svd)
lstsq = Lapack("lstsq", _umath_linalg.lstsq)
householder = Lapack("householder", _umath_linalg.qr_r_raw, overwrites=True)
reduced_q = Lapack("reduced_q", _umath_linalg.qr_reduced)
complete_q = Lapack("complete_q", _umath_linalg.qr_complete)
