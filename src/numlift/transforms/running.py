"""Running a captured program, so that its effects are those of plain Python, however it ends.

``Execution`` chooses how the writes to the caller's arrays are lowered, and makes them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.capture.calls import BoundInputs, Capture
from numlift.capture.driver import CaptureDriver
from numlift.capture.signals import (
    EffectsConflict,
    GuardFailed,
    SizeMissed,
    StaticShapesNeeded,
    is_guard,
    is_interrupt,
    is_singular_guard,
    lost_writes,
)
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.safepoints import deliver_latest
from numlift.errors import NumliftError, UnsupportedError
from numlift.ir import Equation, Program, execute
from numlift.ir.program import bind_input_sizes, nested_in
from numlift.ir.sizes import proves_at_least, substitute
from numlift.ops.primitives import fail_if, host_call
from numlift.ops.primitives.memory import WRITES
from numlift.ops.refusals import explain
from numlift.passes import writes
from numlift.passes.structure import LOOPS
from numlift.transforms import effects
from numlift.transforms.tape_guards import without_late_tape_guards

Runner = Callable[..., Sequence[Any]]

# In elements. Up to this, a store that is deferred costs next to nothing.
_SMALL = 512
# Beyond this, copying an array at each call is worse than compiling a derivative's slow path once.
_WORTH_SLOW_PATH = 1 << 16


class Writes(enum.Enum):
    """How a program makes its writes: by the lowering of that name."""

    DEFERRED = enum.auto()
    IN_PLACE = enum.auto()
    THROUGH_PYTHON = enum.auto()


class Execution:
    """A capture, with the ``program`` that an engine is to run for it.

    ``works_in_place`` says whether the engine can write to the arrays that it is given, and gains
    by that over running the deferred program, if it is given one.
    """

    def __init__(
        self,
        capture: Capture,
        bound: BoundInputs,
        works_in_place: Callable[[list[Any], Program | None], bool] | None = None,
    ) -> None:
        self.capture, self.program = capture, capture.program
        self.writes = Writes.DEFERRED
        self._stores: list[tuple[writes.ArrayWrite, slice]] = []
        self._cells = writes.cells_of(capture.program)
        markers = [x for equation in self.program.equations for x in writes.markers_in(equation)]
        self._refs = sorted({x.params["ref"] for x in markers}.difference(self._cells))
        if not (markers or capture.written or capture.barriers):
            return
        ordered = effects.with_size_guards(self.program) if capture.is_dynamic else self.program
        pure, stores = writes.deferred(self.program, capture.written)
        if capture.needs_order:
            try:
                self._refuse_conflicts(ordered)
            except EffectsConflict as conflict:
                conflict.guards = capture.guards
                raise
        elif capture.is_eager or not self._gains_by_writing_in_place(ordered):
            self.program, self._stores = pure, stores
            return
        arrays = [bound.leaves[ref] for ref in self._refs]
        arrays += [np.empty(0, type.dtype) for type in self._cells.values()]
        ordered = without_late_tape_guards(ordered)
        if works_in_place and works_in_place(arrays, None if capture.needs_order else pure):
            self.writes, self.program = Writes.IN_PLACE, writes.in_place(ordered, capture.written)
        elif capture.needs_order:
            self.writes = Writes.THROUGH_PYTHON
            self.program = effects.through_python(ordered, capture.written)
        else:
            self.program, self._stores = pure, stores

    def _has_cells_of_known_size(self) -> bool:
        known = frozenset().union(*(type.free_symbols for type in self.program.input_types))
        return all(type.free_symbols <= known for type in self._cells.values())

    def _refuse_conflicts(self, program: Program) -> None:
        barrier = next(each for each in self.capture.barriers if each.is_essential)
        shares = f"{barrier.name} shares state with the function"
        if not self.capture.is_eager and (guard := _after_first_write(program, is_guard)):
            why = f"{shares}, and Python needs a traced value after that state has changed"
            raise EffectsConflict(why, guard.source, is_of_guard=True)
        if self.capture.has_cleanup and not self.capture.is_eager:
            why = f"{shares}, which has a `try` or a `with` that an error would have to leave"
            raise EffectsConflict(why, barrier.source)
        if not self._has_cells_of_known_size():
            why = f"{shares}, which stores an array whose size depends on the data"
            raise EffectsConflict(why, barrier.source)

    def _gains_by_writing_in_place(self, program: Program) -> bool:
        """Whether to write in place as the program runs. No guard may then fail after a write."""
        capture = self.capture
        if capture.has_cleanup or capture.has_unrecorded_writes:
            return False
        if _after_first_write(program, _may_restart) is not None:
            return False
        loops = [equation for equation in program.walk() if equation.primitive in LOOPS]
        repeated = [x for loop in loops for x in writes.markers_in(loop) if x.primitive in WRITES]
        if not self._has_cells_of_known_size():
            return False
        if not capture.calls_python and any(x.params["ref"] < 0 and _is_large(x) for x in repeated):
            return False
        stores = [x for x in program.walk() if x.primitive in WRITES and x.params["ref"] >= 0]
        is_conditional = not set(stores).issubset(program.equations)
        is_heavy = any(map(_is_large, stores)) or is_conditional or bool(repeated)
        if (guard := _after_first_write(program, is_singular_guard)) is None:
            return is_heavy or (capture.calls_python and capture.defers)
        if is_heavy and not all(
            proves_at_least(_WORTH_SLOW_PATH, x.results[0].type.size) for x in stores
        ):
            why = "a derivative may have to start again after a large array has been written"
            raise EffectsConflict(why, guard.source, is_of_guard=True)
        return False

    @property
    def has_stores(self) -> bool:
        """Whether there is more to a run than the program and the capture's outcome."""
        return bool(self._stores) or self.writes is not Writes.DEFERRED

    def arguments(self, bound: BoundInputs, call: Call) -> Sequence[Any]:
        """What the program takes. ``call`` gets new cells, and the memory behind each ``ref``."""
        if self.writes is Writes.DEFERRED:
            return bound.leaves
        leaves = list(bound.leaves)
        sizes = (
            bind_input_sizes(self.capture.program, list(map(np.shape, leaves)))
            if self._cells
            else {}
        )
        cells = {k: np.zeros(substitute(x.shape, sizes), x.dtype) for k, x in self._cells.items()}
        call.memory = {ref: np.asarray(leaves[ref]) for ref in self._refs} | cells
        for ref in self._refs:
            leaves[ref] = call.memory[ref] if self.writes is Writes.IN_PLACE else leaves[ref].copy()
        return [*leaves, *cells.values()] if self.writes is Writes.IN_PLACE else leaves

    def run(self, runner: Runner, bound: BoundInputs, call: Call) -> Any:
        """The function's result. After ``GuardFailed`` nothing is written, and the log is whole."""
        if self.writes is Writes.DEFERRED:
            return self._run_deferred(runner, bound, call)
        capture, call.is_cut_short, call.is_ordered = self.capture, False, True
        arguments = self.arguments(bound, call)
        try:
            with call.attempt(bound.references, capture.may_fail_guard):
                outputs = runner(*arguments)
        except SizeMissed as failure:
            raise StaticShapesNeeded(failure.source) from None
        except GuardFailed:
            raise
        except BaseException as error:
            if not (capture.has_unrecorded_writes or call.is_in_barrier):
                deliver_latest(capture.safepoints, call.memory, bound.references, call)
            elif isinstance(error, Exception) and not (call.is_in_barrier or is_interrupt(error)):
                raise lost_writes(error) from error
            raise
        finally:
            call.is_ordered = False
        return capture.outcome.deliver(outputs, bound.references, call)

    def _run_deferred(self, runner: Runner, bound: BoundInputs, call: Call) -> Any:
        capture = self.capture
        call.is_cut_short = capture.defers
        try:
            if capture.calls_python:
                with call.attempt(bound.references, capture.may_fail_guard or capture.defers):
                    outputs = runner(*bound.leaves)
            else:
                outputs = runner(*bound.leaves)
        except Exception as error:
            is_final = isinstance(error, GuardFailed | MemoryError) or call.python_has_raised
            if is_final or not capture.is_dynamic or is_interrupt(error):
                raise
            # With static shapes the error has NumPy's words, or there is none: a 1 may broadcast.
            raise StaticShapesNeeded(None) from None
        call.is_cut_short, call.has_outputs = False, True
        for store, places in self._stores:
            store(bound.leaves[store.ref], *outputs[places])
        return capture.outcome.deliver(outputs, bound.references, call)


