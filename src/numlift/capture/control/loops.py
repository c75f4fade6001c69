"""``for`` and ``while``: *rolled* into a loop primitive if that pays and is safe, or unrolled."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sized
from dataclasses import replace
from typing import Any

from numlift import ops
from numlift.capture.arrays.integers import fixed_integer, integer
from numlift.capture.context.guards import can_specialise, raise_if, specialise
from numlift.capture.context.scope import active_scope, current_scope
from numlift.capture.control import policy, unrolling
from numlift.capture.control.branches import fork
from numlift.capture.control.collecting import Collector
from numlift.capture.control.join_types import UNUSED
from numlift.capture.control.jumps import CONTINUE, Ending, absorbed, goes_on, unless_jumped
from numlift.capture.control.places import Snapshot
from numlift.capture.control.rolling import (
    BetterUnrolled,
    LoopSpec,
    NothingTraced,
    conjunction,
    roll,
)
from numlift.capture.control.speculative import REFUSALS
from numlift.capture.python.sequences import Steps, TracedRange, as_python, steps_of
from numlift.capture.python.truth import tested, truth
from numlift.capture.signals import (
    Abort,
    AmbiguousWrite,
    EarlierFailure,
    LongLoop,
    pass_on_interrupt,
    refusal,
)
from numlift.errors import UnsupportedError
from numlift.ir import Dim, Symbol, user_line
from numlift.ir.value import Value
from numlift.ops.comparisons import decides_by_floats

# A loop this short is unrolled, unless it exceeds the unrolling budget.
_SHORT = 8
# A ``while`` on constants is rolled after this many iterations, if it does traced work.
_PATIENCE = 16
_FEW = 3  # How many iterations the unrolling budget expects of a ``while``.
# A loop that appends to a list is unrolled, which allows any use of it, unless this long.
_LONG_LIST = 48
# Unrolling this many iterations earns a warning.
_MANY = 2000
# To unroll and interpret this many equations takes longer than to compile a rolled loop.
_LONG_LOOP_EQUATIONS = 1000
_MOST_UNROLLED_CALLS = 2000


class _Survived(Abort):
    """An iteration that was expected to raise has not."""


class _LoopRunner:
    """Runs one loop statement: it tries to roll it, or else makes each iteration in Python."""

    def __init__(self, functions: list[Any], dead: Collection[str], unread: Collection[str]):
        self.functions, self.dead, self.unread = functions, dead, unread
        self.ending: Ending = None
        self.failure: BaseException | None = None
        self.start = len(scope.equations) if (scope := active_scope()) else 0
        self.calls = scope.session.calls if scope else 0
        self.solver_calls = scope.session.solver_calls if scope else 0
        self.grown: Any = None  # As the last failure's snapshot had it.
        self.is_rolled = False
        self.copies = 0  # As in ``LoopSpec``.

    @property
    def is_over(self) -> bool:
        return self.ending is not None and goes_on(self.ending) is False

    @property
    def holds_solver(self) -> bool:
        """Whether its body has called a solver, each copy of which is slow to compile."""
        scope = current_scope()
        return not scope.eager and scope.session.solver_calls > self.solver_calls

    def advance(self, ending: Ending, body: Callable[[], Ending]) -> Ending:
        """One more iteration, on the paths that have not left the loop."""
        return unless_jumped(ending, lambda: absorbed(body(), CONTINUE), self.functions, self.dead)

    def try_rolling(self, loop: LoopSpec) -> bool:
        snapshot = None
        try:
            snapshot = Snapshot("a loop", self.functions, self.dead)
            self.ending = roll(replace(loop, copies=self.copies), snapshot, self.unread)
        except EarlierFailure:
            raise
        except (Abort, Exception) as failure:
            pass_on_interrupt(failure)
            # An ordinary error too: if it is real, running the iterations will raise it again.
            self.failure, self.grown = failure, snapshot and snapshot.grown
            failed = current_scope().session.cannot_roll
            (failed.discard if isinstance(failure, BetterUnrolled) else failed.add)(self._code)
            return False
        self.is_rolled = True
        return True

    @property
    def _code(self) -> Any:
        return self.functions[-1].__code__

    def finish(self, has_test: bool) -> Ending:
        """The loop's ending."""
        scope = active_scope()
        if scope and not self.is_rolled and self._code in scope.session.cannot_roll:
            policy.note_unrolled(self.start, has_test or self.ending is not None)
        return self.ending

    def roll_solver(self, loop: Callable[[], LoopSpec | None], first: Callable[[], None]) -> bool:
        """Roll a loop that would be unrolled, if differentiation needs to see it as a loop.

        ``loop`` describes the iterations that are left, if there are any. ``first`` makes one,
        after which the types may have settled.
        """
        scope, site = current_scope(), ("solver", self._code)
        if site in scope.session.cannot_roll:
            return False
        failure = None
        with policy.unguarded():
            for is_retry in (False, True):
                if (rest := loop()) is None:
                    return False
                if self.try_rolling(replace(rest, only_as_solver=True)):
                    return True
                failure, self.failure = self.failure, None
                if is_retry or isinstance(failure, BetterUnrolled | AmbiguousWrite) or self.grown:
                    break
                with _repeating(2):
                    first()
        if not isinstance(failure, NothingTraced):
            scope.session.cannot_roll.add(site)
        return False

    def roll_oversized(self, count: int, roll_rest: Callable[[], bool]) -> bool:
        """Under an enforced budget, roll a short loop if its body proves too large to repeat."""
        if not unrolling.is_enforced():
            return False
        unrolled = current_scope().session.unrolled
        if (site := (unrolling.call_site(), count)) in unrolled:
            return False
        self.copies = count
        if roll_rest():
            return True
        unrolled.add(site)
        if isinstance(self.failure, BetterUnrolled):
            self.failure, self.copies = None, 0
        return False

    def decide(self, test: bool | Value) -> bool:
        """A test that the loop cannot make at run time, as it could not be rolled."""
        if not isinstance(test, Value):
            return test
        if self.failure is not None and not can_specialise(test):
            raise self.refusal()
        scope = current_scope()
        is_guarded = not (scope.eager or scope.session.evaluator.is_constant(test.atom))
        if is_guarded and scope.session.calls > self.calls + _MOST_UNROLLED_CALLS:
            raise refusal(
                "a loop that ends on a traced test cannot stay a loop, and has called over "
                f"{_MOST_UNROLLED_CALLS} Python functions, as an optimiser does",
                "Compile the objective, and call the optimiser outside",
            )
        return bool(specialise(test, "a loop over this iterator"))

    def refusal(self) -> BaseException:
        """Why the loop cannot be captured. An error of its body's might never be reached."""
        assert self.failure is not None
        if isinstance(self.failure, REFUSALS):
            return self.failure
        why = f"a loop of traced length raises {self.failure!r} if it gets far enough"
        return refusal(why, "Correct that error, or leave the loop before it")

    def _fails_at_once(self, test: Value, first: Callable[[], Any]) -> bool:
        """If the ``first`` iteration always raises, emit that error for the paths that enter."""

        def attempt() -> tuple[()]:
            first()
            raise _Survived(UnsupportedError())

        try:
            fork(test, attempt, tuple, self.functions, self.dead)
        except _Survived:
            return False
        return True

    def assume_one_iteration(self, test: bool | Value, first: Callable[[], Any]) -> bool:
        """Whether the ``first`` iteration is made, after which the loop may have settled types."""
        is_open = isinstance(test, Value) and not can_specialise(test)
        is_error = is_open and not isinstance(self.failure, REFUSALS)
        if isinstance(test, Value) and is_error and self._fails_at_once(test, first):
            return False
        if not isinstance(test, Value) or can_specialise(test) or current_scope().is_in_loop:
            return self.decide(test)
        reason = getattr(self.failure, "error", self.failure)
        raise_if(~test, UnsupportedError, f"a loop made no iteration, and {reason}")
        return True

    def note_iteration(self, iterations: int | None, count: int | None = None) -> None:
        """Stop or warn if the loop is too long to unroll. It has made so many of ``count``."""
        if iterations is None or not (scope := active_scope()):
            return
        session, emitted = scope.session, len(scope.equations) - self.start
        if scope.eager and count:  # All the loops around it that could be rolled count too.
            count = max(count, session.repeats // session.copies)
            is_long = count > _SHORT
        else:  # The first iterations may be unrolled even of a loop that is then rolled.
            is_long = iterations > (_SHORT if count else _PATIENCE)
        is_long &= emitted * (count or iterations) > _LONG_LOOP_EQUATIONS * iterations
        if is_long and session.stops_at_long_loops:
            raise EarlierFailure(LongLoop())
        if iterations != _MANY or session.is_automatic or not isinstance(self.failure, Abort):
            return
        if emitted > _MANY // 2 and (line := user_line()):
            message = f"a long loop is unrolled, which is slow to compile: {self.failure.error}"
            warnings.warn_explicit(message, RuntimeWarning, line.file, line.line)

    def settle_ending(self) -> None:
        if self.ending is not None:
            if self.decide(goes_on(self.ending)):
                self.ending = None
            else:
                self.ending = self.ending.taken()


@contextlib.contextmanager
def _repeating(count: int, cannot_roll: bool = False) -> Iterator[None]:
    scope = active_scope()
    if scope is None:
        yield
        return
    session = scope.session
    before = session.repeats, session.copies
    session.repeats *= max(count, 1)
    session.copies *= max(count, 1) if cannot_roll else 1
    try:
        yield
    finally:
        session.repeats, session.copies = before


def _is_unrolled_on(value: Value) -> bool:
    """Whether a traced length or test is better given to Python, as it is without ``jit``."""
    return current_scope().eager and can_specialise(value) and not policy.repeats_a_count(value)


def run_for(
    iterable: Any,
    body: Callable[[Any], Ending],
    dead: Collection[str] = (),
    unread: Collection[str] = (),
    may_leave: bool = False,
) -> Ending:
    """Run a ``for`` statement, and return its ending, which may be a ``break`` to absorb.

    The body ``may_leave`` the loop if it has a ``break`` or a ``return``.
    """
    runner = _ForRunner(body, dead, unread)
    steps = steps_of(iterable) if active_scope() else None
    if steps is None:
        runner.iterate(iterable)
        if active_scope() and (may_leave or not isinstance(iterable, Sized)):
            policy.note_unrolled(runner.start, runner.ending is not None)
    else:
        counts = policy.seeks_solvers() and (
            type(iterable) in (range, TracedRange) or steps.count() is None
        )
        runner.count(steps, may_leave if counts else None)
    return runner.finish(has_test=False)


class _ForRunner(_LoopRunner):
    def __init__(self, body: Any, dead: Collection[str], unread: Collection[str]) -> None:
        super().__init__([body], dead, unread)
        self.body = body

    @property
    def _site(self) -> Any:
        return self.body.__code__, user_line()

    def iterate(self, iterable: Any) -> None:
        """Only a container's next item can be fetched without knowing that it is wanted."""
        is_container = isinstance(iterable, Sized)
        with _repeating(len(iterable) if is_container else 2, cannot_roll=True):
            for item in iterable:
                self.ending = self.advance(self.ending, functools.partial(self.body, item))
                if not is_container:
                    self.settle_ending()
                if self.is_over:
                    return

    def count(self, steps: Steps, may_leave: bool | None) -> None:
        """``may_leave`` is None for a loop that need not be rolled even if it is a solver."""
        if self._wants_rolling(steps):
            with policy.unguarded(bool(may_leave)):
                if self._roll(steps):
                    return
        elif self._roll_short(steps, may_leave) or (
            may_leave is not None and self._roll_solver(steps, may_leave)
        ):
            return
        count = steps.count()
        if isinstance(count, Dim | Value):
            if self.failure is not None and not can_specialise(ops.as_value(count)):
                raise self.refusal()
            count = fixed_integer(as_python(count), "this loop")
        code, first = unrolling.UnrolledCode(), steps.position
        is_refused = self.failure is not None and not isinstance(self.failure, BetterUnrolled)
        cannot_roll = is_refused or self._site in current_scope().session.cannot_roll
        is_watched = not cannot_roll or self.grown is not None
        with _repeating(2 if count is None else count, cannot_roll):
            while not self.is_over and self._has_next(steps):
                if count is not None and is_watched and not unrolling.is_enforced():
                    assert first is not None and steps.position is not None
                    code.overflows(steps.position - first, count - steps.position)
                if (self.ending is not None or self.holds_solver) and self.failure is None:
                    shortest = 1 if self.holds_solver else _SHORT
                    is_long = count is None or self._remaining(steps) > shortest
                    if is_long and self._roll(steps):
                        return
                if count is None:
                    self.settle_ending()
                self._step(steps)
                self.note_iteration(steps.position, count)

    def _roll_solver(self, steps: Steps, may_leave: bool) -> bool:
        """A loop with no way out may be a search, if it is long, or may mask its updates."""
        count = self._remaining(steps)
        if isinstance(count, Dim | Value):
            count = fixed_integer(as_python(count), "this loop")
        if count is not None and count <= 1:
            return False
        if not may_leave and not self._shows_solver(steps, count):
            return False

        def rest() -> LoopSpec | None:
            assert steps.position is not None
            left = None if count is None else count - steps.position
            return None if self.is_over or left == 0 else self._loop(steps, 1, left)

        if self.roll_solver(rest, lambda: self._step(steps)):
            steps.position = None
        return steps.position is None

    def _shows_solver(self, steps: Steps, count: int | None) -> bool:
        """Unroll an iteration to see if it is a solver's, or two if the next may test a norm."""
        for _ in range(2):
            with _repeating(count or 2):
                self._step(steps)
            made = current_scope().equations[self.start :]
            is_long = count is None or count > _SHORT
            if (is_long and any(map(decides_by_floats, made))) or policy.may_mask_updates(made):
                return True
            if self.is_over or not policy.has_norm(made) or not self._has_next(steps):
                break
        return False

    def _loop(self, steps: Steps, size: int, count: Any) -> LoopSpec:
        """The next ``count`` groups of ``size`` iterations."""
        first = steps.position
        assert first is not None

        def run(number: Any) -> tuple[Ending, bool]:
            ending = None
            for k in range(size):
                position = as_python(integer(number) * size + (first + k))
                ending = self.advance(ending, lambda at=position: self.body(steps.item(at)))  # type: ignore[misc]
            return ending, True

        return LoopSpec(run, count, True, self.ending)

    def _remaining(self, steps: Steps) -> Any:
        count = steps.count()
        count = integer(as_python(count)) if isinstance(count, Dim | Value) else count
        return count if count is None or not steps.position else count - steps.position

    def _has_next(self, steps: Steps) -> Any:
        remaining = self._remaining(steps)
        return remaining is None or truth(as_python(remaining) > 0)

    def _step(self, steps: Steps) -> None:
        position = steps.position
        assert position is not None
        steps.position = position + 1
        self.ending = self.advance(self.ending, lambda: self.body(steps.item(position)))

    def _wants_rolling(self, steps: Steps) -> bool:
        scope, count = current_scope(), self._remaining(steps)
        if isinstance(count, Dim | Value):
            return not _is_unrolled_on(ops.as_value(count))
        if scope.eager or self._site in scope.session.cannot_roll:
            return False
        return count is None or count > _SHORT

    def _roll_short(self, steps: Steps, may_leave: bool | None) -> bool:
        def roll_rest() -> bool:
            with policy.unguarded(bool(may_leave)):
                return self._roll(steps)

        count = steps.count()
        return type(count) is int and 1 < count <= _SHORT and self.roll_oversized(count, roll_rest)

    def _roll(self, steps: Steps) -> bool:
        """Roll the rest: as it is, after peeling one iteration, or in groups that undo swaps."""
        if self._roll_groups(steps, 1):
            return True
        if isinstance(self.failure, BetterUnrolled):
            return False
        position = steps.position

        def first() -> None:
            self.advance(self.ending, lambda: self.body(steps.item(position)))

        if not self.assume_one_iteration(self._has_next(steps), first):
            return True
        self._step(steps)
        if self.is_over or self._has_next(steps) is False or self._roll_groups(steps, 1):
            return True
        for size in (2, 3):
            if isinstance(self.failure, AmbiguousWrite) and self._roll_groups(steps, size):
                return True
        if current_scope().certain and not isinstance(self.failure, BetterUnrolled):
            current_scope().session.cannot_roll.add(self._site)
        return False

    def _roll_groups(self, steps: Steps, size: int) -> bool:
        if size > 1 and (remaining := self._remaining(steps)) is not None:
            if not self.decide(self._has_next(steps)):
                return True
            spare = as_python(remaining % size)
            if not can_specialise(ops.as_value(integer(spare))):
                return False
            for _ in range(fixed_integer(spare, "this loop")):
                self._step(steps)
        remaining = self._remaining(steps)
        count = remaining if remaining is None or size == 1 else remaining // size
        if type(count) is int and count <= 0:
            return True
        watermark, loop = Symbol("watermark"), self._loop(steps, size, count)
        can_collect = type(count) is int and self.ending is None
        if self.try_rolling(loop):
            steps.position = None
        elif can_collect and self.grown is not None:
            is_needed = count >= _LONG_LIST or self.holds_solver
            self.copies = count if not is_needed and unrolling.is_enforced() else 0
            if (is_needed or self.copies) and self._collect(loop, watermark, []):
                steps.position = None
        return steps.position is None

    def _collect(self, loop: LoopSpec, watermark: Symbol, collectors: list[Collector]) -> bool:
        """Roll with arrays in place of the list that grew, and of any others that do."""
        if self.grown is None:
            return False

        def run(number: Any) -> tuple[Ending, bool | Value]:
            for each in collectors:
                each.start_iteration(number)
            ending, going = loop.run(number)
            for each in collectors:
                each.end_iteration(ending is not None)
            return ending, going

        place, sample = self.grown
        try:
            collector = Collector(place, sample, loop.count, watermark)
        except Abort:
            return False
        collectors = [*collectors, collector]
        place.set(collector)
        try:
            stacks = [buffer for each in collectors for buffer in each.buffers]
            is_rolled = self.try_rolling(replace(loop, run=run, stacks=stacks))
            is_rolled = is_rolled or self._collect(loop, watermark, collectors)
        finally:
            place.set(place.initial)
        if is_rolled:
            collector.hand_over()
        for buffer in () if is_rolled else collector.buffers:
            buffer.clear_aliases()
        return is_rolled


def run_while(
    test: Callable[[], Any],
    body: Callable[[], Ending],
    dead: Collection[str] = (),
    unread: Collection[str] = (),
    may_leave: bool = False,
) -> Ending:
    """Like ``run_for``, for a loop that goes on while ``test()`` holds."""
    runner = _LoopRunner([test, body], dead, unread)
    scope = active_scope()
    code = scope and unrolling.UnrolledCode()

    def test_after(ending: Ending) -> bool | Value:
        """The test, on the paths that have not jumped out."""
        (flag,) = fork(goes_on(ending), lambda: (tested(test()),), lambda: (UNUSED,), [test])
        return flag is not UNUSED and truth(flag)

    def run(number: Any) -> tuple[Ending, bool | Value]:
        ending = runner.advance(None, body)
        return ending, test_after(ending)

    def is_worth_rolling(going: bool | Value) -> bool:
        if scope is None or attempts >= 2:
            return False
        runner.copies = 0
        if isinstance(going, Value):
            if code and iterations == 1:  # As after ``error = 1``. It need not have been unrolled.
                code.overflows(1, _FEW)
            return not _is_unrolled_on(going)
        if code and iterations < _PATIENCE:
            runner.copies = _PATIENCE
            return code.overflows(iterations, 1)
        return not scope.eager and len(scope.equations) > runner.start + iterations

    holds: bool | Value = True

    def rest() -> LoopSpec | None:
        return None if holds is False else LoopSpec(run, None, holds, runner.ending)

    def first() -> None:
        nonlocal holds
        if runner.decide(conjunction(holds, goes_on(runner.ending))):
            runner.ending = runner.advance(None, body)
            holds = test_after(runner.ending)
        else:
            holds = False

    iterations = attempts = 0
    seeks_solver = scope is not None and (scope.eager or may_leave) and policy.seeks_solvers()
    with _repeating(2):
        with policy.unguarded(seeks_solver):
            holds = test_after(None)
        if seeks_solver and not is_worth_rolling(holds) and runner.roll_solver(rest, first):
            return runner.ending
        if holds is True and runner.roll_oversized(
            _FEW, lambda: runner.try_rolling(LoopSpec(run, None, True, runner.ending))
        ):
            return runner.ending
        while holds is not False:
            going = conjunction(holds, goes_on(runner.ending))
            if is_tried := is_worth_rolling(going):
                attempts += 1
                if runner.try_rolling(LoopSpec(run, None, holds, runner.ending)):
                    break
            is_first_failure = is_tried and attempts == 1
            if not (
                runner.assume_one_iteration(going, body)
                if is_first_failure
                else runner.decide(going)
            ):
                break
            runner.ending = runner.advance(None, body)
            iterations += 1
            runner.note_iteration(iterations)
            holds = test_after(runner.ending)
    return runner.finish(has_test=True)
