"""Decides whether compiled code stores straight into the caller's arrays, or defers the writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.access_sets import independent
from numlift.engines.native.prepare.loops.accumulators import worth_privatising
from numlift.engines.native.prepare.loops.costs import COPY_COST, iteration_cost, iterations
from numlift.engines.native.prepare.loops.nests import vectorise_nests
from numlift.engines.native.prepare.loops.splitting import can_split
from numlift.engines.native.prepare.loops.substitution import worth_blocking
from numlift.engines.native.prepare.loops.vectors import is_promising
from numlift.engines.native.prepare.loops.wavefronts import worth_skewing
from numlift.ir import Equation, Program
from numlift.ops import primitives as p
from numlift.passes.structure import CONTROL, LOOPS
from numlift.transforms import optimise

_WORTH_THREADS = 200_000  # Instructions.
# A deferred store copies the array in, marks a mask, and copies back. Threads save about half.
_COPIES_TO_REPAY = 6


def works_in_place(arrays: Sequence[Any], deferred: Program | None) -> bool:
    """Whether kernels can address these arrays, and lose nothing by keeping the stores in order.

    A loop that stores in order cannot get threads or vectors across its iterations. If those gain
    more than its copies cost, the ``deferred`` program is the quicker one.
    """
    if not all(map(_is_addressable, arrays)):
        return False
    if deferred is None or not any(each.primitive in LOOPS for each in deferred.walk()):
        return True
    copying = _COPIES_TO_REPAY * COPY_COST * sum(array.size for array in arrays)
    return _parallel_cost(vectorise_nests(optimise(deferred), False, Tuning())) <= copying


def _is_addressable(array: Any) -> bool:
    dtype = array.dtype
    is_plain = dtype.kind in "biuf" and dtype.isnative and dtype != np.float16
    return is_plain and array.flags.aligned and not any(x % dtype.itemsize for x in array.strides)


def _parallel_cost(program: Program) -> float:
    """The cost of the loops whose iterations could be reordered."""
    total, tuning = 0.0, Tuning()
    reordered = set(worth_privatising(program, tuning))
    reordered.update(product.loop for product in worth_blocking(program, tuning))
    reordered.update(nest.outer for nest in worth_skewing(program, tuning))
    for equation in (each for each in program.equations if each.primitive in CONTROL):
        count = _likely_iterations(program, equation) if equation.primitive in LOOPS else 1
        if equation.primitive is p.for_loop:
            cost = count * iteration_cost(equation)
            is_free = cost > _WORTH_THREADS and (
                all(independent(equation)) or can_split(equation, tuning)
            )
            if is_free or equation in reordered or is_promising(equation, tuning):
                total += cost
                continue
        total += count * max(map(_parallel_cost, equation.programs))
    return total


def _likely_iterations(program: Program, loop: Equation) -> int:
    """A loop of unknown length is taken to pass over the longest axis that it writes."""
    longest = max((estimate(n) for var in loop.results for n in var.type.shape), default=1)
    return iterations(program, loop, longest)
