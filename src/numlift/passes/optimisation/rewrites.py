"""The simplifier's peephole rules. Each returns a simpler value for one equation, or ``None``.

They change no bit of a result unless they ask whether the equation is ``relaxed``.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import Dim, Literal, Primitive, Shape, Size
from numlift.ir.primitive import RuleT
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives import opaque
from numlift.ops.primitives.indexing import clamp_start
from numlift.ops.primitives.reduction import AxisPairs, free_axes
from numlift.ops.primitives.shorthand import (
    Values,
    arrange,
    index,
    move_axis,
    permute,
    spread,
    total,
    zeros,
)


class Origin(NamedTuple):
    primitive: Primitive
    operands: Values
    params: Mapping[str, Any]


class Facts(Protocol):
    relaxed: bool

    @property
    def expands(self) -> bool:
        """Whether the program is about to be differentiated."""

    def origin(self, value: Value, primitive: Primitive) -> Origin | None:
        """The equation that made ``value``, if it applies this primitive."""


REWRITES: dict[Primitive, list[Callable[..., Value | None]]] = {}


def rewrite(*primitives: Primitive) -> Callable[[RuleT], RuleT]:
    def register(rule: RuleT) -> RuleT:
        for primitive in primitives:
            REWRITES.setdefault(primitive, []).append(rule)
        return rule

    return register


def unbroadcast(facts: Facts, x: Value) -> tuple[Value, tuple[int, ...]]:
    """The array that ``x`` repeats, and the axes of ``x`` that are its own."""
    if x.ndim and (number := uniform(x)) is not None:
        return filled((), number, x.dtype), ()
    if made := facts.origin(x, p.broadcast):
        return made.operands[0], made.params["axes"]
    return x, tuple(range(x.ndim))


def before_broadcasting(
    facts: Facts, primitive: Any, operands: Values, params: Mapping[str, Any]
) -> Value | None:
    """An elementwise operation need not run along axes on which every operand repeats."""
    shape = operands[0].shape
    cores = [unbroadcast(facts, x) for x in operands]
    varying = sorted({axis for _, axes in cores for axis in axes})
    if len(varying) == len(shape) or 0 in shape:
        return None
    smaller = tuple(shape[axis] for axis in varying)
    narrowed = [spread(core, smaller, map(varying.index, axes)) for core, axes in cores]
    return spread(primitive(*narrowed, **params), shape, varying)


# Arithmetic


@rewrite(p.ufunc(np.multiply), p.strong_multiply)
def multiply_by_unit(facts: Facts, a: Value, b: Value) -> Value | None:
    for factor, other in ((a, b), (b, a)):
        if uniform(factor) == 1 and (a.dtype.kind != "c" or facts.relaxed):
            return other
        if uniform(factor) == -1 and a.dtype.kind == "f" and facts.relaxed:
            return -other
    return None


@rewrite(p.ufunc(np.multiply), p.ufunc(np.square))
def square_of_size(facts: Facts, a: Value, *others: Value) -> Value | None:
    """A size has a kink at zero, but its square has none, and so keeps its derivatives there."""
    if not facts.expands or a.dtype.kind != "f" or any(b.atom is not a.atom for b in others):
        return None
    for size in (np.absolute, np.fabs, np.sqrt, np.hypot):
        if (made := facts.origin(a, p.ufunc(size))) and made.operands[0].dtype == a.dtype:
            terms = [x + 0 if size is np.sqrt else x * x for x in made.operands]
            smooth = sum(terms[1:], terms[0])
            if size in (np.absolute, np.fabs):
                return smooth
            # The value is the user's, and the derivatives are those of the smooth form.
            exact, held = p.cancelling(p.strong_multiply(a, a)), p.cancelling(smooth)
            return p.select(p.ufunc(np.isfinite)(held), exact + (smooth - held), exact)
    return None


@rewrite(p.strong_multiply)
def strong_multiply_by_constant(facts: Facts, a: Value, b: Value) -> Value | None:
    """A finite factor that is not zero makes the product an ordinary one."""
    numbers = [number for number in map(uniform, (a, b)) if number is not None]
    if 0 in numbers and facts.relaxed:
        return zeros(a.type)
    return a * b if any(number != 0 and np.isfinite(number) for number in numbers) else None


@rewrite(p.ufunc(np.divide))
def divide_by_one(facts: Facts, a: Value, b: Value) -> Value | None:
    return a if uniform(b) == 1 and a.dtype.kind == "f" else None


@rewrite(p.ufunc(np.add))
def add_zero_or_negative(facts: Facts, a: Value, b: Value) -> Value | None:
    for term, other in ((b, a), (a, b)):
        # In floating point, adding zero turns -0.0 into 0.0.
        if uniform(term) == 0 and (facts.relaxed or a.dtype.kind in "iu"):
            return other
        if facts.relaxed and (made := facts.origin(term, p.ufunc(np.negative))):
            return other - made.operands[0]
    return None


@rewrite(p.ufunc(np.subtract))
def subtract_zero(facts: Facts, a: Value, b: Value) -> Value | None:
    if not facts.relaxed and a.dtype.kind not in "iu":
        return None
    return a if uniform(b) == 0 else -b if uniform(a) == 0 else None


@rewrite(p.ufunc(np.negative))
def negate_twice(facts: Facts, x: Value) -> Value | None:
    made = facts.origin(x, p.ufunc(np.negative))
    return made.operands[0] if made else None


@rewrite(p.select)
def select_known(facts: Facts, condition: Value, a: Value, b: Value) -> Value | None:
    if (known := uniform(condition)) is not None:
        return a if known else b
    return a if a.atom is b.atom else None


@rewrite(p.ufunc(np.bitwise_and))
def and_with_zero(facts: Facts, a: Value, b: Value) -> Value | None:
    return zeros(a.type) if 0 in (uniform(a), uniform(b)) else None


@rewrite(p.convert)
def convert_to_same(facts: Facts, x: Value, *, dtype: np.dtype[Any]) -> Value | None:
    return x if x.dtype == dtype else None


@rewrite(p.size_value)
def static_size(facts: Facts, *, size: Size) -> Value | None:
    return None if isinstance(size, Dim) else index(size)


# Layout


@rewrite(p.broadcast)
def merge_broadcasts(facts: Facts, x: Value, *, shape: Shape, axes: Any) -> Value | None:
    if (number := uniform(x)) is not None:
        return filled(shape, number, x.dtype)
    if made := facts.origin(x, p.broadcast):
        return spread(made.operands[0], shape, [axes[axis] for axis in made.params["axes"]])
    return x if x.ndim == len(shape) else None


@rewrite(p.transpose)
def merge_transposes(facts: Facts, x: Value, *, axes: tuple[int, ...]) -> Value | None:
    if made := facts.origin(x, p.transpose):
        return permute(made.operands[0], [made.params["axes"][axis] for axis in axes])
    core, own = unbroadcast(facts, x)
    if core.ndim < x.ndim:
        places = [axes.index(axis) for axis in own]
        return spread(arrange(core, places), tuple(x.shape[a] for a in axes), sorted(places))
    return x if list(axes) == sorted(axes) else None


@rewrite(p.reshape)
def merge_reshapes(facts: Facts, x: Value, *, shape: Shape) -> Value | None:
    if x.shape == shape:
        return x
    if made := facts.origin(x, p.reshape):
        return p.reshape(made.operands[0], shape=shape)
    core, own = unbroadcast(facts, x)
    if core.ndim == x.ndim:
        return None
    if core.size == 1:
        return spread(p.reshape(core, shape=()), shape)
    if core.size == x.size:
        return p.reshape(core, shape=shape)
    old, new = ([a for a, size in enumerate(s) if size != 1] for s in (x.shape, shape))
    if [x.shape[axis] for axis in old] != [shape[axis] for axis in new]:
        return None
    places = [after for before, after in zip(old, new, strict=True) if before in own]
    return spread(p.reshape(core, shape=tuple(shape[axis] for axis in places)), shape, places)


@rewrite(p.concatenate)
def drop_empty_parts(facts: Facts, *parts: Value, axis: int) -> Value | None:
    kept = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
    if len(kept) == 1:
        return kept[0]
    return p.concatenate(*kept, axis=axis) if len(kept) < len(parts) else None


# Windows

_SMALLEST_GRID, _WIDEST_BORDER = 100, 8


def _is_whole(x: Value, shape: Shape, steps: Sequence[int]) -> bool:
    return x.shape == shape and all(step == 1 for step in steps)


def _static_start(start: Value, size: Size, step: int, extent: Size) -> int | None:
    """Where a window starts along one axis after clamping, if that is known."""
    if size == extent and step == 1:
        return 0
    if isinstance(size, Dim) or isinstance(extent, Dim) or uniform(start) is None:
        return None
    return clamp_start(int(uniform(start)), size, step, extent)


@rewrite(p.concatenate)
def join_adjacent_windows(facts: Facts, *parts: Value, axis: int) -> Value | None:
    """The parts of an array, in their order, are that array."""
    sources, reached = set(), 0
    for part in parts:
        made = facts.origin(part, p.window)
        if (
            not made
            or set(made.params["steps"]) != {1}
            or isinstance(size := part.shape[axis], Dim)
        ):
            return None
        source, *starts = made.operands
        if uniform(starts[axis]) != reached:
            return None
        sources.add(source.atom)
        reached += size
    shape = (*part.shape[:axis], reached, *part.shape[axis + 1 :])
    return source if len(sources) == 1 and source.shape == shape else None


@rewrite(p.window)
def window_of_layout(facts: Facts, x: Value, *starts: Value, shape: Shape, steps: Any) -> Any:
    """Reading before arranging keeps the cost, and the derivative's, to the elements read."""

    def along(source: Value, axes: Sequence[int]) -> Value:
        sizes, strides = (tuple(items[axis] for axis in axes) for items in (shape, steps))
        return p.window(source, *(starts[axis] for axis in axes), shape=sizes, steps=strides)

    if _is_whole(x, shape, steps):
        return x
    if made := facts.origin(x, p.transpose):
        order = made.params["axes"]
        return permute(along(made.operands[0], np.argsort(order).tolist()), order)
    core, own = unbroadcast(facts, x)
    return spread(along(core, own), shape, own) if core.ndim < x.ndim else None


