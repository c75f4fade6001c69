"""Decides whether each loop of one derivative keeps its whole tape, or is checkpointed.

Where sizes tell how long a loop's tape is, the choice is made at compile time. Otherwise ``jit``
gets the whole tape, behind a guard. Once that has failed, or where there can be none, the program
chooses as it runs.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Equation, Program, Size, Symbol, Var
from numlift.ir.program import nested_in
from numlift.ir.sizes import proves_at_least, symbols_in
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, branch, index, stage
from numlift.passes.autodiff import budget
from numlift.passes.autodiff.checkpoints import Reversal, SegmentLayout, Segments
from numlift.passes.autodiff.replays import Replay
from numlift.passes.autodiff.tape import (
    Tape,
    TapeSize,
    check_counts,
    check_length,
    known_iterations,
    restore,
    run_equation,
    save,
    sites_in,
)
from numlift.passes.structure import LOOPS, branches, emit_outputs, loop_parts, repeat

# Emits a loop or conditional of the backward pass, on these operands.
Backward: TypeAlias = Callable[[Equation, Values], Values]

# Without a guard, providing for checkpoints lengthens every compilation. A loop is spared that if
# it would take more iterations than this to fill the budget.
_MOST_EXPECTED_ITERATIONS = 250_000
_CACHED_BYTES = 64 << 10
# A loop that runs until some test passes may well outlast this many, and fail its guard. That is
# not risked if it has so many equations, which would be slow to compile twice.
_FEWEST_EXPECTED_ITERATIONS, _MANY_EQUATIONS = 1000, 200


class TapePlanner:
    """Emits a forward and a backward program, and lowers their ``save`` and ``restore`` equations.

    ``limit`` is the budget in bytes. The planner of a replay is given the number of ``copies`` that
    batching will make of its tapes.
    """

    def __init__(self, limit: int | None = None, copies: Size | None = None) -> None:
        self._budget, self._copies = limit or budget.tape_budget(), copies
        self._share = self._budget  # Above this, a loop that does not fit is checkpointed.
        self._used = 0  # Bytes, by whole tapes of fixed sizes,
        self._guarded = _real(0)  # and by those behind guards.
        self._backward: dict[Var, Backward] = {}
        self._values: dict[Var, Value] = {}  # Those that a replay saves outside any loop.
        self._defined: set[Symbol | None] = set()

    def run_forward(self, program: Program, arguments: Values) -> Values:
        taped = {eq: Tape(eq) for eq in program.equations if sites_in([eq])}
        self._share = max(self._budget // max(len(taped), 1), 1)

        def emit(equation: Equation, operands: Values) -> Values:
            if equation.primitive is save:
                self._values[equation.params["site"]] = operands[0]
                return []
            if equation not in taped:
                self._defined.add(equation.defines)
                return repeat(equation, operands)
            results, backward = self._record(taped[equation], operands, program)
            self._backward.update(dict.fromkeys(taped[equation].sites, backward))
            return results

        return emit_outputs(program, arguments, emit)

    def run_backward(self, program: Program, arguments: Values) -> Values:
        def emit(equation: Equation, operands: Values) -> Values:
            if equation.primitive is restore:
                return [self._values[equation.params["site"]]]
            if equation.defines is not None and equation.defines in self._defined:
                return []
            sites = sites_in([equation])
            return (self._backward[sites[0]] if sites else repeat)(equation, operands)

        return emit_outputs(program, arguments, emit)

    def _record(self, tape: Tape, operands: Values, within: Program) -> tuple[Values, Backward]:
        equation = tape.equation
        most = tape.most_entries_of(equation, within)
        strategies = _Strategies(tape, operands, self._share, self._copies, most is not None)
        copies = strategies.copies
        size = None if most is None else tape.bytes_of(most) * copies
        is_large = size is not None and not proves_at_least(_CACHED_BYTES, size)
        if is_large and _has_inner_loop(equation) and strategies.has_separate_iterations:
            return strategies.with_iterations_replayed()
        if isinstance(size, int) and self._used + size <= self._budget:
            self._used += size
            return strategies.whole()
        if size is not None and proves_at_least(self._share, size):
            return strategies.whole()

        is_loop = equation.primitive in LOOPS
        may_skip = any(eq.primitive is p.cond and sites_in([eq]) for eq in nested_in(equation))
        if isinstance(size, int) and isinstance(copies, int) and not may_skip:
            if isinstance(iterations := known_iterations(equation, within), int):
                return strategies.with_fixed_segments(iterations, size // copies)
            return strategies.with_branch_replayed()
        guards = budget.guards()
        each = tape.bytes_of(dict.fromkeys(tape.sites, 1)) * copies
        is_heavy = proves_at_least(each, self._budget // _FEWEST_EXPECTED_ITERATIONS)
        is_open = equation.primitive is p.while_loop or (
            is_loop and guards is not None and guards.follows_loop(operands[0])
        )
        is_risky = is_heavy and is_open and len(list(nested_in(equation))) >= _MANY_EQUATIONS
        if is_risky:
            return strategies.with_run_time_segments(may_nest=True, may_be_whole=False)
        if self._copies is not None or (guards and guards.has_been_too_long(equation)):
            if is_loop:
                return strategies.with_run_time_segments(may_nest=True)
            return strategies.with_branch_replayed()

        if guards and budget.can_guard(equation):
            self._guarded += _bytes(tape, strategies.count.entries) * _real(copies)
            guards.guard(equation, self._guarded > float(self._budget - self._used))
        elif is_loop and not proves_at_least(self._budget // _MOST_EXPECTED_ITERATIONS, each):
            return strategies.with_run_time_segments(may_nest=False)
        return strategies.whole()


def _real(size: Size | Value) -> Value:
    if isinstance(size, int):
        return filled((), size, float)
    return p.convert(size if isinstance(size, Value) else index(size), dtype=np.dtype(float))


def _bytes(tape: Tape, entries: Mapping[Var, Value]) -> Value:
    terms = (_real(count) * _real(tape.entry_bytes(site)) for site, count in entries.items())
    return sum(terms, _real(0))


def _whole(tape: Tape, operands: Values, count: TapeSize) -> tuple[Values, Backward]:
    results, state = tape.fill(operands, count)
    return results, functools.partial(tape.empty, state)


def _has_inner_loop(equation: Equation) -> bool:
    return any(inner.primitive in LOOPS and sites_in([inner]) for inner in nested_in(equation))


class _Strategies:
    """The ways to tape one loop or conditional whose tape may pass ``limit``.

    Each gives its results and its backward pass. It keeps the whole tape unless checkpoints pay.
    """

    def __init__(
        self, tape: Tape, operands: Values, limit: int, copies: Size | None, is_sized: bool
    ) -> None:
        self._tape, self._operands = tape, operands
        self._equation, self._limit = tape.equation, limit
        if copies is None:
            copies = budget.copies(
                tape.equation, operands, lambda: [] if is_sized else self.count.inputs
            )
        self.copies = copies

    @functools.cached_property
    def count(self) -> TapeSize:
        return self._tape.count(self._operands)

    @functools.cached_property
    def _replay(self) -> Replay:
        return Replay(self._equation)

    def whole(self) -> tuple[Values, Backward]:
        return _whole(self._tape, self._operands, self.count)

    @property
    def has_separate_iterations(self) -> bool:
        """Whether it is a ``for`` loop whose iterations save a fixed amount, and share nothing."""
        if self._equation.primitive is not p.for_loop:
            return False
        each = self._tape.most_entries(self._equation.params["body"])
        is_fixed = each is not None and isinstance(self._tape.bytes_of(each), int)
        return is_fixed and self._replay.state_bytes == 0

    def with_iterations_replayed(self) -> tuple[Values, Backward]:
        """Each iteration has a tape of its own, which stays in cache and lets them run at once."""
        (count,), initial, fixed = loop_parts(self._equation, self._operands)
        segments = Segments(self._replay, count, None, self._nested)

        def backward(equation: Equation, operands: Values) -> Values:
            return segments.run_backward(equation, *loop_parts(equation, operands)[1:])

        return segments.run_forward(initial, fixed, {}), backward

    def _per_run(self) -> dict[Var, Size] | None:
        """The most that one iteration or branch records for the replay, if outer sizes tell."""
        first, entries = self._replay.first, dict[Var, Size]()
        for program in first.equation.programs:
            if (each := first.most_entries(program)) is None:
                return None
            entries |= each
        return (
            entries if symbols_in(tuple(entries.values())) <= self._equation.free_symbols else None
        )

    def _recorded_entries(self, iterations: Value) -> dict[Var, Value] | None:
        """Room for what the first run records, or None if that cannot be known beforehand."""
        if (each := self._per_run()) is not None:
            return {site: iterations * index(count) for site, count in each.items()}
        is_while = self._equation.primitive is p.while_loop
        with contextlib.suppress(UnsupportedError):
            return self._replay.first.count([iterations] * is_while + self._operands).entries
        return None

    def _nested(self, forward: Program, given: Values, backward: Program, taken: Values) -> Values:
        """A reversal in which each loop may itself be checkpointed."""
        planner = TapePlanner(self._limit, self.copies)
        planner.run_forward(forward, given)
        return planner.run_backward(backward, taken)

    def with_branch_replayed(self) -> tuple[Values, Backward]:
        """The replay brings the branch's loops to the top of a tape, where they get checkpoints."""
        replay, (condition, *arguments) = self._replay, self._operands
        if (entries := self._recorded_entries(index(1))) is None:
            return self.whole()
        recorded = replay.first.allocate(entries)
        results = run_equation(replay.first.equation, self._operands, recorded, replay.first.push)
        check_counts(recorded, entries)
        needed, offsets = [arguments[k] for k in replay.places], [index(0) for _ in recorded]

        def backward(equation: Equation, operands: Values) -> Values:
            def side(again: Program, reversed_side: Program) -> Values:
                forward = stage(lambda _: replay.run(again, needed, offsets, recorded), ())
                return self._nested(*forward, reversed_side, operands[1:])

            pairs = zip(branches(replay.again), branches(equation), strict=True)
            if_true, if_false = (functools.partial(side, *pair) for pair in pairs)
            return branch(condition, if_true, if_false)

        return results, backward

    def with_fixed_segments(self, iterations: int, size: int) -> tuple[Values, Backward]:
        replay, each = self._replay, self._per_run()
        recorded = None if each is None else iterations * replay.first.bytes_of(each)
        if not isinstance(recorded, int) or not isinstance(replay.state_bytes, int):
            return self.with_run_time_segments(may_nest=True)
        assert isinstance(self.copies, int)
        figures = iterations, size, replay.state_bytes, recorded, self._limit / self.copies
        layout = SegmentLayout.of(*map(float, figures))
        if layout.by_iteration and _has_inner_loop(self._equation):
            segments = Segments(replay, index(iterations), None, self._nested)
        elif layout.in_segments:
            length = int(layout.length)
            segments = Segments(replay, index(iterations), index(length), _flat_reversal(length))
        else:
            return self.whole()
        _, initial, fixed = loop_parts(self._equation, self._operands)
        recorded_tape = replay.first.allocate(self._recorded_entries(index(iterations)) or {})

        def backward(equation: Equation, operands: Values) -> Values:
            return segments.run_backward(equation, *loop_parts(equation, operands)[1:])

        return segments.run_forward(initial, fixed, recorded_tape), backward

    def with_run_time_segments(
        self, may_nest: bool, may_be_whole: bool = True
    ) -> tuple[Values, Backward]:
        """One loop for each way follows another, and all but the chosen one have no iterations."""
        replay, tape, count = self._replay, self._tape, self.count
        counter, carried, fixed = loop_parts(self._equation, self._operands)
        iterations = (
            call(np.maximum, counter[0], 0) if count.iterations is None else count.iterations
        )
        if (entries := self._recorded_entries(iterations)) is None:
            return self.whole()
        layout = SegmentLayout.of(
            _real(iterations),
            _bytes(tape, count.entries),
            _real(replay.state_bytes),
            _bytes(replay.first, entries),
            float(self._limit) / np.maximum(_real(self.copies), 1.0),
        )
        length = p.convert(layout.length, dtype=iterations.dtype)
        ways: list[tuple[Value, Value | None, Reversal]] = []
        is_split = layout.in_segments
        if may_nest and _has_inner_loop(self._equation):
            ways = [(layout.by_iteration, None, self._nested)]
            is_split = layout.in_segments | layout.by_iteration
        is_split = is_split if may_be_whole else filled((), True, bool)
        ways.append((is_split & ~ways[0][0] if ways else is_split, length, _flat_reversal(None)))

        def only_if(condition: Value, counts: Mapping[Var, Value]) -> dict[Var, Value]:
            return {site: p.select(condition, x, index(0)) for site, x in counts.items()}

        parts = []
        for is_chosen, each, reversal in ways:
            parts.append(
                Segments(replay, p.select(is_chosen, iterations, index(0)), each, reversal)
            )
            recorded = replay.first.allocate(only_if(is_chosen, entries))
            carried = parts[-1].run_forward(carried, fixed, recorded)
        if not counter:
            check_length(is_split & carried[0])
        state = None
        if may_be_whole:
            rest = [p.select(is_split, index(0), x) for x in counter]
            whole = count._replace(entries=only_if(~is_split, count.entries))
            carried, state = tape.fill([*rest, *carried, *fixed], whole)

        def backward(equation: Equation, operands: Values) -> Values:
            (steps,), cotangents, taken = loop_parts(equation, operands)
            if state is not None:
                rest = p.select(is_split, index(0), steps)
                cotangents = tape.empty(state, equation, [rest, *cotangents, *taken])
            for part in parts:
                cotangents = part.run_backward(equation, cotangents, taken)
            return cotangents

        return carried, backward


def _flat_reversal(length: int | None) -> Reversal:
    """A reversal that keeps a segment's whole tape, whose size is fixed if the ``length`` is."""

    def reverse(forward: Program, given: Values, backward: Program, taken: Values) -> Values:
        emptying: list[Backward] = []

        def fill(equation: Equation, operands: Values) -> Values:
            if not sites_in([equation]):
                return repeat(equation, operands)
            tape = Tape(equation)
            each = None if length is None else tape.most_entries(equation.params["body"])
            if length is None or each is None:
                count = tape.count(operands)
            else:
                count = TapeSize(
                    {site: index(length * n) for site, n in each.items()}, None, False, []
                )
            results, empty = _whole(tape, operands, count)
            emptying.append(empty)
            return results

        emit_outputs(forward, given, fill)
        return emit_outputs(
            backward, taken, lambda eq, xs: (emptying[0] if sites_in([eq]) else repeat)(eq, xs)
        )

    return reverse
