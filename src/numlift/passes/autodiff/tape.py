"""The *tape*: the values from inside a loop that reverse mode saves for the backward pass.

Each saved variable, or *site*, has a stack of its own, which ``save`` pushes on and ``restore``
pops. Here those become windows of an ordinary array at a running offset. A copy of the loop, cut
down to whatever decides how often it saves, finds the array's size first; mostly that folds to a
constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from numlift._records import NamedTuple
from numlift.errors import InvalidProgramError, UnsupportedError
from numlift.ir import (
    ArrayType,
    Atom,
    Effect,
    Equation,
    Literal,
    Primitive,
    Program,
    Size,
    Symbol,
    Var,
)
from numlift.ir.program import nested_in
from numlift.ir.sizes import larger, product
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, index, section, set_section, stage, zeros
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import (
    emit_outputs,
    has_side_effect,
    inline,
    repeat,
    with_state,
)

TapeState = dict[Var, Values]
Visit = Callable[[Var, Values, Values], tuple[Values, Values]]


def _placeholder(*operands: Any, site: Var) -> NoReturn:
    raise InvalidProgramError("`save` and `restore` exist only while reverse mode is at work")


save = Primitive(
    "save", lambda x, site: [], _placeholder, multiple_results=True, effect=Effect.USES_MEMORY
)
restore = Primitive("restore", lambda site: site.type, _placeholder)


def sites_in(equations: Iterable[Equation]) -> list[Var]:
    """The variables saved or restored in these equations' nested programs."""
    nested = (inner for outer in equations for inner in nested_in(outer))
    return [inner.params["site"] for inner in nested if inner.primitive in (save, restore)]


class TapeSize(NamedTuple):
    """What a run of a loop or conditional will save, as found by a copy of it."""

    entries: dict[Var, Value]  # For each site.
    iterations: Value | None  # The iterations of a ``while`` loop.
    from_data: bool  # Whether it depends on more than sizes.
    inputs: Values  # The operands that it depends on.


