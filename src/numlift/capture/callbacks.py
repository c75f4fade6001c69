"""``callback`` and ``debug_print``: plain Python that a program runs at each call, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.plain import lower
from numlift.capture.state.python_calls import emit_python_call
from numlift.capture.state.recording import active
from numlift.ir import ArrayType
from numlift.ops.dimensions import as_shape
from numlift.ops.refusals import supported_dtype


def callback(
    function: Callable[..., Any], /, *args: Any, result_type: Any = None, **kwargs: Any
) -> Any:
    """Call ``function(*args, **kwargs)`` in plain Python, with real values, at each call.

    ``result_type`` describes what it returns: a dtype for a scalar, an array or an ``ArrayType``
    with the shape and dtype, or a nest of them. Without one, the result is ``None``.
    """
    if not callable(function):
        raise TypeError(f"a callback must be callable, not {function!r}")
    described, structure = trees.flatten(result_type, lambda leaf: leaf is not None, _open_nest)
    types = list(map(_type_of, described))
    name = getattr(function, "__name__", "the callback")
    dtypes = [type.dtype for type in types]
    if (state := active.recording) is None:
        results = _converted(name, structure, dtypes, function(*args, **kwargs))
        if (shapes := [x.shape for x in results]) != [type.shape for type in types]:
            raise TypeError(
                f"`{name}` returned the shapes {shapes}, which result_type does not give"
            )
        return structure.unflatten(x[()] for x in results)
    finish = functools.partial(_converted, name, structure, dtypes)
    call = function, args, kwargs
    is_print = function is _print_formatted
    results = emit_python_call(state, name, call, finish, types, runs=args if is_print else call)
    return structure.unflatten(results)


def debug_print(template: str, /, *args: Any, **kwargs: Any) -> None:
    """Print ``template.format(*args, **kwargs)``, with real values, whenever this line runs."""
    if not isinstance(template, str):
        raise TypeError("debug_print takes a format first, as in debug_print('x = {}', x)")
    callback(_print_formatted, template, args, kwargs)


def _print_formatted(template: str, args: Any, kwargs: Any) -> None:
    print(template.format(*args, **kwargs))


def _open_nest(value: Any) -> trees.Opened | None:
    return None if isinstance(value, ArrayType) else trees.open_container(value)


def _type_of(described: Any) -> ArrayType:
    if isinstance(described, type | np.dtype | str):
        return ArrayType((), supported_dtype(described))
    if not (hasattr(described, "shape") and hasattr(described, "dtype")):
        raise TypeError(f"result_type must hold dtypes, arrays or ArrayTypes, not {described!r}")
    return ArrayType(as_shape(lower(described.shape)), supported_dtype(described.dtype))


def _converted(name: str, structure: trees.Structure, dtypes: list[Any], result: Any) -> list[Any]:
    is_whole = structure.cls is None and dtypes  # Then a list is an array, and not a nest.
    leaves = [result] if is_whole else trees.flatten_like(structure, result)
    arrays = list(map(np.asarray, leaves))
    for array, dtype in zip(arrays, dtypes, strict=True):
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"`{name}` returned {array.dtype}, but its result_type is {dtype}")
    return [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
