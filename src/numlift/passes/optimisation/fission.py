"""Loop fission: hoists costly ufuncs that no recurrence feeds, to run for all iterations at once.

A loop handles one element at a time, where a batch can use vectors and threads. What the loop
carries stays in the loop, so its sums keep their order. ``optimise`` is the whole pipeline that
runs before an engine.
"""

from __future__ import annotations

from numlift.ir import Atom, Equation, Literal, Program, Symbol, Var
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, loop, row, stage
from numlift.passes.batching import batch
from numlift.passes.optimisation.outer_products import defer_outer_products
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import (
    emit_each,
    emit_outputs,
    loop_parts,
    never_raises,
    read,
    repeat,
    restaged,
    sizes_as_integers,
)

_FEWEST_ITERATIONS = 64
# A longer array uses vectors within one iteration.
_LARGEST_PER_ITERATION = 16
_MOST_ELEMENTS_KEPT = 1 << 22
_COSTLY = 22  # Instructions: an exponential.


def optimise(program: Program) -> Program:
    """``program`` as an engine should get it: simplified, and with its outermost loops split."""
    program = defer_outer_products(simplify(program, final=True))
    splits = {eq: split for eq in program.equations if (split := _Fission.of(eq)) is not None}
    if not splits:
        return program

    def emit(equation: Equation, operands: Values) -> Values:
        return splits[equation].emit(operands) if equation in splits else repeat(equation, operands)

    return simplify(restaged(program, emit))


def _is_costly(equation: Equation) -> bool:
    is_ufunc = isinstance(equation.primitive, p.Ufunc)
    return is_ufunc and equation.cost >= _COSTLY and equation.results[0].type.dtype.kind in "fc"


class _Fission:
    """The equations of a body that need only its index and fixed operands, and what they give."""

    def __init__(self, equation: Equation, iterations: int) -> None:
        self._loop, self._body, self._iterations = equation, equation.params["body"], iterations
        counter, _, fixed = loop_parts(equation, self._body.inputs)
        self._inputs = (*counter, *fixed)
        known: set[Atom | Symbol | None] = set(self._inputs)
        costly: set[Atom] = set()
        self._ahead, wanted = [], list(self._body.outputs)
        for inner in self._body.equations:
            uses = [x for x in inner.operands if not isinstance(x, Literal)]
            needs = [*uses, *inner.free_symbols - {inner.defines}]
            if known.issuperset(needs) and _can_go_ahead(inner):
                self._ahead.append(inner)
                known.update(inner.results, [inner.defines])
                if _is_costly(inner) or not costly.isdisjoint(uses):
                    costly.update(inner.results)
            else:
                wanted += uses
        self._kept: list[Var] = [x for x in dict.fromkeys(wanted) if x in costly]

    @staticmethod
    def of(equation: Equation) -> _Fission | None:
        if equation.primitive is not p.for_loop or not isinstance(equation.operands[0], Literal):
            return None
        iterations = int(equation.operands[0].value)
        if iterations < _FEWEST_ITERATIONS:
            return None
        split = _Fission(equation, iterations)
        elements = iterations * sum(var.type.size for var in split._kept)
        return split if 0 < elements <= _MOST_ELEMENTS_KEPT else None

    def emit(self, operands: Values) -> Values:
        count, initial, fixed = loop_parts(self._loop, operands)
        ahead, _ = stage(self._one_iteration, [var.type for var in self._inputs])
        batched = [True, *(False for _ in fixed)]
        outputs = batch(ahead, self._iterations, [p.iota(size=self._iterations), *fixed], batched)
        stacks = {
            var: (x, is_batched) for var, x, is_batched in zip(self._kept, *outputs, strict=True)
        }

        def step(counter: Values, carried: Values) -> Values:
            def emit(equation: Equation, operands: Values) -> Values:
                if not equation.results or equation.results[0] not in stacks:
                    return repeat(equation, operands)
                stack, is_batched = stacks[equation.results[0]]
                return [row(stack, counter[0]) if is_batched else stack]

            return emit_outputs(self._body, [*counter, *carried, *fixed], emit)

        return loop(count, initial, step)

    def _one_iteration(self, inputs: Values) -> Values:
        ahead = Program(self._inputs, tuple(self._ahead), ())
        return read(emit_each(ahead, inputs, sizes_as_integers()), self._kept)


def _can_go_ahead(equation: Equation) -> bool:
    if equation.defines is not None or equation.primitive is p.size_value:
        return True
    if equation.free_symbols or not never_raises(equation.primitive, equation.operands):
        return False
    return equation.results[0].type.size <= _LARGEST_PER_ITERATION
