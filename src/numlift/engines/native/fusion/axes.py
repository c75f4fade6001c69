"""Which array dimensions are the same loop, and which are short enough to unroll.

Dimensions are joined through the operations that line them up, never because their sizes are
equal. Two dimensions of one operation always stay apart, as in ``x[:, None] - x``; the operand
that cannot be joined is then read through a view.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from numlift.engines.base import LONGEST_UNROLLED
from numlift.engines.native.plan.nodes import Axis, estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir import Atom, Equation, Shape, Size, Var
from numlift.ir.sizes import product
from numlift.ops import primitives
from numlift.ops.primitives.indexing import remaining_axes
from numlift.ops.primitives.reduction import free_axes

Dimension: TypeAlias = Axis | int
"""A loop, or the extent of a dimension that is unrolled."""

Alignment: TypeAlias = Sequence[int | None]
"""For each dimension of an operand, the one of its equation's space that it runs along."""

# Picking among unrolled scalars at run time takes a select for each.
_MOST_CHOICES = 8
# How many scalars an operation may unroll to, by its number of loops (two stands for more).
_MOST_SCALARS = (64, 128, 40)
_SHORTEST_VECTOR_ROW, _SHORTEST_STACKED = 8, 1024


def space_of(equation: Equation) -> tuple[Shape, list[Alignment]]:
    """What an equation loops over (its result's shape, then what it reduces), and its operands."""
    primitive, params = equation.primitive, equation.params
    shapes = [atom.type.shape for atom in equation.operands]
    shape = equation.results[0].type.shape if equation.results else shapes[0]
    whole = range(len(shape))

    def unchanged(other: Shape, steps: Sequence[int]) -> Alignment:
        return [d if other[d] == shape[d] and steps[d] == 1 else None for d in whole]

    match primitive:
        case primitives.broadcast:
            return shape, [params["axes"]]
        case primitives.transpose:
            return shape, [[params["axes"].index(d) for d in whole]]
        case primitives.reshape:
            groups = reshape_groups(shapes[0], shape)
            kept = {old[0]: new[0] for old, new in groups if len(old) == len(new) == 1}
            return shape, [[kept.get(d) for d in range(len(shapes[0]))]]
        case primitives.concatenate:
            return shape, [[None if d == params["axis"] else d for d in whole]] * len(shapes)
        case primitives.window:
            return shape, [unchanged(shapes[0], params["steps"])]
        case primitives.update_window:
            return shape, [whole, unchanged(shapes[1], params["steps"])]
        case primitives.reduce:
            order = [*free_axes(len(shapes[0]), (), params["axes"]), *params["axes"]]
            return tuple(shapes[0][d] for d in order), [_inverse(order)]
        case primitives.dot:
            return _dot_space(shape, shapes, params["batch"], params["contract"])
        case primitives.gather:
            batch, rank = params["batch"], len(shapes[1])
            rest = remaining_axes(len(shapes[0]), params["axes"], batch)
            kept = {d: d for d in range(batch)} | {d: rank + i for i, d in enumerate(rest)}
            source = [kept.get(d) for d in range(len(shapes[0]))]
            return shape, [source, *[range(rank)] * (len(shapes) - 1)]
        case primitives.scatter:
            batch, listed = params["batch"], shapes[2][params["batch"] :]
            indices = [*range(batch), *range(len(shape), len(shape) + len(listed))]
            update = indices + remaining_axes(len(shape), params["axes"], batch)
            return shape + listed, [whole, update, *[indices] * (len(shapes) - 2)]
    return shape, [whole] * len(shapes)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(d) for d in range(len(order))]


def _dot_space(
    shape: Shape,
    shapes: Sequence[Shape],
    batch: Sequence[tuple[int, ...]],
    contract: Sequence[tuple[int, ...]],
) -> tuple[Shape, list[Alignment]]:
    alignments: list[Alignment] = []
    first_free = len(batch[0])
    for side, operand in enumerate(shapes):
        free = free_axes(len(operand), batch[side], contract[side])
        place = {d: i for i, d in enumerate(batch[side])}
        place |= {d: first_free + i for i, d in enumerate(free)}
        place |= {d: len(shape) + i for i, d in enumerate(contract[side])}
        alignments.append([place[d] for d in range(len(operand))])
        first_free += len(free)
    return shape + tuple(shapes[0][d] for d in contract[0]), alignments


