"""Building, checking, printing, pruning and inlining programs."""

from dataclasses import replace

import numpy as np
import pytest

from numlift.errors import EscapedTracerError, InvalidProgramError
from numlift.ir import ArrayType, Builder, Literal, Symbol, Var, check, execute, prune
from numlift.ops import Failure, Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import branch, index, loop, section, stage
from numlift.passes.structure import inline

SCALAR, VECTOR = ArrayType((), np.float64), ArrayType((3,), np.float64)
COUNT = ArrayType((), np.int64)


def program_of(function, *types):
    return stage(lambda values: function(*values), types)[0]


def head(x, count):
    symbol = Symbol("k", 0, x.shape[0])
    p.define_size.bind(count, defines=symbol)
    return [section(x, 0, 0, symbol.size)]


def test_a_nested_program_takes_enclosing_values_as_its_last_inputs():
    program = program_of(
        lambda x, rate: loop([index(3)], [x], lambda i, carried: [carried[0] * rate]),
        SCALAR,
        SCALAR,
    )
    check(program)
    assert execute(program, [1.5, 2.0]) == [12.0]
    assert str(program) == (
        "program(v0: float64[], v1: float64[]) {\n"
        "  v2: float64[] = for_loop(3, v0, v1, "
        "body=program(v3: int64[], v4: float64[], v5: float64[]) {\n"
        "    v6: float64[] = multiply(v4, v5)\n"
        "    return v6\n"
        "  })\n"
        "  return v2\n"
        "}"
    )


def test_a_value_cannot_leave_its_builder():
    with Builder() as builder:
        x = Value(builder.add_input(SCALAR))
    with pytest.raises(EscapedTracerError, match=r"np\.sin"):
        np.sin(x)
    with Builder(), pytest.raises(EscapedTracerError):
        np.sin(x)


def test_inlining_binds_sizes_and_renames_those_it_defines():
    general = program_of(head, ArrayType((Symbol("n").size,), np.float64), COUNT)
    twice = program_of(
        lambda x, k: [*inline(general, [x, k]), *inline(general, [x[1:], k - 1])], VECTOR, COUNT
    )
    check(twice)
    first, second = execute(twice, [np.arange(3.0), 2])
    assert (first.tolist(), second.tolist()) == ([0, 1], [1])


def test_inlining_refuses_other_types():
    with pytest.raises(InvalidProgramError, match=r"takes float64\[3\], but got float64\[\]"):
        program_of(lambda x: inline(program_of(lambda v: [v], VECTOR), [x]), SCALAR)


def test_pruning_keeps_effects_and_the_sizes_of_results():
    def function(x, k):
        np.exp(x)
        head(x, k + 1)
        p.fail_if.bind(k < 0, error=Failure(ValueError, "negative"))
        return head(x, k)

    pruned = prune(program_of(function, VECTOR, COUNT))
    check(pruned)
    names = [equation.primitive.name for equation in pruned.equations]
    assert names == ["less", "fail_if", "define_size", "window"]


def test_an_error_at_run_time_shows_the_line_that_made_it():
    def function(k):
        return p.fail_if.bind(k > 2, k, error=Failure(IndexError, "{} is too far"))

    with pytest.raises(IndexError, match="7 is too far") as raised:
        execute(program_of(function, COUNT), [np.int64(7)])
    assert "p.fail_if.bind(k > 2" in raised.value.__notes__[0]


def last_changed(program, **changes):
    *rest, last = program.equations
    return replace(program, equations=(*rest, replace(last, **changes)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: replace(g, inputs=(*g.inputs, g.inputs[0])), "an input twice"),
        (lambda g: replace(g, outputs=(Var(SCALAR),)), "used but not defined"),
        (lambda g: replace(g, outputs=(Literal(np.ones(2), (3,)),)), "misshapen"),
        (lambda g: replace(g, equations=g.equations[1:]), r"sizes \['k'\] are not defined"),
        (lambda g: replace(g, equations=(g.equations[0], *g.equations)), "k is defined twice"),
        (lambda g: replace(g, equations=(*g.equations, g.equations[-1])), "variable is defined"),
        (lambda g: last_changed(g, results=(Var(VECTOR),)), r"should be float64\[k\]\n.*window"),
    ],
)
def test_the_checker_names_each_kind_of_damage(damage, message):
    program = program_of(head, VECTOR, COUNT)
    check(program)
    with pytest.raises(InvalidProgramError, match=message):
        check(damage(program))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, k: loop([k], [x], lambda i, carried: [carried[0][0]]), "changes its type"),
        (lambda x, k: loop([], [x], lambda i, carried: carried), "must be a boolean scalar"),
        (lambda x, k: branch(k > 0, lambda: [x], lambda: [k]), "results differ"),
        (lambda x, k: branch(k > 0, lambda: head(x, k), lambda: [x]), "defined in a branch"),
        (lambda x, k: [section(x, 0, k, 2, step=3)], "does not fit"),
    ],
)
def test_an_ill_typed_equation_is_refused_as_it_is_built(function, message):
    with pytest.raises(InvalidProgramError, match=message):
        program_of(function, VECTOR, COUNT)
