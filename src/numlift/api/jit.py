"""``jit``: capture once, compile, and reuse for as long as the guards hold."""

from __future__ import annotations

import inspect
import os
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from numlift.api import engine_choice
from numlift.api.extents import Extents
from numlift.api.guard_wording import why_not
from numlift.api.static_arguments import static_arguments
from numlift.api.variant import Attempt, Variant
from numlift.capture.callees.cloning import clone
from numlift.capture.calls import Bound, capture_call, replay
from numlift.capture.fallback import Policy, report
from numlift.capture.signals import (
    EffectsConflict,
    GuardFailed,
    LessonLearnt,
    SingularPoint,
    SizeMissed,
    SizeNeeded,
    is_interrupt,
)
from numlift.capture.source.text import remember_source
from numlift.capture.state.arguments import Arguments
from numlift.capture.state.checks import Code
from numlift.capture.state.locks import release
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.paths import Path
from numlift.capture.state.recording import History
from numlift.capture.wrapper import Wrapper
from numlift.engines.base import Finding
from numlift.errors import NumliftError, RecompilationWarning, UnsupportedError
from numlift.ir import Shape, SourceLine, building, current_builder, user_line
from numlift.ir.tracebacks import HiddenFrames
from numlift.transforms import optimise
from numlift.transforms.running import Execution, interpreted

MOST_VARIANTS = 64
MOST_PATHS = 4  # Through the branches on traced values, before both sides of each are compiled.
MOST_UNMERGED_PATHS = 16  # Before a call that takes yet another runs in plain Python.
_FALLBACKS = ("warn", "error", "allow")


@dataclass(frozen=True)
class Options:
    static: frozenset[int | str] = frozenset()
    engine: str | None = None
    fast_math: bool = False
    fallback: str = "warn"
    opens_extents: bool = True
    device: str | None = None


class _Conflict(NamedTuple):
    """Calls for which ``applies(args, kwargs)`` holds have been found to need plain Python."""

    applies: Callable[..., bool]
    why: str
    source: SourceLine | None


