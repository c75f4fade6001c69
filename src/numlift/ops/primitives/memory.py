"""Effects on memory that the caller owns. ``ref`` names it: by an input's position, or below zero
for a scratch cell that each call allocates.

Capture keeps every array's contents as a pure value, and marks each write with one of these. A
marker's first operand is the whole array *after* the write, which it returns as the array's next
version, so a program means the same with its markers removed. ``passes.writes`` lowers them.
"""

from __future__ import annotations

from typing import Any

from numlift.ir import ArrayType, Effect, as_primitive


def _version_type(version: ArrayType, *operands: ArrayType, **params: Any) -> ArrayType:
    return version


@as_primitive(_version_type, effect=Effect.USES_MEMORY)
def write_window(
    version: Any, update: Any, where: Any, *starts: Any, ref: int, shape: Any, steps: Any
) -> Any:
    """Store ``update`` as ``update_window`` would, in the memory seen with this ``shape``.

    Elements for which ``where`` is false are not touched.
    """
    return version


@as_primitive(_version_type, effect=Effect.USES_MEMORY)
def write_scatter(
    version: Any, update: Any, where: Any, *indices: Any, ref: int, shape: Any, **params: Any
) -> Any:
    """Like ``write_window``, with the ``axes`` and the ``combine`` of a ``scatter``."""
    return version


@as_primitive(_version_type, effect=Effect.USES_MEMORY)
def expose(version: Any, *, ref: int) -> Any:
    """Python code next to this may write to the memory. Gives what the memory holds."""
    return version


@as_primitive(lambda *, ref, shape, dtype: ArrayType(shape, dtype), effect=Effect.USES_MEMORY)
def load(*, ref: int, shape: Any, dtype: Any) -> Any:
    """What the memory holds now. It has no reference, as it is for engines that work in place."""
    raise NotImplementedError


WRITES = (write_window, write_scatter)
MARKERS = (*WRITES, expose)
