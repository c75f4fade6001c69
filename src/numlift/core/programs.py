"""Tracing a function to a program, and running, interpreting or building one by hand."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.callees.cloning import clone
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.pandas.axes import fix_labels
from numlift.capture.plain import lift
from numlift.capture.signals import Abort
from numlift.capture.state.arguments import as_tree
from numlift.capture.state.outcome import check_reachable
from numlift.capture.state.paths import held
from numlift.capture.state.recording import active, recording
from numlift.capture.tracer import kind_of
from numlift.capture.wrapper import Wrapper
from numlift.core.equations import concrete, constant, operand, to_user
from numlift.core.types import as_size, type_of
from numlift.errors import InvalidProgramError, UnsupportedError
from numlift.ir import ArrayType, Atom, Equation, Program, Shape, Var, building, execute
from numlift.ir.checker import check_within
from numlift.ir.program import bind_input_sizes, resized
from numlift.ir.rewriter import Inliner
from numlift.ir.tracebacks import HiddenFrames
from numlift.ops import Value, cast
from numlift.ops.refusals import misuse
from numlift.passes.overrides import override
from numlift.passes.structure import inline
from numlift.transforms.functions import awaited_orders, differentiating

Function = Callable[..., Any]

# A program may be differentiated later, so it keeps the custom rules of this many more orders.
_SPARE_ORDERS = 2

_checked: weakref.WeakSet[Program] = weakref.WeakSet()


@dataclass(frozen=True, eq=False, repr=False)
class _TracedProgram(Program):
    """A program that remembers the function's side of the call."""

    enclosing: tuple[Value, ...]
    arguments: trees.Structure
    result: trees.Structure
    written: tuple[int, ...]
    orders: int

    @property
    def closed_over(self) -> tuple[Any, ...]:
        return tuple(map(capture.from_value, self.enclosing))


def _input(leaf: Any) -> capture.Input:
    type = type_of(leaf)
    if isinstance(leaf, ArrayType):
        return capture.Input.of_type(type)
    return capture.Input(type, kind_of(leaf))


@contextlib.contextmanager
def _recorded() -> Iterator[None]:
    """Outside a transform, what a function reads from elsewhere is constant."""
    if active.recording is not None:
        yield
        return
    with recording(Assumptions(may_trace=False), {}, clone) as state:
        yield
        for write in state.journal.writes(state.has_read):
            for leaf in trees.flatten(write.arguments, capture.is_tracer)[0]:
                check_reachable(leaf, write)
        has_counted = any(constant.tracer.buffer.uncarried for constant in state.constants)
        if state.references or state.live or has_counted:
            problem = "a program cannot hold an object that changes, such as a random generator"
            raise misuse(UnsupportedError, problem, "Use it outside, and pass in what it gives")


