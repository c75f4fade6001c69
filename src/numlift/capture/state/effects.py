"""Calls of impure code that is not rewritten, each sent to the handler for its class of purity.

A handler guards the call's result, has the program repeat the call, or ends the capture.
"""

from __future__ import annotations

import functools
import inspect
import io
import itertools
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from numlift.capture.context.scope import current_scope
from numlift.capture.plain import call_plain, concrete, is_known
from numlift.capture.signals import needs_python, pass_on_interrupt, refusal
from numlift.capture.state import draws, locks, logged_calls
from numlift.capture.state.environment import guard_source
from numlift.capture.state.exposure import expose, has_buffer, is_opaque
from numlift.capture.state.libraries import is_internal_frame, module_of
from numlift.capture.state.paths import MethodQuery, held
from numlift.capture.state.purity import Purity, name_of, purity_of
from numlift.capture.state.python_calls import emit_python_call
from numlift.capture.state.recording import Recording, active
from numlift.capture.state.repeats import repeat
from numlift.capture.tracer import Tracer
from numlift.ir import user_line

Handler = Callable[[Recording, Any, tuple[Any, ...], dict[str, Any]], Any]

_WRITING = {"write", "writelines", "flush"}
_SETTINGS = {"simplefilter", "filterwarnings", "resetwarnings"}
_READING_BUFFERS = {"tobytes", "tolist", "decode", "hex", "index", "count", "find", "__getitem__"}
_SEEDS = ("rng", "seed", "random_state")


