"""``numlift.numpy`` against NumPy running the same code."""

import copy
import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.expressions import CAPTURED, CASES, EVERYTHING, PLAIN

import numlift as nl
import numlift.numpy as xp
from numlift.api.eager import calls
from numlift.capture.plain import leaves

FRAMEWORKS = {"jax": "Array", "torch": "Tensor", "tensorflow": "Tensor"}
MATRIX = np.arange(6.0).reshape(2, 3) / 7


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    module = pytest.importorskip(request.param)
    with nl.use_engine(request.param):
        yield module


@pytest.fixture
def left_to_numpy(monkeypatch):
    """The functions that were given an engine's array, and did not run on the engine."""
    functions, through_numpy = [], calls.through_numpy

    def noting(backend, function, args, kwargs):
        if any(isinstance(x, calls.View) for x in leaves((args, kwargs))):
            functions.append(function)
        return through_numpy(backend, function, args, kwargs)

    monkeypatch.setattr(calls, "through_numpy", noting)
    return functions


def outcome(function, *args):
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except Exception as error:
        return error


def assert_same(found, expected):
    if type(expected) is np.ndarray:
        assert isinstance(found, xp.ndarray)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    else:
        assert type(found) is type(expected), found
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, Exception):
        assert str(found) == str(expected)
    elif np.asarray(expected).dtype.kind in "fc":
        tolerance = 2000 * np.finfo(np.asarray(expected).dtype).eps
        assert_allclose(np.asarray(found), expected, tolerance, tolerance)
    else:
        assert_array_equal(np.asarray(found), expected, strict=True)


def test_every_name_is_there():
    for name in ("", ".linalg", ".fft", ".random", ".lib.stride_tricks", ".polynomial.legendre"):
        theirs, ours = (importlib.import_module(p + name) for p in ("numpy", "numlift.numpy"))
        assert set(dir(theirs)) <= set(dir(ours))
        assert all(hasattr(ours, each) for each in dir(theirs) if each != "f2py")
    assert set(xp.__all__) - set(np.__all__) == {
        "as_dtype",
        "engine_dtype",
        "to_engine",
        "to_numpy",
    }
    assert (xp.pi, xp.float32, xp.newaxis, xp.add.identity) == (np.pi, np.float32, None, 0)
    assert xp.linalg.LinAlgError is np.linalg.LinAlgError
    assert pickle.loads(pickle.dumps(xp.linalg.solve)) is xp.linalg.solve
    assert type(xp.emath.sqrt([-1.0, 4])) is np.ndarray
    with pytest.raises(AttributeError, match="float_"):
        xp.float_  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("numlift.numpy.missing")


SAMPLE = [case for case in CASES + CAPTURED if "special." not in case.text]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_sample_of_functions(framework):
    first = list(FRAMEWORKS).index(framework.__name__)
    for case in SAMPLE if EVERYTHING else SAMPLE[37 * first :: 290]:
        arguments = copy.deepcopy(case.arguments)
        theirs = [xp.asarray(x) if type(x) is np.ndarray else x for x in arguments]
        expected = outcome(case.function(PLAIN), *arguments)
        assert_same(outcome(case.function(PLAIN | {"np": xp}), *theirs), expected)


def operators_and_writes(xp):
    a, k = xp.array(MATRIX), xp.array([7, -7, 2])
    row, flipped, before = a[1], a.T[::-1], a.copy()
    for i in range(3):
        a[0, i] = 0.1 * i + 1e-12
    row += k
    a.flat[::4] *= 2
    xp.add.at(flipped, ([0, 0], 1), 1.0)
    return a, row, flipped, before, 1 + a, k / 2, k // 0, a[a > 1], a.std(), MATRIX * a


def test_operators_views_and_writes_run_on_the_engine(framework, left_to_numpy):
    found = outcome(operators_and_writes, xp)
    assert left_to_numpy == []
    assert isinstance(found[0], getattr(framework, FRAMEWORKS[framework.__name__]))
    assert_same(found, outcome(operators_and_writes, np))


def only_numpy_can(xp):
    z, a, host = xp.array([1 + 2j, 3 + 4j]), xp.array(MATRIX.T), np.zeros(2)
    real, pieces = z.real, xp.split(a, xp.array([1]))
    real[0] = 9
    z[1] = 5
    pieces[1][0] = -1
    xp.copyto(host, real)
    text = xp.array(["a", "b"])
    host += xp.random.default_rng(0).permutation(real)
    assert xp.shares_memory(host, host[1:]) and xp.shares_memory(a, a[1:])
    return z, real, a, a.ravel("K"), host, text, xp.apply_along_axis(xp.sum, 0, a), a.tolist()


