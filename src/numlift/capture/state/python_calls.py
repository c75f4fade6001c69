"""Emitting a call of arbitrary Python, whose arguments are rebuilt with real values at each run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import field
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.capture import trees
from numlift.capture.context.scope import current_scope
from numlift.capture.signals import refusal
from numlift.capture.source.bytecode import is_rewritten
from numlift.capture.state import logged_calls
from numlift.capture.state.barriers import Barrier
from numlift.capture.state.journal import NamedSlot, stored_attributes
from numlift.capture.state.paths import ARGS, KWARGS
from numlift.capture.state.purity import is_immutable
from numlift.capture.state.recording import Recording, active, suspended
from numlift.capture.texts import join_text, split_text
from numlift.capture.tracer import Tracer, constant, from_value
from numlift.capture.unions.joining import UnionTracer, picked
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, SourceLine, building, user_line
from numlift.ir.builder import detached
from numlift.ir.value import Value
from numlift.ops.error_settings import ErrorSettings
from numlift.ops.primitives import host_call
from numlift.ops.refusals import explain


@dataclass
class _Materials:
    """One call's values and external objects, and the copies that were made from them."""

    values: Sequence[Any]
    objects: Sequence[Any]
    copies: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    """Makes an object anew at each call, as ``make`` of some parts. It is data, so that it pickles.

    ``make`` may instead name a field of the materials, for the item at the position in ``parts``.
    """

    make: Any
    parts: tuple[Any, ...]
    is_mutable: bool = False

    def __call__(self, materials: _Materials) -> Any:
        if type(self.make) is str:
            return getattr(materials, self.make)[self.parts[0]]
        made = self.make(
            *(part(materials) if type(part) is Recipe else part for part in self.parts)
        )
        if self.is_mutable:
            materials.copies.append(made)
        return made


class Outputs(NamedTuple):
    result: Any
    written: dict[int, Any]  # The arrays that the call changed, by their positions as operands.
    kept: tuple[int, ...]  # Those that something still refers to, such as the result.


@dataclass(frozen=True, eq=False)
class RepeatedCall:
    """Rebuilds a callable with its arguments, and calls it.

    It gives ``finish`` of the result. Without that, it gives ``Outputs``, and may write to arrays.
    """

    name: str
    recipe: Recipe
    finish: Callable[[Any], Any] | None
    barrier: Barrier | None
    source: SourceLine | None
    settings: ErrorSettings | None = None  # Engines otherwise ignore floating-point errors.

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *given: Any) -> Any:
        *objects, values, pending = given
        materials = _Materials(values, objects)
        function, args, kwargs = self.recipe(materials)
        arrays = {k: x for k, x in enumerate(values) if type(x) is np.ndarray}
        contents = {k: x.tobytes() for k, x in arrays.items()}
        before = list(map(_contents, materials.copies))
        action: Callable[[], Any] = functools.partial(function, *args, **kwargs)
        if self.settings is not None:
            action = functools.partial(_under, self.settings, action)
        counts = {} if self.finish else {k: sys.getrefcount(arrays[k]) for k in arrays}
        action = functools.partial(self.barrier.call, action, pending) if self.barrier else action
        if building() is None and active.recording is None:
            result = action()
        else:
            with suspended(), detached():  # Capture runs it too, if Python needs its result.
                result = action()
        kept = [k for k in counts if sys.getrefcount(arrays[k]) > counts[k]]
        written = {k: x for k, x in arrays.items() if x.tobytes() != contents[k]}
        if (written and self.finish) or before != list(map(_contents, materials.copies)):
            why = (
                f"`{self.name}` changed an array, a container or a variable of the transformed "
                "function, of which it has only a copy"
            )
            remedy = "Have it change a copy of its own, or return the new value with result_type"
            raise UnsupportedError(explain(why, remedy, self.source))
        return self.finish(result) if self.finish else Outputs(result, written, tuple(kept))


def _under(settings: ErrorSettings, action: Callable[[], Any]) -> Any:
    with settings.applied():
        return action()


