"""Running a program for many lanes at once. A value that differs by lane has them first.

Lanes that take different paths run together under a mask. Where that could raise, repeat an effect
or copy a whole array for one element, they take turns in a loop instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import (
    ArrayType,
    Atom,
    Equation,
    Program,
    Rewriter,
    Size,
    Symbol,
    Var,
)
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.collective import NamedAxis, across, refuse_apart
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import (
    Values,
    branch,
    index,
    loop,
    row,
    set_row,
    spread,
    with_lanes,
    zeros,
)
from numlift.passes.dependence import Marked, dependents, diverges
from numlift.passes.idling import active_mask
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.overrides import override
from numlift.passes.structure import (
    CONTROL,
    branches,
    calls_host,
    inline,
    loop_parts,
    may_not_fit,
    never_raises,
    read,
    repeat,
    unused_results,
)

_LARGEST_MASKED_UPDATE = 64


def batch(
    program: Program,
    size: Size,
    arguments: Values,
    batched: Sequence[bool],
    share_effects: bool = False,
    axis: NamedAxis | None = None,
) -> tuple[Values, list[bool]]:
    """Emit ``program`` for ``size`` lanes; give its outputs, and which of them have lanes.

    Each lane calls the host for itself, unless the lanes are directions of one derivative and so
    ``share_effects``. They meet wherever they exchange values along their ``axis``.
    """
    program = simplify(program)
    own = {eq for eq in program.walk() if calls_host(eq) and not share_effects}
    meetings = {eq: found for eq in program.walk() if axis and (found := _exchange_in(eq, axis))}

    def differs(equation: Equation, marked: Marked) -> Iterable[Var | Symbol]:
        if equation in meetings:
            return ()
        if equation not in own and marked.isdisjoint((*equation.operands, *equation.free_symbols)):
            return ()
        return equation.results if equation.defines is None else (equation.defines,)

    marked = dependents(program, itertools.compress(program.inputs, batched), differs)
    for atom in program.outputs:
        if not marked.isdisjoint(atom.type.free_symbols):
            raise _ragged(program, atom, marked)
    lanes = _Lanes(size, marked, own, meetings, program)
    values = dict(zip(program.inputs, arguments, strict=True))
    groups = []
    for meets, run in itertools.groupby(program.equations, meetings.__contains__):
        stretch = list(run)
        groups += [([eq], False) for eq in stretch] if meets else _schedule(stretch, marked, own)
    _check_meetings(program, meetings, marked)
    last_use = {x: n for n, (group, _) in enumerate(groups) for eq in group for x in eq.operands}
    last_use |= dict.fromkeys(program.outputs, len(groups))
    for position, (group, in_turn) in enumerate(groups):
        if not in_turn and lanes.can_run_together(group[0]):
            used = group[0].operands
            values |= lanes.run(group, zip(used, read(values, used), strict=True))
        else:
            results = (var for equation in group for var in equation.results)
            wanted = [var for var in results if last_use.get(var, 0) > position]
            values.update(zip(wanted, lanes.take_turns(group, wanted, values), strict=True))
    return read(values, program.outputs), [atom in marked for atom in program.outputs]


def _exchange_in(equation: Equation, axis: NamedAxis) -> Equation | None:
    exchanges = (eq for eq in (equation, *nested_in(equation)) if eq.primitive is across)
    return next((eq for eq in exchanges if eq.params["axis"] is axis), None)


def _check_meetings(program: Program, meetings: dict[Equation, Equation], marked: Marked) -> None:
    """Lanes take turns for as long as they hold arrays of different sizes, and so cannot meet."""
    uneven: Marked = set()
    for equation in reversed(program.equations if meetings else ()):
        uneven |= marked & equation.free_symbols
        if equation.defines is not None:
            uneven.discard(equation.defines)
        if uneven and equation in meetings:
            _refuse_meeting(meetings[equation], "while they hold arrays of different sizes")


def _refuse_meeting(exchange: Equation, where: str) -> NoReturn:
    refuse_apart(exchange.params["axis"], where, exchange.source)


def _schedule(
    equations: Sequence[Equation], marked: Marked, own: set[Equation]
) -> list[tuple[list[Equation], bool]]:
    """Groups of equations, and whether the lanes must take turns at each.

    They do from the first to the last equation whose effect or size belongs to one lane. What is
    the same for every lane comes out ahead of that span.
    """
    private = [
        position
        for position, equation in enumerate(equations)
        if equation in own or not marked.isdisjoint((equation.defines, *equation.free_symbols))
    ]
    if not private:
        return [([equation], False) for equation in equations]
    ahead, span = list(equations[: private[0]]), list[Equation]()
    late = set(marked)  # A loop in the span may have results that are the same for every lane.
    for equation in equations[private[0] : private[-1] + 1]:
        uses = (*equation.operands, *equation.free_symbols, equation.defines)
        if equation in own or not late.isdisjoint(uses):
            span.append(equation)
            late.update(equation.results, [equation.defines] if equation.defines else ())
        else:
            ahead.append(equation)
    after = equations[private[-1] + 1 :]
    return [*(([eq], False) for eq in ahead), (span, True), *(([eq], False) for eq in after)]


def _ragged(program: Program, output: Atom, marked: Marked) -> UnsupportedError:
    culprits = marked & output.type.free_symbols
    source = next(eq.source for eq in program.equations if eq.defines in culprits)
    return UnsupportedError(
        "vmap cannot stack results whose size depends on the mapped data.\n"
        f"  {source}\n  Reduce the result, or keep its size fixed with np.where."
    )


@dataclass(frozen=True)
class _Lanes(Rewriter):
    """A value has lanes exactly if its variable is ``marked``. Some lane of ``mask`` is true."""

    size: Size
    marked: Marked
    own: set[Equation]  # These call the host, which each lane does for itself.
    meetings: dict[Equation, Equation]  # These are an exchange between the lanes, or hold one.
    program: Program
    mask: Value | None = None

    def can_run_together(self, equation: Equation, masked: bool = False) -> bool:
        if equation.primitive in CONTROL:
            masked = masked or diverges(equation, self.marked)
            nested = (inner for program in equation.programs for inner in program.equations)
            return all(self.can_run_together(inner, masked) for inner in nested)
        if equation.defines is not None:
            return equation.defines not in self.marked
        if not masked or equation.primitive is p.fail_if:
            return True
        if equation.primitive is override:  # Its rule will run without the mask.
            return _rule_never_raises(equation)
        if equation.primitive in (p.update_window, p.scatter):
            size = equation.results[0].type.size
            return isinstance(size, int) and size <= _LARGEST_MASKED_UPDATE
        return never_raises(equation.primitive, equation.operands)

    def take_turns(
        self, equations: Sequence[Equation], wanted: Sequence[Var], values: Mapping[Any, Value]
    ) -> Values:
        """Run ``equations`` for one lane after another, and return the ``wanted`` results."""
        for equation in filter(self.meetings.__contains__, equations):
            _refuse_meeting(self.meetings[equation], "in a branch or loop where their paths part")
        used = (atom for equation in equations for atom in equation.operands)
        inputs = tuple(dict.fromkeys(a for a in used if isinstance(a, Var) and a in values))
        program = Program(inputs, tuple(equations), tuple(wanted))

        def one_lane(lane: Values, stacked: Values) -> Values:
            own = [row(values[v], lane[0]) if v in self.marked else values[v] for v in inputs]
            return [
                set_row(stack, lane[0], output) if var in self.marked else output
                for var, stack, output in zip(wanted, stacked, inline(program, own), strict=True)
            ]

        initial = [zeros(self._type(var)) for var in wanted]
        return initial if self.size == 0 else loop([index(self.size)], initial, one_lane)

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive, params = equation.primitive, equation.params
        batched = [atom in self.marked for atom in equation.operands]
        if primitive is p.fail_if and self.mask is not None:
            failed, *details = with_lanes(self.size, batched, operands)
            failed = failed & spread(self.mask, failed.shape, [0])
            return p.fail_if.bind(failed, *details, **params)
        if primitive in CONTROL and (any(batched) or self.mask is not None):
            return (self._cond if primitive is p.cond else self._loop)(equation, operands)
        if equation not in self.own:
            if equation in self.meetings:
                (stacked,), combine = (
                    with_lanes(self.size, batched[:1], operands[:1]),
                    params["combine"],
                )
                return [p.reduce(stacked, combine=combine, axes=(0,)) if combine else stacked]
            if not any(batched):
                return repeat(equation, operands)
            rule = primitive.batch_rule
            found = rule(self.size, batched, *operands, **params) if rule else NotImplemented
            if found is not NotImplemented:
                return list(found) if primitive.multiple_results else [found]
        values = dict(zip(equation.operands, operands, strict=True))
        return self.take_turns([equation], equation.results, values)

    def _type(self, var: Var) -> ArrayType:
        lanes = (self.size,) if var in self.marked else ()
        return ArrayType((*lanes, *var.type.shape), var.type.dtype)

    def _passed(self, values: Values, sources: Iterable[Atom], targets: Iterable[Var]) -> Values:
        """The values of ``sources``, given lanes wherever ``targets`` have them."""
        pairs = zip(sources, targets, strict=True)
        ready = [source in self.marked or target not in self.marked for source, target in pairs]
        return with_lanes(self.size, ready, values)

    def _run(self, program: Program, arguments: Values, results: Sequence[Var]) -> Values:
        return self._passed(self.inline(program, arguments), program.outputs, results)

    def _among(self, condition: Value) -> Value:
        return condition if self.mask is None else condition & self.mask

    def _only(self, mask: Value) -> _Lanes:
        return replace(self, mask=mask)

    def _cond(self, equation: Equation, operands: Values) -> Values:
        (condition, *arguments), results = operands, equation.results
        if_true, if_false = branches(equation)
        if not diverges(equation, self.marked):
            return branch(
                condition,
                lambda: self._run(if_true, arguments, results),
                lambda: self._run(if_false, arguments, results),
            )

        def side(program: Program, mask: Value) -> Values:
            def run() -> Values:
                return self._only(mask)._run(program, arguments, results)

            if all(map(_needs_no_active_lane, program.equations)):
                return run()
            return branch(anywhere(mask), run, lambda: [zeros(self._type(var)) for var in results])

        sides = side(if_true, self._among(condition)), side(if_false, self._among(~condition))
        return _choose(condition, *sides)

    def _loop(self, equation: Equation, operands: Values) -> Values:
        body = equation.params["body"]
        count, initial, fixed = loop_parts(equation, operands)
        slots = loop_parts(equation, body.inputs)[1]
        initial = self._passed(initial, loop_parts(equation, equation.operands)[1], slots)
        if not diverges(equation, self.marked):
            return loop(count, initial, lambda i, xs: self._run(body, [*i, *xs, *fixed], slots))

        own = [var in self.marked for var in slots]
        if not count and (place := self._mask_to_join(equation)) is not None and own[place]:

            def joined(_: Values, carried: Values) -> Values:
                after = self._run(body, [initial[0], *carried[1:], *fixed], slots)
                return [anywhere(after[place]), *after[1:]]

            initial[place] &= spread(initial[0], initial[place].shape, [0])
            finals = loop([], [anywhere(initial[place]), *initial[1:]], joined)
            return with_lanes(self.size, [False, *own[1:]], finals)

        # What the active lanes agree on, such as a counter, is carried once more without lanes.
        shared = [j for j, has_lanes in enumerate(own) if not has_lanes]
        initial = [*with_lanes(self.size, own, initial), *(initial[j] for j in shared)]

        def advance(active: Value, counter: Values, carried: Values) -> Values:
            common = dict(zip(shared, carried[len(own) :], strict=True))
            before = [common.get(j, x) for j, x in enumerate(carried[: len(own)])]
            after = self._only(active)._run(body, [*counter, *before, *fixed], slots)
            kept = _choose(active, with_lanes(self.size, own, after), carried[: len(own)])
            return [*kept, *(after[j] for j in shared)]

        if count:
            trips = count[0] if self.mask is None else p.select(self.mask, count[0], 0 * count[0])
            longest = p.reduce(trips, combine=np.maximum, axes=(0,))
            return loop([longest], initial, lambda i, xs: advance(i[0] < trips, i, xs))[: len(own)]

        def step(_: Values, carried: Values) -> Values:
            after = advance(carried[1], [], carried[1:])
            return [anywhere(after[0]), *after]

        active = self._among(initial[0])
        return loop([], [anywhere(active), active, *initial[1:]], step)[1 : 1 + len(own)]

    def _mask_to_join(self, equation: Equation) -> int | None:
        """A loop from an inner ``vmap`` has a mask of its own, which can serve these lanes too."""
        unused = unused_results(self.program)
        matters = [var not in unused for var in equation.results]
        place = active_mask(equation, matters) if self.mask is None else None
        return None if place is None or matters[place] else place


def _rule_never_raises(marker: Equation) -> bool:
    programs = marker.params["rule"].programs.values()
    return all(
        _rule_never_raises(eq)
        if eq.primitive is override
        else never_raises(eq.primitive, eq.operands)
        for program in programs
        for eq in program.equations
    )


def _needs_no_active_lane(equation: Equation) -> bool:
    """A loop, a size or a window of a run-time size may rely on its branch's condition."""
    sized = may_not_fit(equation.primitive, equation.operands, equation.params)
    return not (equation.primitive in CONTROL or equation.defines or sized)


def _choose(mask: Value, chosen: Values, others: Values) -> Values:
    pairs: Any = zip(chosen, others, strict=True)
    return [p.select(spread(mask, a.shape, [0]), a, b) for a, b in pairs]
