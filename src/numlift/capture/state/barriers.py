"""Barriers: Python calls that run arbitrary Python, which may read or change any external state.

Before one, the program makes its pending writes to objects. After it, the program reads the
caller's arrays anew. Other external state has become constants and guards, so a change to a part
that the function goes on to read is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.context.scope import current_scope, forgo_automatic_compilation
from numlift.capture.memory.buffers import ArrayBuffer, Contents
from numlift.capture.plain import to_value
from numlift.capture.signals import Abort, EarlierFailure, EffectsConflict, refusal
from numlift.capture.state import logged_calls, outcome
from numlift.capture.state.checks import fetcher
from numlift.capture.state.journal import Write
from numlift.capture.state.paths import Path
from numlift.capture.state.reachability import Reach
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, argument_arrays, from_value, is_tracer
from numlift.errors import NumliftError, UnsupportedError
from numlift.ir import user_line
from numlift.ops.primitives.memory import expose
from numlift.ops.refusals import explain

_REMEDY = "Have it return the new value, with result_type, or call it outside the function"


class Barrier:
    """One barrier call. ``root`` is the callable with its arguments, and ``name`` is for errors."""

    def __init__(self, state: Recording, root: Any, name: str) -> None:
        forgo_automatic_compilation(f"{name} may use any state")
        scope = current_scope()
        self.name, self.source = name, user_line()
        self.is_essential = False
        """Whether it can reach anything that the function writes, or an array that it reads."""
        self.operands: list[Tracer] = []
        """The values that the pending writes need."""
        self.constants: set[Path] = set()
        """The small arrays that it may change, which must therefore become inputs."""
        self._state: Recording | None = state
        self._reach = Reach(root, state.real)
        self._is_eager, self._is_in_transform = scope.eager, scope.trace.outer is not None
        self._first_read = len(state.reads) if scope.certain else 0
        self._plan: outcome.CallOutcome | None = None
        self._changes: list[tuple[Write, Any]] = []
        self._early, self._late = _Watch(()), _Watch(())
        self._arrays, self._sees_arrays = _Watch(()), False
        self._refuse_unfinished_writes()
        if state.journal:
            self._plan_writes(state)
        state.barriers.append(self)
        state.contents.clear()  # So that a container's next use counts as a read.
        state.exposed.clear()

    def _refuse_unfinished_writes(self) -> None:
        inner = (scope for scope in current_scope().chain() if scope.outer is not None)
        for tracer in (argument for scope in inner for argument in argument_arrays(scope)):
            if tracer.buffer.is_written:
                array = tracer.buffer.outermost.passed
                if isinstance(array, np.ndarray) and self._reach.overlaps(array):
                    raise refusal(
                        f"{self.name} can reach an array that a derivative or a vmap is writing",
                        "Pass it the array as an argument",
                    )

    def _plan_writes(self, state: Recording) -> None:
        try:
            self._plan, outputs = outcome.plan(state, None)
        except (Abort, NumliftError) as refused:
            if isinstance(refused, EarlierFailure) or state.journal.is_within(self._reach.has):
                raise
            return
        state.journal.is_observed = True
        self.operands = [from_value(to_value(x), Kind.ARRAY) for x in outputs]
        done = sum(len(barrier._changes) for barrier in state.barriers)
        self._changes = [(x, _contents(state, x)) for x in state.journal.changes[done:]]

    def expose_arrays(self) -> None:
        """Mark, before the call and again after it, that it may write to the caller's arrays."""
        for tracer in () if self._is_in_transform else argument_arrays(current_scope().outermost):
            if (buffer := tracer.buffer).ref is not None:
                buffer.replace(Contents(None, expose(buffer.read(), ref=buffer.ref)))

    @staticmethod
    def expose_newcomer(buffer: ArrayBuffer) -> None:
        """Mark that an array, met only now, may have been written by the calls so far."""
        scope = current_scope()
        is_in_body = scope.construct is not None and scope.trace.outer is None
        if buffer.ref is None or buffer.read().atom not in scope.outermost.inputs:
            return  # It shares memory with an array that is already followed.
        for each in [scope.outermost, *[scope] * is_in_body]:
            with each.resumed():
                buffer.replace(Contents(None, expose(buffer.read(), ref=buffer.ref)))

    def review(self, state: Recording) -> None:
        """Work out what it depends on, from all that has been captured so far."""
        sources = [*state.inputs, *(constant.source for constant in state.constants)]
        arrays = [x for x in sources if isinstance(x.value, np.ndarray)]
        reached = [x.path for x in arrays if self._reach.overlaps(x.value)]
        if not self._is_in_transform:
            self.constants = {x.source.path for x in state.constants}.intersection(reached)
        self._arrays = _Watch(reached if self._is_in_transform else [])
        written = (x.buffer for x in argument_arrays(state.scope))
        is_written = any(x.is_written and self._reach.overlaps(x.passed) for x in written)
        is_replay = state.scope.session.is_replay
        self._sees_arrays = is_replay and any(map(self._reach.overlaps, state.written_arrays))
        self.is_essential = is_written or state.journal.is_within(self._reach.has)
        self.is_essential |= bool(reached) and not self._is_in_transform
        late = dict.fromkeys([*state.reads[self._first_read :], *state.journal.assigned_paths])
        self._late = _Watch([] if self._is_eager else list(late))
        self._early = _Watch([] if self._is_eager else list(set(state.reads).difference(late)))

    def finish(self, state: Recording, result: Any) -> None:
        """The capture has ended. From now on this keeps none of its objects alive."""
        self.review(state)
        for write, contents in self._changes if self.is_essential else ():
            if _contents(state, write) != contents:
                why = f"a value is changed after it was stored where {self.name} can see it"
                raise Abort(UnsupportedError(explain(why, "Store a copy", write.line)))
        if not self._is_eager:
            self.keep_objects_whole(state, result)
        if any(map(self._reach.has, state.locks)):
            why = f"{self.name} can reach a lock that the function takes"
            raise EarlierFailure(EffectsConflict(why, self.source))
        self._state, self._changes = None, []
        del self._reach

    def keep_objects_whole(self, state: Recording, result: Any) -> None:
        """End the capture if an object that it delivers would be made a second time later."""
        if not self.is_essential:
            if self is not state.barriers[-1]:  # The next one delivers its changes.
                state.barriers[state.barriers.index(self) + 1]._changes[:0] = self._changes
            return
        stored = [write for write, _ in self._changes]
        writes = state.journal.writes(state.has_read) if stored else []
        others = [x.arguments for x in writes if all(x is not y for y in stored)]
        if stored and outcome.share_objects(
            state, [x.arguments for x in stored], [result, *others]
        ):
            why = f"an object is stored where {self.name} can see it, and somewhere else too"
            raise EarlierFailure(EffectsConflict(why, self.source))

    def call(self, action: Callable[[], Any], values: Sequence[Any]) -> Any:
        """Run ``action``, the call itself. ``values`` are those of the ``operands``."""
        call, state = logged_calls.running_call(), self._state
        if state is not None:  # Python needs a value that comes later, so capture runs it.
            self.review(state)
            if self._sees_arrays if self._is_eager else self.is_essential:
                why = f"Python needs a traced value after {self.name}, which shares its state"
                raise EffectsConflict(why, self.source, is_of_guard=True)
        if state is None or not self.is_essential:
            is_due = state is None and call.is_ordered
            if is_due and self.is_essential:
                self._commit(call, values)
            try:
                result = self._watched(action, call)
            except BaseException:
                if is_due and not self.is_essential:  # Only now can anything see the writes.
                    self._commit(call, values)
                raise
        else:
            with state.journal.set_aside(functools.partial(self._commit, call, values)):
                result = self._watched(action, call)
        if state is not None and self._is_eager:
            state.forget_reads()
        return result

    def _commit(self, call: logged_calls.Call, values: Sequence[Any]) -> None:
        if self._plan is not None:
            self._plan.deliver(values, call.references, call)

    def _watched(self, action: Callable[[], Any], call: logged_calls.Call) -> Any:
        early = self._early.look(call) if call.may_retry else None
        late = self._late.look(call)
        arrays = [(array, np.array(array)) for array in self._arrays.look(call) or ()]
        call.is_in_barrier = True
        result = action()
        call.is_in_barrier = False
        if early is not None and self._early.has_changed(early, call):
            call.cannot_retry = self._error("that the function read, before it took another path")
        if self._late.has_changed(late, call):
            raise self._error("that the function goes on to use")
        if any(array.tobytes() != before.tobytes() for array, before in arrays):
            raise self._error("that a derivative or a vmap around it reads")
        return result

    def _error(self, which: str) -> UnsupportedError:
        why = f"{self.name} changed an object {which}"
        return UnsupportedError(explain(why, _REMEDY, self.source))


