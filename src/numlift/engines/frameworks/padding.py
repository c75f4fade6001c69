"""A pass that pads arrays of run-time sizes to fixed ones, so that one compilation serves.

A size is padded to its upper bound. If it has none, or a wasteful one, it is padded to the next
power of two, which leaves few sizes to compile for. The padding may hold anything, so operations
that would read it are masked.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numlift.engines.translation import equations_of, in_python
from numlift.ir import ArrayType, Dim, Equation, Literal, Program, Rewriter, Shape, Size, Symbol
from numlift.ir.sizes import fold, product, proves_at_least, smaller, substitute, symbols_in
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.reduction import REDUCERS, identity
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    move_axis,
    positions,
    section,
    spread,
    stage,
    zeros,
)
from numlift.ops.ufuncs import select
from numlift.passes.structure import CONTROL, inline_control, repeat
from numlift.transforms import simplify

# A padded array may have this many elements, or as many times more than the largest fixed one.
_AFFORDABLE, _GROWTH = 2**18, 4
_HIGHEST_BOUND = 2**40

_Method = Callable[..., Value | None]
_METHODS: dict[Any, _Method] = {}


def padded(program: Program) -> Program:
    """An equivalent program on padded arrays. The sizes of its inputs must be fixed."""
    if all(equation.defines is None for equation in equations_of(program)):
        return program
    padding = _Padding(program)

    def run(inputs: Values) -> Values:
        outputs = padding.inline(program, inputs)
        pairs = zip(outputs, program.output_types, strict=True)
        return [_cropped(x, type.shape, by_python=True) for x, type in pairs]

    return simplify(stage(run, program.input_types)[0])


@functools.lru_cache(256)
def _upper_bound(size: Size) -> int | None:
    if not proves_at_least(_HIGHEST_BOUND, size):
        return None
    bounds = range(1, _HIGHEST_BOUND)
    return 1 + bisect.bisect_left(bounds, True, key=lambda bound: proves_at_least(bound, size))


def _wasteful_symbols(program: Program) -> set[Symbol]:
    atoms = (*program.inputs, *(x for eq in equations_of(program) for x in eq.operands))
    types = {atom.type for atom in (*atoms, *program.outputs)}
    fixed = (type.size for type in types if isinstance(type.size, int))
    most = max(_AFFORDABLE, _GROWTH * max(fixed, default=0))
    found: set[Symbol] = set()
    for type in types:
        bounds = {size: _upper_bound(size) for size in type.shape}
        if product(bounds[size] or 1 for size in type.shape) > most:
            found |= type.free_symbols
        found |= symbols_in(tuple(size for size, bound in bounds.items() if bound is None))
    return found


def _cropped(x: Value, shape: Shape, by_python: bool = False) -> Value:
    if x.shape == shape:
        return x
    equation = Equation(p.window, (), (), {"shape": shape, "steps": (1,) * x.ndim})
    return repeat(in_python(equation) if by_python else equation, [x, *[index(0)] * x.ndim])[0]


def _clip(x: Value, lowest: Any, highest: Any) -> Value:
    return call(np.maximum, call(np.minimum, x, highest), lowest)


def _take(x: Value, axis: int, indices: Value) -> Value:
    return move_axis(p.gather(x, indices, axes=(axis,), batch=0), 0, axis)


def _pads(*primitives: Any) -> Callable[[_Method], _Method]:
    return lambda method: _METHODS.update(dict.fromkeys(primitives, method)) or method


class _Padding(Rewriter):
    def __init__(self, program: Program) -> None:
        self._wasteful = _wasteful_symbols(program)
        self._values: dict[Symbol, Value] = {}
        self._rounded: dict[Symbol, Size] = {}

    def room(self, size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        if self._wasteful.isdisjoint(symbols_in(size)):
            return _upper_bound(size) or size
        rounded: Size = substitute(size, self._rounded)
        return rounded if proves_at_least(rounded, size) else _upper_bound(size) or size

    def shape(self, shape: Iterable[Size]) -> Shape:
        return tuple(map(self.room, shape))

    def value(self, size: Size) -> Value:
        if not isinstance(size, Dim):
            return index(size)
        found: Value = fold(size, self._values.__getitem__, excess=lambda x: call(np.maximum, x, 0))
        return found

    def literal(self, literal: Literal) -> Value:
        return Value(Literal(literal.value, self.shape(literal.type.shape)))

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive = equation.primitive
        if primitive in CONTROL:
            return inline_control(self, equation, operands)
        if equation.defines is not None:
            self._define(equation.defines, operands[0])
        is_alike = isinstance(primitive, p.Ufunc) or primitive in p.ELEMENTWISE
        if is_alike or primitive in (p.transpose, p.accumulate) or not equation.free_symbols:
            return repeat(equation, operands)
        shapes = [atom.type.shape for atom in equation.operands]
        if primitive is p.fail_if:
            return repeat(equation, [self._masked(operands[0], shapes[0], False), *operands[1:]])
        method = _METHODS.get(primitive)
        if method and (result := method(self, shapes, *operands, **equation.params)) is not None:
            return [result]
        return list(map(self._extended, repeat(equation, map(_cropped, operands, shapes))))

    def _define(self, symbol: Symbol, value: Value) -> None:
        self._values[symbol] = value
        if symbol in self._wasteful:
            below = call(np.maximum, value - 1, 0)
            for shift in (1, 2, 4, 8, 16, 32):
                below |= below >> shift
            rounded = Symbol("room", symbol.size)
            p.define_size.bind(below + 1, defines=rounded)
            self._rounded[symbol], self._values[rounded] = rounded.size, below + 1

    def _extended(self, x: Value) -> Value:
        if (shape := self.shape(x.shape)) == x.shape:
            return x
        blank, starts = zeros(ArrayType(shape, x.dtype)), [index(0)] * x.ndim
        return p.update_window(blank, x, *starts, steps=(1,) * x.ndim, combine=None)

    def _masked(
        self, x: Value, shape: Shape, fill: Any, axes: Iterable[int] | None = None
    ) -> Value:
        for axis in range(x.ndim) if axes is None else axes:
            if x.shape[axis] != shape[axis]:
                inside = positions(x.shape, axis) < self.value(shape[axis])
                x = p.select(inside, x, filled(x.shape, fill, x.dtype))
        return x

    @_pads(p.size_value)
    def _size_value(self, shapes: list[Shape], *, size: Size) -> Value:
        return self.value(size)

    @_pads(p.iota)
    def _iota(self, shapes: list[Shape], *, size: Size) -> Value:
        return p.iota(size=self.room(size))

    @_pads(p.broadcast)
    def _broadcast(self, shapes: list[Shape], x: Value, *, shape: Shape, axes: Any) -> Value:
        return p.broadcast(x, shape=self.shape(shape), axes=axes)

    @_pads(p.reduce)
    def _reduce(self, shapes: list[Shape], x: Value, *, combine: np.ufunc, axes: Any) -> Value:
        masked = self._masked(x, shapes[0], identity(combine, x.dtype), axes)
        return p.reduce(masked, combine=combine, axes=axes)

    @_pads(p.dot)
    def _dot(self, shapes: list[Shape], *factors: Value, **params: Any) -> Value:
        return p.dot(*map(self._masked, factors, shapes, (0, 0), params["contract"]), **params)

    def _last_in_order(self, x: Value, shape: Shape) -> Value:
        kind = x.dtype.kind
        fill = complex(np.nan, np.nan) if kind == "c" else identity(np.fmin, x.dtype)
        return self._masked(x, shape, fill, [x.ndim - 1])

    @_pads(p.sort)
    def _sort(self, shapes: list[Shape], x: Value, **params: bool) -> Value:
        return p.sort(self._last_in_order(x, shapes[0]), **params)

    @_pads(p.argsort)
    def _argsort(self, shapes: list[Shape], x: Value, **params: bool) -> Value:
        return p.argsort(self._last_in_order(x, shapes[0]), stable=True)

    @_pads(p.reshape)
    def _reshape(self, shapes: list[Shape], x: Value, *, shape: Shape) -> Value:
        (old,), room = shapes, self.shape(shape)
        before, after = ([size for size in sizes if size != 1] for sizes in (old, shape))
        only_leading = not symbols_in((*before[1:], *after[1:]))
        if before == after or (only_leading and product(room) == x.size):
            return p.reshape(x, shape=room)
        flat, indices = filled(room, 0, np.int64), []
        for axis, size in enumerate(shape):
            flat = flat * self.value(size) + positions(room, axis)
        for extent in map(self.value, reversed(old)):
            flat, within = flat // extent, flat % extent
            indices.append(within)
        if not indices:
            return spread(x, room)
        return p.gather(x, *reversed(indices), axes=tuple(range(x.ndim)), batch=0)

    def _clamped(self, start: Value, size: Size, step: int, extent: Size) -> Value:
        if not symbols_in((size, extent)) or (uniform(start) == 0 and step > 0):
            return start
        span = self.value((size - 1) * abs(step))
        last = self.value(extent - 1)
        return _clip(start, 0, last - span) if step > 0 else _clip(start, span, last)

    @_pads(p.window)
    def _window(
        self, shapes: list[Shape], x: Value, *given: Value, shape: Shape, steps: tuple[int, ...]
    ) -> Value:
        starts = list(map(self._clamped, given, shape, steps, shapes[0]))
        sizes, strides, taken = list(self.shape(shape)), list(steps), {}
        for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
            fits = uniform(start) == 0 and step == 1 and proves_at_least(x.shape[axis], sizes[axis])
            if sizes[axis] != shape[axis] and not fits:
                taken[axis] = start + p.iota(size=sizes[axis]) * step
                starts[axis], sizes[axis], strides[axis] = index(0), x.shape[axis], 1
        x = p.window(x, *starts, shape=tuple(sizes), steps=tuple(strides))
        for axis, indices in taken.items():
            x = _take(x, axis, indices)
        return x

    @_pads(p.update_window)
    def _update_window(
        self, shapes: list[Shape], x: Value, update: Value, *given: Value, steps: Any, combine: Any
    ) -> Value:
        """Rewrite a window that holds the update wherever it lies, keeping the rest of that."""
        extents, shape = shapes[:2]
        starts, strides = list(map(self._clamped, given, shape, steps, extents)), list(steps)
        covered = {}
        for axis, (start, size, step) in enumerate(zip(starts, shape, steps, strict=True)):
            if update.shape[axis] != size:
                length = smaller((update.shape[axis] - 1) * abs(step) + 1, x.shape[axis])
                lowest = start if step > 0 else start + self.value((size - 1) * step)
                first = _clip(lowest, 0, self.value(x.shape[axis] - length))
                away = (first - start + p.iota(size=length)) * (1 if step > 0 else -1)
                place = away if abs(step) == 1 else select(away % step == 0, away // abs(step), -1)
                covered[axis] = (place >= 0) & (place < self.value(size))
                update, starts[axis], strides[axis] = _take(update, axis, place), first, 1
        old = p.window(x, *starts, shape=update.shape, steps=tuple(strides))
        new = update if combine is None else p.ufunc(combine)(old, update)
        for axis, flags in covered.items():
            new = p.select(spread(flags, new.shape, [axis]), new, old)
        return p.update_window(x, new, *starts, steps=tuple(strides), combine=None)

    @_pads(p.concatenate)
    def _concatenate(self, shapes: list[Shape], *parts: Value, axis: int) -> Value:
        sizes = [shape[axis] for shape in shapes]
        if not symbols_in(tuple(sizes)):
            return p.concatenate(*parts, axis=axis)
        places = p.iota(size=self.room(sum(sizes)))
        indices, end = places, index(0)
        for part, size in zip(parts[:-1], sizes, strict=False):
            end += self.value(size)
            indices += select(places >= end, self.value(part.shape[axis] - size), 0)
        return _take(p.concatenate(*parts, axis=axis), axis, indices)

    def _within(self, indices: Sequence[Value], shape: Shape, axes: Sequence[int]) -> Values:
        pairs = zip(indices, axes, strict=True)
        return [_clip(i, 0, self.value(shape[axis] - 1)) for i, axis in pairs]

    @_pads(p.gather)
    def _gather(self, shapes: list[Shape], x: Value, *indices: Value, **where: Any) -> Value:
        return p.gather(x, *self._within(indices, shapes[0], where["axes"]), **where)

    @_pads(p.scatter)
    def _scatter(
        self, shapes: list[Shape], x: Value, update: Value, *given: Value, **params: Any
    ) -> Value:
        combine, axis = params["combine"], params["axes"][0]
        first, *rest = self._within(given, shapes[0], params["axes"])
        if first.shape == shapes[2]:
            return p.scatter(x, update, first, *rest, **params)
        if combine in REDUCERS:
            update = self._masked(update, shapes[1], identity(combine, x.dtype), range(first.ndim))
            return p.scatter(x, update, first, *rest, **params)
        # The padding is written to a spare row, which any index past the end is clamped to.
        spare = zeros(ArrayType((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype))
        first = self._masked(first, shapes[2], np.iinfo(np.int64).max)
        written = p.scatter(p.concatenate(x, spare, axis=axis), update, first, *rest, **params)
        return section(written, axis, 0, x.shape[axis])
