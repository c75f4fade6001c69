"""Automatic compilation: a transform that is called again without ``jit`` compiles by itself.

Compiling is only a shortcut here. Whatever goes wrong on that way, the call is made uncompiled,
with the same log of calls to Python, so that it has that path's result, error and effects.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import sys
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from numlift.api.jit import Compiled, Options, is_jit_disabled
from numlift.api.specialisation import Miss, Specialisation
from numlift.capture.assumptions import Assumptions
from numlift.capture.calls import BoundInputs, Mode
from numlift.capture.driver import CaptureDriver
from numlift.capture.signals import LongLoop, is_interrupt
from numlift.capture.state.logged_calls import Call
from numlift.capture.trees import exact
from numlift.capture.wrapper import Wrapper
from numlift.ir.context import settings
from numlift.transforms.functions import Transform, captured, run_uncompiled

MOST_FUNCTIONS = 128

# In uncompiled calls. They are counted, not timed, so that each run of a script has the same bits.
_COMPILATION_COST = 16
_MOST_CREDIT = 8 * _COMPILATION_COST
_BACKOFF, _LEAST_INCOME = 4, 1 / 16


class CompileBudget:
    """Decides whether to compile for a call that no cached program serves.

    A hit earns the uncompiled call that it saves. A miss earns less after each compilation, which
    bounds what is wasted on a function that never repeats itself.
    """

    def __init__(self, calls: int = 0) -> None:
        self.calls = self._counted = calls
        self._credit: float = _COMPILATION_COST  # For the program that takes what has changed.
        self._income: float = _COMPILATION_COST

    def spend(self) -> bool:
        """Count the latest call as a miss, and pay for a compilation if there is the credit."""
        hits, self._counted = self.calls - self._counted - 1, self.calls
        if self.calls < 2:
            return False
        self._credit = min(self._credit + max(hits, 0) + self._income, _MOST_CREDIT)
        if self._credit < _COMPILATION_COST:
            return False
        self._credit -= _COMPILATION_COST
        self._income = max(self._income / _BACKOFF, _LEAST_INCOME)
        return True


class AutomaticCaller:
    """Makes the calls of one transformed function."""

    def __init__(self, transform: Transform) -> None:
        self.programs = _programs_for(_code_key(transform))
        # A first call is charged to all transforms of this code, as a loop may write one anew.
        self.budget = self.programs.first_calls
        self._own_budget = CompileBudget(calls=1)

    def call(self, transform: Transform, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_debugged():
            return _uncompiled(transform, *args, **kwargs)
        self.budget.calls += 1
        try:
            return self.programs.__call__(transform, *args, **kwargs)
        finally:
            self.budget = self._own_budget


def is_debugged() -> bool:
    """Whether something follows this thread's lines of Python, as a debugger does."""
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    return sys.gettrace() is not None


def _uncompiled(transform: Transform, /, *args: Any, **kwargs: Any) -> Any:
    return captured(transform.apply, *args, **kwargs)


class _SharedPrograms(Compiled):
    """The specialisations of all transforms of one code, which take the transform as an argument.

    So guards tell apart the closures and objects behind that code, and no program holds one.
    """

    def __init__(self) -> None:
        super().__init__(_uncompiled, Options(fallback="allow"))
        self.first_calls = CompileBudget()
        self._mode = Mode(is_automatic=True)
        self._assumptions.changes_before_tracing = 1

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any], miss: Miss | None) -> Any:
        if is_jit_disabled() or settings.get().observer:
            return _uncompiled(*args, **kwargs)
        call = Call(keeps_log=True)

        def compiled(mode: Mode, miss: Miss | None) -> Any:
            driver = CaptureDriver(self.function, args, kwargs, self._assumptions, mode)
            return self._try_compiled(driver.continuing(call), miss)

        def uncompiled(mode: Mode) -> Any:
            driver = CaptureDriver(args[0].apply, args[1:], kwargs, Assumptions(), mode)
            return run_uncompiled(driver.continuing(call))

        if (result := compiled(self._mode, miss)) is _Unserved.DECLINED:
            with contextlib.suppress(LongLoop):
                return uncompiled(Mode(is_eager=True, stops_at_long_loops=True))
            # Compiling is quicker than unrolling that loop, unless it has to unroll it too.
            result = compiled(self._mode._replace(stops_at_long_loops=True), None)
        return uncompiled(Mode(is_eager=True)) if result is _Unserved.FAILED else result

    def _try_compiled(self, driver: CaptureDriver, miss: Miss | None) -> Any:
        """The result of a cached or a new program, or an ``_Unserved`` if nothing is written."""
        try:
            return self._run(driver, miss)
        except _NoCredit:
            return _Unserved.DECLINED
        except LongLoop:
            return _Unserved.FAILED
        except Exception as error:
            if driver.call.has_outputs or is_interrupt(error):
                raise
            return _Unserved.FAILED
        finally:
            driver.release_locks()

    def _specialise(self, driver: CaptureDriver) -> tuple[Specialisation, BoundInputs]:
        budget: CompileBudget = _transform_of(driver).caller.budget
        if not (driver.mode.stops_at_long_loops or budget.spend()):
            raise _NoCredit
        return super()._specialise(driver)

    def _note_recompilation(self, driver: CaptureDriver) -> None:
        """Nobody has asked for compiled code, so nobody is warned if it is of no use."""

    def _function_of(self, driver: CaptureDriver) -> Callable[..., Any]:
        return _transform_of(driver)


class _Unserved(enum.Enum):
    DECLINED = enum.auto()
    FAILED = enum.auto()


class _NoCredit(Exception):
    pass


def _transform_of(driver: CaptureDriver) -> Transform:
    transform: Transform = driver.call.arguments[0][0]
    return transform


@functools.lru_cache(maxsize=MOST_FUNCTIONS)
def _programs_for(key: Hashable) -> _SharedPrograms:
    return _SharedPrograms()


def _code_key(function: Any) -> Any:
    """What callables have in common that differ only in their closures, objects or arguments."""
    cls = type(function)
    if issubclass(cls, Wrapper):
        options = [getattr(function, name) for name in function.defined_by or ()]
        return cls, exact(options), _code_key(function.function)
    if cls is functools.partial or cls is MethodType:
        return _code_key(function.__func__ if cls is MethodType else function.func)
    if cls is FunctionType:
        return function.__code__, id(function.__code__)
    return function.__name__ if cls is np.ufunc else cls