class Compiled(Wrapper):
    """What ``jit`` returns."""

    # Each instance has its own, so that a call goes straight to generated code.
    __slots__ = ("__call__",)

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function)
        remember_source(inspect.unwrap(function))
        self.options = options
        self.compilations = 0
        self.compile_time = 0.0
        self._variants: tuple[Variant, ...] = ()  # The latest used comes first.
        self._history = History()
        self._extents = Extents()
        self._policy = Policy(options.fallback)
        self._recompilations: deque[Finding] = deque(maxlen=MOST_VARIANTS)
        self._conflicts: deque[_Conflict] = deque(maxlen=MOST_VARIANTS)
        self._misses = 0
        self._lock = threading.RLock()
        self.__call__ = self._call
        _instances.add(self)

    def __getstate__(self) -> tuple[Callable[..., Any], Options]:
        return self.function, self.options

    def __setstate__(self, state: tuple[Callable[..., Any], Options]) -> None:
        Compiled.__init__(self, *state)

    def inline(self, /, *args: Any, **kwargs: Any) -> Any:
        builder = current_builder()
        saved, builder.relaxed = builder.relaxed, builder.relaxed or self.options.fast_math
        try:
            with self._policy.applied():
                return clone(self.function)(*args, **kwargs)
        finally:
            builder.relaxed = saved

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        with HiddenFrames():
            return self._attempt(args, kwargs, None)

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], failed: Attempt | None
    ) -> Any:
        with HiddenFrames():
            return self._attempt(args, kwargs, failed)

    def _attempt(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], failed: Attempt | None
    ) -> Any:
        if building() is not None:
            return self.inline(*args, **kwargs)
        call = Call((args, kwargs), may_open_extents=self.options.opens_extents)
        try:
            return self._run(args, kwargs, call, failed)
        except EffectsConflict as conflict:
            self._report(conflict.why, conflict.source)
            reason = None
        except (NumliftError, MemoryError):
            raise
        except Exception as error:
            if not call.is_cut_short or is_interrupt(error):
                raise
            reason = f"it raised {error!r}, which plain Python does not"
        finally:
            release(call.locks)
        # Nothing is written yet, so Python can get as far as the error, and raise it itself.
        if call.can_start_again:
            result = self.function(*args, **kwargs)
        else:
            result = replay(self.function, self._arguments(args, kwargs), call)
        if reason:
            self._report(reason)
        return result

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        static = {len(args) + k if isinstance(k, int) and k < 0 else k for k in self.options.static}
        return Arguments(args, kwargs, static)

    def _report(self, reason: str, source: SourceLine | None = None) -> None:
        with self._policy.applied():
            report(f"`{getattr(self, '__name__', self.function)}`", source or user_line(), reason)

    def _run(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Call, failed: Attempt | None
    ) -> Any:
        call.is_singular |= failed is not None and failed.failure is SingularPoint
        failed_paths, variants = int(failed is not None and not call.is_singular), self._variants
        for variant in variants:
            is_tried = failed is not None and variant is failed.variant
            if _serves(variant, call) and not is_tried and (bound := variant.bind(args, kwargs)):
                try:
                    result = variant.run(bound, call)
                except GuardFailed as failure:
                    variant.failed_at = failure.source
                    if isinstance(failure, SingularPoint):
                        return self._run(args, kwargs, call, Attempt(variant, SingularPoint))
                    failed_paths += not isinstance(failure, SizeMissed)
                    continue
                self._misses = 0
                if not variant.is_slow_path:
                    self._prefer(variant, bound)
                return result
        call.is_cut_short = False
        for applies, why, source in self._conflicts:
            if applies(args, kwargs):
                raise EffectsConflict(why, source)
        if failed_paths >= MOST_UNMERGED_PATHS and call.can_start_again:
            self._report(f"it has taken over {failed_paths} paths that no one program can hold")
            return self.function(*args, **kwargs)
        try:
            return self._compile_and_run(args, kwargs, call, variants, failed_paths < MOST_PATHS)
        except SingularPoint:
            if call.is_singular:
                raise
        call.is_singular = True
        return self._run(args, kwargs, call, None)

    def _compile_and_run(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        call: Call,
        tried: tuple[Variant, ...],
        guards: bool,
    ) -> Any:
        release(call.locks)  # A thread that is capturing may be waiting for one.
        with self._lock:  # Another thread may have compiled it while this one waited.
            new = (x for x in self._variants if x not in tried and _serves(x, call))
            found = next(((v, bound) for v in new if (bound := v.bind(args, kwargs))), None)
            with self._policy.applied():
                variant, bound = found or self._compile(args, kwargs, call, guards)
        try:
            return variant.run(bound, call)
        except (LessonLearnt, SizeMissed) as failure:
            call.may_open_extents &= not isinstance(failure, SizeMissed)
            return self._compile_and_run(args, kwargs, call, self._variants, guards)
        except SingularPoint:
            raise
        except GuardFailed:
            pass
        if found or guards:
            # A program that fails its own guard rounds differently from NumPy, just at a branch.
            return self._compile_and_run(args, kwargs, call, self._variants, guards and bool(found))
        execution = Execution(variant.capture, bound)
        return execution.run(interpreted(execution.program), bound, call)

    def _variant_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Variant, Bound]:
        """The latest used form whose guards on Python state hold, or a new one. Nothing is run."""
        with self._lock, self._policy.applied():
            call = Call((args, kwargs))
            usual = (variant for variant in self._variants if _serves(variant, call))
            found = ((v, bound) for v in usual if (bound := v.bind(args, kwargs)))
            try:
                return next(found, None) or self._compile(args, kwargs, call, guards=True)
            except SingularPoint:
                call.is_singular = True
                return self._compile(args, kwargs, call, guards=True)
            finally:
                release(call.locks)

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Call, guards: bool
    ) -> tuple[Variant, Bound]:
        """With open extents where they have changed, unless anything at all goes wrong."""
        shapes = {}
        while call.may_open_extents and (
            shapes := self._extents.propose(self._variants, args, kwargs)
        ):
            try:
                return self._compile_for(shapes, args, kwargs, call, guards)
            except SizeNeeded as need:
                self._extents.fix(shapes, need.symbols)
            except Exception as error:
                if (
                    call.python_has_raised
                    or is_interrupt(error)
                    or isinstance(error, SingularPoint)
                ):
                    raise
                break
        try:
            compiled = self._compile_for({}, args, kwargs, call, guards)
        except EffectsConflict as conflict:
            # With both sides of each branch, and repairs, there may be no guard left.
            if conflict.is_of_guard and call.may_guard:
                call.may_guard = False
                return self._compile(args, kwargs, call, guards=False)
            code = Code(on_failure="False")
            code.check(conflict.guards)
            applies = code.compile("args, kwargs", ["return True"])
            self._conflicts.append(_Conflict(applies, conflict.why, conflict.source))
            raise
        self._extents.fix(shapes)  # The symbols were to blame, and not this call's arguments.
        return compiled

    def _compile_for(
        self,
        shapes: dict[Path, Shape],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        call: Call,
        guards: bool,
    ) -> tuple[Variant, Bound]:
        start, options = time.perf_counter(), self.options
        capture, bound = capture_call(
            self.function,
            self._arguments(args, kwargs),
            call,
            self._history,
            eager=False,
            guards=guards,
            repairs=call.is_singular or not call.may_guard,
            relaxed=options.fast_math,
            shapes=shapes,
        )
        engine = options.engine or engine_choice.selected()
        device = options.device or (None if options.engine else engine_choice.selected_device())
        execution = Execution(capture, bound, engine_choice.works_in_place(engine))
        executable = engine_choice.compile_for(engine, optimise(execution.program), device)
        variant = Variant(execution, executable, [] if options.engine else engine_choice.guards())
        variant.is_slow_path = call.is_singular
        if capture.sourceless and not variant.bind(args, kwargs):
            raise UnsupportedError(
                "the function changed an object that outlives the call, or drew from a random "
                f"generator, where numlift could not see it.\n  {capture.sourceless}"
            )
        if self._variants:
            self._recompilations.append(why_not(self._variants[0], self.function, args, kwargs))
        self._variants = (variant, *self._variants[: MOST_VARIANTS - 1])
        self.compilations += 1
        self.compile_time += time.perf_counter() - start
        self._misses += 1
        if self._misses == MOST_VARIANTS:
            warnings.warn(
                f"{self.function!r} has been compiled for each of its last {MOST_VARIANTS} calls. "
                "A shape, a static argument, or a list that it reads keeps changing.",
                RecompilationWarning,
                stacklevel=7,  # Up through ``_call`` to its caller.
            )
        return variant, bound

    def _prefer(self, variant: Variant, bound: Bound) -> None:
        if self._variants[0] is not variant and self._lock.acquire(blocking=False):
            self._variants = (variant, *(other for other in self._variants if other is not variant))
            self._lock.release()
        self.__call__ = variant.shortcut(bound, self._dispatch) or self._call


