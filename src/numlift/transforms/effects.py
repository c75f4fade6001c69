"""Rewrites for a program that must write to the caller's memory in program order.

``through_python`` serves an engine or a dtype that cannot store in place. ``with_size_guards``
makes a failed check of sizes ask for a new capture.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.signals import SizeMissed
from numlift.capture.state.logged_calls import running_call
from numlift.ir import Atom, Equation, Literal, Program, Symbol
from numlift.ops import primitives as p
from numlift.ops.primitives.memory import WRITES, expose
from numlift.ops.primitives.shorthand import Values
from numlift.passes.structure import (
    CONTROL,
    loop_parts,
    restaged,
    unused_results,
)
from numlift.passes.writes import ArrayWrite
from numlift.transforms.tape_guards import is_tape_guard


def through_python(program: Program, written: Sequence[int]) -> Program:
    """A program that has its own copies of the marked arrays, and repeats each write in Python."""
    unused = unused_results(program)

    def each(equation: Equation, operands: Values) -> Values | None:
        if equation.primitive in WRITES:
            store, given = ArrayWrite.of(equation, operands)
            p.host_call.bind(*given, function=functools.partial(_store, store), types=())
        elif equation.primitive is not expose:
            return None
        elif equation.results[0] not in unused:
            read = functools.partial(_read, equation.params["ref"])
            return p.host_call.bind(function=read, types=(operands[0].type,))
        return operands[:1]

    outputs = program.outputs[: len(program.outputs) - len(written)]
    program = replace(program, outputs=outputs)
    return restaged(program, each)


def _store(store: ArrayWrite, *operands: Any) -> tuple[()]:
    store(running_call().memory[store.ref], *operands)
    return ()


def _read(ref: int) -> list[Any]:
    memory = running_call().memory[ref]
    return [np.asarray(memory, memory.dtype.newbyteorder("="))]


def with_size_guards(
    program: Program, fixed: Collection[Atom] = (), local: Collection[Symbol] = ()
) -> Program:
    """Each check that only dynamic dimensions decide asks for a program with fixed ones instead.

    That one has NumPy's error, or none: a size of 1 may broadcast. ``fixed`` has the inputs
    that depend on nothing else, and ``local`` the symbols that do.
    """
    fixed, equations, local = set(fixed), [], set(local)
    for equation in program.equations:
        operands = equation.operands
        is_fixed = all(isinstance(x, Literal) or x in fixed for x in operands)
        is_fixed = is_fixed and local.isdisjoint(equation.free_symbols)
        if equation.defines is not None:
            local.update(() if is_fixed else [equation.defines])
        elif equation.primitive in CONTROL:
            nested = {}
            for name, body in equation.params.items():
                count = (
                    len(body.inputs)
                    if equation.primitive is p.cond
                    else len(loop_parts(equation, operands)[2])
                )
                pairs = itertools.islice(
                    zip(body.inputs[::-1], operands[::-1], strict=False), count
                )
                nested[name] = with_size_guards(
                    body, [var for var, x in pairs if x in fixed], local
                )
            equation = replace(equation, params=nested)
        elif is_fixed and equation.primitive is p.fail_if and not is_tape_guard(equation):
            error = functools.partial(SizeMissed, equation.source)
            equation = replace(equation, operands=operands[:1], params={"error": error})
        elif is_fixed:
            fixed.update(() if equation.has_effect else equation.results)
        equations.append(equation)
    return Program(program.inputs, tuple(equations), program.outputs)
