"""Lowers the markers on a program's writes to the caller's memory, in one of two ways.

``in_place`` has the engine store into that memory, in program order. ``deferred`` keeps the program
pure, and has it output what is to be stored. Until that has ended nothing is written, so it can be
abandoned and its loops can be reordered.

Each takes a captured program, whose last outputs are the final values of the ``written`` inputs.
A marker's ``ref`` is the position of its input, or is negative for a scratch cell.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import ArrayType, Atom, Equation, Literal, Program, Var
from numlift.ir.program import nested_in
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.indexing import scatter_key, window_key
from numlift.ops.primitives.memory import MARKERS, WRITES, load, write_window
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import (
    CONTROL,
    emit_outputs,
    repeat,
    with_state,
)

# More stores to one array than this are cheaper as one masked copy, unless they are small.
_MOST_DEFERRED_SINGLY = 4
_UNUSED = Literal(np.False_)

# For each ``ref``, the atoms that equal what its memory holds.
Versions: TypeAlias = dict[int, set[Atom]]


def markers_in(equation: Equation) -> Iterator[Equation]:
    inside = (equation, *nested_in(equation)) if equation.has_effect else ()
    return (each for each in inside if each.primitive in MARKERS)


def cells_of(program: Program) -> dict[int, ArrayType]:
    """The type of each scratch cell that it writes, by ``ref``."""
    writes = (each for each in program.walk() if each.primitive in WRITES)
    return {x.params["ref"]: x.operands[1].type for x in writes if x.params["ref"] < 0}


class ArrayWrite(NamedTuple):
    """What a write does besides its operands. Calling it makes the write, in NumPy."""

    ref: int
    steps: tuple[int, ...] | None = None  # For a window. The next two are for a scatter.
    axes: tuple[int, ...] = ()
    combine: np.ufunc | None = None
    rank: int = 0

    @staticmethod
    def of(write: Equation, operands: Values) -> tuple[ArrayWrite, Values]:
        """Also the operands for calling it: the shape, the update, the mask and the positions."""
        params, (_, update, where, *positions) = write.params, operands
        fields = {name: params[name] for name in ArrayWrite._fields if name in params}
        where = filled((), True, bool) if uniform(where) else where
        sizes = list(map(p.shorthand.index, params["shape"]))
        return ArrayWrite(**fields, rank=len(sizes)), [*sizes, update, where, *positions]

    def __call__(self, memory: Any, *operands: Any) -> None:
        memory = memory.reshape(operands[: self.rank], copy=False)
        update, where, *positions = operands[self.rank :]
        if self.steps is not None:
            window = memory[window_key(memory, positions, np.shape(update), self.steps)]
            np.copyto(window, update, where=where if np.ndim(where) else bool(where))
            return
        if np.ndim(where) or not where:
            update, *positions = (np.asarray(x)[where] for x in (update, *positions))
        # Contiguous operands make NumPy assign in C order.
        update, *positions = (np.asarray(x, order="C") for x in (update, *positions))
        view, key = scatter_key(memory, positions, self.axes, 0)
        if self.combine is None:
            view[key] = update
        else:
            with np.errstate(all="ignore"):
                self.combine.at(view, key, update)


def deferred(
    program: Program, written: Sequence[int]
) -> tuple[Program, list[tuple[ArrayWrite, slice]]]:
    """The pure program, and each store to make afterwards, with the outputs that it takes."""
    count = len(program.outputs) - len(written)
    program = _without_dead_stores(program, lambda equation: True)
    masked = [ref for ref in written if not _is_sparse(program, ref)]
    stores: list[tuple[ArrayWrite, Values]] = []

    def run(nested: Program, arguments: Values, masks: Values) -> Values:
        masks = list(masks)

        def each(equation: Equation, operands: Values) -> Values:
            if equation.primitive in MARKERS:
                if (ref := equation.params["ref"]) >= 0 and equation.primitive in WRITES:
                    if ref in masked:
                        masks[masked.index(ref)] = _marked(
                            masks[masked.index(ref)], equation, operands
                        )
                    else:
                        stores.append(ArrayWrite.of(equation, operands))
                return operands[:1]
            if equation.primitive not in CONTROL or not any(markers_in(equation)):
                return repeat(equation, operands)
            results, masks[:] = with_state(equation, operands, masks, run)
            return results

        return [*emit_outputs(nested, arguments, each), *masks]

    def outermost(inputs: Values) -> Values:
        outputs = run(program, inputs, [filled(inputs[k].shape, False, bool) for k in masked])
        finals = dict(zip(written, outputs[count:], strict=False))
        for ref, mask in zip(masked, outputs[len(program.outputs) :], strict=True):
            is_whole = any(_is_whole(x, ref) for x in program.equations)
            operands = [finals[ref], filled((), True, bool) if is_whole else mask]
            sizes = list(map(p.shorthand.index, mask.shape))
            store = ArrayWrite(ref, (1,) * mask.ndim, rank=mask.ndim)
            stores.append((store, [*sizes, *operands, *(p.shorthand.index(0) for _ in sizes)]))
        return [*outputs[:count], *(x for _, operands in stores for x in operands)]

    lowered, places = stage(outermost, program.input_types)[0], []
    for store, operands in stores:
        places.append((store, slice(count, count := count + len(operands))))
    return lowered, places


def _is_sparse(program: Program, ref: int) -> bool:
    """Whether the stores to an array can be listed, and are few or small."""
    found = [(x, y) for x in program.equations for y in markers_in(x) if y.params["ref"] == ref]
    writes = [inner for outer, inner in found if inner.primitive in WRITES]
    if any(outer is not inner for outer, inner in found if inner.primitive in WRITES):
        return False
    elements = sum(write.operands[1].type.size for write in writes)
    is_small = not proves_at_least(1024 * len(writes) + elements, program.inputs[ref].type.size)
    return len(writes) <= _MOST_DEFERRED_SINGLY or is_small


def _is_unmasked(write: Equation) -> bool:
    return write.primitive is write_window and bool(uniform(Value(write.operands[2])))


def _is_whole(equation: Equation, ref: int) -> bool:
    if not _is_unmasked(equation) or equation.params["ref"] != ref:
        return False
    return bool(equation.operands[1].type.size == equation.operands[0].type.size)


def _marked(mask: Value, write: Equation, operands: Values) -> Value:
    """``mask``, with true for each element that the write stores."""
    params, (_, _, where, *positions) = write.params, operands
    shape, combine = mask.shape, None if uniform(where) else np.logical_or
    mask = mask if shape == params["shape"] else p.reshape(mask, shape=params["shape"])
    if write.primitive is write_window:
        mask = p.update_window(mask, where, *positions, steps=params["steps"], combine=combine)
    else:
        mask = p.scatter(mask, where, *positions, axes=params["axes"], batch=0, combine=combine)
    return mask if shape == mask.shape else p.reshape(mask, shape=shape)


def _without_dead_stores(program: Program, is_blind: Callable[[Equation], bool]) -> Program:
    """Drop a store that a later one covers, if each effect between the two ``is_blind`` to it."""
    covered: set[Any] = set()
    dropped: dict[Atom, Atom] = {}
    for equation in reversed(program.equations):
        if equation.primitive is write_window:
            ref, (version, update, _, *starts) = equation.params["ref"], equation.operands
            at = (x.value.item() if isinstance(x, Literal) else x for x in starts)
            window = (*equation.params.values(), update.type, *at)
            if window in covered or ref in covered:
                dropped[equation.results[0]] = version
                continue
        if equation.has_effect and not is_blind(equation):
            covered.clear()
        if _is_unmasked(equation):
            covered.add(ref if _is_whole(equation, ref) else window)
    if not dropped:
        return program

    def read(atom: Atom) -> Atom:
        return read(dropped[atom]) if atom in dropped else atom

    kept = (x for x in program.equations if not (x.results and x.results[0] in dropped))
    equations = (replace(x, operands=tuple(map(read, x.operands))) for x in kept)
    return Program(program.inputs, tuple(equations), tuple(map(read, program.outputs)))


def in_place(program: Program, written: Sequence[int]) -> Program:
    """A program that reads the marked arrays by ``load``, and no longer computes their versions.

    It takes the cells after its inputs, in the order of ``cells_of``.
    """
    cells = cells_of(program)
    numbers = {ref: number for number, ref in enumerate(cells, len(program.inputs))}
    outputs = program.outputs[: len(program.outputs) - len(written)]
    inputs = (*program.inputs, *map(Var, cells.values()))
    current: Versions = {ref: {var} for ref, var in enumerate(program.inputs)}
    return eliminate_dead_code(
        _loading(Program(inputs, program.equations, outputs), current, numbers)
    )


def _load(var: Var, ref: int) -> Equation:
    return Equation(
        load, (), (var,), {"ref": ref, "shape": var.type.shape, "dtype": var.type.dtype}
    )


def _loading(program: Program, current: Versions, numbers: Mapping[int, int]) -> Program:
    """``current`` is as the program begins, and is updated to its end."""
    program, equations = _without_dead_stores(program, lambda _: False), []
    for equation in program.equations:
        if equation.primitive in MARKERS:
            ref, (version,) = equation.params["ref"], equation.results
            operands, results = (_UNUSED, *equation.operands[1:]), (Var(_UNUSED.type),)
            params = {**equation.params, "ref": numbers.get(ref, ref)}
            equations.append(replace(equation, operands=operands, results=results, params=params))
            if ref >= 0:
                current[ref] = {version}
                equations.append(_load(version, ref))
        elif equation.primitive in CONTROL and any(markers_in(equation)):
            equations += _control_loading(equation, current, numbers)
        else:
            equations.append(equation)
    return Program(program.inputs, tuple(equations), program.outputs)


def _control_loading(
    equation: Equation, current: Versions, numbers: Mapping[int, int]
) -> list[Equation]:
    """A loop or a conditional that loads the versions that it took or gave, and those loads."""
    refs = {each.params["ref"] for each in markers_in(equation)} - numbers.keys()
    is_loop, first = equation.primitive is not p.cond, int(equation.primitive is p.for_loop)
    operands = (
        equation.operands[first:][: len(equation.results)] if is_loop else equation.operands[1:]
    )
    taken = {j: k for j, x in enumerate(operands) for k in refs if x in current[k]}
    while True:
        done = {
            name: _body_loading(body, {first + j: k for j, k in taken.items()}, refs, numbers)
            for name, body in equation.params.items()
        }
        given = set.intersection(*(given for _, given in done.values()))
        if not is_loop or given.issuperset(taken.items()):
            break
        taken = dict(given.intersection(taken.items()))  # A copy goes stale in the next iteration.
    results, loads = list(equation.results), []
    current.update((ref, set()) for ref in refs)
    for j, ref in sorted(taken.items() if is_loop else given):
        current[ref].add(results[j])
        loads.append(_load(results[j], ref))
        results[j] = Var(results[j].type)
    bodies = {name: body for name, (body, _) in done.items()}
    return [replace(equation, results=tuple(results), params=bodies), *loads]


def _body_loading(
    body: Program, taken: dict[int, int], refs: set[int], numbers: Mapping[int, int]
) -> tuple[Program, set[tuple[int, int]]]:
    """``taken`` has the ``ref`` of some inputs, by position. Also gives that of some outputs."""
    current: Versions = {k: {body.inputs[j] for j in taken if taken[j] == k} for k in refs}
    body = _loading(body, current, numbers)
    inputs = tuple(Var(var.type) if j in taken else var for j, var in enumerate(body.inputs))
    loads = (_load(body.inputs[j], ref) for j, ref in taken.items())
    given = {(j, ref) for j, x in enumerate(body.outputs) for ref in refs if x in current[ref]}
    return Program(inputs, (*loads, *body.equations), body.outputs), given
