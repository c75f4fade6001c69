"""PyTorch's lowerings of factorisations and FFTs. Where it would raise, a result is NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import linalg

from numlift.engines.frameworks.framework import COMPLEX, FLOATS
from numlift.engines.torch.arrays import Tensor
from numlift.engines.torch.table import Function, direct, rule
from numlift.ir import Equation
from numlift.ops.primitives import fourier, lapack
from numlift.ops.primitives.composite import solve_triangular


def _or_nan(failed: Tensor, x: Tensor) -> Tensor:
    return torch.where(failed[(..., *[None] * (x.ndim - failed.ndim))], np.nan, x.resolve_conj())


def _with_status(function: Function) -> Function:
    def factorise(*operands: Tensor) -> Tensor:
        result, status = function(*operands)
        return _or_nan(status != 0, result)

    return factorise


def _solve(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """``linalg.solve`` would take some stacks of matrices for stacks of vectors."""
    lu, pivots, status = linalg.lu_factor_ex(a)
    return linalg.lu_solve(lu, pivots, b), status


def _if_finite(function: Function, part: Function | None = None) -> Function:
    """``part`` gives the elements that it reads."""

    def factorise(a: Tensor) -> Any:
        a = part(a) if part else a
        failed = ~a.isfinite().all((-2, -1))
        results = function(torch.where(failed[..., None, None], 0, a))
        if isinstance(results, tuple):
            return [_or_nan(failed, x) for x in results]
        return _or_nan(failed, results)

    return factorise


def _slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    sign, size = linalg.slogdet(a)
    return torch.where(size == -np.inf, 0, sign), size


def _complete_q(packed: Tensor, scales: Tensor) -> Tensor:
    rows, columns = packed.shape[-2:]
    return linalg.householder_product(torch.nn.functional.pad(packed, (0, rows - columns)), scales)


direct(
    "dD",
    {
        lapack.cholesky: _with_status(linalg.cholesky_ex),
        lapack.solve: _with_status(_solve),
        lapack.slogdet: _slogdet,
        lapack.eig: _if_finite(linalg.eig),
        lapack.eigvals: _if_finite(linalg.eigvals),
        lapack.eigh_lower: _if_finite(linalg.eigh, torch.tril),
        lapack.eigh_upper: _if_finite(functools.partial(linalg.eigh, UPLO="U"), torch.triu),
        lapack.eigvalsh_lower: _if_finite(linalg.eigvalsh, torch.tril),
        lapack.eigvalsh_upper: _if_finite(functools.partial(linalg.eigvalsh, UPLO="U"), torch.triu),
        lapack.svd: _if_finite(functools.partial(linalg.svd, full_matrices=False)),
        lapack.svd_full: _if_finite(linalg.svd),
        lapack.svdvals: _if_finite(linalg.svdvals),
        lapack.householder: torch.geqrf,
        lapack.reduced_q: lambda a, tau: linalg.householder_product(a[..., : tau.shape[-1]], tau),
        lapack.complete_q: _complete_q,
    },
)


@rule(solve_triangular, dtypes=FLOATS + COMPLEX)
def _solve_triangular(equation: Equation, device: Any, *, lower: bool) -> Function:
    return lambda a, b: linalg.solve_triangular(a, b, upper=not lower).resolve_conj()


@rule(fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft, dtypes=FLOATS + COMPLEX)
def _fourier(equation: Equation, device: Any, **params: Any) -> Function:
    transform = equation.primitive
    assert isinstance(transform, fourier.Fourier)
    return lambda x: transform.run_with(torch.fft, x.contiguous(), **params)
