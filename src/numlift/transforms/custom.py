"""Functions whose derivatives the user supplies, or wants recomputed.

A capture knows how many differentiations await it. So a rule is captured where its function is
called, with whatever it closes over, and once for each order, though it call that function itself.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.capture.wrapper import Wrapper
from numlift.ir import Program, Var
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, zeros
from numlift.ops.refusals import misuse
from numlift.transforms.autodiff import override_rules  # noqa: F401
from numlift.transforms.autodiff.tangents import (
    is_inexact,
    with_strong_products,
    without_errstate_checks,
)
from numlift.transforms.dependence import downstream
from numlift.transforms.functions import (
    Arguments,
    Call,
    awaited_orders,
    differentiating,
    directions,
    tracers,
)
from numlift.transforms.optimisation.dead_code import eliminate_dead_code
from numlift.transforms.overrides import Form, Rule, override
from numlift.transforms.structure import calls_host, emit_each, inline, read, repeat

Function = Callable[..., Any]


def _overridden(outputs: Values, others: Values, rule: Callable[[int], Rule]) -> Values:
    """``outputs``, of which the inexact ones follow ``rule(their count)``."""
    chosen = [x for x in outputs if is_inexact(x.type)]
    marked = iter(override.bind(*chosen, *others, rule=rule(len(chosen))))
    return [next(marked) if is_inexact(x.type) else x for x in outputs]


class _Custom(Wrapper):
    """Subclasses define ``_with_rule(constants, primals)``."""

    _with_rule: Callable[[tuple[Any, ...], tuple[Any, ...]], Any]

    def __init__(self, function: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(function)
        self.nondiff_argnums = tuple(sorted(map(operator.index, nondiff_argnums)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not awaited_orders():
            return clone(self.function)(*args, **kwargs)
        args = self._by_position(args, kwargs)
        if not all(0 <= position < len(args) for position in self.nondiff_argnums):
            problem = f"nondiff_argnums is {self.nondiff_argnums} for {len(args)} arguments"
            raise misuse(ValueError, problem, "Count the positional arguments from 0")
        constants = tuple(args[position] for position in self.nondiff_argnums)
        primals = tuple(x for n, x in enumerate(args) if n not in self.nondiff_argnums)
        with differentiating(-1):
            return self._with_rule(constants, primals)

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if not kwargs and not inspect.isfunction(self.function):
            return args
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            problem = f"a custom rule cannot take the keyword-only arguments {list(bound.kwargs)}"
            raise misuse(TypeError, problem, "Make them positional")
        return bound.args

    def _require(self, rule: Function | None, method: str) -> Function:
        if rule is None:
            name = getattr(self, "__name__", "the function")
            raise misuse(TypeError, f"`{name}` has no rule yet", f"Give it one with .{method}")
        return rule


def _capture(
    function: Function, primals: tuple[Any, ...], with_tangents: bool, rule: str
) -> tuple[Call, Arguments, list[int]]:
    """Capture a function that returns a pair. Also give the positions of the inexact primals."""
    arguments = Arguments((primals, primals) if with_tangents else primals, {})
    count = len(arguments.leaves) // (1 + with_tangents)
    described = list(map(capture.Input.of, arguments.leaves[:count]))
    inexact = [n for n, input in enumerate(described) if is_inexact(input.type)]
    inputs = {n: described[n] for n in inexact}
    if with_tangents:
        inputs |= {count + n: capture.Input.of_type(described[n].type) for n in inexact}
        arguments.leaves[count:] = tracers([zeros(input.type) for input in described])
    call = Call(function, arguments, inputs)
    if call.structure.cls not in (tuple, list) or len(call.structure.children()) != 2:
        raise misuse(TypeError, f"a rule returned {call.structure}", f"Return {rule}")
    if call.written:
        problem = "a function with a custom rule writes to an argument, which its rule cannot cover"
        raise misuse(ValueError, problem, "Write to a copy")
    return call, arguments, inexact


class custom_jvp(_Custom):
    """Give a function its own forward derivative, from which reverse mode follows.

    The arguments at ``nondiff_argnums`` get no tangents, and may be any objects.
    """

    jvp: Function | None = None
    """The rule, once it is defined."""

    def defjvp(self, rule: Function) -> Function:
        """``rule(*nondiff, primals, tangents)`` returns ``(result, tangent)``.

        The tangent must be linear in ``tangents``.
        """
        self.jvp = rule
        return rule

    def defjvps(self, *rules: Function | None) -> None:
        """Each ``rule(tangent, result, *primals)`` returns one argument's term of the tangent."""
        if self.nondiff_argnums:
            raise TypeError("defjvps takes no nondiff_argnums: give None for such an argument")
        self.jvp = functools.partial(_sum_of_terms, self, rules)

    def _with_rule(self, constants: tuple[Any, ...], primals: tuple[Any, ...]) -> Any:
        user_rule = self._require(self.jvp, "defjvp")

        def checked(primals: Any, tangents: Any) -> Any:
            pair = clone(user_rule)(*constants, primals, tangents)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                return pair
            leaves, structure = trees.flatten(pair[0])
            types = [capture.Input.of(leaf).type for leaf in leaves]
            return pair[0], tracers(directions(pair[1], structure, types, "the rule's tangent"))

        call, _, inexact = _capture(checked, primals, True, "(result, tangent)")
        width, structure = len(inexact), call.structure.children()[0]
        count = structure.leaf_count
        rest, residuals = _emit_known(call.program, call.operands, range(width, 2 * width))
        rest = without_errstate_checks(rest)
        primal = eliminate_dead_code(replace(rest, outputs=rest.outputs[:count]), [p.fail_if])
        linear = eliminate_dead_code(replace(rest, outputs=rest.outputs[count:]))
        outputs = inline(primal, [*call.operands[width : 2 * width], *residuals])
        closed_over = call.operands[call.argument_count :]
        rule = functools.partial(
            Rule,
            Form.JVP,
            with_strong_products(linear, width),
            arguments=width,
            closed_over=len(closed_over),
        )
        others = [*call.operands[:width], *closed_over, *residuals]
        return structure.unflatten(tracers(_overridden(outputs, others, rule)))


