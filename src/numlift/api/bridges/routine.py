"""A routine: a program that a framework sees as one operation, with its derived programs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from numlift.api.engine_choice import compile_for
from numlift.engines.frameworks.executable import FrameworkExecutable, traceable
from numlift.engines.frameworks.framework import Framework
from numlift.engines.platforms import native_obstacle
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Dim, Program, Size, Symbol
from numlift.ops import primitives as p
from numlift.ops.matching import respell
from numlift.ops.primitives.parts import conjugated
from numlift.ops.primitives.shorthand import Values, stage, with_batch_axis, zeros
from numlift.passes.autodiff import forward, reverse
from numlift.passes.autodiff.convergence import with_limits
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.batching import batch
from numlift.passes.failures import Failures
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.lowering import lower
from numlift.passes.overrides import override
from numlift.passes.structure import inline
from numlift.transforms import optimise
from numlift.transforms.singularities import DerivativePoint

T = TypeVar("T")
Flags = tuple[bool, ...]

CUSTOM_ORDERS = 2
"""How many times a framework may differentiate a function that has custom rules."""

_MOST_REMEMBERED = 64


class Routine:
    """A program, from which its tangent, pullback and batched routines are made on demand.

    The program itself is made at first need, since a framework asks for some that it never runs. A
    derivative takes the inputs, then a tangent or a cotangent for each flag that is set. It
    computes the values again, so it keeps their checks and drops their printing.
    """

    def __init__(
        self,
        make: Callable[[], Program],
        input_types: Sequence[ArrayType],
        output_types: Sequence[ArrayType],
        orders_left: int | None,
        has_effect: bool = False,
    ) -> None:
        self._make, self._orders_left, self.has_effect = make, orders_left, has_effect
        self.input_types, self.output_types = list(input_types), list(output_types)
        self._remembered: dict[Hashable, Any] = {}

    @staticmethod
    def of(program: Program) -> Routine:
        is_custom = any(equation.primitive is override for equation in program.walk())
        orders = CUSTOM_ORDERS if is_custom else None
        types = program.input_types, program.output_types
        return Routine(lambda: program, *types, orders, program.has_effect)

    @functools.cached_property
    def program(self) -> Program:
        return self._make()

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        try:
            found: T = self._remembered[key]
        except KeyError:
            found = self._remembered.setdefault(key, make())
        return found

    def executable(self, framework: Framework) -> FrameworkExecutable:
        """An executable that runs the program at once, on the framework's arrays."""
        return self.remembered(
            framework, lambda: FrameworkExecutable(self._final(framework.name), framework)
        )

    def traceable(self, framework: Framework) -> Failures | None:
        """The program as one that the framework can trace, or None if it needs Python."""
        key = "traceable", framework
        return self.remembered(key, lambda: traceable(framework, self._final(framework.name)))

    def on_host(self, *arrays: Any) -> Sequence[Any]:
        """Run it on NumPy's arrays, within a call that the framework makes to Python."""
        engine = "numpy" if native_obstacle() else "native"
        return self.remembered(engine, lambda: compile_for(engine, optimise(self.program)))(*arrays)

    def _final(self, engine: str) -> Program:
        return lower(optimise(self.program), engine)

    def tangent(self, varied: Flags) -> Routine:
        """The routine that gives the tangents of the floating outputs."""
        return self.remembered(("tangent", varied), lambda: _Tangent(self, varied))

    def pullback(self, varied: Flags, seeded: Flags, conjugate: bool = False) -> Routine:
        """Gives the cotangents of the ``varied`` inputs.

        PyTorch's and TensorFlow's complex cotangents are the ``conjugate`` of ours and JAX's.
        """

        def make() -> Routine:
            return self._pullback(varied, seeded, conjugate, self._orders_after_derivative())

        return self.remembered(("pullback", varied, seeded, conjugate), make)

    def transposed(self, linear: Flags, seeded: Flags) -> Routine:
        """The pullback of a routine that is ``linear`` in some inputs, which it does not take."""

        def make() -> Routine:
            pullback = self._pullback_of_linear(linear, seeded)
            absent = [*linear, *[False] * sum(seeded)]

            def emit(given: Values) -> Values:
                rest = iter(given)
                pairs = zip(pullback.input_types, absent, strict=True)
                return inline(pullback.program, [zeros(x) if no else next(rest) for x, no in pairs])

            types = [x for x, no in zip(pullback.input_types, absent, strict=True) if not no]
            return _staged(emit, types, pullback.output_types, self._orders_left)

        return self.remembered(("transposed", linear, seeded), make)

    def batched(self, size: Size, batched: Flags) -> Routine:
        """The routine whose ``batched`` inputs, and all outputs, have a leading batch axis."""
        return self.remembered(("batched", size, batched), lambda: self._batched(size, batched))

    def _batched(self, size: Size, batched: Flags) -> Routine:
        def emit(inputs: Values) -> Values:
            outputs, is_batched = batch(self.program, size, inputs, batched)
            return with_batch_axis(size, is_batched, outputs)

        def widened(type: ArrayType, is_batched: bool = True) -> ArrayType:
            return ArrayType((size, *type.shape), type.dtype) if is_batched else type

        types = list(map(widened, self.input_types, batched))
        results = list(map(widened, self.output_types))
        return _staged(emit, types, results, self._orders_left, self.has_effect)

    def _pullback_of_linear(self, linear: Flags, seeded: Flags) -> Routine:
        return self._pullback(linear, seeded, False, self._orders_left)

    def _pullback(
        self, varied: Flags, seeded: Flags, conjugate: bool, orders_left: int | None
    ) -> Routine:
        def adjusted(values: Values) -> Values:
            return list(map(conjugated, values)) if conjugate else values

        def emit(given: Values) -> Values:
            def pull_back(program: Program, operands: Values, varied: Sequence[bool]) -> Values:
                outputs, pull = reverse.vjp(program, operands, varied, seeded)
                shapes = (x.shape for x in itertools.compress(outputs, seeded))
                return pull(adjusted(list(map(respell, cotangents, shapes))))

            operands, cotangents = given[: len(varied)], given[len(varied) :]
            program = _quiet(with_limits(self.program, varied, seeded, later=1))
            return adjusted(
                DerivativePoint(program, operands, varied, seeded, 1).derivatives(pull_back)
            )

        def as_given(type: ArrayType) -> ArrayType:
            """A size that the program works out is, in a cotangent, just that of an input."""
            shape = [Symbol("n").size if isinstance(n, Dim) else n for n in type.shape]
            return ArrayType(shape, type.dtype)

        types = [*self.input_types, *map(as_given, itertools.compress(self.output_types, seeded))]
        results = list(itertools.compress(self.input_types, varied))
        return Routine(lambda: _quiet(stage(emit, types)[0]), types, results, orders_left)

    def _orders_after_derivative(self) -> int | None:
        if self._orders_left == 0:
            raise UnsupportedError(
                f"a framework can differentiate custom rules only to order {CUSTOM_ORDERS}.\n"
                "  Take the further derivatives with nl.grad, inside the function."
            )
        return self._orders_left and self._orders_left - 1


