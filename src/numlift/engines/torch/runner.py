"""Runs a program in PyTorch: basic blocks, eager or compiled, with Python's loops between.

Inductor's own loops and conditionals are Python's too, around compiled bodies.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from numlift.engines.torch import elementwise, indexing, inductor, linalg, reductions  # noqa: F401
from numlift.engines.torch.arrays import Tensor, held_dtype, to_tensor
from numlift.engines.torch.ownership import VIEWS, Ownership
from numlift.engines.torch.table import FOR_INDUCTOR, TABLE, rule
from numlift.ir import Atom, Equation, Literal, Program, Var
from numlift.ops import primitives as p
from numlift.passes.structure import CONTROL, loop_parts

Values = dict[Atom, Tensor]
# It takes the operands, and how often the call is known to come here.
Runner = Callable[[list[Tensor], int], Sequence[Tensor]]

_INDICES_AT_ONCE = 1024


class RunnerOptions(NamedTuple):
    device: Any
    policy: str


def constant(literal: Literal, device: Any) -> Tensor:
    tensor = to_tensor(literal.value.copy(), device).view(held_dtype(literal.type.dtype))
    return tensor.expand(literal.type.shape)


class ProgramRunner:
    """Runs one program. It may overwrite its ``donated`` arguments, and its results are its own."""

    def __init__(self, program: Program, donated: Sequence[bool], options: RunnerOptions) -> None:
        ownership = Ownership(program, donated)
        program = ownership.program
        self._inputs, self._outputs = program.inputs, program.outputs
        self._steps: list[tuple[Runner, Sequence[Atom], Sequence[Atom]]] = []
        for part in _parts(program):
            if part.equations[0].primitive not in CONTROL:
                self._steps.append((_BasicBlock(part, options), part.inputs, part.outputs))
                continue
            (equation,) = part.equations
            lowering: Any = TABLE.find(equation)
            runner = lowering(equation, options, ownership.donations.get(equation))
            self._steps.append((runner, equation.operands, equation.results))
        used = {atom: k for k, (_, operands, _) in enumerate(self._steps) for atom in operands}
        literals = (atom for atom in used if isinstance(atom, Literal))
        self._constants: Values = {atom: constant(atom, options.device) for atom in literals}
        self._spent = _by_last_use(used, program.outputs, len(self._steps))

    def __call__(self, arguments: Sequence[Tensor], repeats: int) -> list[Tensor]:
        values: Values = dict(zip(self._inputs, arguments, strict=True))
        values.update(self._constants)
        for (runner, operands, results), spent in zip(self._steps, self._spent, strict=True):
            values.update(zip(results, runner([values[x] for x in operands], repeats), strict=True))
            for atom in spent:
                del values[atom]
        return [values[atom] for atom in self._outputs]


def _by_last_use(last_use: dict[Atom, int], kept: Sequence[Atom], count: int) -> list[list[Atom]]:
    spent: list[list[Atom]] = [[] for _ in range(count)]
    for atom in last_use.keys() - set(kept):
        spent[last_use[atom]].append(atom)
    return spent


def _parts(program: Program) -> list[Program]:
    """Each makes its own views, so that compiled code sees a broadcast for what it is."""
    views: dict[Atom, Equation] = {e.results[0]: e for e in program.equations if _is_view(e)}

    def making(atoms: Sequence[Atom]) -> Iterator[Equation]:
        for view in filter(None, map(views.get, atoms)):
            yield from (*making(view.operands), view)

    groups: list[list[Equation]] = []
    computed = (equation for equation in program.equations if not _is_view(equation))
    for key, run in itertools.groupby(computed, lambda eq: inductor.fuses(eq) or eq):
        if isinstance(key, Equation) and key.primitive in CONTROL:
            groups += [list(making(key.operands)), [key]]
        else:
            groups.append([each for eq in run for each in (*making(eq.operands), eq)])
    groups.append(list(making(program.outputs)))
    parts, needed = [], set(program.outputs)
    for group in filter(None, reversed(groups)):
        equations = tuple(dict.fromkeys(group))
        made = dict.fromkeys(var for equation in equations for var in equation.results)
        used = dict.fromkeys(x for eq in equations for x in eq.operands if x not in made)
        inputs: Any = tuple(x for x in used if isinstance(x, Var) or not x.is_uniform)
        parts.append(Program(inputs, equations, tuple(var for var in made if var in needed)))
        needed = needed.difference(made).union(inputs)
    return parts[::-1]


def _is_view(equation: Equation) -> bool:
    return equation.primitive in VIEWS


def _eager_rule(equation: Equation) -> Callable[..., Any]:
    """The table's rule. Of equations on empty arrays, decomposition has left only our copies."""
    return TABLE.candidates(equation)[0]