def reshape_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements, leaving out those of size 1."""
    sources, targets = ([d for d, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while sources or targets:
        cuts = (
            (i, j)
            for i in range(1, len(sources) + 1)
            for j in range(1, len(targets) + 1)
            if product(old[d] for d in sources[:i]) == product(new[d] for d in targets[:j])
        )
        i, j = next(cuts, (len(sources), len(targets)))
        groups.append((sources[:i], targets[:j]))
        sources, targets = sources[i:], targets[j:]
    return groups


class _Class:
    """Dimensions that have been joined: a union-find set."""

    def __init__(self, extent: Size, space: int) -> None:
        self.extent = extent
        self.spaces = {space}
        self.leader = self

    def find(self) -> _Class:
        member = self
        while member.leader is not member:
            member = member.leader
        return member

    def join(self, other: _Class) -> None:
        small, large = sorted((self.find(), other.find()), key=lambda found: len(found.spaces))
        if small is not large and small.spaces.isdisjoint(large.spaces):
            small.leader = large
            large.spaces |= small.spaces


class Axes:
    """The dimensions of each equation's space and of each variable, and a first order of loops."""

    def __init__(
        self, equations: Sequence[Equation], inputs: Sequence[Var], tuning: Tuning
    ) -> None:
        self.alignments: dict[Equation, list[Alignment]] = {}
        spaces: dict[Atom | Equation, list[_Class]] = {}
        for var in inputs:
            spaces[var] = [_Class(size, len(spaces)) for size in var.type.shape]
        arrays: dict[Atom, list[_Class]] = {var: spaces[var] for var in inputs}
        links, computed = [], set()
        picked: list[list[_Class]] = []
        for equation in equations:
            shape, self.alignments[equation] = space_of(equation)
            space = spaces[equation] = [_Class(size, len(spaces)) for size in shape]
            for atom, alignment in zip(equation.operands, self.alignments[equation], strict=False):
                if isinstance(atom, Var) and alignment:
                    links.append((arrays[atom], space, alignment))
            if equation.operands and (source := equation.operands[0]) in computed:
                picked.append([arrays[source][d] for d in _picked_at_run_time(equation)])
            for var in equation.results:
                arrays[var] = space[: var.type.ndim]
                computed.add(var)

        # Large arrays first, so that a clash costs a view of a small one.
        for array, space, alignment in sorted(links, key=lambda link: -_volume(link[0])):
            for member, place in zip(array, alignment, strict=True):
                if place is not None:
                    member.join(space[place])

        found = {key: [member.find() for member in space] for key, space in spaces.items()}
        looped = {m.find() for dims in picked if _choices(dims) > _MOST_CHOICES for m in dims}
        looped.update(found[eq][d] for eq in equations for d in _best_looped(eq, tuning))
        looped.update(_stacking(equations, self.alignments, found, arrays))
        unrolled = _choose_unrolled([found[equation] for equation in equations], looped, tuning)
        dimensions: dict[_Class, Dimension] = {}
        for space in found.values():
            for member in space:
                if member not in dimensions:
                    extent = member.extent
                    short = isinstance(extent, int) and (extent <= 1 or member in unrolled)
                    dimensions[member] = estimate(extent) if short else Axis(extent)
        self.of: dict[Atom | Equation, list[Dimension]] = {
            key: [dimensions[member.find()] for member in space]
            for key, space in (*spaces.items(), *arrays.items())
        }
        self.order = _first_order([self.of[var] for var in arrays], dimensions.values())


def _volume(space: Sequence[_Class]) -> int:
    return math.prod(estimate(member.extent) for member in space)


def _picked_at_run_time(equation: Equation) -> list[int]:
    """The dimensions of the first operand along which an equation reads at varying positions."""
    source, *others = equation.operands
    match equation.primitive:
        case primitives.gather:
            return list(equation.params["axes"])
        case primitives.window:
            return [d for d, start in enumerate(others) if isinstance(start, Var)]
        case primitives.reshape:
            shape = equation.params["shape"]
            return [
                d
                for old, new in reshape_groups(source.type.shape, shape)
                if len(old) > 1 and not all(_is_short(shape[d]) for d in new)
                for d in old
            ]
    return []


