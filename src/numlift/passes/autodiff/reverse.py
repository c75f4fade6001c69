"""Reverse mode: each equation is linearised by its jvp rule, and what is linear is transposed.

The backward program is written first, so that the forward one keeps only what it asks for.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from numlift.errors import InvalidProgramError
from numlift.ir import Atom, Equation, Program, Var, current_builder
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives import Cotangent
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, arrange, branch, loop, or_zeros, stage, zeros
from numlift.passes.autodiff.rematerialisation import BackwardBuilder, SaveRequests, record
from numlift.passes.autodiff.tangents import tangents_of, varying_variables
from numlift.passes.autodiff.tape import restore, sites_in
from numlift.passes.autodiff.taping import TapePlanner
from numlift.passes.dependence import Marked
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, LOOPS, branches, function_of, loop_parts, read, repeat


def vjp(
    program: Program, arguments: Values, varied: Sequence[bool], seeded: Sequence[bool]
) -> tuple[Values, Callable[[Values], Values]]:
    """Emit ``program``, and give its outputs and its pullback.

    The pullback emits the cotangents of the ``varied`` inputs from those of the ``seeded`` outputs.
    """
    program = simplify(program, expand=True)
    varying, requests = varying_variables(program, varied), SaveRequests()
    seeds = list(itertools.compress(program.outputs, seeded))

    def sweep(cotangents: Values) -> Values:
        backward = _Backward(varying)
        backward.add(seeds, cotangents)
        backward.run()
        return backward.take(itertools.compress(program.inputs, varied))

    def build() -> tuple[Program, list[Var]]:
        types = [atom.type for atom in seeds]
        built, _ = stage(sweep, types, lambda: BackwardBuilder(program, requests))
        return _taking_restored(eliminate_dead_code(built))

    backward, kept = build()
    if improved := requests.improved(set(sites_in(backward.equations))):
        requests = improved
        backward, kept = build()
    taped = sites_in(backward.equations)
    needed = {*kept, *taped}

    def keep(inputs: Values) -> Values:
        return read(record(program, inputs, requests, needed), (*program.outputs, *kept))

    planner = TapePlanner()
    if taped:
        outputs = planner.run_forward(stage(keep, program.input_types)[0], arguments)
    else:
        outputs = keep(arguments)
    outputs, residuals = outputs[: len(program.outputs)], outputs[len(program.outputs) :]
    return outputs, lambda cotangents: planner.run_backward(backward, [*cotangents, *residuals])


def _taking_restored(program: Program) -> tuple[Program, list[Var]]:
    """Outside loops nothing needs a tape, so what is restored there becomes an input."""
    restores = [equation for equation in program.equations if equation.primitive is restore]
    rest = tuple(equation for equation in program.equations if equation.primitive is not restore)
    inputs = (*program.inputs, *(equation.results[0] for equation in restores))
    return Program(inputs, rest, program.outputs), [eq.params["site"] for eq in restores]


class _Backward:
    """The cotangents of one forward program's variables, in the current ``BackwardBuilder``."""

    def __init__(self, varying: Marked) -> None:
        builder = current_builder()
        assert isinstance(builder, BackwardBuilder)
        self._builder, self._varying = builder, varying
        self._cotangents: dict[Atom, Cotangent] = {}

    def _of(self, atom: Atom) -> Cotangent:
        if atom not in self._cotangents:
            self._cotangents[atom] = Cotangent(atom.type)
        return self._cotangents[atom]

    def add(self, atoms: Iterable[Atom], terms: Iterable[Value | None]) -> None:
        for atom, term in zip(atoms, terms, strict=True):
            if term is not None and atom in self._varying:
                self._of(atom).add(term)

    def _take(self, atoms: Iterable[Atom]) -> Tangents:
        saved, self._builder.relaxed = self._builder.relaxed, True
        sums = [self._of(atom).take() for atom in atoms]
        self._builder.relaxed = saved
        return sums

    def take(self, atoms: Iterable[Atom]) -> Values:
        listed = list(atoms)
        return list(map(or_zeros, self._take(listed), (atom.type for atom in listed)))

    def run(self) -> None:
        for equation in reversed(self._builder.program.equations):
            if self._cotangents.keys().isdisjoint(equation.results):
                continue
            if self._builder.is_in_loop and self._passes_updates_on(equation):
                continue
            with self._builder.like(equation):
                cotangents = self._take(equation.results)
                if all(cotangent is None for cotangent in cotangents):
                    continue
                if equation.primitive in LOOPS:
                    self._through_loop(equation, cotangents)
                elif equation.primitive is p.cond:
                    self._through_cond(equation, cotangents)
                elif increment := self._increment(equation):
                    with self._builder.like(equation, relaxed=True):
                        self._through_increment(equation, *increment, *cotangents)
                elif rule := equation.primitive.vjp_rule:
                    varying = [atom in self._varying for atom in equation.operands]
                    found = rule(
                        cotangents, varying, *map(Value, equation.operands), **equation.params
                    )
                    self.add(equation.operands[: len(found)], found)
                else:
                    with self._builder.like(equation, relaxed=True):
                        self._through_plain(equation, cotangents)

    def _passes_updates_on(self, equation: Equation) -> bool:
        """In a loop, a few elements read through a view are added through the same view."""
        is_view = equation.primitive in (p.reshape, p.transpose)
        if not is_view or not (viewed := self._of(equation.results[0])).is_sparse:
            return False

        def update(total: Value) -> Value:
            viewed.add(*repeat(equation, [total]))
            (after,) = self.take(equation.results)
            if equation.primitive is p.reshape:
                return p.reshape(after, shape=total.shape)
            return arrange(after, equation.params["axes"])

        self._of(equation.operands[0]).add_in_place(update)
        return True

    def _increment(self, equation: Equation) -> tuple[Atom, bool] | None:
        """For a write like ``x[a:b] -= y``: the ``y``, and whether it is subtracted."""
        if equation.primitive is not p.update_window or equation.params["combine"] is not None:
            return None
        array, update, *starts = equation.operands
        combined = self._maker(update)
        if combined is None or function_of(combined) not in (np.add, np.subtract):
            return None
        subtracts, window = function_of(combined) is np.subtract, self._maker(combined.operands[0])
        if window is None or window.primitive is not p.window:
            return None
        geometry = {"shape": update.type.shape, "steps": equation.params["steps"]}
        is_same = window.operands == (array, *starts) and window.params == geometry
        return (combined.operands[1], subtracts) if is_same else None

    def _maker(self, atom: Atom) -> Equation | None:
        """The equation that gives an array's elements, whatever their shape."""
        maker = self._builder.makers.get(atom)
        return self._maker(maker.operands[0]) if maker and maker.primitive is p.reshape else maker

    def _through_increment(
        self, equation: Equation, term: Atom, subtracts: bool, cotangent: Value | None
    ) -> None:
        """The array's cotangent passes on as it is, and need not be cleared and added back."""
        assert cotangent is not None
        array, update, *starts = equation.operands
        self.add([array], [cotangent])
        if term in self._varying:
            geometry = {"shape": update.type.shape, "steps": equation.params["steps"]}
            part = p.window(cotangent, *map(Value, starts), **geometry)
            part = p.reshape(part, shape=term.type.shape)
            self.add([term], [-part if subtracts else part])

    def _through_plain(self, equation: Equation, cotangents: Tangents) -> None:
        builder = self._builder
        linear: dict[Atom, Cotangent] = {}
        tangents: Tangents = []
        for atom in equation.operands:
            tangents.append(Value(Var(atom.type, builder.scope)) if atom in self._varying else None)
            if tangents[-1] is not None:
                linear[tangents[-1].atom] = self._of(atom)

        # Run the jvp rule on stand-ins, then take back the equations that involve them.
        start = len(builder.equations)
        operands, results = (list(map(Value, xs)) for xs in (equation.operands, equation.results))
        outgoing = tangents_of(equation, operands, results, tangents)
        emitted, builder.equations[start:] = builder.equations[start:], []
        linear_steps = []
        for step in emitted:
            if linear.keys().isdisjoint(step.operands):
                builder.equations.append(step)
            else:
                linear_steps.append(step)
                linear.update((var, Cotangent(var.type)) for var in step.results)

        for tangent, cotangent in zip(outgoing, cotangents, strict=True):
            if tangent is not None and cotangent is not None and tangent.atom in linear:
                linear[tangent.atom].add(cotangent)
        for step in reversed(linear_steps):
            _transpose(step, linear)

    def _nested(self, equation: Equation, program: Program) -> BackwardBuilder:
        return BackwardBuilder(program, self._builder.requests, self._builder, equation)

    def _through_loop(self, equation: Equation, cotangents: Tangents) -> None:
        """Run backwards, carrying the cotangents of the fixed operands too, to add to in place."""
        body = equation.params["body"]
        counter, carried, fixed = loop_parts(equation, body.inputs)
        operand_of = dict(zip(body.inputs, equation.operands, strict=True))
        slots = [j for j, var in enumerate(carried) if var in self._varying]
        fixed = [var for var in fixed if var in self._varying]
        sources = [*(carried[j] for j in slots), *fixed]
        count = self._builder.iteration_count(equation)

        def step(done: Values, state: Values) -> Values:
            inner = _Backward(self._varying)
            inner._builder.enter([count - 1 - done[0] for _ in counter])
            inner.add([*(body.outputs[j] for j in slots), *fixed], state)
            inner.run()
            return inner.take(sources)

        initial = [or_zeros(cotangents[j], carried[j].type) for j in slots]
        initial += self.take(operand_of[var] for var in fixed)
        final = loop([count], initial, step, lambda: self._nested(equation, body))
        self.add([operand_of[var] for var in sources], final)

    def _through_cond(self, equation: Equation, cotangents: Tangents) -> None:
        condition, *operands = equation.operands
        slots = [j for j, atom in enumerate(operands) if atom in self._varying]
        sums = self._take(operands[j] for j in slots)

        def side() -> Values:
            inner = _Backward(self._varying)
            program = inner._builder.program
            sources = [program.inputs[j] for j in slots]
            inner._builder.enter([])
            inner.add([*sources, *program.outputs], [*sums, *cotangents])
            inner.run()
            return inner.take(sources)

        sides = iter(branches(equation))
        final = branch(Value(condition), side, side, lambda: self._nested(equation, next(sides)))
        self.add([operands[j] for j in slots], final)


