"""A number that is chosen among scalars of different classes keeps its own."""

import functools
import io
import math
import types

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, agree_under_vmap, primitives_of, program_of

import numlift as nl
from numlift.errors import IntegerRangeError, UnsupportedError
from numlift.transforms import optimise

BYTES = np.array([3, 200, 50, 0, 255], np.uint8)
SINGLES = np.array([-1e-9, 0.3, 0.0, 55.0, -2.0], np.float32)
DOUBLES = np.array([-1.5, 0.0, 2.5, 0.25, -4.0])


@functools.singledispatch
def by_class(x):
    return 1.0


by_class.register(int, lambda x: 2.0)


def matched(x):
    match max(x, 0):
        case int():
            return -1.0
        case float(y):
            return y


def divides(x):
    try:
        return 1 / max(x, 0.0)
    except ZeroDivisionError:
        return -1.0


def updates_a_0d_array(x):
    cell = np.array(x)
    y = cell if x > 0 else x
    return isinstance(y, np.ndarray) + y * 2


BATCHED = {
    "a Python int does not wrap": (lambda b: max(b, 100) * 3, BYTES),
    "a tiny floor": (lambda p: np.log(max(p, 1e-300)), SINGLES),
    "a sentinel": (lambda b: (b if b > 50 else -1) - 60, BYTES),
    "or": (lambda b: (b or 256) + 1, BYTES),
    "and": (lambda x: ((x > 0 and x > 1) or True) + True, DOUBLES),
    "a huge int": (lambda b: min(10**30 if b > 50 else b, 7), BYTES),
    "an int against a float": (lambda x: (2**53 + 1 if x > 0 else 0.5) % 2, DOUBLES),
    "a zero has no sign": (lambda x: math.copysign(1, -max(0, x)), DOUBLES),
    "a list": (lambda b: [b, 300, 0.5][b % 3] * 2, BYTES),
    "a dict": (lambda b: {0: b, 1: 300}[b % 2] * 2, BYTES),
    "an index": (lambda b: DOUBLES[min(b, 4)], BYTES),
    "an index or a float": (lambda b: DOUBLES[k] if (k := 2 if b else 0.5) > 1 else k, BYTES),
    "isinstance": (lambda x: isinstance(max(x, 0), int), DOUBLES),
    "is": (lambda x: (x > 0 or True) is True, DOUBLES),
    "division by zero": (divides, DOUBLES),
    "a 0-d array": (updates_a_0d_array, DOUBLES),
    "an array operand": (lambda p: SINGLES / max(p, 1e-8), SINGLES),
    "an array of them": (lambda x: np.array([max(x, 0), min(x, 0), 0.5]), DOUBLES),
    "a dtype": (lambda p: np.array([max(p, 0.1), max(p, 0)], np.float32), SINGLES),
    "a method": (lambda x: max(x, 0).conjugate() + max(x, 0.0).is_integer(), DOUBLES),
    "a sum of nothing": (lambda x: isinstance(sum(DOUBLES[: int(x > 0)]), int), DOUBLES),
    "a product": (lambda b: math.prod([max(b, 100), 3]), BYTES),
    "a distribution": (lambda x: nl.stats.Normal(max(x, 0), max(x, 0.1)).log_prob(1.0), DOUBLES),
    "a complex number": (lambda x: SINGLES * (1j * x), DOUBLES),
}
ONE_AT_A_TIME = {
    "type": (lambda x: type(max(x, 0)) is int, DOUBLES),
    "__class__": (lambda x: by_class(max(x, 0)), DOUBLES),
    "match": (matched, DOUBLES),
    "hasattr": (lambda x: hasattr(max(x, 0.0), "dtype"), DOUBLES),
    "an array's dtype": (lambda x: SINGLES * max(x, 1.0), DOUBLES),
    "all ints": (lambda x: np.array([max(x, 0), max(x - 1, 0)]), DOUBLES),
    "a repeated list": (lambda b: [1.0] * min(b, 2), BYTES),
    "round": (lambda x: round(max(x, 0.285), 2), DOUBLES),
    "a derivative's value": (lambda p: nl.value_and_grad(lambda y: max(y, 0.1))(p)[0], SINGLES),
}


