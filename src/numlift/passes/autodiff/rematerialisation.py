"""Rematerialisation: which forward values the backward pass recomputes, and which are saved.

``BackwardBuilder`` decides when a value is first used. If that saves many large arrays, ``cuts``
may find fewer, and the backward pass is built again. ``record`` then emits a forward pass that
saves what was asked for.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import field, replace

from numlift._records import dataclass
from numlift.ir import Atom, Builder, Equation, Program, Var
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, zeros
from numlift.passes.autodiff.cuts import is_large, worth_recomputing
from numlift.passes.autodiff.tape import restore, save
from numlift.passes.structure import (
    CONTROL,
    Environment,
    emit_each,
    loop_parts,
    never_raises,
    read,
    repeat,
    with_state,
)

# Better kept than recomputed: they shrink their operands, and may round differently next time.
_KEPT = frozenset({p.reduce, p.dot})
_WRITES = frozenset({p.update_window, p.scatter, *CONTROL})
_LARGEST_PASSED_OUT = 64


@dataclass
class SaveRequests:
    """What the backward pass has asked the forward pass to keep."""

    saved: dict[Program, list[Var]] = field(default_factory=lambda: defaultdict(list))
    # Variables of a branch that leave their conditional as extra results.
    passed_out: dict[Equation, list[Var]] = field(default_factory=lambda: defaultdict(list))
    iteration_counts: dict[Equation, Var] = field(default_factory=dict)
    durable: dict[Program, set[Atom]] = field(default_factory=dict)
    recomputed: set[Equation] = field(default_factory=set)  # Whatever their operands.

    def improved(self, taped: set[Var]) -> SaveRequests | None:
        """Empty requests that will lead to a cheaper tape than ``taped``, if there is one."""
        recomputed, is_better = set[Equation](), False
        for program, saved in self.saved.items():
            if len(large := [var for var in saved if var in taped and is_large(var)]) > 1:
                # A relaxed equation may round differently next time.
                exact = (eq for eq in program.equations if _is_repeatable(eq) and not eq.relaxed)
                makers = {var: maker for maker in exact for var in maker.results}
                recomputed |= worth_recomputing(large, makers, self.durable[program])
                is_better |= any(makers.get(var) in recomputed for var in large)
        return SaveRequests(recomputed=recomputed) if is_better else None


class BackwardBuilder(Builder):
    """Builds the backward pass of one forward program, whose variables it accepts as operands.

    A variable is *durable* if the backward pass can have it without saving an array at each
    iteration. What is read from an array that is not durable is saved, but never the array.
    """

    def __init__(
        self,
        program: Program,
        requests: SaveRequests,
        outer: BackwardBuilder | None = None,
        equation: Equation | None = None,
    ) -> None:
        super().__init__()
        self.program, self.requests = program, requests
        self._outer, self._equation = outer, equation
        self.makers: dict[Atom, Equation] = {
            var: maker for maker in program.equations for var in maker.results
        }
        self._own: set[Atom] = {*program.inputs, *self.makers}
        self._available: dict[Atom, Atom] = {}
        self._fixed: dict[Atom, Atom] = {}
        self._durable = requests.durable[program] = set()
        self.is_in_loop = False
        if outer is None or equation is None:
            self._durable = self._own
            return
        self.is_in_loop = outer.is_in_loop or equation.primitive is not p.cond
        if equation.primitive is p.cond:
            self._fixed = dict(zip(program.inputs, equation.operands[1:], strict=True))
        else:
            counter, _, fixed = loop_parts(equation, program.inputs)
            self._fixed = dict(zip(fixed, loop_parts(equation, equation.operands)[2], strict=True))
            self._durable.update(counter)
        self._durable.update(
            var for var, atom in self._fixed.items() if not var.type.ndim or atom in outer._durable
        )
        for maker in program.equations:
            once = not self.is_in_loop
            if once or (_is_repeatable(maker) and not self._transient_operands(maker)):
                self._durable.update(maker.results)

    def enter(self, counter: Values) -> None:
        """Begin a nested program, given the forward index if it is a ``for`` loop's body."""
        self._available.update(zip(self.program.inputs, (x.atom for x in counter), strict=False))
        for equation in self.program.equations:
            if equation.defines is not None:
                self._recompute(equation)

    def iteration_count(self, equation: Equation) -> Value:
        if equation.primitive is p.for_loop:
            return Value(equation.operands[0])
        count = self.requests.iteration_counts[equation] = Var(INDEX)
        self._own.add(count)
        return Value(count)

    def local(self, atom: Atom) -> Atom:
        if atom not in self._own:
            return super().local(atom)
        pending = [atom]
        while pending:
            var = pending[-1]
            maker = self.makers.get(var)
            if var not in self._own or var in self._available:
                pending.pop()
            elif var in self._fixed:
                self._available[var] = super().local(self._fixed[var])
            elif maker is None or not self._recomputes(maker):
                assert isinstance(var, Var)
                self._available[var] = self._restore(var)
            elif missing := [
                x for x in maker.operands if x in self._own and x not in self._available
            ]:
                pending += missing
            else:
                self._recompute(maker)
        return self._available[atom]

    def _transient_operands(self, maker: Equation) -> set[Atom]:
        return {x for x in maker.operands if isinstance(x, Var) and x not in self._durable}

    def _recomputes(self, maker: Equation) -> bool:
        if self._outer is None or not _is_repeatable(maker):
            return False
        is_chosen = maker in self.requests.recomputed
        return is_chosen or len(self._transient_operands(maker)) <= _is_cheap(maker)

    def _recompute(self, maker: Equation) -> None:
        """An exact copy, so that conditions come out as they did before."""
        operands = tuple(map(self.local, maker.operands))
        results = tuple(Var(var.type, self.scope) for var in maker.results)
        self.equations.append(replace(maker, operands=operands, results=results))
        self._available.update(zip(maker.results, results, strict=True))

    def _restore(self, var: Var) -> Atom:
        outer, equation = self._outer, self._equation
        if outer is not None and equation is not None and self._can_pass_out(var, equation):
            self.requests.passed_out[equation].append(var)
            return super().local(outer._restore(var))
        self.requests.saved[self.program].append(var)
        restored = Var(var.type, self.scope)
        self.equations.append(Equation(restore, (), (restored,), {"site": var}))
        return restored

    def _can_pass_out(self, var: Var, equation: Equation) -> bool:
        """Then how much is saved does not depend on which branch runs."""
        if equation.primitive is not p.cond or not var.type.free_symbols <= equation.free_symbols:
            return False
        size = var.type.size
        return not self.is_in_loop or (isinstance(size, int) and size <= _LARGEST_PASSED_OUT)


