"""Rolling a loop: tracing its body once, and emitting a ``for_loop`` or a ``while_loop``.

The body is traced speculatively until the carried state reaches a fixed point: the variables and
their join types, the written buffers, and which arrays may alias.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import field
from typing import Any

from numlift import ops
from numlift._records import dataclass
from numlift.capture.context.scope import current_scope
from numlift.capture.control import policy, shrinking, unrolling
from numlift.capture.control.join_types import UNUSED, JoinType, equal_extents, unify
from numlift.capture.control.jumps import NO_JUMP, ONWARD, Ending, Jump, goes_on
from numlift.capture.control.places import Place, Snapshot, forbid_changes, may_have_other_names
from numlift.capture.control.speculative import SpeculativeTrace, may_overlap, memories
from numlift.capture.memory.buffers import AliasReason, ArrayBuffer, Contents
from numlift.capture.memory.views import Start
from numlift.capture.signals import (
    Abort,
    AmbiguousWrite,
    EarlierFailure,
    is_guard,
    pass_on_interrupt,
    refusal,
)
from numlift.capture.tracer import ArrayTracer, PythonTracer
from numlift.capture.unions.joining import UnionType, arrays_in
from numlift.errors import UnsupportedError
from numlift.ir import Program, Symbol, Var
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops.emit import uniform
from numlift.ops.primitives import define_size, for_loop, host_call, while_loop
from numlift.ops.primitives.control import FLAG, INDEX
from numlift.ops.ufuncs import select

_MOST_TRACES = 8
_SETTLE = "Give each one type before the loop"
_WHICH = "which array a variable holds changes from one iteration of a loop to the next"


class BetterUnrolled(Exception):
    """The loop could be rolled, but should not be."""


class NothingTraced(BetterUnrolled):
    """The loop has floats, but none from outside is traced. At another call some may be."""


class _WrongGuess(Exception):
    """The loop carries other things than it did at its last trace."""


@dataclass
class LoopSpec:
    """Iterations are made while ``going``, until one jumps out, and at most ``count`` times.

    ``run`` makes one, given its number, and returns its ending and whether to go on.
    """

    run: Callable[[Any], tuple[Ending, bool | Value]]
    count: Start | None
    going: bool | Value
    ending: Ending
    stacks: Collection[ArrayBuffer] = ()  # Those that replace lists.
    only_as_solver: bool = False  # Any other loop of this kind is better unrolled.
    # If not 0, it is to be rolled only if so many copies would exceed the unrolling budget.
    copies: int = 0


@dataclass
class _Carried:
    join_types: dict[Any, JoinType] = field(default_factory=dict)
    buffers: dict[ArrayBuffer, None] = field(default_factory=dict)
    lost: dict[ArrayBuffer, Contents] = field(default_factory=dict)
    # A carried array, named by its key and slot, with a buffer or another that it may be.
    sharing: set[tuple[Any, Any]] = field(default_factory=set)
    # By position among the variables' values: for the extent of a shrinking array, the first equal.
    extents: dict[int, int] = field(default_factory=dict)


def roll(loop: LoopSpec, snapshot: Snapshot, unread: Collection[str]) -> Ending:
    """Emit the loop. The body assigns the ``unread`` variables before it reads them.

    An inner loop is rolled anew at each trace of an outer one. It starts from what it carried last
    time, or else the traces would double with each level of a nest.
    """
    scope, outcome = current_scope(), None
    site = unrolling.call_site() if scope.is_in_loop else None
    if guess := _guess(scope.session.carried.pop(site, None), snapshot):
        try:
            outcome = _Roller(loop, snapshot, unread).roll(guess)
        except (EarlierFailure, BetterUnrolled):
            raise
        except (Abort, Exception) as error:
            pass_on_interrupt(error)
    ending, carried = outcome or _Roller(loop, snapshot, unread).roll()
    if site and not (carried.lost or carried.sharing):
        scope.session.carried[site] = carried
    return ending


def _guess(earlier: _Carried | None, snapshot: Snapshot) -> _Carried | None:
    """What an earlier trace carried, if that is only numbers and buffers which still exist."""
    scope = current_scope()
    if earlier is None or not all(
        buffer.is_visible_in(scope) and not buffer.contents.lost for buffer in earlier.buffers
    ):
        return None
    guess = _Carried(buffers=earlier.buffers)
    for key, join_type in earlier.join_types.items():
        place = snapshot.variable(key.name) if isinstance(key, Place) else None
        if place is None or not all(join_type.slots) or any(x.shape for x in join_type.types):
            return None
        guess.join_types[place] = join_type
    return guess


class _Roller:
    def __init__(self, loop: LoopSpec, snapshot: Snapshot, unread: Collection[str]) -> None:
        self.loop, self.snapshot, self.unread = loop, snapshot, unread
        self.watermark = Symbol("watermark")
        ending = loop.ending or NO_JUMP
        self.possible = set(ending.possible)
        self.initial: dict[Any, Any] = {"jump": ending.code, "result": ending.result}
        self.has_test = loop.going is not True or loop.ending is not None or loop.count is None
        self.is_endless = False  # Only a jump ends it.
        count = loop.count
        is_nonempty = count is None or (not isinstance(count, Value) and proves_at_least(count, 1))
        self.runs = is_nonempty and loop.going is True and loop.ending is None

    def roll(self, guess: _Carried | None = None) -> tuple[Ending, _Carried]:
        carried = guess or _Carried()
        for _ in range(_MOST_TRACES):
            trace, had_test = SpeculativeTrace(self.snapshot), self.has_test
            with trace.running():
                counter, entry = self._enter(trace, carried)
                entered = {buffer: buffer.contents for buffer in carried.buffers}
                final, going = self._run(counter, entry)
                found = self._found(trace, carried, entry, final)
                if guess and (
                    found != guess
                    or any(buffer.contents is old for buffer, old in entered.items())
                    or any(final[key] is old for key, old in entry.items())
                ):
                    raise _WrongGuess
                if found != carried or had_test != self.has_test:
                    carried = found
                    continue
                outputs = self._values(carried, final)
                outputs[: len(self.inputs)] = map(shrinking.stored_in, self.inputs, outputs)
                if self.has_test:
                    outputs = [self._below_count(going, counter + 1), counter + 1, *outputs]
            return self._emit(trace, carried, outputs, final), carried
        raise refusal("the types of a loop's variables keep changing", _SETTLE)

    def _enter(self, trace: SpeculativeTrace, carried: _Carried) -> tuple[Value, dict[Any, Any]]:
        """Make the carried things inputs of the body."""
        scope = trace.scope
        if self.has_test:
            scope.add_input(FLAG)
        counter, count = Value(scope.add_input(INDEX)), self.loop.count
        self.number = Symbol(
            "i", 0, None if count is None or isinstance(count, Value) else count - 1
        )
        self.snapshot.forget_dead()
        types = (type for join_type in carried.join_types.values() for type in join_type.types)
        self.inputs = [Value(scope.add_input(type)) for type in types]
        values = shrinking.shared(self.inputs, carried.extents)
        entry = {key: join_type.build(values) for key, join_type in carried.join_types.items()}
        _link(carried, entry, carried.sharing, AliasReason(_WHICH))
        for buffer in carried.buffers:
            buffer.replace(Contents(None, Value(scope.add_input(buffer.type))))
        self._settle(carried, entry)
        forbid_changes([*entry.values(), *map(self._initial, entry)])
        return counter, entry

    def _run(self, counter: Value, entry: dict[Any, Any]) -> tuple[dict[Any, Any], Any]:
        define_size.bind(counter, defines=self.number)
        ending, going = self.loop.run(PythonTracer(self.number.size))
        final: dict[Any, Any] = {key: key.get() for key in entry if isinstance(key, Place)}
        final |= self.snapshot.changes()
        if ending is not None or "jump" in entry or self.loop.ending is not None:
            last = ending or NO_JUMP
            self.possible |= last.possible
            final |= {"jump": last.code, "result": last.result}
        self.is_endless = self.loop.count is None and self.loop.going is True and going is True
        self.has_test |= ending is not None or going is not True
        return final, conjunction(going, goes_on(ending))

    def _initial(self, key: Any) -> Any:
        if not isinstance(key, Place):
            return self.initial[key]
        return UNUSED if self.runs and key.name in self.unread else key.initial

    def _found(
        self,
        trace: SpeculativeTrace,
        carried: _Carried,
        entry: dict[Any, Any],
        final: dict[Any, Any],
    ) -> _Carried:
        found = _Carried()
        for key, content in final.items():
            contents = [self._initial(key), content, *([entry[key]] if key in entry else [])]
            if any(each is not contents[0] for each in contents):
                name = f"`{key.name}`" if isinstance(key, Place) else "the result"
                join_type = unify(name, contents, "a loop", self.watermark, self.number)
                found.join_types[key] = join_type
                pairs = zip(
                    join_type.varying(contents[0]), filter(None, join_type.slots), strict=True
                )
                members = (x for x, slot in pairs if isinstance(slot, UnionType))
                if any(trace.accesses.undo_log.keys() & memories(x) for x in members):
                    raise refusal(
                        f"{name} is a 0-d array that a loop writes to, and then a scalar",
                        "Make it a scalar before the loop",
                    )
        written = trace.accesses.undo_log
        found.lost = carried.lost | {b: b.contents for b in written if b.contents.lost}
        found.buffers = {buffer: None for buffer in written if buffer not in found.lost}
        initial = {key: self._initial(key) for key in found.join_types}
        found.extents = equal_extents(found.join_types, initial, final)
        found.sharing = self._sharing(trace, found, initial) | self._sharing(trace, found, final)
        return found

    def _sharing(
        self, trace: SpeculativeTrace, carried: _Carried, contents: dict[Any, Any]
    ) -> set[Any]:
        arrays = dict(_arrays(carried, contents))
        pairs = itertools.combinations(arrays, 2)
        return {(a, b) for a, b in pairs if may_overlap(arrays[a], arrays[b])} | {
            (name, buffer)
            for name, array in arrays.items()
            for buffer in filter(trace.is_older, memories(array))
        }

    def _values(self, carried: _Carried, contents: dict[Any, Any]) -> list[Value]:
        values = [
            x
            for key, join_type in carried.join_types.items()
            for x in join_type.values(contents[key])
        ]
        return values + [buffer.read() for buffer in carried.buffers]

    def _below_count(self, going: Any, number: Any) -> Value:
        count = self.loop.count
        return ops.as_array(
            going if count is None else conjunction(going, number < ops.as_value(count))
        )

    def _emit(
        self, trace: SpeculativeTrace, carried: _Carried, outputs: list[Value], last: dict[Any, Any]
    ) -> Ending:
        """``last`` is what the body's variables end with."""
        sharing = self._sharing(trace, carried, last)
        body, captured = trace.program(outputs)
        initial = {key: self._initial(key) for key in carried.join_types}
        operands = [*self._values(carried, initial), *map(Value, captured)]
        initial_values = iter(operands)
        zero = ops.as_array(0)
        starts = self._below_count(conjunction(self.loop.going, goes_on(self.loop.ending)), zero)
        leaves_at_once = type(last.get("jump")) is int and last["jump"] != ONWARD
        if leaves_at_once and policy.seeks_solvers() and any(map(is_guard, body.equations)):
            # The guard hides the other iterations. Unrolled, it is checked as the end of a solver.
            raise refusal(
                "a loop's variables differ between the paths that leave and stay", _SETTLE
            )
        answers = (x.results for x in body.walk() if x.primitive is host_call)
        if self.loop.only_as_solver and any(answers):  # Reverse mode must count iterations.
            raise refusal("a solver draws or calls back", "Do that before the loop")
        primitive = while_loop if self.has_test else for_loop
        control = [starts, zero] if self.has_test else [ops.as_array(self.loop.count)]
        is_unwanted = self.loop.only_as_solver or self._is_better_unrolled(body, operands, carried)
        if is_unwanted and not policy.is_solver(primitive, [*control, *operands], body):
            floats = [x.atom for x in operands if x.dtype.kind in "fc"]
            is_constant = floats and not any(isinstance(atom, Var) for atom in floats)
            raise NothingTraced if is_constant else BetterUnrolled
        is_search = not self.has_test and not policy.may_mask_updates(list(body.walk()))
        if self.loop.only_as_solver and sharing and is_search:
            # A later write could be refused. The search is checked in its unrolled form.
            raise AmbiguousWrite(UnsupportedError(_WHICH))
        bound = primitive.bind(*control, *operands, body=body)[2 * self.has_test :]
        results = shrinking.shared(bound, carried.extents)
        outcomes = iter(outputs[2 * self.has_test :])
        has_run = ops.as_array(True) if self.runs else starts
        final = {
            key: join_type.build(_after(join_type, has_run, results, outcomes, initial_values))
            for key, join_type in carried.join_types.items()
        }
        for buffer in carried.buffers:
            buffer.replace(Contents(None, next(results)))
        if not self.runs:
            untouched = self._sharing(trace, carried, initial)
            # Only these cannot be given up, so a write checks that the loop ran.
            observable = {
                p for p in untouched if isinstance(p[1], ArrayBuffer) and p[1].is_observable
            }
            _link(carried, final, observable, AliasReason(_WHICH, ~starts))
            sharing |= untouched - observable
        _link(carried, final, sharing, AliasReason(_WHICH))
        self.snapshot.forget_dead()
        self._settle(carried, final)
        ends = [last] if self.runs else [last, initial]
        rebuilt = [[end[key] for key in final] for end in ends]
        if any(may_have_other_names(each, self.snapshot.__contains__) for each in rebuilt):
            forbid_changes([*final.values(), *initial.values(), *rebuilt[0]])
        code = final.get("jump", self.initial["jump"])
        possible = self.possible - {ONWARD} if self.is_endless else self.possible
        return Jump.of(code, possible or {ONWARD}, final.get("result", self.initial["result"]))

    def _settle(self, carried: _Carried, contents: dict[Any, Any]) -> None:
        for buffer, lost in carried.lost.items():
            buffer.replace(lost)
        for key, content in contents.items():
            if isinstance(key, Place):
                key.set(content)

    def _is_better_unrolled(self, body: Program, operands: list[Value], carried: _Carried) -> bool:
        count = self.loop.count
        if self.loop.copies and unrolling.allows(self.loop.copies, body):
            return True
        if type(count) is not int:
            return False
        is_plain = all(map(self._is_plain, carried.buffers))
        if is_plain and policy.is_quick_constant(count, body, operands):
            return True
        if self.has_test:
            return False
        in_place = [buffer.type for buffer in carried.buffers if not buffer.is_local]
        fuses = policy.fuses_unrolled(count, body, in_place)
        return fuses or policy.outgrows_64_bits(count, body, operands)

    def _is_plain(self, buffer: ArrayBuffer) -> bool:
        is_known = buffer.contents.array is not None and buffer.is_local
        return is_known or buffer in self.loop.stacks