@pytest.mark.parametrize("name", BATCHED | ONE_AT_A_TIME)
def test_each_call_has_pythons_result(name):
    f, points = (BATCHED | ONE_AT_A_TIME)[name]
    agree(f, *points, engines=["numpy"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BATCHED)
def test_each_batch_element_has_pythons_result(name):
    agree_under_vmap(*BATCHED[name], dtypes=False)


def test_a_result_is_free_of_call_history():
    def tariff(load):
        for limit in (50, 40, 30, 20, 10):
            if load > limit:
                return load / limit * 3
        return 0.1 * 3

    compiled = nl.jit(tariff)
    for load in np.array([5, 55, 45, 35, 25, 15, 5, 55], np.float32):
        got, want = compiled(load), np.asarray(tariff(load))
        assert (got.dtype, got.item()) == (want.dtype, want.item())


def test_a_loop_stores_a_sentinel():
    def label(pixels):
        out = np.zeros(len(pixels), np.int64)
        for i in range(len(pixels)):
            out[i] = pixels[i] if pixels[i] > 50 else -1
        return out

    assert "for_loop" in primitives_of(label, np.arange(200, dtype=np.uint8))
    agree(label, np.arange(200, dtype=np.uint8))


def test_a_mean_of_nothing_raises():
    def mean_of_positives(x):
        total, count = 0.0, 0
        for value in x:
            if value > 0:
                total += value
                count += 1
        return total / count

    agree(mean_of_positives, np.tile(DOUBLES, 4), -np.ones(20))


def test_the_least_of_large_ints_is_exact():
    def least(n):
        best = math.inf
        for k in range(20):
            best = min(best, n - k)
        return best

    assert nl.jit(least)(2**60).item() == 2**60 - 19


def test_a_chosen_int_does_not_wrap_or_reach_a_handler():
    def f(n):
        try:
            return max(n, 2**62 if n < 0 else 1) * 4
        except OverflowError:
            return -1

    with pytest.raises(IntegerRangeError, match="64 bits"):
        nl.vmap(f)(np.array([3, -3]))


@pytest.mark.parametrize("start", [0, 0.0])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_usual_start_of_a_total_costs_nothing(start, dtype):
    def smoothed(x, total):
        for value in x:
            total = total * 0.5 + value
            if value > 1:
                total -= max(value, 0)
        return np.sqrt(total)

    def steps(total):
        program = program_of(lambda x: smoothed(x, total), np.ones(99, dtype))
        return [equation.primitive.name for equation in optimise(program).walk()]

    assert steps(start) == steps(dtype(0))


def test_a_long_list_of_them():
    def f(x):
        floors = [max(value, 0) for value in x]
        total = 0
        for value in floors:
            total += value * 3
        return np.array(floors), sum(floors), total, floors[3]

    for x in (np.linspace(-1, 1, 60), np.linspace(-1, 1, 60, dtype=np.float32)):
        assert len(primitives_of(f, x)) < 200
        agree(f, x, -abs(x), x[::-1], engines=["numpy"])


def test_text_and_state_get_the_chosen_number():
    def observed(transform):
        stream, state, seen = io.StringIO(), types.SimpleNamespace(), []

        def f(p):
            state.floor = floor = max(p, 0)
            print(floor, f"{floor!r:>20}", "%s" % floor, file=stream)  # noqa: UP031
            nl.callback(seen.append, floor)

        compiled = transform(f)
        floors = [(compiled(p), state.floor) for p in SINGLES]
        return stream.getvalue(), repr((floors, seen))

    assert observed(nl.jit) == observed(lambda f: f)


def test_a_derivative_follows_the_chosen_member():
    def f(x):
        best = 0
        for value in x:
            best = max(best, value, 0.1) * 1.5
        return 1 / max(best, 1) + min(x[0], 0) ** 2

    agree_in_slope(f, np.tile(DOUBLES + 0.01, 3))


def test_a_dtype_that_differs_between_batch_elements_is_refused():
    with pytest.raises(UnsupportedError, match=r"float32\[5\] and float64\[5\]"):
        nl.vmap(lambda x: SINGLES * max(x, 1.0))(DOUBLES)
    with pytest.raises(UnsupportedError, match="int or float64"):
        nl.vmap(lambda x: type(max(x, 0)) is int)(DOUBLES)


def test_a_series_takes_the_chosen_number_as_pandas_does():
    column = pytest.importorskip("pandas").Series(SINGLES)
    agree_under_vmap(lambda x: (column * max(x, 0.5)).to_numpy(), DOUBLES)
    agree(lambda x: (column * max(x, 0.5)).to_numpy(), *DOUBLES, engines=["numpy"])


def test_a_loop_that_makes_no_iteration_does_not_raise():
    def f(n):
        for _ in range(n):
            n = 1 // 0
        return n

    agree_under_vmap(f, np.array([0, -1]))
    with pytest.raises(ZeroDivisionError):
        nl.vmap(f)(np.array([0, 1]))
