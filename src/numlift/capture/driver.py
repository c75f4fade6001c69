"""The capture driver, which decides what a call tries next when an attempt at it fails.

Every caller captures in the same loop::

    while True:
        with driver.attempt():
            return compile(*driver.capture())

``attempt`` swallows an exception only if it can change what the next capture assumes, and allows a
bounded number of attempts. A guard that fails at run time is reported to ``guard_failed``. If no
program can serve the call, ``finish_in_python`` completes it.

Failed attempts have no effect on external state. Their calls back to Python are logged in the
``Call``, and are not made again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from numlift.capture.assumptions import Assumptions, Conflict
from numlift.capture.calls import BoundInputs, Capture, Mode, capture_call
from numlift.capture.context.scope import UnrollingBudget
from numlift.capture.replay import replay
from numlift.capture.signals import (
    ArraysOverlap,
    ConstantsNeeded,
    EffectsConflict,
    GuardFailed,
    Recapture,
    SingularPoint,
    SizeMissed,
    SizeNeeded,
    StaticShapesNeeded,
    is_interrupt,
)
from numlift.capture.state.checks import fetcher
from numlift.capture.state.locks import release
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.paths import Path
from numlift.errors import NumliftError
from numlift.ir import Dim, Shape, Symbol

MOST_ATTEMPTS = 1000
MOST_PATHS = 4  # Through the branches on traced values, before both sides of each are compiled.
MOST_UNMERGED_PATHS = 16  # Before a call that takes yet another runs in plain Python.

Shapes = Mapping[Path, Shape]


class CaptureDriver:
    """Drives one call of ``function``, and holds its arguments for all the layers below.

    What it learns about the function goes into ``assumptions``. What holds for this call alone is
    in the attributes below, so that it cannot change the result of a later call.
    """

    is_singular = False  # A derivative has met a tie or a pole, and needs its slow path.
    is_interpreted = False  # The latest capture is to run on the interpreter, not as compiled.
    latest: Capture | None = None
    _attempts = 0
    _failed_paths = 0  # How many cached programs have failed a guard on values.
    _may_guard_branches = True  # If not, both sides of a branch are captured wherever they can be.
    _may_guard_at_all = True  # If not, derivatives also hold their slow paths.
    _may_be_dynamic = True
    _shapes: Shapes = {}  # noqa: RUF012 - Those of this attempt. It is replaced, never changed.
    _failed_shapes: Shapes | None = None  # Dynamic shapes with which a capture has raised.
    _overlapping: Sequence[Any] = ()  # Groups of inputs that are views of one buffer.
    _is_trying_constants = False  # Whether ``assumptions.may_trace`` was cleared tentatively.

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        assumptions: Assumptions,
        mode: Mode,
    ) -> None:
        self.function, self.assumptions, self.mode = function, assumptions, mode
        self.call = Call((args, kwargs))
        self.tried: set[object] = set()  # The cached programs that are not to be tried again.
        self._budget = UnrollingBudget()

    def continuing(self, earlier: Call) -> CaptureDriver:
        """This driver, sharing the log of ``earlier``, so that no call to Python is made twice."""
        self.call.log, self.call.keeps_log = earlier.log, earlier.keeps_log
        return self

    @property
    def may_be_dynamic(self) -> bool:
        """Whether the next capture may have dynamic dimensions."""
        return self._may_be_dynamic and self._failed_shapes is None

    @property
    def _guards_branches(self) -> bool:
        return self._may_guard_branches and self._failed_paths < MOST_PATHS

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Around one capture and its compilation. If it swallows an exception, try again."""
        self._attempts, self._shapes = self._attempts + 1, {}
        if self._attempts > MOST_ATTEMPTS:
            raise EffectsConflict(f"one call has been captured {MOST_ATTEMPTS} times", None)
        try:
            yield
        except Exception as error:
            if not self._revise(error):
                raise
        else:  # If dynamic dimensions failed, they were to blame, and not this call's arguments.
            self._make_static(self._failed_shapes or {})
            self._failed_shapes, self._overlapping = None, ()

    def capture(self, shapes: Shapes | None = None) -> tuple[Capture, BoundInputs]:
        """Capture the call once. ``shapes`` gives its inputs dynamic dimensions."""
        self._shapes = shapes or {}
        self.latest, bound = capture_call(
            self.function,
            self.call,
            self.assumptions,
            self.mode,
            guards=self.mode.has_effects and self._guards_branches,
            repairs=self.is_singular or not self._may_guard_at_all,
            shapes=self._shapes,
            overlapping=self._overlapping,
            budget=self._budget,
        )
        if self._budget.is_exceeded:  # Capture has carried on in another way.
            raise Recapture(None)
        self._is_trying_constants = False
        return self.latest, bound

    def _revise(self, error: Exception) -> bool:
        """Change what the next capture assumes so as to avoid ``error``, if that is possible."""
        if self._budget.is_exceeded and not is_interrupt(error):
            self._budget = UnrollingBudget(is_enforced=True)
            return True
        self._overlapping = error.groups if isinstance(error, ArraysOverlap) else ()
        if isinstance(error, ConstantsNeeded):
            self.assumptions.may_trace, self._is_trying_constants = False, True
        if isinstance(error, ArraysOverlap | ConstantsNeeded):
            return True
        if isinstance(error, Recapture) and self._learn(error):
            return True
        if self._is_trying_constants:  # They did not help.
            self.assumptions.may_trace, self._is_trying_constants = True, False
        if isinstance(error, SingularPoint):
            return self._learn(error)
        if self.mode.is_cached and self._shapes:
            return self._revise_shapes(error)
        is_final = self.call.python_has_raised or self.call.changes_made or is_interrupt(error)
        if self._budget.is_enforced and not is_final:  # The code may need short loops unrolled.
            self._budget = UnrollingBudget(applies=False)
            return True
        if not self.mode.is_cached:
            return False
        return isinstance(error, EffectsConflict) and self._revise_guards(error)

    def _learn(self, failure: GuardFailed) -> bool:
        """Note what a guard has found out, and say whether that is new."""
        if isinstance(failure, SingularPoint) and not self.is_singular:
            self.is_singular, self._failed_paths = True, 0
            self.tried.clear()
            return True
        if isinstance(failure, StaticShapesNeeded):
            self._may_be_dynamic = False
        return isinstance(failure, Recapture) and self.assumptions.add(failure.facts)

    def _revise_shapes(self, error: Exception) -> bool:
        """Whatever goes wrong with dynamic dimensions, try again with fewer, or with none."""
        if isinstance(error, SizeNeeded) and self._make_static(self._shapes, error.symbols):
            return True
        self._failed_shapes = self._shapes
        return not (self.call.python_has_raised or is_interrupt(error))

    def _make_static(self, shapes: Shapes, symbols: Collection[Symbol] | None = None) -> bool:
        """Keep static the axes that have these symbols in ``shapes``, or by default any symbol."""
        axes = [
            (path, axis)
            for path, shape in shapes.items()
            for axis, size in enumerate(shape)
            if isinstance(size, Dim) and (symbols is None or size.symbol in symbols)
        ]
        return self.assumptions.add({"static_axes": axes})

    def _revise_guards(self, conflict: EffectsConflict) -> bool:
        """Do without guards if one would follow an effect. Otherwise remember the conflict."""
        if conflict.is_of_guard and self._may_guard_at_all:
            self._may_guard_at_all = self._may_guard_branches = False
            self._failed_shapes = None
            return True
        check = fetcher((), conflict.guards)
        self.assumptions.conflicts.append(Conflict(check, conflict.why, conflict.source))
        return False

    def guard_failed(self, capture: Capture, failure: GuardFailed) -> None:
        """Note that running the program of ``capture`` failed a guard, and so wrote nothing."""
        was_interpreted, self.is_interpreted = self.is_interpreted, False
        if capture is not self.latest:
            self._failed_paths += not isinstance(failure, SizeMissed)
        if not self._learn(failure) and capture is self.latest:
            self._distrust_latest(failure, was_interpreted)
        if self.call.locks and not self.is_interpreted:  # Whatever runs next takes them itself.
            self.release_locks()

    def _distrust_latest(self, failure: GuardFailed, was_interpreted: bool) -> None:
        """A program has failed a guard in the very call that it was captured from."""
        if isinstance(failure, SizeMissed):
            self._may_be_dynamic = False
        elif was_interpreted:
            raise EffectsConflict("its program fails a guard of its own capture", failure.source)
        elif self._guards_branches:  # The engine rounds differently from NumPy, just at a branch.
            self._may_guard_branches = False
        else:
            self.is_interpreted = True

    def require_capturable(self) -> None:
        """Before a new capture: raise ``EffectsConflict`` if it is known to be of no use."""
        self.call.is_cut_short = False
        for check, why, source in tuple(self.assumptions.conflicts):
            if check(*self.call.arguments) is not None:
                raise EffectsConflict(why, source)
        if self._failed_paths >= MOST_UNMERGED_PATHS and self.call.can_start_again:
            why = f"it has taken over {self._failed_paths} paths that no one program can hold"
            raise EffectsConflict(why, None)

    def is_cut_short_by(self, error: BaseException) -> bool:
        """Whether ``error`` has skipped effects that ``finish_in_python`` must make."""
        is_ours = isinstance(error, NumliftError) or is_interrupt(error)
        return self.call.is_cut_short and not is_ours

    def release_locks(self) -> None:
        """Release the function's own locks, which its capture holds until the call ends."""
        release(self.call.locks)

    def finish_in_python(self) -> Any:
        """The last resort. Nothing is written yet, so Python can get as far as any error."""
        if self.mode.is_cached and self.call.can_start_again:
            args, kwargs = self.call.arguments
            return self.function(*args, **kwargs)
        return replay(self.function, self.call, self.assumptions, self.mode)