def _is_repeatable(equation: Equation) -> bool:
    return never_raises(equation.primitive, equation.operands) and equation.primitive not in _KEPT


def _is_cheap(equation: Equation) -> bool:
    """Whether it is better to save its operand, which others may share, than its result."""
    if isinstance(equation.primitive, p.Ufunc):
        return equation.cost <= 1 and equation.results[0].type == equation.operands[0].type
    return equation.cost == 0 or equation.primitive is p.convert


def record(
    program: Program,
    arguments: Values,
    requests: SaveRequests,
    needed: set[Var],
    is_nested: bool = False,
) -> Environment:
    """Emit the forward pass, keeping the ``needed`` variables as requested.

    In a nested program they are saved. An array is saved before the next write, which could
    otherwise not be in place without a copy of it.
    """

    extras: Environment = {}
    sites = [var for var in requests.saved.get(program, ()) if var in needed and is_nested]
    arrays = {var for var in sites if var.type.size != 1}
    unsaved = {var: x for var, x in zip(program.inputs, arguments, strict=True) if var in arrays}

    def emit_saving(equation: Equation, operands: Values) -> Values:
        if equation.primitive in _WRITES:
            for var in list(unsaved):
                save.bind(unsaved.pop(var), site=var)
                sites.remove(var)
        results = emit(equation, operands)
        pairs = zip(equation.results, results, strict=True)
        unsaved.update((var, x) for var, x in pairs if var in arrays)
        return results

    def emit(equation: Equation, operands: Values) -> Values:
        if equation.primitive not in CONTROL:
            return repeat(equation, operands)
        passed = [var for var in requests.passed_out.get(equation, ()) if var in needed]
        counts = (
            [requests.iteration_counts[equation]] if equation in requests.iteration_counts else []
        )

        def run(nested: Program, arguments: Values, state: Values) -> Values:
            values = record(nested, arguments, requests, needed, is_nested=True)
            state = [state[0] + 1] if counts else list(map(values.get, passed, state))
            return [*read(values, nested.outputs), *state]

        extra = counts or passed
        results, state = with_state(equation, operands, [zeros(var.type) for var in extra], run)
        extras.update(zip(extra, state, strict=True))
        return results

    values = emit_each(program, arguments, emit_saving) | extras
    for var in sites:
        save.bind(values[var], site=var)
    return values
