"""The pass that gives converging loops their true derivatives. It runs before differentiation.

A *solver* is a loop that stops on a tolerance, or whose updates do; ``exits`` and ``masking`` find
those tests. It gets the derivative of its limit, in ``limits``, and so does a conditional that
skips one, in ``shortcuts``. The derivative of a search such as bisection is refused, in
``searches``. A solver that capture had to unroll is checked in ``unrolled``. None changes a bit of
the program's values. They are imported only for a program that has such a loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from numlift.errors import UnsupportedError
from numlift.ir import Equation, Program, Var
from numlift.ops.comparisons import decides_by_floats
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import LOOPS


def with_limits(
    program: Program,
    varied: Sequence[bool],
    seeded: Sequence[bool] | None = None,
    order: int = 1,
    later: int = 0,
) -> Program:
    """The same function, whose loops have the derivatives of their limits or refuse to have any.

    The ``seeded`` outputs, by default all, are to be differentiated ``order`` times by the
    ``varied`` inputs, and then ``later`` more times by any.
    """
    if not any(map(_may_converge, program.walk())):
        return program
    from numlift.passes.autodiff.convergence.searches import refusing_sensitivity
    from numlift.passes.autodiff.convergence.solvers import SolverPass

    seeded = [True] * len(program.outputs) if seeded is None else seeded
    found = SolverPass.of(program, varied, seeded, order, later)
    if not found.limits and not found.searches:
        return program
    if searches := list({loop.source: each for loop, each in found.searches.items()}.values()):
        try:
            checked = found.rewritten(searches)
            for search in reversed(searches):
                checked = refusing_sensitivity(checked, search, varied, seeded, order)
        except UnsupportedError:
            pass  # What follows a search has no derivative by which to judge it.
        else:
            return checked
    return found.rewritten([])


def before_batching(program: Program, orders: int) -> Program:
    """The function of one batch element, if the batch is to be differentiated ``orders`` times.

    Each element needs its own further iterations, which a batched loop no longer tells apart.
    """
    if not orders or not any(map(_may_converge, program.walk())):
        return program
    from numlift.passes.autodiff.convergence.solvers import SolverPass

    found = SolverPass.of(
        program, [False] * len(program.inputs), [True] * len(program.outputs), 0, orders
    )
    return found.rewritten([]) if found.limits else program


def is_solver(loop: Equation) -> bool:
    """Whether ``with_limits`` could have work on a loop, whatever varies and is needed."""
    if not _may_converge(loop):
        return False
    from numlift.passes.autodiff.convergence.solvers import SolverPass

    inputs = tuple(dict.fromkeys(atom for atom in loop.operands if isinstance(atom, Var)))
    program = Program(inputs, (loop,), loop.results)
    found = SolverPass(
        program,
        [is_inexact(x.type) for x in inputs],
        [True] * len(loop.results),
        1,
        0,
        is_fragment=True,
    )
    return loop in found.limits or loop in found.searches


def _may_converge(equation: Equation) -> bool:
    """Whether it is a loop that decides something by floats. Most programs have none."""
    return equation.primitive in LOOPS and decides_by_floats(equation)
