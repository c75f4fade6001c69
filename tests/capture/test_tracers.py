"""What a tracer looks like to Python, to ``math`` and to C code."""

import itertools
import math
import numbers
import operator
import struct
from collections.abc import Iterable

import numpy as np
import pytest
from capture.agreement import agree, assert_same, outcome

import numlift as nl
from numlift import capture
from numlift.errors import EscapedTracerError, TracerLeakError, UnsupportedError
from numlift.ir import ArrayType, Interpreter

VECTOR = np.array([0.5, -1.5, 2.0])
SAMPLES = [1.5, 2, True, np.float32(1), np.int8(3), np.array(1.0), VECTOR]


@pytest.mark.parametrize("x", SAMPLES)
def test_a_tracer_passes_for_what_it_stands_for(x):
    def looks(x):
        classes = (np.ndarray, np.generic, float, int, bool, numbers.Real, Iterable)
        names = ("shape", "dtype", "__len__", "values", "real")
        facts = [isinstance(x, cls) for cls in classes] + [hasattr(x, name) for name in names]
        facts += [np.isscalar(x), np.iterable(x), np.ndim(x), np.result_type(x, np.int8)]
        return repr([type(x), type(x * 2), type(np.asarray(x)), type(np.sum(x)), *facts])

    assert nl.jit(looks, engine="numpy")(x) == looks(x)


BINARY = "add sub mul truediv floordiv mod pow lt eq and_ lshift rshift"


@pytest.mark.parametrize("name", BINARY.split())
def test_python_arithmetic(name):
    operation = getattr(operator, name)
    compiled = nl.jit(lambda a, b: operation(a, b), engine="numpy")
    for pair in itertools.product((0, -3, 7, True, 0.0, -2.0, 2.5), repeat=2):
        try:
            want = outcome(operation, pair)
        except TypeError:
            with pytest.raises(TypeError):
                compiled(*pair)
            continue
        if isinstance(want[0], complex):
            with pytest.raises(UnsupportedError, match="complex"):
                compiled(*pair)
        else:
            assert_same(outcome(compiled, pair), want)


UNARY_MATH = """
    sqrt exp log log1p log2 sin tan asin acosh atanh sinh floor ceil trunc isnan erf gamma lgamma
    degrees fabs
"""
SPECIAL_POINTS = (0.0, -1.0, 0.5, 1.0, 2.5, -2.5, 800.0, math.inf, -math.inf, math.nan)


@pytest.mark.parametrize("function", [*map(vars(math).get, UNARY_MATH.split()), int, round, bool])
def test_functions_of_one_number(function):
    agree(lambda x: function(x), *SPECIAL_POINTS, engines=["numpy"])


@pytest.mark.parametrize(
    "function", [math.pow, math.fmod, math.atan2, math.hypot, math.isclose, math.log, min, max]
)
def test_functions_of_two_numbers(function):
    pairs = itertools.product(SPECIAL_POINTS, repeat=2)
    agree(lambda x, y: function(x, y), *pairs, engines=["numpy"])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (min(x), max(x), sum(x), any(x > 1), all(x > 1), len(x), abs(x)),
        lambda x: sum(x.astype(np.int8) * 60),
        lambda x: (float(x[0]) * np.ones(1, np.float32), x[0].item(), x.tolist()),
        lambda x: np.array([[x[0], 1], [2.0, x[1]]], dtype=np.float32),
        lambda x: (np.float32(x), np.float64(x[0]), x.dtype.type(2) * x),
        lambda x: (np.zeros_like(x, bool), np.full(2, x[0]), np.r_[x, 0, x[0]], np.c_[x, x]),
        lambda x: (np.r_[x[None], x[None]], np.c_[x[None, None], x[None, None]], np.c_[x[0], 1]),
        lambda x: (x[0][..., None], x[0].astype(np.float32), x[0].reshape(1), divmod(x, 2)),
        lambda x: (x == None, x * [1, 2, 3], 2.0 in x, sorted(x)),  # noqa: E711
        lambda x: x.__array_namespace__().exp(x),
    ],
)
def test_conversions(f):
    with_nan = np.array([1.0, np.nan, 3.0])
    agree(f, VECTOR, with_nan, with_nan[[1, 0, 2]], engines=["numpy"])


def test_an_integer_that_is_a_size_is_specialised():
    def f(x, n):
        return np.zeros(n) + x[:n].sum() + [10, 20, 30][n], np.tile(x, n), "ab" * n

    assert agree(f, (VECTOR, 1), (VECTOR, 2), (-VECTOR, 1)).compilations == 2


def test_an_index_is_not_specialised():
    compiled = agree(lambda x, i: x[i] + x[i : i + 2].sum(), (VECTOR, 0), (VECTOR, 1))
    assert compiled.compilations == 1


@pytest.mark.parametrize("leak", [lambda x: struct.pack("d", x[0]), lambda x: x.tobytes()])
def test_a_leak_cannot_be_swallowed(leak):
    def f(x):
        try:
            leak(x)
        except:  # noqa: E722
            return x * 0
        return x

    with pytest.raises(TracerLeakError, match="test_tracers"):
        nl.jit(f)(VECTOR)


def test_a_missing_function_is_named_and_reaches_no_handler():
    def f(x):
        try:
            return np.frombuffer(x * 2)
        except Exception:
            return x

    with pytest.raises(UnsupportedError, match=r"numpy\..*frombuffer"):
        nl.jit(f, fallback="error")(VECTOR)


def test_a_tracer_is_useless_after_its_trace():
    kept = []
    capture.trace(lambda x: kept.append(x) or [], [capture.Input(ArrayType((2,), float))])
    with pytest.raises(EscapedTracerError):
        kept[0] + 1


def test_only_the_concrete_values_that_python_asks_for_are_computed(monkeypatch):
    computed, step = [], Interpreter.step

    def spy(self, equation):
        computed.append(equation.primitive.name)
        step(self, equation)

    def f(x):
        y = np.exp(x)
        return [y if x[0] > 0 and x[0] > 0.1 else -y]

    monkeypatch.setattr(Interpreter, "step", spy)
    assert capture.trace(f, [capture.Input.of(VECTOR)]).guarded
    assert computed.count("window") == 1
    assert "exp" not in computed


@pytest.mark.parametrize("compare", [np.allclose, np.array_equal, np.array_equiv])
def test_comparing_whole_arrays_gives_python_s_bool(compare):
    assert nl.jit(lambda x: compare(x, x) + compare(x, x))(VECTOR) == 2


def test_linalg_cross_takes_only_three_components():
    agree(lambda x: np.linalg.cross(x[0], x[1]), np.eye(2), np.eye(3), engines=["numpy"])
