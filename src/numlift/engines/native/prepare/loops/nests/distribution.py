"""Loop distribution: emits each equation of a nest once, on arrays that span its iterations."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.engines.native.plan.nodes import ANY, size_range
from numlift.engines.native.prepare.loops.nests.dependences import (
    ArrayState,
    EarlySumError,
    NestAccess,
    WrittenArray,
)
from numlift.engines.native.prepare.loops.nests.space import (
    Coordinates,
    DescendingCoordinate,
    Indexed,
    IterationSpace,
    as_sizes,
    insist,
    reshaped,
    spare_values,
)
from numlift.engines.native.prepare.loops.nests.sums import Application, SumWriter
from numlift.ir import Atom, Equation, Literal, Program, Shape, Size, Symbol, current_builder
from numlift.ir.sizes import proves_at_least, substitute
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.dimensions import SIZE_ARITHMETIC, within
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.memory import load, write_window
from numlift.ops.primitives.reduction import free_axes
from numlift.ops.primitives.shorthand import Values, move_axis, row, stage
from numlift.passes.structure import function_of, loop_parts, repeat

# An array that must be stored may have so many elements, and so many times those of one at hand.
_SMALL_ARRAY, _GROWTH = 1 << 22, 4
_MOST_AXES = 64


def distribute(loop: Equation, sizes: Mapping[Atom, Size], may_retry: bool) -> Program:
    """A program without loops from a loop's operands to its results, or ``UnsuitableNestError``.

    ``sizes`` has the integers that are known as sizes. Strong products join contractions if the
    program ``may_retry``.
    """
    types = [atom.type for atom in loop.operands]
    try:
        return stage(_Distributor(loop, sizes, may_retry, sums_last=False).emit, types)[0]
    except EarlySumError:
        return stage(_Distributor(loop, sizes, may_retry, sums_last=True).emit, types)[0]


class _Distributor:
    """Maps each variable to its element, whose indices name its own axes by ``self._axes``."""

    def __init__(
        self, nest: Equation, sizes: Mapping[Atom, Size], may_retry: bool, sums_last: bool
    ) -> None:
        self._nest, self._sums_last = nest, sums_last
        self._may_retry = may_retry
        self._relaxed: set[Atom] = set()
        self._last: list[Callable[[], None]] = []
        self._space, self._applications = IterationSpace(), dict[Atom, Application]()
        self._sums = SumWriter(self._space, self._applications, lambda x: self._stored.append(x))
        self._axes = [Symbol("axis") for _ in range(_MOST_AXES)]
        self._elements: dict[Atom, Indexed] = {}
        self._sizes: dict[Any, Size] = dict(sizes)
        self._loops: list[Symbol] = []
        self._arrays: list[WrittenArray] = []
        self._stored: Values = []
        self._has_reduction = False
        self._uses: Counter[Atom] = Counter()
        self._running_sums: list[Atom] = []
        """They are never computed, so only the write that stores one may use it."""

    def emit(self, inputs: Values) -> Values:
        loop = self._nest
        self._elements.update(zip(loop.operands, map(self._whole, inputs), strict=True))
        self._loop(loop)
        insist(self._sums.has_contraction or (self._has_reduction and not self._space.is_ragged))
        insist(all(self._uses[atom] == 1 for atom in self._running_sums))
        at_hand = [x.value.size for x in self._arrays if not x.private_to]
        at_hand += [x.size for x in inputs]
        for x in self._stored:
            insist(any(proves_at_least(_SMALL_ARRAY + _GROWTH * n, x.size) for n in at_hand))
        return [self._elements[var].array for var in loop.results]

    # Variables.

    def _shape(self, atom: Atom) -> Shape:
        shape: Shape = substitute(atom.type.shape, self._sizes)
        return shape

    def _size(self, atom: Atom) -> Size:
        if isinstance(atom, Literal):
            return int(atom.value)
        insist(atom in self._sizes)
        return self._sizes[atom]

    def _whole(self, x: Value, leading: Coordinates = ()) -> Indexed:
        if isinstance(x.atom, Literal) and x.atom.is_uniform:
            return Indexed(filled((), x.atom.value[()], x.dtype), ())
        return Indexed(x, as_sizes([*leading, *self._axes][: x.ndim]))

    def _element(self, atom: Atom) -> Indexed:
        if isinstance(atom, Literal):
            return self._whole(Value(atom))
        if atom not in self._elements:
            used = self._space.used_by(self._sizes[atom])
            return Indexed(self._space.integers(self._sizes[atom], used), as_sizes(used))
        return self._elements[atom]

    def _points(self, shape: Shape) -> tuple[list[Symbol], list[Size]]:
        """New coordinates for the axes of a shape, and the position that they stand for."""
        made = [self._space.add(size) if size != 1 else (None, 0) for size in shape]
        return [x for x, _ in made if x is not None], [position for _, position in made]

    def _use(self, atom: Atom, position: Sequence[Size]) -> Indexed:
        """An element, whose reading is recorded."""
        element = self._element(atom).at(self._axes, position)
        self._uses[element.array.atom] += 1
        if snapshot := element.snapshot:
            used = self._space.used_by(element.indices, as_sizes(self._loops))
            access = NestAccess(element.indices, snapshot.time, snapshot.loops, used)
            snapshot.array.record(access)
        return element

    def _define(self, var: Atom, x: Value, axes: Coordinates, position: Sequence[Size]) -> None:
        """``x`` has ``axes``. At their values, it holds the element of ``var`` at ``position``."""
        moves = {}
        for each, axis in zip(position, self._axes, strict=False):
            for own in self._space.used_by(each)[-1:]:
                moves[own] = axis.size + own.size - each
        self._elements[var] = Indexed(x, substitute(as_sizes(axes), moves))

    def _run(self, program: Program) -> None:
        for equation in program.equations:
            with current_builder().like(equation):
                self._equation(equation)

    def _equation(self, equation: Equation) -> None:
        primitive, operands, params = equation.primitive, equation.operands, equation.params
        if primitive is p.for_loop:
            self._loop(equation)
        elif primitive is p.define_size:
            self._sizes[equation.defines] = self._size(operands[0])
        elif primitive is p.size_value:
            self._sizes[equation.results[0]] = substitute(params["size"], self._sizes)
        elif primitive in SIZE_ARITHMETIC and all(map(self._is_size, operands)):
            size = SIZE_ARITHMETIC[primitive](*map(self._size, operands))
            insist(size_range(size) != ANY)  # It may wrap round.
            self._sizes[equation.results[0]] = size
        elif primitive is load:
            self._elements[equation.results[0]] = self._state(self._memory(params, params["dtype"]))
        elif primitive in (p.update_window, write_window):
            self._update(equation)
        elif primitive in (p.window, p.broadcast, p.transpose, p.reshape):
            self._rearrange(equation)
        elif primitive in (p.reduce, p.dot):
            self._sums.speculates |= params.get("strong", False)
            insist(self._may_retry or not self._sums.speculates)
            self._reduce(equation)
        else:
            self._apply(equation)

    def _is_size(self, atom: Atom) -> bool:
        return atom in self._sizes or (isinstance(atom, Literal) and atom.type == INDEX)

    def _in_window(self, starts: Sequence[Atom], shape: Shape, steps: Any, extents: Shape) -> Shape:
        """The indices of a window's element, if no clamp can move the window."""
        firsts = list(map(self._size, starts))
        for first, size, step, extent in zip(firsts, shape, steps, extents, strict=True):
            low, high = (first, first + (size - 1) * step)[:: 1 if step > 0 else -1]
            insist(within(low, 0, None) and within(high, None, extent - 1))
        parts = zip(firsts, steps, self._axes, strict=False)
        return tuple(first + step * axis.size for first, step, axis in parts)

    def _rearrange(self, equation: Equation) -> None:
        (source, *starts), (var,), params = equation.operands, equation.results, equation.params
        old, new, axes = (
            self._shape(source),
            self._shape(var),
            as_sizes(self._axes[: var.type.ndim]),
        )
        position: Sequence[Size]
        if equation.primitive is p.window:
            position = self._in_window(starts, new, params["steps"], old)
            self._space.along_rows.update(self._space.used_by(*position[1:][-1:]))
        elif equation.primitive is p.broadcast:
            position = [axes[k] for k in params["axes"]]
        elif equation.primitive is p.transpose:
            position = [axes[params["axes"].index(k)] for k in range(len(old))]
        elif [n for n in old if n != 1] == [n for n in new if n != 1]:
            long = (axis for axis, size in zip(axes, new, strict=True) if size != 1)
            position = [0 if size == 1 else next(long) for size in old]
        else:
            insist(not self._space.used_by(old, new))
            own, position = self._points(old)
            element = self._use(source, position)
            loops = [x for x in self._space.used_by(element.indices) if x not in own]
            x = self._space.values(element, [*loops, *own])
            self._elements[var] = self._whole(reshaped(x, (*x.shape[: len(loops)], *new)), loops)
            return
        self._elements[var] = self._element(source).at(self._axes, position)

    def _apply(self, equation: Equation) -> None:
        _, position = self._points(self._shape(equation.results[0]))
        self._combine(equation, [self._use(atom, position) for atom in equation.operands], position)

    def _combine(
        self, equation: Equation, operands: Sequence[Indexed], position: Sequence[Size]
    ) -> None:
        """Define an element of the result of an elementwise equation."""
        axes, function = self._space.arranged(operands), function_of(equation)
        (x,) = repeat(equation, [self._space.values(each, axes) for each in operands])
        if equation.primitive is p.strong_multiply and self._may_retry:
            function, self._sums.speculates = np.multiply, True
        if function is not None:
            self._applications[x.atom] = Application(function.__name__, operands, axes)
        if equation.relaxed:
            self._relaxed.add(x.atom)
        self._define(equation.results[0], x, axes, position)

    def _reduce(self, equation: Equation) -> None:
        (var,), params, first = equation.results, equation.params, self._shape(equation.operands[0])
        batch, contract = params.get("batch", ((),)), params.get("contract") or (params["axes"],)
        _, position = self._points(self._shape(var))
        summed, along = self._points(tuple(first[k] for k in contract[0]))
        operands, free = [], iter(position[len(batch[0]) :])
        for atom, shared, inner in zip(equation.operands, batch, contract, strict=True):
            at = dict(zip(shared, position, strict=False)) | dict(zip(inner, along, strict=True))
            at |= {k: next(free) for k in free_axes(atom.type.ndim, shared, inner)}
            operands.append(self._use(atom, [at[k] for k in range(atom.type.ndim)]))
        if params.get("strong") and not contract[0]:  # An outer product.
            self._combine(
                replace(equation, primitive=p.strong_multiply, params={}), operands, position
            )
            return
        self._define(var, *self._sums.reduction(equation, operands, summed), position)
        self._has_reduction = True

    # Arrays that are written.

    def _state(self, array: WrittenArray) -> Indexed:
        indices = as_sizes([*array.private_to, *self._axes][: array.value.ndim])
        return Indexed(array.value, indices, ArrayState(array, array.time, tuple(self._loops)))

    def _is_current(self, element: Indexed) -> bool:
        """Whether it is of the state that its array has at this point."""
        return bool(element.snapshot) and (
            element.snapshot == self._state(element.snapshot.array).snapshot
        )

    def _array_of(self, atom: Atom) -> WrittenArray | None:
        """The array whose present state is all of ``atom``, and which may be updated for it."""
        if not self._is_current(element := self._element(atom)):
            return None
        array: WrittenArray = element.snapshot.array
        is_whole = array.value.shape[len(array.private_to) :] == self._shape(atom)
        is_same = is_whole and element.indices == self._state(array).indices
        return array if is_same and array.ref is None else None

    def _copy(self, atom: Atom) -> WrittenArray:
        """An array that each iteration of the present loops begins with ``atom``."""
        shape, loops = self._shape(atom), tuple(self._loops)
        insist(not self._space.used_by(shape))
        own, position = self._points(shape)
        x = self._space.values(self._use(atom, position), [*loops, *own])
        self._arrays.append(WrittenArray(reshaped(x, (*x.shape[: len(loops)], *shape)), loops))
        self._stored.append(x)
        return self._arrays[-1]

    def _memory(self, params: Any, dtype: np.dtype[Any]) -> WrittenArray:
        ref, shape = params["ref"], params["shape"]
        if not (known := [x for x in self._arrays if x.ref == ref]):
            known = [WrittenArray(load(ref=ref, shape=shape, dtype=dtype), ref=ref)]
            self._arrays += known
        insist(known[0].value.shape == shape)
        return known[0]

    def _loop(self, loop: Equation) -> None:
        body, arrays = loop.params["body"], list[WrittenArray]()
        (count,), initial, fixed = loop_parts(loop, loop.operands)
        (counter,), carried, others = loop_parts(loop, body.inputs)
        for atom in initial:
            array = self._array_of(atom)
            arrays.append(self._copy(atom) if array is None or array in arrays else array)
        for atom, var in zip(fixed, others, strict=True):
            if self._is_size(atom):
                self._sizes[var] = self._size(atom)
            else:
                self._elements[var] = self._element(atom)
        # The backward pass of a loop gets the coordinate of the forward one, and so its slices.
        descends = any(x.relaxed for x in body.walk()) and any(
            function_of(x) is np.subtract and x.operands[1] is counter for x in body.equations
        )
        steps = self._size(count)
        coordinate, position = self._space.add(steps, DescendingCoordinate if descends else Symbol)
        self._sizes[counter] = steps - 1 - position if descends else position
        self._loops.append(coordinate)
        self._elements.update(zip(carried, map(self._state, arrays), strict=True))
        self._run(body)
        for array, atom in zip(arrays, body.outputs, strict=True):
            if self._array_of(atom) is not array:
                self._write(array, atom, as_sizes(self._axes[: atom.type.ndim]))
        self._loops.pop()
        for store in () if self._loops else self._last:
            store()
        for array in (x for x in arrays if coordinate in x.private_to):
            last = move_axis(array.value, len(self._loops), 0)
            array.lay_out(row(last, last.shape[0] - 1), array.private_to[:-1])
        self._elements.update(zip(loop.results, map(self._state, arrays), strict=True))

    def _update(self, equation: Equation) -> None:
        (whole, update, *starts), params = equation.operands, equation.params
        if equation.primitive is write_window:
            where, array = starts.pop(0), self._memory(params, update.type.dtype)
            insist(isinstance(where, Literal) and where.value.all())
        else:
            array = self._array_of(whole) or self._copy(whole)
        extents = array.value.shape[len(array.private_to) :]
        indices = self._in_window(starts, self._shape(update), params["steps"], extents)
        if (combine := params.get("combine")) is None:
            self._write(array, update, indices)
        else:
            insist(equation.relaxed and combine in (np.add, np.subtract))
            own, position = self._points(self._shape(update))
            target = self._state(array).at(self._axes, indices).at(self._axes, position)
            term, sign = self._use(update, position), 1 if combine is np.add else -1
            self._accumulate(target, term, sign, own, is_relaxed=True)
            array.time += 2
        self._elements[equation.results[0]] = self._state(array)

    def _write(self, array: WrittenArray, update: Atom, indices: Shape) -> None:
        space, (own, position) = self._space, self._points(self._shape(update))
        value, around = self._use(update, position), [*self._loops, *own]
        self._privatise(array, substitute(indices, dict(zip(self._axes, position, strict=False))))
        target = self._state(array).at(self._axes, indices).at(self._axes, position)
        kept = space.used_by(target.indices)
        repeats, bounds = [x for x in around if x not in kept], space.bounds(kept)
        if repeats and (place := self._adds(value, target)):
            name, operands = self._sums.expanded(value)
            self._running_sums.append(value.array.atom)
            read = self._applications[value.array.atom].operands[place - 1].indices, array.time
            array.accesses.remove(next(x for x in array.accesses if x[:2] == read))
            sign, is_relaxed = 1 if name == "add" else -1, value.array.atom in self._relaxed
            self._accumulate(target, operands[2 - place], sign, own, is_relaxed)
        else:  # Each repeat stores the same, if there are any.
            bounds += [x for x in map(spare_values, repeats) if not proves_at_least(x, 0)]
            insist(set(space.used_by(value.indices, *bounds)) <= set(kept))
            array.record(NestAccess(target.indices, array.time + 1, [*self._loops], around))
            self._store(array, target, value, bounds)
        array.time += 2

    def _privatise(self, array: WrittenArray, indices: Shape) -> None:
        """Give each iteration its own copy of an array that it begins by overwriting."""
        space, depth = self._space, len(array.private_to)
        used, shape = space.used_by(indices), array.value.shape[depth:]
        loops = list(itertools.takewhile(lambda x: x not in used, self._loops[depth:]))
        if not loops or array.accesses or array.ref is not None or space.bounds(self._loops):
            return
        if any(isinstance(x, DescendingCoordinate) for x in loops):
            return
        private_to = (*array.private_to, *loops)
        cut = space.slicing(Indexed(filled(shape, 0, bool), indices))
        is_run = all(proves_at_least(n, 1) for n in space.shape(self._loops))
        if cut and cut.shape == shape and is_run and not space.bounds(used):
            array.lay_out(filled(space.shape(private_to) + shape, 0, array.value.dtype), private_to)
            self._stored.append(array.value)

    def _adds(self, value: Indexed, target: Indexed) -> int | None:
        """Which operand of a sum or difference is the target's present value, counted from 1."""
        name, operands = self._sums.expanded(value)
        for place, x in enumerate(operands[: {"add": 2, "subtract": 1}.get(name, 0)], 1):
            if x.snapshot == target.snapshot and x.indices == target.indices:
                return place
        return None

    def _accumulate(
        self, target: Indexed, term: Indexed, sign: int, own: Coordinates, is_relaxed: bool
    ) -> None:
        """Store all the steps of a running sum. ``own`` are the coordinates of one step."""
        space, array, around = self._space, target.snapshot.array, [*self._loops, *own]
        is_last, kept = self._sums_last and not array.private_to, space.used_by(target.indices)
        write = NestAccess(target.indices, array.time + 1, [*self._loops], around)
        array.record(write._replace(is_sum=True, is_last=is_last, is_relaxed=is_relaxed))
        summed = [x for x in around if x not in kept]
        insist(is_relaxed or not any(isinstance(x, DescendingCoordinate) for x in summed))
        bounds = [x for x in space.bounds(kept) if set(space.used_by(x)) <= set(kept)]
        how = {"subtracts": sign < 0, "is_fused": False, "in_order": True, "is_watched": False}

        def store() -> None:
            now = target._replace(array=array.value)
            found = (
                self._sums.relaxed_sum(now, term, kept, summed, sign)
                if is_relaxed
                else self._sums.contraction(now, self._sums.expanded(term), kept, summed, **how)
            )
            insist(found)
            assert found is not None
            self._store(array, now, Indexed(found[0], as_sizes(found[1])), bounds)

        if is_last:
            self._last.append(store)
        else:
            store()

    def _store(
        self, array: WrittenArray, target: Indexed, value: Indexed, bounds: list[Size]
    ) -> None:
        space, indices = self._space, list(target.indices)
        for place, each in enumerate(indices):  # A diagonal is a square under a mask.
            for coordinate in set(space.used_by(each)) & set(space.used_by(*indices[:place])):
                twin = space.twin(coordinate).size
                indices[place] = substitute(each, {coordinate: twin})
                bounds = [*bounds, twin - coordinate.size, coordinate.size - twin]
                space.is_ragged = True
        target = target._replace(indices=tuple(indices))
        insist(cut := space.slicing(target))
        assert cut is not None
        new, mask = space.values(value, cut.axes), space.mask(bounds, cut.axes)
        if array.ref is not None:
            parts = filled((), False, bool), reshaped(new, cut.shape), reshaped(mask, cut.shape)
            where = {"ref": array.ref, "shape": array.value.shape}
            write_window(*parts, *cut.starts, steps=cut.steps, **where)
            array.value = load(dtype=new.dtype, **where)
            return
        new = reshaped(
            p.select(mask, new, space.values(target, cut.axes)) if bounds else new, cut.shape
        )
        array.value = p.update_window(array.value, new, *cut.starts, steps=cut.steps, combine=None)
