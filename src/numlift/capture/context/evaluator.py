"""Concrete values: what traced values are for the present arguments, computed on demand."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numlift.capture.signals import (
    Abort,
    EarlierFailure,
    EffectsConflict,
    GuardFailed,
    SingularPoint,
    SizeNeeded,
    is_interrupt,
)
from numlift.ir import Atom, Dim, Equation, Interpreter, Literal, Primitive, Symbol, Var
from numlift.ir.program import nested_in
from numlift.ir.source import is_own_file
from numlift.ops.primitives import for_loop, host_call, while_loop
from numlift.ops.primitives.memory import MARKERS

Node: TypeAlias = Var | Symbol


class CallLog(Protocol):
    """The log of one call's Python calls. ``position`` counts those that have been made."""

    position: int


class Evaluator:
    """Interprets the equations behind a traced value. One serves a trace and all those inside it.

    A dynamic dimension of an input counts as a constant, and so does what is computed from it. But
    asking for such a value ends the capture with ``SizeNeeded``.
    """

    def __init__(self) -> None:
        self.call: CallLog | None = None
        self._interpreter = Interpreter()
        self._origins: dict[Node, Equation | Var] = {}
        self._constants: set[Node] = set()
        self._after_loop: set[Node] = set()
        self._effects: list[Equation] = []
        self._effects_run = 0
        self.before_effect: Callable[[], None] = lambda: None  # It may end the capture.
        self._slow_checks: list[tuple[int, Equation]] = []  # Each after so many effects.
        self._logged: dict[int, int] = {}  # The Python calls made before each effect.
        self._given: set[Node] = set()
        self._dynamic: dict[Node, frozenset[Symbol]] = {}  # The open ones behind a constant.

    @property
    def sizes(self) -> dict[Symbol, int]:
        return self._interpreter.sizes

    def give(self, var: Var, concrete_value: Any) -> None:
        self._interpreter.values[var] = np.asarray(concrete_value, var.type.dtype)
        self._given.add(var)
        for size, extent in zip(var.type.shape, np.shape(concrete_value), strict=True):
            if isinstance(size, Dim) and (symbol := size.symbol) and not self._has(symbol):
                self.sizes[symbol], self._dynamic[symbol] = extent, frozenset([symbol])
                self._given.add(symbol)
                self._constants.add(symbol)

    def withhold(self, atom: Atom) -> None:
        """Forget the concrete value of an input, so that later results of it have none either."""
        self._given -= {atom}

    def equate(self, var: Var, atom: Atom) -> None:
        """Note that the input ``var`` stands for an atom of an enclosing program."""
        if isinstance(atom, Literal):
            if atom.type.free_symbols <= self._given:
                self.give(var, self._interpreter.read(atom))
        elif self.has(atom):
            self._origins[var] = atom
            if atom in self._after_loop:
                self._after_loop.add(var)

    def capture(self, var: Var, outer: Var) -> None:
        """Like ``equate``, for a hidden input: no transform can give it another value."""
        self.equate(var, outer)
        if outer in self._constants:
            self._constants.add(var)
            self._dynamic[var] = self._behind([outer])

    def record(self, equation: Equation, certain: bool, is_batched: bool, is_replay: bool) -> None:
        """Note a new equation, which is ``certain`` to run unless it is in a loop or a branch."""
        if equation.primitive in MARKERS:
            self.equate(equation.results[0], equation.operands[0])
            return
        if is_batched and _contains(equation, host_call):
            return  # Each batch element makes its own call.
        needs = _needs(equation)
        if not all(map(self._has, needs)):
            return
        if not certain and (equation.has_effect or equation.programs):
            return
        made: list[Node] = [equation.defines] if equation.defines else list(equation.results)
        self._origins.update(dict.fromkeys(made, equation))
        if self._constants.issuperset(needs) and not _contains(equation, host_call):
            self._constants.update(made)
            self._dynamic.update(dict.fromkeys(made, self._behind(needs)))
        slow = _contains(equation, for_loop, while_loop) or not self._after_loop.isdisjoint(needs)
        slow |= getattr(equation.params.get("function"), "iterates", False)
        if slow:
            self._after_loop.update(made)
        if equation.has_effect and (is_replay or not slow or _contains(equation, host_call)):
            self._effects.append(equation)
        elif equation.has_effect:
            self._slow_checks.append((len(self._effects), equation))

    def has(self, atom: Atom) -> bool:
        return all(map(self._has, _nodes([atom])))

    def is_constant(self, atom: Atom) -> bool:
        """Whether it is the same at every call."""
        return self._constants.issuperset(_nodes([atom]))

    def follows_dynamic_dims(self, atom: Atom) -> bool:
        """Whether it changes with the dynamic dimensions, and with nothing else."""
        return self.is_constant(atom) and bool(self._behind(_nodes([atom])))

    def make_static(self, atom: Atom) -> None:
        """Restart the capture without the dynamic dimensions that its shape or value needs."""
        nodes = _nodes([atom]) if self.is_constant(atom) else []
        if symbols := self._behind([*nodes, *atom.type.free_symbols]):
            raise EarlierFailure(SizeNeeded(symbols))

    def is_slow(self, atom: Atom) -> bool:
        """Whether evaluating it runs a loop, which the interpreter does far slower than Python."""
        return atom in self._after_loop

    def evaluate(self, atom: Atom) -> NDArray[Any]:
        """The concrete value, after the checks and calls that Python would have run by now."""
        self.make_static(atom)
        return self.for_guard(atom)

    def for_guard(self, atom: Atom) -> NDArray[Any]:
        """Like ``evaluate``, for a caller that has the program check the value."""
        if not self.is_constant(atom):
            self.run_effects()
        with np.errstate(all="ignore"):
            self._compute(_nodes([atom]))
        return self._interpreter.read(atom)

    def run_effects(self, is_current: bool = False) -> None:
        """Run the checks and Python calls so far. If the latest ``is_current``, Python is there."""
        while self._effects_run < len(self._effects):
            equation = self._effects[self._effects_run]
            if _contains(equation, host_call):
                self.run_slow_checks()
            self._effects_run += 1
            try:
                self._run_effect(equation, is_current)
            finally:
                self._note_position()

    def run_slow_checks(self) -> None:
        """Run the checks that take a loop, and are put off until an effect must wait for them."""
        _stop_if_ending()
        self.before_effect()
        while self._slow_checks and self._slow_checks[0][0] <= self._effects_run:
            self._run_effect(self._slow_checks.pop(0)[1], is_current=False)

    def _run_effect(self, equation: Equation, is_current: bool) -> None:
        try:
            with np.errstate(all="ignore"):
                self._compute(_needs(equation))
                if not (equation.results and self._is_done(equation.results[0])):
                    self._interpreter.step(equation)
        except SingularPoint as error:  # The concrete values from here on would be wrong.
            raise EarlierFailure(error) from None
        except GuardFailed:
            pass  # It came from another engine's rounding, and is not the user's error.
        except Exception as error:
            if is_current and not is_interrupt(error):
                raise
            raise EarlierFailure(error) from None

    @contextlib.contextmanager
    def provisional_effects(self) -> Iterator[None]:
        """Around a program that a transform will emit again, whose effects must not happen twice.

        Those that have happened are in the call's log, where their copies will find them.
        """
        start, earlier = len(self._effects), set(self._slow_checks)
        self._note_position()
        yield
        if self._effects_run >= start and self.call is not None:
            self.call.position = self._logged[start]
        self._effects_run = min(self._effects_run, start)
        del self._effects[start:]
        self._slow_checks = [check for check in self._slow_checks if check in earlier]

    def _note_position(self) -> None:
        if self.call is not None:
            self._logged[self._effects_run] = self.call.position

    def _behind(self, nodes: Iterable[Node]) -> frozenset[Symbol]:
        return frozenset().union(*(self._dynamic.get(node, ()) for node in nodes))

    def _has(self, node: Node) -> bool:
        return node in self._origins or node in self._given

    def _is_done(self, node: Node) -> bool:
        return node in self._interpreter.values or node in self._interpreter.sizes

    def _compute(self, nodes: Iterable[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending[-1]
            if self._is_done(node):
                pending.pop()
                continue
            origin = self._origins[node]
            needs = _nodes([origin]) if isinstance(origin, Var) else _needs(origin)
            if missing := [need for need in needs if not self._is_done(need)]:
                pending += missing
            elif isinstance(origin, Var):
                assert isinstance(node, Var)
                self._interpreter.values[node] = self._interpreter.values[origin]
            else:
                self._interpreter.step(origin)


def _stop_if_ending() -> None:
    """Let no effect happen in a ``finally`` block of the user's, on the way out of a capture."""
    ending = sys.exception()
    if isinstance(ending, Abort | EffectsConflict) and ending.__traceback__ is not None:
        is_in_users_code = not is_own_file(ending.__traceback__.tb_frame.f_code.co_filename)
        if is_in_users_code or isinstance(ending, EarlierFailure):
            raise ending


def _nodes(atoms: Iterable[Atom]) -> list[Node]:
    nodes: list[Node] = []
    for atom in atoms:
        nodes += [atom] if isinstance(atom, Var) else atom.type.free_symbols
    return nodes


def _needs(equation: Equation) -> list[Node]:
    return [*_nodes(equation.operands), *equation.free_symbols]


def _contains(equation: Equation, *primitives: Primitive) -> bool:
    return any(each.primitive in primitives for each in (equation, *nested_in(equation)))