def _stacking(
    equations: Sequence[Equation],
    alignments: Mapping[Equation, list[Alignment]],
    spaces: Mapping[Atom | Equation, list[_Class]],
    arrays: Mapping[Atom, list[_Class]],
) -> set[_Class]:
    """Short dimensions between long ones whose positions share nothing, such as attention heads.

    Unrolled, they would only multiply the code, and the streams through memory.
    """
    # A scatter's space also spans its target, which is no loop around the work.
    dense = (x for x in equations if x.primitive not in (primitives.gather, primitives.scatter))
    largest = max((spaces[equation] for equation in dense), key=_volume, default=[])
    is_long = [not _is_short(member.extent) for member in largest]
    found = {
        member
        for d, member in enumerate(largest)
        if not is_long[d] and any(is_long[:d]) and _volume(largest[d + 1 :]) >= _SHORTEST_STACKED
    }
    for equation in equations if found else ():
        space, kept = spaces[equation], equation.results[0].type.ndim if equation.results else 0
        if _volume(space) * _MOST_CHOICES * 2 >= _volume(largest):
            found &= set(space)
        if _volume(space[:kept]) * _MOST_CHOICES * 2 >= _volume(largest):
            found -= set(space[kept:])
        for atom, alignment in zip(equation.operands, alignments[equation], strict=False):
            places = zip(arrays.get(atom, ()), alignment, strict=False)
            found -= {x.find() for x, at in places if at is None or x.find() is not space[at]}
        if equation.primitive in (primitives.concatenate, primitives.update_window):
            return set()
    return found


def _best_looped(equation: Equation, tuning: Tuning) -> Sequence[int]:
    if equation.primitive in (primitives.gather, primitives.scatter):
        return _moved_as_a_vector(equation, tuning)
    return _stack_of_matrices(equation) if equation.primitive is primitives.dot else []


def _stack_of_matrices(product: Equation) -> Sequence[int]:
    """Products of sizeable matrices share nothing, and each needs all the registers."""
    count = len(product.params["batch"][0])
    loops = sum(not _is_short(extent) for extent in space_of(product)[0][count:])
    return range(count) if loops >= 3 else []


def _moved_as_a_vector(equation: Equation, tuning: Tuning) -> list[int]:
    """The last dimension of many rows that are gathered or scattered, if it fills a vector."""
    source, indices = equation.operands[0].type, equation.operands[-1].type
    is_row = source.ndim - 1 not in equation.params["axes"]
    is_many = min(estimate(source.size), estimate(indices.size)) >= tuning.many_gathered_rows
    is_wide = estimate(source.shape[-1]) >= _SHORTEST_VECTOR_ROW
    return [equation.results[0].type.ndim - 1] if is_row and is_many and is_wide else []


def _is_short(extent: Size) -> bool:
    return isinstance(extent, int) and extent <= LONGEST_UNROLLED


def _choices(space: Sequence[_Class]) -> int:
    return _volume([member for member in space if _is_short(member.extent)])


def _choose_unrolled(
    spaces: Sequence[Sequence[_Class]], looped: set[_Class], tuning: Tuning
) -> set[_Class]:
    uses: dict[_Class, list[int]] = {}
    for number, space in enumerate(spaces):
        for member in space:
            if _is_short(member.extent) and member.extent not in (0, 1) and member not in looped:
                uses.setdefault(member, []).append(number)
    scalars = [1] * len(spaces)
    loops = [sum(member.extent != 1 for member in space) for space in spaces]
    unrolled, added = set(), 0
    for member in sorted(uses, key=lambda member: estimate(member.extent)):
        extent = estimate(member.extent)
        growth = sum(scalars[number] for number in uses[member]) * (extent - 1)
        fits = all(
            scalars[number] * extent <= _MOST_SCALARS[min(loops[number] - 1, 2)]
            for number in uses[member]
        )
        if fits and added + growth <= tuning.most_unrolled_scalars:
            unrolled.add(member)
            added += growth
            for number in uses[member]:
                scalars[number] *= extent
                loops[number] -= 1
    return unrolled


def _first_order(arrays: Sequence[Sequence[Dimension]], every: Iterable[Dimension]) -> list[Axis]:
    """Axes go outside those that they come before in most arrays, counting by size."""
    lead = {axis: 0.0 for axis in every if isinstance(axis, Axis)}
    presence = dict.fromkeys(lead, 1.0)
    for dimensions in arrays:
        axes = [axis for axis in dimensions if isinstance(axis, Axis)]
        volume = math.prod(float(axis.length) for axis in axes)
        for place, axis in enumerate(axes if len(axes) > 1 else ()):
            lead[axis] += volume * place / (len(axes) - 1)
            presence[axis] += volume
    return sorted(lead, key=lambda axis: (round(lead[axis] / presence[axis], 1), axis.length))
