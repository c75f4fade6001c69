"""Python and NumPy as scientific libraries write them, each reduced to a few lines."""

import collections
import copy
import datetime
import fractions
import functools
import inspect
import itertools
import pathlib
import re

import numpy as np
import pytest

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
    assert not nl.explain(compiled, X).recompilations


def test_a_method_is_guarded_by_its_owner_and_its_function():
    def function(x):
        return np.apply_along_axis(method, 0, X) * x * count()

    compiled, count = nl.jit(function, engine="numpy"), DAY.toordinal
    for method in (SCALE.apply, Scale(5.0).apply, SCALE.halve):  # noqa: B007
        np.testing.assert_array_equal(compiled(X), function(X))
    for count in (DAY.weekday, DAY.replace(day=2).weekday):  # noqa: B007
        np.testing.assert_array_equal(compiled(X), function(X))