def _contents(copy: Any) -> Any:
    if type(copy) is CellType:
        return id(NamedSlot(copy, "cell_contents").get())
    if isinstance(copy, dict | list | set):
        return list(map(id, [*copy, *copy.values()] if isinstance(copy, dict) else copy))
    return {name: id(value) for name, value in stored_attributes(copy).items()}


class PreparedCall:
    """A callable with its arguments, taken apart for a Python call to put together again.

    Whatever in ``runs`` is not plain data may run code that looks at external state, which makes
    the call a barrier.
    """

    def __init__(self, state: Recording, name: str, call: Any, runs: Any) -> None:
        parts = _RecipeBuilder(state)
        self._state, self._name, self._recipe = state, name, parts.recipe(call)
        self.tracers, self._objects = parts.tracers, parts.objects
        self.local_object = parts.local_object
        """One that the function made, may change, and that cannot be made anew at each call."""
        is_data = not trees.flatten(runs, _is_object)[0] and not state.journal.is_within(
            lambda holder, _: any(state.original(x) is holder for x in _containers(runs))
        )
        is_barrier = current_scope().session.marks_effects and not is_data
        self._barrier = Barrier(state, runs, f"`{name}`") if is_barrier else None
        pending = self._barrier.operands if self._barrier else []
        self._operands = [self.tracers, pending]
        self._values = [x.read() for x in (*self.tracers, *pending)]

    def logged_function(
        self, finish: Callable[[Any], Any] | None = None
    ) -> logged_calls.LoggedFunction:
        settings = None if (current := ErrorSettings.current()).is_silent else current
        parts = self._name, self._recipe, finish, self._barrier
        function = RepeatedCall(*parts, user_line(), settings)
        return logged_calls.prepare(
            self._state, function, (self._operands, {}), self._objects, (), True
        )

    def run_now(self, function: logged_calls.LoggedFunction) -> Any:
        """What ``function`` gives for the call at hand. The log keeps it for the Python call."""
        evaluator, call = current_scope().session.evaluator, logged_calls.running_call()
        if not all(evaluator.has(value.atom) for value in self._values):
            raise refusal(
                f"`{self._name}` is given a value that is known only at run time",
                "Call it through nl.callback, with a result_type",
            )
        evaluator.run_effects()
        evaluator.run_slow_checks()
        arrays = [np.array(evaluator.evaluate(value.atom)) for value in self._values]
        position = call.position
        try:
            return function.result(arrays)
        finally:
            call.position = position

    def emit(self, function: Callable[..., Any], types: Sequence[ArrayType]) -> list[Value]:
        if self._barrier is not None:
            self._barrier.expose_arrays()
        # Read again, so that no older version of an exposed array has to be kept.
        values = (x.read() for operands in self._operands for x in operands)
        results = host_call.bind(*values, function=function, types=tuple(types))
        if self._barrier is not None:
            self._barrier.expose_arrays()
        return results


def emit_python_call(
    state: Recording,
    name: str,
    call: tuple[Any, Sequence[Any], dict[str, Any]],
    finish: Callable[[Any], Any],
    types: Sequence[ArrayType] = (),
    *,
    runs: Any,
) -> list[Tracer]:
    """Have the program make ``call`` here. ``finish`` turns its result into arrays of ``types``."""
    prepared = PreparedCall(state, name, call, runs)
    results = prepared.emit(prepared.logged_function(finish), types)
    if (scope := current_scope()).eager and scope.certain:  # In step with a debugger.
        scope.session.evaluator.run_effects()
    return list(map(from_value, results))


def emit_raise(state: Recording, error: Exception) -> bool:
    """Have the program raise an error that shows traced values, with the real ones, if it can."""
    if not state.barriers or current_scope().trace.outer is not None:
        return False  # Plain Python can repeat such a call, and a Python call would slow it down.
    call: Any = _raise, (type(error), error.args, vars(error)), {}
    emit_python_call(state, "raise", call, _raise, runs=())
    return True


def _raise(kind: type[Exception], args: Any = (), attributes: Any = ()) -> NoReturn:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    raise error


def _is_object(value: Any) -> bool:
    return not (value is None or isinstance(value, Tracer | str | bytes | int | float | np.generic))


