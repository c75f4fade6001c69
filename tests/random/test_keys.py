import pickle

import numpy as np
import pytest

import numlift as nl
from numlift import random
from numlift.errors import UnsupportedError
from tests.random import specified

KEY = random.key(5)


def words(keys):
    return random.key_data(keys).tolist()


def test_seeds():
    assert words(random.key(2**64 - 2)) == [2**32 - 1, 2**32 - 2]
    for seed in (7 << 32 | 9, np.uint64(7 << 32 | 9), (7, 9), np.array([7, 9], np.int8)):
        assert words(random.key(seed)) == words(nl.jit(random.key)(seed)) == [7, 9]
    assert words(random.key([[1, 2], [3, 4]])) == [[1, 2], [3, 4]]
    assert words(nl.vmap(random.key)(np.arange(2))) == [[0, 0], [0, 1]]
    assert random.key(KEY) == KEY == pickle.loads(pickle.dumps(KEY))
    assert random.is_key(KEY) and not random.is_key(random.key_data(KEY)) and not random.is_key(1)


def test_entropy_and_generators_give_a_new_key_at_each_call():
    ours, theirs = np.random.default_rng(3), np.random.default_rng(3)
    compiled = nl.jit(lambda: (random.key(None), random.key(ours)))
    (fresh, first), (other, second) = compiled(), compiled()
    assert fresh != other and random.key(None) != random.key(None)
    assert [first, second] == [random.key(theirs), random.key(theirs)]


def test_jax_keys():
    jax = pytest.importorskip("jax")
    assert random.key(jax.random.key(5)) == random.key(jax.random.PRNGKey(5)) == KEY
    batch = jax.random.split(jax.random.key(1), 3)
    assert words(random.key(batch)) == jax.random.key_data(batch).tolist()
    assert random.key(jax.random.key(1, impl="rbg")) != random.key(jax.random.key(2, impl="rbg"))
    compiled = nl.jit(lambda: random.key(theirs), engine="numpy")
    for theirs in batch:
        assert compiled() == random.key(theirs)


@pytest.mark.parametrize(
    ("seed", "error"),
    [
        *((seed, TypeError) for seed in (1.0, "1", True, b"1", (1, 2.0), {1}, 1j, object())),
        *((seed, ValueError) for seed in (-1, 2**64, np.int8(-1), (1, 2, 3), (-1, 0), (2**32, 0))),
    ],
)
def test_a_bad_seed_is_explained(seed, error):
    with pytest.raises(error, match="seed"):
        random.key(seed)


def test_a_traced_seed_is_checked_at_each_call():
    compiled = nl.jit(random.key)
    assert compiled(5) == KEY
    with pytest.raises(ValueError, match="seed cannot be negative"):
        compiled(-5)


def test_repeated_calls_keep_scalars_and_arrays_apart():
    def step(key):
        return random.fold_in(key, 1), np.asarray(key).copy(), isinstance(key, np.ndarray)

    compiled = nl.jit(step)
    for key in [KEY, random.key(6), np.array(KEY), np.array(KEY), random.key(7), random.key(8)]:
        found, wanted = compiled(key), step(key)
        assert found == wanted and list(map(type, found[:2])) == [np.void, np.ndarray]


def test_keys_are_opaque():
    with pytest.raises(TypeError):
        nl.jit(lambda key: key + 1)(KEY)
    for other in (0, random.key_data(KEY), None):
        with pytest.raises(TypeError, match=r"normal takes a key[\s\S]*nl.random.key"):
            random.normal(other, 3)
    with pytest.raises(ValueError, match=r"one key[\s\S]*vmap"):
        random.normal(random.split(KEY), 2)
    with pytest.raises(TypeError, match="folded into a key"):
        random.fold_in(KEY, 0.5)
    with pytest.raises(ValueError, match="two words"):
        random.wrap_key_data([1, 2, 3])


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_keys_pass_through_loops_branches_and_derivatives(engine):
    def walk(x, key):
        for step in range(70):
            key, own = random.split(key)
            if random.bernoulli(own):
                key = random.wrap_key_data(random.key_data(random.fold_in(key, step)))
            x = x + x * random.uniform(key) / 64
        return x, key

    keys = random.split(KEY, 2)
    slopes, last = nl.jit(nl.vmap(nl.grad(walk, has_aux=True)), engine=engine)(np.ones(2), keys)
    for index, key in enumerate(keys):
        assert (slopes[index], last[index]) == (pytest.approx(walk(1.0, key)[0]), walk(1.0, key)[1])


def test_a_long_loop_on_a_constant_key_stays_a_loop():
    def total():
        x = 0.0
        for i in range(5000):
            x += random.normal(random.fold_in(KEY, i))
        return x

    assert len(list(nl.trace(total)().walk())) < 20


def test_derived_keys_are_distinct_and_independent():
    count = 20_000
    families = [random.split(KEY, count), random.fold_in(KEY, np.arange(count))]
    families += [random.fold_in(families[0], 0), random.key(np.c_[np.zeros(count, int), :count])]
    seeds = random.key_data(np.concatenate(families)).view(np.uint64)
    assert np.unique([*seeds.ravel(), *random.bits(KEY, count, np.uint64)]).size == 5 * count
    firsts = nl.jit(nl.vmap(lambda key: random.normal(key, 2)))
    columns = np.column_stack([*map(firsts, families), random.normal(KEY, count)])
    columns = np.hstack([columns[1:], columns[:-1]])  # Neighbouring keys too.
    for values in (columns, abs(columns)):
        correlations = np.corrcoef(values.T) - np.eye(values.shape[1])
        assert abs(correlations).max() < 4.5 / np.sqrt(count)


def philox_again(key, counter):
    (k0, k1), (c0, c1, c2, c3) = key, counter
    for _ in range(10):
        p, q = np.uint64(c0) * 0xD2511F53, np.uint64(c2) * 0xCD9E8D57
        c0, c2 = np.uint32(q >> 32) ^ c1 ^ k0, np.uint32(p >> 32) ^ c3 ^ k1
        c1, c3 = q.astype(np.uint32), p.astype(np.uint32)
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0, c1, c2, c3


def test_another_generator():
    random.register_generator("again", philox_again)
    random.register_generator("crossed", lambda key, counter: philox_again(key[::-1], counter))
    again, crossed = (random.key((0, 5), generator=name) for name in ("again", "crossed"))
    assert again.dtype != KEY.dtype and random.split(again).dtype == again.dtype

    def sample(key):
        return random.gamma(random.split(key)[1], 0.5, 40)

    for run in (sample, nl.jit(sample, engine="numpy"), nl.jit(sample)):
        assert np.array_equal(run(again), sample(KEY))
    assert random.normal(crossed) == specified.Key(5 << 32).normal(0)


@pytest.mark.parametrize(
    ("name", "block", "error", "message"),
    [
        ("philox", philox_again, ValueError, "exists already"),
        ("short", lambda key, counter: key, TypeError, "four uint32"),
        ("sorted", lambda key, counter: np.sort(np.array(counter)), UnsupportedError, "scalars"),
    ],
)
def test_a_bad_generator_is_refused(name, block, error, message):
    with pytest.raises(error, match=message):
        random.register_generator(name, block)
    with pytest.raises(ValueError, match="no bit generator 'short'"):
        random.key(1, generator="short")