def _after(join_type: JoinType, has_run: Value, *sources: Iterator[Value]) -> Iterator[Value]:
    """A variable's values after a loop, from the loop's results, its body's and its operands.

    A union's flag that every iteration sets to one constant need not be carried.
    """
    values = []
    for is_flag in join_type.are_flags:
        result, last, first = map(next, sources)
        is_set = is_flag and uniform(last) is not None
        values.append(select(has_run, last, first) if is_set else result)
    return iter(values)


def conjunction(a: Any, b: Any) -> Any:
    """Of two flags, each a bool or a traced one."""
    return b if a is True else a if b is True else a & b


def _arrays(carried: _Carried, contents: dict[Any, Any]) -> Iterator[tuple[Any, ArrayTracer]]:
    for key, join_type in carried.join_types.items():
        for index, leaf in enumerate(join_type.varying(contents[key])):
            for array in arrays_in(leaf):
                yield (key, index, array.traced_type.dtype), array


def _link(
    carried: _Carried, contents: dict[Any, Any], pairs: set[Any], reason: AliasReason
) -> None:
    buffers = {name: array.buffer for name, array in _arrays(carried, contents)}
    for name, other in pairs:
        other = buffers.get(other, other)
        if name in buffers and isinstance(other, ArrayBuffer):
            buffers[name].add_alias(other, reason)
