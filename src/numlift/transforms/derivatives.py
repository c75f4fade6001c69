"""``grad``, ``jvp``, ``vjp``, the Jacobians and the Hessian, as transforms of Python functions.

Each traces the function, checks its types, and applies the passes of ``passes.autodiff``.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numlift import capture
from numlift.capture import sparse, subclasses, trees
from numlift.capture.context.scope import current_scope
from numlift.capture.control.places import Snapshot
from numlift.capture.control.policy import rolling_solvers
from numlift.capture.control.speculative import SpeculativeTrace
from numlift.capture.pandas import axes
from numlift.capture.signals import Abort, is_guard, pass_on_interrupt
from numlift.ir import ArrayType, Equation, Program, Var
from numlift.ir.program import bind_input_sizes
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.primitives.shorthand import Values, stage, zeros
from numlift.ops.refusals import misuse
from numlift.passes.autodiff import convergence, forward, jacobians, reverse
from numlift.passes.autodiff.budget import batched_later
from numlift.passes.autodiff.failed_solves import check_solves
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import has_side_effect, inline
from numlift.transforms.functions import (
    CallLeaves,
    TracedCall,
    Transform,
    awaited_orders,
    differentiating,
    directions,
    tracers,
)
from numlift.transforms.singularities import DerivativePoint, is_repairing

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class _Differentiated(TracedCall):
    """A traced call, ready to differentiate: its ``seeded`` outputs by its ``varied`` inputs."""

    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: int | tuple[int, ...],
        has_aux: bool,
        order: int = 1,
        is_batched: bool = False,
    ) -> None:
        positions = _positions(argnums, len(args))
        args = [sparse.by_their_data(x) if k in positions else x for k, x in enumerate(args)]
        varied = axes.flatten_whole([args[position] for position in positions])[0]
        arguments = CallLeaves(args, kwargs, set(map(id, varied)))
        inputs = {}
        for position in positions:
            _check_visible(arguments.positional[position], position)
            for leaf in arguments.span(position):
                inputs[leaf] = capture.Input.of(arguments.leaves[leaf])
                if (dtype := inputs[leaf].type.dtype).kind not in "fc":
                    raise misuse(
                        TypeError,
                        f"derivatives need floating arguments, but {arguments.name(leaf)} "
                        f"is {dtype}",
                        "Pass floats (2.0, not 2), or leave this argument out of argnums",
                    )
        # The slow path visits both sides of a branch.
        guards = False if is_repairing() and not current_scope().session.is_replay else None
        # A forward Jacobian adds a tangent for each direction to the tapes of the function.
        copies = 1 + sum(input.type.size for input in inputs.values() if is_batched)
        with (
            differentiating(order),
            rolling_solvers(convergence.is_solver) as unrolled,
            batched_later(copies, is_mapped=False),
        ):
            super().__init__(function, arguments, inputs, carries_counters=True, guards=guards)
        if unrolled:
            from numlift.passes.autodiff.convergence.unrolled import (
                UnrolledLoop,
                with_unrolled_checked,
            )

            varies = [n < len(inputs) for n in range(len(self.operands))]
            loops = [
                UnrolledLoop(x.equations, _guards(x.equations), x.ends_on_a_test) for x in unrolled
            ]
            self.program = with_unrolled_checked(self.program, varies, loops)
        self._given = function, arguments, inputs, argnums
        self.join_overlaps()
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[p] for p in positions)
        self.parameters = subclasses.as_plain(trees.flatten(chosen)[1], has_one_leaf=True)
        self.has_aux, self.output, self.order = has_aux, self.structure, order
        if has_aux:
            if self.structure.cls not in (tuple, list) or len(self.structure.children()) != 2:
                raise misuse(
                    TypeError,
                    f"has_aux=True needs a pair, but the function returned {self.structure}",
                    "Return (output, aux)",
                )
            self.output = self.structure.children()[0]
        self.output = subclasses.as_plain(self.output)
        self.varied = [n < len(inputs) for n in range(len(self.operands))]
        self.seeded = [n < self.output.leaf_count for n in range(len(self.program.outputs))]
        self.program = convergence.with_limits(
            self.program, self.varied, self.seeded, order, awaited_orders()
        )
        self.output_types = self.program.output_types[: self.output.leaf_count]

    def require_floating(self, scalar: bool, forward: bool, reverse: bool) -> None:
        """A pass along real unit vectors would miss half the derivative of a complex seed."""
        listed = ", ".join(map(str, self.output_types))
        found = listed if self.output.cls is None and listed else self.output
        if scalar and (self.output.cls is not None or [t.shape for t in self.output_types] != [()]):
            raise misuse(
                TypeError,
                f"a gradient needs a function that returns one scalar, but it returned {found}",
                "Sum the result, use nl.jacobian, or pass has_aux=True for (scalar, aux)",
            )
        arguments = itertools.compress(self.program.input_types, self.varied)
        if forward and any(type.dtype.kind == "c" for type in arguments):
            raise misuse(
                TypeError,
                "jacfwd and hessian need real arguments, but one is complex",
                "Pass its real and imaginary parts, or use nl.jvp",
            )
        if any(type.dtype.kind not in ("f" if reverse else "fc") for type in self.output_types):
            raise misuse(
                TypeError,
                f"derivatives need real floating results, but the function returned {listed}",
                "Return floats, such as the parts of a complex result, and the rest with has_aux",
            )

    def point(self) -> DerivativePoint:
        return DerivativePoint(
            self.program, self.operands, self.varied, self.seeded, self.order, self._recaptured
        )

    def _recaptured(self, operands: Values) -> tuple[Program, Values] | None:
        """The function on other values of the varied operands, with all its effects taken back."""
        function, arguments, inputs, argnums = self._given
        leaves = list(arguments.leaves)
        for (leaf, input), value in zip(inputs.items(), operands, strict=False):
            leaves[leaf] = capture.from_value(value, input.kind)
        try:
            args, kwargs = arguments.rebuilt(leaves)
            trace = SpeculativeTrace(Snapshot("a branch", [lambda: (function, args, kwargs)], ()))
            with trace.running():
                call = _Differentiated(function, args, kwargs, argnums, self.has_aux, self.order)
                outputs = inline(call.program, call.operands)
        except (Abort, Exception) as error:
            pass_on_interrupt(error)
            return None
        program, captured = trace.program(outputs)
        quiet = eliminate_dead_code(program, effects=[primitives.fail_if])
        return (
            None
            if any(map(has_side_effect, quiet.equations))
            else (quiet, list(map(Value, captured)))
        )

    def differentiate(self, method: Callable[..., Sequence[Any]]) -> Any:
        """The outputs and true derivatives, from a function like ``jacobians.reverse_jacobian``."""
        point = self.point()

        def flat(program: Program, operands: Values, varied: Sequence[bool]) -> Values:
            return _flattened(method(program, operands, varied, self.seeded)[1:])

        outputs, *blocks = method(point.program, point.operands, point.varied, self.seeded)
        derivatives = self.checked(outputs, point.corrected(_flattened(blocks), flat))
        return outputs, *_nested_like(blocks, iter(derivatives))

    def checked(self, outputs: Values, derivatives: Values) -> Values:
        """``derivatives``, after an error for any that a solver has left undefined."""
        check_solves(self.program, self.varied, outputs[: self.output.leaf_count], derivatives)
        return derivatives

    def nested(self, blocks: Any, order: int) -> Any:
        """The derivatives of this order, from lists by output and then by each parameter."""
        inputs = itertools.compress(self.program.input_types, self.varied)
        parameters = self.parameters, [type.ndim for type in inputs]
        output = self.output, [type.ndim for type in self.output_types]
        return axes.nest([output, *[parameters] * order], _as_tracers(blocks, order))

    def split(self, outputs: Values) -> tuple[Any, list[Any]]:
        """The result, and a list that holds its aux if it has one."""
        result = self.finish(outputs)
        return (result[0], [result[1]]) if self.has_aux else (result, [])


def _guards(equations: Sequence[Equation]) -> list[Equation]:
    return [x for x in equations if x.primitive is primitives.fail_if and is_guard(x)]


def _as_tracers(blocks: Any, depth: int) -> list[Any]:
    return [_as_tracers(each, depth - 1) for each in blocks] if depth else tracers(blocks)


def _flattened(blocks: Any) -> Values:
    return [blocks] if isinstance(blocks, Value) else [x for y in blocks for x in _flattened(y)]


def _nested_like(blocks: Any, values: Iterator[Value]) -> Any:
    return next(values) if isinstance(blocks, Value) else [_nested_like(x, values) for x in blocks]


def _positions(argnums: int | tuple[int, ...], count: int) -> list[int]:
    listed = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-count <= position < count for position in listed):
        raise misuse(
            TypeError,
            f"argnums is {argnums}, but the call has {count} positional arguments",
            "Pass the arguments to differentiate by position",
        )
    positions = [position % count for position in listed]
    if len(set(positions)) < len(positions):
        raise misuse(ValueError, f"argnums {argnums} repeats an argument", "Name each once")
    return positions


def _check_visible(structure: trees.Structure, position: int) -> None:
    """An opaque object would come back as its own derivative."""
    for part in () if structure.cls is trees.Labelled else structure.children():
        _check_visible(part, position)
    held = structure.extra
    is_label = held is None or isinstance(held, str | enum.Enum)
    if structure.cls is None and not structure.leaf_count and not is_label:
        raise misuse(
            TypeError,
            f"cannot differentiate with respect to the {type(held).__name__} in args[{position}]",
            "Choose another argument with argnums, or use nl.register_container on its class",
        )


class _Derivative(Transform):
    defined_by = ("argnums", "has_aux")
    forward, reverse = False, True
    order = 1

    def __init__(self, function: Function, argnums: Argnums, has_aux: bool) -> None:
        super().__init__(function)
        self.argnums: int | tuple[int, ...]
        try:
            if isinstance(argnums, Sequence):
                self.argnums = tuple(map(operator.index, argnums))
            else:
                self.argnums = operator.index(argnums)
        except TypeError:
            raise TypeError(f"argnums must be an int or several, not {argnums!r}") from None
        self.has_aux = has_aux

    def _capture(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], scalar: bool = False
    ) -> _Differentiated:
        call = _Differentiated(
            self.function, args, kwargs, self.argnums, self.has_aux, self.order, self.forward
        )
        call.require_floating(scalar, self.forward, self.reverse)
        return call


def _with(first: Any, aux: list[Any]) -> Any:
    return (first, *aux) if aux else first


class ValueAndGrad(_Derivative):
    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._capture(args, kwargs, scalar=True)
        outputs, (gradient,) = call.differentiate(jacobians.reverse_jacobian)
        return _with(*call.split(outputs)), call.parameters.unflatten(tracers(gradient))


class Grad(ValueAndGrad):
    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        value, gradient = super().apply(*args, **kwargs)
        return (gradient, value[1]) if self.has_aux else gradient


class Jacrev(_Derivative):
    differentiate = staticmethod(jacobians.reverse_jacobian)

    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._capture(args, kwargs)
        outputs, rows = call.differentiate(self.differentiate)
        return _with(call.nested(rows, 1), call.split(outputs)[1])


class Jacfwd(Jacrev):
    forward, reverse = True, False
    differentiate = staticmethod(jacobians.forward_jacobian)


class Hessian(_Derivative):
    forward = True
    order = 2
    mirror = True

    def _all_orders(self, call: _Differentiated) -> tuple[Any, list[Any], Any, Any]:
        method = functools.partial(jacobians.hessian, mirror=self.mirror)
        outputs, rows, squares = call.differentiate(method)
        return *call.split(outputs), call.nested(rows, 1), call.nested(squares, 2)

    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        _, aux, _, second = self._all_orders(self._capture(args, kwargs))
        return _with(second, aux)


class ValueGradAndHessian(Hessian):
    mirror = False

    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._capture(args, kwargs, scalar=True)
        value, aux, first, second = self._all_orders(call)
        form = "symmetric" if jacobians.has_symmetric_hessian(call.program) else "general"
        return _with(value, aux), first, second, form


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function.

    Args:
        f: A function whose result is one real number.
        argnums: The position of the argument to differentiate by, or a tuple of positions. Those
            arguments may be nested, and must hold floats.
        has_aux: Whether ``f`` returns ``(scalar, aux)``, where ``aux`` is not differentiated.

    Returns:
        A function of the same arguments. It gives the gradient, with the structure, shapes and
            dtypes of the arguments at ``argnums``, or with ``has_aux`` ``(gradient, aux)``.
    """
    return Grad(f, argnums, has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like ``grad``, but the new function returns ``(f(...), gradient)`` from one pass.

    With ``has_aux``, that is ``((value, aux), gradient)``.
    """
    return ValueAndGrad(f, argnums, has_aux)


def jacrev(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian by reverse mode, whose cost grows with the size of the result.

    Args:
        f: A function whose result is a real array, or a nest of them.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        has_aux: Whether ``f`` returns ``(result, aux)``, where ``aux`` is not differentiated.

    Returns:
        A function that gives the Jacobian, or ``(jacobian, aux)``. Each leaf of the result is
            replaced by the structure of the arguments, whose leaves have the result's axes and
            then the argument's.
    """
    return Jacrev(f, argnums, has_aux)


def jacfwd(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like ``jacrev``, but by forward mode, whose cost grows with the size of the arguments."""
    return Jacfwd(f, argnums, has_aux)


jacobian = jacrev
"""Another name for ``jacrev``."""


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives, laid out as the Jacobian of the Jacobian.

    The arguments are as for ``jacrev``. For a scalar function of ``n`` numbers, the new function
    gives an ``(n, n)`` matrix. For a dict of parameters, ``result["a"]["b"]`` is one block.
    """
    return Hessian(f, argnums, has_aux)


def value_grad_and_hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The new function returns ``(f(...), gradient, hessian, form)`` from one pass.

    If ``form`` is ``"symmetric"``, the caller may keep one triangle, best after summing Hessians.
    """
    return ValueGradAndHessian(f, argnums, has_aux)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """The value of ``f`` and its derivative in one direction, by forward mode.

    Args:
        f: The function.
        primals: A tuple of its arguments.
        tangents: The direction, with the structure and shapes of ``primals``.
        has_aux: Whether ``f`` returns ``(result, aux)``, where ``aux`` is not differentiated.

    Returns:
        ``(result, tangent)``, or with ``has_aux`` ``(result, tangent, aux)``.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise misuse(TypeError, "jvp takes tuples of arguments", "Write jvp(f, (x,), (tangent,))")
    return _Jvp(f, range(len(primals)), has_aux)(primals, tangents)


class _Jvp(_Derivative):
    def apply(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        call = _Differentiated(self.function, primals, {}, self.argnums, self.has_aux)
        types = list(itertools.compress(call.program.input_types, call.varied))
        seeds = directions(sparse.by_their_data(tangents), call.parameters, types, "tangents")

        def push(program: Program, operands: Values, varied: Any, seeded: Any) -> Sequence[Values]:
            outputs = inline(forward.jvp(program, varied), [*operands, *seeds])
            return outputs[: len(seeded)], list(itertools.compress(outputs[len(seeded) :], seeded))

        outputs, changes = call.differentiate(push)
        value, aux = call.split(outputs)
        return value, call.output.unflatten(tracers(changes)), *aux


_STATIC = {"static": True}


@dataclass(frozen=True, eq=False, repr=False)
class Pullback:
    """Maps a cotangent of the result to a tuple with a cotangent for each argument.

    It is a container of the values that it needs, so it can pass into and out of transforms.
    """

    residuals: tuple[Any, ...]
    program: Program = field(metadata=_STATIC)
    output: trees.Structure = field(metadata=_STATIC)
    output_types: tuple[ArrayType, ...] = field(metadata=_STATIC)
    parameters: trees.Structure = field(metadata=_STATIC)

    def __call__(self, cotangent: Any) -> Any:
        return _Pull(self.program)(self, cotangent)

    def _apply(self, cotangent: Any) -> Any:
        residuals = [Value(capture.to_value(residual).atom) for residual in self.residuals]
        unknown = [() for _ in self.program.inputs[len(residuals) :]]
        shapes = [*unknown, *(residual.shape for residual in residuals)]
        sizes = bind_input_sizes(self.program, shapes)
        types = [type.with_sizes(sizes) for type in self.output_types]
        seeds = directions(cotangent, self.output, types, "cotangent")
        return self.parameters.unflatten(tracers(inline(self.program, [*seeds, *residuals])))


class _Pull(Transform):
    """Applies pullbacks. Those of one program share their compiled code."""

    defined_by = ("program_id",)
    apply = staticmethod(Pullback._apply)

    def __init__(self, program: Program) -> None:
        super().__init__(Pullback._apply)
        self.program_id = id(program)


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> Any:
    """The value of ``f``, and a function for its derivative by reverse mode.

    Args:
        f: The function.
        *primals: Its arguments.
        has_aux: Whether ``f`` returns ``(result, aux)``, where ``aux`` is not differentiated.

    Returns:
        ``(result, pullback)``, or with ``has_aux`` ``(result, pullback, aux)``. Given a cotangent
            shaped like the result, ``pullback`` gives a tuple with one for each argument.
    """
    return _Vjp(f, range(len(primals)), has_aux)(*primals)


class _Vjp(_Derivative):
    def apply(self, /, *primals: Any) -> Any:
        call = _Differentiated(self.function, primals, {}, self.argnums, self.has_aux)
        kinds = zip(call.seeded, call.program.output_types, strict=True)
        seeded = [wanted and type.dtype.kind in "fc" for wanted, type in kinds]
        point = call.point()
        outputs, pull = reverse.vjp(point.program, point.operands, point.varied, seeded)

        def corrected(cotangents: Values) -> Values:
            def again(program: Program, operands: Values, varied: Sequence[bool]) -> Values:
                return reverse.vjp(program, operands, varied, seeded)[1](cotangents)

            return call.checked(outputs, point.corrected(pull(cotangents), again))

        program, residuals = stage(corrected, [x.type for x in itertools.compress(outputs, seeded)])
        # An empty array carries each run-time size to wherever the pullback is called.
        symbols = sorted(program.free_symbols, key=operator.attrgetter("serial"))
        sizes = [zeros(ArrayType((s.size, 0), bool)) for s in symbols if proves_at_least(s.size, 0)]
        inputs = (*program.inputs, *(Var(size.type) for size in sizes))
        pullback = Pullback(
            tuple(tracers([*residuals, *sizes])),
            Program(inputs, program.equations, program.outputs),
            axes.fix_labels(call.output),
            tuple(x.type for x in itertools.compress(outputs, call.seeded)),
            axes.fix_labels(call.parameters),
        )
        value, aux = call.split(outputs)
        return value, pullback, *aux


def stop_gradient(x: Any) -> Any:
    """The same values, which every derivative treats as constants. ``x`` may be nested."""

    def held(leaf: Any) -> Any:
        if not capture.is_tracer(leaf) or (value := capture.to_value(leaf)).dtype.kind not in "fc":
            return leaf
        if leaf.known() is not None:  # It stays a constant, which capture can compute with.
            return leaf.copy() if value.ndim else leaf
        return capture.from_value(primitives.stop_gradient(value), capture.Input.of(leaf).kind)

    return trees.map_leaves(held, x)
