"""``callback`` and ``debug_print``: plain Python that a program runs at each call, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from numlift.capture import hooks, trees
from numlift.capture.callees.rewriting import is_rewritten
from numlift.capture.context.scope import current_scope
from numlift.capture.plain import lower
from numlift.capture.python.texts import join_text, split_text
from numlift.capture.signals import refusal
from numlift.capture.state import host
from numlift.capture.state.paths import ARGS, KWARGS
from numlift.capture.state.recording import Recording, active
from numlift.capture.tracer import Tracer
from numlift.ir import ArrayType
from numlift.ir.builder import detached
from numlift.ops.dimensions import as_shape
from numlift.ops.refusals import supported_dtype

# Makes an object anew at each call, from that call's values and objects.
Recipe: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]


def callback(
    function: Callable[..., Any], /, *args: Any, result_type: Any = None, **kwargs: Any
) -> Any:
    """Call ``function(*args, **kwargs)`` in plain Python, with real values, at each call.

    ``result_type`` describes what it returns: a dtype for a scalar, an array or an ``ArrayType``
    with the shape and dtype, or a nest of them. Without one, the result is ``None``.
    """
    if not callable(function):
        raise TypeError(f"a callback must be callable, not {function!r}")
    described, structure = trees.flatten(result_type, lambda leaf: leaf is not None, _open_nest)
    types = list(map(_type_of, described))
    name = getattr(function, "__name__", "the callback")
    dtypes = [type.dtype for type in types]
    if (state := active.recording) is None:
        results = _converted(name, structure, dtypes, function(*args, **kwargs))
        if (shapes := [x.shape for x in results]) != [type.shape for type in types]:
            raise TypeError(
                f"`{name}` returned the shapes {shapes}, which result_type does not give"
            )
        return structure.unflatten(x[()] for x in results)
    parts = _Parts(state)
    recipe = parts.recipe((function, args, kwargs))

    def run(*given: Any) -> list[Any]:
        *objects, values = given
        with hooks.suspended(), detached():  # Capture runs it too, if Python needs its result.
            return _converted(name, structure, dtypes, _partial(*recipe(values, objects))())

    run.__name__ = name
    results = host.emit(state, run, [parts.tracers], {}, parts.objects, types or None)
    if (scope := current_scope()).eager and scope.certain:  # As a `print` here would.
        scope.session.examples.run_effects()
    return structure.unflatten(results or ())


def debug_print(template: str, /, *args: Any, **kwargs: Any) -> None:
    """Print ``template.format(*args, **kwargs)``, with real values, whenever this line runs."""
    if not isinstance(template, str):
        raise TypeError("debug_print takes a format first, as in debug_print('x = {}', x)")
    callback(_print_formatted, template, args, kwargs)


def _print_formatted(template: str, args: Any, kwargs: Any) -> None:
    print(template.format(*args, **kwargs))


def _open_nest(value: Any) -> trees.Opened | None:
    return None if isinstance(value, ArrayType) else trees.open_container(value)


def _type_of(described: Any) -> ArrayType:
    if isinstance(described, type | np.dtype | str):
        return ArrayType((), supported_dtype(described))
    if not (hasattr(described, "shape") and hasattr(described, "dtype")):
        raise TypeError(f"result_type must hold dtypes, arrays or ArrayTypes, not {described!r}")
    return ArrayType(as_shape(lower(described.shape)), supported_dtype(described.dtype))


def _converted(name: str, structure: trees.Structure, dtypes: list[Any], result: Any) -> list[Any]:
    is_whole = structure.cls is None and dtypes  # Then a list is an array, and not a nest.
    leaves = [result] if is_whole else trees.flatten_like(structure, result)
    arrays = list(map(np.asarray, leaves))
    for array, dtype in zip(arrays, dtypes, strict=True):
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"`{name}` returned {array.dtype}, but its result_type is {dtype}")
    return [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]


class _Parts:
    """What a callback reaches that differs from call to call, in its closure too."""

    def __init__(self, state: Recording) -> None:
        self.tracers: list[Tracer] = []
        self.objects: list[Any] = []
        self._state = state
        self._opened: set[int] = set()  # The functions being taken apart, which may recur.

    def recipe(self, thing: Any) -> Recipe:
        cls, state = type(thing), self._state
        if isinstance(thing, Tracer):
            self.tracers.append(thing)
            position = len(self.tracers) - 1
            return lambda values, objects: values[position]
        path = state.path_of(thing)
        if id(thing) in state.live or (path is not None and path.is_within((ARGS, KWARGS))):
            self.objects.append(thing)
            position = len(self.objects) - 1
            return lambda values, objects: objects[position]
        if cls is MethodType:
            return self._made_by(MethodType, thing.__func__, thing.__self__)
        if cls is BuiltinMethodType and isinstance(thing.__self__, list | dict | set):
            if state.path_of(thing.__self__) is None:
                why = "a callback cannot change a container that the transformed function made"
                raise refusal(why, "Make the container outside, or give a result_type")
            return self._made_by(getattr, thing.__self__, thing.__name__)
        if cls is BuiltinMethodType and state.path_of(thing.__self__) is not None:
            return self._made_by(getattr, thing.__self__, thing.__name__)
        if path is not None:
            thing = state.original(thing)
            state.pin(thing)
        elif (recipe := self._local(thing)) is not None:
            return recipe
        return lambda values, objects: thing

    def _local(self, thing: Any) -> Recipe | None:
        """For something that the captured code made, and which may hold tracers."""
        cls = type(thing)
        if cls is functools.partial:
            return self._made_by(_partial, thing.func, thing.args, thing.keywords)
        if cls is CellType and thing != CellType():  # It is not empty.
            return self._made_by(CellType, thing.cell_contents)
        if cls is FunctionType and id(thing) not in self._opened:
            if not (thing.__closure__ or is_rewritten(thing.__code__)):
                return None
            self._opened.add(id(thing))
            parts = thing.__closure__, thing.__defaults__, thing.__kwdefaults__
            empty_cells = tuple(CellType() for _ in thing.__closure__ or ())
            blank = _function_like(thing, empty_cells, None, None)  # It keeps no tracer alive.
            recipe = self._made_by(functools.partial(_function_like, blank), *parts)
            self._opened.remove(id(thing))
            return recipe
        if cls is str and len(pieces := split_text(thing, current_scope().session)) > 1:
            self._state.printed.update(id(piece[0]) for piece in pieces if type(piece) is tuple)
            return self._made_by(join_text, *pieces)
        if (opened := trees.open_container(thing)) is not None:
            close = functools.partial(trees.close_container, cls, opened.names, opened.extra)
            return self._made_by(lambda *children: close(children), *opened.children)
        return None

    def _made_by(self, make: Callable[..., Any], *parts: Any) -> Recipe:
        recipes = list(map(self.recipe, parts))
        return lambda values, objects: make(*(recipe(values, objects) for recipe in recipes))


def _partial(function: Any, args: Any, kwargs: Any) -> Any:
    return functools.partial(function, *args, **kwargs)


def _function_like(model: Any, closure: Any, defaults: Any, keyword_defaults: Any) -> Any:
    function = FunctionType(model.__code__, model.__globals__, model.__name__, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function
