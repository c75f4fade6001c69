import functools
import itertools

import numpy as np
import pytest
from native.forcing import forced
from seeds import seeds

import numlift as nl
from numlift import random
from tests.random import specified

KEY = random.key(11)

SAMPLERS = [
    (random.bits, {}),
    (random.uniform, {"dtype": np.float32}),
    (random.normal, {}),
    (random.exponential, {"scale": 2}),
    (random.gumbel, {}),
    (random.bernoulli, {"p": 0.3}),
    (random.integers, {"low": 0, "high": 3 << 61}),
    (random.truncated_normal, {"lower": 1, "upper": 3}),
    (random.gamma, {"a": 0.6}),
    (random.loggamma, {"a": 2}),
    (random.beta, {"a": 2, "b": 0.5}),
    (random.poisson, {"lam": 12}),
    (random.categorical, {"logits": [0, 1, 2]}),
    (functools.partial(random.choice, a=[5, 6, 7]), {"p": [1, 2, 3]}),
]


def assembled(block_at, total, block, order):
    counts = [-(-size // step) for size, step in zip(total, block, strict=True)]
    indices = order.permutation(list(np.ndindex(*counts))).tolist()
    result = np.zeros(np.multiply(counts, block), np.asarray(block_at(indices[0])).dtype)
    for index in indices:
        window = tuple(
            slice(i * step, (i + 1) * step) for i, step in zip(index, block, strict=True)
        )
        result[window] = block_at(index)
    return result


@pytest.mark.parametrize(("sampler", "arguments"), SAMPLERS)
@pytest.mark.parametrize("seed", seeds(range(3)))
def test_blocks_of_any_shape_in_any_order_make_the_whole(sampler, arguments, seed):
    rng = np.random.default_rng(seed)
    total, block = rng.integers(1, [[40], [17]], (2, 1 + seed % 3)).tolist()
    block_at = functools.partial(random.sample_block, sampler, KEY, total, block, **arguments)
    found, whole = assembled(block_at, total, block, rng), sampler(KEY, shape=total, **arguments)
    padding = [(0, extra) for extra in np.subtract(found.shape, total)]
    assert found.dtype == whole.dtype and np.array_equal(found, np.pad(whole, padding, "edge"))


@pytest.mark.parametrize("seed", seeds(range(3)))
def test_no_schedule_vector_width_or_thread_count_changes_a_bit(seed):
    shape = np.random.default_rng(seed).integers(9, 70, 2).tolist()

    def sample(key):
        return random.normal(key, shape).T, random.poisson(key, 30 * random.uniform(key, shape))

    with forced(seed):
        found = nl.jit(sample)(KEY)
    assert all(map(np.array_equal, found, sample(KEY)))


def test_threads_change_no_bit_of_a_large_array():
    from numlift.engines.native.runtime import get_threads

    before, found = get_threads(), []
    try:
        for threads in (1, 2, 5):
            nl.set_threads(threads)
            found.append(random.normal(KEY, 300_001))
    finally:
        nl.set_threads(before)
    with nl.use_engine("numpy"):
        wanted = random.normal(KEY, 300_001)
    assert all(np.array_equal(each, wanted) for each in found)


def test_positions_have_64_bits():
    side = 3_000_000_001

    def corner(key, i):
        return random.sample_block(random.normal, key, (side, side), (1, 20), (i, 7))

    wanted = [specified.Key(11).normal((side - 1) * side + 140 + j) for j in range(20)]
    assert corner(KEY, side - 1).tolist() == nl.jit(corner)(KEY, side - 1).tolist() == [wanted]


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_parameters_may_cover_the_block_or_the_whole(engine):
    scale = np.arange(1.0, 36).reshape(5, 7)
    whole = np.pad(random.normal(KEY, loc=scale[0], scale=scale), [(0, 1), (0, 2)], "edge")
    padded = np.pad(scale, [(0, 1), (0, 2)], constant_values=-1)

    def block_at(i, j, scale, own):
        return random.sample_block(
            random.normal, KEY, (5, 7), (2, 3), (i, j), loc=scale[0], scale=own
        )

    compiled = nl.jit(block_at, engine=engine)
    for i, j in itertools.product(range(3), repeat=2):
        window = np.s_[2 * i : 2 * i + 2, 3 * j : 3 * j + 3]
        for run, own in itertools.product((block_at, compiled), (scale, padded[window].copy())):
            assert np.array_equal(run(i, j, scale, own), whole[window])


@pytest.mark.parametrize("block", [(8, 16), (5, 9)])
def test_a_kernel_gets_its_own_block_and_stream(block):
    total = (21, 30)

    def kernel(noise, own):
        noise[...] = random.sample_block(random.normal, KEY, total, block)
        stream = random.Stream(random.fold_in(KEY, nl.grid.program_id(0)))
        stream.next_key()
        own[...] = stream.uniform()

    spec, out = nl.grid.BlockSpec(block, lambda i, j: (i, j)), np.zeros(total)
    grid = [-(-size // step) for size, step in zip(total, block, strict=True)]
    noise, own = nl.grid.call(kernel, (out, out), grid=grid, out_specs=(spec, spec))()
    assert np.array_equal(noise, random.normal(KEY, total))
    stream = random.Stream(random.fold_in(KEY, 1))
    assert own[block[0], 0] == [stream.uniform(), stream.uniform()][1]


@pytest.mark.parametrize(
    ("sampler", "geometry", "arguments", "error", "message"),
    [
        (random.normal, ((4, 4), (2,), (0, 0)), {}, ValueError, "ranks differ"),
        (random.normal, ((4, 4), (2, 2), 0), {}, ValueError, "ranks differ"),
        (random.normal, (4, 2), {}, ValueError, "outside a kernel"),
        (random.normal, (4, 0, 0), {}, ValueError, "cannot cut"),
        (random.normal, ((2**32, 2**32), (1, 1), (0, 0)), {}, ValueError, "cannot cut"),
        (random.normal, (4, 2, 2), {}, IndexError, "outside the array"),
        (random.normal, (4, 2, -1), {}, IndexError, "outside the array"),
        (random.normal, (4, 2, 0.0), {}, TypeError, "block_index"),
        (random.gamma, (4, 2, 0), {"a": [1, 2, 3]}, ValueError, "fits neither"),
        (random.permutation, (4, 2, 0), {"x": 4}, ValueError, "cannot split `permutation`"),
        (random.choice, (4, 2, 0), {"a": 9, "replace": False}, ValueError, "cannot split"),
        (lambda key, shape: np.zeros(shape), (4, 2, 0), {}, ValueError, "cannot split"),
    ],
)
def test_misuse_is_explained(sampler, geometry, arguments, error, message):
    def call():
        return random.sample_block(sampler, KEY, *geometry, **arguments)

    for run in (call, nl.jit(call)):
        with pytest.raises(error, match=message):
            run()
