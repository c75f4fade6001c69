"""Building a ``cond`` from speculative traces of both sides, and merging what they assigned."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

from numlift.capture.context.guards import raise_if
from numlift.capture.context.scope import current_scope
from numlift.capture.control import shrinking
from numlift.capture.control.if_conversion import if_convert
from numlift.capture.control.join_types import UNUSED, JoinType, equal_extents, unify
from numlift.capture.control.places import Place, Snapshot, forbid_changes, may_have_other_names
from numlift.capture.control.speculative import REFUSALS, SpeculativeTrace, may_overlap, memories
from numlift.capture.memory.buffers import AliasReason, Contents
from numlift.capture.unions.joining import arrays_in, members_of
from numlift.ir import Program, Symbol, Var
from numlift.ir.value import Value
from numlift.ops.primitives import cond
from numlift.ops.primitives.shorthand import branch_between, zeros

Results: TypeAlias = tuple[Any, ...]

_EITHER = AliasReason("which array a variable holds depends on a traced condition")


class Side(SpeculativeTrace):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.changes: dict[Place | int, Any] = {}  # Results, by position, and places.

    def finish(self, results: Results) -> None:
        self.changes = dict([*enumerate(results), *self.snapshot.changes().items()])


class Conditional:
    """One ``cond`` in the making. Trace each ``side``, and then ``merge`` them."""

    def __init__(self, test: Value, snapshot: Snapshot) -> None:
        self.test, self.snapshot = test, snapshot
        self.watermark = Symbol("watermark")
        self.sides = {True: Side(snapshot), False: Side(snapshot)}

    @contextlib.contextmanager
    def side(self, taken: bool) -> Iterator[Side]:
        """Run one side, which must ``finish`` or raise."""
        side = self.sides[taken]
        with side.running():
            side.scope.facts[self.test.atom] = taken
            try:
                yield side
            except REFUSALS:
                raise
            except Exception as error:
                side.error = error

    def raise_where(self, taken: bool) -> None:
        """Emit the side that raises as a check, after whatever could fail on the way there."""
        side, test = self.sides[taken], self.test if taken else ~self.test
        assert side.error is not None
        program, captured = side.program([])
        if program.has_effect:
            nothing = Program(tuple(Var(var.type) for var in captured), (), ())
            cond.bind(test, *map(Value, captured), if_true=program, if_false=nothing)
        raise_if(test, side.error.with_traceback, None)
        self.sides[taken] = Side(self.snapshot)
        self.sides[taken].changes = dict.fromkeys(self.sides[not taken].changes, UNUSED)

    def merge(self) -> Results:
        """Emit the conditional, and give variables and buffers its results."""
        sides = list(self.sides.values())
        keys = list({**sides[0].changes, **sides[1].changes})
        for side, key in itertools.product(sides, keys):
            if isinstance(key, Place):
                side.changes.setdefault(key, key.initial)
        join_types = {key: join_type for key in keys if (join_type := self._join_type(key))}
        written = [*sides[0].written.items(), *sides[1].written.items()]
        lost = {buffer: contents for buffer, contents in written if contents.lost}
        buffers = list({buffer: None for buffer, _ in written if buffer not in lost})
        outputs = []
        for side in sides:
            with side.running():
                values = [
                    x if x.type == type else shrinking.stored_in(zeros(type), x)
                    for key, join_type in join_types.items()
                    for type, x in zip(
                        join_type.types, join_type.values(side.changes[key]), strict=True
                    )
                ]
                outputs.append(values + [buffer.read() for buffer in buffers])
        extents = equal_extents(join_types, *(side.changes for side in sides))
        results = shrinking.shared(self._emit(outputs), extents)
        merged = {
            key: join_types[key].build(results) if key in join_types else sides[0].changes[key]
            for key in keys
        }
        for buffer in buffers:
            buffer.replace(Contents(None, next(results)))
        for buffer, contents in lost.items():
            buffer.replace(contents)
        self._note_sharing(join_types, merged)
        self.snapshot.forget_dead()
        for key, content in merged.items():
            if isinstance(key, Place):
                key.set(content)
        rebuilt = [[side.changes[key] for key in join_types] for side in sides]
        if any(may_have_other_names(each, self.snapshot.__contains__) for each in rebuilt):
            forbid_changes([*rebuilt[0], *rebuilt[1], *(merged[key] for key in join_types)])
        return tuple(content for key, content in merged.items() if not isinstance(key, Place))

    def _join_type(self, key: Place | int) -> JoinType | None:
        contents = [side.changes[key] for side in self.sides.values()]
        if contents[0] is contents[1]:
            return None
        name = f"`{key.name}`" if isinstance(key, Place) else "the result"
        shrinks_after = self.watermark if current_scope().is_in_loop else None
        return unify(name, contents, "a branch", self.watermark, shrinks_after)

    def _emit(self, outputs: list[list[Value]]) -> list[Value]:
        bodies = list(map(Side.program, self.sides.values(), outputs))
        if (results := if_convert(self.test, *bodies)) is not None:
            return results
        staged = ((program, list(map(Value, captured))) for program, captured in bodies)
        return branch_between(self.test, *staged)

    def _note_sharing(self, join_types: dict[Any, JoinType], merged: dict[Any, Any]) -> None:
        new = [
            leaf for key, join_type in join_types.items() for leaf in join_type.varying(merged[key])
        ]
        for side in self.sides.values():
            old = [
                leaf
                for key, join_type in join_types.items()
                for leaf in join_type.varying(side.changes[key])
            ]
            arrays = [
                pair
                for result, source in zip(new, old, strict=True)
                for pair in itertools.product(arrays_in(result), members_of(source))
            ]
            for result, source in arrays:
                for buffer in filter(side.is_older, memories(source)):
                    result.buffer.add_alias(buffer, _EITHER)
            for (a, first), (b, second) in itertools.combinations(arrays, 2):
                if a is not b and may_overlap(first, second):
                    a.buffer.add_alias(b.buffer, _EITHER)