def _serves(variant: Variant, call: Call) -> bool:
    """Each call tries a usual variant first, so that no result depends on the calls before it."""
    return variant.capture.repairs if call.is_singular else not variant.is_slow_path


_instances: weakref.WeakSet[Compiled] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for compiled in _instances:
        compiled._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)


@overload
def jit(
    f: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    engine: str | None = None,
    device: str | None = None,
    fast_math: bool = False,
    fallback: str = "warn",
) -> Compiled: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    engine: str | None = None,
    device: str | None = None,
    fast_math: bool = False,
    fallback: str = "warn",
) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(
    f: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    engine: str | None = None,
    device: str | None = None,
    fast_math: bool = False,
    fallback: str = "warn",
) -> Any:
    """Compile ``f`` at its first call, and again whenever something that it depends on changes.

    Args:
        f: A function written in NumPy. Without it, the result is a decorator.
        static_argnums: The positions of arguments that stay Python values, and are not traced.
            Each new value of one compiles anew.
        static_argnames: The same, by name.
        engine: One of ``engines()``. By default, the one that is selected at each call.
        device: For JAX or PyTorch: ``"cpu"``, ``"gpu"``, or numbered as ``"gpu:1"``.
        fast_math: Whether your arithmetic may be reassociated, and use fused multiply-add.
        fallback: What to do about a function that would run through NumPy, not as compiled code:
            ``"warn"``, ``"error"`` or ``"allow"``.

    Returns:
        A function with the arguments, results and effects of ``f``.
    """
    if fallback not in _FALLBACKS:
        raise ValueError(f"fallback must be 'warn', 'error' or 'allow', not {fallback!r}")
    if engine is not None:
        engine, device = engine_choice.choice(engine, device)
    static_in = static_arguments(static_argnums, static_argnames)

    def decorate(f: Callable[..., Any]) -> Compiled:
        return Compiled(f, Options(static_in(f), engine, bool(fast_math), fallback, device=device))

    return decorate if f is None else decorate(f)
