"""Which calls must happen anew at each call, and how clocks, printing and warnings do."""

from __future__ import annotations

import io
import itertools
import random
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any

from numlift.capture.plain import concrete
from numlift.capture.signals import refusal
from numlift.capture.state import draws, host
from numlift.capture.state.libraries import is_internal_frame, is_transparent, module_of, overrides
from numlift.capture.state.paths import Question
from numlift.capture.state.python_calls import emit_python_call
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import Tracer

Handler = Callable[[Recording, Any, tuple[Any, ...], dict[str, Any]], Any]

_CLOCKS = {
    getattr(time, name + suffix)
    for name in ("time", "perf_counter", "monotonic", "process_time", "thread_time")
    for suffix in ("", "_ns")
}
_UNREPEATABLE = {"builtins.input", "posix.urandom", "nt.urandom", "uuid.uuid1", "uuid.uuid4"}
_UNREPEATABLE |= {"datetime.now", "datetime.utcnow", "datetime.today", "date.today", "time.ctime"}
_UNREPEATABLE |= {"time.localtime", "time.gmtime", "time.asctime", "time.strftime"}
_LOGGING = {"debug", "info", "warning", "error", "critical", "log"}
_QUESTIONS = {("_contextvars", "get"), ("logging", "isEnabledFor"), ("threading", "is_set")}
_HARMLESS = {"_thread", "_struct", "re"}  # Locks, and objects that never change.
_OUTPUT = {"write", "writelines", "flush"}
_WORKERS = ("threading", "concurrent.futures", "multiprocessing")
_STARTS_WORK = {"Thread", "Process", "Pool", "ThreadPool", "ThreadPoolExecutor"}
_STARTS_WORK |= {"ProcessPoolExecutor", "submit", "map"}


def handler_for(state: Recording, function: Any) -> Handler | None:
    """How to capture a call of ``function``, if it has an effect on the world."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = module_of(function)
    if draws.is_generator(owner):
        return draws.shuffle if name == "shuffle" else draws.draw
    if module.startswith("numpy.random") or function is random.Random:
        return draws.draw
    if module.startswith(_WORKERS) and name in _STARTS_WORK:
        return _refuse_workers
    if function is warnings.warn:
        return _warn
    if function is print or function is time.sleep or (module == "logging" and name in _LOGGING):
        return _output
    if isinstance(owner, io.IOBase) and state.path_of(owner) is not None:
        return _output if name in _OUTPUT else host.refuse
    is_opaque = not (isinstance(owner, Tracer) or is_transparent(type(owner)))
    if is_opaque and state.path_of(owner) is not None:
        return _for_library_object(owner, name)
    if module == "time" and function in _CLOCKS:
        return _clock
    prefix = owner.__name__ if isinstance(owner, type) else module
    return host.refuse if f"{prefix}.{name}" in _UNREPEATABLE else None


def _for_library_object(owner: Any, name: str) -> Handler | None:
    """A method of a lasting object from the standard library may read or change its state."""
    package = module_of(type(owner)).partition(".")[0]
    if package == "tqdm":
        return _output
    if (package, name) in _QUESTIONS:
        return _ask_again
    is_value = isinstance(owner, Hashable) and overrides(type(owner), "__hash__")
    is_harmless = is_value or package in _HARMLESS or isinstance(owner, MethodType | FunctionType)
    return None if is_harmless or package not in sys.stdlib_module_names else _refuse_method


def _ask_again(state: Recording, method: Any, args: Any, kwargs: Any) -> Any:
    path = state.path_of(method.__self__)
    assert path is not None
    question = Question.of(method.__name__, concrete(args), concrete(kwargs))
    return state.read(path.apply(question), question(method.__self__))


def _refuse_method(state: Recording, method: Any, args: Any, kwargs: Any) -> Any:
    raise refusal(
        f"`{method.__name__}` may read or change a {type(method.__self__).__name__} that outlives "
        "the call, which numlift cannot follow",
        "Call it outside the transformed function",
    )


def _refuse_workers(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    raise refusal(
        "the code hands work to other threads or processes, where numlift cannot follow it",
        "Use a plain loop or nl.vmap: compiled code has threads of its own",
    )


def _clock(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    return host.emit(state, function, args, kwargs, like=function(*args, **kwargs))


def _output(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    file = kwargs.get("file")
    if function is print and file is not None and state.path_of(file) is None:
        function(*args, **kwargs)  # The function's own buffer, which it may read back.
        return
    name = function.__name__
    call = function, args, kwargs
    if (owner := getattr(function, "__self__", None)) is not None and state.path_of(owner):
        call = host.Method(name), (owner, *args), kwargs
    emit_python_call(state, name, call, _nothing, runs=args)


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
    is_own = warnings.filters != state.warning_filters
    for action, text, kind, place, number in warnings.filters if is_own else ():
        if (action, text, kind, place, number) in state.warning_filters[1:]:
            break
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


def user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_internal_frame(frame):
            yield frame
        frame = frame.f_back