@rewrite(p.window)
def window_of_window(facts: Facts, x: Value, *starts: Value, shape: Shape, steps: Any) -> Any:
    if not (made := facts.origin(x, p.window)):
        return None
    source, *inner = made.operands
    inner_steps = made.params["steps"]
    bases = list(map(_static_start, inner, x.shape, inner_steps, source.shape))
    offsets = list(map(_static_start, starts, shape, steps, x.shape))
    merged = []
    for axis, (base, offset) in enumerate(zip(bases, offsets, strict=True)):
        if (x.shape[axis], inner_steps[axis]) == (source.shape[axis], 1):
            merged.append(starts[axis])
        elif (shape[axis], steps[axis]) == (x.shape[axis], 1):
            merged.append(inner[axis])
        elif base is not None and offset is not None:
            merged.append(index(base + offset * inner_steps[axis]))
        else:
            return None
    strides = tuple(a * b for a, b in zip(steps, inner_steps, strict=True))
    return p.window(source, *merged, shape=shape, steps=strides)


@rewrite(p.window)
def window_of_gather(facts: Facts, x: Value, *starts: Value, shape: Shape, steps: Any) -> Any:
    """Every so many of the sliding windows cost no more than themselves, in reverse mode too."""
    made = facts.origin(x, p.gather)
    if not made or made.params["batch"] or max(map(abs, steps), default=1) == 1:
        return None
    source, *indices = made.operands
    rank = indices[0].ndim
    if shape[rank:] != x.shape[rank:] or set(steps[rank:]) - {1}:
        return None
    chosen = (p.window(i, *starts[:rank], shape=shape[:rank], steps=steps[:rank]) for i in indices)
    return p.gather(source, *chosen, **made.params)


