"""Grid kernels against plain NumPy on the whole arrays."""

import collections
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.core import ArrayType
from numlift.errors import UnsupportedError
from numlift.grid import BlockSpec, call, num_programs, program_id

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (10, 7))
ROWS = BlockSpec((4, 7), lambda i: (i, 0))
TILES = BlockSpec((4, 3), lambda i, j: (i, j))


@pytest.fixture(params=["native", "numpy"])
def engine(request):
    with nl.use_engine(request.param):
        yield


def add_product(a, b, out):
    if program_id(2) == 0:
        out[...] = 0
    out += np.exp(a) @ np.log(b)


def product(a, b, size=4):
    (m, k), n, block = a.shape, b.shape[1], (size, size)
    return call(
        add_product,
        ArrayType((m, n), a.dtype),
        grid=(-(-m // size), -(-n // size), -(-k // size)),
        in_specs=[
            BlockSpec(block, lambda i, j, k: (i, k)),
            BlockSpec(block, lambda i, j, k: (k, j)),
        ],
        out_specs=BlockSpec(block, lambda i, j, k: (i, j)),
    )(a, b)


def double(x, out):
    out[...] = 2 * x


def test_a_product_that_is_ragged_on_every_axis(engine):
    assert_allclose(product(X, X.T), np.exp(X) @ np.log(X.T))


def test_large_blocks_on_several_threads():
    a = RNG.uniform(1, 2, (1000, 128))
    assert_allclose(product(a, a[:100].T, 128), np.exp(a) @ np.log(a[:100].T))


def test_padding_leaves_no_nan_in_gradients(engine):
    a, b = nl.jit(nl.grad(lambda a, b: product(a, b).sum(), (0, 1)))(X, X.T)
    assert_allclose(a, np.exp(X) * np.log(X.T).sum(1))
    assert_allclose(b, np.exp(X).sum(0)[:, None] / X.T)


def test_transforms_compose():
    stack = np.stack([X, 2 * X])
    expected = np.exp(stack) @ np.log(X.T)
    assert_allclose(nl.jit(nl.vmap(product, (0, None)))(stack, X.T), expected)
    assert_allclose(nl.jvp(lambda a: product(a, X.T), (X,), (np.ones_like(X),))[1], expected[0])


def softmax(x):
    weights = np.exp(x - x.max(axis=0))
    return (weights / weights.sum(axis=0)).max(axis=0)


def halvings(x):
    count = 0
    while np.any(np.log(x) < 3):
        x, count = x * 2, count + 1
    return np.full(7, count)


ALONG_ROWS = {
    "sum": lambda x: np.exp(x).sum(axis=0),
    "max": lambda x: (-x).max(axis=0),
    "product": lambda x: x.prod(axis=0),
    "argmin": lambda x: x.argmin(axis=0),
    "softmax": lambda x: softmax(-x),
    "differences": lambda x: np.diff(x, axis=0).sum(axis=0),
    "strided": lambda x: np.cos(x[1::2]).sum(axis=0),
    "running": lambda x: np.cumsum(x, axis=0).sum(axis=0),
    "transposed": lambda x: np.einsum("ij,ik->j", 1 / x, 1 / x),
    "sorted across": lambda x: np.sort(x, axis=1).min(axis=0),
    "looked up": lambda x: np.arange(5.0)[(x * 6).astype(int) // 3 + 9 * (x == 0)].sum(axis=0),
    "counted": lambda x: np.bincount(x[:, 0].astype(int), minlength=7)[:7],
    "loop": halvings,
}


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_an_edge_block_reduces_as_its_slice_does(name):
    def kernel(x, out):
        out[...] = ALONG_ROWS[name](x)

    spec = BlockSpec((None, 7), lambda i: (i, 0))
    with nl.use_engine("numpy"):
        found = call(kernel, X[:3], grid=3, in_specs=[ROWS], out_specs=spec)(X)
    assert_allclose(found, [ALONG_ROWS[name](X[i : i + 4]) for i in (0, 4, 8)])


def test_padding_is_not_accumulated(engine):
    def kernel(x, total, least):
        total += np.exp(x)
        if program_id(0) == 0:
            least[...] = np.inf
        least[...] = np.minimum(least, x)

    total, least = call(kernel, (X[:4], X[:4]), grid=3, in_specs=[ROWS])(X)
    assert_allclose(total.sum(axis=0), np.exp(X).sum(axis=0))
    assert_array_equal(least.min(axis=0), X.min(axis=0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean(axis=0),
        lambda x: x.std(axis=0, ddof=1),
        lambda x: np.sort(x, axis=0),
        lambda x: x[::-1],
        lambda x: x.ravel().max(),
        lambda x: x[x >= 0].min(),
    ],
)
def test_what_cannot_skip_padding_is_refused(function):
    def kernel(x, out):
        out[...] = function(x)

    with pytest.raises(UnsupportedError, match=r"(?s)padding.*test_grid\.py"):
        call(kernel, X, grid=3, in_specs=[ROWS], out_specs=ROWS)(X)


def test_a_kernel_may_mask_for_itself(engine):
    def kernel(x, ordered, means):
        real = (program_id(0) * 4 + np.arange(4) < len(X))[:, None]
        ordered[...] = np.sort(np.where(real, x, np.inf), axis=0)
        means[program_id(0)] = x.mean(axis=0, where=real)

    ordered, means = call(kernel, [X, X[:3]], grid=3, in_specs=ROWS, out_specs=[ROWS, None])(X)
    parts = np.split(X, [4, 8])
    assert_array_equal(ordered, np.concatenate([np.sort(part, axis=0) for part in parts]))
    assert_allclose(means, [part.mean(axis=0) for part in parts])


def test_points_are_visited_in_order_and_the_rest_is_zero(engine):
    def kernel(out):
        out[...] = out * 10 + program_id(0) * num_programs(1) + program_id(1)

    spec = BlockSpec((None,), lambda i, j: (i + j) % 3)
    found = call(kernel, ArrayType((5,), np.int32), grid=(2, 3), out_specs=spec)()
    assert found.dtype == np.int32
    assert_array_equal(found, [5, 13, 24, 0, 0])


def test_an_empty_grid_gives_zeros_and_one_without_axes_runs_once():
    assert_array_equal(call(double, X, grid=(0, 3))(X), 0 * X)
    assert_array_equal(call(double, X, grid=())(X), 2 * X)
    assert call(double, X[:0], grid=0, in_specs=ROWS, out_specs=ROWS)(X[:0]).shape == (0, 7)


def test_loops_and_closed_over_tracers(engine):
    def loss(scale, order, x):
        def kernel(x, out):
            for column in range(100):
                out[column % 7] += scale * x[column % 7] ** 2

        picked, row = (BlockSpec((None, 7), f) for f in (lambda i: (order[i], 0), lambda i: (i, 0)))
        return call(kernel, x[:3], grid=3, in_specs=[picked], out_specs=row)(x).sum()

    order, repeats = np.array([9, 2, 2]), np.bincount(np.arange(100) % 7)
    assert_allclose(nl.jit(nl.grad(loss))(0.5, order, X), (X[order] ** 2 * repeats).sum())


def test_nested_arguments_scalars_and_changed_closures():
    Like, shift = collections.namedtuple("Like", "shape dtype"), np.zeros(3)

    def kernel(pair, scale, out):
        out[...] = (pair["a"] - pair["b"]) * scale[...] + shift

    run = call(kernel, Like(X.shape, "f4"), grid=(3, 3), in_specs=[TILES, None], out_specs=TILES)
    for _ in range(2):
        shift += 1
        assert_allclose(run({"a": 2 * X, "b": X}, 3.0), 3 * X + shift[0], rtol=1e-6)


def test_other_shapes_under_one_jit():
    jitted = nl.jit(product)
    with nl.use_engine("numpy"):
        for rows in (10, 9, 3):
            assert_allclose(jitted(X[:rows], X.T), np.exp(X[:rows]) @ np.log(X.T))


def test_it_pickles_after_use():
    run = call(double, X, grid=())
    assert_array_equal(run(X), pickle.loads(pickle.dumps(run))(X))


@pytest.mark.parametrize(
    ("index_map", "block"), [(lambda i: (i + 1, 0), 3), (lambda i: (i - 1, 0), -1)]
)
def test_an_index_map_must_stay_inside(engine, index_map, block):
    run = call(double, X, grid=3, in_specs=[BlockSpec((4, 7), index_map)], out_specs=ROWS)
    with pytest.raises(IndexError, match=rf"args\[0\] gives block {block} along axis 0"):
        run(X)


def overwrite(x, out):
    if program_id(0) == 1:
        x[0] += 1


def rebind(x, out):
    out = 2 * x  # noqa: F841


@pytest.mark.parametrize(
    ("kernel", "options", "error", "words"),
    [
        (overwrite, {}, ValueError, r"(?s)input args\[0\].*x\[0\] \+= 1"),
        (rebind, {}, ValueError, "writes to no output"),
        (lambda x, out: x, {}, TypeError, "returned a value"),
        (lambda x, out: program_id(1), {}, ValueError, "no axis 1"),
        (double, {"grid": -1}, ValueError, "grid cannot be"),
        (double, {"grid": 2.5}, TypeError, "grid cannot be"),
        (double, {"out_type": (10, 7)}, TypeError, "out_type cannot be"),
        (double, {"in_specs": [ROWS, ROWS]}, ValueError, "do not match"),
        (double, {"in_specs": [4]}, TypeError, "Give a BlockSpec"),
        (double, {"in_specs": [BlockSpec((4,))]}, ValueError, "for each of its axes"),
        (double, {"out_specs": BlockSpec((4, 7), lambda i: i)}, ValueError, "one integer"),
        (double, {"out_specs": BlockSpec((4, 7), lambda i: (i / 2, 0))}, ValueError, "one integer"),
    ],
)
def test_misuse_is_explained(kernel, options, error, words):
    with pytest.raises(error, match=words):
        call(kernel, **{"out_type": X, "grid": 3, **options})(X)


def test_misuse_outside_a_call_is_explained():
    with pytest.raises(RuntimeError, match="outside a kernel"):
        program_id(0)
    with pytest.raises(ValueError, match="block_shape cannot be"):
        BlockSpec((0, 4))


def test_errstate_covers_an_edge_block_and_not_its_padding():
    def kernel(x, out):
        out[...] = np.log(x[...]) / np.sum(x[...], axis=1, keepdims=True)

    run = call(kernel, X, grid=(3, 3), in_specs=[TILES], out_specs=TILES)
    with np.errstate(all="raise"):
        assert np.isfinite(run(np.ones_like(X))).all()
        with pytest.raises(FloatingPointError, match="overflow encountered in reduce"):
            run(np.full_like(X, np.finfo(X.dtype).max))