def trace_call(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> _TracedProgram:
    leaves, arguments = trees.flatten((tuple(args), kwargs))
    fix_labels(arguments)
    structures = []

    def flat(*tracers: Any) -> list[Any]:
        args, kwargs = arguments.unflatten(tracers)
        session = current_scope().session  # A program may outlive the capture that it is made in.
        saved, session.repairs = session.repairs, True
        try:
            result = clone(function)(*args, **kwargs)
        finally:
            session.repairs = saved
        assert active.recording is not None
        results, structure = trees.flatten(as_tree(active.recording, result))
        structures.append(fix_labels(structure))
        return list(map(trees.as_array, results))

    with HiddenFrames(), _recorded(), differentiating(_SPARE_ORDERS):
        traced = capture.trace(flat, list(map(_input, leaves)), eager=False, guards=False)
        orders = awaited_orders()
    parts = traced.program.inputs, traced.program.equations, traced.program.outputs
    program = _TracedProgram(
        *parts, traced.closed_over, arguments, structures[0], traced.written, orders
    )
    _checked.add(program)
    return program


class Trace(Wrapper):
    def __init__(self, function: Function, static: frozenset[int]) -> None:
        super().__init__(function)
        self.static = static

    def __call__(self, /, *args: Any, **kwargs: Any) -> Program:
        if not all(-len(args) <= position < len(args) for position in self.static):
            problem = f"static_argnums is {sorted(self.static)} for {len(args)} arguments"
            raise misuse(ValueError, problem, "Count the positional arguments from 0")
        fixed = {k % len(args): concrete(args[k], "a static argument") for k in self.static}

        is_outermost = active.recording is None

        def with_static(*traced: Any, **kwargs: Any) -> Any:
            if is_outermost and active.recording:  # A method's object outlives the trace.
                active.recording.read(held(self.function), self.function)
            return clone(self.function)(*(fixed.get(k, x) for k, x in enumerate(traced)), **kwargs)

        traced = [None if k in fixed else x for k, x in enumerate(args)]
        with HiddenFrames():
            return trace_call(with_static, traced, kwargs)


def trace(f: Function, static_argnums: int | Iterable[int] = ()) -> Callable[..., Program]:
    """A function that gives the program of ``f`` for its arguments: arrays, or their types.

    Only the types count, so the program holds for all values, and keeps both sides of a branch.

    The arguments at ``static_argnums`` become constants, as does whatever else ``f`` reads.
    """
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    return Trace(f, frozenset(numbers))


def infer(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What ``f`` would return, with a type in place of each array. Nothing is computed."""
    program = trace_call(f, args, kwargs)
    return program.result.unflatten(program.output_types[: program.result.leaf_count])


def _arguments(program: Program, given: Sequence[Any]) -> list[Any]:
    """A value for each input of a program that is sound, and that may run here."""
    if not isinstance(program, Program):
        problem = f"expected a Program, but got a {type(program).__name__}"
        raise misuse(TypeError, problem, "Make one with nl.trace(f)(*args)")
    if program not in _checked:
        check_within(program, program.free_symbols)
        _checked.add(program)
    is_overdrawn = isinstance(program, _TracedProgram) and awaited_orders() > program.orders
    if is_overdrawn and any(equation.primitive is override for equation in program.walk()):
        problem = "this program does not hold its custom derivatives to so high an order"
        raise misuse(
            UnsupportedError, problem, "Trace it inside the function that you differentiate"
        )
    if len(given) == len(program.inputs):
        return list(given)
    count = len(program.inputs) - len(program.closed_over)
    if len(given) != count:
        problem = f"the program takes {count} arrays, but got {len(given)}"
        raise misuse(TypeError, problem, "Pass one for each input")
    return [*given, *program.closed_over]


def _typed(program: Program, arguments: Sequence[Any]) -> list[Value]:
    """The arguments as values of the inputs' types. A Python number yields, as in NumPy."""
    values = list(map(operand, arguments))
    for position, (argument, type) in enumerate(zip(arguments, program.input_types, strict=True)):
        if kind_of(argument) is capture.Kind.PYTHON and type.dtype.names is None:
            zero = values[position].dtype.type().item()
            if np.result_type(zero, type.dtype) == type.dtype:
                values[position] = cast(capture.to_value(argument), type.dtype)
    sizes = bind_input_sizes(program, [value.shape for value in values])
    for position, (value, type) in enumerate(zip(values, program.input_types, strict=True)):
        if value.type != type.with_sizes(sizes):
            problem = f"input {position} of the program is {type}, but got {value.type}"
            raise misuse(InvalidProgramError, problem, "Trace the function again for these types")
    return values


def evaluate(program: Program, /, *args: Any) -> list[Any]:
    """The list of the program's outputs, for the leaves of ``args``.

    It runs on the NumPy engine, or within a transform becomes part of the enclosing program.
    """
    with HiddenFrames():
        values = _typed(program, _arguments(program, trees.flatten(args)[0]))
        if building() is not None:
            return [lift(output, packed=True) for output in inline(program, values)]
        return list(map(to_user, execute(program, list(map(constant, values)))))


def _call(program: Program, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(program, _TracedProgram):
        return evaluate(program, *args, **kwargs)
    with HiddenFrames():
        if len(kwargs) != len(program.arguments.children()[1].names):
            problem = f"the program was traced with the arguments {program.arguments}"
            raise misuse(TypeError, problem, "Pass the same ones by keyword")
        leaves = trees.flatten_like(program.arguments, (args, kwargs))
        outputs, count = evaluate(program, *leaves), program.result.leaf_count
        for position, final in zip(program.written, outputs[count:], strict=True):
            leaves[position][...] = final
        return program.result.unflatten(outputs[:count])


def as_function(program: Program) -> Function:
    """A function that takes, returns and writes what the traced one did, nested the same way.

    For a program that no function gave, it takes the inputs and returns a list.
    """
    return functools.partial(_call, program)


def interpret(program: Program, args: Sequence[Any], rule: Function) -> list[Any]:
    """Run a program with ``rule(equation, *operands)`` giving each equation's list of results.

    ``args`` has one value, of any class, for each input. Literals arrive as arrays, and symbolic
    sizes are filled in. What the rule traces keeps the line of the equation that it replaces.
    """
    with HiddenFrames():
        values = _arguments(program, args)
        shapes = [
            tuple(map(as_size, value.shape)) if var.type.free_symbols else ()
            for var, value in zip(program.inputs, values, strict=True)
        ]
        interpretation = _Interpretation(program, shapes, rule)
        outputs = interpretation.inline(program, values)
        return list(map(interpretation.given, program.outputs, outputs))


class _Interpretation(Inliner):
    """Its values are whatever the user's rule returns."""

    def __init__(self, program: Program, shapes: Sequence[Shape], rule: Function) -> None:
        super().__init__(program, shapes)
        self._rule = rule

    def given(self, atom: Atom, value: Any) -> Any:
        """Each use of a literal gets an array of its own, since a rule may write to a tracer."""
        if isinstance(atom, Var):
            return value
        return lift(value, packed=True) if building() else constant(value)[()]

    def equation(self, equation: Equation, operands: list[Any]) -> list[Any]:
        operands = list(map(self.given, equation.operands, operands))
        if equation.defines is not None:
            if building() is not None:
                return super().equation(equation, [operand(operands[0])])
            self.sizes[equation.defines] = int(operands[0])
            return []
        if not equation.free_symbols.isdisjoint(self.sizes):
            equation = resized(equation, self.sizes, lambda atom: atom.with_sizes(self.sizes))
        results = clone(self._rule)(equation, *operands)
        if not isinstance(results, list | tuple) or len(results) != len(equation.results):
            problem = f"`{equation.primitive}` has {len(equation.results)} results"
            raise misuse(TypeError, problem, "Return a list of that many from the rule")
        return list(results)


class Builder:
    """Inside ``with Builder() as builder``, NumPy calls on its inputs add equations."""

    def __init__(self) -> None:
        self._scope: Scope | None = None

    def __enter__(self) -> Builder:
        self._scope = Scope(eager=False, guards=False)
        self._scope.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._scope is not None
        self._scope.__exit__()
        if isinstance(error, Abort):
            raise error.error from None

    def _open(self) -> Scope:
        if self._scope is None or building() is not self._scope:
            raise misuse(RuntimeError, "this builder is not open", "Use it inside its `with` block")
        return self._scope

    def input(self, type: ArrayType) -> Any:
        """A tracer for a further input."""
        return capture.from_value(Value(self._open().add_input(type_of(type))))

    def finish(self, *outputs: Any) -> Program:
        """The program so far, dead equations included."""
        scope = self._open()
        program = scope.finish([operand(output).atom for output in outputs])
        arguments = trees.flatten((tuple(range(len(scope.inputs))), {}))[1]
        result = trees.flatten(list(range(len(outputs))))[1]
        parts = program.inputs, program.equations, program.outputs
        return _TracedProgram(
            *parts, tuple(map(Value, scope.captured)), arguments, result, (), awaited_orders()
        )
