"""The primitives that raise an error or call Python. They are never dropped or reordered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Effect, as_primitive
from numlift.ir.checker import require

Array = NDArray[Any]


def _fail_if_types(failed: ArrayType, *details: ArrayType, error: Any) -> list[ArrayType]:
    require(failed.dtype == bool, "the condition must be boolean")
    expected = ArrayType(failed.shape, np.int64)
    require(all(detail == expected for detail in details), f"each detail must be {expected}")
    return []


@as_primitive(_fail_if_types, multiple_results=True, effect=Effect.RAISES)
def fail_if(failed: Array, *details: Array, error: Callable[..., BaseException]) -> list[Array]:
    """If any element failed, raise ``error`` of each detail's largest value among those.

    Pure arithmetic that follows may already have run, which is safe. No later loop, conditional,
    size or effect has.
    """
    if failed.any():
        raise error(*(int(detail[failed].max()) for detail in details))
    return []


@as_primitive(
    lambda *operands, function, types: types, multiple_results=True, effect=Effect.CALLS_PYTHON
)
def host_call(
    *operands: Array, function: Callable[..., Sequence[Any]], types: tuple[ArrayType, ...]
) -> list[Array]:
    """Call Python with copies of the operands. It returns one array for each of ``types``."""
    results = [np.array(result) for result in function(*map(np.array, operands))]
    returned = tuple(ArrayType(result.shape, result.dtype) for result in results)
    if returned != types:
        got, expected = (", ".join(map(str, listed)) for listed in (returned, types))
        raise TypeError(f"a call to Python returned {got} where the program expects {expected}")
    return results
