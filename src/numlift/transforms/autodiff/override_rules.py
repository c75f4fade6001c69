"""How an overridden derivative is used. Each mode gets the other's form by transposing it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numlift.ir import Program, Size, current_builder
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, or_zeros, stage, total, with_lanes, zeros
from numlift.ops.value import Value
from numlift.transforms.autodiff.reverse import vjp
from numlift.transforms.autodiff.tangents import refuse, unknown_tangent, where_flagged
from numlift.transforms.batching import batch
from numlift.transforms.overrides import Form, Rule, override
from numlift.transforms.structure import inline

_CLOSURE = "a function with a custom rule by both its arguments and a value that it closes over"


def _pull_back(
    program: Program, arguments: Values, varied: Sequence[bool], cotangents: Tangents
) -> Tangents:
    flags = [*varied, *(False for _ in arguments[len(varied) :])]
    _, pullback = vjp(program, arguments, flags, [given is not None for given in cotangents])
    return where_flagged(pullback([given for given in cotangents if given is not None]), varied)


def _apply(rule: Rule, given: Tangents, residuals: Values) -> Tangents:
    linear = map(or_zeros, given, rule.program.input_types)
    return list(inline(rule.program, [*linear, *residuals]))


def _apply_transposed(
    rule: Rule, given: Tangents, residuals: Values, wanted: Sequence[bool]
) -> Tangents:
    origin = list(map(zeros, rule.program.input_types[: len(wanted)]))
    return _pull_back(rule.program, [*origin, *residuals], wanted, given)


@override.define_jvp
def _override_jvp(tangents: Tangents, results: Values, *operands: Value, rule: Rule) -> Tangents:
    own, incoming, through_closure, _ = rule.split(tangents)
    if rule.form is Form.CHECKPOINT or all(tangent is None for tangent in incoming):
        return own
    if present := [tangent for tangent in through_closure if tangent is not None]:
        return [unknown_tangent(*present, type=x.type, cause=_CLOSURE) for x in results]
    residuals = rule.split(operands)[3]
    if rule.form is Form.JVP:
        return _apply(rule, incoming, residuals)
    return _apply_transposed(rule, incoming, residuals, [True] * len(results))


@override.define_vjp
def _override_vjp(
    cotangents: Tangents, varying: Sequence[bool], *operands: Value, rule: Rule
) -> Tangents:
    _, varied, closure_varies, _ = rule.split(varying)
    _, arguments, _, residuals = rule.split(operands)
    if not any(varied):
        return cotangents
    if any(closure_varies):
        refuse(_CLOSURE, current_builder().source)
    if rule.form is Form.CHECKPOINT:
        found = _pull_back(rule.program, arguments, varied, cotangents)
    elif rule.form is Form.JVP:
        found = _apply_transposed(rule, cotangents, residuals, varied)
    else:
        found = _apply(rule, cotangents, residuals)
    return [*(None for _ in cotangents), *found]


@override.define_batch
def _override_batch(size: Size, batched: Sequence[bool], *operands: Value, rule: Rule) -> Values:
    of_outputs, of_arguments, _, of_residuals = rule.split(batched)
    outputs, arguments, closed_over, residuals = rule.split(operands)
    outputs = with_lanes(size, of_outputs, outputs)
    if rule.form is Form.VJP:
        leading, flags = outputs, [True] * len(outputs)
    else:
        leading, flags = arguments, of_arguments

    def for_all_lanes(inputs: Values) -> Values:
        results, has_lanes = batch(rule.program, size, inputs, [*flags, *of_residuals])
        results = with_lanes(size, has_lanes, results)
        if rule.form is Form.VJP:  # A shared argument collects every lane's cotangent.
            return [
                x if own else total(x, [0]) for x, own in zip(results, of_arguments, strict=True)
            ]
        return results

    program, _ = stage(for_all_lanes, [x.type for x in (*leading, *residuals)])
    return override.bind(
        *outputs, *arguments, *closed_over, *residuals, rule=replace(rule, program=program)
    )
