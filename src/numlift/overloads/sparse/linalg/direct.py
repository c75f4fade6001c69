"""``spsolve``, ``splu`` and their relatives, whose values and derivatives SuperLU solves for."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import solve_triangular
from scipy.sparse import linalg

from numlift.capture.callees.overloading import overload
from numlift.capture.plain import concrete
from numlift.capture.sparse.calls import compressed_arrays, constant_call, warn_of_format
from numlift.capture.sparse.factors import FactorCache, dtype_of, solve_with
from numlift.ops.refusals import unsupported
from numlift.transforms import custom_jvp
from numlift.transforms.linear_solve import refuse_if, with_linear_derivatives, without_derivative
from numlift.transforms.routines import call_routine

_OPPOSITE = {"N": "T", "T": "N"}
_LARGEST_UNPACKED = 2000  # The derivatives of the triangular factors are dense.


def _checked(a: Any, formats: tuple[str, ...]) -> Any:
    """A square matrix of floats, in one of the ``formats``."""
    if not (scipy.sparse.issparse(a) and getattr(a, "format", None) in formats):
        warn_of_format(formats)
        a = scipy.sparse.csc_array(a)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"the matrix must be square, but has the shape {a.shape}")
    return a if a.dtype.kind in "fc" else a.astype(np.promote_types(a.dtype, np.float32))


def _solved(a: Any, b: Any, cache: Any, trans: str = "N", warns: bool = False) -> Any:
    """The solution for a CSC or CSR matrix, or with ``trans="T"`` for its transpose."""
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not make a linear system")
    arrays, factored = compressed_arrays(a), trans if a.format == "csc" else _OPPOSITE[trans]

    def solve(right: Any, trans: str = factored, warns: bool = False) -> Any:
        results = [(right.shape, right.dtype)]
        return call_routine(cache.solve, right, *arrays, results=results, trans=trans, warns=warns)[
            0
        ]

    def apply(x: Any) -> Any:
        return (a if trans == "N" else a.T) @ x

    x = solve(b, warns=warns)
    return with_linear_derivatives(x, b, apply, solve, lambda y: solve(y, _OPPOSITE[factored]))


@overload(linalg.spsolve, ignoring=["use_umfpack"])
def spsolve(A: Any, b: Any, permc_spec: str | None = None) -> Any:
    a, is_sparse = _checked(A, ("csc", "csr")), scipy.sparse.issparse(b)
    right = b.toarray() if is_sparse else np.asarray(b)
    dtype = np.promote_types(a.dtype, right.dtype)
    cache = FactorCache(linalg.splu, {"permc_spec": permc_spec})
    x = _solved(a.astype(dtype, copy=False), right.astype(dtype), cache, warns=True)
    if x.ndim == 1 or x.shape[1] == 1:
        return x.ravel()
    return type(a)(x) if is_sparse else x


@overload(linalg.spsolve_triangular, ignoring=["overwrite_A", "overwrite_b"])
def spsolve_triangular(A: Any, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Any:
    a, b = _checked(A, ("csc", "csr")), np.asarray(b)
    refuse_if(
        abs(scipy.sparse.triu(a, 1) if lower else scipy.sparse.tril(a, -1)).sum() > 0,
        "`spsolve_triangular` is given a matrix that is not triangular",
        "Check `lower`, or take the triangle with scipy.sparse.tril or triu",
    )
    if unit_diagonal:
        part = scipy.sparse.tril(a, -1) if lower else scipy.sparse.triu(a, 1)
        a = (part + scipy.sparse.eye_array(a.shape[0], dtype=a.dtype)).tocsc()
    elif np.any(a.diagonal() == 0):
        raise np.linalg.LinAlgError("the matrix is singular, since its diagonal has a zero")
    dtype = np.promote_types(a.dtype, b.dtype)
    cache = FactorCache(linalg.splu, {"permc_spec": "NATURAL", "diag_pivot_thresh": 0})
    return _solved(a.astype(dtype, copy=False), b.astype(dtype), cache)


def _by_trans(solve: Any, right: Any, dtype: Any, trans: str) -> Any:
    """What ``SuperLU.solve`` gives, from a function of an array and "N" or "T"."""
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T or H")
    right = np.asarray(right).astype(dtype, casting="safe")
    return solve(right.conj(), "T").conj() if trans == "H" else solve(right, trans)


class TracedFactors:
    """What ``splu`` gives for a matrix with traced data, in place of a ``SuperLU``."""

    def __init__(self, matrix: Any, cache: Any) -> None:
        self._matrix, self._cache, self.shape = matrix.copy(), cache, matrix.shape
        arrays = compressed_arrays(matrix)
        if call_routine(cache.is_singular, *arrays, results=[((), bool)])[0]:
            raise RuntimeError("Factor is exactly singular")

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        return _by_trans(self._solve, rhs, self._matrix.dtype, trans)

    def _solve(self, right: Any, trans: str) -> Any:
        return _solved(self._matrix, right, self._cache, trans)

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "perm_r", "perm_c", "nnz"):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        size, dtype, arrays = self.shape[0], self._matrix.dtype, compressed_arrays(self._matrix)
        orders = call_routine(self._cache.permutations, *arrays, results=[(size, np.int32)] * 2)
        if name.startswith("perm"):
            return orders[name == "perm_c"]
        if name == "nnz" or size > _LARGEST_UNPACKED or type(self) is not TracedFactors:
            what = f"`{name}` of these factors of a traced sparse matrix"
            raise unsupported(
                what, f"`L` and `U` need `splu`, and at most {_LARGEST_UNPACKED} rows."
            )
        found = call_routine(self._cache.triangles, *arrays, results=[(self.shape, dtype)] * 2)
        permuted = self._matrix.toarray()[np.argsort(orders[0])][:, np.argsort(orders[1])]
        return scipy.sparse.csc_array(_triangles(permuted, *found)[name == "U"])


@custom_jvp
def _triangles(matrix: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """The factors of a dense matrix that needs no pivoting, as a function of it."""
    return lower, upper


@_triangles.defjvp
def _triangles_jvp(primals: Any, tangents: Any) -> Any:
    lower, upper = _triangles(*primals)
    change = solve_triangular(lower, tangents[0], lower=True, check_finite=False)
    change = solve_triangular(upper.T, change.T, lower=True, check_finite=False).T
    return (lower, upper), (lower @ np.tril(change, -1), np.triu(change) @ upper)


class IncompleteFactors(TracedFactors):
    """What ``spilu`` gives. It serves as a preconditioner, and has no derivative by the matrix."""

    def _solve(self, right: Any, trans: str) -> Any:
        arrays = compressed_arrays(self._matrix)

        def solve(right: Any, trans: str) -> Any:
            results = [(right.shape, right.dtype)]
            return call_routine(self._cache.solve, right, *arrays, results=results, trans=trans)[0]

        return _with_fixed_factors(solve, right, trans, arrays[0])


def _with_fixed_factors(solve: Any, right: Any, trans: str, *unknown: Any) -> Any:
    """``solve(right, trans)``, which is linear. It has no derivative by the ``unknown`` arrays."""
    return with_linear_derivatives(
        solve(right, trans),
        right,
        lambda x: without_derivative(x, "the incomplete factors of `spilu`", *unknown),
        lambda y: solve(y, trans),
        lambda y: solve(y, _OPPOSITE[trans]),
    )


def _factors(function: Any, cls: Any, a: Any, options: dict[str, Any]) -> Any:
    a, options = _checked(a, ("csc",)), concrete(options)
    known = constant_call(function, a, **options)
    return cls(a, FactorCache(function, options)) if known is None else known


@overload(linalg.splu)
def splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> Any:
    given = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "relax": relax}
    given |= {"panel_size": panel_size, "options": options}
    return _factors(linalg.splu, TracedFactors, A, given)


@overload(linalg.spilu)
def spilu(
    A: Any,
    drop_tol: Any = None,
    fill_factor: Any = None,
    drop_rule: Any = None,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
) -> Any:
    given = {"drop_tol": drop_tol, "fill_factor": fill_factor, "drop_rule": drop_rule}
    given |= {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh}
    return _factors(linalg.spilu, IncompleteFactors, A, given)


@overload(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve


@overload(linalg.SuperLU.solve)
def solve(factors: Any, rhs: Any, trans: str = "N") -> Any:
    def by_routine(right: Any, trans: str) -> Any:
        if right.ndim not in (1, 2) or len(right) != factors.shape[0]:
            raise ValueError("b is of incompatible size")
        results = [(right.shape, right.dtype)]
        return call_routine(solve_with, right, results=results, factors=factors, trans=trans)[0]

    def linear(right: Any, trans: str) -> Any:
        return _with_fixed_factors(by_routine, right, trans)

    return _by_trans(linear, rhs, dtype_of(factors), trans)
