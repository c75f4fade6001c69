"""``expm_multiply``, by a Taylor series in each of several short steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import issparse, linalg

from numlift.capture.callees.overloading import overload
from numlift.overloads._filtering import run_time_size
from numlift.transforms import stop_gradient
from numlift.transforms.solvers import leave_to_python

# For a step of up to this norm, so many terms reach rounding, in the first two derivatives too.
_LARGEST_NORM, _FEWEST_TERMS, _TERMS_FOR_EACH_UNIT = 5.0, 17, 4.5


@overload(linalg.expm_multiply)
def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Any:
    if isinstance(A, linalg.LinearOperator) or issparse(B):
        why = "`expm_multiply` is not compiled for a `LinearOperator` or a sparse `B`"
        raise leave_to_python(why, "Pass a matrix and a dense array")
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError("expected A to be like a square matrix")
    if B.ndim not in (1, 2) or A.shape[1] != B.shape[0]:
        raise ValueError(f"shapes of matrices A {A.shape} and B {B.shape} are incompatible")
    if start is None and stop is None and num is None and endpoint is None:
        return _steps(A, B.astype(np.result_type(A.dtype, B.dtype, 1.0)), np.ones(1), traceA)[0]
    count = 50 if num is None else num
    _, step = np.linspace(start, stop, count, endpoint is None or endpoint, retstep=True)
    if count < 2:
        raise ValueError("at least two time points are required")
    durations = np.where(np.arange(count) == 0, start, step)
    return _steps(A, B.astype(np.result_type(A.dtype, B.dtype, float)), durations, traceA)


def _steps(a: Any, x: Any, durations: Any, trace: Any) -> Any:
    """``x`` after each of the ``durations`` in turn.  The series leaves out the diagonal's mean."""
    diagonal = stop_gradient(a.diagonal())
    shift = (np.sum(diagonal) if trace is None else stop_gradient(trace)) / len(x)
    columns = stop_gradient(np.asarray(abs(a).sum(axis=0))).ravel()
    norm = np.max(columns - abs(diagonal) + abs(diagonal - shift))
    norms = np.nan_to_num(norm * abs(stop_gradient(durations)), posinf=0.0)
    counts = np.maximum(np.ceil(norms / _LARGEST_NORM), 1).astype(np.int64)
    terms = (_FEWEST_TERMS + _TERMS_FOR_EACH_UNIT * norms / counts).astype(np.int64)
    results = np.zeros((len(durations), *x.shape), x.dtype)
    for place in range(run_time_size(len(durations))):
        h = durations[place] / counts[place]
        for _ in range(counts[place]):
            term = x
            for order in range(1, terms[place] + 1):
                term = (h / order * (a @ term - shift * term)).astype(x.dtype)
                x = x + term
            x = (np.exp(h * shift) * x).astype(x.dtype)
        results[place] = x
    return results
