"""Python and NumPy as scientific libraries write them, each reduced to a few lines."""

import cmath
import collections
import copy
import datetime
import fractions
import functools
import inspect
import itertools
import pathlib
import re
import uuid

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, assert_same

import numlift as nl

X = np.array([1.0, 2.0, 4.0])


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, x):
        return x * self.factor

    def halve(self, x):
        return x / 2

    twice = functools.partialmethod(apply, 2.0)


SCALE, THIRD, PATTERN = Scale(3.0), fractions.Fraction(1, 3), re.compile("a+")
DAY, FILE = datetime.date(2020, 2, 1), pathlib.PurePath("data/table.csv")
RECORDS, NAMES = np.ones(2, [("mass", float)]), np.array(["ab", "c"])

NEW_AT_EACH_LOOKUP = {
    "class method": lambda: len(dict.fromkeys("ab")) + len(collections.OrderedDict.fromkeys("a")),
    "chain": lambda: sum(itertools.chain.from_iterable([[1], [2]])),
    "static method": lambda: len(str.maketrans("a", "b")),
    "standard library's method": lambda: THIRD.limit_denominator(2).denominator,
    "compiled method": lambda: DAY.toordinal() + PATTERN.match("aa").end(),
    "method as an argument": lambda: np.apply_along_axis(SCALE.apply, 0, X)[1],
    "signature": lambda: len(inspect.signature(SCALE.apply).parameters),
    "comparison": lambda: (SCALE.apply == SCALE.apply) + 2 * (SCALE.apply is SCALE.apply),
    "partial method": lambda: SCALE.twice(),
    "copy": lambda: copy.copy(SCALE).factor,
    "property": lambda: len(str(FILE.parent)) + len(FILE.parents),
    "records and text": lambda: RECORDS["mass"][0] + len(NAMES[0]),
}


@pytest.mark.parametrize("number", NEW_AT_EACH_LOOKUP.values(), ids=NEW_AT_EACH_LOOKUP)
def test_an_object_that_each_lookup_makes_does_not_compile_anew(number):
    compiled = nl.jit(lambda x: x * number(), engine="numpy", fallback="error")
    for _ in range(3):
        np.testing.assert_array_equal(compiled(X), X * number())
    assert compiled.compilations == 1


def test_a_method_is_guarded_by_its_owner_and_its_function():
    def function(x):
        return np.apply_along_axis(method, 0, X) * x * count()

    compiled, count = nl.jit(function, engine="numpy"), DAY.toordinal
    for method in (SCALE.apply, Scale(5.0).apply, SCALE.halve):  # noqa: B007
        np.testing.assert_array_equal(compiled(X), function(X))
    for count in (DAY.weekday, DAY.replace(day=2).weekday):  # noqa: B007
        np.testing.assert_array_equal(compiled(X), function(X))


class System:
    """Each instance is named by a counter."""

    count = 0

    def __init__(self):
        self.name = "system[{}]".format(System.count)  # noqa: UP032
        System.count += 1


def extended_by(name):
    letters = []
    letters += name
    return letters.count("5")


def settled(compiled, calls=5):
    """Whether later calls compile nothing."""
    counts = []
    for _ in range(calls):
        compiled(X)
        counts.append(compiled.compilations)
    return counts[-1] == counts[-2]


@pytest.mark.parametrize("transform", [lambda f: f, nl.grad])
def test_a_counter_that_names_objects_is_passed_in(transform):
    def function(x):
        options = {"name": System().name + "$copy"}
        is_generic = "name" in options and re.match(r"system\[\d+\]", options["name"])
        return np.sum(x * x) if is_generic and System() else np.sum(x)

    compiled = nl.jit(transform(function), engine="numpy", fallback="error")
    assert settled(compiled)
    before = System.count
    np.testing.assert_array_equal(compiled(X), 2 * X if transform is nl.grad else 21.0)
    assert System.count == before + 2


