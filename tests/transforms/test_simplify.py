"""What simplification removes, and what it must leave."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from transforms.generated import program_of

import numlift as nl
from numlift.ir import ArrayType, check, execute
from numlift.ops import Failure, filled
from numlift.ops import primitives as p
from numlift.ops.indexing import set_item
from numlift.ops.positions import iota
from numlift.ops.primitives.shorthand import branch, index, loop, row
from numlift.transforms import optimise, simplify

SPECIAL = np.array([-0.0, 0.0, np.inf, np.nan, 0.1, -3.0])


def names(program):
    return [equation.primitive.name for equation in program.equations]


def simplified(function, *arguments, by=simplify):
    """Also checks that no bit of a result changes."""
    program = program_of(function, [ArrayType(np.shape(x), np.asarray(x).dtype) for x in arguments])
    check(result := by(program))
    for got, want in zip(execute(result, arguments), execute(program, arguments), strict=True):
        assert_array_equal(got, want, strict=True)
        assert_array_equal(np.signbit(got), np.signbit(want))
    return result


def test_the_users_arithmetic_stays():
    def f(x):
        return [x + 0, x * 0, 0 - x, x / x, x - x, x / 10, (x + 0.1) + 0.2, np.log(np.exp(x))]

    assert len(simplified(f, SPECIAL).equations) == 10


def test_repeats_and_identities_go():
    program = simplified(lambda x: [np.exp(x * 1) + np.exp(np.negative(-x) / 1)], SPECIAL)
    assert names(program) == ["exp", "add"]


def test_elementwise_work_precedes_broadcasting():
    program = simplified(lambda x: [np.exp(np.broadcast_to(x, (9, 6)).T * 2)], SPECIAL)
    assert names(program) == ["multiply", "exp", "broadcast"]


def test_layout_operations_merge():
    def f(x):
        joined = np.concatenate([x[::-1], x])
        return [x.reshape(2, 3).T.T.reshape(6), joined[7:][1:3]]

    assert names(simplified(f, SPECIAL)) == ["window"]


def test_a_loop_keeps_only_what_changes_and_is_needed():
    def f(x, n):
        def step(_, carried):
            wanted, dead, same, counter = carried
            return [wanted * np.sin(same) + x, np.cos(dead), same, counter + 3]

        wanted, _, _, counter = loop([n], [x, x, x, index(1)], step)
        return [wanted, counter]

    for count in (4, -2):
        program = simplified(f, 0.7, count)
        (body,) = (body for equation in program.equations for body in equation.programs)
        assert (names(body), len(body.outputs)) == (["multiply", "add"], 1)


def test_what_can_fail_stays_in_a_loop_that_never_runs():
    def f(k, n):
        def step(_, carried):
            p.fail_if.bind(k < 0, error=Failure(ValueError, "negative"))
            return [carried[0] * p.ufunc(np.power)(index(2), k)]

        return loop([n], [k], step)

    program = simplified(f, -1, 0)
    with pytest.raises(ValueError, match="negative"):
        execute(program, [-1, 1])


def test_a_known_condition_picks_its_branch():
    def f(x):
        return branch(filled((), False, bool), lambda: [np.sin(x)], lambda: [np.cos(x)])

    assert names(simplified(f, 1.0)) == ["cos"]


def test_a_long_program_needs_no_recursion():
    def f(x):
        for _ in range(3000):
            x = np.sin(x[::-1])
        return [x]

    assert len(simplified(f, SPECIAL[4:]).equations) == 6000


def test_costly_work_outside_the_recurrence_leaves_the_loop():
    def f(x):
        def step(i, carried):
            return [np.tanh(carried[0] + np.exp(row(x, i[0]) / 2))]

        return loop([index(100)], [filled((), 0, float)], step)

    program = simplified(f, np.linspace(-9, -3, 100), by=optimise)
    (body,) = program.equations[-1].programs
    assert "exp" in names(program)
    assert names(body) == ["window", "reshape", "add", "tanh"]


def test_a_loop_sees_that_its_invariant_slices_share_a_source():
    def f(x):
        def turn(_, state):
            return [state[0] * x[1:] + x[:-1] + np.exp(x[1:])]

        return loop([index(3)], [np.sin(x)[1:]], turn)

    *before, last = simplified(f, SPECIAL).equations
    assert "exp" in [equation.primitive.name for equation in before]
    assert names(last.params["body"]).count("window") == 2


@pytest.mark.parametrize("rows", [5, 300])
def test_an_index_that_counts_the_rows_becomes_a_batch_axis(rows):
    x, k = np.arange(rows * 12.0).reshape(rows, 4, 3), np.arange(rows) % 7 - 3

    def batches(function):
        equations = simplified(function, x, k).equations
        return [each.params["batch"] for each in equations if "batch" in each.params]

    def written(x, k):
        return [set_item(x, (iota(rows), k), 1.0, np.add)]

    assert batches(lambda x, k: [x[iota(rows), k]]) == batches(written) == [1]
    assert batches(lambda x, k: [x[iota(rows)[:, None], k[:, None], iota(3)]]) == [1]
    assert batches(lambda x, k: [x[iota(rows)[::-1], k]]) == [0]
    assert batches(lambda x, k: [x[iota(rows - 1), k[1:]]]) == [0]
    assert batches(lambda x, k: [x[iota(rows), k[:, None]]]) == [0]


def test_a_loops_outer_products_are_added_up_after_it():
    rng = np.random.default_rng(0)
    matrix, start = rng.normal(size=(40, 40)) / 7, rng.normal(size=40)

    def iterate(matrix, x):
        for _ in range(12):
            x = np.sin(matrix @ x) + x @ matrix * matrix[3, 4]
        return np.sum(x)

    gradient = nl.jit(nl.grad(iterate))
    direction, step = rng.normal(size=(40, 40)), 1e-30
    exact = iterate(matrix + 1j * step * direction, start).imag / step
    np.testing.assert_allclose(np.sum(gradient(matrix, start) * direction), exact, rtol=1e-11)
    program = optimise(nl.trace(nl.grad(iterate))(matrix, start))
    assert names(program).count("dot") == 2
