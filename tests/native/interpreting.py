"""The native engine with the plan interpreter in the place of machine code."""

import itertools

import numpy as np

from numlift.engines.native.executable import NativeExecutable
from numlift.engines.native.leaves import viewed
from numlift.engines.native.plan.interpreter import interpret
from numlift.ir.context import run_context


def _interpret(executable, strides, speculation):
    plan = executable._plan(strides, speculation)
    types = list(itertools.compress(executable.program.output_types, executable._preallocated))

    def entry(*leaves):
        results = interpret(plan, list(map(np.asarray, leaves)))
        if isinstance(results, int):
            return results
        run_context.allocated_outputs += results[len(types) :]
        return list(map(viewed, results, types))

    return lambda parameters: entry


def interpreted(patch):
    """Have the native engine interpret its plans."""
    patch.setattr(NativeExecutable, "_compile", _interpret)
    patch.setattr(NativeExecutable, "entry_for", lambda *_: None)
    patch.setattr(NativeExecutable, "_latest", property(lambda _: None, lambda *_: None), False)