class _Tangent(Routine):
    def __init__(self, origin: Routine, varied: Flags) -> None:
        self._origin, self._varied = origin, varied
        types = [*origin.input_types, *itertools.compress(origin.input_types, varied)]
        results = list(filter(is_inexact, origin.output_types))
        super().__init__(self._differentiate, types, results, origin._orders_after_derivative())

    def _differentiate(self) -> Program:
        origin = _quiet(with_limits(self._origin.program, self._varied, later=1))
        count = len(self._varied)
        floating = list(map(is_inexact, origin.output_types))

        def emit(given: Values) -> Values:
            def push(program: Program, operands: Values, varied: Sequence[bool]) -> Values:
                outputs = inline(forward.jvp(program, varied), [*operands, *given[count:]])
                return list(itertools.compress(outputs[len(floating) :], floating))

            return DerivativePoint(origin, given[:count], self._varied, floating, 1).derivatives(
                push
            )

        return _quiet(stage(emit, self.input_types)[0])

    def _pullback_of_linear(self, linear: Flags, seeded: Flags) -> Routine:
        """That of the origin, which may have a reverse rule and no forward one."""
        origin, count = self._origin, len(self._varied)
        if any(linear[:count]):
            return super()._pullback_of_linear(linear, seeded)
        wanted = _among(self._varied, linear[count:])
        pullback = origin.pullback(wanted, _among(map(is_inexact, origin.output_types), seeded))

        def emit(given: Values) -> Values:
            return inline(pullback.program, [*given[:count], *given[len(linear) :]])

        types = [*self.input_types, *pullback.input_types[count:]]
        return _staged(emit, types, pullback.output_types, self._orders_left)


def _staged(
    emit: Callable[[Values], Values],
    input_types: Sequence[ArrayType],
    output_types: Sequence[ArrayType],
    orders_left: int | None,
    has_effect: bool = False,
) -> Routine:
    types = input_types, output_types
    return Routine(lambda: stage(emit, input_types)[0], *types, orders_left, has_effect)


def _quiet(program: Program) -> Program:
    return eliminate_dead_code(program, effects=[p.fail_if])


def _among(flags: Iterable[bool], chosen: Flags) -> Flags:
    """``flags``, with one of ``chosen`` in place of each that is set."""
    rest = iter(chosen)
    return tuple(flag and next(rest) for flag in flags)
