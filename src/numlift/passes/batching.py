"""Batching, the pass behind ``vmap``: emits a program for a whole batch of inputs at once.

A value that differs between batch elements gets a leading batch axis. Where control flow diverges,
all elements run each side under a mask. Where that could raise, repeat an effect or copy a whole
array to change one entry, the pass emits a loop over the batch instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from numlift._records import dataclass
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Atom, Equation, Program, Rewriter, Size, Symbol, Var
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
    with_batch_axis,
    zeros,
)
from numlift.passes.dependence import Marked, dependents, diverges
from numlift.passes.idling import active_mask
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.overrides import override
from numlift.passes.structure import (
    CONTROL,
    branches,
    has_side_effect,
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
    """Emit ``program`` for a batch of ``size``. Returns its outputs, and which are batched.

    Each batch element makes its own calls to Python, unless the elements are directions of one
    derivative and so ``share_effects``. The collectives of ``axis`` become operations on the batch.
    """
    program = simplify(program)
    own = {eq for eq in program.walk() if has_side_effect(eq) and not share_effects}
    collectives = {
        eq: found for eq in program.walk() if axis and (found := _collective_in(eq, axis))
    }

    def differs(equation: Equation, marked: Marked) -> Iterable[Var | Symbol]:
        if equation in collectives:
            return ()
        if equation not in own and marked.isdisjoint((*equation.operands, *equation.free_symbols)):
            return ()
        return equation.results if equation.defines is None else (equation.defines,)

    marked = dependents(program, itertools.compress(program.inputs, batched), differs)
    for atom in program.outputs:
        if not marked.isdisjoint(atom.type.free_symbols):
            raise _ragged(program, atom, marked)
    batcher = _Batcher(size, marked, own, collectives, program)
    values = dict(zip(program.inputs, arguments, strict=True))
    groups = []
    for is_collective, run in itertools.groupby(program.equations, collectives.__contains__):
        consecutive = list(run)
        groups += (
            [([eq], False) for eq in consecutive]
            if is_collective
            else _schedule(consecutive, marked, own)
        )
    _check_collectives(program, collectives, marked)
    last_use = {x: n for n, (group, _) in enumerate(groups) for eq in group for x in eq.operands}
    last_use |= dict.fromkeys(program.outputs, len(groups))
    for position, (group, is_looped) in enumerate(groups):
        if not is_looped and batcher.can_vectorise(group[0]):
            used = group[0].operands
            values |= batcher.run(group, zip(used, read(values, used), strict=True))
        else:
            results = (var for equation in group for var in equation.results)
            wanted = [var for var in results if last_use.get(var, 0) > position]
            values.update(zip(wanted, batcher.loop_over_batch(group, wanted, values), strict=True))
    return read(values, program.outputs), [atom in marked for atom in program.outputs]


def _collective_in(equation: Equation, axis: NamedAxis) -> Equation | None:
    found = (eq for eq in (equation, *nested_in(equation)) if eq.primitive is across)
    return next((eq for eq in found if eq.params["axis"] is axis), None)


def _check_collectives(
    program: Program, collectives: dict[Equation, Equation], marked: Marked
) -> None:
    """Refuse a collective among arrays of ragged sizes, where the batch runs in a loop."""
    uneven: Marked = set()
    for equation in reversed(program.equations if collectives else ()):
        uneven |= marked & equation.free_symbols
        if equation.defines is not None:
            uneven.discard(equation.defines)
        if uneven and equation in collectives:
            _refuse_collective(collectives[equation], "while they hold arrays of different sizes")


def _refuse_collective(collective: Equation, where: str) -> NoReturn:
    refuse_apart(collective.params["axis"], where, collective.source)


def _schedule(
    equations: Sequence[Equation], marked: Marked, own: set[Equation]
) -> list[tuple[list[Equation], bool]]:
    """Groups of equations, and whether each must run in a loop over the batch.

    That loop spans from the first to the last equation whose effect or size differs by batch
    element. What is the same for every element comes out ahead of it.
    """
    private = [
        position
        for position, equation in enumerate(equations)
        if equation in own or not marked.isdisjoint((equation.defines, *equation.free_symbols))
    ]
    if not private:
        return [([equation], False) for equation in equations]
    ahead, span = list(equations[: private[0]]), list[Equation]()
    late = set(marked)  # A loop in the span may have results that are the same for the batch.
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
class _Batcher(Rewriter):
    """A value is batched exactly if its variable is ``marked``. Some entry of ``mask`` is true."""

    size: Size
    marked: Marked
    own: set[Equation]  # These have side effects, which each batch element has for itself.
    collectives: dict[Equation, Equation]  # From an equation to a collective that it is or holds.
    program: Program
    mask: Value | None = None

    def can_vectorise(self, equation: Equation, masked: bool = False) -> bool:
        if equation.primitive in CONTROL:
            masked = masked or diverges(equation, self.marked)
            nested = (inner for program in equation.programs for inner in program.equations)
            return all(self.can_vectorise(inner, masked) for inner in nested)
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

    def loop_over_batch(
        self, equations: Sequence[Equation], wanted: Sequence[Var], values: Mapping[Any, Value]
    ) -> Values:
        """Run ``equations`` in a loop over the batch, and return the ``wanted`` results."""
        for equation in filter(self.collectives.__contains__, equations):
            _refuse_collective(
                self.collectives[equation], "in a branch or loop where their paths part"
            )
        used = (atom for equation in equations for atom in equation.operands)
        inputs = tuple(dict.fromkeys(a for a in used if isinstance(a, Var) and a in values))
        program = Program(inputs, tuple(equations), tuple(wanted))

        def one_element(counter: Values, stacked: Values) -> Values:
            own = [row(values[v], counter[0]) if v in self.marked else values[v] for v in inputs]
            return [
                set_row(stack, counter[0], output) if var in self.marked else output
                for var, stack, output in zip(wanted, stacked, inline(program, own), strict=True)
            ]

        initial = [zeros(self._type(var)) for var in wanted]
        return initial if self.size == 0 else loop([index(self.size)], initial, one_element)

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive, params = equation.primitive, equation.params
        batched = [atom in self.marked for atom in equation.operands]
        if primitive is p.fail_if and self.mask is not None:
            failed, *details = with_batch_axis(self.size, batched, operands)
            failed = failed & spread(self.mask, failed.shape, [0])
            return p.fail_if.bind(failed, *details, **params)
        if primitive in CONTROL and (any(batched) or self.mask is not None):
            return (self._cond if primitive is p.cond else self._loop)(equation, operands)
        if equation not in self.own:
            if equation in self.collectives:
                (stacked,), combine = (
                    with_batch_axis(self.size, batched[:1], operands[:1]),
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
        return self.loop_over_batch([equation], equation.results, values)

    def _type(self, var: Var) -> ArrayType:
        leading = (self.size,) if var in self.marked else ()
        return ArrayType((*leading, *var.type.shape), var.type.dtype)

    def _passed(self, values: Values, sources: Iterable[Atom], targets: Iterable[Var]) -> Values:
        """The values of ``sources``, given a batch axis wherever ``targets`` have one."""
        pairs = zip(sources, targets, strict=True)
        ready = [source in self.marked or target not in self.marked for source, target in pairs]
        return with_batch_axis(self.size, ready, values)

    def _run(self, program: Program, arguments: Values, results: Sequence[Var]) -> Values:
        return self._passed(self.inline(program, arguments), program.outputs, results)

    def _among(self, condition: Value) -> Value:
        return condition if self.mask is None else condition & self.mask

    def _only(self, mask: Value) -> _Batcher:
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

            if all(map(_needs_no_active_element, program.equations)):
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
            return with_batch_axis(self.size, [False, *own[1:]], finals)

        # What the active elements agree on, such as a counter, is also carried unbatched.
        shared = [j for j, is_batched in enumerate(own) if not is_batched]
        initial = [*with_batch_axis(self.size, own, initial), *(initial[j] for j in shared)]

        def advance(active: Value, counter: Values, carried: Values) -> Values:
            common = dict(zip(shared, carried[len(own) :], strict=True))
            before = [common.get(j, x) for j, x in enumerate(carried[: len(own)])]
            after = self._only(active)._run(body, [*counter, *before, *fixed], slots)
            kept = _choose(active, with_batch_axis(self.size, own, after), carried[: len(own)])
            return [*kept, *(after[j] for j in shared)]

        if count:
            counts = count[0] if self.mask is None else p.select(self.mask, count[0], 0 * count[0])
            longest = p.reduce(counts, combine=np.maximum, axes=(0,))
            return loop([longest], initial, lambda i, xs: advance(i[0] < counts, i, xs))[: len(own)]

        def step(_: Values, carried: Values) -> Values:
            after = advance(carried[1], [], carried[1:])
            return [anywhere(after[0]), *after]

        active = self._among(initial[0])
        return loop([], [anywhere(active), active, *initial[1:]], step)[1 : 1 + len(own)]

    def _mask_to_join(self, equation: Equation) -> int | None:
        """A loop from an inner ``vmap`` has a mask of its own, which can serve this batch too."""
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


def _needs_no_active_element(equation: Equation) -> bool:
    """A loop, a size or a window of a run-time size may rely on its branch's condition."""
    sized = may_not_fit(equation.primitive, equation.operands, equation.params)
    return not (equation.primitive in CONTROL or equation.defines or sized)


def _choose(mask: Value, chosen: Values, others: Values) -> Values:
    pairs: Any = zip(chosen, others, strict=True)
    return [p.select(spread(mask, a.shape, [0]), a, b) for a, b in pairs]