@pytest.mark.parametrize(
    "read",
    [
        lambda name: bool(re.search("[05]", name)),
        lambda name: int(re.search(r"\d+", name)[0]),
        lambda name: len(re.findall("5", name)),
        lambda name: {name: 2}.get("system[5]", 1),
        lambda name: dict([(name, 2)]).get("system[5]", 1),  # noqa: C406
        lambda name: len({each for each in (name, "system[5]")}),  # noqa: C416
        lambda name: [name].count("system[5]"),
        lambda name: max(each for each in (name, "system[4]")) == "system[4]",
        lambda name: sum(letter == "5" for letter in name),
        lambda name: [*name].count("5"),
        extended_by,
    ],
)
def test_a_name_that_is_read_shows_the_counter(read, monkeypatch):
    def function(x):
        return x * read(System().name)

    results = []
    for each in (function, nl.jit(function, engine="numpy")):
        monkeypatch.setattr(System, "count", 0)
        results.append([each(X) for _ in range(7)])
    np.testing.assert_array_equal(*results)


def test_a_pattern_sees_the_text_of_an_argument():
    compiled = nl.jit(lambda x: x + bool(re.fullmatch(r"\d\.5", f"{x}")), engine="numpy")
    assert [compiled(x) for x in (1.5, 1.25, 2.5)] == [2.5, 1.25, 3.5]


class Context:
    def __init__(self):
        self.key, self.start = uuid.uuid4(), datetime.datetime.now(datetime.UTC)


def test_a_fresh_identifier_costs_nothing_unless_it_is_used():
    def unused(x):
        return x * 2 if Context().key is not None else x

    compiled = nl.jit(nl.vmap(unused), engine="numpy", fallback="error")
    np.testing.assert_array_equal(compiled(X), 2 * X)
    assert settled(compiled)
    for use in (lambda key: key, str, lambda key: key.int % 2**50, lambda key: f"{key}"):
        used = nl.jit(lambda x, use=use: use(Context().key), engine="numpy", fallback="allow")
        assert len({used(X) for _ in range(3)}) == 3
    keyed = nl.jit(lambda x: {Context().key: x}, engine="numpy", fallback="allow")
    assert len({key for _ in range(3) for key in keyed(X)}) == 3


@pytest.mark.parametrize("x", [X / 5, X - 2, X * 1j, (X - 2).astype("f4"), np.array([-2, 3], "i1")])
def test_emath_is_complex_outside_the_real_domain(x):
    def function(x):
        names = "sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"
        others = np.emath.logn(3, x), np.emath.power(x, 0.5), np.emath.power(2, x)
        return [*(getattr(np.emath, name)(x) for name in names), *others]

    compiled = nl.jit(function, engine="numpy", fallback="error")
    with np.errstate(all="ignore"):
        for each in (x, abs(x) // 8 + x.dtype.type(1)):
            assert_same(compiled(each), function(each))


@pytest.mark.parametrize("function", [np.arcsin, np.arccos, np.arccosh])
def test_a_derivative_along_a_branch_cut_is_that_of_its_side(function):
    def total(x):
        return np.sum(np.imag((1 + 2j) * (function(x + 0j) + 3 * function(np.conj(x + 0j)))))

    agree_in_slope(total, np.array([-2.0, 0.5, 3.0]))


def test_emath_has_derivatives():
    agree_in_slope(lambda x: abs(np.emath.arcsin(x / 3) + np.emath.sqrt(x - 3)).sum(), X)


def secant(a):
    x0, x1 = 1.0, 1.5
    f0, f1 = x0 * x0 - a, x1 * x1 - a
    for _ in range(100):
        x = x1 - f1 * (x1 - x0) / (f1 - f0) if f1 != f0 else x1
        if abs(x1 - x0) <= 1e-15 * abs(x0):
            return x
        x0, f0, x1, f1 = x1, f1, x, x * x - a
        if f1 == 0.0:
            return x1
    raise ValueError("no root")


def bracketed_newton(a):
    low, high, x, old = 0.0, 10.0, 1.0, 5.0
    while abs(x - old) > 1e-15 * abs(x):
        error = x * x - a
        if error < 0.0:
            low = x
        else:
            high = x
        old, x = x, x - error / (2 * x)
        if x > high or x < low:
            x = (low + high) / 2
    return x


@pytest.mark.parametrize("solver", [secant, bracketed_newton])
def test_a_solver_that_hits_its_root_exactly_needs_no_slow_path(solver):
    compiled = nl.jit(nl.grad(solver), engine="numpy")
    np.testing.assert_allclose([compiled(4.0), compiled(9.0)], [1 / 4, 1 / 6], rtol=1e-9)
    assert compiled.compilations == 1


def test_a_polynomial_may_be_trimmed_and_padded_again():
    def total(x):
        trimmed = np.trim_zeros(x * [0, 1, 1], "f")
        return np.sum(np.concatenate([np.zeros(3 - len(trimmed)), trimmed])[1:] ** 2)

    agree_in_slope(total, X)


COMPLEX_FUNCTIONS = """
    sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase polar rect
    isnan isinf isfinite
"""


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS.split())
def test_cmath(name):
    plain = getattr(cmath, name)
    function = (lambda z: plain(z.real, z.imag)) if name == "rect" else (lambda z: plain(z))
    numbers = [0.3 + 0.4j, -2 + 0j, complex(2, -0.0), 0j, 1 + 0j, 1j, 800 + 800j, -3.0, 2]
    agree(function, *numbers, complex(1, np.inf), complex(np.inf, 1), engines=["numpy"])


