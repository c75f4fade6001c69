"""Refuses the derivative of a search, such as bisection, that only comparisons steer.

The result of such a loop is a staircase with steps too small to see, so the chain rule gives it
the slope 0 where its limit has another. A count, a rank or a line search is a true step function.
Three things tell the two apart:

- An input reaches the loop's state only through a comparison, which that state feeds back into.
- At run time the two sides of the comparison close in on each other, or a tolerance ends the loop.
- The function's result is sensitive to that of the search. After Newton's method has polished a
  root, or at the value of a minimum, it is not.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from numlift.ir import ArrayType, Atom, Equation, Program, Var, current_builder
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.comparisons import ABOVE, BELOW
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, stage, zeros
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.convergence.exits import Exits, passes
from numlift.passes.autodiff.convergence.refusals import STAIRCASE
from numlift.passes.autodiff.dataflow import (
    Dataflow,
    ancestors,
    constant,
    walk_into,
)
from numlift.passes.autodiff.directions import generic
from numlift.passes.autodiff.scalars import (
    choose,
    finite_or_zero,
    flag,
    held,
    largest,
    magnitude,
    number,
    rounding_of,
)
from numlift.passes.autodiff.stateful import Substitute, Watcher
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import LOOPS, function_of, inline, loop_parts, with_state

# A comparison has closed in if its margin is this share of its largest, in so many iterations.
CLOSE, RUN = 1e-3, 3
_INSENSITIVE = 1e-6
_SIGNS = (np.sign, np.signbit, np.heaviside)


@dataclass(frozen=True)
class Search:
    """A loop that may be a search, with the equations that steer it and its needed results."""

    loop: Equation
    exits: Exits
    decisions: tuple[Equation, ...]
    slots: tuple[int, ...]


def compared(equation: Equation, flow: Dataflow) -> tuple[Atom, ...]:
    """The real operands by whose order or sign an equation decides something, if it does."""
    function, operands = function_of(equation), equation.operands
    if not operands or operands[-1].type.dtype.kind != "f":
        return ()
    if function in (*BELOW, *ABOVE):
        return operands
    if function in _SIGNS or equation.primitive is p.argsort:
        return operands[:1]
    if function is np.equal:  # As in `argmin`.
        extremum = flow.made.get(flow.original(operands[1]))
        return operands if extremum is not None and extremum.primitive is p.reduce else ()
    return operands[1:] if function is np.copysign else ()


def search_of(
    loop: Equation, exits: Exits, flow: Dataflow, needed: Container[Atom]
) -> Search | None:
    """The loop as a search, if its dataflow is that of one."""
    body = loop.params["body"]
    _, carried, fixed = loop_parts(loop, body.inputs)
    slots = [j for j, var in enumerate(loop.results) if var in needed and is_inexact(var.type)]
    own = walk_into(body, [p.cond])
    candidates = [eq for eq in own if flow.varying.intersection(compared(eq, flow))]
    if not slots or not candidates:
        return None
    smooth, every = flow.within(loop, flow.smooth_parents), flow.within(loop, flow.parents)
    state = [var for var in carried if is_inexact(var.type)]
    slopes = {var: ancestors([var], smooth) for var in state}
    causes = {var: ancestors([var], every) for var in state}
    kept = [var for var in state if _may_be_kept(var, flow)]

    def steers(decision: Equation) -> bool:
        margin = ancestors(compared(decision, flow), smooth)
        steered = [var for var in state if decision.results[0] in causes[var]]
        if margin.isdisjoint(steered):
            return False
        sources = margin.intersection(fixed) & flow.varying
        ends = [var for var in steered if var in kept and not (sources and sources <= slopes[var])]
        if any(a in slopes[b] and b in slopes[a] for a, b in itertools.combinations(ends, 2)):
            return True
        sources = sources or margin.intersection(state) & flow.varying
        blind = (
            sources.isdisjoint(slopes[var])
            for var in map(carried.__getitem__, slots)
            if var in steered and (var in margin or not _is_written_in_parts(var, flow))
        )
        return decision not in exits.comparisons and any(blind)

    decisions = tuple(filter(steers, candidates))
    return Search(loop, exits, decisions, tuple(slots)) if decisions else None


def _may_be_kept(carried: Var, flow: Dataflow) -> bool:
    """Whether an iteration may leave a carried value as it was, like one end of a bracket."""
    return carried in ancestors([flow.next_value(carried)], functools.partial(_earlier_forms, flow))


def _is_written_in_parts(carried: Var, flow: Dataflow) -> bool:
    """Whether a carried array is filled piece by piece, like a history or a tape."""
    makers = map(flow.made.get, ancestors([carried], functools.partial(_earlier_forms, flow)))
    return any(made is not None and made.primitive is p.update_window for made in makers)


def _earlier_forms(flow: Dataflow, var: Var) -> list[Atom]:
    """What an array was before a choice, an inner loop or the last iteration passed it on."""
    if var in flow.carried:
        return [flow.next_value(var)]
    made = flow.made.get(var)
    if made is not None and made.primitive in LOOPS:
        return flow.parents(var)[1:]
    return [flow.resolve(x) for x in flow.alternatives(var)]


def emit_search(search: Search, operands: Values, emit: Substitute) -> tuple[Values, Value]:
    """Emit the loop. Give its results, and whether it has closed in on a solution."""
    tests = {x.comparison: x for x in search.exits.tests if x.is_tolerance and not x.is_loose}
    places = {decision: 3 * k for k, decision in enumerate(search.decisions, 1)}
    notes = [flag(bool(tests))] * 3
    for decision in search.decisions:
        shape = () if _is_global(decision, search.loop) else decision.results[0].type.shape
        notes += [zeros(ArrayType(shape, np.float64))] * 3

    def visit(equation: Equation, operands: Values, results: Values, notes: Values) -> Values:
        if equation in tests:
            notes[0] = notes[0] | passes(tests[equation], operands, results[0])
        if (place := places.get(equation)) is not None:
            is_global = _is_global(equation, search.loop)
            notes[place : place + 3] = _closing(equation, operands, is_global, notes[place:][:3])
        return results

    def run(body: Program, arguments: Values, notes: Values) -> Values:
        watcher = Watcher([flag(False), *notes[1:]], {*tests, *places}, visit, emit)
        return [*watcher.inline(body, arguments), *watcher.state]

    results, notes = with_state(search.loop, operands, notes, run)
    with current_builder().like(search.loop, relaxed=True):
        runs = (anywhere(notes[place + 2] >= RUN) for place in places.values())
        return results, functools.reduce(operator.or_, runs, notes[0])


def _is_global(decision: Equation, loop: Equation) -> bool:
    """Whether its elements have one margin, because they compete or their number changes."""
    is_ranking = decision.primitive is p.argsort or function_of(decision) is np.equal
    return is_ranking or not decision.results[0].type.free_symbols <= loop.free_symbols


def _closing(decision: Equation, operands: Values, is_global: bool, notes: Values) -> Values:
    """A decision's largest margin, its latest, and for how many iterations that has been close."""
    peak, previous, run = notes
    function, rounding = function_of(decision), rounding_of([operands[-1].type])
    a, b = held(operands[function is np.copysign]), None
    if decision.primitive is p.argsort:
        b = call(np.subtract, a, a - np.min(a, axis=-1, keepdims=True, initial=np.inf))
    elif function not in (*_SIGNS, np.copysign):
        b = held(operands[1])
    measure = largest if is_global else magnitude
    margin, size = measure(a if b is None else a - b), measure(a)
    peak = p.select(call(np.isfinite, margin), call(np.maximum, peak, margin), peak)
    is_noise = margin <= 1e4 * rounding * size
    is_close = (margin <= CLOSE * peak) | is_noise
    # A margin stops changing once a line search has succeeded, or a bracket has used all its bits.
    is_close &= (margin != previous) | is_noise | (run >= -0.35 * np.log2(rounding))
    for bound in filter(None, map(constant, (x.atom for x in operands))):
        is_close &= margin <= 10 * CLOSE * abs(bound)
    return [peak, margin, p.select(is_close & (peak > 0), run + 1, zeros(run.type))]