def _is_large(write: Equation) -> bool:
    return not proves_at_least(_SMALL, write.operands[1].type.size)


def _may_restart(equation: Equation) -> bool:
    return (is_guard(equation) and not is_singular_guard(equation)) or _may_refuse(equation)


def _may_refuse(equation: Equation) -> bool:
    error = equation.params["error"] if equation.primitive is fail_if else None
    kind = getattr(error, "func", getattr(error, "kind", None))
    return isinstance(kind, type) and issubclass(kind, NumliftError)


def _is_irreversible(equation: Equation) -> bool:
    if equation.primitive is not host_call:
        return equation.primitive in WRITES and equation.params["ref"] >= 0
    function = equation.params["function"]
    while function is not None and not hasattr(function, "barrier"):
        function = getattr(function, "function", None)
    return function is not None and function.barrier is not None and function.barrier.is_essential


def _after_first_write(program: Program, wanted: Callable[[Equation], bool]) -> Equation | None:
    """The first ``wanted`` equation that can run after the caller's state has changed."""
    has_written = False
    for equation in (each for each in program.equations if each.has_effect):
        inside = [equation, *nested_in(equation)]
        has_written |= any(map(_is_irreversible, inside))
        if has_written and (found := next(filter(wanted, inside), None)):
            return found
    return None


def _interpreted(program: Program) -> Runner:
    def run(*leaves: Any) -> list[Any]:
        types = program.input_types
        arrays = [np.asarray(leaf, type.dtype) for leaf, type in zip(leaves, types, strict=True)]
        return [np.array(output) for output in execute(program, arrays)]

    return run


def interpret(capture: Capture, bound: BoundInputs, call: Call) -> Any:
    """Run a capture on the interpreter, and return the function's result."""
    execution = Execution(capture, bound)
    return execution.run(_interpreted(execution.program), bound, call)


def run_once(driver: CaptureDriver) -> Any:
    """Capture the call of an eager ``driver``, run it and forget it: an uncompiled call."""
    try:
        while True:
            with driver.attempt():
                return interpret(*driver.capture(), driver.call)
    except GuardFailed as failure:
        why = "data that the function branches on was changed by others while it ran"
        raise UnsupportedError(explain(why, "Pass it a copy", failure.source)) from None
    except (Exception, SystemExit) as error:
        if not driver.is_cut_short_by(error):
            raise
    finally:
        driver.release_locks()
    return driver.finish_in_python()
