"""Random programs of mixed scalar types give plain Python's exact results, or are refused."""

import re
import warnings

import numpy as np
import pytest
from capture import scalar_programs as programs
from capture.modules import module_from
from seeds import seeds

import numlift as nl
from numlift.errors import NumliftError

SEEDS = seeds(range(8))
REFUSED = object()


def outcome(f, args, errors="ignore"):
    """The results, the class of Python's error, or ``REFUSED``."""
    with np.errstate(all=errors), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return f(*args)
        except NumliftError:
            return REFUSED
        except (ArithmeticError, TypeError, ValueError) as error:
            return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")


def spelled(result, f):
    """A Python number counts as the NumPy scalar that ``jit`` returns for it."""
    array = np.asarray(result)
    text = repr(array.tolist())
    if {"clip", "maximum"} & set(f.__code__.co_names):  # NumPy may take either zero for the larger.
        text = text.replace("-0.0", "0.0")
    return isinstance(result, np.ndarray), array.dtype, text


def program(seed, folder):
    return module_from(folder, programs.source_of(seed)).f


@pytest.mark.parametrize("seed", SEEDS)
def test_jit(seed, tmp_path):
    """Enough calls that branches are compiled whole, and then the first ones again."""
    f = program(seed, tmp_path)
    compiled = nl.jit(f, engine="numpy" if seed % 2 else "native")
    errors = "ignore" if seed % 5 else "raise"
    for args in map(programs.arguments, [*range(8), 0, 1]):
        if (got := outcome(compiled, args, errors)) is REFUSED:
            pytest.skip("the program is refused")
        if isinstance(want := outcome(f, args, errors), type) or isinstance(got, type):
            assert got is want, (got, want)
            continue
        for one, other in zip(got, want, strict=True):
            assert spelled(one, f) == spelled(other, f), (one, other, args[:4])


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap(seed, tmp_path):
    f = program(seed, tmp_path)
    calls = [(args, outcome(f, args)) for args in map(programs.arguments, range(12))]
    good = [(args, want) for args, want in calls if not isinstance(want, type)]
    bad = [call for call in calls if isinstance(call[1], type)]
    mapped = nl.jit(nl.vmap(f), engine="native" if seed % 2 else "numpy")
    for elements in filter(None, (good, good[1:] + bad[:1] if bad else [])):
        batch = [np.array(column) for column in zip(*(args for args, _ in elements), strict=True)]
        if (got := outcome(mapped, batch)) is REFUSED:
            pytest.skip("the program is refused")
        if isinstance(got, type) or isinstance(elements[-1][1], type):
            assert got is elements[-1][1], (got, elements[-1][1])
            continue
        for position, result in enumerate(got):
            want = [np.asarray(results[position]) for _, results in elements]
            assert all(np.can_cast(x.dtype, result.dtype) for x in want), (result, want)
            stacked = np.array(want).astype(result.dtype)
            assert spelled(result, f) == spelled(stacked, f), (result, stacked)


@pytest.mark.parametrize("seed", SEEDS)
def test_grad(seed, tmp_path):
    f = program(seed, tmp_path)
    (x, h, b, n, xs, *rest), step = programs.arguments(seed), 1e-6

    def total(shift):
        *scalars, wide, _, _ = f(x + shift, h, b, n, xs + shift * np.arange(len(xs)), *rest)
        return np.sum(wide) + np.sum(np.array(scalars, float))

    values = [outcome(total, [np.float64(0.01 + k * step)]) for k in (-1, 0, 1)]
    if any(isinstance(value, type) or not abs(value) < 1e4 for value in values):
        pytest.skip("the program raises, or its result is too large for finite differences")
    got = outcome(nl.jit(nl.value_and_grad(total), engine="numpy"), [np.float64(0.01)])
    if got is REFUSED:
        pytest.skip("the program is refused")
    left, right = np.diff(values) / step
    assert got[0] == pytest.approx(values[1], rel=1e-12, abs=1e-12)
    # Finite differences cannot see through a float32 or a tiny modulus, or across a jump.
    body = programs.source_of(seed).split("\n", 5)[-1]
    is_smooth = not re.search(r"float32|\bhs?\b|1e-300", body)
    if is_smooth and left == pytest.approx(right, rel=1e-4):
        assert got[1] == pytest.approx(left, rel=1e-3, abs=1e-4)
