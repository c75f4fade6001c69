"""Finds the comparisons that only steer a solver towards its limit.

They tie as it converges: a residual becomes zero, or an iterate meets the last one or its bracket.
The limit is the same on either side, so such a tie is no singular point of the derivative.
"""

from __future__ import annotations

import collections

from numlift.ir import Atom, Equation
from numlift.ops.comparisons import COMPARISONS, EQUALITIES
from numlift.passes.autodiff.convergence.probing import Solver
from numlift.passes.autodiff.dataflow import Dataflow, constant
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import function_of

_ORDERINGS = COMPARISONS.difference(EQUALITIES)


def steering_comparisons(solver: Solver, flow: Dataflow) -> set[Equation]:
    """A solver's tolerances, its comparisons of iterates, and the signs that move its bracket."""
    found = {test.comparison for test in solver.exits.tests if test.is_tolerance}
    if not solver.is_iteration:
        return found
    body = solver.loop.params["body"]
    carried = [var for var in body.inputs[: len(body.outputs)] if is_inexact(var.type)]
    holders: dict[Atom, set[Atom]] = collections.defaultdict(set)  # The variables it may end up in.
    for var in carried:
        for atom in flow.outcomes(flow.next_value(var)) | {var}:
            holders[atom].add(var)
    iterates = {atom for atom, each in holders.items() if atom in carried or len(each) > 1}
    for choice in filter(flow.alternatives, holders):
        test = flow.made.get(flow.resolve(flow.made[choice].operands[0]))
        if test and function_of(test) in _ORDERINGS and 0 in map(constant, test.operands):
            chosen = _ends(choice, flow)
            found.update([test] if len(chosen) > 1 and chosen <= iterates else [])
    for equation in body.walk():
        if function_of(equation) in COMPARISONS:
            sides = list(map(flow.resolve, equation.operands))
            # One is an earlier iterate or a bound, and both may end up in the same variable.
            later = [set[Atom]().union(*(holders[var] for var in holders[x])) for x in sides]
            if later[0] & later[1] and any(_ends(x, flow) <= iterates for x in sides):
                found.add(equation)
    return found


def _ends(atom: Atom, flow: Dataflow) -> set[Atom]:
    """The variables among which ``atom`` is chosen, and which are no choices themselves."""
    return {x for x in map(flow.resolve, flow.outcomes(atom)) if not flow.alternatives(x)}