def handler_for(state: Recording, function: Any, args: Any, kwargs: Any) -> Handler | None:
    """How to capture a call of ``function``, unless running it now will do."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_external = state.path_of(owner) is not None
    if draws.is_generator(owner):
        return draws.shuffle if name == "shuffle" else draws.draw
    if is_external and locks.is_lock(owner):
        return locks.call_method
    if is_external and isinstance(owner, io.IOBase) and name in _WRITING:
        return _output
    if is_external and module_of(type(owner)).partition(".")[0] == "tqdm":
        return _output
    state.sets_filters |= function is np.seterr or function is np.geterr
    if name == "pack_into" and any(map(state.path_of, args)):
        return _repeat_on_buffer
    if function is time.sleep:
        return _sleep
    if function is warnings.warn:
        return _warn
    kind = purity_of(function)
    if kind not in (Purity.PURE, Purity.READS_FILES):
        return _HANDLERS[kind]
    given = [*args, *kwargs.values()]
    if function is not functools.partial and any(
        is_opaque(state, x) for x in (function, owner, *given)
    ):
        return repeat
    if _may_change_buffer(state, function, args):
        return _repeat_on_buffer
    if name == "getLogger" and module_of(function) == "logging":
        return _logger
    if kind is Purity.READS_FILES:
        return None if _guard_files(state, function, args, kwargs) else _repeat_on_files
    if function is np.datetime64 and any(type(x) is str and x in ("now", "today") for x in given):
        return repeat
    if (
        name in _SETTINGS
        and module_of(function) == "warnings"
        and warnings.filters is state.filters
    ):
        return _set_filters
    return repeat if may_draw(function, args, kwargs) else None


def _may_change_buffer(state: Recording, function: Any, args: Any) -> bool:
    """Whether it is a method that may write to an external ``bytearray`` or its like."""
    is_unbound = hasattr(function, "__objclass__") and not hasattr(function, "__self__")
    owner = args[0] if is_unbound and args else getattr(function, "__self__", None)
    if state.path_of(owner) is None or isinstance(owner, Tracer | np.ndarray | np.generic):
        return False
    return has_buffer(owner) and function.__name__ not in _READING_BUFFERS


def _repeat_on_buffer(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    needs_python(f"`{function.__name__}` may write to a buffer that outlives the call")
    return repeat(state, function, args, kwargs)


def _logger(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    """A name always gives the same logger, which outlives the call."""
    logger = function(*args, **kwargs)
    return logger if state.path_of(logger) else state.read(held(logger), logger)


def may_draw(function: Any, args: Any, kwargs: Any) -> bool:
    """Whether it is a function of SciPy's that takes a generator, and is given no fixed seed."""
    if not module_of(function).startswith("scipy"):
        return False
    if any(map(draws.is_generator, (*args, *kwargs.values()))):
        return True
    try:
        signature = inspect.signature(function)
        given = signature.bind_partial(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return False
    seeds = [given.get(name) for name in _SEEDS if name in signature.parameters]
    return bool(seeds) and not any(isinstance(seed, int | np.integer) for seed in seeds)


def call_on_constants(function: Any, args: Any, kwargs: Any) -> Any:
    """Run a function of SciPy's whose code cannot be followed, unless it draws random numbers."""
    state, generator = active.recording, np.random.get_bit_generator()  # type: ignore[attr-defined]
    assert state is not None
    if not may_draw(function, args, kwargs):
        before = generator.state
        result = call_plain(function, args, kwargs)
        if pickle.dumps(generator.state) == pickle.dumps(before):
            return result
        generator.state = before
    return repeat(state, function, args, kwargs)


def _guard_files(state: Recording, function: Any, args: Any, kwargs: Any) -> bool:
    """Guard the file that the call reads. False if it may write, or no guard would do."""
    if isinstance(owner := getattr(function, "__self__", None), os.PathLike):
        args = owner, *args
    has_mode = function.__name__ in ("open", "load") and len(args) > 1
    mode = args[1] if has_mode else kwargs.get("mode", kwargs.get("mmap_mode"))
    if state.has_repeated or kwargs.get("opener") or not set(str(mode or "")).isdisjoint("wax+"):
        return False
    sources = args[:1] or [x for x in kwargs.values() if isinstance(x, str | os.PathLike)]
    return current_scope().eager or all(guard_source(state, x) for x in concrete(sources))


def _repeat_on_files(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    if function.__name__ == "open":  # Known beforehand, so that no file is emptied in vain.
        needs_python("it opens a file that it writes, or that no guard can follow")
    return repeat(state, function, args, kwargs)


def _ask_again(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    if state.has_repeated or not is_known((args, kwargs)):
        return repeat(state, function, args, kwargs)
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "__call__")
    if state.path_of(owner) is None:
        owner, name = function, "__call__"
    args, kwargs = concrete(expose(state, (args, kwargs)))
    query = MethodQuery.of(name, args, kwargs)
    try:
        answer = query(owner)
    except Exception as error:  # No guard can hold an error.
        pass_on_interrupt(error)
    else:
        return state.read((state.path_of(owner) or held(owner)).apply(query), answer)
    return repeat(state, function, args, kwargs)


def _fresh(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    """Make the object once, as external state. If that is read, the next capture repeats it."""
    scope, site = current_scope(), (name_of(function), user_line())
    is_repeated = scope.eager or scope.session.is_automatic or site in state.assumptions.repeated
    if is_repeated or not is_known((args, kwargs)):
        return repeat(state, function, args, kwargs)
    result = function(*concrete(args), **concrete(kwargs))
    state.locate(result, path := held(object()).call())
    scope.session.unrepeated[path] = site
    return result


def read_results(state: Recording) -> set[Any]:
    """The sites of the calls that were not repeated, but whose results the code has used."""
    sites = state.scope.session.unrepeated
    used = [*state.reads, *state.references] if sites else []
    used += (x for guard in state.guards.values() if sites for x in (guard.path, guard.expected))
    return {site for path, site in sites.items() if any(x.is_within([path]) for x in used)}


def _poll(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    scope = current_scope()
    if state.has_repeated or not is_known((args, kwargs)) or not scope.session.marks_effects:
        return _ask_again(state, function, args, kwargs)
    args, kwargs = concrete(expose(state, (args, kwargs)))
    try:
        answer = function(*args, **kwargs)
    except OSError:
        return repeat(state, function, args, kwargs)
    if scope.is_in_loop and not scope.is_batched and type(answer) in (bool, int, float):
        state.pin(getattr(function, "__self__", None))
        return logged_calls.emit(state, function, args, kwargs, like=answer)
    if scope.eager:
        return answer
    if is_known(seen := _ask_again(state, function, args, kwargs)) and seen != answer:
        needs_python(f"the answer of `{function.__name__}` changes during the call")
    return seen


def _synchronise(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    why = f"`{name_of(function)}` lets other threads or processes see or change the state"
    needs_python(why)
    if current_scope().session.is_replay and not state.written_arrays:
        return repeat(state, function, args, kwargs)
    raise refusal(why, "Call it outside the derivative or the vmap, or through nl.callback")


def _set_filters(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    """Outside ``catch_warnings``, the change outlives the call."""
    function(*args, **kwargs)
    emit_python_call(state, function.__name__, (function, args, kwargs), _nothing, runs=())


def _refuse_workers(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    raise refusal(
        "the code hands work to other threads or processes, where numlift cannot follow it",
        "Use a plain loop or nl.vmap: compiled code has threads of its own",
    )


def _clock(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    return logged_calls.emit(state, function, args, kwargs, like=function(*args, **kwargs))


def _output(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    file = kwargs.get("file")
    if function is print and file is not None and state.path_of(file) is None:
        function(*args, **kwargs)  # The function's own buffer, which it may read back.
        return
    name = function.__name__
    call = function, args, kwargs
    if (owner := getattr(function, "__self__", None)) is not None and state.path_of(owner):
        call = logged_calls.MethodCaller(name), (owner, *args), kwargs
    emit_python_call(state, name, call, _nothing, runs=args)


def _sleep(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    scope, line = current_scope(), user_line()
    if scope.is_in_loop or line in state.sleeps:
        needs_python("a loop sleeps, as if waiting for another thread to change something")
    state.sleeps.add(line)
    _output(state, function, args, kwargs)
    if scope.eager:
        state.forget_reads()


def _nothing(result: Any) -> None:
    return None


def _warn(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    _emit_warning(state, *args, **kwargs)


def _emit_warning(
    state: Recording, message: Any, category: Any = None, stacklevel: int = 1, **unused: Any
) -> None:
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    *_, frame = itertools.islice(user_frames(), max(stacklevel, 1))
    module, line = frame.f_globals.get("__name__", ""), frame.f_lineno
    # Filters that the function itself set are in force now, but will not be at later calls.
    callers = set(map(id, state.warning_filters))
    own = itertools.takewhile(lambda entry: id(entry) not in callers, warnings.filters)
    for action, text, kind, place, number in own:
        matches = _matches(text, str(message)) and _matches(place, module) and number in (0, line)
        if matches and issubclass(category, kind):
            if action == "ignore":
                return
            if action == "error":
                raise message if isinstance(message, Warning) else category(message)
            break
    _output(state, _Warning(category, frame).warn, (str(message),), {})


class _Warning:
    """Issues warnings of one category, as from the line that a frame is now at."""

    def __init__(self, category: type[Warning], frame: FrameType) -> None:
        module = frame.f_globals.get("__name__", "")
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        self._details = category, frame.f_code.co_filename, frame.f_lineno, module, registry

    def warn(self, text: str) -> None:
        warnings.warn_explicit(text, *self._details)


def _matches(pattern: Any, text: str) -> bool:
    return pattern is None or (pattern == text if type(pattern) is str else pattern.match(text))


_HANDLERS: dict[Purity, Handler] = {
    Purity.GUARDED: _ask_again,
    Purity.POLLED: _poll,
    Purity.SYNCHRONISES: _synchronise,
    Purity.REPEATED: repeat,
    Purity.FRESH: _fresh,
    Purity.OUTPUT: _output,
    Purity.CLOCK: _clock,
    Purity.DRAW: draws.draw,
    Purity.REFUSED: _refuse_workers,
}


def user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_internal_frame(frame):
            yield frame
        frame = frame.f_back
