"""The cases behind coverage, on each framework. Many share one compiled program."""

import numpy as np
import pytest
from engines.sampling import batches
from ops.claims import ENTRIES, TABLE, VARIED, WITNESSES, _returns, names_in
from ops.expressions import PLAIN
from ops.harness import assert_same, outcome
from ops.test_table import ROUNDING, check_values, digest

import numlift as nl
from numlift.errors import FallbackError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

# XLA flushes subnormal numbers to zero.
CASES = [case for case in TABLE if "1e-310" not in case.text]
SMOOTH = list(dict.fromkeys(WITNESSES["differentiable"].values()))


def text_of(case):
    return case.text


def comparable(engine, cases):
    """PyTorch's LAPACK chooses other signs for eigenvectors and singular vectors."""
    vectors = {"numpy.linalg.eigh", "numpy.linalg.svd"} if engine == "torch" else set()
    return [case for case in cases if vectors.isdisjoint(names_in(case))]


def together(engine, functions, arguments):
    def each(arguments):
        return [function(*given) for function, given in zip(functions, arguments, strict=True)]

    return nl.jit(each, engine=engine, fallback="allow")(arguments)


def assert_all_same(cases, results, expected, rounding):
    wrong = []
    for case, got, want in zip(cases, results, expected, strict=True):
        try:
            assert_same(got, want, rounding)
        except AssertionError as error:
            wrong.append(f"{case.text}: {error}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("cases", batches(CASES, 12, 45, text_of))
def test_values(engine, cases):
    cases = comparable(engine, cases)
    expected = {case: outcome(case.function(PLAIN), case.arguments) for case in cases}
    for case in cases:
        if isinstance(expected.get(case), Exception):
            compiled = nl.jit(case.function(PLAIN), engine=engine, fallback="allow")
            check_values(compiled, case.arguments, expected.pop(case))
    functions = [case.function(PLAIN) for case in expected]
    results = together(engine, functions, [case.arguments for case in expected])
    assert_all_same(expected, results, expected.values(), ROUNDING)


def gradient_of(case):
    function = case.function(PLAIN)
    varied = tuple(k for k, name in enumerate(case.names) if name in VARIED)
    return nl.grad(lambda *arguments: digest(function(*arguments)), varied)


@pytest.mark.parametrize("cases", batches(SMOOTH, 8, 60, text_of))
def test_gradients(engine, cases):
    cases = [
        c
        for c in comparable(engine, cases)
        if all(ENTRIES[name].differentiable for name in names_in(c))
    ]
    functions, arguments = list(map(gradient_of, cases)), [case.arguments for case in cases]
    results, expected = (together(name, functions, arguments) for name in (engine, "numpy"))
    for case, got, want in zip(cases, results, expected, strict=True):
        tolerance = 1e-2 if "16" in case.text or "half" in case.text else 1e-6
        for one, other in zip(got, want, strict=True):
            np.testing.assert_allclose(one, other, tolerance, tolerance / 100, err_msg=case.text)


def test_nine_in_ten_of_numpys_names_need_no_fallback(engine):
    native, entries = nl.coverage("native"), nl.coverage(engine)
    names = [name for name in native if name.startswith("numpy.") and native[name].compiled]
    assert sum(entries[name].compiled for name in names) >= 0.9 * len(names)
    assert set(nl.not_implemented(engine)) >= set(nl.not_implemented("native"))


@pytest.mark.parametrize("names", batches([n for n in ENTRIES if ENTRIES[n].compiled], 700, 5))
def test_coverage_tells_what_falls_back(engine, names):
    entries = nl.coverage(engine)

    def falls_back(case):
        """Preparing an executable reports its fallbacks, and compiles nothing yet."""
        compiled = nl.jit(case.function(PLAIN), engine=engine, fallback="error")
        try:
            compiled._specialisation_for(*case.arguments)
        except FallbackError:
            return True
        return False

    for name in names:
        claims = {
            case: all(entries[n].compiled for n in names_in(case))
            for case in TABLE
            if name in names_in(case) and _returns(case)
        }
        if entries[name].compiled:
            fair = [case for case in claims if claims[case]]
            assert not fair or not all(map(falls_back, fair)), name
        else:
            assert any(map(falls_back, claims)) or not claims, name
