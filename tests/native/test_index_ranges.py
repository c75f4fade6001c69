"""An index check is dropped or hoisted only where that changes no result and no error."""

import random
import runpy

import numpy as np
import pytest
from seeds import seeds

import numlift as nl


def laid_out_alike(array):
    """A copy, which is transposed and reversed if the array is."""
    return array.T[::-1].copy()[::-1].T if array.strides[-1] < 0 else array.copy()


def outcome(function, *arguments):
    """The result or the error, and what the arguments hold afterwards."""
    copies = [laid_out_alike(x) if isinstance(x, np.ndarray) else x for x in arguments]
    try:
        result = np.asarray(function(*copies)).tolist()
    except IndexError as error:
        result = str(error).splitlines()[0]
    return result, [np.asarray(x).tolist() for x in copies]


def checks_in(function, *arguments):
    return nl.explain(function, *arguments).plan().count("check_index")


def test_a_search_that_tests_its_index_needs_no_check():
    def sink_last(a):
        key, j = a[-1], len(a) - 2
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        return j

    a = np.r_[np.arange(1.0, 30), 0]
    assert checks_in(sink_last, a) == 0
    assert "polls" not in nl.explain(sink_last, a).plan()
    assert outcome(nl.jit(sink_last), a) == outcome(sink_last, a)


def test_a_count_that_is_an_argument_is_checked_once():
    def upper_sums(a, n):
        sums = np.zeros(len(a))
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                sums[i] += a[i, j] * a[j, i + 1]
        return sums

    a, compiled = np.arange(400.0).reshape(20, 20), nl.jit(upper_sums)
    assert checks_in(upper_sums, a, 20) <= 1
    for n in (20, 7, 0, -3, 21, 1 << 40):
        assert outcome(compiled, a, n) == outcome(upper_sums, a, n)


def source_of(seed):
    """Loops whose indices are in range, or only just fail to be."""
    pick = random.Random(seed).choice

    def near(name):
        return pick([name, name, f"{name} + 1", f"{name} - 1", f"n - {name}", f"2 * {name}"])

    def test(name):
        limit = pick(["0", "1", "n", "len(a)", "len(a) - 1", "i"])
        return f"{near(name)} {pick(['<', '<=', '>', '>=', '==', '!='])} {limit}"

    step, limit = pick(
        [("-= 1", "j >= 0"), ("-= 2", "j > -2"), ("+= 1", "j < len(a)"), ("+= 1", "j <= n")]
    )
    steps = pick(["n", "1, n", "n - 1", "len(a)", "n - 1, -1, -1", "0, n, 2"])
    going = pick([f"a[{near('j')}] > 2", test("j")])
    lines = [
        "def f(a, n):",
        "    total, m = 0.0, 0",
        f"    for i in range({steps}):",
        f"        total += a[{near('i')}]" if pick([True, False]) else "",
        f"        if {test('i')} {pick(['and', 'or'])} {test('m')}:",
        f"            a[{near(pick('im'))}] += 1",
        f"            m {pick(['+= 1', '-= 1', '= i'])}",
        "        else:",
        f"            total -= a[{near(pick('im'))}]",
        f"        j = {near('i')}",
        f"        while {limit} and {going}:",
        f"            total += a[{near('j')}]",
        f"            j {step}",
        "    return total",
    ]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", seeds([0, 1]))
def test_generated_indices(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(source_of(seed))
    f = runpy.run_path(str(path))["f"]
    compiled, rng = nl.jit(f, fallback="error"), np.random.default_rng(seed)
    for length, n in [(12, 12), (12, 5), (12, 11), (12, 13), (12, -1), (15, 15), (1, 1), (15, 7)]:
        a = rng.integers(9, size=length) * 1.0
        assert outcome(compiled, a, n) == outcome(f, a, n)


def test_the_other_side_of_a_test_for_the_edge_needs_no_check():
    def paths(t):
        for i in range(len(t)):
            for j in range(len(t)):
                if i == 0 or j == 0:
                    t[i, j] = 1
                else:
                    t[i, j] = t[i - 1, j] + t[i, j - 1]

    t = np.zeros((20, 20), int)
    assert checks_in(paths, t) == 0
    assert outcome(nl.jit(paths), t) == outcome(paths, t)
