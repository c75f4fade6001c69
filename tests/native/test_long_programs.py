"""What keeps long programs quick to compile: parts, shared kernels, and picked outputs."""

import numpy as np
import pytest
from native.forcing import tune

import numlift as nl
from numlift.capture.driver import CaptureDriver
from numlift.engines.native import executable, runtime
from numlift.engines.native.llvm import loader
from numlift.passes.autodiff import taping


def sweeps(x, count):
    x = x.copy()
    for _ in range(count):
        x[1:] = np.exp(-x[:-1])
        x[0] = x.sum()
    for _ in range(count):
        x[1:] = np.exp(-x[:-1])
        x[0] = x.sum()
    return np.log1p(x)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_module_in_parts_gives_the_same_bits(monkeypatch, threads):
    x = np.linspace(1, 2, 3000 + threads)
    whole = nl.jit(sweeps)(x, np.int64(3))
    tune(monkeypatch, lines_in_part=50, statements_in_function=0, heap_pointers_in_registers=0)
    monkeypatch.setattr(executable, "get_threads", lambda: threads)
    parts, compile = [], loader.object_code
    monkeypatch.setattr(loader.cache, "read", lambda key: None)
    monkeypatch.setattr(loader, "object_code", lambda part: parts.append(part) or compile(part))
    runtime.runtime_library()
    np.testing.assert_array_equal(nl.jit(sweeps)(x, np.int64(3)), whole)
    np.testing.assert_allclose(whole, sweeps(x, 3))
    assert len(parts) > 2
    assert [part.thorough for part in parts].count(True) == 1


def test_equal_kernels_share_their_code(monkeypatch):
    tune(monkeypatch, statements_in_function=0)
    text = nl.explain(sweeps, np.ones(3000), np.int64(3)).llvm()
    assert text.count("call i32 @chunk") > text.count("define internal i32 @chunk")


def test_a_hessian_of_named_scalars_is_that_of_an_array():
    def of_array(p):
        return np.exp(np.sin(p) @ np.arange(12.0) / 40)

    def of_dict(p):
        return of_array(np.array(list(p.values())))

    compiled = nl.jit(lambda p: (*nl.value_and_grad(of_dict)(p), nl.hessian(of_dict)(p)))
    for values in np.random.default_rng(0).random((3, 12)):
        named = {f"p{k}": value for k, value in enumerate(values)}
        value, gradient, hessian = compiled(named)
        weights = np.arange(12.0) / 40
        slopes = np.cos(values) * weights
        want = value * (np.outer(slopes, slopes) - np.diag(np.sin(values) * weights))
        np.testing.assert_allclose(value, of_array(values))
        np.testing.assert_allclose(list(gradient.values()), value * slopes)
        np.testing.assert_allclose([list(row.values()) for row in hessian.values()], want)
    assert "out20" not in nl.explain(compiled, named).plan()


def test_picked_elements_keep_their_order_and_classes():
    def f(a, b):
        c = (a * 2).T
        return [c[k % 7, -(k % 9)] for k in range(40)], b.sum(), [b[k] for k in range(30, 0, -1)]

    a, b = np.arange(63, dtype=np.float32).reshape(9, 7), np.arange(31) * 1j
    compiled = nl.jit(f)
    for _ in range(2):
        assert repr(compiled(a, b)) == repr(f(a, b))


@pytest.mark.parametrize("shape", [(20_001,), (500, 90), (0,)])
def test_a_mask_is_compacted_in_one_pass(shape):
    def f(x):
        return x[x > 0.5], np.flatnonzero(x[::-1] < 0.2)

    compiled, x = nl.jit(f), np.random.default_rng(0).random(shape)
    for each in (x, x * 0, x + 1):
        for got, want in zip(compiled(each), f(each), strict=True):
            np.testing.assert_array_equal(got, want)
    assert x.size < 2 or nl.explain(compiled, x).plan().count("compact ") == 2


@pytest.mark.parametrize("sweeps", [1, 3])
def test_a_long_open_loop_has_checkpoints_without_compiling_twice(monkeypatch, sweeps):
    def f(x, top, sweeps):
        while x[0] < top:
            for _ in range(sweeps):
                x = x + 0.1 + np.sin(x) / 20
        return (x * x).sum()

    monkeypatch.setattr(taping, "_MANY_EQUATIONS", 1)
    monkeypatch.setenv("NUMLIFT_TAPE_MEGABYTES", "0.001")
    captures, capture = [], CaptureDriver.capture
    monkeypatch.setattr(CaptureDriver, "capture", lambda *a: captures.append(1) or capture(*a))
    x, compiled = np.linspace(0.1, 1, 9), nl.jit(nl.grad(f), engine="numpy")
    for top in np.array([0.0, 0.15, 1.0, 9.0]):
        want = (f(x + 1e-6, top, sweeps) - f(x - 1e-6, top, sweeps)) / 2e-6
        np.testing.assert_allclose(compiled(x, top, np.int64(sweeps)).sum(), want, rtol=1e-6)
    assert len(captures) == 1


@pytest.mark.parametrize("dtype", [np.float32, bool, complex])
def test_many_scalars_are_stored_and_not_selected(dtype):
    def f(x):
        table = {k: x[k % 7] * x[-(k % 5)] if k % 9 else dtype(k) for k in range(110)}
        return np.array(list(table.values()))[::-1] * x[0]

    compiled, x = nl.jit(f), np.arange(1, 8).astype(dtype)
    np.testing.assert_array_equal(compiled(x), f(x), strict=True)
    assert dtype is complex or "select" not in nl.explain(compiled, x).plan()
