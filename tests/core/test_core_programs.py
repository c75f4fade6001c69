"""Programs as data, through the public names."""

from dataclasses import replace

import numpy as np
import pytest

import numlift as nl
from numlift import core
from numlift.errors import ConcreteValueError, InvalidProgramError, UnsupportedError
from numlift.ir import Builder
from numlift.transforms import simplify

X = np.array([0.5, -1.0, 2.0])
VECTOR = core.ArrayType((3,), float)
ROWS = core.ArrayType((core.dim("n"),), float)
TABLE = np.linspace(0, 1, 6000)


def winding(x):
    total = 0.0
    for k in range(200):
        total = total * 0.5 + (np.sin(x[k % 3]) if x[k % 3] > 0 else x[0] ** 2)
    return total + x[x > 0].sum()


def copied(program, args):
    return core.interpret(program, args, lambda eq, *xs: core.bind(eq.primitive, *xs, **eq.params))


@pytest.mark.parametrize("run", [lambda program, args: core.evaluate(program, *args), copied])
@pytest.mark.parametrize("type", [X, VECTOR, ROWS])
def test_a_program_runs_and_transforms_like_its_function(run, type):
    program = nl.trace(winding)(type)
    core.check(program)

    def again(x):
        return run(program, [x])[0]

    for x in (X, -X):
        np.testing.assert_allclose([again(x), nl.jit(again)(x)], winding(x))
    np.testing.assert_allclose(nl.jit(nl.grad(again))(X), nl.grad(winding)(X))
    np.testing.assert_allclose(nl.vmap(again)(np.stack([X, -X])), [winding(X), winding(-X)])


def test_a_function_from_a_program_nests_and_writes_as_the_original():
    def step(state, *, rate):
        state["x"][0] = rate
        return {"sum": state["x"].sum(), "name": "step"}

    function = core.as_function(nl.trace(step)({"x": VECTOR}, rate=1.0))
    for call in (function, nl.jit(function)):
        x = X.copy()
        assert call({"x": x}, rate=4) == {"sum": 5.0, "name": "step"}
        assert x[0] == 4


def test_what_a_function_closes_over_is_constant_and_tracing_changes_nothing():
    table, log = TABLE.copy(), []

    def weigh(x):
        log.append(1)
        return (table * x).sum()

    program = nl.trace(weigh)(1.0)
    table[:] = 0
    (constant,) = program.constants
    np.testing.assert_array_equal(constant.value, TABLE)
    assert core.evaluate(program, 2.0) == [(TABLE * 2).sum()]
    assert log == []


def test_a_program_cannot_hold_a_generator():
    generator = np.random.default_rng(0)
    with pytest.raises(UnsupportedError, match="random generator"):
        nl.trace(lambda x: x + generator.normal())(X)


def test_a_program_traced_in_a_transform_takes_what_it_closed_over():
    def outer(a):
        program = nl.trace(lambda b: a * b)(1.0)
        assert len(program.closed_over) == 1
        return core.evaluate(program, 3.0)[0] + copied(program, [a])[0]

    assert nl.grad(outer)(2.0) == nl.jit(nl.grad(outer))(2.0) == 7


def test_jit_notices_another_program():
    run = nl.jit(core.evaluate)
    for function in (np.sin, np.cos):
        np.testing.assert_allclose(run(nl.trace(function)(X), X)[0], function(X))


def test_static_arguments_stay_in_python():
    program = nl.trace(np.sum, static_argnums=-1)(core.ArrayType((2, 3), float), 0)
    assert program.output_types == [VECTOR]


def test_a_program_keeps_custom_derivatives_or_says_that_it_cannot():
    rounded = nl.custom_jvp(lambda x: np.round(x))
    rounded.defjvps(lambda tangent, result, x: tangent * x * x)
    function = core.as_function(nl.trace(rounded)(1.0))
    assert (function(3.2), nl.grad(function)(3.0), nl.hessian(function)(3.0)) == (3, 9, 6)
    with pytest.raises(UnsupportedError, match="so high an order"):
        nl.grad(nl.hessian(function))(3.0)


@pytest.mark.parametrize(
    ("args", "message"),
    [((), "takes 1 arrays"), ((X[:2],), r"is float64\[3\], but got float64\[2\]"), ((1,), "got")],
)
def test_evaluate_refuses_other_arguments(args, message):
    with pytest.raises(TypeError, match=message):
        core.evaluate(nl.trace(np.sin)(X), *args)