@rewrite(p.window)
def window_of_one_part(facts: Facts, x: Value, *starts: Value, shape: Shape, steps: Any) -> Any:
    if not (made := facts.origin(x, p.concatenate)):
        return None
    axis = made.params["axis"]
    start = _static_start(starts[axis], shape[axis], steps[axis], x.shape[axis])
    if start is None or isinstance(x.shape[axis], Dim) or steps[axis] != 1:
        return None
    for part in made.operands:
        if isinstance(part.shape[axis], Dim):  # Two such sizes may add up to a constant.
            return None
        if 0 <= start <= part.shape[axis] - shape[axis]:
            inside = (*starts[:axis], index(start), *starts[axis + 1 :])
            return p.window(part, *inside, shape=shape, steps=steps)
        start -= part.shape[axis]
    return None


@rewrite(p.window)
def window_just_written(facts: Facts, x: Value, *starts: Value, shape: Shape, steps: Any) -> Any:
    made = facts.origin(x, p.update_window)
    if not made or made.params != {"steps": steps, "combine": None}:
        return None
    _, update, *written = made.operands
    same = all(a.atom is b.atom for a, b in zip(starts, written, strict=True))
    # The cotangents of a stencil's slices are best gathered together, its centre's among them.
    is_kept = facts.expands and _is_interior(shape, x)
    return update if same and update.shape == shape and not is_kept else None


