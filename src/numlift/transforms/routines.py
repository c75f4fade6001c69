"""``call_routine``: how an overload gets values from one of SciPy's compiled routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numlift import capture
from numlift.capture import trees
from numlift.capture.arrays.integers import with_fixed_integers
from numlift.capture.plain import lower
from numlift.ir import ArrayType
from numlift.ops import primitives as p
from numlift.ops.dimensions import as_shape
from numlift.ops.primitives.routine import routine


def call_routine(
    function: Callable[..., Sequence[Any]],
    *arrays: Any,
    results: Sequence[tuple[Any, Any]],
    **options: Any,
) -> list[Any]:
    """Emit ``function(*arrays, **options)``, which runs in Python on real arrays at each call.

    ``results`` has the shape and the dtype of each array that it returns. They have no derivative,
    so the caller must give them one. The ``options`` are hashable constants.
    """
    values = [capture.to_value(trees.as_array(x)) for x in arrays]
    held = [p.stop_gradient(x) if x.dtype.kind in "fc" else x for x in values]
    types = tuple(ArrayType(as_shape(lower(shape)), dtype) for shape, dtype in results)
    named = tuple(with_fixed_integers(options, "an option").items())
    outputs = routine.bind(*held, function=function, options=named, types=types)
    return [capture.from_value(output) for output in outputs]
