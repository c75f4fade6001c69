"""Each job of a hand-written backend layer, such as Meridian's, in plain NumPy on every engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
import numlift.numpy as xp

RNG = np.random.default_rng(0)
SPEND = RNG.random((2, 3, 4))  # By region, week and channel.
SPEND[0, 1] = 0
GAPS = np.array([[1.0, np.nan, 4.0, 2.0], [7.0, 3.0, np.nan, np.nan]])
CODES = np.array([3, -1, 3, 0, 3, 0])


@pytest.fixture(params=["native", "numpy", "jax", "torch", "tensorflow"], autouse=True)
def engine(request):
    if request.param not in ("native", "numpy"):
        pytest.importorskip(request.param)
    with nl.use_engine(request.param):
        yield


def divide_or_zero(numerator, divisor):
    return np.where(divisor == 0, 0.0, numerator / divisor)


def array_jobs(spend, gaps, codes):
    draws = np.stack([spend, 2 * spend])
    return {
        "einsum": np.einsum(
            "...gtc,c,g,...gtc->...gt", draws, gaps[0, ::-1] > 1, gaps[:, 0], draws
        ),
        "division": divide_or_zero(1.0, spend),
        "gather": np.take(spend, codes, axis=2),
        "mask": spend[:, spend[0, :, 0] > 0],
        "indices where true": np.argwhere(spend == 0),
        **dict(zip(("unique", "counts"), np.unique(codes, return_counts=True), strict=True)),
        "nanmedian": np.nanmedian(gaps, axis=1),
        **dict(enumerate(np.split(spend, np.cumsum([1, 2, 1])[:-1], axis=-1))),
        "tile": np.tile(codes, (2, 2)),
    }


def test_the_array_jobs():
    found = nl.jit(array_jobs, fallback="error")(SPEND, GAPS, CODES)
    with np.errstate(divide="ignore"):
        expected = array_jobs(SPEND, GAPS, CODES)
    assert found.keys() == expected.keys()
    for job, array in expected.items():
        assert_allclose(found[job], array, rtol=1e-14, err_msg=str(job), strict=True)


def test_a_zero_divisor_has_a_finite_gradient():
    slopes = nl.jit(nl.grad(lambda a, b: divide_or_zero(a, b).sum(), argnums=(0, 1)))
    assert_array_equal(slopes(np.array([3.0, 3.0]), np.array([0.0, 2.0])), [[0, 0.5], [0, -0.75]])


class Media:
    def __init__(self, spend, unit):
        self.spend, self.unit = spend, unit


nl.register_container(
    Media, lambda media: ([media.spend], media.unit), lambda unit, arrays: Media(*arrays, unit)
)


class Model:
    def __init__(self, scale):
        self.scale, self.totals = scale, []

    @nl.jit
    def scaled(self, media):
        nl.callback(self.totals.append, media.spend.sum())
        ranks = nl.callback(sorted, media.spend, result_type=media.spend)
        return Media(self.scale * ranks, media.unit)


def test_a_compiled_method_with_a_container_and_host_callbacks():
    model, media = Model(2.0), Media(np.array([3.0, 1.0]), "EUR")
    for model.scale in (2.0, 5.0):
        result = model.scaled(media)
        assert (type(result), result.unit) == (Media, "EUR")
        assert_array_equal(result.spend, [model.scale, 3 * model.scale])
    assert model.totals == [4, 4]


def test_conversion_to_and_from_numpy():
    for array in (SPEND, CODES, SPEND.astype(np.float32), CODES > 0):
        own = xp.to_engine(array)
        assert own.dtype == xp.engine_dtype(array.dtype)
        assert_array_equal(xp.to_numpy(own), array, strict=True)
        assert_array_equal(xp.to_numpy(xp.asarray(array)), array, strict=True)


def test_a_seeded_stream():
    def draw(stream):
        return stream.uniform(3)

    compiled, ours, plain = nl.jit(draw), nl.random.Stream(7), nl.random.Stream(7)
    found = [compiled(ours) for _ in range(2)]
    with nl.use_engine("numpy"):
        assert_array_equal(found, [draw(plain) for _ in range(2)])
    assert not np.array_equal(*found)