def _is_interior(shape: Shape, x: Value) -> bool:
    """Whether a window leaves out only a thin border of a large array."""
    borders = (extent - size for extent, size in zip(x.shape, shape, strict=True))
    is_large = isinstance(x.size, Dim) or x.size >= _SMALLEST_GRID
    return is_large and all(isinstance(n, int) and n <= _WIDEST_BORDER for n in borders)


@rewrite(p.update_window)
def update_everything(
    facts: Facts, x: Value, update: Value, *starts: Value, steps: Any, combine: Any
) -> Value | None:
    if not _is_whole(x, update.shape, steps):
        return None
    return update if combine is None else p.ufunc(combine)(x, update)


@rewrite(p.update_window, p.scatter)
def update_nothing(
    facts: Facts, x: Value, update: Value, *where: Value, combine: Any, **params: Any
) -> Value | None:
    if 0 in update.shape:
        return x
    unchanged = combine is np.add or (combine is None and uniform(x) == 0)
    return x if facts.relaxed and unchanged and uniform(update) == 0 else None


@rewrite(p.gather)
def gather_zeros(facts: Facts, x: Value, *indices: Value, **where: Any) -> Value | None:
    if not facts.relaxed or uniform(x) != 0:
        return None
    return zeros(p.gather.infer(x.type, *(part.type for part in indices), **where))


@rewrite(p.ufunc(np.less))
def position_below_zero(facts: Facts, a: Value, b: Value) -> Value | None:
    made = facts.origin(a, p.reshape)
    counts = facts.origin(made.operands[0] if made else a, p.iota)
    return filled(a.shape, False, bool) if counts and uniform(b) == 0 else None


def _row_by_row(facts: Facts, x: Value, indices: Sequence[Value], axes: Any, batch: int) -> bool:
    """Whether the first index only counts the rows, as in ``x[np.arange(len(x)), columns]``."""
    lengths = indices[0].shape[batch : batch + 1]
    if len(axes) < 2 or axes[0] != batch or lengths != (x.shape[batch],):
        return False
    rows, own = unbroadcast(facts, indices[0])
    if batch in own and isinstance(rows.atom, Literal):
        known = rows.atom.value
        return np.array_equal(known, np.indices(known.shape)[own.index(batch)])
    return own == (batch,) and facts.origin(rows, p.iota) is not None


@rewrite(p.gather)
def gather_row_by_row(
    facts: Facts, x: Value, *indices: Value, axes: Any, batch: int
) -> Value | None:
    """As a batch axis, the rows can share a loop with whatever makes and uses them."""
    if not _row_by_row(facts, x, indices, axes, batch):
        return None
    return p.gather(x, *indices[1:], axes=axes[1:], batch=batch + 1)


@rewrite(p.scatter)
def scatter_row_by_row(
    facts: Facts, x: Value, update: Value, *indices: Value, axes: Any, batch: int, combine: Any
) -> Value | None:
    if not _row_by_row(facts, x, indices, axes, batch):
        return None
    return p.scatter(x, update, *indices[1:], axes=axes[1:], batch=batch + 1, combine=combine)


