"""``bind`` applies a primitive to arrays or tracers. ``concrete`` demands an untraced value."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.context.guards import specialise_elements
from numlift.capture.context.scope import active_scope
from numlift.capture.plain import as_dim, is_known, lift, mapped, realised
from numlift.capture.signals import refusal
from numlift.capture.state.recording import active
from numlift.errors import ConcreteValueError, InvalidProgramError
from numlift.ir import Equation, Primitive, Program, Var, building, current_builder
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.tracebacks import HiddenFrames
from numlift.ops import Value, as_array
from numlift.ops.emit import elements
from numlift.ops.refusals import misuse


def concrete(value: Any, purpose: str = "this code") -> Any:
    """The real arrays and numbers in ``value``, or a ``ConcreteValueError`` that names ``purpose``.

    Under ``jit`` a traced integer or boolean is fixed too, and each new one compiles anew.
    """

    def real(leaf: Any) -> Any:
        if not isinstance(leaf, capture.Tracer):
            return leaf
        traced = leaf.read()
        current_builder(traced.atom).local(traced.atom)
        if (found := specialise_elements(traced)) is not None:
            return (
                np.array(found) if leaf.traced_kind is capture.Kind.ARRAY else leaf.real_of(found)
            )
        made = traced.atom.source if isinstance(traced.atom, Var) else None
        raise refusal(
            f"{purpose} needs a concrete value, but this {traced.type} is known only at run time",
            (f"It was made at {made}\n  " if made else "")
            + "Make the arguments that it depends on static, or compute it under nl.compile_time()",
            ConcreteValueError,
        )

    return mapped(real, realised(value))


@contextlib.contextmanager
def compile_time() -> Iterator[None]:
    """Inside this block, whatever depends on no traced value is computed now, and only now."""
    scope, state = active_scope(), active.recording
    with contextlib.ExitStack() as undo:
        if scope is not None:
            undo.callback(setattr, scope.session, "folds", scope.session.folds)
            scope.session.folds = True
        if state is not None:  # A large array that the function closes over becomes a constant.
            undo.callback(setattr, state.assumptions, "may_trace", state.assumptions.may_trace)
            state.assumptions.may_trace = False
        yield


def operand(value: Any) -> Value:
    if not trees.is_leaf(value):
        problem = f"an operand must be an array or a number, not a {type(value).__name__}"
        raise misuse(TypeError, problem, "Convert it with np.asarray, or pass it by keyword")
    return as_array(capture.to_value(trees.as_array(value)))


def constant(value: Value) -> Any:
    """The elements of an operand outside any transform."""
    if (array := elements(value)) is None:
        current_builder(value.atom)  # Explains that it has escaped.
    return array


def to_user(array: Any) -> Any:
    """A result that shares memory with nothing, and is a scalar if it has no axes."""
    return np.array(array)[()]


def _parameter(value: Any) -> Any:
    if isinstance(value, Program):
        return Program(value.inputs, value.equations, value.outputs) if value.closed_over else value
    if (size := as_dim(value)) is not None:
        return size
    real = (
        value
        if is_known(value) and not capture.is_tracer(value)
        else concrete(value, "a parameter")
    )
    return real.copy() if type(real) is np.ndarray else real


def bind(primitive: Primitive, /, *operands: Any, **params: Any) -> list[Any]:
    """The list of a primitive's results: computed now, or traced within a transform."""
    with HiddenFrames():
        values = list(map(operand, operands))
        params = {name: mapped(_parameter, value) for name, value in params.items()}
        if building() is None:
            return list(map(to_user, _run(primitive, values, params)))
        _result_types(primitive, values, params)
        results = current_builder().emit(primitive, [x.atom for x in values], params)
        return [lift(Value(result), packed=True) for result in results]


def _result_types(primitive: Primitive, values: Sequence[Value], params: Mapping[str, Any]) -> Any:
    try:
        return primitive.result_types([x.atom for x in values], params)
    except InvalidProgramError as error:
        call = f"{primitive.name}({', '.join(str(x.type) for x in values)})"
        remedy = "A primitive neither promotes nor broadcasts: give it what its type rule takes"
        raise misuse(InvalidProgramError, f"{call}: {error}", remedy) from None


def _run(primitive: Primitive, values: Sequence[Value], params: Mapping[str, Any]) -> list[Any]:
    arrays = list(map(constant, values))
    results = tuple(map(Var, _result_types(primitive, values, params)))
    equation = Equation(primitive, tuple(x.atom for x in values), results, params)
    with np.errstate(all="ignore"):
        return evaluate_equation(equation, arrays, {})
