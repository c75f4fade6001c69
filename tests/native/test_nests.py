"""Loop nests around sums become operations on whole arrays, and keep plain NumPy's results."""

import linecache
import random

import numpy as np
import pytest
from native.forcing import forced, tune
from seeds import seeds

import numlift as nl
from numlift.capture.control import policy


@pytest.fixture(autouse=True)
def short_loops_stay_loops(monkeypatch):
    monkeypatch.setattr(policy, "_FUSED_ITERATIONS", 0)


def compare(function, arrays, exact, compiled=None):
    """Both the results and the arguments afterwards."""
    ours, theirs = ([x.copy("K") for x in arrays] for _ in range(2))
    with np.errstate(all="ignore"):
        theirs.append(function(*theirs))
    ours.append((compiled or nl.jit(function, fallback="error"))(*ours))
    for got, expected in zip(ours, theirs, strict=True):
        if expected is not None:
            tolerance = 0 if exact else 1e4 * np.finfo(arrays[0].dtype).eps
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def squares(seed, order, dtype=np.float64):
    return list(np.random.default_rng(seed).normal(size=(3, order, order)).astype(dtype) / 4)


def scalar_product(a, b, c):
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(len(a)):
                total += a[i, k] * b[k, j]
            c[i, j] = 2 * total


def lower_rank_updates(a, b, c):
    for k in range(len(a)):
        for i in range(len(a)):
            c[i, : i + 1] -= a[i, k] * b[: i + 1, k] * 0.3 + b[i, k] * a[: i + 1, k]


def distances(a, b, c):
    out = np.zeros_like(c)
    for i in range(len(a)):
        out[i, i] = -1
        for j in range(i + 1, len(a)):
            for k in range(len(a)):
                out[i, j] += np.square(a[i, k] - b[j, k])
    return out


def lower_times_matrix(a, b, c):
    for i in range(len(a)):
        c[i] = a[i, : i + 1] @ b[: i + 1]


def two_triangles(a, b, c):
    for i in range(len(a)):
        for j in range(i, len(a)):
            c[i, j] = np.sum(a[i, i : j + 1] * b[i : j + 1, j])


def products_of_differences(a, b, c):
    for i in range(len(a)):
        for j in range(len(a)):
            c[i, j] = (a[i] - b[j]) @ (a[i] + b[j])