def _transpose_control(step: Equation, sums: Tangents, linear: dict[Atom, Cotangent]) -> None:
    """The transpose of a linear loop or branch is its pullback at zero."""
    inputs = tuple(Var(atom.type) for atom in step.operands)
    program = Program(inputs, (replace(step, operands=inputs),), step.results)
    varied = [atom in linear for atom in step.operands]
    arguments = [zeros(atom.type) if atom in linear else Value(atom) for atom in step.operands]
    _, pullback = vjp(program, arguments, varied, [total is not None for total in sums])
    terms = pullback([total for total in sums if total is not None])
    for atom, term in zip(itertools.compress(step.operands, varied), terms, strict=True):
        linear[atom].add(term)


def _transpose(step: Equation, linear: dict[Atom, Cotangent]) -> None:
    sums = [linear[var].take() for var in step.results]
    if all(total is None for total in sums):
        return
    if step.primitive in CONTROL:
        return _transpose_control(step, sums, linear)
    rule = step.primitive.transpose_rule
    if rule is None:
        raise InvalidProgramError(f"a jvp rule applies `{step.primitive}`, which is not linear")
    operands = [linear[atom] if atom in linear else Value(atom) for atom in step.operands]
    rule(sums if step.primitive.multiple_results else sums[0], *operands, **step.params)
