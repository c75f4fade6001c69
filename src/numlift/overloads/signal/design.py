"""``iirfilter``, which ``butter`` and its kin call.

SciPy's code finds the conjugate pairs among the roots by comparing them. Those ties would be
singular points, and would make the dtype of the coefficients depend on the values.
"""

from __future__ import annotations

import inspect
import itertools
from types import FunctionType
from typing import Any

import numpy as np
import scipy.signal

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.transforms.routines import call_routine

# A copy of SciPy's function, which has no overload, gives the roots.
_ORIGINAL = inspect.unwrap(scipy.signal.iirfilter)
_FOLLOWED = FunctionType(_ORIGINAL.__code__, _ORIGINAL.__globals__)


def _polynomial(roots: Any) -> Any:
    """The coefficients for roots in conjugate pairs."""
    coefficients = np.ones(1, complex)
    for root in roots:
        coefficients = np.append(coefficients, 0) - root * np.append(0, coefficients)
    return coefficients.real


def _places_in_sections(zeros: Any, poles: Any, *, order: int) -> list[Any]:
    """For the zeros and for the poles, which two of them SciPy puts in each section."""
    sections, found = scipy.signal.zpk2sos(zeros[:order], poles[:order], 1), []
    for roots, quadratics in ((zeros, sections[:, 1:3]), (poles, sections[:, 4:])):
        free, places = set(range(len(roots))), []
        for linear, constant in quadratics:
            pairs = np.array(list(itertools.combinations(sorted(free), 2)))
            misfits = abs(roots[pairs].sum(1) + linear) + abs(roots[pairs].prod(1) - constant)
            places.append(pairs[misfits.argmin()])
            free -= set(places[-1])
        found.append(places)
    return found


def _sections(zeros: Any, poles: Any, gain: Any) -> Any:
    order, count = len(poles), (len(poles) + 1) // 2
    both = [np.append(roots, np.zeros(order % 2)) for roots in (zeros, poles)]
    places = call_routine(_places_in_sections, *both, results=[((count, 2), int)] * 2, order=order)
    columns = []
    for roots, pairs in zip(both, places, strict=True):
        u, v = roots[pairs[:, 0]], roots[pairs[:, 1]]
        columns += [np.ones(count), -(u + v).real, (u * v).real]
    sections = np.stack(columns, 1)
    sections[0, :3] *= gain
    return sections


@overload(scipy.signal.iirfilter)
def iirfilter(
    N: int,
    Wn: Any,
    rp: Any = None,
    rs: Any = None,
    btype: Any = "band",
    analog: bool = False,
    ftype: Any = "butter",
    output: str = "ba",
    fs: Any = None,
) -> Any:
    if output not in ("ba", "sos", "zpk") or (analog and output == "sos") or N < 1:
        raise unsupported(f"the `output` {output!r} for this filter", "Ask for 'ba'.")
    roots = _FOLLOWED(N, Wn, rp, rs, btype, analog, ftype, "zpk", fs)
    zeros, poles, gain = roots
    if output == "ba":
        return gain * _polynomial(zeros), _polynomial(poles)
    return _sections(zeros, poles, gain) if output == "sos" else roots
