"""Decomposes what a framework lacks, or computes differently from NumPy, into what it has.

An equation with no rule in the framework's table gets the first decomposition that comes down to
equations which all have one. If there is none, it stays, and Python runs its NumPy reference.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

from numlift.engines.frameworks.decompositions import (  # noqa: F401
    complexes,
    floats,
    indexing,
    integers,
    linalg,
    reductions,
    special,
)
from numlift.engines.frameworks.decompositions.dtypes import widened, widens, without_elements
from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.framework import Framework, is_empty, key_of, subject_dtype
from numlift.engines.translation import Translation
from numlift.ir import ArrayType, Equation, Literal, Program, Var
from numlift.ir.builder import detached
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.rerun import rerun
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import CONTROL, repeat

# These are gone once the sizes are fixed and the checks are values.
_REMOVED_LATER = (p.fail_if, p.size_value)


def decomposed(framework: Framework, program: Program) -> Program:
    decomposer = _Decomposer(framework)
    return (
        eliminate_dead_code(decomposer.outermost(program))
        if decomposer.applies(program)
        else program
    )


def is_compilable(framework: Framework, equation: Equation) -> bool:
    """Whether it can go into compiled code as it is, with all that is nested in it."""
    if equation.primitive in _REMOVED_LATER:
        return True
    nested = (inner for program in equation.programs for inner in program.equations)
    has_rule = framework.table.find(equation) is not None
    return has_rule and all(is_compilable(framework, inner) for inner in nested)


def is_lacking(framework: Framework, equation: Equation) -> bool:
    """Whether it is one of our own computations, and Python would have to run it."""
    primitive = equation.primitive
    if primitive.runs_in_python or primitive in CONTROL or primitive.has_effect:
        return False
    atoms = (*equation.operands, *equation.results)
    if not equation.results or any(atom.type.dtype.names for atom in atoms):
        return False
    decomposer = _Decomposer(framework)
    if not decomposer.matches(equation):
        return False

    def run(inputs: Values) -> Values:
        pairs = zip(equation.operands, inputs, strict=True)
        return decomposer.translate(
            equation, [Value(a) if isinstance(a, Literal) else x for a, x in pairs]
        )

    with detached():
        program, _ = stage(run, [atom.type for atom in equation.operands])
    return any(map(decomposer.matches, program.equations))


def has_code(framework: Framework, primitive: p.Ufunc | p.Lapack) -> bool:
    """Whether a ufunc or a factorisation needs no fallback, on the widest reals that it takes."""
    function: Any = primitive.function if isinstance(primitive, p.Ufunc) else primitive.gufunc
    loops = [loop.partition("->")[0] for loop in function.types]
    codes = max(loops, key=lambda loop: (set(loop) <= set("dlqi"), loop.count("d")))
    ranks = map(len, primitive.cores) if isinstance(primitive, p.Lapack) else itertools.repeat(0)
    operands = tuple(Var(ArrayType((2,) * n, code)) for code, n in zip(codes, ranks, strict=False))
    results = tuple(map(Var, primitive.result_types(operands, {})))
    return not is_lacking(framework, Equation(primitive, operands, results))


class _Decomposer(Translation):
    def __init__(self, framework: Framework, within: tuple[Hashable, ...] = ()) -> None:
        self._framework, self._within = framework, within

    def matches(self, equation: Equation) -> bool:
        if equation.primitive is rerun:  # Only NumPy can answer it, from the very operands.
            return False
        is_computation = (
            equation.primitive not in (*CONTROL, *_REMOVED_LATER) and not equation.has_effect
        )
        return (
            is_computation and bool(equation.results) and not self._framework.table.find(equation)
        )

    def translate(self, equation: Equation, operands: Values) -> Values:
        dtype = subject_dtype(equation)
        candidates = (
            [without_elements] if is_empty(equation) else DECOMPOSITIONS.candidates(equation)
        )
        if widens(equation):
            # NumPy computes float16 in float32, and rounds once.
            candidates.insert(0 if dtype.char == "e" else len(candidates), widened)
        if isinstance(equation.primitive, p.Composite):
            candidates.append(linalg.composition)
        for rule in candidates:
            attempt = (rule, key_of(equation.primitive), dtype, equation.params.get("combine"))
            if attempt in self._within:
                continue
            inner = _Decomposer(self._framework, (*self._within, attempt))
            rough, captured = stage(functools.partial(_apply, rule, equation, operands), ())
            program = inner.outermost(rough)
            if not any(inner.matches(eq) or eq.defines for eq in program.walk()):
                return inner.inline(program, captured)
        return repeat(equation, operands)


def _apply(rule: Callable[..., Any], equation: Equation, operands: Values, _: Values) -> Values:
    results = rule(equation, *operands, **equation.params)
    return [results] if isinstance(results, Value) else list(results)
