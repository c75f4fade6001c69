"""Keeping values from inside loops for the backward pass, in ordinary arrays.

Each saved variable has a stack of its own, which ``save`` pushes on and ``restore`` pops. Here
those become windows of a buffer at a running offset. A copy of the loop, cut down to whatever
decides how often it saves, finds the buffer's size first; mostly that folds to a constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from numlift.errors import InvalidProgramError, UnsupportedError
from numlift.ir import ArrayType, Equation, Program, Size, Symbol, Var
from numlift.ir.program import nested_in
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, index, section, set_section, stage, zeros
from numlift.ops.value import Value
from numlift.transforms.optimisation.dead_code import eliminate_dead_code
from numlift.transforms.structure import (
    calls_host,
    emit_outputs,
    inline,
    repeat,
    with_state,
)

State = dict[Var, Values]
Visit = Callable[[Var, Values, Values], tuple[Values, Values]]


def _placeholder(*operands: Any, site: Var) -> NoReturn:
    raise InvalidProgramError("`save` and `restore` exist only while reverse mode is at work")


save = p.Operation("save", lambda x, site: [], _placeholder, multiple_results=True, has_effect=True)
restore = p.Operation("restore", lambda site: site.type, _placeholder)


def sites_in(equations: Iterable[Equation]) -> list[Var]:
    """The variables saved or restored in these equations' nested programs."""
    nested = (inner for outer in equations for inner in nested_in(outer))
    return [inner.params["site"] for inner in nested if inner.primitive in (save, restore)]


class Stacks:
    """The buffers that a forward program fills and a backward program empties."""

    def __init__(self) -> None:
        self._filled: State = {}
        self._entries: dict[Var, ArrayType] = {}  # The part of its buffer that one value takes.

    def run_forward(self, program: Program, arguments: Values) -> Values:
        return emit_outputs(program, arguments, self._fill)

    def run_backward(self, program: Program, arguments: Values) -> Values:
        def pop(site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
            length = self._entries[site].shape[0]
            offset = state[0] + index(-length)
            entry = section(self._filled[site][1], 0, offset, length)
            return [p.reshape(entry, shape=site.type.shape)], [offset]

        return _run(program, arguments, {site: s[:1] for site, s in self._filled.items()}, pop)

    def _fill(self, equation: Equation, operands: Values) -> Values:
        if not (sites := sites_in([equation])):
            return repeat(equation, operands)
        for site in sites:
            same_each_time = site.type.free_symbols <= equation.free_symbols
            shape = (1, *site.type.shape) if same_each_time else (site.type.size,)
            self._entries[site] = ArrayType(shape, site.type.dtype)
        totals, from_data = self._count(equation, operands, sites)
        state = {
            site: [index(0), self._allocate(site, total)]
            for site, total in zip(sites, totals, strict=True)
        }
        results = _run_equation(equation, operands, state, self._push)
        self._filled.update(state)
        if from_data:
            for site, total in zip(sites, totals, strict=True):
                p.fail_if.bind(state[site][0] > total, error=_miscounted)
        return results

    def _allocate(self, site: Var, total: Value) -> Value:
        # One spare entry lets a window fit even if nothing is ever saved.
        capacity = Symbol("saved", lower=1)
        p.define_size.bind(total + 1, defines=capacity)
        entry = self._entries[site]
        return zeros(ArrayType((capacity.size, *entry.shape[1:]), entry.dtype))

    def _push(self, site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
        (offset, buffer), shape = state, self._entries[site].shape
        buffer = set_section(buffer, 0, offset, p.reshape(operands[0], shape=shape))
        return [], [offset + index(shape[0]), buffer]

    def _count(self, equation: Equation, operands: Values, sites: list[Var]) -> tuple[Values, bool]:
        """How much each stack will hold, and whether that depends on more than sizes."""

        def add(site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
            length: Size = self._entries[site].shape[0]
            return [], [state[0] + index(length)]

        def count(_: Values) -> Values:
            state = {site: [index(0)] for site in sites}
            _run_equation(equation, operands, state, add)
            return [state[site][0] for site in sites]

        everything, captured = stage(count, ())
        counting = eliminate_dead_code(everything, effects=())
        if any(map(calls_host, counting.equations)):
            raise UnsupportedError(
                "reverse mode cannot differentiate a loop whose length depends on a random draw "
                f"or a callback made inside it.\n  {equation.source}\n"
                "  Make the draws before the loop, or use nl.jacfwd."
            )
        from_data = any(map(_looks_at_data, counting.walk()))
        if from_data:
            # A loop may rely on a failed check to end it, or to keep a size within bounds.
            checked = eliminate_dead_code(everything, effects=[p.fail_if])
            counting = counting if any(map(calls_host, checked.equations)) else checked
        return inline(counting, captured), from_data


def _looks_at_data(equation: Equation) -> bool:
    return equation.primitive is p.while_loop or any(
        atom.type.ndim or not np.isdtype(atom.type.dtype, ("integral", "bool"))
        for atom in equation.operands
    )


def _miscounted() -> Exception:
    return FloatingPointError(
        "a loop's length turns on a rounding error, so reverse mode could not repeat it.\n"
        "  Loosen the loop's tolerance, or use nl.jacfwd."
    )


def _run(program: Program, arguments: Values, state: State, visit: Visit) -> Values:
    """Emit ``program``, letting ``visit`` replace each use of a stack and update its state."""

    def emit(equation: Equation, operands: Values) -> Values:
        if equation.primitive not in (save, restore):
            return _run_equation(equation, operands, state, visit)
        site = equation.params["site"]
        results, state[site] = visit(site, operands, state[site])
        return results

    return emit_outputs(program, arguments, emit)


def _run_equation(equation: Equation, operands: Values, state: State, visit: Visit) -> Values:
    sites = sites_in([equation])
    if not sites:
        return repeat(equation, operands)

    def flat(nested: State) -> Values:
        return [value for site in sites for value in nested[site]]

    def grouped(values: Values) -> State:
        rest = iter(values)
        return {site: [next(rest) for _ in state[site]] for site in sites}

    def run(program: Program, arguments: Values, carried: Values) -> Values:
        inner = grouped(carried)
        return [*_run(program, arguments, inner, visit), *flat(inner)]

    results, final = with_state(equation, operands, flat(state), run)
    state.update(grouped(final))
    return results
