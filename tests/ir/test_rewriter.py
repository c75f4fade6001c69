"""Passes written on ``Rewriter``: what it does for them with nested programs, sizes and lines."""

import numpy as np

import numlift as nl
from numlift.ir import ArrayType, Literal, Primitive, Rewriter, check, execute
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import stage

VECTOR = ArrayType((3,), np.float64)


class SquaresAsProducts(Rewriter):
    def equation(self, equation, operands):
        if equation.primitive is p.ufunc(np.square):
            return [operands[0] * operands[0]]
        return super().equation(equation, operands)


class SinglePrecision(Rewriter):
    def type(self, type):
        return ArrayType(type.shape, np.float32) if type.dtype == np.float64 else type

    def literal(self, literal):
        dtype = self.type(literal.type).dtype
        return Value(Literal(literal.value.astype(dtype), literal.type.shape))


def names(program):
    return [equation.primitive.name for equation in program.walk()]


def iterate(x):
    while x.sum() < 100:
        x = np.square(x) + 1.0
    return x


def chained(runs_in_python):
    """A program whose one equation holds a tuple of programs, and is no loop or conditional."""
    chain = Primitive(
        "chain", lambda x, *, steps: x, lambda x, *, steps: steps[1](steps[0]([x]))[0]
    )
    chain.runs_in_python = runs_in_python
    steps = tuple(stage(lambda xs: [np.square(xs[0])], [VECTOR])[0] for _ in range(2))
    return stage(lambda xs: [chain(xs[0], steps=steps)], [VECTOR])[0]


def test_a_pass_reaches_into_loops_and_keeps_the_source_lines():
    before = nl.trace(iterate)(VECTOR)
    after = SquaresAsProducts().rewrite(before)
    check(after)
    assert names(after) == [name.replace("square", "multiply") for name in names(before)]
    assert [eq.source for eq in after.walk()] == [eq.source for eq in before.walk()]
    np.testing.assert_array_equal(execute(after, [np.ones(3)])[0], iterate(np.ones(3)))


def test_a_pass_changes_types_and_literals_at_every_depth():
    after = SinglePrecision().rewrite(nl.trace(iterate)(VECTOR))
    check(after)
    assert "float64" not in str(after)
    assert execute(after, [np.ones(3, np.float32)])[0].dtype == np.float32


def test_a_pass_enters_the_programs_of_any_primitive_that_an_engine_compiles():
    after = SquaresAsProducts().rewrite(chained(runs_in_python=False))
    assert names(after) == ["chain", "multiply", "multiply"]
    assert execute(after, [np.full(3, 2.0)])[0].tolist() == [16, 16, 16]
    untouched = SquaresAsProducts().rewrite(chained(runs_in_python=True))
    assert names(untouched) == ["chain", "square", "square"]


def test_sizes_are_substituted_in_inputs_parameters_and_nested_programs():
    n = nl.core.dim("n")
    rewriter = Rewriter()
    rewriter.sizes = {n.symbol: 5}
    after = rewriter.rewrite(nl.trace(iterate)(ArrayType((n,), np.float64)))
    check(after)
    assert not after.free_symbols
    assert after.output_types == [ArrayType((5,), np.float64)]