# Sums


@rewrite(p.reduce)
def sum_of_repeats(facts: Facts, x: Value, *, combine: np.ufunc, axes: Any) -> Value | None:
    if not facts.relaxed or combine is not np.add or x.dtype.kind != "f":
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    if all(x.shape[axis] == 1 for axis in axes):
        return p.reshape(x, shape=shape)
    core, own = unbroadcast(facts, x)
    if core.ndim == x.ndim:
        return None
    summed = total(core, [place for place, axis in enumerate(own) if axis in axes])
    for axis in sorted(set(axes) - set(own)):
        repeats = p.convert(index(x.shape[axis]), dtype=x.dtype)
        summed = p.strong_multiply(spread(repeats, summed.shape), summed)
    return spread(summed, shape, [kept.index(axis) for axis in own if axis in kept])


@rewrite(p.dot)
def strong_dot_with_zeros(facts: Facts, a: Value, b: Value, **params: Any) -> Value | None:
    if params["strong"] and facts.relaxed and 0 in (uniform(a), uniform(b)):
        return zeros(p.dot.infer(a.type, b.type, **params))
    return None


@rewrite(p.dot)
def strong_dot_with_diagonal(
    facts: Facts, *operands: Value, batch: AxisPairs, contract: AxisPairs, strong: bool
) -> Value | None:
    """The cotangent of a diagonal, as in a log-determinant, only scales rows."""
    if not (strong and facts.relaxed) or batch[0] or len(contract[0]) != 1:
        return None
    for side, x in enumerate(operands):
        made = facts.origin(x, p.scatter)
        if not made or x.shape != made.operands[1].shape * 2 or made.params["batch"] != 1:
            continue
        base, entries, places = made.operands
        is_set = uniform(base) == 0 and made.params["combine"] in (None, np.add)
        if is_set and facts.origin(places, p.iota):
            other, (axis,) = operands[1 - side], contract[1 - side]
            scaled = p.strong_multiply(spread(entries, other.shape, [axis]), other)
            return move_axis(scaled, axis, side * (other.ndim - 1))
    return None


@rewrite(p.dot)
def dot_of_repeats(
    facts: Facts, *operands: Value, batch: AxisPairs, contract: AxisPairs, strong: bool
) -> Value | None:
    """An operand that repeats along a batch axis or a free one does not need that axis."""
    narrowed = []
    labels = []  # For each operand's axis: its place in the result, or a negative for a sum.
    place = len(batch[0])
    for side, x in enumerate(operands):
        free = free_axes(x.ndim, batch[side], contract[side])
        label = {axis: position for position, axis in enumerate(batch[side])}
        label |= {axis: -1 - position for position, axis in enumerate(contract[side])}
        label |= {axis: place + position for position, axis in enumerate(free)}
        place += len(free)
        core, own = unbroadcast(facts, x)
        kept = sorted({*own, *contract[side]})
        narrowed.append(spread(core, tuple(x.shape[a] for a in kept), map(kept.index, own)))
        labels.append([label[axis] for axis in kept])
    a, b = narrowed
    if (a.ndim, b.ndim) == (operands[0].ndim, operands[1].ndim):
        return None
    shared = [label for label in labels[0] if label in labels[1]]

    def pairs(chosen: list[int]) -> AxisPairs:
        return tuple(map(labels[0].index, chosen)), tuple(map(labels[1].index, chosen))

    together, summed = [n for n in shared if n >= 0], [n for n in shared if n < 0]
    product = p.dot(a, b, batch=pairs(together), contract=pairs(summed), strong=strong)
    places = [*together, *(label for side in labels for label in side if label not in shared)]
    types = (x.type for x in operands)
    shape = p.dot.infer(*types, batch=batch, contract=contract, strong=strong).shape
    return spread(arrange(product, places), shape, sorted(places))


# Opaque elements


@rewrite(opaque.unwrap)
def unwrap_what_was_wrapped(facts: Facts, x: Value) -> Value | None:
    made = facts.origin(x, opaque.wrap)
    return None if made is None else made.operands[0]
