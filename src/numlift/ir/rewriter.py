"""``Rewriter``: the one loop that copies a program, and the base class of passes that change it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numlift.ir.builder import Builder, building, current_builder
from numlift.ir.program import Equation, Program, bind_input_sizes, resized_params
from numlift.ir.sizes import Shape, Size, Symbol, substitute
from numlift.ir.types import ArrayType, Atom, Literal, Var
from numlift.ir.value import Value


class ValueMap(dict[Any, Value]):
    """The new value of each atom of the old program. A literal is converted when first read."""

    def __init__(self, literal: Callable[[Literal], Value]) -> None:
        self._literal = literal

    def __missing__(self, atom: Atom) -> Value:
        if isinstance(atom, Var):
            raise KeyError(atom)
        value = self[atom] = self._literal(atom)
        return value


class Rewriter:
    """Copies a program, equation by equation, into the program being built.

    A pass overrides ``equation``, ``type`` or ``literal``, and calls ``rewrite`` or ``inline``.
    What it emits for an equation gets that equation's source line and ``relaxed`` flag.
    """

    sizes: dict[Symbol, Size] | None = None
    """Substitutions for size symbols. Unless it is None, each symbol defined gets a new name."""
    enters_nested = True
    """Whether the default ``equation`` rewrites nested programs too, or shares them."""

    def equation(self, equation: Equation, operands: list[Value]) -> list[Value]:
        """Emit what stands for ``equation``, given its new operands, and return its results."""
        primitive, params = equation.primitive, equation.params
        if self.enters_nested and equation.programs and not primitive.runs_in_python:
            params = {name: self._parameter(value) for name, value in params.items()}
        elif self.sizes is not None:
            params = resized_params(equation, self.sizes)
        atoms = [operand.atom for operand in operands]
        return list(map(Value, current_builder().emit(primitive, atoms, params)))

    def type(self, type: ArrayType) -> ArrayType:
        """The new type of an input, of the outermost program or of a nested one."""
        return type.with_sizes(self.sizes) if self.sizes else type

    def literal(self, literal: Literal) -> Value:
        """The value that stands for a constant."""
        return Value(literal.with_sizes(self.sizes) if self.sizes else literal)

    def rewrite(self, program: Program) -> Program:
        """The rewritten program."""
        with Builder() as builder:
            inputs = [Value(builder.add_input(self.type(var.type))) for var in program.inputs]
            return builder.finish([output.atom for output in self.inline(program, inputs)])

    def inline(self, program: Program, arguments: Iterable[Value]) -> list[Value]:
        """Emit the rewritten program on ``arguments``, and return its outputs."""
        values = self.run(program.equations, zip(program.inputs, arguments, strict=True))
        return list(map(values.__getitem__, program.outputs))

    def run(self, equations: Iterable[Equation], known: Iterable[tuple[Atom, Value]]) -> ValueMap:
        """Emit ``equations``, given the values that they use. Returns those and all the results."""
        values = ValueMap(self.literal)
        values.update(known)
        builder = building() or Builder()  # ``core.interpret`` may compute, and emit nothing.
        source, relaxed = builder.source, builder.relaxed
        try:
            for equation in equations:
                builder.source = equation.source or source
                builder.relaxed = equation.relaxed or relaxed
                results = self.equation(equation, list(map(values.__getitem__, equation.operands)))
                values.update(zip(equation.results, results, strict=True))
        finally:
            builder.source, builder.relaxed = source, relaxed
        return values

    def _parameter(self, value: Any) -> Any:
        if isinstance(value, Program):
            return self.rewrite(value)
        if type(value) is tuple:
            return tuple(map(self._parameter, value))
        return substitute(value, self.sizes) if self.sizes else value


class Inliner(Rewriter):
    """Copies a program as it is, for arguments of these shapes."""

    sizes: dict[Symbol, Size]
    enters_nested = False

    def __init__(self, program: Program, shapes: Sequence[Shape]) -> None:
        bound: Mapping[Symbol, Size] = bind_input_sizes(program, shapes)
        self.sizes = {symbol: size for symbol, size in bound.items() if size != symbol.size}
