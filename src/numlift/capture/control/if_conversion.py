"""Running both sides of a cheap branch, which beats a jump that the processor mispredicts."""

from __future__ import annotations

from collections.abc import Sequence

from numlift.ir import Atom, Equation, Literal, Program, Var, prune
from numlift.ir.rewriter import Inliner
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.ufuncs import select

Body = tuple[Program, list[Var]]  # With the enclosing variables that it takes.

_MOST_OPERATIONS = 10
_FREE = (primitives.size_value, primitives.window, primitives.reshape)
_DEAREST = 9  # Instructions: a division. No ufunc this cheap can fail.


def if_convert(test: Value, if_true: Body, if_false: Body) -> list[Value] | None:
    """The results as selects, if both sides are cheap and cannot fail.

    Where each side stores one element of an array, the store comes after the select.
    """
    bodies = (if_true, if_false)
    stores = [_shared_store(bodies, position) for position in range(len(if_true[0].outputs))]
    programs = [_without_stores(program, stores) for program, _ in bodies]
    if not all(map(_is_cheap, programs)):
        return None
    sides = [
        Inliner(program, [var.type.shape for var in captured]).inline(program, map(Value, captured))
        for program, (_, captured) in zip(programs, bodies, strict=True)
    ]
    pairs = zip(*sides, strict=True)
    chosen = (a if _is_same(a.atom, b.atom) else select(test, a, b) for a, b in pairs)
    results = []
    for array in stores:
        results.append(next(chosen))
        if array is not None:
            starts = [next(chosen) for _ in array.type.shape]
            results[-1] = primitives.update_window(
                Value(array), results[-1], *starts, steps=(1,) * len(starts), combine=None
            )
    return results


def _store(program: Program, position: int) -> Equation | None:
    for equation in program.equations:
        is_store = equation.primitive is primitives.update_window
        if is_store and equation.results[0] is program.outputs[position]:
            is_element = equation.operands[1].type.size == 1 and not equation.params["combine"]
            return equation if is_element else None
    return None


def _shared_store(bodies: Sequence[Body], position: int) -> Var | None:
    """The enclosing array of which both sides replace one element to make this result."""
    arrays = set()
    for program, captured in bodies:
        store = _store(program, position)
        outer: dict[Atom, Var] = dict(zip(program.inputs, captured, strict=True))
        arrays.add(outer.get(store.operands[0]) if store else None)
    return arrays.pop() if len(arrays) == 1 else None


def _without_stores(program: Program, stores: Sequence[Var | None]) -> Program:
    outputs: list[Atom] = []
    for position, array in enumerate(stores):
        store = array and _store(program, position)
        outputs += store.operands[1:] if store else [program.outputs[position]]
    return prune(Program(program.inputs, program.equations, tuple(outputs)))


def _is_cheap(program: Program) -> bool:
    work = [equation for equation in program.equations if equation.primitive not in _FREE]
    results = [var for equation in program.equations for var in equation.results]
    return (
        len(work) <= _MOST_OPERATIONS
        and all(map(_is_cheap_operation, work))
        and all(atom.type.size == 1 for atom in (*results, *program.outputs))
    )


def _is_cheap_operation(equation: Equation) -> bool:
    if isinstance(equation.primitive, primitives.Ufunc):
        return equation.cost <= _DEAREST
    return equation.primitive in (primitives.select, primitives.convert)


def _is_same(a: Atom, b: Atom) -> bool:
    if isinstance(a, Literal) and isinstance(b, Literal):
        return a.value.tobytes() == b.value.tobytes()
    return a is b