def perturbed(search: Search, results: Values, has_closed: Value, by: Value, salt: int) -> Values:
    """The results of a search, which have a slope in the zero ``by`` if it has closed in.

    Searches that share ``by`` need different values of ``salt``, or their slopes could cancel.
    """
    results = list(results)
    for j in search.slots:
        x = results[j]
        size = finite_or_zero(held(x))
        weights = abs(generic(x.type, j + 7 * salt)) + 0.5
        scale = p.convert(weights * call(np.maximum, abs(size), 1), dtype=x.dtype)
        shift = choose(has_closed, scale, zeros(x.type))
        results[j] = x - p.convert(by, dtype=x.dtype) * shift
    return results


def refusing_sensitivity(
    program: Program, search: Search, varied: Sequence[bool], seeded: Sequence[bool], order: int
) -> Program:
    """Takes a program whose last input perturbs the searches at one line, and gives one without it.

    It raises if the ``seeded`` outputs, or their derivatives below ``order``, move with them.
    """
    types, count = program.input_types, len(program.outputs)
    kinds = zip(seeded, program.output_types, strict=True)
    wanted = [is_seeded and is_inexact(type) for is_seeded, type in kinds]
    if order > 1:
        both = forward.jvp(program, [*varied, *(False for _ in types[len(varied) :])])
        directions = list(itertools.compress(types, varied))

        def with_slopes(inputs: Values) -> Values:
            return inline(both, [*inputs, *map(generic, directions, itertools.count())])

        program, wanted = stage(with_slopes, types)[0], wanted * 2
    nudged = forward.jvp(program, [*(False for _ in types[1:]), True])

    def run(inputs: Values) -> Values:
        values = inline(nudged, [*inputs, number(0), number(1)])
        with current_builder().like(search.loop, relaxed=True):
            pairs = zip(values[: len(wanted)], values[len(wanted) :], strict=True)
            for value, slope in itertools.compress(pairs, wanted):
                noise = max(_INSENSITIVE, 100 * rounding_of([value.type]))
                limit = noise * call(np.fmin, largest(held(value)), 1)
                p.fail_if.bind(largest(held(slope)) > limit, error=STAIRCASE)
        return values[:count]

    return stage(run, types[:-1])[0]
