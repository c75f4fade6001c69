"""The numbers of a key are public for ever: these tests may gain cases, but never change."""

import functools
import hashlib
import math

import mpmath
import numpy as np
import pytest

import numlift as nl
from numlift import random
from numlift.random import formulas, generators
from numlift.random.calling import apply
from tests.random import specified

SEED = 0x0123456789ABCDEF
KEY, SPECIFIED = random.key(SEED), specified.Key(SEED)
COUNT = 151

PARAMETERS = {
    "uniform": [],
    "normal": [],
    "exponential": [],
    "gumbel": [],
    "bernoulli": [[0, 0.3, 1]],
    "integers": [[-3, -(2**63), 5], [4, 2**62, 6]],
    "truncated_normal": [
        [-1, -np.inf, 40, -9, 1e-20, 1e200],
        [2, np.inf, np.inf, -8, 3e-20, np.inf],
    ],
    "gamma": [[0.02, 0.7, 1, 30, 1e15]],
    "loggamma": [[1e-200, 2.5]],
    "beta": [[0.01, 2], [0.5, 300]],
    "poisson": [[0, 0.4, 9.9, 10, 250.5, 3e18]],
}

# Random123's kat_vectors: the counter, the key and the result.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@formulas.Pointwise
def philox_word(*words, number):
    return generators._philox(words[:2], words[2:])[number] & 0xFFFFFFFF


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_philox_gives_the_published_answers(engine):
    counters, keys, answers = (np.array(x, np.uint64).T for x in zip(*KNOWN_ANSWERS, strict=True))
    with nl.use_engine(engine):
        found = [apply(philox_word, *keys, *counters, number=k) for k in range(4)]
        first = random.bits(random.key(0), 2, np.uint64)
    assert np.array_equal(found, answers)
    assert first.tolist() == [0x6627E8D5E169C58D, 0xBC57AC4C9B00DBD8]


def every_sampler(key):
    return {
        name: getattr(random, name)(key, *given, (COUNT, len(given[0]) if given else 1))
        for name, given in PARAMETERS.items()
    }


@functools.cache
def expected(name):
    columns = list(zip(*PARAMETERS[name], strict=True)) or [()]
    element = getattr(SPECIFIED, name)
    return [
        [element(row * len(columns) + k, *column) for k, column in enumerate(columns)]
        for row in range(COUNT)
    ]


def in_lanes(key):
    found = nl.vmap(every_sampler)(np.stack([random.key(1), key]))
    return {name: batch[1] for name, batch in found.items()}


@pytest.mark.parametrize(
    "run",
    [
        every_sampler,
        nl.jit(every_sampler, engine="numpy"),
        nl.jit(in_lanes, fast_math=True, fallback="error"),
    ],
    ids=["at once", "numpy", "native, mapped, with fast_math"],
)
def test_each_sampler_is_as_specified(run):
    for name, found in run(KEY).items():
        assert found.tolist() == expected(name), name


def test_keys_are_as_specified():
    def seeds(keys):
        return [int(high) << 32 | int(low) for high, low in random.key_data(np.ravel(keys))]

    stream, folded = random.Stream(SEED), [0, -1, 2**40, -(2**63)]
    assert seeds(random.split(KEY, (2, 2))) == [SPECIFIED.derived(i, 1) for i in range(4)]
    assert seeds(random.fold_in(KEY, folded)) == [SPECIFIED.derived(i, 2) for i in folded]
    for i in range(3):
        assert seeds(stream.kernel_key()) == [SPECIFIED.derived(i, 4)]
        assert seeds(stream.next_key()) == [SPECIFIED.derived(i, 3)]


def test_dtypes_and_scaling_are_as_specified():
    words = [SPECIFIED.word(i) for i in range(COUNT)]
    u = np.float32([specified.unit(word, 23) for word in words])
    z = np.ravel(expected("normal"))

    def scaled(key, loc, scale):
        return (
            random.bits(key, COUNT, np.uint8),
            random.uniform(key, COUNT, np.float32, loc, scale),
            random.normal(key, COUNT, np.float32, loc=loc, scale=scale),
            random.normal(key, COUNT, loc=loc, scale=scale),
            nl.jvp(lambda s: random.normal(key, COUNT, loc=loc, scale=s), (scale,), (1.0,))[0],
        )

    low, high = np.float32([0.3, 1.7])
    wanted = [[word >> 56 for word in words], low + (high - low) * u, low + high * np.float32(z)]
    for run in (scaled, nl.jit(scaled, fast_math=True)):
        for found, want in zip(run(KEY, 0.3, 1.7), [*wanted, *[0.3 + 1.7 * z] * 2], strict=True):
            assert np.array_equal(found, want)


