"""Finding a program's solvers and searches, and giving each to the module for its kind."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlift.ir import ArrayType, Atom, Equation, Program, SourceLine, Var, current_builder
from numlift.ir.program import nested_in
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.comparisons import decides_by_floats
from numlift.ops.libraries import is_numpys
from numlift.ops.primitives.collective import across
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.autodiff.convergence.exits import (
    Exits,
    exits_of,
    is_fixed_point_iteration,
    tests_behind,
)
from numlift.passes.autodiff.convergence.limits import emit_limit
from numlift.passes.autodiff.convergence.masking import as_while_loops, with_mask_tests
from numlift.passes.autodiff.convergence.probing import Solver
from numlift.passes.autodiff.convergence.refusals import STAIRCASE
from numlift.passes.autodiff.convergence.searches import (
    Search,
    emit_search,
    perturbed,
    search_of,
)
from numlift.passes.autodiff.convergence.shortcuts import emit_shortcut, skips_on
from numlift.passes.autodiff.convergence.steering import steering_comparisons
from numlift.passes.autodiff.dataflow import REARRANGING, Dataflow
from numlift.passes.autodiff.tangents import is_inexact, varying_variables
from numlift.passes.overrides import RuleKind, override
from numlift.passes.structure import (
    LOOPS,
    emit_outputs,
    function_of,
    is_elementwise,
    loop_parts,
    repeat,
    with_state,
)

_MOST_UPSTREAM = 60
_LINEAR = (
    *REARRANGING,
    p.select,
    p.dot,
    p.reduce,
    p.concatenate,
    p.window,
    p.gather,
    p.update_window,
)


def _is_arithmetic(equation: Equation) -> bool:
    """Whether it can be run again, and has a derivative of its own."""
    function = function_of(equation)
    return equation.primitive in _LINEAR if function is None else is_numpys(function)


class SolverPass:
    """Finds a program's solvers (``limits``) and ``searches``, and rewrites them.

    The arguments are as for ``with_limits``. With no ``order``, searches are left alone.
    """

    def __init__(
        self,
        program: Program,
        varied: Sequence[bool],
        seeded: Sequence[bool],
        order: int,
        later: int,
        is_fragment: bool = False,
    ) -> None:
        self.program, self.order, self.later = program, order, later
        floats = [is_inexact(type) for type in program.input_types]
        flow = Dataflow(
            program, varying_variables(program, floats if later else varied), is_fragment
        )
        now = Dataflow(program, varying_variables(program, varied)) if later and order else flow
        self.varying = flow.varying
        outputs = list(itertools.compress(program.outputs, seeded))
        self.needed: set[Atom] = flow.needed_by(outputs, order + later)
        needed_now = now.needed_by(outputs, order) if later else self.needed
        self.limits: dict[Equation, Solver] = {}
        self.searches: dict[Equation, Search] = {}
        self._flow, self._values = flow, dict[Atom, Value]()
        self._perturbations: dict[SourceLine | None, Value] = {}
        for loop in (x for x in program.walk() if x.primitive in LOOPS and decides_by_floats(x)):
            if not any(x in self.needed and is_inexact(x.type) for x in loop.results):
                continue
            exits = exits_of(loop, flow)
            if (search := search_of(loop, exits, now, needed_now)) is not None:
                self.searches.update({loop: search} if order else {})
            elif (solver := self._solver(loop, exits)) is not None:
                self.limits[loop] = solver

    @classmethod
    def of(
        cls,
        program: Program,
        varied: Sequence[bool],
        seeded: Sequence[bool],
        order: int,
        later: int,
    ) -> SolverPass:
        """The pass over an equal program, in which each solver is a ``while`` loop."""
        found = cls(program, varied, seeded, order, later)
        if counted := {loop for loop in found.limits if loop.primitive is p.for_loop}:
            return cls(as_while_loops(program, counted), varied, seeded, order, later)
        return found

    def _solver(self, loop: Equation, exits: Exits) -> Solver | None:
        """The loop as a solver, if it has a tolerance and a needed result with a tangent."""
        inputs = loop.params["body"].inputs
        slots = [j for j, result in enumerate(loop.results) if result in self.needed]
        if not any(loop_parts(loop, inputs)[1][j] in self.varying for j in slots):
            return None
        # Which results will be needed is not known while the loop alone is being captured.
        exits = with_mask_tests(
            loop, exits, self._flow, () if self._flow.is_fragment else self.needed
        )
        if not any(test.is_tolerance for test in exits.tests):
            return None
        is_iteration = is_fixed_point_iteration(loop, exits, self._flow, self.needed)
        return Solver(loop, exits, [var in self.varying for var in inputs], slots, is_iteration)

    def _unmasked(self, start: Atom, goes_on: bool) -> Value:
        """The start of a carried mask, had none of the tolerances before the loop been met."""
        flow = self._flow
        found = tests_behind(start, not goes_on, set(flow.made.values()), flow)
        tests = {test.comparison: test for test in found}

        @functools.cache
        def value(atom: Atom) -> Value:
            made = flow.made.get(flow.resolve(atom))
            if made in tests:
                return filled(atom.type.shape, not tests[made].stops_on, bool)
            if made and is_elementwise(made.primitive) and made.operands[-1].type.dtype == bool:
                return repeat(made, map(value, made.operands))[0]
            return self._values[atom]

        return value(start)

    def rewritten(self, perturbing: Sequence[Search]) -> Program:
        """The new program. It has one more input for the line of each search in ``perturbing``."""
        count = len(self.program.inputs)
        self._steering = {
            x for solver in self.limits.values() for x in steering_comparisons(solver, self._flow)
        }

        def run(inputs: Values) -> Values:
            lines = (search.loop.source for search in perturbing)
            self._perturbations = dict(zip(lines, inputs[count:], strict=True))
            return emit_outputs(self.program, inputs[:count], self._emit)

        zeros = [ArrayType((), np.float64)] * len(perturbing)
        return stage(run, [*self.program.input_types, *zeros])[0]

    def _upstream(self, loop: Equation) -> tuple[Program, Values, list[bool]]:
        """The arithmetic that leads to a loop's varying operands, its arguments, and which vary.

        A probe's tangents must respect what ties the operands together, as a residual is tied to
        the start, or the rows of a stochastic matrix to a sum of 1.
        """
        pairs = zip(loop.operands, loop.params["body"].inputs, strict=True)
        outputs = tuple(atom for atom, var in pairs if var in self.varying)
        pending, chosen = collections.deque(outputs), set[Equation]()
        while pending and len(chosen) < _MOST_UPSTREAM:
            atom = pending.popleft()
            made = self._flow.made.get(atom) if atom in self.varying else None
            if made is not None and made not in chosen and _is_arithmetic(made):
                chosen.add(made)
                pending += made.operands
        equations = tuple(equation for equation in self.program.walk() if equation in chosen)
        results = {var for equation in equations for var in equation.results}
        used = itertools.chain(outputs, *(equation.operands for equation in equations))
        inputs = tuple(dict.fromkeys(x for x in used if isinstance(x, Var) and x not in results))
        arguments = [self._values[var] for var in inputs]
        return Program(inputs, equations, outputs), arguments, [x in self.varying for x in inputs]

    def _agree(self, loop: Equation, x: Value, combine: np.ufunc) -> Value:
        """``x`` combined along each named axis over which the loop has a collective."""
        collectives = {eq.params["axis"]: eq for eq in nested_in(loop) if eq.primitive is across}
        for each in collectives.values():
            position = self._values[self._flow.resolve(each.operands[1])]
            x = across(x, position, **{**each.params, "combine": combine})
        return x

    def _emit_own(self, equation: Equation, operands: Values) -> Values:
        """Emit an equation with its values unchanged, and no singular point if it only steers."""
        if equation in self._steering:
            with current_builder().smoothly():
                return repeat(equation, operands)
        if self._steering.isdisjoint(nested_in(equation)):
            return repeat(equation, operands)
        emit = functools.partial(emit_outputs, emit=self._emit_own)
        return with_state(equation, operands, [], lambda body, given, _: emit(body, given))[0]

    def _emit(self, equation: Equation, operands: Values) -> Values:
        self._values.update(zip(equation.operands, operands, strict=True))
        if (solver := self.limits.get(equation)) is not None:
            masks = {j: x for j, x in solver.exits.masks.items() if operands[j].shape}
            return emit_limit(
                solver,
                operands,
                unmasked={j: self._unmasked(equation.operands[j], x) for j, x in masks.items()},
                upstream=self._upstream(equation),
                order=self.order + self.later,
                emit=self._emit,
                emit_own=self._emit_own,
                agree=functools.partial(self._agree, equation),
                is_lazy=not self.order,
            )
        if (search := self.searches.get(equation)) is not None:
            results, has_closed = emit_search(search, operands, self._emit)
            if (by := self._perturbations.get(equation.source)) is not None:
                return perturbed(search, results, has_closed, by, [*self.searches].index(equation))
            with current_builder().like(equation, relaxed=True):
                p.fail_if.bind(has_closed, error=STAIRCASE)
            return results
        if equation.primitive is override:
            return repeat(self._with_copy_rewritten(equation), operands)
        solvers = self.limits.keys() | self.searches.keys() if equation.programs else set()
        if solvers.isdisjoint(nested_in(equation)):
            return self._emit_own(equation, operands)
        if (outcome := skips_on(equation, self._flow, solvers)) is not None:
            is_lazy = not self.order
            return emit_shortcut(equation, operands, outcome, self.needed, self._emit, is_lazy)
        return with_state(equation, operands, [], self._emit_nested)[0]

    def _emit_nested(self, program: Program, arguments: Values, _: Values) -> Values:
        return emit_outputs(program, arguments, self._emit)

    def _with_copy_rewritten(self, equation: Equation) -> Equation:
        """A checkpoint holds its own copy of a function, and so may a custom rule."""
        rule = equation.params["rule"]
        name = "program" if rule.form is RuleKind.CHECKPOINT else "body"
        if (copy := rule.programs.get(name)) is None:
            return equation
        varied = [is_inexact(type) for type in copy.input_types]
        found = SolverPass.of(copy, varied, [True] * len(copy.outputs), self.order, self.later)
        found.searches.clear()  # The function's own run makes those checks.
        if not found.limits:
            return equation
        return replace(equation, params={"rule": replace(rule, **{name: found.rewritten([])})})
