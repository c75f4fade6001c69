"""The linear filters, with their rules: a correlation, and a cascade of recursive filters.

The derivatives of each are further filters, so they need neither a tape nor a scatter.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from numlift.ir import Shape, Size
from numlift.ir.sizes import smaller
from numlift.ir.value import Value, filled
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.elementwise import strong_multiply
from numlift.ops.primitives.indexing import gather, update_window
from numlift.ops.primitives.layout import concatenate
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand, Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import (
    SHORT_AXIS,
    Values,
    arrange,
    batch_all,
    flip,
    index,
    loop,
    move_axis,
    positions,
    section,
    set_section,
    spread,
    total,
    zeros,
)

Array = NDArray[Any]


@Composite
def correlate(x: Value, kernel: Value, *, shape: Shape, batch: int, strong: bool) -> Value:
    """``result[i] = sum(x[i + k] * kernel[k])`` over every ``k``, in ``shape``, which must fit.

    The first ``batch`` axes of all three run together. The products may be ``strong`` ones.
    """
    own = range(batch, x.ndim)
    sliding = [axis for axis in own if 1 not in (shape[axis], kernel.shape[axis])]
    kept = [axis for axis in range(x.ndim) if axis < batch or shape[axis] != 1]
    summed = [axis for axis in own if kernel.shape[axis] != 1]
    # The terms have the kept axes of the result, and then the summed axes of the kernel.
    space = (*(shape[axis] for axis in kept), *(kernel.shape[axis] for axis in summed))
    outer = {axis: place for place, axis in enumerate(kept)}
    inner = {axis: place for place, axis in enumerate(summed, len(kept))}
    x = x.reshape([x.shape[axis] for axis in sorted(outer | inner)])
    places = [(outer | inner)[axis] for axis in sorted(outer | inner)]
    if sliding:
        paired = [side[axis] for axis in sliding for side in (outer, inner)]
        grid = tuple(space[place] for place in paired)
        indices = [positions(grid, k) + positions(grid, k + 1) for k in range(0, len(grid), 2)]
        axes = tuple(places.index(inner[axis]) for axis in sliding)
        x = gather(x, *indices, axes=axes, batch=0)
        places = [*paired, *(place for place in places if place not in paired)]
    weights = kernel.reshape((*shape[:batch], *space[len(kept) :]))
    factors = arrange(x, places), spread(weights, space, [*range(batch), *inner.values()])
    terms = strong_multiply(*factors) if strong else factors[0] * factors[1]
    result: Value = total(terms, inner.values()).reshape(shape)
    return result


def _correlate_with_numpy(x: Array, kernel: Array, *, shape: Any, batch: int, strong: bool) -> Any:
    if not (x.size and kernel.size and all(shape)):
        return np.zeros(shape, x.dtype)
    lead, own = list(range(batch)), list(range(batch, x.ndim))
    taps = list(range(x.ndim, x.ndim + len(own)))

    def summed(x: Array, kernel: Array) -> Any:
        windows = sliding_window_view(x, kernel.shape[batch:], tuple(own))
        return np.asarray(np.einsum(windows, lead + own + taps, kernel, lead + taps, lead + own))

    result = summed(x, kernel)
    for place in map(tuple, np.argwhere(np.isnan(result))) if strong else ():
        weights = kernel[place[:batch]]
        part = x[place[:batch]][tuple(map(slice, place[batch:], np.add(place, kernel.shape)[own]))]
        result[place] = strong_multiply.evaluate(part, weights).sum()
    return result


correlate.evaluate = _correlate_with_numpy  # Its program would store every term.


def _padded(x: Value, before: Sequence[Size], shape: Shape) -> Value:
    """Zeros of ``shape``, with ``x`` placed ``before`` elements along each axis."""
    if shape == x.shape:
        return x
    blank, steps = filled(shape, 0, x.dtype), (1,) * x.ndim
    return update_window(blank, x, *map(index, before), steps=steps, combine=None)


def _flipped(kernel: Value, batch: int) -> Value:
    for axis in range(batch, kernel.ndim):
        kernel = kernel if kernel.shape[axis] == 1 else flip(kernel, axis)
    return kernel


def _convolved(x: Value, kernel: Value, shape: Shape, batch: int) -> Value:
    """The start of the full convolution, in a ``shape`` that is no smaller than that of ``x``."""
    before = [0 if axis < batch else size - 1 for axis, size in enumerate(kernel.shape)]
    padded = _padded(x, before, tuple(a + b for a, b in zip(before, shape, strict=True)))
    return correlate(padded, _flipped(kernel, batch), shape=shape, batch=batch, strong=True)


@correlate.define_jvp
def _correlate_jvp(
    tangents: Tangents, result: Value, x: Value, kernel: Value, *, strong: bool, **where: Any
) -> Value | None:
    pairs = [(tangents[0], kernel), (x, tangents[1])]
    return sum_of(
        [correlate(a, b, **where, strong=True) for a, b in pairs if a is not None and b is not None]
    )


@correlate.define_transpose
def _correlate_transpose(cotangent: Value, x: Any, kernel: Any, *, batch: int, **_: Any) -> None:
    if isinstance(x, Cotangent):
        x.add(_convolved(cotangent, kernel, x.type.shape, batch))
    else:
        kernel.add(correlate(x, cotangent, shape=kernel.type.shape, batch=batch, strong=True))


@correlate.define_batch
def _correlate_batch(
    size: Size, batched: Sequence[bool], *operands: Value, shape: Shape, batch: int, strong: bool
) -> Any:
    shape = (size, *shape)
    return batch_all(
        correlate, size, batched, *operands, shape=shape, batch=batch + 1, strong=strong
    )


def _sections(operands: Sequence[Any]) -> list[tuple[Any, Any, Any]]:
    return list(zip(operands[::3], operands[1::3], operands[2::3], strict=True))


@functools.partial(Composite, multiple_results=True)
def recursive_filter(x: Value, *operands: Value) -> Values:
    """The output of each filter of a cascade, in the transposed direct form II.

    ``x`` holds signals in its columns. Three operands follow for each filter: the columns ``b`` and
    ``a`` of one length, where ``a`` starts with a 1 that is not read, and the initial delays.
    """
    if x.shape[-2] == 0:
        return [x] * (len(operands) // 3)

    def rows(array: Value) -> Value:
        """With time or the delays first, so that a step reads and writes adjacent elements."""
        array = move_axis(array, x.ndim - 2, 0)
        if array.shape[-1] == x.shape[-1]:
            return array
        return spread(array[..., 0], (*array.shape[:-1], x.shape[-1]), range(x.ndim - 1))

    def split(array: Value) -> Values:
        """Few delays are separate values, which an engine keeps in registers."""
        size = array.shape[0]
        is_short = isinstance(size, int) and size <= SHORT_AXIS
        return [section(array, 0, k, 1) for k in range(len(array))] if is_short else [array]

    samples = rows(x)
    filters = [[rows(each) for each in parts] for parts in _sections(operands)]
    taps = [(b[:1], split(b[1:]), split(a[1:])) for b, a, _ in filters]

    def step(counter: Values, carried: Values) -> Values:
        sample, states = section(samples, 0, counter[0], 1), iter(carried[len(taps) :])
        outputs, delays = [], []
        for so_far, (gain, forward, backward) in zip(carried, taps, strict=False):
            held = [next(states) for _ in forward]
            output = held[0][:1] + gain * sample
            later = [*held[1:], zeros(sample.type)]
            if held[0].shape != sample.shape:
                later = [concatenate(held[0][1:], later[0], axis=0)]
            delays += [
                z + sample * b - output * a
                for z, b, a in zip(later, forward, backward, strict=True)
            ]
            outputs.append(set_section(so_far, 0, counter[0], output))
            sample = output
        return outputs + delays

    initial = [zeros(samples.type) for _ in taps] + [z for *_, zi in filters for z in split(zi)]
    results = loop([index(samples.shape[0])], initial, step)
    return [move_axis(result, 0, x.ndim - 2) for result in results[: len(taps)]]


def _filter_with_scipy(x: Array, *operands: Array) -> list[Array]:
    from scipy.signal import lfilter

    results = [x]
    for b, a, zi in _sections(operands):
        source, result = results[-1], np.empty_like(x)
        for at in np.ndindex(x.shape[:-2]) if x.size else ():
            feedback = np.insert(a[at][1:, 0], 0, 1)
            result[at] = lfilter(b[at][:, 0], feedback, source[at], 0, zi[at])[0]
        results.append(result)
    return results[1:]


recursive_filter.evaluate = _filter_with_scipy  # Interpreting the loop would take far longer.


def _at_rest(x: Value, b: Value | None, a: Value) -> Value:
    """``x`` through one filter without initial delays, whose numerator is 1 unless it is given."""
    if b is None:
        b = _padded(filled((*a.shape[:-2], 1, 1), 1, a.dtype), [0] * a.ndim, a.shape)
    delays = filled((*x.shape[:-2], a.shape[-2] - 1, x.shape[-1]), 0, x.dtype)
    return recursive_filter(x, b, a, delays)


def _resized(x: Value, shape: Shape) -> Value:
    """With its columns cut short, or followed by zeros."""
    x = section(x, x.ndim - 2, 0, smaller(x.shape[-2], shape[-2]))
    return _padded(x, [0] * x.ndim, shape)


@recursive_filter.define_jvp
def _recursive_jvp(tangents: Tangents, results: Values, x: Value, *operands: Value) -> Tangents:
    """As power series, ``a * y = b * x + zi``. So ``a * dy = b * dx + db * x - da * y + dzi``."""
    found, sections = tangents[:1], zip(_sections(operands), _sections(tangents[1:]), strict=True)
    for ((b, a, _), (db, da, dzi)), source, y in zip(
        sections, [x, *results], results, strict=False
    ):
        dx = found[-1]
        if db is None and da is None and dzi is None:
            found.append(None if dx is None else _at_rest(dx, b, a))
            continue
        if da is not None:
            da = set_section(-da, x.ndim - 2, 0, filled((*a.shape[:-2], 1, 1), 0, a.dtype))
        terms = [
            _convolved(signal, taps, x.shape, x.ndim - 2)
            for signal, taps in ((dx, b), (source, db), (y, da))
            if signal is not None and taps is not None
        ]
        forcing = sum_of([*terms, None if dzi is None else _resized(dzi, x.shape)])
        assert forcing is not None
        found.append(_at_rest(forcing, None, a))
    return found[1:]


@recursive_filter.define_transpose
def _recursive_transpose(cotangents: Tangents, x: Operand, *operands: Any) -> None:
    """The same filters, backwards in time."""
    axis, passed = x.type.ndim - 2, None
    for (b, a, zi), own in zip(_sections(operands)[::-1], cotangents[::-1], strict=True):
        if (cotangent := sum_of([passed, own])) is not None:
            backwards = flip(cotangent, axis)
            if isinstance(zi, Cotangent):
                zi.add(_resized(flip(_at_rest(backwards, None, a), axis), zi.type.shape))
            passed = flip(_at_rest(backwards, b, a), axis)
    if isinstance(x, Cotangent) and passed is not None:
        x.add(passed)