def test_choices_are_as_specified():
    logits, p, positions = [0.5, -np.inf, 2.0, -1.0], [0.5, 0.0, 3.0, 1.0, 2.0], range(COUNT)
    order = sorted(positions, key=lambda i: SPECIFIED.word(i) // 2)
    wanted = [
        [SPECIFIED.categorical(i, logits) for i in positions],
        [SPECIFIED.categorical(i, logits * 20) for i in positions],
        [SPECIFIED.weighted(i, p) for i in positions],
        [SPECIFIED.integers(i, 0, 5) for i in positions],
        order,
        order[:9],
        sorted(range(5), key=lambda i: -(p[i] / SPECIFIED.exponential(i)))[:3],
    ]

    def choices(key):
        return [
            random.categorical(key, logits, shape=COUNT),
            random.categorical(key, logits * 20, shape=COUNT),
            random.choice(key, 5, COUNT, p=p),
            random.choice(key, 5, COUNT),
            random.permutation(key, COUNT),
            random.choice(key, COUNT, 9, replace=False),
            random.choice(key, 5, 3, replace=False, p=p),
        ]

    for run in (choices, nl.jit(choices)):
        assert [found.tolist() for found in run(KEY)] == wanted


@pytest.mark.parametrize("method", ["random", "halton", "mlhs"])
@pytest.mark.parametrize("distribution", ["uniform", "symmetric_uniform", "normal"])
def test_draws_are_as_specified(method, distribution):
    bases, rows, count = (2, 17, 101), [0, 5, 2**30], 21
    options = {"base": bases} if method == "halton" else {}
    draws = random.Draws(KEY, (2 * count, 3), distribution, method, antithetic=True, **options)
    element = np.vectorize(
        lambda *at: SPECIFIED.draw(*map(int, at), count, bases, distribution, method)
    )
    half = element(*np.ix_(rows, range(count), range(3)))
    wanted = np.concatenate([half, 1 - half if distribution == "uniform" else -half], axis=1)
    assert np.array_equal(draws.row(rows), wanted)
    if distribution == "normal":
        assert np.array_equal(nl.jit(draws.row, fast_math=True)(np.array(rows)), wanted)


def test_the_quantile_is_as_specified_and_accurate():
    u = np.concatenate([np.linspace(0.001, 0.999, 41), 0.5 ** np.arange(8.0, 54), [1 - 2.0**-53]])
    found = apply(formulas.normal_quantile, u)
    assert found.tolist() == list(map(specified.quantile, u))
    with mpmath.workdps(40):
        exact = [float(mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(each) - 1)) for each in u]
    np.testing.assert_allclose(found, exact, rtol=2e-15)


def test_the_specified_functions_are_accurate():
    for x in np.geomspace(1e-300, 1e300, 301):
        assert specified.log(x * 1.37) == pytest.approx(math.log(x * 1.37), rel=5e-16, abs=0)
    for x in np.linspace(-700, 700, 301):
        assert specified.exp(x) == pytest.approx(math.exp(x), rel=5e-16, abs=0)
    for x in [*np.linspace(0, 9, 46), 40, 1e3, 1e9]:
        with mpmath.workdps(40):
            y = float(mpmath.log(mpmath.ncdf(-mpmath.mpf(x))))
        assert specified.tail(x) == pytest.approx(y, rel=1e-15, abs=0)
        assert specified.untail(y) == pytest.approx(x, rel=1e-15, abs=1e-14)


def test_golden_values():
    key = random.key(42)
    assert random.key_data(random.split(key)).tolist() == [
        [4137387575, 686492632],
        [2971764627, 423768766],
    ]
    assert random.uniform(key, 2).tolist() == [0.2506880189843911, 0.639132133599459]
    assert random.normal(key, 2).tolist() == [-1.507067171694836, -0.704159548979462]
    arrays = [*every_sampler(key).values(), random.permutation(key, COUNT)]
    arrays += [random.Draws(key, (30, 2), method=m).array(9) for m in ("random", "halton", "mlhs")]
    digest = hashlib.sha256(repr([array.tolist() for array in arrays]).encode()).hexdigest()
    assert digest == "e187200b70af51f287115028c7dd528c0481b10fd8e445ce11f86a0531aad8a8"
