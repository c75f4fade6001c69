"""``core.Primitive``: a primitive that a library defines, with rules in plain NumPy.

It fills the rule slots of ``ir.Primitive``. When a pass asks for a rule, the user's function is
captured as a program, checked against the type rule, and inlined.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from numlift import ir
from numlift.api import engine_choice
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.capture.plain import mapped
from numlift.capture.state.exposure import freeze
from numlift.capture.state.paths import Test, held
from numlift.capture.state.recording import active, suspended
from numlift.core.equations import bind
from numlift.core.programs import trace_call
from numlift.core.types import type_of
from numlift.errors import InvalidProgramError, UnsupportedError
from numlift.ir import ArrayType, Program, Size, execute
from numlift.ir.builder import detached
from numlift.ir.interpreter import Nested
from numlift.ops import Value
from numlift.ops import primitives as p
from numlift.ops.primitives import Cotangent
from numlift.ops.primitives.rules.cotangent import Operand, Tangents
from numlift.ops.primitives.shorthand import Values, or_zeros, with_batch_axis
from numlift.ops.refusals import misuse
from numlift.passes.autodiff.tangents import is_inexact, where_flagged, with_strong_products
from numlift.passes.batching import batch
from numlift.passes.dependence import downstream
from numlift.passes.structure import inline
from numlift.transforms import simplify
from numlift.transforms.functions import directions, tracers

Rule = TypeVar("Rule", bound=Callable[..., Any])
Params = dict[str, Any]

_PRODUCTS = (p.ufunc(np.multiply), p.strong_multiply, p.dot)


class Primitive(ir.Primitive):
    """An operation that stays whole in programs. Call it with arrays, and parameters by keyword.

    It needs a type rule and an evaluation, or else an expansion. With ``multiple_results``,
    wherever a rule has a result, a tangent of one or a cotangent, it has a list of them.
    """

    runs_in_python = True

    def __init__(self, name: str, *, multiple_results: bool = False) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a primitive needs a name, not {name!r}")
        super().__init__(name, self._infer, self._evaluate, multiple_results=True)
        self._returns_list = multiple_results
        self._rules: dict[str, Callable[..., Any]] = {}

    def __call__(self, /, *operands: Any, **params: Any) -> Any:
        if "defines" in params:
            raise misuse(TypeError, "no parameter may be called `defines`", "Rename it")
        if (state := active.recording) is not None:
            # Compiled code holds what these read, so it must be compiled anew if that changes.
            state.require(held(self._rules), Test.EQUALS, dict(self._rules))
            for kind, rule in self._rules.items():
                if kind not in ("type", "evaluation"):
                    freeze(state, rule)
        return self._as_declared(bind(self, *operands, **params))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """With its rules, as no module of numlift's names it."""
        return object.__reduce_ex__(self, protocol)

    def define_type(self, rule: Rule) -> Rule:
        """``rule(*types, **params)`` gives the result's type, or raises if they do not fit."""
        return self._define("type", rule)

    def define_evaluation(self, rule: Rule) -> Rule:
        """``rule(*arrays, **params)`` gives the result from real arrays, by any code."""
        return self._define("evaluation", rule)

    def define_expansion(self, rule: Rule) -> Rule:
        """``rule(*operands, **params)`` gives the result by other operations.

        It stands in for each rule that is not defined.
        """
        return self._define("expansion", rule)

    def define_jvp(self, rule: Rule) -> Rule:
        """``rule(tangents, result, *operands, **params)`` gives the result's tangent.

        That must be linear in ``tangents``, for reverse mode to transpose it.
        """
        return self._define("jvp", rule)

    def define_transpose(self, rule: Rule) -> Rule:
        """``rule(cotangent, *operands, **params)`` gives a cotangent or None for each operand.

        An operand in which the primitive is linear has no value, and is given as its type. Only a
        primitive that some jvp rule applies to a tangent needs this.
        """
        return self._define("transpose", rule)

    def define_batch(self, rule: Rule) -> Rule:
        """``rule(batched, *operands, **params)`` gives a batch of results, on a first axis.

        ``batched`` says which operands have that axis. With no rule, the batch runs in a loop.
        """
        return self._define("batch", rule)

    def define_lowering(self, engine: str) -> Callable[[Rule], Rule]:
        """``rule(*operands, **params)`` gives the result by operations that ``engine`` compiles."""
        return functools.partial(self._define, f"{engine_choice.known(engine)} lowering")

    def define_format(self, rule: Rule) -> Rule:
        """``rule(*operands, **params)``, given the text of each, spells the call in a program."""
        self.format_rule = rule
        return rule

    def _define(self, kind: str, rule: Rule) -> Rule:
        if not callable(rule):
            raise TypeError(f"the {kind} rule of `{self.name}` must be a function, not {rule!r}")
        self._rules[kind] = rule
        return rule

    def _as_declared(self, results: Sequence[Any]) -> Any:
        return list(results) if self._returns_list else results[0]

    def _listed(self, results: Any) -> list[Any]:
        return list(results) if self._returns_list else [results]

    def _expect(self, kind: str, found: Sequence[ArrayType], types: Sequence[ArrayType]) -> None:
        if list(found) != list(types):
            got, wanted = (", ".join(map(str, each)) or "nothing" for each in (found, types))
            problem = f"the {kind} rule of `{self.name}` gave {got}, but should give {wanted}"
            raise InvalidProgramError(f"{problem}.\n  {_line()}\n  Correct the rule.")

    def _capture(self, kind: str, types: Sequence[ArrayType], call: Callable[..., Any]) -> Program:
        """The program of ``call(rule, *tracers)``, which sees nothing of any enclosing one."""
        if kind not in self._rules:
            problem = f"the primitive `{self.name}` has no {kind} rule"
            remedy = "Give it a type rule and an evaluation, or an expansion"
            remedy = "Give it one with .define_transpose" if kind == "transpose" else remedy
            raise UnsupportedError(f"{problem}.\n  {_line()}\n  {remedy}.")
        rule = self._rules[kind]
        with detached(), suspended():
            program = trace_call(lambda *xs: call(clone(rule), *xs), types, {})
        if program.written:
            problem = f"the {kind} rule of `{self.name}` writes to an argument"
            raise InvalidProgramError(f"{problem}.\n  {_line()}\n  Write to a copy.")
        return program

    def _written_out(self, kind: str, types: Sequence[ArrayType], params: Params) -> Program:
        program = self._capture(kind, types, lambda rule, *xs: rule(*xs, **params))
        if "type" in self._rules or kind != "expansion":
            self._expect(kind, program.output_types, self._infer(*types, **params))
        return program

    def _infer(self, /, *types: ArrayType, **params: Any) -> list[ArrayType]:
        if "type" not in self._rules:
            return self._written_out("expansion", types, params).output_types
        with detached(), suspended():
            return list(map(type_of, self._listed(self._rules["type"](*types, **params))))

    def _evaluate(self, /, *arrays: Any, **params: Any) -> list[Any]:
        types = list(map(type_of, arrays))
        params = {name: mapped(_as_program, value) for name, value in params.items()}
        if "evaluation" not in self._rules:
            return execute(self._written_out("expansion", types, params), arrays)
        with detached(), suspended():
            results = self._rules["evaluation"](*map(np.array, arrays), **params)
        results = list(map(np.array, self._listed(results)))
        self._expect("evaluation", list(map(type_of, results)), self._infer(*types, **params))
        return results

    def expansion_rule(self, /, *operands: Value, **params: Any) -> Values | None:
        if "jvp" in self._rules or "expansion" not in self._rules:
            return None
        program = self._written_out("expansion", _types(operands), params)
        return inline(simplify(program, expand=True), operands)

    def lowering_rule(self, engine: str, operands: Values, params: Params) -> Program | None:
        kind = f"{engine} lowering"
        if kind not in self._rules and not (engine == "numpy" and "evaluation" in self._rules):
            kind = "expansion"
        return self._written_out(kind, _types(operands), params) if kind in self._rules else None

    def jvp_rule(
        self, tangents: Tangents, results: Values, /, *operands: Value, **params: Any
    ) -> Any:
        if "jvp" not in self._rules:
            return NotImplemented
        count, width = len(operands), len(results)

        def call(rule: Callable[..., Any], *xs: Any) -> Any:
            given = self._as_declared(xs[count : count + width])
            found = self._listed(rule(xs[:count], given, *xs[count + width :], **params))
            return self._cast("jvp", found, _types(results))

        arguments = [*map(or_zeros, tangents, _types(operands)), *results, *operands]
        program = with_strong_products(self._capture("jvp", _types(arguments), call), count)
        self._require_linear(program, count)
        return where_flagged(inline(simplify(program), arguments), map(is_inexact, _types(results)))

    def _require_linear(self, program: Program, count: int) -> None:
        """Refuse what transposition would mistake for a linear use of the first inputs."""
        varying = downstream(program, program.inputs[:count])
        for equation in filter(varying.__contains__, program.equations):
            primitive, marks = equation.primitive, [x in varying for x in equation.operands]
            if (
                equation.params.get("combine") not in (None, np.add)
                or (primitive in _PRODUCTS and all(marks))
                or (primitive is p.ufunc(np.divide) and marks[1])
            ):
                raise InvalidProgramError(
                    f"the jvp rule of `{self.name}` is not linear in its tangents.\n"
                    f"  {equation.source}\n  Only scale, add and rearrange them."
                )

    def transpose_rule(self, cotangents: Tangents, /, *operands: Operand, **params: Any) -> None:
        seeds = list(map(or_zeros, cotangents, self._infer(*_types(operands), **params)))
        known = [x for x in operands if isinstance(x, Value)]
        linear = [x for x in operands if isinstance(x, Cotangent)]

        def call(rule: Callable[..., Any], *xs: Any) -> Any:
            rest = iter(xs[len(seeds) :])
            given = [next(rest) if isinstance(x, Value) else x.type for x in operands]
            found = rule(self._as_declared(xs[: len(seeds)]), *given, **params)
            if not isinstance(found, tuple | list) or len(found) != len(operands):
                problem = f"the transpose rule of `{self.name}` must return {len(operands)} items"
                raise InvalidProgramError(
                    f"{problem}.\n  Return a tuple, with one for each operand."
                )
            wanted = [
                term for term, x in zip(found, operands, strict=True) if isinstance(x, Cotangent)
            ]
            return self._cast("transpose", wanted, _types(linear))

        program = self._capture("transpose", _types([*seeds, *known]), call)
        terms = inline(with_strong_products(program, len(seeds)), [*seeds, *known])
        for cotangent, term in zip(linear, terms, strict=True):
            cotangent.add(term)

    def _cast(self, kind: str, found: list[Any], types: list[ArrayType]) -> list[Any]:
        """The derivatives that belong to inexact values, where None is zero."""
        structure = trees.flatten(types)[1]
        return tracers(
            directions(found, structure, types, f"the {kind} rule of `{self.name}`: result", True)
        )

    def batch_rule(
        self, size: Size, batched: list[bool], /, *operands: Value, **params: Any
    ) -> Any:
        # Expanding it here would hide its jvp rule from a derivative of the batch.
        may_expand = "expansion" in self._rules and "jvp" not in self._rules
        if "batch" not in self._rules and not may_expand:
            return NotImplemented
        unbatched = [
            ArrayType(x.shape[has:], x.dtype) for x, has in zip(operands, batched, strict=True)
        ]
        if "batch" not in self._rules:
            program = self._written_out("expansion", unbatched, params)
            results, is_batched = batch(program, size, list(operands), batched)
            return with_batch_axis(size, is_batched, results)
        program = self._capture(
            "batch", _types(operands), lambda rule, *xs: rule(tuple(batched), *xs, **params)
        )
        types = [
            ArrayType((size, *type.shape), type.dtype) for type in self._infer(*unbatched, **params)
        ]
        self._expect("batch", program.output_types, types)
        return inline(program, operands)


def _types(operands: Sequence[Operand]) -> list[ArrayType]:
    return [operand.type for operand in operands]


def _as_program(value: Any) -> Any:
    return value.program.with_sizes(value.sizes) if isinstance(value, Nested) else value


def _line() -> ir.SourceLine | None:
    """The line of the equation that is being transformed, or else the running one."""
    builder = ir.building()
    return (builder and builder.source) or ir.user_line()
