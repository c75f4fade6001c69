"""NumPy's functions that call Python or iterate, as loops that can be captured."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numlift.capture.arrays.creation import array, asarray
from numlift.capture.arrays.functions import call_lacking, call_pure
from numlift.capture.arrays.integers import fixed_integer
from numlift.capture.context.scope import tracing
from numlift.capture.control.generators import is_generated, listed
from numlift.capture.control.loops import run_for
from numlift.capture.control.places import Snapshot
from numlift.capture.plain import call_plain, is_known
from numlift.capture.python.sequences import Steps
from numlift.capture.rules import NOT_MINE, RULES, stands_for
from numlift.capture.state.recording import callee
from numlift.capture.tracer import ArrayTracer


def _positions(shape: tuple[Any, ...]) -> Any:
    return RULES[np.ndindex](*(fixed_integer(size, "a loop over positions") for size in shape))


@stands_for(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **options: Any) -> Any:
    function, source = callee(func1d), asarray(arr)
    axis = normalize_axis_index(axis, source.ndim)
    rows = np.moveaxis(source, axis, -1)
    outer = rows.shape[:-1]
    if rows.size == 0 and 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    positions = _positions(outer)
    first = asarray(function(rows[(*next(positions), ...)], *args, **options))
    out = RULES[np.zeros]((*outer, *first.shape), first.dtype)
    out[(0,) * len(outer)] = first

    def body(position: tuple[Any, ...]) -> None:
        out[position] = asarray(function(rows[(*position, ...)], *args, **options))

    run_for(positions.rest(), body)
    inner = range(len(outer), out.ndim)
    return np.moveaxis(out, tuple(inner), tuple(range(axis, axis + first.ndim)))


def is_traced(vectorized: Any, args: Any) -> bool:
    """Whether an ``np.vectorize`` is given traced values, or its function closes over some."""
    return not is_known(args) or (tracing() and Snapshot.reaches_traced(vectorized.pyfunc))


def call_vectorized(vectorized: Any, *args: Any, **options: Any) -> Any:
    """An ``np.vectorize``. Its function sees Python numbers, but NumPy's for finding the dtype."""
    arrays = np.broadcast_arrays(*map(asarray, args))
    is_plain = not (options or vectorized.excluded or vectorized.signature or vectorized.cache)
    if not is_plain or not all(isinstance(x, ArrayTracer) and x.size for x in arrays):
        return call_lacking(vectorized, args, options)
    function, dtypes = callee(vectorized.pyfunc), vectorized.otypes
    if dtypes is None:
        first = function(*(x[(0,) * x.ndim] for x in arrays))
        dtypes = [asarray(x).dtype for x in (first if type(first) is tuple else (first,))]
    outs = [RULES[np.zeros](arrays[0].shape, dtype) for dtype in dtypes]

    def body(position: tuple[Any, ...]) -> None:
        results = function(*(x.item(position) for x in arrays))
        for out, result in zip(outs, results if len(outs) > 1 else (results,), strict=True):
            out[position] = result

    run_for(_positions(arrays[0].shape), body)
    return outs[0] if len(outs) == 1 else tuple(outs)


@stands_for(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    x = asarray(x)
    is_single = np.isscalar(condlist) or (x.ndim and not np.ndim(condlist[0]))
    masks = [asarray(mask, bool) for mask in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(array(masks), axis=0))
    if len(funclist) != len(masks):
        n = len(masks)
        raise ValueError(f"with {n} condition(s), either {n} or {n + 1} functions are expected")
    source = np.atleast_1d(x)
    out = RULES[np.zeros_like](source)
    for mask, piece in zip(map(np.atleast_1d, masks), funclist, strict=True):
        out[mask] = callee(piece)(source[mask], *args, **options) if callable(piece) else piece
    return out.reshape(x.shape)


@stands_for(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    function, result = callee(func), asarray(a)
    for axis in axes if np.ndim(axes) else [axes]:
        ndim, axis = result.ndim, normalize_axis_index(axis, result.ndim)
        result = function(result, axis)
        result = result if result.ndim == ndim else np.expand_dims(result, axis)
        if result.ndim != ndim:
            raise ValueError("function is not returning an array of the correct shape")
    return result


@stands_for(np.fromfunction)
def _fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **options: Any
) -> Any:
    return callee(function)(*call_pure(np.indices, (shape, dtype), {}), **options)


@stands_for(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, **placement: Any) -> Any:
    if count >= 0:
        items = list(itertools.islice(iter, count))
    else:
        items = listed(iter) if is_generated(iter) else list(iter)
    if is_known(items) or np.dtype(dtype).shape or len(items) < count:
        return call_plain(np.fromiter, (items, dtype, count), {})
    return array(items, dtype)


@stands_for(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    if not isinstance(arr, ArrayTracer):
        return NOT_MINE
    positions = _positions(arr.shape)
    return Steps(positions.count, lambda k: (at := positions.item(k), arr[at]))