def test_inference_runs_nothing():
    huge = core.ArrayType((10**6, 10**6), np.float32)
    assert core.infer(lambda a: (a @ a).argmax(0), huge) == core.ArrayType((10**6,), np.int64)
    assert core.type_of(1) == core.ArrayType((), np.int64)
    with pytest.raises(TypeError, match="a str has no array type"):
        core.type_of("x")
    with pytest.raises(ValueError, match="negative"):
        nl.trace(np.sin)(core.ArrayType((-1,), float))


def test_the_printer_marks_unused_results_and_shows_each_line_once():
    with core.Builder() as builder:
        x = builder.input(VECTOR)
        np.cos(x)
        program = builder.finish(np.exp(np.sin(x)))
    assert program.unused == set(program.equations[0].results)
    lines = program.text(sources=True).splitlines()
    assert [line.partition("  #")[0] for line in lines] == str(program).splitlines()
    assert lines[1].startswith("  _: float64[3] = cos(v0)  # test_core_programs.py:")
    assert lines[2].endswith("builder.finish(np.exp(np.sin(x)))")
    assert lines[3] == "  v2: float64[3] = exp(v1)"
    with pytest.raises(RuntimeError, match="not open"):
        builder.input(VECTOR)


def test_the_text_depends_on_the_program_alone():
    assert str(nl.trace(winding)(X)) == str(nl.trace(winding)(-X))
    assert "0x" not in str(nl.trace(winding)(X))


def damaged(program, name, change):
    """The program with ``change`` made to each equation of that name, at any depth."""

    def visit(equation):
        if equation.primitive.name == name:
            return replace(equation, **change(equation))
        nested = {
            k: damaged(v, name, change)
            for k, v in equation.params.items()
            if v in equation.programs
        }
        return replace(equation, params={**equation.params, **nested})

    return core.Program(program.inputs, tuple(map(visit, program.equations)), program.outputs)


SCALAR = core.ArrayType((), float)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda eq: {"operands": (core.Var(SCALAR),)}, "used but not defined"),
        (lambda eq: {"operands": eq.results}, "used but not defined"),
        (lambda eq: {"operands": eq.operands * 2}, "takes 1 operands"),
        (lambda eq: {"operands": (core.Literal(1),)}, "no loop"),
        (lambda eq: {"operands": (core.Literal(1.0, ROWS.shape),)}, "is not defined"),
        (lambda eq: {"results": (core.Var(VECTOR),)}, "results should be"),
        (lambda eq: {"results": eq.operands}, "defined twice"),
        (lambda eq: {"results": (core.Literal(1.0),)}, "not a variable"),
        (lambda eq: {"params": {"axis": 0}}, "axis"),
    ],
)
def test_damage_deep_in_a_program_is_shown_with_its_line(change, message):
    broken = damaged(nl.trace(winding)(X), "sin", change)
    with pytest.raises(InvalidProgramError, match=rf"{message}.*\n.*sin\(.*\n.*total = total"):
        core.check(broken)
    with pytest.raises(InvalidProgramError):
        core.evaluate(broken, X)


def test_the_tests_check_after_every_pass(monkeypatch):
    program = nl.trace(np.sin)(X)
    finish = Builder.finish
    monkeypatch.setattr(Builder, "finish", lambda *args: replace(finish(*args), equations=()))
    for run_pass in (lambda: simplify(program), lambda: nl.trace(np.sin)(X)):
        with pytest.raises(InvalidProgramError, match="not defined"):
            run_pass()


def test_compile_time_leaves_only_what_depends_on_arguments():
    table = TABLE.copy()

    def model(x):
        with nl.compile_time():
            weights = np.cumsum(np.exp(table))
            for _ in range(300):
                weights = np.sqrt(weights + 1)
            scaled = x * 2
        assert isinstance(core.concrete(weights), np.ndarray)
        return weights * scaled

    names = {equation.primitive.name for equation in nl.trace(model)(1.0).walk()}
    assert names <= {"multiply", "broadcast"}
    compiled = nl.jit(model)
    for _ in range(2):
        np.testing.assert_allclose(compiled(1.5), model(1.5))
        table[0] = np.nan


def test_concrete_fixes_integers_and_refuses_floats():
    repeated = nl.jit(lambda n: len("ab" * core.concrete(n)))
    assert [repeated(2), repeated(3)] == [4, 6]
    for transform in (nl.jit, nl.grad, nl.trace):
        with pytest.raises(ConcreteValueError, match=r"the width needs(.|\n)*made at .*x \+ 1"):
            transform(lambda x: core.concrete(x + 1, "the width"))(1.0)