def _containers(value: Any) -> list[Any]:
    opened = trees.open_container(value)
    return [value, *(x for child in opened.children for x in _containers(child))] if opened else []


class _RecipeBuilder:
    """What a call reaches that differs from one call to the next, in closures too."""

    def __init__(self, state: Recording) -> None:
        self.tracers: list[Tracer] = []
        self.objects: list[Any] = []
        self.local_object: Any = None
        self._state = state
        self._opened: set[int] = set()  # The things being taken apart, which may recur.

    def recipe(self, thing: Any) -> Any:
        """A ``Recipe``, or the object itself if it serves every call."""
        cls, state = type(thing), self._state
        thing = thing if state.path_of(thing) else constant(thing)
        if cls is UnionTracer:
            thing.check_assigned()
            return self._made_by(picked, tuple(thing.flags), tuple(thing.members))
        if isinstance(thing, Tracer):
            self.tracers.append(thing)
            return Recipe("values", (len(self.tracers) - 1,))
        path = state.path_of(thing)
        if id(thing) in state.live or (path is not None and path.is_within((ARGS, KWARGS))):
            self.objects.append(thing)
            return Recipe("objects", (len(self.objects) - 1,))
        if cls is MethodType:
            parts = self.recipe(thing.__func__), self.recipe(thing.__self__)
            return Recipe(MethodType, parts) if Recipe in map(type, parts) else MethodType(*parts)
        if cls is BuiltinMethodType and not isinstance(thing.__self__, ModuleType | type | None):
            if isinstance(thing.__self__, list | dict | set) and not state.path_of(thing.__self__):
                why = "a callback cannot change a container that the transformed function made"
                raise refusal(why, "Make the container outside, or give a result_type")
            return self._made_by(getattr, thing.__self__, thing.__name__)
        if path is not None:
            thing = state.original(thing)
            state.pin(thing)
        elif id(thing) not in self._opened:
            self._opened.add(id(thing))
            recipe = self._local(thing)
            self._opened.remove(id(thing))
            if recipe is not None:
                return recipe
            if not (callable(thing) or thing is None or is_immutable(thing)):
                self.local_object = thing
        return thing

    def _local(self, thing: Any) -> Recipe | None:
        """For something that the captured code made, and which may hold tracers."""
        cls = type(thing)
        if cls is functools.partial:
            return self._made_by(_partial, thing.func, thing.args, thing.keywords)
        if cls is CellType and thing != CellType():  # It is not empty.
            return Recipe(CellType, (self.recipe(thing.cell_contents),), is_mutable=True)
        if cls is FunctionType and (thing.__closure__ or is_rewritten(thing.__code__)):
            parts = thing.__closure__, thing.__defaults__, thing.__kwdefaults__
            empty_cells = tuple(CellType() for _ in thing.__closure__ or ())
            blank = _function_like(thing, empty_cells, None, None)  # It keeps no tracer alive.
            return Recipe(_function_like, (blank, *map(self.recipe, parts)))
        if cls is str and len(pieces := split_text(thing, current_scope().session)) > 1:
            self._state.printed.update(id(piece[0]) for piece in pieces if type(piece) is tuple)
            return self._made_by(join_text, *pieces)
        opened = trees.open_container(thing) or self._state.open_instance(thing)
        if opened is None:
            return None
        level = cls, opened.names, opened.extra, *map(self.recipe, opened.children)
        return Recipe(_closed, level, not (issubclass(cls, tuple) or cls in trees.registered))

    def _made_by(self, make: Callable[..., Any], *parts: Any) -> Recipe:
        return Recipe(make, tuple(map(self.recipe, parts)))


def _closed(cls: type, names: Any, extra: Any, *children: Any) -> Any:
    return trees.close_container(cls, names, extra, children)


def _partial(function: Any, args: Any, kwargs: Any) -> Any:
    return functools.partial(function, *args, **kwargs)


def _function_like(model: Any, closure: Any, defaults: Any, keyword_defaults: Any) -> Any:
    function = FunctionType(model.__code__, model.__globals__, model.__name__, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function
