"""``scipy.linalg``: the matrix exponential."""

from __future__ import annotations

import math

import numpy as np
import scipy.linalg

from numlift.ir.value import Value, call
from numlift.ops.binding import implements
from numlift.ops.conversion import cast
from numlift.ops.functions import linalg
from numlift.ops.functions.reductions import largest, total
from numlift.ops.functions.shapes import with_ndim
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.shorthand import Values, loop
from numlift.ops.ufuncs import select

# Padé's approximant of this degree is exact to float64 up to this norm (Higham, 2005).
_PADE_DEGREE, _PADE_NORM = 13, 4.25


def _halvings(a: Value) -> Value:
    """Roots of the norms of powers bound the error, and can be far below the norm itself."""

    def norm(x: Value) -> Value:
        return largest(total(abs(x), -2), -1, initial=0)

    second = a @ a
    fourth = second @ second
    size = call(np.fmax, norm(fourth) ** (1 / 4), norm(fourth @ second) ** (1 / 6))
    needed = call(np.ceil, call(np.log2, call(np.fmin, size, norm(a)) / _PADE_NORM))
    return cast(select(call(np.isfinite, needed) & (needed > 0), needed, 0), np.int64)


@implements(scipy.linalg.expm)
def expm(A: Value) -> Value:
    """Scaling and squaring."""
    if A.ndim < 2 and A.size == 1:
        return expm(with_ndim(A, 2))
    given = cast(A, np.float32) if A.dtype == np.float16 else A
    a = linalg.double(linalg.square(given))
    halvings = _halvings(a)[..., None, None]
    a = a * call(np.ldexp, 1.0, -halvings)
    powers = [m.identity(a.shape, a.dtype), a @ a]
    powers.append(powers[1] @ powers[1])
    powers.append(powers[2] @ powers[1])

    def alternate_terms(first: int) -> Value:
        ks = range(first, _PADE_DEGREE + 1, 2)
        weights = [math.comb(_PADE_DEGREE, k) / math.perm(2 * _PADE_DEGREE, k) for k in ks]
        high = sum(w * x for w, x in zip(weights[4:], powers[1:], strict=True))
        return sum((w * x for w, x in zip(weights, powers, strict=False)), powers[3] @ high)

    def squared(counter: Values, carried: Values) -> Values:
        return [select(counter[0] < halvings, carried[0] @ carried[0], carried[0])]

    even, odd = alternate_terms(0), a @ alternate_terms(1)
    (result,) = loop(
        [largest(halvings, initial=0)], [lapack.solve(even - odd, even + odd)], squared
    )
    return linalg.narrowed(result, given)
