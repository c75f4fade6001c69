import numpy as np
import pytest
from ops.harness import agree, build
from ops.keys import assign, check_key, random_key

from numlift import ops


@pytest.mark.parametrize("mode", ["constant", "traced", "symbolic"])
@pytest.mark.parametrize("seed", range(4))
def test_random_keys(seed, mode):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        check_key(rng, random_key(rng), mode)


def primitives_of(function, arguments):
    return [equation.primitive.name for equation in build(function, arguments)[0].walk()]


def test_bounded_sizes_need_no_checks():
    def function(a, index):
        i = ops.as_size(index, 0, 3)
        j = ops.as_value(i) + 1
        return a[i, :i] @ a[:i, j]

    names = primitives_of(function, [np.ones((4, 5)), 2])
    assert "fail_if" not in names
    assert names.count("define_size") == 1


def test_one_mask_has_one_size():
    def function(x):
        negative = x < 0
        return assign(x, negative, x[negative] ** 2)

    names = primitives_of(function, [np.ones(3)])
    assert "fail_if" not in names
    assert names.count("define_size") == 1


@pytest.mark.parametrize("x", [np.array(-2.0), np.array(3.0)])
def test_a_scalar_is_updated_through_its_own_mask(x):
    agree(lambda x: assign(x, x < 0, x[x < 0] + 1), [x])


def test_a_scalar_through_a_mask_is_a_select():
    assert primitives_of(lambda x: assign(x, x < 0, 0), [np.ones((2, 3))]) == ["less", "select"]


@pytest.mark.parametrize("key", [lambda i: (i, 1), lambda i: (ops.as_value([0, i]), slice(1, 3))])
def test_an_update_takes_the_array_itself(key):
    program, _ = build(lambda x, i: assign(x, key(i), 1.0), [np.ones((3, 4)), 2])
    assert program.equations[-1].operands[0] is program.inputs[0]
    assert program.equations[-1].results == program.outputs


@pytest.mark.parametrize("update", [2.7, 300, -1, np.nan, np.ones(1), np.ones((1, 3)), np.ones(2)])
@pytest.mark.parametrize("key", [0, slice(None), [0, 0, 1], np.array([True, False, True])])
def test_an_update_is_cast_and_broadcast(key, update):
    if (
        type(key) is int
        and np.shape(update) == (1,)
        and np.lib.NumpyVersion(np.__version__) < "2.4.0"
    ):
        pytest.skip("numlift refuses this, as NumPy does from 2.4; before, it was deprecated")
    agree(lambda x, update: assign(x, key, update), [np.zeros(3, np.int8), update])


@pytest.mark.parametrize("combine", [np.add, np.multiply, np.maximum, np.subtract])
def test_repeated_indices_combine(combine):
    arguments = [np.arange(3, dtype=np.float32), np.array([2, 0, 2]), np.array([3.0, -1.0, 0.5])]
    agree(lambda x, key, update: assign(x, key, update, combine), arguments)