def filter_bank(a, b, c):
    filters = b[:3, :].repeat(3, axis=0).reshape(3, 3, -1)
    out = np.empty((len(a) // 2 - 1, len(a) - 2, len(b)), a.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = (a[2 * i : 2 * i + 3, j : j + 3, None] * filters).sum(axis=(0, 1))
    return out


def flattened_patches(a, b, c):
    out = np.empty((len(a) - 2, len(a) - 2, len(b)), a.dtype)
    for i in range(len(a) - 2):
        for j in range(len(a) - 2):
            out[i, j] = np.maximum(a[i : i + 3, j : j + 3].ravel() @ b[:9], 0)
    return out


def rows_through_scratch(a, b, c):
    scratch = np.empty(len(a), a.dtype)
    for i in range(len(a)):
        for j in range(len(a)):
            scratch[j] = 0.25
            for k in range(j, len(a)):
                scratch[j] += a[i, k] * b[k, j]
        a[i] = scratch
    return scratch


def rows_that_later_rows_add_to(a, b, c):
    for i in range(len(a)):
        c[:i] += np.outer(a[i, :i], b[i])
        c[i] = c[i] * a[i, i]


def running_sum_in_place(a, b, c):
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(i + 1, len(a)):
                b[i, j] += a[k, i] * b[k, j]


IN_ORDER = [rows_through_scratch, rows_that_later_rows_add_to, running_sum_in_place]
IN_ORDER += [scalar_product, lower_rank_updates, distances]
CONTRACTIONS = [*IN_ORDER, lower_times_matrix, two_triangles, filter_bank, flattened_patches]
CONTRACTIONS.append(products_of_differences)


@pytest.mark.parametrize("function", CONTRACTIONS)
def test_a_nest_becomes_a_contraction(function):
    arrays = squares(0, 29)
    plan = nl.explain(function, *arrays).plan()
    assert "contraction" in plan
    assert ("in order" in plan) == (function in IN_ORDER)
    compare(function, arrays, exact=function in IN_ORDER)


@pytest.mark.parametrize("seed", seeds(range(1)))
@pytest.mark.parametrize("function", CONTRACTIONS)
def test_any_blocking_and_layout(function, seed, monkeypatch):
    chooser = random.Random(f"{function.__name__}{seed}")
    arrays = squares(seed, chooser.randrange(10, 30), chooser.choice([np.float32, np.float64]))
    arrays = [np.asfortranarray(x) if chooser.random() < 0.3 else x for x in arrays]
    with forced(chooser.random()), monkeypatch.context() as patch:
        tune(patch, worth_vectorising_nest=0)
        compare(function, arrays, exact=function in IN_ORDER)


@pytest.mark.parametrize("function", [lower_times_matrix, two_triangles])
def test_what_the_loops_do_not_read_reaches_no_result(function):
    a, b, c = squares(1, 23)
    a[np.triu_indices(23, 1) if function is lower_times_matrix else np.tril_indices(23, -1)] = (
        np.nan
    )
    b[20, 3], b[7, 11] = np.inf, np.nan
    compare(function, [a, b, c], exact=False)


def test_a_relaxed_sum_keeps_the_formula_of_its_terms():
    compiled = nl.jit(distances, fast_math=True)
    assert "contraction" in nl.explain(compiled, *squares(0, 29)).plan()
    compare(distances, squares(0, 29), False, compiled)


def test_integers_that_wrap_round():
    def hashed(a, b, c):
        for i in range(len(a)):
            c[i] = a[i] @ b + np.int64(i) * (2**62 + 1) * 8

    compare(hashed, squares(0, 29), exact=False)


def test_sizes_that_change_between_calls():
    compiled = nl.jit(lower_times_matrix, fallback="error")
    for order in (30, 21, 17, 2, 3, 300, 9):
        compare(lower_times_matrix, squares(order, order), False, compiled)


def test_a_result_that_is_also_a_factor():
    def squared(c):
        scalar_product(c, c, c)

    compare(squared, [squares(2, 14)[0] / 4], exact=True)


def test_a_sum_that_overflows_only_in_another_order():
    a, b, c = squares(3, 40)
    a[39], b[:] = 0, 1
    a[39, [0, 1, 32, 33]] = 1e308, 1e308, -1e308, -1e308

    def rows(a, b, c):
        for i in range(len(a)):
            for j in range(len(a)):
                c[i, j] = np.sum(a[i] * b[j])

    compare(rows, [a, b, c], exact=False)


def generated(chooser):
    """The source of a nest on three square arrays, with any dependences that chance gives it."""

    def span(outer):
        bound = chooser.choice(outer or [None])
        ragged = [("0", bound), ("0", f"{bound} + 1"), (bound, "n"), (f"{bound} + 1", "n")]
        return chooser.choice([("0", "n"), ("0", "n"), ("1", "n - 1"), *(ragged if bound else [])])

    def read(*indices):
        return f"{chooser.choice('aaaabbbbc')}[{', '.join(chooser.sample(indices, 2))}]"

    def term(i, j, k):
        shapes = ["{} * {}", "0.5 * {} * {}", "{} * {} * 0.5", "abs({} - {})", "{} * {} + {} * {}"]
        return chooser.choice(shapes).format(*(read(x, k) for x in (i, j, j, i)))

    def loop(name, *outer):
        return "for {} in range({}, {}):".format(name, *span(list(outer)))

    def cut(*outer):
        return "{}:{}".format(*span(list(outer)))

    i, j, k = chooser.sample("ijk", 3)
    part, summed, sign = cut("i", "j"), cut("i"), chooser.choice("+-")
    target = chooser.choice(["c[i, j]", "c[j, i]"])
    inner = chooser.choice(
        [
            [loop("k", "i", "j"), f" c[{i}, {j}] {sign}= {term(i, j, k)}"],
            ["s = 0.5", loop("k", "i", "j"), f" s {sign}= {term(*'ijk')}", f"{target} = s"],
            [f"c[i, {part}] {sign}= {term('i', part, 'j')}"],
            [f"c[{part}, j] {sign}= {term(part, 'j', 'i')}"],
            [f"{target} += {read('i', part)} @ {read('j', part)}"],
            [f"c[i, j] = c[j, i] = np.sum({term('i', 'j', part)})"],
            [
                f"t[j] = {read('i', ':')} @ {read('j', ':')}",
                f"{target} = t[{chooser.choice('jjj0')}]",
            ],
            [f"{target} = np.max({read('i', ':')} - {read('j', ':')})"],
        ]
    )
    extras = [[], [], [], [f"c[i, {summed}] *= 0.75"], ["c[i, i] = a[i, 1]"], ["b[i] -= a[0]"]]
    extras.append([f"c[{summed}, i] = a[i] @ {chooser.choice('bc')}[:, {summed}]"])
    extras += [[f"{chooser.choice('bc')}[i] += t"], ["t[:] = b[i]"]]
    body = [*chooser.choice(extras), loop("j", "i"), *(f" {x}" for x in inner)]
    body += chooser.choice(extras)
    copies = chooser.choice([[], ["c = c.copy()"]])
    lines = ["n, t = len(a), a[0] * 2", *copies, loop("i"), *(f" {x}" for x in body)]
    lines.append("return c + t")
    return "def function(a, b, c):\n" + "".join(f" {line}\n" for line in lines)


@pytest.mark.parametrize("seed", seeds(range(8)))
def test_generated_nests(seed, monkeypatch):
    chooser, file, names = random.Random(seed), f"<nest {seed}>", {"np": np}
    source = generated(chooser)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    print(source)
    arrays = squares(seed, chooser.randrange(9, 20))
    if chooser.random() < 0.3:
        chooser.choice(arrays)[chooser.randrange(9), chooser.randrange(9)] = np.nan
    with forced(seed), monkeypatch.context() as patch:
        tune(patch, worth_vectorising_nest=0)
        compare(names["function"], arrays, exact="@" not in source and "sum" not in source)
