"""The part of a bridge that all frameworks share: capture from types alone, and a cache."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.api.bridges.routine import CUSTOM_ORDERS, Routine
from numlift.api.jit import MOST_SPECIALISATIONS
from numlift.api.specialisation import Binder
from numlift.capture import Kind, from_value, to_value, trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.callees.cloning import clone
from numlift.capture.calls import BoundInputs, Capture, Mode
from numlift.capture.control.policy import rolling_solvers
from numlift.capture.driver import CaptureDriver
from numlift.capture.signals import ConstantsNeeded
from numlift.capture.source.text import remember_source
from numlift.capture.state.arguments import as_tree
from numlift.capture.state.outcome import ProgramOutput, ViewOutput
from numlift.capture.state.recording import Foreign, active
from numlift.capture.wrapper import Wrapper
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Literal, Program, SourceLine, building
from numlift.ir.tracebacks import HiddenFrames
from numlift.ir.types import is_opaque
from numlift.ir.value import Value
from numlift.ops import cast
from numlift.ops.emit import Failure, fail_where
from numlift.ops.primitives import host_call, opaque
from numlift.ops.primitives.shorthand import Values, row, stage
from numlift.ops.refusals import explain
from numlift.passes.autodiff.convergence import is_solver
from numlift.passes.structure import inline
from numlift.transforms.functions import differentiating

Narrowing = Callable[[np.dtype[Any]], np.dtype[Any]]


class Bridge(Wrapper):
    """A NumPy function that takes and gives one framework's arrays.

    Those arrays are inputs wherever the function finds them, so they get their derivatives. All
    else that it reads is guarded, as under ``jit``.
    """

    def __init__(self, function: Callable[..., Any], static: frozenset[int | str]) -> None:
        super().__init__(function)
        remember_source(inspect.unwrap(function))
        self._copying = _Copying(function)
        self._mode = Mode(has_effects=False, static=static, traces_leaves=False)
        self._captures: tuple[_BridgedCapture, ...] = ()
        self._assumptions = Assumptions(as_foreign=self._as_foreign)
        self._lock = threading.RLock()

    @staticmethod
    def _as_foreign(value: Any) -> Foreign | None:
        raise NotImplementedError

    def _apply(self, routine: Routine, leaves: Sequence[Any]) -> Sequence[Any]:
        """Call ``routine`` in the framework's way, on its own arrays and on NumPy's."""
        raise NotImplementedError

    def _narrowing(self) -> Narrowing:
        """The dtype in which the framework now holds each of NumPy's."""
        return np.dtype

    def __getstate__(self) -> tuple[Callable[..., Any], frozenset[int | str]]:
        return self.function, self._mode.static

    def __setstate__(self, state: tuple[Callable[..., Any], frozenset[int | str]]) -> None:
        type(self).__init__(self, *state)

    def inline(self, /, *args: Any, **kwargs: Any) -> Any:
        return clone(self.function)(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if building() is not None:
            return self.inline(*args, **kwargs)
        with HiddenFrames():
            driver = CaptureDriver(self._copying, args, kwargs, self._assumptions, self._mode)
            found = (
                (bridged, bound)
                for bridged in self._captures
                if (bound := bridged.bind(driver.call))
            )
            bridged, bound = next(found, None) or self._capture(driver)
            narrow = self._narrowing()
            pairs = zip(bound.leaves, bridged.capture.program.input_types, strict=True)
            leaves = [_stored(leaf, type, narrow) for leaf, type in pairs]
            return bridged.deliver(self._apply(bridged.routine(narrow), leaves), bound)

    def _capture(self, driver: CaptureDriver) -> tuple[_BridgedCapture, BoundInputs]:
        driver.is_singular = True  # The framework cannot ask for the slow path later.
        with self._lock, differentiating(CUSTOM_ORDERS), rolling_solvers(is_solver):
            while True:
                with driver.attempt():
                    capture, bound = driver.capture()
                    if self._assumptions.may_trace and _needs_constants(capture, bound):
                        raise ConstantsNeeded
                    break
            bridged = _BridgedCapture(capture)
            if obstacle := bridged.obstacle():
                raise self._refusal(*obstacle)
            if capture.sourceless and not bridged.bind(driver.call):
                raise self._refusal("changes an object unseen", "Define it in a file")
            self._captures = (bridged, *self._captures[: MOST_SPECIALISATIONS - 1])
        return bridged, bound

    def _refusal(self, what: str, remedy: str) -> Exception:
        """It names the function, since the line that called it is usually the framework's."""
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        source = code and SourceLine(code.co_filename, code.co_firstlineno, code.co_name)
        why = f"a function that another framework calls {what}"
        return UnsupportedError(explain(why, remedy, source))


def _needs_constants(capture: Capture, bound: BoundInputs) -> bool:
    """Whether inputs that could be constants have led to a guard, or to a dynamic result shape.

    A framework's compiled code can neither recover from a failed guard, nor take a shape from a
    number.
    """
    is_dynamic = any(type.free_symbols for type in capture.program.output_types)
    has_integer = any(isinstance(leaf, int | np.integer) for leaf in bound.leaves)
    return capture.may_fail_guard or (is_dynamic and has_integer)


class _Copying(Wrapper):
    """Calls a function and copies its results, since a framework has no views of NumPy's kind."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = clone(self.function)(*args, **kwargs)
        assert active.recording is not None
        return trees.map_leaves(_copy, as_tree(active.recording, result))


def _copy(leaf: Any) -> Any:
    return from_value(to_value(trees.as_array(leaf)), Kind.ARRAY)


class _BridgedCapture:
    """One capture, which holds for all values of the framework's arrays."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.bind = Binder(capture, ()).bind
        self._routines: dict[Narrowing, Routine] = {}
        outcome, count = capture.outcome, capture.outcome.result.leaf_count
        self._results = outcome.slots[:count]
        # A library's memo cache may store constants, and those writes are made at each call.
        self._writes = replace(outcome, result=trees.flatten(None)[1], slots=outcome.slots[count:])
        self._constants = list(map(_constant, capture.program.outputs))

    def obstacle(self) -> tuple[str, str] | None:
        """What the function does that no framework could repeat, and the remedy."""
        program = self.capture.program
        stored = (
            slot.base if isinstance(slot, ViewOutput) else slot for slot in self._writes.slots
        )
        calls = (eq.params["function"] for eq in program.walk() if eq.primitive is host_call)
        if self.capture.written:
            return (
                "writes to an argument, or to an array or a random stream that outlives it",
                "Write to a copy, and draw with a key",
            )
        if any(
            isinstance(x, ProgramOutput) and self._constants[x.position] is None for x in stored
        ):
            return "stores a computed value in an object that outlives it", "Return the value"
        if any(getattr(call, "objects", ()) or getattr(call, "makes", ()) for call in calls):
            return (
                "draws from a NumPy generator, or gives a callback an object that may change",
                "Draw with nl.random, and give a callback arrays and numbers only",
            )
        if any(is_opaque(type.dtype) for type in program.output_types):
            return "returns keys or other opaque elements", "Return nl.random.key_data of them"
        return None

    def routine(self, narrow: Narrowing) -> Routine:
        if narrow not in self._routines:
            program = self.capture.program
            outputs = tuple(
                program.outputs[x.position] for x in self._results if type(x) is ProgramOutput
            )
            program = Program(program.inputs, program.equations, outputs)
            self._routines[narrow] = Routine.of(_in_stored_dtypes(program, narrow))
        return self._routines[narrow]

    def deliver(self, outputs: Sequence[Any], bound: BoundInputs) -> Any:
        self._writes.deliver(self._constants, bound.references)
        computed = iter(outputs)
        return self.capture.outcome.result.unflatten(
            next(computed) if type(slot) is ProgramOutput else bound.references[slot.position]  # type: ignore[union-attr]
            for slot in self._results
        )


def _constant(atom: Any) -> Any:
    is_fixed = isinstance(atom, Literal) and not atom.type.free_symbols
    return np.broadcast_to(atom.value, atom.type.shape).copy() if is_fixed else None


def _stored(leaf: Any, type: ArrayType, narrow: Narrowing) -> Any:
    """A leaf as the framework can hold it."""
    if isinstance(leaf, Foreign):
        return leaf.array
    array = np.asarray(leaf, type.dtype)
    if is_opaque(type.dtype):
        words = opaque.unwrap.evaluate(array).astype(np.uint64)
        return np.stack([words >> 32, words]).astype(np.uint32)
    narrowed = array.astype(narrow(array.dtype), copy=False)
    if narrowed is not array and array.dtype.kind in "iu" and (narrowed != array).any():
        raise _too_wide(narrowed.dtype)()
    return narrowed


def _too_wide(dtype: np.dtype[Any]) -> Failure:
    return Failure(OverflowError, f"an integer does not fit {dtype}; turn on the 64-bit mode")


def _in_stored_dtypes(program: Program, narrow: Narrowing) -> Program:
    """``program`` with inputs and outputs in the framework's dtypes. It computes in NumPy's.

    The words of an opaque input, such as a random key, arrive as their upper and lower halves.
    """

    def stored_type(type: ArrayType) -> ArrayType:
        if is_opaque(type.dtype):
            return ArrayType((2, *opaque.stored_type(type).shape), np.uint32)
        return ArrayType(type.shape, narrow(type.dtype))

    def taken(x: Value, type: ArrayType) -> Value:
        if not is_opaque(type.dtype):
            return cast(x, type.dtype)
        upper, lower = (cast(row(x, half), np.uint64) for half in (0, 1))
        words = cast(upper << 32 | lower, opaque.stored_type(type).dtype)
        return opaque.wrap(words, dtype=type.dtype)

    def given(x: Value) -> Value:
        narrowed = cast(x, narrow(x.dtype))
        if narrowed.dtype != x.dtype and x.dtype.kind in "iu":
            fail_where(cast(narrowed, x.dtype) != x, _too_wide(narrowed.dtype))
        return narrowed

    def emit(inputs: Values) -> Values:
        return list(map(given, inline(program, list(map(taken, inputs, program.input_types)))))

    return stage(emit, map(stored_type, program.input_types))[0]
