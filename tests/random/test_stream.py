import copy
import inspect
import pickle

import numpy as np
import pytest

import numlift as nl
from numlift import random
from numlift.errors import UnsupportedError
from tests.random.test_specification import PARAMETERS

GLOBAL = random.Stream(0)


def test_which_methods_advance():
    stream, twin = random.Stream(1), random.Stream(random.key(1))
    kernel = stream.kernel_key()
    assert stream.kernel_key() == kernel != stream.next_key() == twin.next_key()
    assert stream.kernel_key() != kernel
    child = stream.spawn()
    assert child.next_key() == random.Stream(twin.next_key()).next_key() != stream.next_key()
    with pytest.raises(ValueError, match="one key"):
        random.Stream(random.split(kernel))


@pytest.mark.parametrize("name", [*PARAMETERS, "bits", "categorical", "permutation", "choice"])
def test_each_sampler_is_a_method(name):
    stream, twin = random.Stream(1), random.Stream(1)
    method, sampler = getattr(stream, name), getattr(random, name)
    ours, theirs = (list(inspect.signature(f).parameters.values()) for f in (method, sampler))
    assert ours == theirs[1:]
    given = PARAMETERS.get(name, [] if name == "bits" else [[1, 2, 3]])
    assert np.array_equal(method(*given), sampler(twin.next_key(), *given))
    assert stream.next_key() == twin.next_key()


def test_copies_carry_on_alike_and_apart():
    stream = random.Stream(2)
    stream.next_key()
    copies = pickle.loads(pickle.dumps(stream)), copy.copy(stream), copy.deepcopy(stream)
    wanted = stream.next_key()
    assert [each.next_key() for each in copies] == [wanted] * 3


def test_a_stream_keeps_its_own_copy_of_the_key():
    keys = random.split(random.key(0))
    stream, wanted = random.Stream(keys[0]), random.Stream(keys[0]).next_key()
    keys[0] = keys[1]
    assert stream.next_key() == wanted


def simulate(x, stream):
    def loss(x):
        for _ in range(70):
            x = x + x * stream.uniform() / 64
        return nl.checkpoint(lambda x: x * x * stream.uniform())(x)

    for _ in range(100):
        x += 0.125
        if x > 0.5:
            x -= stream.uniform()
    x = nl.grad(loss)(x)
    while stream.uniform() < 0.8:
        x += stream.spawn().uniform()
    return x + random.uniform(stream.kernel_key())


def test_it_advances_in_loops_branches_and_derivatives():
    twin, compiled = copy.copy(GLOBAL), nl.jit(lambda x: simulate(x, GLOBAL))
    for _ in range(2):
        assert compiled(0.0) == pytest.approx(simulate(0.0, twin), rel=1e-12)
    assert GLOBAL.next_key() == twin.next_key() and compiled.compilations == 1
    assert len(list(nl.explain(compiled, 0.0).program.walk())) < 200


def test_each_lane_may_have_its_own():
    def until_small(seed):
        stream, total = random.Stream(seed), 0.0
        while (u := stream.uniform()) > 0.3:
            total += u
        return total + stream.uniform()

    assert nl.jit(nl.vmap(until_small))(np.arange(9)).tolist() == list(map(until_small, range(9)))


def test_streams_pass_into_and_out_of_compiled_code():
    @nl.jit
    def draw(stream):
        child = stream.spawn()
        return child.normal(), child

    for seed in range(4):
        stream, twin = random.Stream(seed), random.Stream(seed)
        (found, child), (wanted, other) = draw(stream), draw.function(twin)
        assert found == wanted
        assert (child.next_key(), stream.next_key()) == (other.next_key(), twin.next_key())
    assert draw.compilations == 1


def test_what_would_repeat_numbers_is_refused():
    stream = random.Stream(3)

    def made_outside(x):
        local = random.Stream(3)
        return nl.vmap(lambda x: x + local.normal())(x)

    for call in (
        nl.jit(made_outside),
        nl.vmap(lambda x: x + stream.normal()),
        nl.vmap(eval("lambda x: x + stream.normal()", {"stream": stream})),
        nl.grid.call(lambda x, out: out.fill(stream.normal()), np.zeros(2), grid=2),
    ):
        with pytest.raises(UnsupportedError, match="Stream is advanced inside"):
            call(np.zeros(2))
    with pytest.raises(UnsupportedError, match="random generator"):
        nl.trace(stream.normal)()
    assert stream.next_key() == random.Stream(3).next_key()