class _BasicBlock:
    """Equations without loops or conditionals."""

    def __init__(self, program: Program, options: RunnerOptions) -> None:
        self._program, self._device = program, options.device
        is_only_views = all(map(_is_view, program.equations))
        policy = "never" if is_only_views else options.policy
        self._break_even = inductor.break_even(program.equations, policy)
        self._eager = self._lowered(_eager_rule, constant)

    def __call__(self, operands: list[Tensor], repeats: int) -> Sequence[Tensor]:
        if repeats >= self._break_even and (compiled := self._compiled):
            return compiled(*[x.contiguous() for x in operands])
        return self._eager(*operands)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Sequence[Tensor]] | None:
        def filled(literal: Literal, device: Any) -> Tensor:
            dtype, value = held_dtype(literal.type.dtype), numbers[literal]
            return torch.full((), value, dtype=dtype, device=device).expand(literal.type.shape)

        def traced(*operands: Tensor) -> list[Tensor]:
            return self._lowered(lambda e: FOR_INDUCTOR.find(e) or TABLE.find(e), filled)(*operands)

        numbers = {x: constant(Literal(x.value), "cpu").item() for x in self._uniform()}
        return inductor.compiled(traced, self._program.input_types, self._device)

    def _uniform(self) -> set[Literal]:
        atoms = (atom for equation in self._program.equations for atom in equation.operands)
        return {atom for atom in atoms if isinstance(atom, Literal) and atom.is_uniform}

    def _lowered(self, find: Any, fill: Any) -> Callable[..., list[Tensor]]:
        program, equations = self._program, self._program.equations
        constants: Values = {atom: fill(atom, self._device) for atom in self._uniform()}
        last_use = {atom: k for k, eq in enumerate(equations) for atom in eq.operands}
        spent_after = _by_last_use(last_use, (*program.outputs, *constants), len(equations))
        steps = [
            (find(eq)(eq, self._device, **eq.params), eq.operands, eq.results, spent)
            for eq, spent in zip(equations, spent_after, strict=True)
        ]

        def run(*arguments: Tensor) -> list[Tensor]:
            values: Values = dict(zip(program.inputs, arguments, strict=True))
            values.update(constants)
            read = values.__getitem__
            for function, operands, results, spent in steps:
                if len(results) == 1:
                    values[results[0]] = function(*map(read, operands))
                else:
                    values.update(zip(results, function(*map(read, operands)), strict=True))
                for atom in spent:
                    del values[atom]
            return list(map(read, program.outputs))

        return run


def _body(equation: Equation, options: RunnerOptions) -> ProgramRunner:
    counter, carried, fixed = loop_parts(equation, equation.operands)
    donated = [False] * len(counter) + [True] * len(carried) + [False] * len(fixed)
    return ProgramRunner(equation.params["body"], donated, options)


@rule(p.for_loop)
def _for_loop(equation: Equation, options: RunnerOptions, _: None) -> Runner:
    body = _body(equation, options)

    def run(operands: list[Tensor], repeats: int) -> list[Tensor]:
        (total,), carried, fixed = loop_parts(equation, operands)
        count = total.item()
        for start in range(0, count, _INDICES_AT_ONCE):
            stop = min(start + _INDICES_AT_ONCE, count)
            for index in torch.arange(start, stop, device=options.device):
                carried = body([index, *carried, *fixed], repeats * count)
        return carried

    return run


@rule(p.while_loop)
def _while_loop(equation: Equation, options: RunnerOptions, _: None) -> Runner:
    body = _body(equation, options)

    def run(operands: list[Tensor], repeats: int) -> list[Tensor]:
        _, carried, fixed = loop_parts(equation, operands)
        iterations = 0
        while carried[0].item():
            iterations += 1
            carried = body([*carried, *fixed], repeats * iterations)
        return carried

    return run


@rule(p.cond)
def _cond(equation: Equation, options: RunnerOptions, donated: list[bool]) -> Runner:
    sides = {
        x: ProgramRunner(equation.params[f"if_{x}".lower()], donated, options)
        for x in (True, False)
    }
    return lambda operands, repeats: sides[operands[0].item()](operands[1:], repeats)