def test_cmath_has_derivatives():
    agree_in_slope(lambda x: cmath.atanh(x[1]).real + cmath.phase(cmath.log(-x[2], x[1])), X)


def test_a_generated_wrapper_is_followed():
    def inner(scale, x, *rest, shift, **options):
        scale.calls += 1
        return scale.apply(x) + shift if x[0] > 0 else x

    namespace = {"inner": inner}
    exec("def f(s, x, *a, shift=1.0, **k): return inner(s, x, *a, shift=shift, **k)", namespace)
    scale, wrapper = Scale(2.0), namespace["f"]
    scale.calls = 0
    compiled = nl.jit(lambda x: wrapper(scale, x), engine="numpy", fallback="error")
    np.testing.assert_array_equal([compiled(X), compiled(-X)], [2 * X + 1, -X])
    wrapper.__kwdefaults__["shift"] = 3.0
    np.testing.assert_array_equal(compiled(X), 2 * X + 3)
    namespace["inner"] = lambda *args, shift: shift
    assert (compiled(X), scale.calls) == (3.0, 3)


class Remembered(property):
    """A property that keeps its first value, and doubles what it is given."""

    def __get__(self, owner, cls=None):
        if "kept" not in vars(owner):
            owner.kept = super().__get__(owner, cls)
        return owner.kept

    def __set__(self, owner, value):
        super().__set__(owner, 2 * value)


class Named(type):
    size = label = property(lambda cls: "the class's")


class Shape(metaclass=Named):
    label = 3.0
    size = property(lambda self: self.side)
    area = Remembered(lambda self: self.side**2, lambda self, x: setattr(self, "side", x))


def test_properties_of_subclasses_and_metaclasses():
    def function(x):
        shape = Shape()
        shape.area = x
        first = shape.area
        shape.side = x + 1
        return first + shape.area + shape.size * shape.label

    compiled = nl.jit(function, engine="numpy", fallback="error")
    for _ in range(2):
        np.testing.assert_array_equal(compiled(X), function(X))
    assert compiled.compilations == 1


class Signal(np.ndarray):
    def __array_finalize__(self, source):
        self.data_shape = getattr(source, "data_shape", np.shape(source))


def test_a_subclass_that_keeps_a_shape_has_a_gradient_and_a_copy():
    def total(x):
        signal, plain = copy.deepcopy([x.view(Signal), x * 2])
        return np.sum(signal * plain)

    np.testing.assert_array_equal(nl.jit(nl.grad(total), engine="numpy")(X), 4 * X)
