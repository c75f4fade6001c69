"""The jvp, vjp and batching rules of ``override``, which applies a custom derivative.

A rule for one mode serves the other by transposition.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Program, Size, Var, current_builder
from numlift.ir.value import Value
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import Values, or_zeros, stage, total, with_batch_axis, zeros
from numlift.passes.autodiff.forward import partial_jvp
from numlift.passes.autodiff.reverse import vjp
from numlift.passes.autodiff.scalars import relaxed
from numlift.passes.autodiff.tangents import refuse, unknown_tangent, where_flagged
from numlift.passes.batching import batch
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import inline

_CLOSURE = "this function with a custom rule by both its arguments and a value that it closes over"

# Emits a derivative of a program, from its arguments, which of them vary, and the directions.
Mode = Callable[[Program, Values, Sequence[bool], Values], Values]


def _pull_back(
    program: Program, arguments: Values, varied: Sequence[bool], cotangents: Tangents
) -> Tangents:
    flags = [*varied, *(False for _ in arguments[len(varied) :])]
    _, pullback = vjp(program, arguments, flags, [given is not None for given in cotangents])
    return where_flagged(pullback([given for given in cotangents if given is not None]), varied)


def _apply(program: Program, given: Tangents, residuals: Values) -> Tangents:
    linear = map(or_zeros, given, program.input_types)
    return list(inline(program, [*linear, *residuals]))


def _apply_transposed(
    program: Program, given: Tangents, residuals: Values, wanted: Sequence[bool]
) -> Tangents:
    origin = list(map(zeros, program.input_types[: len(wanted)]))
    return _pull_back(program, [*origin, *residuals], wanted, given)


def _tangents_by(rule: Rule, program: Program, given: Tangents, residuals: Values) -> Tangents:
    if rule.form is RuleKind.JVP:
        return _apply(program, given, residuals)
    return _apply_transposed(program, given, residuals, [True] * rule.outputs)


def _present(values: Tangents) -> Values:
    return [x for x in values if x is not None]


def _used(program: Program) -> list[bool]:
    atoms = {*program.outputs, *(x for equation in program.equations for x in equation.operands)}
    return [var in atoms for var in program.inputs]


def _by_closure(
    rule: Rule, operands: Values, varied: Sequence[bool], directions: Values, mode: Mode
) -> Values:
    """The body's derivative by the ``varied`` closed-over values, with the arguments held.

    Mixed partial derivatives commute. So the derivative of this by the arguments is the same
    derivative of the rule, which serves wherever it can, in place of the body's.
    """
    _, arguments, closed_over, residuals = rule.split(operands)
    taken = [*arguments, *closed_over, *residuals]
    flags = [*(False for _ in arguments), *varied, *(False for _ in residuals)]
    types = [x.type for x in arguments]

    def derivative(program: Program, linear: Sequence[ArrayType]) -> Program:
        """It takes the ``linear`` inputs, then ``taken``, then the directions."""
        count, every = len(linear) + len(taken), [*(False for _ in linear), *flags]
        given = [*linear, *(x.type for x in (*taken, *directions))]
        return stage(lambda xs: mode(program, xs[:count], every, xs[count:]), given)[0]

    def forward_rule(inputs: Values) -> Values:
        assert rule.whole is not None
        count = len(arguments)
        return _present(_tangents_by(rule, rule.whole, list(inputs[:count]), inputs[count:]))

    def on_operands(program: Program) -> Program:
        """The new rule closes over the directions too. Its residuals are all of ``values``."""
        end = len(program.inputs) - len(directions)
        start = end - len(residuals)
        copies = [Var(x.type) for x in (*arguments, *closed_over, *directions)]
        first = len(arguments) + len(closed_over)
        own = (*program.inputs[:start], *program.inputs[end:])
        inputs = (*own, *copies[:first], *program.inputs[start:end], *copies[first:])
        return replace(program, inputs=inputs)

    assert rule.body is not None
    body, values = derivative(rule.body, ()), [*taken, *directions]
    results = inline(body, values)
    if rule.whole is None or not arguments:
        return results
    # A value that only the rule uses may stand for an argument, and so cannot vary apart from it.
    uses = zip(_used(rule.body), _used(rule.whole)[-len(taken) :], flags, strict=True)
    if any(flag and in_rule and not in_body for in_body, in_rule, flag in uses):
        return results
    # Where the rule has no such derivative, the body's serves, and is refused only if it is needed.
    with contextlib.suppress(UnsupportedError):
        mixed = derivative(stage(forward_rule, [*types, *(x.type for x in taken)])[0], types)
        counts = len(results), len(arguments), len(closed_over) + len(directions)
        derived = Rule(RuleKind.JVP, mixed, *counts, on_operands(body), on_operands(mixed))
        return override.bind(*results, *arguments, *closed_over, *directions, *values, rule=derived)
    return results


def _forward(program: Program, arguments: Values, varied: Sequence[bool], given: Values) -> Values:
    return inline(partial_jvp(program, varied), [*arguments, *given])[len(program.outputs) :]


@override.define_jvp
def _override_jvp(tangents: Tangents, results: Values, *operands: Value, rule: Rule) -> Tangents:
    own, incoming, through_closure, _ = rule.split(tangents)
    present, uses_rule = _present(through_closure), bool(_present(incoming))
    if rule.form is RuleKind.CHECKPOINT or not (uses_rule or (present and rule.whole)):
        return own
    if present and rule.body is None:
        return [unknown_tangent(*present, type=x.type, cause=_CLOSURE) for x in results]
    terms: list[Sequence[Value | None]] = []
    if uses_rule:
        terms.append(_tangents_by(rule, rule.program, incoming, rule.split(operands)[3]))
    if present:
        varied = [x is not None for x in through_closure]
        with relaxed(False):  # The body must take the same branches.
            terms.append(_by_closure(rule, list(operands), varied, present, _forward))
    return list(map(sum_of, zip(*terms, strict=True)))


def _override_vjp(
    cotangents: Tangents, varying: Sequence[bool], *operands: Value, rule: Rule
) -> Tangents:
    _, varied, closure_varies, _ = rule.split(varying)
    _, arguments, _, residuals = rule.split(operands)
    if not (any(varied) or (any(closure_varies) and rule.whole)):
        return cotangents
    if any(closure_varies) and rule.body is None:
        refuse(_CLOSURE, current_builder().source)
    found: Tangents
    if not any(varied):
        found = [None] * len(arguments)
    elif rule.form is RuleKind.CHECKPOINT:
        found = _pull_back(rule.program, arguments, varied, cotangents)
    elif rule.form is RuleKind.JVP:
        found = _apply_transposed(rule.program, cotangents, residuals, varied)
    else:
        found = _apply(rule.program, cotangents, residuals)

    def reverse(program: Program, inputs: Values, flags: Sequence[bool], given: Values) -> Values:
        seeds = where_flagged(given, (cotangent is not None for cotangent in cotangents))
        return _present(_pull_back(program, inputs, flags, seeds))

    if any(closure_varies):
        terms = _by_closure(rule, list(operands), closure_varies, _present(cotangents), reverse)
        found += where_flagged(terms, closure_varies)
    return [*(None for _ in cotangents), *found]


override.vjp_rule = _override_vjp


@override.define_batch
def _override_batch(size: Size, batched: Sequence[bool], *operands: Value, rule: Rule) -> Values:
    of_outputs, of_arguments, _, of_residuals = rule.split(batched)
    outputs, arguments, closed_over, residuals = rule.split(operands)
    outputs = with_batch_axis(size, of_outputs, outputs)
    if rule.form is RuleKind.VJP:
        leading, flags = outputs, [True] * len(outputs)
    else:
        leading, flags = arguments, of_arguments

    def for_batch(name: str, program: Program) -> Program:
        taken = list(zip(operands, batched, strict=True))[rule.outputs :]
        if name == "program":
            taken = list(zip(residuals, of_residuals, strict=True))
        if name != "body":
            taken = [*zip(leading, flags, strict=True), *taken]

        def run(inputs: Values) -> Values:
            results, is_batched = batch(program, size, inputs, [flag for _, flag in taken])
            results = with_batch_axis(size, is_batched, results)
            if rule.form is not RuleKind.VJP or name == "body":
                return results
            # A shared argument collects every batch element's cotangent.
            pairs = zip(results, of_arguments, strict=True)
            return [x if own else total(x, [0]) for x, own in pairs]

        return stage(run, [x.type for x, _ in taken])[0]

    programs: Any = {name: for_batch(name, each) for name, each in rule.programs.items()}
    return override.bind(
        *outputs, *arguments, *closed_over, *residuals, rule=replace(rule, **programs)
    )
