"""Python's ints and floats keep Python's exact answers and errors."""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest
from capture.agreement import ENGINES, agree_in_slope

import numlift as nl
from numlift.errors import IntegerRangeError

WHOLE = [0, 1, -3, 2**53 - 1, 2**53 + 1, -(2**53) - 1, 10**18 + 7, 2**63 - 1, -(2**63)]
REAL = [0.0, -0.0, 2.5, -7.0, 5e-324, 2.0**53, 2.0**63, -(2.0**63), 1.7e308, math.inf, math.nan]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def spelled(f, *args):
    """Its results as the text of Python numbers, or its error."""
    try:
        result = f(*args)
    except (ArithmeticError, ValueError) as error:
        return type(error)
    items = result if isinstance(result, tuple | list) else [result]
    return repr([x.item() if isinstance(x, np.generic) else x for x in items])


def exactly(f, calls, engines=ENGINES):
    for engine in engines:
        compiled = nl.jit(f, engine=engine, fallback="error")
        for args in calls:
            assert spelled(compiled, *args) == spelled(f, *args), args


def test_an_int_and_a_float_compare_exactly():
    def f(n, x):
        pairs = [(n, x), (x, n), (n, 2.0**53), (2**53 + 1, x), (n, 2**63), (-(10**400), x)]
        return [compare(*pair) for pair in pairs for compare in COMPARISONS]

    exactly(f, list(itertools.product(WHOLE, REAL)))


def test_true_division_of_ints_rounds_once():
    rng = random.Random(0)
    sizes = [(rng.randint(1, 63), rng.randint(1, 63)) for _ in range(150)]
    calls = [(rng.getrandbits(a), -rng.getrandbits(b)) for a, b in sizes]
    exactly(lambda a, b: (a / b, a / 10**9, a / 8), [*itertools.product(WHOLE, WHOLE), *calls])


def test_true_division_of_ints_under_vmap():
    a = np.random.default_rng(0).integers(2**63, size=100) >> np.arange(100) % 20
    got = nl.jit(nl.vmap(lambda n: int(n) / 1001))(a)
    assert got.tolist() == [n / 1001 for n in a.tolist()]


@pytest.mark.parametrize(
    "f", [lambda n: int(n * 1e30), lambda n: int(np.uint64(n) << 62), lambda n: n << 62]
)
def test_no_handler_sees_the_limit_of_64_bits(f):
    def guarded(n):
        try:
            return f(n)
        except OverflowError:
            return -1

    with pytest.raises(IntegerRangeError, match="64 bits"):
        nl.jit(guarded)(3)


def test_an_infinity_is_no_int():
    def f(x):
        try:
            return int(x)
        except OverflowError:
            return -1

    for each in (f, lambda x: int(x)):
        exactly(each, [(2.5,), (math.inf,), (math.nan,)])


SUMMED = [
    [1e16, 1.0, -1e16],
    [0.1] * 10,
    [1e16, 1.0, -1e16] * 20,
    [2, 1e16, 1, 1.0, True, -1e16],
    [1e16, 1.0, np.float64(1.0), 1.0, -1e16],
    [1e16, 1.0, 1.0, 1j, 1.0, np.float64(1.0), 1, -1e16],
    [1e308, 1e308, 1.0],
    [-0.0, -0.0],
    [2**61, 1] * 2,
    [True, False] * 20,
]


@pytest.mark.parametrize("items", SUMMED)
def test_sum_is_compensated_where_pythons_is(items):
    def f(items):
        lazily = sum(x for x in items), sum(iter(items), -0.0)
        return sum(items), sum(items, True), *lazily

    exactly(f, [(items,)], ["native"])


def test_sum_in_a_rolled_loop():
    exactly(lambda x: (sum(x / (k + 1) for k in range(99)), sum(0.1 for _ in range(10))), [(0.1,)])
    agree_in_slope(lambda x: sum(float(v) ** 2 for v in x), np.linspace(1, 2, 20))


@pytest.mark.parametrize("name", ["ulp", "frexp", "modf"])
def test_math_of_a_float(name):
    exactly(lambda x: getattr(math, name)(x), [(x,) for x in REAL])


def test_math_of_two_numbers():
    exactly(lambda x, y: math.remainder(x, y), list(itertools.product([*REAL, 5.0], REAL)))
    exactly(lambda x, n: math.ldexp(x, n), list(itertools.product(REAL, [0, -1074, 9, 2**62])))
    exactly(lambda n: math.isqrt(n), [(n,) for n in (*WHOLE, 3037000499**2 - 1, 2**54 - 1)])
    pairs = list(itertools.product([0, -6, 35, 2**40], [0, 4, -21]))
    exactly(lambda a, b: (math.gcd(a, b), math.lcm(a, b, 2)), pairs)
    exactly(lambda a, b: pow(a, b, 11), [(3, 200), (5, -1)])


def test_a_fused_multiply_add_rounds_once():
    from numlift.ops.primitives.rounded_once import fused_multiply_add

    rng = np.random.default_rng(0)
    a, b = np.ldexp(rng.integers(1, 2**28, (2, 600)) | 1, rng.integers(-575, -535, (2, 600)))
    a[:400], b[:400] = rng.normal(size=(2, 400)) * 2.0 ** rng.integers(-500, 500, (2, 400))
    c = np.where(np.arange(600) % 2, -a * b, np.ldexp(a * b, rng.integers(-300, 20, 600)))
    want = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)]
    assert fused_multiply_add.evaluate(a, b, c).tolist() == want


@pytest.mark.skipif(not hasattr(math, "fma"), reason="needs Python 3.13")
def test_math_fma():
    calls = [(0.1, 10.0, -1.0), *itertools.product(REAL[1::2], REAL, REAL[::2])]
    exactly(lambda a, b, c: math.fma(a, b, c), calls, ["native"])
    agree_in_slope(lambda x: math.fma(x[0], x[1], x[2]), np.array([1.0, 2.0, 3.0]))
