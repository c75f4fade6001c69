"""Scopes: the builders that captured code emits into, one for each trace, loop body and branch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeVar

import numpy as np

from numlift._records import dataclass
from numlift.capture.context.evaluator import Evaluator
from numlift.capture.signals import is_guard, needs_python, refusal
from numlift.ir import Atom, Builder, Equation, Literal, Primitive, Var, building, current_builder
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops.primitives import fail_if

Extension = TypeVar("Extension")

LATEST_SAFEPOINT = "safepoint"  # A key in ``Scope.facts``.


@dataclass(eq=False)
class Handler:
    """An enclosing ``try``, which catches ``classes()``. ``split`` branches on a failure."""

    classes: Callable[[], Any]
    scope: Scope | None
    split: Callable[[Value, BaseException], None] | None = None


@dataclass
class UnrollingBudget:
    """Where the captures of one call stand with the budget of ``control/unrolling``."""

    applies: bool = True
    is_exceeded: bool = False
    is_enforced: bool = False


@dataclass
class Session:
    """The state that an outermost trace shares with all the scopes inside it."""

    evaluator: Evaluator = field(default_factory=Evaluator)
    guarded: bool = False
    is_automatic: bool = False  # This and the next are those of the capture's ``Mode``.
    stops_at_long_loops: bool = False
    # Whether derivatives serve singular points themselves, in place of failing a guard there.
    repairs: bool = True
    decisions: int = 0  # The traced values that Python has been given, each behind a guard.
    size_tests: int = 0  # Likewise, the answers that depend on dynamic dimensions alone.
    calls: int = 0  # Of Python functions.
    solver_calls: int = 0  # The functions that have been captured for one of SciPy's solvers.
    # What the code has assigned to in external objects: each one's name, holder and key.
    assigned: dict[Any, tuple[str, Any, Any]] = field(default_factory=dict)
    uses_layout: bool = False
    # Whether the program is to mark its effects on the caller's memory and objects.
    marks_effects: bool = False
    # Called before each effect of the outermost trace, to record the writes to objects so far.
    safepoint: Callable[[], None] | None = None
    # Emits a Python call that raises an error with its traced values filled in, and says if it did.
    emit_raise: Callable[[Exception], bool] | None = None
    # Whether an error can leave writes undone that no safepoint records, or a message unfinished,
    has_unrecorded_writes: bool = False
    # and whether it can skip a ``finally`` or an ``__exit__``.
    has_cleanup: bool = False
    # Whether each effect happens as it is captured, so that its error is raised at its line.
    is_replay: bool = False
    has_lost_writes: bool = False  # An error ended a ``vmap`` that had written to its arguments.
    folds: bool = False  # Whether equations of constants are worked out at once.
    # How many times the Python loops that are being unrolled repeat the current line.
    repeats: int = 1
    copies: int = 1  # Likewise, of those that cannot be rolled.
    budget: UnrollingBudget = field(default_factory=lambda: UnrollingBudget(applies=False))
    # The sites and lengths of short loops that an enforced budget has left unrolled.
    unrolled: set[Any] = field(default_factory=set)
    # By its site, what a loop inside another carried when that one was last traced.
    carried: dict[Any, Any] = field(default_factory=dict)
    # The bodies of loops that could not be rolled, which are not tried again.
    cannot_roll: set[Any] = field(default_factory=set)
    # By ``id``, the containers that must not change, since they may or may not be one object.
    frozen: dict[int, Any] = field(default_factory=dict)
    # The lines of branches that lead back to themselves, which only guards can end.
    recursive: set[Any] = field(default_factory=set)
    # The enclosing ``try`` statements, outermost first.
    handlers: list[Handler] = field(default_factory=list)
    # Called in place of ``emit`` for an equation that can fail, while inside ``try``.
    on_effect: Callable[[Scope, Equation], None] | None = None
    # For an array that a mask selected, the mask and the whole array that it was taken from.
    selections: dict[Atom, tuple[Value, Value]] = field(default_factory=dict)
    # For each placeholder that ``str`` or ``format`` gave: its tracer, and what formats that.
    spellings: dict[str, tuple[Any, Callable[[Any], str]]] = field(default_factory=dict)
    may_read_text: bool = False  # Whether plain Python may have looked into a placeholder.
    # The call site of each value, such as a UUID, that was not made to be repeated, by its path.
    unrepeated: dict[Any, Any] = field(default_factory=dict)


class Scope(Builder):
    """A builder that shares equal subexpressions, and shows each equation to the evaluator.

    A scope with a ``construct`` is the body of a loop or a branch, and may run any number of times.
    It is ``certain`` if it runs exactly once in each call.
    """

    def __init__(
        self, construct: str | None = None, eager: bool | None = None, guards: bool | None = None
    ) -> None:
        super().__init__()
        self.outer = outer = active_scope()
        self.construct = construct
        self.session: Session = outer.session if outer else Session()
        self.eager: bool = (not outer or outer.eager) if eager is None else eager
        self.guards: bool = (not outer or outer.guards) if guards is None else guards
        self.certain: bool = construct is None and (not outer or outer.certain)
        self.is_batched: bool = bool(outer and outer.is_batched)  # An input has no concrete value.
        self.trace: Scope = outer.trace if outer and construct else self
        self.carries_counters = False  # Of a trace: whether it may write to older ones.
        self.final_checks: list[Callable[[], None]] = []
        self.facts: dict[Any, Any] = {}
        self.arguments: list[tuple[object, Any]] = []  # Each tracer, with what was passed for it.
        self._extensions: dict[type, Any] = {}

    def extension(self, cls: type[Extension]) -> Extension:
        """This scope's one instance of ``cls``, in which a higher layer keeps its own state."""
        found: Extension = self._extensions.get(cls) or self._extensions.setdefault(cls, cls())
        return found

    def chain(self) -> Iterator[Scope]:
        """This scope and those around it, innermost first."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    @property
    def outermost(self) -> Scope:
        *_, outermost = self.chain()
        return outermost

    @property
    def is_in_loop(self) -> bool:
        return any(scope.construct == "a loop" for scope in self.chain())

    def run_final_checks(self) -> None:
        while self.final_checks:
            self.final_checks.pop()()

    def lookup(self, key: Any) -> Any:
        """A fact that this scope, or one around it, has established."""
        for scope in self.chain():
            if key in scope.facts:
                return scope.facts[key]
        return None

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Add equations to this scope, ahead of the unfinished one that is being written."""
        inner = current_builder()
        self.__enter__()
        try:
            yield
        finally:
            inner.__enter__()

    def local(self, atom: Atom) -> Atom:
        known = len(self.captured)
        inner = super().local(atom)
        if len(self.captured) > known:
            assert isinstance(atom, Var) and isinstance(inner, Var)
            self.session.evaluator.capture(inner, atom)
        return inner

    def emit(
        self, primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any]
    ) -> tuple[Any, ...]:
        if self.session.folds and (folded := self._fold(primitive, operands, params)) is not None:
            return folded
        key = _expression(primitive, operands, params, self.relaxed)
        if key is not None and key in self.facts:
            results: tuple[Var, ...] = self.facts[key]
            return results
        results = super().emit(primitive, operands, params)
        equation = self.equations.pop()
        if equation.has_effect and not is_guard(equation):
            self.session.has_cleanup |= bool(self.session.handlers)
            self.safepoint()
        if equation.has_effect and self.session.on_effect and self.session.handlers:
            self.session.on_effect(self, equation)
        else:
            self.append(equation)
        if self.session.is_replay and equation.has_effect:
            self.session.evaluator.run_effects(is_current=True)
        if key is not None and (primitive is fail_if or not equation.has_effect):
            self.facts[key] = results
        return results

    def safepoint(self) -> None:
        """Record the writes to objects so far, in case the program stops at what comes next."""
        if self.session.safepoint is not None and self.trace.outer is None:
            self.session.safepoint()

    def _fold(
        self, primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any]
    ) -> tuple[Literal, ...] | None:
        evaluator = self.session.evaluator
        if not all(map(evaluator.is_constant, operands)):
            return None
        results = tuple(map(Var, primitive.result_types(operands, params)))
        equation = Equation(primitive, tuple(operands), results, params)
        inside = (each.primitive for each in nested_in(equation))
        effects = {each for each in (primitive, *inside) if each.has_effect}
        may_fail = {fail_if} if self.certain and not self.session.handlers else set()
        if equation.free_symbols or not effects <= may_fail:
            return None
        with np.errstate(all="ignore"):
            arrays = evaluate_equation(equation, list(map(evaluator.evaluate, operands)), {})
        return tuple(Literal(np.array(array, order="C")) for array in arrays)

    def append(self, equation: Equation) -> None:
        self.equations.append(equation)
        self.session.evaluator.record(
            equation, self.certain, self.is_batched, self.session.is_replay
        )


