"""``routine``: the primitive that calls one of SciPy's compiled routines for its values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, as_primitive

Array = NDArray[Any]


@as_primitive(lambda *operands, types, **_: types, multiple_results=True)
def routine(
    *operands: Array,
    function: Callable[..., Sequence[Any]],
    options: tuple[tuple[str, Any], ...],
    types: tuple[ArrayType, ...],
) -> list[Array]:
    """The arrays of ``types`` that ``function(*operands, **options)`` returns.

    It is pure, unlike a ``host_call``, so passes may drop, share and repeat it. ``function`` writes
    to no operand, and reports a failure in a result, for a ``fail_if`` to raise.
    """
    with np.errstate(all="ignore"):
        results = function(*operands, **dict(options))
    pairs: Iterable[tuple[Any, Any]] = zip(results, types, strict=True)
    return [np.array(result, type.dtype).reshape(type.shape) for result, type in pairs]


routine.runs_in_python = True
routine.cost = 10_000  # Never worth speculating or rematerialising.
