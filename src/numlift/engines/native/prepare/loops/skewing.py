"""Dependence analysis for a nest of two loops, which finds the skew of a wavefront.

A *row* is an iteration of the outer loop. Rows can run together if each stays so many iterations of
the inner loop behind the one before it.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from numlift._records import NamedTuple
from numlift.engines.native.prepare.loops.access_sets import AccessSet, apart
from numlift.ir import Atom, Equation, Literal, Program, Size, Symbol, Var
from numlift.ir.program import nested_in
from numlift.ir.sizes import proves_at_least, substitute, symbols_in
from numlift.ops import primitives as p
from numlift.passes.dependence import downstream
from numlift.passes.structure import loop_parts

_SKEWS = (0, 1, 2)


class SkewedNest(NamedTuple):
    """The body of ``outer`` is ``before``, ``inner`` and ``after``. They carry only arrays.

    Rows may run together through all but the last inner iteration of the first of them, once each
    has done ``before``.
    """

    outer: Equation
    before: tuple[Equation, ...]
    inner: Equation
    after: tuple[Equation, ...]
    row: Symbol
    length: Size
    """Of the inner loop, in terms of ``row``. It never falls."""
    skew: int
    versions: Mapping[Atom, Var]
    """The carried array that a variable is a state of. Only the latest one is ever used."""

    def count_in(self, row: Size) -> Size:
        count: Size = substitute(self.length, {self.row: row})
        return count

    @property
    def repeatable(self) -> list[Equation]:
        """The part of ``before`` that does not touch the carried arrays."""
        body = self.outer.params["body"]
        late = downstream(body, loop_parts(self.outer, body.inputs)[1])
        return [equation for equation in self.before if equation not in late]


def skewed_nest(outer: Equation, inner: Equation) -> SkewedNest | None:
    """The nest with the least skew that keeps each dependence, if there is a small one."""
    body = outer.params["body"]
    (counter,), carried, _ = loop_parts(outer, body.inputs)
    row = next((x.defines for x in body.equations if x.defines and counter in x.operands), None)
    row, count = row or Symbol("row"), size_of(inner.operands[0], body)
    if count is None or not symbols_in(count) <= {row, *outer.free_symbols}:
        return None
    if not proves_at_least(substitute(count, {row: row.size + 1}), count):
        return None
    accesses, place = AccessSet(outer, row.size), body.equations.index(inner)
    versions = {atom: array for atom, array in accesses.arrays.items() if array in carried}
    parts = body.equations[:place], inner, body.equations[place + 1 :]
    nest = SkewedNest(outer, *parts, row, count, 0, versions)
    if not (accesses.escaped.isdisjoint(carried) and _passes_only_arrays(nest)):
        return None
    if not _uses_latest(body, versions):
        return None
    return next(filter(_keeps_dependences, (nest._replace(skew=k) for k in _SKEWS)), None)


def size_of(atom: Atom, program: Program) -> Size | None:
    """The size that an integer of a program is, if it is a constant or made there from one."""
    if isinstance(atom, Literal):
        return int(atom.value)
    sizes = (x for x in program.equations if x.primitive is p.size_value and atom in x.results)
    return next((equation.params["size"] for equation in sizes), None)


def _passes_only_arrays(nest: SkewedNest) -> bool:
    """Whether a row can stop and go on at any inner iteration, with only the arrays as state."""
    once = set(nest.before).difference(nest.repeatable)
    state = {made for x in once for made in (*x.results, x.defines)}.difference(nest.versions)
    uses = ((*x.operands, *x.free_symbols) for x in (nest.inner, *nest.after))
    carried = (*nest.outer.params["body"].outputs, *nest.inner.results)
    return all(map(state.isdisjoint, uses)) and all(x in nest.versions for x in carried)


def _uses_latest(program: Program, versions: Mapping[Atom, Var]) -> bool:
    """Whether each array has one line of states, of which none is read once the next exists."""
    inputs = [var for var in program.inputs if var in versions]
    latest: dict[Var, Atom] = {versions[var]: var for var in inputs}
    if len(latest) < len(inputs):
        return False
    for equation in program.equations:
        if any(latest[versions[x]] is not x for x in equation.operands if x in versions):
            return False
        if not all(_uses_latest(nested, versions) for nested in equation.programs):
            return False
        latest.update((versions[var], var) for var in equation.results if var in versions)
    outputs = [atom for atom in program.outputs if atom in versions]
    is_returned = all(atom in outputs or atom in inputs for atom in latest.values())
    return is_returned and sorted(map(id, outputs)) == sorted(
        {id(latest[versions[x]]) for x in outputs}
    )


def _keeps_dependences(nest: SkewedNest) -> bool:
    """Whether what a later row does early is independent of all that an earlier one has left."""
    row = Symbol("row", 0, nest.row.upper).size
    later, count = Symbol("later", row + 1, nest.row.upper).size, nest.count_in(row)
    behind = Symbol("behind", 0, count - 2).size
    ahead = Symbol("ahead", behind + nest.skew, count - 1).size
    ours = AccessSet(nest.outer, row, counters={nest.inner: ahead})
    theirs = AccessSet(nest.outer, later, ours.fixed, {nest.inner: behind})
    done, postponed = (
        {*part, *itertools.chain.from_iterable(map(nested_in, part))}
        for part in (nest.before, nest.after)
    )
    return all(
        apart(
            [access for access in ours.of(array) if access.equation not in done],
            [access for access in theirs.of(array) if access.equation not in postponed],
        )
        for array in set(nest.versions.values())
    )
