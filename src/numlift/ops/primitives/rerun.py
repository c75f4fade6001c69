"""Running one of the user's operations again in real NumPy, to learn whether it raises.

The result is an error code, which a ``fail_if`` then raises. So the rerun has no effect of its own,
and ``try``, ``vmap`` and the engines see an ordinary check.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift._records import dataclass
from numlift.ir import ArrayType, Size, as_primitive
from numlift.ir.checker import require
from numlift.ir.value import Value
from numlift.ops.primitives.control import FLAG
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import with_batch_axis

Array = NDArray[Any]

# The program has checks of its own for these. Here they may come from a branch that is not taken.
_CHECKED_ELSEWHERE = (ValueError, IndexError, ZeroDivisionError, OverflowError)

# The class and arguments of each exception that a rerun has met in this process, by its number.
_errors: list[tuple[type[Exception], tuple[Any, ...]]] = []
_lock = threading.Lock()

CODES_PER_ERROR = 8
"""A code is this times an exception's number, plus its class's place in ``classes`` from 1."""


def _rerun_type(any_suspect: ArrayType, suspect: ArrayType, *operands: Any, **_: Any) -> ArrayType:
    require(any_suspect == FLAG and suspect.dtype == bool, "the conditions must be boolean")
    return ArrayType(suspect.shape, np.int64)


@as_primitive(_rerun_type)
def rerun(
    any_suspect: Array,
    suspect: Array,
    *operands: Array,
    function: Callable[..., Any],
    classes: tuple[type[Exception], ...],
    batched: tuple[tuple[bool, ...], ...],
) -> Array:
    """Where ``suspect``, the code of the error that ``function(*operands)`` raises. Otherwise 0.

    ``suspect`` has one axis for each enclosing ``vmap``, and ``batched`` says which of those axes
    each operand has. An engine skips the whole equation unless ``any_suspect``.
    """
    codes = np.zeros(suspect.shape, np.int64)
    for position in map(tuple, np.argwhere(suspect)):
        keys = (tuple(itertools.compress(position, flags)) for flags in batched)
        try:
            function(*(x[key] for x, key in zip(operands, keys, strict=True)))
        except classes as error:
            place = next(k for k, cls in enumerate(classes, 1) if isinstance(error, cls))
            codes[position] = _number_of(error) * CODES_PER_ERROR + place
        except _CHECKED_ELSEWHERE:
            continue
    return codes


def _number_of(error: Exception) -> int:
    entry = type(error), error.args
    with _lock:
        if entry not in _errors:
            _errors.append(entry)
        return _errors.index(entry)


@rerun.define_batch
def _batch_rerun(
    size: Size,
    mapped: Sequence[bool],
    _: Value,
    suspect: Value,
    *operands: Value,
    **params: Any,
) -> Value:
    (suspect,) = with_batch_axis(size, mapped[1:2], [suspect])
    pairs = zip(mapped[2:], params["batched"], strict=True)
    params["batched"] = tuple((outer, *inner) for outer, inner in pairs)
    return rerun(anywhere(suspect), suspect, *operands, **params)


@dataclass(frozen=True)
class RerunFailure:
    """Makes the exception of a ``fail_if`` from the code of a ``rerun``, which is a ``kind``."""

    kind: type[Exception]

    def __call__(self, code: int) -> Exception:
        cls, arguments = _errors[code // CODES_PER_ERROR] if code else (self.kind, ())
        return cls(*arguments)

    def __repr__(self) -> str:
        return self.kind.__name__