class Tape:
    """The tape of one loop or conditional. A ``TapeState`` has each site's offset and buffer."""

    def __init__(self, equation: Equation) -> None:
        self.equation, self.sites = equation, sites_in([equation])
        self._entries: dict[Var, ArrayType] = {}  # The part of its buffer that one value takes.
        for site in self.sites:
            same_each_time = site.type.free_symbols <= equation.free_symbols
            shape = (1, *site.type.shape) if same_each_time else (site.type.size,)
            self._entries[site] = ArrayType(shape, site.type.dtype)

    def entry_bytes(self, site: Var) -> Size:
        entry = self._entries[site]
        return product(entry.shape[1:]) * entry.dtype.itemsize

    def bytes_of(self, entries: Mapping[Var, Size]) -> Size:
        return sum(count * self.entry_bytes(site) for site, count in entries.items())

    def most_entries(self, program: Program) -> dict[Var, Size] | None:
        """What one run of a nested program would save if it took every branch, if sizes tell."""
        entries: dict[Var, Size] = {}
        for equation in program.equations:
            if equation.primitive is save:
                site = equation.params["site"]
                entries[site] = self._entries[site].shape[0]
            elif sites_in([equation]):
                if (inner := self.most_entries_of(equation, program)) is None:
                    return None
                entries |= inner
        return entries

    def most_entries_of(self, equation: Equation, within: Program) -> dict[Var, Size] | None:
        """The same for a loop or conditional that is one of the equations of ``within``."""
        iterations = 1 if equation.primitive is p.cond else known_iterations(equation, within)
        entries: dict[Var, Size] = {}
        for program in equation.programs:
            if iterations is None or (each := self.most_entries(program)) is None:
                return None
            entries |= {site: iterations * count for site, count in each.items()}
        return entries

    def count(self, operands: Values) -> TapeSize:
        """Emit the counting copy. A ``while`` loop's last result counts its iterations."""
        counts_iterations = self.equation.primitive is p.while_loop

        def add(site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
            length: Size = self._entries[site].shape[0]
            return [], [state[0] + index(length)]

        def count(_: Values) -> Values:
            state = {site: [index(0)] for site in self.sites}
            results = run_equation(self.equation, operands, state, add)
            return [*(state[site][0] for site in self.sites), *results[-1:] * counts_iterations]

        everything, captured = stage(count, ())
        counting = eliminate_dead_code(everything, effects=())
        if any(map(has_side_effect, counting.equations)):
            raise UnsupportedError(
                "reverse mode cannot differentiate a loop whose length depends on a random draw "
                f"or a callback made inside it.\n  {self.equation.source}\n"
                "  Make the draws before the loop, or use nl.jacfwd."
            )
        used = {atom for equation in counting.equations for atom in equation.operands}
        inputs = [x for x, var in zip(captured, counting.inputs, strict=True) if var in used]
        from_data = any(map(_looks_at_data, counting.walk()))
        if from_data:
            # A loop may rely on a failed check to end it, or to keep a size within bounds.
            checked = eliminate_dead_code(everything, effects=[p.fail_if])
            counting = counting if any(map(has_side_effect, checked.equations)) else checked
        totals = inline(counting, captured)
        entries = dict(zip(self.sites, totals, strict=False))
        return TapeSize(entries, totals[-1] if counts_iterations else None, from_data, inputs)

    def allocate(self, entries: Mapping[Var, Value]) -> TapeState:
        """An empty tape with room for so many entries."""

        def buffer(site: Var) -> Value:
            entry = self._entries[site]
            return new_buffer(entries[site], ArrayType(entry.shape[1:], entry.dtype))

        return {site: [index(0), buffer(site)] for site in self.sites}

    def fill(self, operands: Values, count: TapeSize) -> tuple[Values, TapeState]:
        """Emit the equation, and give its results and the full tape."""
        state = self.allocate(count.entries)
        results = run_equation(self.equation, operands, state, self.push)
        if count.from_data:
            check_counts(state, count.entries)
        return results, state

    def empty(self, filled: TapeState, backward: Equation, operands: Values) -> Values:
        """Emit the equation of the backward pass that restores what this one saved."""

        def pop(site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
            offset = state[0] + index(-self._entries[site].shape[0])
            return [self._entry(site, filled[site][1], offset)], [offset]

        return run_equation(backward, operands, {site: s[:1] for site, s in filled.items()}, pop)

    def push(self, site: Var, operands: Values, state: Values) -> tuple[Values, Values]:
        (offset, buffer), shape = state, self._entries[site].shape
        buffer = set_section(buffer, 0, offset, p.reshape(operands[0], shape=shape))
        return [], [offset + index(shape[0]), buffer]

    def read_in_order(self, site: Var, buffer: Value, offset: Value) -> tuple[Values, Values]:
        """The entry at ``offset``, and the offset of the one that was pushed after it."""
        return [self._entry(site, buffer, offset)], [offset + index(self._entries[site].shape[0])]

    def _entry(self, site: Var, buffer: Value, offset: Value) -> Value:
        entry = section(buffer, 0, offset, self._entries[site].shape[0])
        return p.reshape(entry, shape=site.type.shape)


def new_buffer(rows: Value, row: ArrayType) -> Value:
    """Zeros. One spare row lets a window fit even if nothing is ever saved."""
    capacity = Symbol("saved", lower=1)
    p.define_size.bind(rows + 1, defines=capacity)
    return zeros(ArrayType((capacity.size, *row.shape), row.dtype))


def check_counts(state: TapeState, entries: Mapping[Var, Value]) -> None:
    for site, total in entries.items():
        p.fail_if.bind(state[site][0] > total, error=_miscounted)


def check_length(differs: Value) -> None:
    p.fail_if.bind(differs, error=_miscounted)


def known_iterations(loop: Equation, within: Program) -> Size | None:
    """The number of iterations, if it is a constant or a size."""
    count: Atom = loop.operands[0]
    if loop.primitive is not p.for_loop:
        return None
    if isinstance(count, Literal):
        return max(int(count.value), 0)
    sizes = (eq for eq in within.equations if eq.primitive is p.size_value and count in eq.results)
    return next((larger(equation.params["size"], 0) for equation in sizes), None)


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


def run_program(program: Program, arguments: Values, state: TapeState, visit: Visit) -> Values:
    """Emit ``program``, letting ``visit`` replace each ``save`` or ``restore``.

    ``visit`` also updates the site's ``state``. Equations of sites that have none there stay.
    """

    def emit(equation: Equation, operands: Values) -> Values:
        if equation.primitive not in (save, restore) or equation.params["site"] not in state:
            return run_equation(equation, operands, state, visit)
        site = equation.params["site"]
        results, state[site] = visit(site, operands, state[site])
        return results

    return emit_outputs(program, arguments, emit)


def run_equation(equation: Equation, operands: Values, state: TapeState, visit: Visit) -> Values:
    """The same for one equation."""
    sites = [site for site in sites_in([equation]) if site in state]
    if not sites:
        return repeat(equation, operands)

    def flat(nested: TapeState) -> Values:
        return [value for site in sites for value in nested[site]]

    def grouped(values: Values) -> TapeState:
        rest = iter(values)
        return {site: [next(rest) for _ in state[site]] for site in sites}

    def run(program: Program, arguments: Values, carried: Values) -> Values:
        inner = grouped(carried)
        return [*run_program(program, arguments, inner, visit), *flat(inner)]

    results, final = with_state(equation, operands, flat(state), run)
    state.update(grouped(final))
    return results
