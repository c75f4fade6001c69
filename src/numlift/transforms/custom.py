"""``custom_jvp``, ``custom_vjp`` and ``checkpoint``, which mark results with an ``override``.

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
from numlift._records import NamedTuple
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.capture.wrapper import Wrapper
from numlift.ir import Builder, Program, Var, current_builder
from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, zeros
from numlift.ops.refusals import misuse
from numlift.passes.autodiff import closures, override_rules  # noqa: F401
from numlift.passes.autodiff.checks import without_errstate_checks
from numlift.passes.autodiff.tangents import (
    is_inexact,
    with_strong_products,
)
from numlift.passes.dependence import downstream
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import Environment, emit_each, has_side_effect, inline, read, repeat
from numlift.transforms.functions import (
    CallLeaves,
    TracedCall,
    awaited_orders,
    differentiating,
    directions,
    tracers,
)

Function = Callable[..., Any]


def _overridden(outputs: Values, others: Values, rule: Rule) -> Values:
    """``outputs``, of which the inexact ones follow ``rule``."""
    marked = iter(override.bind(*(x for x in outputs if is_inexact(x.type)), *others, rule=rule))
    return [next(marked) if is_inexact(x.type) else x for x in outputs]


class _Capturing(NamedTuple):
    """The innermost rule that is being captured."""

    owner: _Custom
    builder: Builder
    raised: tuple[object, ...]  # The functions that were given a further order on the way here.


class _Custom(Wrapper):
    """Subclasses define ``_has_rule`` and ``_with_rule(constants, primals, raised)``."""

    _has_rule: Callable[[], bool]
    _with_rule: Callable[[tuple[Any, ...], tuple[Any, ...], tuple[object, ...]], Any]

    def __init__(self, function: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(function)
        self.nondiff_argnums = tuple(sorted(map(operator.index, nondiff_argnums)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer: _Capturing | None = trace_context.custom_rule
        raised = () if outer is None else outer.raised
        code = getattr(self.function, "__code__", self.function)
        further = outer is not None and code not in raised and self._is_in_body(outer, args, kwargs)
        if not awaited_orders() and not further:
            return clone(self.function)(*args, **kwargs)
        args = self._by_position(args, kwargs)
        if not all(0 <= position < len(args) for position in self.nondiff_argnums):
            problem = f"nondiff_argnums is {self.nondiff_argnums} for {len(args)} arguments"
            raise misuse(ValueError, problem, "Count the positional arguments from 0")
        constants = tuple(args[position] for position in self.nondiff_argnums)
        primals = tuple(x for n, x in enumerate(args) if n not in self.nondiff_argnums)
        with differentiating(0 if further else -1):
            return self._with_rule(constants, primals, (*raised, code) if further else raised)

    def _is_in_body(self, outer: _Capturing, args: Any, kwargs: Any) -> bool:
        """Whether the derivative of another's body, by what that closes over, may pass through it.

        The other's rule has used up one order, which this function's rule then still needs.
        """
        if outer.owner is self or not self._has_rule():
            return False
        for leaf in trees.flatten((args, kwargs))[0]:
            if capture.is_tracer(leaf):
                current_builder().local(capture.to_value(leaf).atom)
        return any(is_inexact(var.type) for var in outer.builder.captured)

    def _call_rule(self, rule: Function, raised: tuple[object, ...], *args: Any) -> Any:
        with trace_context.using(custom_rule=_Capturing(self, current_builder(), raised)):
            return clone(rule)(*args)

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
) -> tuple[TracedCall, CallLeaves, list[int]]:
    """Capture a function that returns a pair. Also give the positions of the inexact primals."""
    arguments = CallLeaves((primals, primals) if with_tangents else primals, {})
    count = len(arguments.leaves) // (1 + with_tangents)
    described = list(map(capture.Input.of, arguments.leaves[:count]))
    inexact = [n for n, input in enumerate(described) if is_inexact(input.type)]
    inputs = {n: described[n] for n in inexact}
    if with_tangents:
        inputs |= {count + n: capture.Input.of_type(described[n].type) for n in inexact}
        arguments.leaves[count:] = tracers([zeros(input.type) for input in described])
    call = TracedCall(function, arguments, inputs)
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

    def _has_rule(self) -> bool:
        return self.jvp is not None

    def _with_rule(
        self, constants: tuple[Any, ...], primals: tuple[Any, ...], raised: tuple[object, ...]
    ) -> Any:
        user_rule = self._require(self.jvp, "defjvp")

        def checked(primals: Any, tangents: Any) -> Any:
            pair = self._call_rule(user_rule, raised, *constants, primals, tangents)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                return pair
            leaves, structure = trees.flatten(pair[0])
            types = [capture.Input.of(leaf).type for leaf in leaves]
            return pair[0], tracers(directions(pair[1], structure, types, "the rule's tangent"))

        call, _, inexact = _capture(checked, primals, True, "(result, tangent)")
        width, structure = len(inexact), call.structure.children()[0]
        count = structure.leaf_count
        rest, values = _emit_known(call.program, call.operands, range(width, 2 * width))
        residuals = read(values, rest.inputs[width:])
        rest = without_errstate_checks(rest)
        primal = eliminate_dead_code(replace(rest, outputs=rest.outputs[:count]), [p.fail_if])
        linear = eliminate_dead_code(replace(rest, outputs=rest.outputs[count:]))
        outputs = inline(primal, [*call.operands[width : 2 * width], *residuals])
        inputs, results = call.program.inputs, call.program.outputs
        taken = (*inputs[:width], *inputs[2 * width :])

        rule, others = closures.complete(
            Rule(RuleKind.JVP, with_strong_products(linear, width), 0, width),
            replace(
                call.program, inputs=(*inputs[width : 2 * width], *taken), outputs=results[count:]
            ),
            results[:count],
            values,
            residuals,
            awaited_orders(),
        )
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

    def _has_rule(self) -> bool:
        return self.fwd is not None

    def _with_rule(
        self, constants: tuple[Any, ...], primals: tuple[Any, ...], raised: tuple[object, ...]
    ) -> Any:
        fwd, bwd = self._require(self.fwd, "defvjp"), self._require(self.bwd, "defvjp")

        def forward(*primals: Any) -> Any:
            args = list(primals)
            for position, constant in zip(self.nondiff_argnums, constants, strict=True):
                args.insert(position, constant)
            return self._call_rule(fwd, raised, *args)

        call, arguments, inexact = _capture(forward, primals, False, "(result, residuals)")
        structure, saved = call.structure.children()
        values, count = emit_each(call.program, call.operands, repeat), structure.leaf_count
        results, kept = call.program.outputs[:count], call.program.outputs[count:]
        outputs = read(values, results)
        # As inputs of `bwd`, residuals stay distinct from equal values that it closes over.
        variables = [atom for atom in kept if isinstance(atom, Var)]
        types = [capture.Input.of(leaf).type for leaf in arguments.leaves]

        def backward(*given: Any) -> list[Any]:
            rest = iter(given)
            seeds = [next(rest) if is_inexact(x.type) else 0 * tracers([x])[0] for x in outputs]
            leaves = [next(rest) if isinstance(x, Var) else tracers([Value(x)])[0] for x in kept]
            found = clone(bwd)(*constants, saved.unflatten(leaves), structure.unflatten(seeds))
            parameters = arguments.structure.children()[0]
            return tracers(directions(found, parameters, types, "the rule's cotangents", True))

        seeds = [capture.Input.of_type(x.type) for x in outputs if is_inexact(x.type)]
        stored = read(values, variables)
        traced = capture.trace(
            backward, [*seeds, *map(capture.Input.of, tracers(stored))], guards=False
        )
        program = replace(traced.program, outputs=traced.program.outputs[: len(inexact)])
        program = with_strong_products(without_errstate_checks(program), len(seeds))
        cotangents = tuple(Var(seed.type) for seed in seeds)
        shared = zip(
            call.operands[len(inexact) :], call.program.inputs[len(inexact) :], strict=True
        )
        closed_over = {value.atom: var for value, var in shared}
        own = {x.atom: Var(x.type) for x in traced.closed_over if x.atom not in closed_over}
        values.update((var, Value(atom)) for atom, var in own.items())
        outer = [(closed_over | own)[x.atom] for x in traced.closed_over]
        whole = closures.followed_by(call.program, program, [*cotangents, *variables, *outer])
        rule, others = closures.complete(
            Rule(RuleKind.VJP, program, 0, len(inexact)),
            replace(whole, inputs=(*cotangents, *call.program.inputs, *own.values())),
            results,
            values,
            [*stored, *traced.closed_over],
            awaited_orders(),
        )
        return structure.unflatten(tracers(_overridden(outputs, others, rule)))


def _emit_known(
    program: Program, arguments: Values, late: Sequence[int]
) -> tuple[Program, Environment]:
    """Emit what needs none of the ``late`` inputs; give the rest, which takes those first."""
    sources = [program.inputs[position] for position in late]
    waiting = downstream(program, sources)
    known = tuple(equation for equation in program.equations if equation not in waiting)
    rest = tuple(equation for equation in program.equations if equation in waiting)
    values = emit_each(replace(program, equations=known), arguments, repeat)
    used = dict.fromkeys(itertools.chain(program.outputs, *(eq.operands for eq in rest)))
    residuals = [atom for atom in used if isinstance(atom, Var) and atom not in waiting]
    return Program((*sources, *residuals), rest, program.outputs), values


class Checkpoint(Wrapper):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not awaited_orders():
            return clone(self.function)(*args, **kwargs)
        call = TracedCall(self.function, CallLeaves(args, kwargs), {}, carries_counters=True)
        outputs = inline(call.program, call.operands)
        # Recomputing would repeat a draw or a print.
        if not any(map(has_side_effect, call.program.equations)) and _has_outer_sizes(call.program):
            inexact = tuple(atom for atom in call.program.outputs if is_inexact(atom.type))
            program = replace(call.program, outputs=inexact)
            rule = Rule(RuleKind.CHECKPOINT, program, len(inexact), len(call.operands))
            outputs = _overridden(outputs, call.operands, rule)
        return call.finish(outputs)


def _has_outer_sizes(program: Program) -> bool:
    """Whether a second run gives results of the very same types."""
    return all(type.free_symbols <= program.free_symbols for type in program.output_types)


def checkpoint(f: Function) -> Function:
    """The same function, which reverse mode runs again instead of keeping its intermediates."""
    return Checkpoint(f)
