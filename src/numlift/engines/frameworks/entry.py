"""Generates a Python function that checks the arguments and calls a program of one stage.

It is the fast path for later calls, whose own work may take only microseconds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.capture.state.checks import Code
from numlift.engines.frameworks.framework import Framework
from numlift.engines.frameworks.residence import resident
from numlift.engines.frameworks.stages import CompiledStage, Script, Stage, as_theirs

SMALL = 2**14
"""An array of up to so many bytes is copied without a thought."""


def write_entry(
    framework: Framework, script: Script, leaves: Sequence[Any]
) -> Callable[..., Any] | None:
    """The entry, if the script suits one. It gives None for other leaves or a failed check."""
    program = script.program
    match script.steps:
        case [Stage() as only] if set(program.outputs) <= set(only.results):
            compiled = only.for_sizes({})
        case _:
            return None
    is_small = all(type.size * type.dtype.itemsize <= SMALL for type in program.output_types)
    if not is_small or not all(type(x) is np.ndarray or np.isscalar(x) for x in leaves):
        return None
    assert isinstance(compiled, CompiledStage)
    code, lines, arguments = Code(on_failure="None"), [], {}
    name = code.constant
    for k, (leaf, var) in enumerate(zip(leaves, program.inputs, strict=True)):
        x, tests = f"x{k}", [f"type(x{k}) is not {name(type(leaf))}"]
        if type(leaf) is np.ndarray:
            tests += [f"{x}.shape != {leaf.shape}", f"{x}.dtype != {name(leaf.dtype)}"]
        if type(leaf) is not np.ndarray or leaf.dtype != var.type.dtype:
            x = f"{name(np.asarray)}({x}, {name(var.type.dtype)})"
        elif leaf.nbytes > SMALL:
            x = f"{name(functools.partial(resident, framework))}({x})"
        convert = "" if framework.takes_numpy else name(functools.partial(as_theirs, framework))
        arguments[var] = f"{convert}({x})"
        lines.append(f"if {' or '.join(tests)}: return None")
    lines.append(
        f"out = {name(compiled.function)}({', '.join(map(arguments.__getitem__, only.operands))})"
    )
    fetch = name(framework.to_numpy)
    apart = len(compiled.packing.program.outputs) - bool(compiled.packing.pieces)
    results = [f"{fetch}(out[{k}])" for k in range(apart)]
    if compiled.packing.pieces:
        lines += [f"i = {fetch}(out[-1])", f"f = i.view({name(np.dtype(np.float64))})"]
    for position, where, dtype, shape in compiled.packing.pieces:
        piece = f"{dtype.kind}[{where.start}:{where.stop}]"
        results.insert(position, piece if len(shape) == 1 else f"{piece}.reshape({shape})")
    if compiled.failures.checks:
        lines.append(f"if {results[-1]}[0]: return None")
    outputs = (
        results[only.results.index(var)] + (".copy(), " if var.type.ndim else "[()], ")
        for var in program.outputs
    )
    parameters = ", ".join(f"x{k}" for k in range(len(leaves)))
    return code.compile(parameters, [*lines, f"return ({''.join(outputs)})"])