def _sum_of_terms(
    function: Function, rules: Sequence[Function | None], primals: Any, tangents: Any
) -> tuple[Any, Any]:
    if len(rules) != len(primals):
        problem = f"defjvps gave {len(rules)} rules for {len(primals)} arguments"
        raise misuse(TypeError, problem, "Give each argument a rule, or None")
    result = function(*primals)
    total = trees.map_leaves(np.zeros_like, result)
    for rule, tangent in zip(rules, tangents, strict=True):
        if rule is not None:
            total = trees.map_leaves(operator.add, total, clone(rule)(tangent, result, *primals))
    return result, total


class custom_vjp(_Custom):
    """Give a function its own backward derivative, from which forward mode follows.

    The arguments at ``nondiff_argnums`` get no cotangents, and may be any objects.
    """

    fwd: Function | None = None
    """The forward rule, once it is defined."""
    bwd: Function | None = None
    """The backward rule, once it is defined."""

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """``fwd`` takes the function's arguments, and returns ``(result, residuals)``.

        ``bwd(*nondiff, residuals, cotangent)`` returns a tuple with a cotangent, or ``None``, for
        each other argument.
        """
        self.fwd, self.bwd = fwd, bwd

    def _with_rule(self, constants: tuple[Any, ...], primals: tuple[Any, ...]) -> Any:
        fwd, bwd = self._require(self.fwd, "defvjp"), self._require(self.bwd, "defvjp")

        def forward(*primals: Any) -> Any:
            args = list(primals)
            for position, constant in zip(self.nondiff_argnums, constants, strict=True):
                args.insert(position, constant)
            return clone(fwd)(*args)

        call, arguments, inexact = _capture(forward, primals, False, "(result, residuals)")
        structure, saved = call.structure.children()
        values = inline(call.program, call.operands)
        outputs, kept = values[: structure.leaf_count], values[structure.leaf_count :]
        types = [capture.Input.of(leaf).type for leaf in arguments.leaves]

        def backward(*given: Any) -> list[Any]:
            rest = iter(given)
            seeds = [next(rest) if is_inexact(x.type) else 0 * tracers([x])[0] for x in outputs]
            found = clone(bwd)(
                *constants, saved.unflatten(tracers(kept)), structure.unflatten(seeds)
            )
            parameters = arguments.structure.children()[0]
            return tracers(directions(found, parameters, types, "the rule's cotangents", True))

        seeds = [capture.Input.of_type(x.type) for x in outputs if is_inexact(x.type)]
        traced = capture.trace(backward, seeds, guards=False)
        program = replace(traced.program, outputs=traced.program.outputs[: len(inexact)])
        closed_over = call.operands[call.argument_count :]
        rule = functools.partial(
            Rule,
            Form.VJP,
            with_strong_products(without_errstate_checks(program), len(seeds)),
            arguments=len(inexact),
            closed_over=len(closed_over),
        )
        others = [*call.operands[: len(inexact)], *closed_over, *traced.closed_over]
        return structure.unflatten(tracers(_overridden(outputs, others, rule)))


def _emit_known(program: Program, arguments: Values, late: Sequence[int]) -> tuple[Program, Values]:
    """Emit what needs none of the ``late`` inputs; give the rest, and what it takes after them."""
    sources = [program.inputs[position] for position in late]
    waiting = downstream(program, sources)
    known = tuple(equation for equation in program.equations if equation not in waiting)
    rest = tuple(equation for equation in program.equations if equation in waiting)
    values = emit_each(replace(program, equations=known), arguments, repeat)
    used = dict.fromkeys(itertools.chain(program.outputs, *(eq.operands for eq in rest)))
    residuals = [atom for atom in used if isinstance(atom, Var) and atom not in waiting]
    return Program((*sources, *residuals), rest, program.outputs), read(values, residuals)


class Checkpoint(Wrapper):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not awaited_orders():
            return clone(self.function)(*args, **kwargs)
        call = Call(self.function, Arguments(args, kwargs), {}, carries_counters=True)
        outputs = inline(call.program, call.operands)
        # Recomputing would repeat a draw or a print.
        if not any(map(calls_host, call.program.equations)) and _has_outer_sizes(call.program):
            inexact = tuple(atom for atom in call.program.outputs if is_inexact(atom.type))
            program = replace(call.program, outputs=inexact)
            rule = functools.partial(Rule, Form.CHECKPOINT, program, arguments=len(call.operands))
            outputs = _overridden(outputs, call.operands, rule)
        return call.finish(outputs)


def _has_outer_sizes(program: Program) -> bool:
    """Whether a second run gives results of the very same types."""
    return all(type.free_symbols <= program.free_symbols for type in program.output_types)


def checkpoint(f: Function) -> Function:
    """The same function, which reverse mode runs again instead of keeping its intermediates."""
    return Checkpoint(f)
