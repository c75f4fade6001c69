"""What is particular to the PyTorch engine."""

import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.linspace(-2, 3, 12).reshape(3, 4)


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


def on_torch(function):
    return nl.jit(function, engine="torch", fallback="error")


def assert_as_numpy(function, *arguments, rtol=0):
    for got, want in zip(on_torch(function)(*arguments), function(*arguments), strict=True):
        assert_allclose(got, want, rtol * (want.dtype.kind in "fc"), strict=True)
        if want.dtype.kind in "iu":
            assert_array_equal(got, want)


def integer_arithmetic(a, b):
    return (
        *(a + b, a - b, a * b, a // b, a % b, a >> b, a << b, a >> 3, a < b, np.maximum(a, b)),
        *(a.astype(float), a.astype(np.float32), a.astype(np.int64), a.max(), a.sum()),
    )


def edges(dtype):
    limits = np.iinfo(dtype)
    middle = limits.max // 2
    values = [limits.min, 0, 1, 3, 7, limits.bits, middle, middle + 1, limits.max - 1, limits.max]
    return [x.ravel() for x in np.meshgrid(*[np.array(values, dtype)] * 2)]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int64])
def test_integers_at_their_limits(dtype):
    assert_as_numpy(lambda a, b: (*integer_arithmetic(a, b), np.sort(a * b)), *edges(dtype))


def test_rounding_is_numpys():
    x = np.random.default_rng(0).normal(size=300)
    halfway = 1 + 2.0**-11 + np.array([-1, 0, 1]) * 2.0**-40

    def function(x, halfway):
        return 3 / x, x / 3, x * x + 1, np.fmod(x * 1e300, x[0] * 1e-300), halfway.astype("e")

    assert_as_numpy(function, x, halfway)


def test_the_last_of_many_repeated_indices_wins():
    def assign(indices):
        x = np.zeros(7)
        x[indices] = np.arange(len(indices))
        return (x,)

    assert_as_numpy(assign, np.random.default_rng(0).integers(-7, 7, 200_000))


@pytest.mark.filterwarnings("error")
def test_arguments_that_pytorch_cannot_share():
    packed = np.zeros(4, [("flag", "i1"), ("x", "f8")])["x"]
    for x in (X[::-1, ::-2], np.broadcast_to(X[0], (2, 4)), X.astype(">f8"), packed):
        assert_as_numpy(lambda x: (x + 1,), x)


def shuffles(x, n):
    a, b = x.copy(), x.T.copy()
    for i in range(n):
        old = a[0].copy()
        if a[i % 3, 0] > 0:
            a[i % 3] -= b[:, 0]
        a.reshape(-1)[i] += old[1]
        a, b = b.T.copy(), a.T.copy()
    return a, b, x * 1


def test_updates_in_place_reach_no_other_array():
    x = X.copy()
    for n in (0, 1, 7):
        assert_as_numpy(shuffles, x, np.int64(n))
    assert_array_equal(x, X)


def test_pytorchs_settings_neither_change_nor_matter(torch):
    def settings():
        return torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()

    before, x = settings(), X.astype(np.float32)
    with torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"):
        assert_as_numpy(lambda x: (x @ x.T, np.arange(4) / 3 + x), x, rtol=1e-6)
    assert settings() == before


def test_only_work_that_repays_it_is_compiled(monkeypatch):
    from numlift.engines.torch import inductor

    asked = []
    monkeypatch.setenv("NUMLIFT_TORCH_COMPILE", "auto")
    monkeypatch.setattr(inductor, "compiled", lambda *arguments: asked.append(arguments))
    for size, count in [(1000, 0), (1_000_000, 1)]:
        assert_as_numpy(lambda x: (x * 2 + 1,), np.ones(size))
        assert len(asked) == count
    monkeypatch.setenv("NUMLIFT_TORCH_COMPILE", "sometimes")
    with pytest.raises(ValueError, match="auto, always or never"):
        on_torch(np.sin)(X)


def test_without_a_compiler_it_warns_and_answers(monkeypatch):
    from torch._inductor import config

    from numlift.engines.torch import inductor

    monkeypatch.setenv("NUMLIFT_TORCH_COMPILE", "always")
    monkeypatch.setattr(inductor, "_is_available", inductor._is_available.__wrapped__)
    with config.patch({"cpp.cxx": "no-such-compiler"}), pytest.warns(match="no C\\+\\+ compiler"):
        assert_as_numpy(lambda x: (x * 2 + 1,), X)


@pytest.mark.filterwarnings("error:PyTorch runs one operation")
@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="no C++ compiler")
def test_compiled_code_gives_numpys_answers(monkeypatch):
    def function(x, i, a, b):
        y = x.copy()
        y[i] = np.expm1(x[2] * 1e-10) + x.astype(np.float32).astype(float)[0]
        return y, np.expm1(x * 1e-9), x @ x[i], x * 0 / x, *integer_arithmetic(a, b)

    monkeypatch.setenv("NUMLIFT_TORCH_COMPILE", "always")
    assert_as_numpy(function, X, np.int64(1), *edges(np.uint64), rtol=1e-14)
