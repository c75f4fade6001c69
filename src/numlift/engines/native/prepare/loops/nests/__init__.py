"""Turns a nest of ``for`` loops around sums into operations on whole arrays.

Each equation is done for all iterations before the next is done for any, if ``dependences`` proves
that no value changes by that. A sum that the loops themselves take stays in its order.
"""

from __future__ import annotations

import contextlib

import numpy as np

from numlift.engines.native.emit import maths
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.costs import iteration_cost, iterations
from numlift.engines.native.prepare.loops.nests.distribution import distribute
from numlift.engines.native.prepare.loops.nests.space import UnsuitableNestError
from numlift.ir import Atom, Equation, Program, Size, Symbol
from numlift.ops import primitives as p
from numlift.ops.primitives.memory import load, write_window
from numlift.ops.primitives.shorthand import Values
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import (
    LOOPS,
    function_of,
    has_side_effect,
    inline,
    is_elementwise,
    loop_parts,
    never_raises,
    restaged,
)

_WRITES = (p.update_window, write_window)
_FOLLOWED = frozenset(
    {p.for_loop, p.define_size, p.size_value, p.window, load, *_WRITES}
    | {p.broadcast, p.transpose, p.reshape, p.reduce, p.dot}
)
_MOST_EQUATIONS = 400


def vectorise_nests(program: Program, may_retry: bool, tuning: Tuning) -> Program:
    """``program``, with array operations for the outermost loops that suit them."""
    found: dict[Equation, Program] = {}
    may_retry = may_retry and not any(map(has_side_effect, program.equations))
    _search(program, {}, may_retry, tuning, found)

    def emit(equation: Equation, operands: Values) -> Values | None:
        return inline(found[equation], operands) if equation in found else None

    return simplify(restaged(program, emit)) if found else program


def _search(
    program: Program,
    sizes: dict[Atom, Size],
    may_retry: bool,
    tuning: Tuning,
    found: dict[Equation, Program],
) -> None:
    """Add to ``found`` each loop's replacement, and to ``sizes`` the integers that are sizes."""
    for equation in program.equations:
        if equation.primitive is p.size_value:
            sizes[equation.results[0]] = equation.params["size"]
        elif equation.defines is not None:
            sizes.setdefault(equation.operands[0], equation.defines.size)
        elif equation.primitive is p.for_loop and _may_suit(program, equation, tuning):
            with contextlib.suppress(UnsuitableNestError):
                found[equation] = distribute(equation, sizes, may_retry)
                continue
        if equation.primitive in LOOPS:
            pairs = list(zip(equation.operands, equation.params["body"].inputs, strict=True))
            known = {var: sizes[x] for x, var in loop_parts(equation, pairs)[2] if x in sizes}
            _search(equation.params["body"], known, may_retry, tuning, found)
        elif equation.primitive is p.cond:
            for branch in equation.programs:
                _search(branch, {}, may_retry, tuning, found)


def _may_suit(program: Program, loop: Equation, tuning: Tuning) -> bool:
    """A quick test, which spares most loops the attempt."""
    inside = [loop]
    for equation in loop.params["body"].walk():
        inside.append(equation)
        if len(inside) > _MOST_EQUATIONS or not _is_followed(equation):
            return False
    cost = iterations(program, loop) * iteration_cost(loop) if _has_sum(inside) else -1
    return cost >= tuning.worth_vectorising_nest


def _is_followed(equation: Equation) -> bool:
    primitive = equation.primitive
    if isinstance(primitive, p.Ufunc):  # One without vector code would store all its operands.
        name, dtypes = p.ufunc_name(primitive.function), [x.type.dtype for x in equation.operands]
        return never_raises(primitive, equation.operands) and maths.supports(name, dtypes)
    return is_elementwise(primitive) or primitive in _FOLLOWED


def _has_sum(nest: list[Equation]) -> bool:
    """Whether it has a sum with two more axes around it, or a reduction of a fixed length."""
    makers: dict[Atom, Equation] = {var: x for x in nest for var in x.results}
    loops, counters = [x for x in nest if x.primitive is p.for_loop], {x.defines for x in nest}
    for x in (x for x in nest if x.primitive in (p.reduce, p.dot)):
        if len(loops) + x.results[0].type.ndim > 1 or counters.isdisjoint(x.free_symbols):
            return True

    def source(atom: Atom) -> Atom:
        is_reshaped = atom in makers and makers[atom].primitive is p.reshape
        return source(makers[atom].operands[0]) if is_reshaped else atom

    def addends(atom: Atom) -> list[Atom]:
        made = makers.get(source(atom))
        if made is None or function_of(made) not in (np.add, np.subtract):
            return []
        return list(map(source, made.operands)) if len(loops) + source(atom).type.ndim > 2 else []

    def adds_in_place(write: Equation, counter: Symbol) -> bool:
        starts = write.operands[-write.operands[1].type.ndim :]
        if any(counter in makers[x].free_symbols for x in starts if x in makers):
            return False
        reads = (makers[x] for x in addends(write.operands[1]) if x in makers)
        return any(read.primitive is p.window for read in reads)

    for body in (loop.params["body"] for loop in loops):
        if any(x in addends(y) for x, y in zip(body.inputs[1:], body.outputs, strict=False)):
            return True
        writes = [x for x in body.walk() if x.primitive in _WRITES]
        for counter in filter(None, (x.defines for x in body.equations)):
            if any(adds_in_place(write, counter) for write in writes):
                return True
    return False
