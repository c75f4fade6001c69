"""Cuts a program into stages that the framework compiles, with Python between them.

Python defines sizes, makes callbacks, runs the NumPy reference of what the framework lacks, and
drives each loop or conditional that holds any of these.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.frameworks.barriers import with_barriers
from numlift.engines.frameworks.decompositions import decomposed, is_compilable
from numlift.engines.frameworks.framework import Array, Framework
from numlift.engines.frameworks.packing import Packing
from numlift.ir import Atom, Equation, Interpreter, Program, Symbol, Var
from numlift.ir.interpreter import evaluate_equation
from numlift.passes.failures import Failures
from numlift.passes.structure import CONTROL
from numlift.transforms import simplify

Sizes = Mapping[Symbol, int]
_OURS = (np.ndarray, np.generic)

# A stage that keeps seeing new sizes spends less in the NumPy reference than in the compiler.
_MOST_SIZES = 64


def as_numpy(framework: Framework, array: Array) -> NDArray[Any]:
    return np.asarray(array) if isinstance(array, _OURS) else framework.to_numpy(array)


def as_theirs(framework: Framework, array: Array) -> Array:
    return framework.from_numpy(np.asarray(array)) if isinstance(array, _OURS) else array


def without_checks(framework: Framework, program: Program) -> Failures:
    """A compilable program whose sizes are fixed, made ready for ``walk``."""
    failures = Failures(program)
    program = decomposed(framework, simplify(failures.program))
    failures.program = with_barriers(program) if framework.needs_barriers else program
    return failures


class CompiledStage:
    """A compilable program whose sizes are fixed, as a function that raises its errors."""

    def __init__(self, framework: Framework, program: Program) -> None:
        self._framework = framework
        self.failures = without_checks(framework, program)
        self.packing = Packing(self.failures.program, framework.packs_results)
        self.function = framework.compile(self.packing.program)

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        framework = self._framework
        if not framework.takes_numpy:
            arrays = [as_theirs(framework, x) for x in arrays]
        results = self.function(*arrays)
        if self.packing.pieces:
            results = self.packing.unpacked(results[:-1], framework.to_numpy(results[-1]))
        if not self.failures.checks:
            return results
        self.failures.check(as_numpy(framework, results[-1]).tolist())
        return results[:-1]


class Stage:
    """Consecutive equations that the framework compiles as one, for each value of their sizes."""

    def __init__(self, framework: Framework, program: Program) -> None:
        self.program, self.operands, self.results = program, program.inputs, program.outputs
        self._framework = framework
        self._symbols = tuple(program.free_symbols)
        self._compiled: dict[tuple[int, ...], CompiledStage] = {}

    def for_sizes(self, sizes: Sizes) -> Callable[[Sequence[Array]], Sequence[Array]]:
        key = tuple(sizes[symbol] for symbol in self._symbols)
        if key not in self._compiled:
            if len(self._compiled) >= _MOST_SIZES:
                return functools.partial(self._by_reference, sizes)
            self._compiled[key] = CompiledStage(self._framework, self.program.with_sizes(sizes))
        return self._compiled[key]

    def _by_reference(self, sizes: Sizes, arrays: Sequence[Array]) -> list[Array]:
        operands = [as_numpy(self._framework, x) for x in arrays]
        with np.errstate(all="ignore"):
            return Interpreter(sizes).run(self.program, operands)


class Script:
    """A decomposed program as stages, and the equations that are left to Python."""

    def __init__(self, framework: Framework, program: Program) -> None:
        self.program, self._framework = program, framework
        self.steps = list(_steps(framework, program))
        self.nested = {
            nested: Script(framework, nested)
            for step in self.steps
            if isinstance(step, Equation) and step.primitive in CONTROL
            for nested in step.programs
        }
        last_use = {atom: step for step in self.steps for atom in step.operands}
        self._spent: dict[Stage | Equation, list[Atom]] = {step: [] for step in self.steps}
        for atom, step in last_use.items():
            if isinstance(atom, Var) and atom not in program.outputs:
                self._spent[step].append(atom)

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """Each argument and each result is the framework's array or NumPy's."""
        state = Interpreter(sizes)
        values: dict[Any, Array] = state.values
        values.update(zip(self.program.inputs, arguments, strict=True))
        for step in self.steps:
            operands = list(map(state.read, step.operands))
            if isinstance(step, Stage):
                results = step.for_sizes(state.sizes)(operands)
            else:
                results = self._in_python(step, operands, state.sizes)
            values.update(zip(step.results, results, strict=True))
            for atom in self._spent[step]:
                del values[atom]
        return list(map(state.read, self.program.outputs))

    def _in_python(
        self, equation: Equation, operands: list[Array], sizes: dict[Symbol, int]
    ) -> Sequence[Array]:
        if equation.primitive in CONTROL:
            nested = {
                name: _NestedScript(self.nested[p], sizes) for name, p in equation.params.items()
            }
            # Converted once, and not at each iteration.
            rest = (as_theirs(self._framework, x) for x in operands[1:])
            results: Sequence[Array] = equation.primitive.evaluate(operands[0], *rest, **nested)
            return results
        arrays = [as_numpy(self._framework, x) for x in operands]
        if equation.defines is not None:
            sizes[equation.defines] = int(arrays[0])
            return []
        with np.errstate(all="ignore"):
            return evaluate_equation(equation, arrays, sizes)


class _NestedScript:
    """A nested script as the reference of a loop or a conditional sees it."""

    def __init__(self, script: Script, sizes: Sizes) -> None:
        self._script, self._sizes = script, sizes
        self.result_count = len(script.program.outputs)

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        return self._script.run(arguments, self._sizes)


def _groups(framework: Framework, program: Program) -> Iterator[list[Equation] | Equation]:
    """A size is defined as late as possible, since that ends a stage."""
    run: list[Equation] = []
    definitions: list[Equation] = []
    for equation in program.equations:
        if equation.defines is not None:
            definitions.append(equation)
            continue
        compiles = is_compilable(framework, equation)
        if not compiles or any(each.defines in equation.free_symbols for each in definitions):
            yield run
            yield from definitions
            run, definitions = [], []
        if compiles:
            run.append(equation)
        else:
            yield equation
    yield run
    yield from definitions


def _steps(framework: Framework, program: Program) -> Iterator[Stage | Equation]:
    groups = [group for group in _groups(framework, program) if group]
    last_group = {
        atom: number
        for number, group in enumerate(groups)
        for equation in (group if isinstance(group, list) else [group])
        for atom in equation.operands
    } | dict.fromkeys(program.outputs, len(groups))
    for number, group in enumerate(groups):
        if isinstance(group, Equation):
            yield group
            continue
        made = dict.fromkeys(var for equation in group for var in equation.results)
        used = dict.fromkeys(atom for equation in group for atom in equation.operands)
        inputs = tuple(var for var in used if isinstance(var, Var) and var not in made)
        outputs = tuple(var for var in made if last_group.get(var, number) > number)
        yield Stage(framework, Program(inputs, tuple(group), outputs))