def _expression(
    primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any], relaxed: bool
) -> Any:
    """A key that equal computations share, if the parameters allow one."""
    spelled = (
        (atom.type, atom.value.tobytes()) if isinstance(atom, Literal) and atom.is_uniform else atom
        for atom in operands
    )
    key = (primitive, relaxed, *spelled, *params.items())
    try:
        hash(key)
    except (TypeError, ValueError):
        return None
    return key


def active_scope() -> Scope | None:
    builder = building()
    while builder is not None and not isinstance(builder, Scope):
        builder = builder.parent
    return builder


def current_scope(*used: Atom) -> Scope:
    current_builder(*used)  # Explains that a tracer has escaped, if one has.
    scope = active_scope()
    if scope is None:
        raise refusal("a traced array was used outside a transform", "Pass it as an argument")
    return scope


def tracing() -> bool:
    return active_scope() is not None


def forgo_automatic_compilation(why: str) -> None:
    """Announce Python code that only an uncompiled call is sure to run as the user expects."""
    session = current_scope().session
    session.stops_at_long_loops = False
    if session.is_automatic:
        needs_python(why)


def side_effect(what: str) -> None:
    """Announce an effect on Python's state, which a body that is captured once cannot have."""
    scope = active_scope()
    if scope is not None and not scope.certain:
        construct = next(each.construct for each in scope.chain() if each.construct)
        raise refusal(
            f"the code {what} inside {construct} that depends on a traced value",
            "Keep the results in an array or a variable, and do that afterwards",
        )
