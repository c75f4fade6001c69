"""Splits a loop or conditional that saves values into a first run and a later replay.

The first run has all the effects and saves nothing for the backward pass. The replay saves, and has
no effects: it reads the results of draws and callbacks from a tape that the first run recorded.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from numlift.ir import Equation, Program, Size, Var
from numlift.ops import primitives as p
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.autodiff.tape import (
    Tape,
    TapeState,
    check_length,
    restore,
    run_program,
    save,
)
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import CONTROL, emit_outputs, has_side_effect, repeat, restaged


class Replay:
    """The two runs of one equation. Both are ``for`` loops if it is a loop of either kind.

    ``first`` holds the first run and its tape. The replay, ``again``, has only the operands that
    it needs; ``places`` has their positions among the first run's, after the count or condition.
    """

    def __init__(self, equation: Equation) -> None:
        sites: dict[Var, Var] = {}

        def calls(inner: Equation) -> bool:
            return inner.primitive not in (*CONTROL, save) and has_side_effect(inner)

        def without_effects(inner: Equation, operands: Values) -> Values | None:
            if not calls(inner):
                return None
            sites.update((var, Var(var.type)) for var in inner.results)
            return [restore(site=sites[var]) for var in inner.results]

        def without_saves(inner: Equation, operands: Values) -> Values | None:
            if not calls(inner):
                return [] if inner.primitive is save else None
            results = repeat(inner, operands)
            for var, result in zip(inner.results, results, strict=True):
                if sites[var] in recorded:
                    save.bind(result, site=sites[var])
            return results

        equation = _as_for_loop(equation) if equation.primitive is p.while_loop else equation
        inputs = tuple(Var(atom.type) for atom in equation.operands)
        pure = replace(_rewritten(equation, without_effects), operands=inputs)
        pruned = eliminate_dead_code(Program(inputs, (pure,), ()), effects=[save])
        recorded = {eq.params["site"] for eq in pruned.walk() if eq.primitive is restore}
        (self.again,) = pruned.equations
        self.places = [inputs.index(var) - 1 for var in self.again.operands[1:]]
        self.first = Tape(_rewritten(equation, without_saves))

    @property
    def state_bytes(self) -> Size:
        """The size of a checkpoint: the carried values that the replay needs, and its offsets."""
        carried = sum(var.type.size * var.type.dtype.itemsize for var in self.again.results)
        return carried + len(self.first.sites) * INDEX.dtype.itemsize

    def run(
        self, program: Program, arguments: Values, offsets: Values, recorded: TapeState
    ) -> Values:
        """Emit a nested program of ``again``, and give its outputs and then the new offsets."""

        def read(site: Var, _: Values, offset: Values) -> tuple[Values, Values]:
            return self.first.read_in_order(site, recorded[site][1], offset[0])

        state = {site: [offset] for site, offset in zip(self.first.sites, offsets, strict=True)}
        outputs = run_program(program, arguments, state, read)
        return [*outputs, *(state[site][0] for site in self.first.sites)]


def _as_for_loop(loop: Equation) -> Equation:
    """A ``while`` loop whose iterations have been counted. It checks that it has not ended."""
    body = loop.params["body"]

    def step(inputs: Values) -> Values:
        check_length(~inputs[1])
        return emit_outputs(body, inputs[1:], repeat)

    counted, _ = stage(step, [INDEX, *body.input_types])
    operands = (Var(INDEX), *loop.operands)
    return replace(loop, primitive=p.for_loop, operands=operands, params={"body": counted})


def _rewritten(equation: Equation, emit: Callable[[Equation, Values], Values | None]) -> Equation:
    def rewrite(program: Program) -> Program:
        return restaged(program, emit)

    return replace(equation, params={name: rewrite(x) for name, x in equation.params.items()})