def _contents(state: Recording, write: Write) -> Any:
    """What a change to a container stores, as far as the function can still change that."""

    def opened(value: Any) -> trees.Opened | None:
        return None if state.path_of(value) else trees.open_container(value)

    leaves, structure = trees.flatten(write.arguments[2:], is_tracer, opened)
    arrays = (x for x in leaves if isinstance(x, ArrayTracer) and _is_own(x.buffer))
    return structure, [x.buffer.read().atom for x in arrays]


def _is_own(buffer: ArrayBuffer) -> bool:
    return not buffer.is_observable and buffer.is_visible_in(current_scope())


class _Watch:
    """Tells whether anything at some paths has changed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = tuple(paths)

    @functools.cached_property
    def _fetch(self) -> Callable[..., Any]:
        return fetcher(self._paths)

    def look(self, call: logged_calls.Call) -> Any:
        return self._fetch(*call.arguments) if self._paths else ()

    def has_changed(self, before: Any, call: logged_calls.Call) -> bool:
        after = self.look(call)
        if before is None or after is None:
            return after is not before
        moved = [k for k, (a, b) in enumerate(zip(before, after, strict=True)) if not _same(a, b)]
        again = self.look(call) if moved else ()
        # Some paths, such as a property's, give a new object each time.
        return any(_same(after[k], again[k]) for k in moved)


def _same(a: Any, b: Any) -> bool:
    return a is b or trees.exact(a) == trees.exact(b)