def test_numpy_is_the_fallback_for_views_and_writes_too(framework):
    assert_same(only_numpy_can(xp), only_numpy_can(np))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp: xp.ones(3)[xp.array([3])],
        lambda xp: xp.ones(3) + xp.ones(2),
        lambda xp: xp.ones(3).sum(axis=1),
        lambda xp: xp.linalg.cholesky(xp.zeros((1, 1))),
        lambda xp: xp.broadcast_to(xp.ones(1), (2,)).fill(0),
        lambda xp: -xp.broadcast_to(xp.ones(1), (2**25, 2**25)),
        lambda xp: np.errstate(divide="raise")(xp.log)(xp.zeros(1)),
    ],
)
def test_errors_are_numpy_s(framework, mistake):
    expected = outcome(mistake, np)
    assert isinstance(expected, Exception)
    assert_same(outcome(mistake, xp), expected)


def test_resizing_in_place_is_refused(framework):
    with pytest.raises(nl.errors.UnsupportedError, match="cannot be resized in place"):
        xp.ones((2, 3)).resize(6)


def test_compiled_code_on_jax_runs_out_of_memory_without_aborting():
    pytest.importorskip("jax")
    with pytest.raises(MemoryError):
        nl.jit(lambda x: -np.broadcast_to(x, (2**25, 2**25)), engine="jax")(np.ones(1))


def test_conversion_copies_only_where_it_must(framework):
    block = np.arange(64.0)
    aligned = block[-block.ctypes.data % 64 // 8 :][:8]
    own = xp.to_engine(aligned)
    assert type(own) is not type(xp.asarray(own))
    assert np.shares_memory(xp.to_numpy(xp.asarray(own)), aligned)
    assert np.shares_memory(np.from_dlpack(xp.from_dlpack(own)), aligned)
    assert not np.shares_memory(xp.to_numpy(xp.to_engine(aligned, copy=True)), aligned)
    awkward = aligned[1:], aligned[::-1], aligned.astype(">f8"), np.broadcast_to(1.0, 3), block[:0]
    for array in awkward:
        assert_array_equal(xp.to_numpy(xp.to_engine(array)), array)
    with pytest.raises(ValueError, match="read-only"):
        xp.asarray(own)[0] = 1
    with pytest.raises(TypeError, match="no arrays of <U1"):
        xp.to_engine(["a"])
    with nl.use_engine("native"):
        assert_same(xp.cumsum(own), aligned.cumsum())
    assert_same(pickle.loads(pickle.dumps(xp.asarray(own))), aligned)


def test_dtypes_have_numpy_s_names_and_promotion(framework):
    single, integer = xp.engine_dtype("float32"), xp.engine_dtype(int)
    assert (xp.as_dtype(single), xp.as_dtype(integer)) == (np.float32, np.int64)
    assert xp.to_engine(np.ones(1, np.float32)).dtype == single
    assert xp.result_type(single, integer) == np.float64
    assert xp.zeros(2, dtype=single).dtype == np.float32


def test_the_framework_s_own_functions_take_them(framework):
    name, a = framework.__name__, xp.asarray(MATRIX.astype(np.float32))
    view = a[::-1]
    a[0] = 1
    sine = framework.numpy.sin if name == "jax" else framework.sin
    assert_allclose(sine(view), np.sin([MATRIX[1], [1, 1, 1]]), 1e-6)
    with pytest.raises(nl.errors.UnsupportedError, match=f"nl.to_{name}"):
        if name == "torch":
            xp.sin(framework.ones(2, requires_grad=True))
        elif name == "jax":
            framework.jit(lambda x: xp.sin(x))(view)
        else:
            framework.function(lambda x: xp.sin(x), autograph=False)(view)


def test_a_function_for_jax_takes_them_after_its_plain_arrays():
    pytest.importorskip("jax")
    with nl.use_engine("jax"):
        total, a = nl.to_jax(xp.sum), xp.ones(2, np.float32)
        assert total(xp.to_engine(a)) == total(a) == 2


def library(x, weights):
    assert isinstance(x, xp.ndarray)
    filled = xp.zeros(len(x))
    for i, value in enumerate(map(xp.sin, x)):
        filled[i] = value
    return xp.add.reduce(xp.asarray(weights) * filled) + xp.linalg.norm(xp.to_numpy(x))


def assert_transforms_work(engine):
    x, weights = xp.array([3.0, 4.0]), xp.array([1.0, 2.0])
    compiled = nl.jit(lambda x: library(x, weights), engine=engine)
    for first in (1.0, 5.0):
        weights[0] = first
        expected = first * np.sin(3) + 2 * np.sin(4) + 5
        assert_allclose([compiled(x), *nl.vmap(compiled)(x[None])], expected, 1e-14)
    assert_allclose(nl.grad(library)(x, weights), np.cos([3, 4]) * [5, 2] + [0.6, 0.8], 1e-14)


def test_transforms_take_the_code():
    assert_transforms_work("native")
    assert nl.grad(xp.sin)(0.0) == 1


def test_transforms_take_the_engine_s_arrays(framework):
    assert_transforms_work("numpy")
