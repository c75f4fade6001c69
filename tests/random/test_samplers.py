"""Seeded, so a test that passes once passes for ever. The thresholds suit a p-value of 1e-4."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import numlift as nl
from numlift import random
from numlift.random import calling

KEY, COUNT, RARE = random.key(2024), 200_000, 1e-4


def assert_uniform(u):
    """In the bulk, and in both tails."""
    edges = np.array([1e-4, 1e-3, 0.01, *np.arange(1, 20) / 20, 0.99, 0.999, 0.9999])
    counts = np.bincount(np.searchsorted(edges, u), minlength=len(edges) + 1)
    assert stats.chisquare(counts, np.diff([0, *edges, 1]) * len(u)).pvalue > RARE


def assert_frequencies(found, probabilities):
    counts, wanted = np.bincount(found, minlength=len(probabilities)), np.array(probabilities)
    assert not counts[wanted == 0].any()
    assert stats.chisquare(counts[wanted > 0], wanted[wanted > 0] * len(found)).pvalue > RARE


CONTINUOUS = [
    ("uniform", {"minval": -2, "maxval": 5}, stats.uniform(-2, 7).cdf),
    ("normal", {"loc": 1, "scale": 3}, stats.norm(1, 3).cdf),
    ("exponential", {"scale": 2}, stats.expon(0, 2).cdf),
    ("gumbel", {"loc": -1}, stats.gumbel_r(-1).cdf),
    *(
        ("truncated_normal", {"lower": a, "upper": b}, stats.truncnorm(a, b).cdf)
        for a, b in [(-1, 2), (-np.inf, np.inf), (0, np.inf), (-np.inf, -6)]
    ),
    *(("gamma", {"a": a, "scale": 2}, stats.gamma(a, 0, 2).cdf) for a in (0.2, 1, 3.5, 500)),
    ("loggamma", {"a": 0.05}, stats.loggamma(0.05).cdf),
    *(("beta", {"a": a, "b": b}, stats.beta(a, b).cdf) for a, b in [(0.3, 0.9), (40, 2)]),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "parameters", "cdf"), CONTINUOUS)
def test_continuous_distributions(name, parameters, cdf, dtype):
    count = COUNT // 2 if name == "truncated_normal" else COUNT
    x = getattr(random, name)(KEY, shape=count, dtype=dtype, **parameters)
    assert x.dtype == dtype
    assert_uniform(cdf(x.astype(float)))


def test_far_tails_and_pairs_of_normals():
    @nl.jit
    def beyond(key):
        size = abs(random.normal(key, 30_000_000))
        return (size > 4).sum(), (size > 5).sum()

    for limit, count in zip((4, 5), beyond(KEY), strict=True):
        assert stats.binomtest(count, 30_000_000, 2 * stats.norm.sf(limit)).pvalue > RARE
    for sampler, cdf in ((random.normal, special.ndtr), (random.uniform, np.asarray)):
        cells = (cdf(sampler(KEY, (COUNT, 2))) * 12).astype(int) @ [12, 1]
        assert_frequencies(cells, [1 / 144] * 144)


def test_extreme_parameters():
    for a, b in [(40, np.inf), (1e4, 1e4 + 1e-4)]:
        x = random.truncated_normal(KEY, a, b, COUNT)
        share = [-np.expm1(special.log_ndtr(-end) - special.log_ndtr(-a)) for end in (x, b)]
        assert_uniform(share[0] / share[1])
    assert_uniform(random.truncated_normal(KEY, -1e-30, 0, COUNT) * -1e30)
    assert (random.truncated_normal(KEY, [1e300, 2], [np.inf, 2]) == [1e300, 2]).all()
    assert_uniform(np.exp(random.loggamma(KEY, 1e-12, COUNT) * 1e-12))
    assert_uniform(special.ndtr((random.gamma(KEY, 1e20, COUNT) - 1e20) / 1e10))
    ends = random.beta(KEY, 1e-9, 3e-9, COUNT)
    assert_frequencies(np.rint(ends).astype(int), [0.75, 0.25])
    np.testing.assert_equal(random.gamma(KEY, [0, np.inf, np.nan]), [0, np.inf, np.nan])
    assert np.isnan(random.truncated_normal(KEY, [np.nan, 0], [1, np.nan])).all()
    assert np.isnan(random.beta(KEY, np.nan, 1))
    assert (random.uniform(KEY, 1000, np.float32, 1, 1 + 2.0**-22) < 1 + 2.0**-22).all()


def test_a_nan_that_a_formula_discards_is_not_reported():
    with nl.watch_nans() as report:
        nl.jit(random.truncated_normal)(KEY, -np.inf, np.inf)
    assert report.first_nan is None


@pytest.mark.parametrize("lam", [0.01, 3, 9.99, 10, 17.3, 1000, 1e9])
def test_poisson(lam):
    k = random.poisson(KEY, lam, COUNT)
    values, positions = np.unique(k, return_inverse=True)
    below, upto = (stats.poisson.cdf(values - gap, lam)[positions] for gap in (1, 0))
    assert_uniform(np.random.default_rng(0).uniform(below, upto))


def test_a_huge_poisson_rate_has_random_last_bits():
    k = random.poisson(KEY, 2.0**62, COUNT)
    assert_uniform(special.ndtr((k - 2**62) / 2.0**31))
    assert_frequencies(k % 16, [1 / 16] * 16)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 3, np.int8),
        (0, 3 << 62, np.uint64),  # A product without rejection would favour one residue.
        (-(2**63), 2**63, np.int64),
        (0, 2**64, np.uint64),
        (2**64 - 6, 2**64, np.uint64),
    ],
)
def test_integers_are_unbiased(low, high, dtype):
    found = random.integers(KEY, low, high, COUNT, dtype)
    assert found.dtype == dtype and low <= found.min() and found.max() < high
    offsets = found.astype(np.uint64) - np.uint64(low % 2**64)
    assert_frequencies((offsets % 3).astype(int), [1 / 3] * 3)
    assert_frequencies((offsets // ((high - low) // 2)).astype(int), [1 / 2] * 2)
    compiled = nl.jit(lambda key: random.integers(key, low, high, 50, dtype), engine="numpy")
    assert np.array_equal(compiled(KEY), found[:50])
    assert np.array_equal(random.integers(KEY, low, high - 1, 50, dtype, endpoint=True), found[:50])


def test_bits_flags_and_choices():
    bits = np.unpackbits(random.bits(KEY, (COUNT, 1), np.uint64).view(np.uint8), axis=1)
    assert abs(bits.mean(axis=0) - 0.5).max() < 2.5 / np.sqrt(COUNT)
    assert_frequencies(random.bernoulli(KEY, 0.001, COUNT), [0.999, 0.001])
    p = np.array([0.5, 0, 0.499, 0.001, 0])
    with np.errstate(divide="ignore"):
        logits = np.log([p, p[::-1]]).T + 1000
    rows = random.categorical(KEY, logits, 0, (COUNT, 2))
    assert_frequencies(rows[:, 0], p)
    assert_frequencies(rows[:, 1], p[::-1])
    assert_frequencies(random.choice(KEY, 5, COUNT, p=7 * p), p)
    assert_frequencies(random.choice(KEY, [2, 0, 0], COUNT), [2 / 3, 0, 1 / 3])


def test_weights_may_be_as_small_as_floats_go():
    def chosen(key, p):
        return random.choice(key, 3, 100, p=p), random.choice(key, 3, 2, False, p)

    p = np.array([0.0, 1.0, 2.0])
    for run in (chosen, nl.jit(chosen)):
        for found, expected in zip(run(KEY, p * 5e-324), chosen(KEY, p), strict=True):
            assert np.array_equal(found, expected)
    for key in random.split(KEY, 30):
        assert random.choice(key, 3, 2, False, [0, 5e-324, 1]).tolist() == [2, 1]


def test_orders():
    @nl.jit
    @nl.vmap
    def orders(key):
        return random.permutation(key, 4), random.choice(key, 3, 2, False, [0.6, 0.3, 0.1])

    shuffled, pairs = orders(random.split(KEY, 20_000))
    found, codes = np.unique(shuffled, axis=0, return_inverse=True)
    assert found.tolist() == list(map(list, itertools.permutations(range(4))))
    assert_frequencies(codes.ravel(), [1 / 24] * 24)
    p = np.array([0.6, 0.3, 0.1])
    assert_frequencies(pairs @ [3, 1], (np.outer(p / (1 - p), p) * (1 - np.eye(3))).ravel())


def test_choices_along_an_axis():
    table, order = np.arange(12.0).reshape(3, 4), random.permutation(KEY, 4)

    def along(key, x):
        return random.permutation(key, x, -1), random.choice(key, x, (1, 2), False, axis=1)

    for run in (along, nl.jit(along)):
        shuffled, chosen = run(KEY, table)
        assert np.array_equal(shuffled, table[:, order])
        assert np.array_equal(chosen, table[:, None, order[:2]])
    assert random.permutation(KEY, list("abcd")).tolist() == ["abcd"[i] for i in order]
    assert random.choice(KEY, ["only"]) == "only"


def test_shapes():
    def shapes(key, x):
        return (
            random.normal(key),
            random.normal(key, (2, 0)),
            random.uniform(key, x.shape, maxval=x),
            random.bernoulli(key, x[:, None] * x / 4),
            random.permutation(key, x),
            random.categorical(key, x),
            random.choice(key, x, 2, False, x),
            random.choice(key, 0, 0),
            random.key_data(random.split(key, len(x))),
        )

    compiled = nl.jit(shapes, fallback="error")
    for size in (20, 31, 57):
        x = np.linspace(1, 2, size)
        for found, wanted in zip(compiled(KEY, x), shapes(KEY, x), strict=True):
            assert type(found) is type(wanted) and np.array_equal(found, wanted)
    assert compiled.compilations == 2


def test_one_kernel_serves_every_shape():
    random.normal(KEY, 1)
    before = calling._kernel.cache_info().misses
    whole = random.normal(KEY, 200)
    assert all(np.array_equal(random.normal(KEY, n), whole[:n]) for n in range(200))
    assert calling._kernel.cache_info().misses == before


def test_rejection_samplers_fuse():
    def mean(key):
        return np.mean(random.poisson(key, random.gamma(key, 2.0, 10**9)))

    assert "Scratch memory\n  none" in str(nl.explain(mean, KEY))


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda x: random.uniform(KEY, minval=x), 0.5, 2.0),
        (lambda x: random.uniform(KEY, maxval=x), 0.5, np.inf),
        (lambda x: random.normal(KEY, scale=x), 0.0, -1.0),
        (lambda x: random.truncated_normal(KEY, x, 1), 0.0, 2.0),
        (lambda x: random.gamma(KEY, x), 1.0, -9.0),
        (lambda x: random.beta(KEY, 1, x), 1.0, 0.0),
        (lambda x: random.bernoulli(KEY, x), 1.0, np.nan),
        (lambda x: random.poisson(KEY, x), 0.0, 1e19),
        (lambda x: random.poisson(KEY, x, dtype=np.uint8), 50.0, 250.0),
        (lambda x: random.integers(KEY, 3, x), 4, 3),
        (lambda x: random.integers(KEY, 0, x, dtype=np.uint8), 256, 257),
        (lambda x: random.categorical(KEY, [x, -np.inf]), 0.0, -np.inf),
        (lambda x: random.choice(KEY, 2, p=[x, 1]), 0.0, -0.5),
        (lambda x: random.choice(KEY, 2, 2, False, [x, 1]), 0.5, 0.0),
    ],
)
def test_a_bad_parameter_raises_at_each_call(call, good, bad):
    compiled = nl.jit(call, engine="numpy")
    assert np.array_equal(compiled(good), call(good))
    for run in (call, compiled):
        with pytest.raises(ValueError, match=r"^[a-z_]+: "):
            run(bad)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(KEY, -1), ValueError, "negative dimensions"),
        (lambda: random.normal(KEY, 2.5), TypeError, "integer"),
        (lambda: random.normal(KEY, 2, int), TypeError, "float32 or float64"),
        (lambda: random.uniform(KEY, 2, np.float16), TypeError, "float32 or float64"),
        (lambda: random.bits(KEY, 2, np.int32), TypeError, "unsigned"),
        (lambda: random.gamma(KEY, [1, 2], 3), ValueError, r"a has the shape \(2,\)"),
        (lambda: random.gamma(KEY, 1j), TypeError, "real numbers"),
        (lambda: random.gamma(KEY, None), TypeError, "real numbers"),
        (lambda: random.integers(KEY, 0, 2.0), TypeError, "integers"),
        (lambda: random.permutation(KEY, 2.0), TypeError, "integers"),
        (lambda: random.choice(KEY, 3, p=[1, 1]), ValueError, "as long as a"),
        (lambda: random.choice(KEY, 3, 4, replace=False), ValueError, "too few"),
        (lambda: random.choice(KEY, 0), ValueError, "empty"),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    for run in (call, nl.jit(call)):
        with pytest.raises(error, match=message):
            run()


def slopes(sample, x):
    return nl.jvp(sample, (x,), (np.ones_like(x),))


def test_smooth_samplers_match_finite_differences():
    def total(x):
        return np.sum(
            random.uniform(KEY, 9, minval=x[0], maxval=x[1]) ** 2
            + random.normal(KEY, 9, loc=x[0], scale=x[1]) * random.exponential(KEY, scale=x[1])
            + random.gumbel(KEY, 9, loc=x[1], scale=x[1])
            + random.gamma(KEY, 2, 9, scale=x[1])
            + random.truncated_normal(KEY, x[0], x[1], 9)
            + random.truncated_normal(KEY, 9 * x[1], np.inf, 9)
            + random.permutation(KEY, x)[0] * random.categorical(KEY, x) * random.poisson(KEY, x[1])
        )

    nl.check_grads(total, (np.array([-0.4, 1.3]),), order=2)


def test_gamma_has_the_derivatives_of_its_quantile():
    a = np.repeat([1e-7, 0.01, 0.5, 1.0, 7.0, 3000.0], 3)

    @nl.jit
    def derivatives(a):
        first, second = slopes(lambda a: slopes(lambda a: random.loggamma(KEY, a), a), a)
        return *first, second[1], *slopes(lambda a: random.gamma(KEY, a), a)

    def log_cdf(a, y):
        return mpmath.log(mpmath.gammainc(a, 0, mpmath.exp(y), regularized=True))

    log_x, slope, curve, x, by_a = derivatives(a)
    np.testing.assert_allclose(by_a, x * slope, rtol=1e-10)
    with mpmath.workdps(25):
        for k, at in enumerate(zip(a, log_x, strict=True)):
            orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
            f_a, f_y, f_aa, f_ay, f_yy = (mpmath.diff(log_cdf, at, order) for order in orders)
            first = -f_a / f_y
            second = -(f_aa + 2 * f_ay * first + f_yy * first**2) / f_y
            assert slope[k] == pytest.approx(float(first), rel=1e-9)
            assert curve[k] == pytest.approx(float(second), rel=1e-6)


def test_the_gradient_of_a_beta_is_unbiased():
    gradient = nl.jit(nl.grad(lambda x: random.beta(KEY, x[0], x[1], 50_000, np.float32).mean()))
    for a, b in [(2.0, 3.0), (0.05, 0.1)]:
        np.testing.assert_allclose(gradient(np.array([a, b])) * (a + b) ** 2, [b, -a], rtol=0.05)
