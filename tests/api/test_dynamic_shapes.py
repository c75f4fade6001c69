"""One compiled program serves many sizes, and still gives NumPy's answers and errors."""

import math

import numpy as np
import pytest
from capture.agreement import ENGINES, agree, assert_same
from numpy_programs import generate

import numlift as nl
from numlift.engines.native import NativeExecutable

ROWS = [20, 30, 11, 2, 57, 9, 3, 20]
TABLE = np.zeros((600, 2))


def table(rows, columns=3):
    return np.random.default_rng(rows).uniform(0.5, 1.5, (rows, columns))


def recurrence(x):
    level = np.zeros(len(x))
    for t in range(1, x.shape[0]):
        level[t] = 0.9 * level[t - 1] + x[t, 0]
    return level


def checked(x):
    n, k = x.shape
    assert n > 0 and x.ndim == 2
    if len(x) != len(x[:, 1]) or x.shape != (n, k) or n == 5:
        raise ValueError("misshapen")
    return x.sum() / (n - 1)


def counted_down(x):
    i, total = len(x), 0.0
    while i > 0:
        i -= 1
        total = total * 0.5 + x[i, 1]
    return total


def scaled_in_place(x):
    x[1:] *= 2
    x[-1, 0] = len(x)


def summed_by_row(x):
    total = 0.0
    for row in x:
        total += row[0] * row[1]
    return total


DYNAMIC = [
    recurrence,
    checked,
    counted_down,
    scaled_in_place,
    summed_by_row,
    lambda x: (len(x), x.shape, x.size, np.shape(x), 2 * len(x) + 1, len(x) // 2, len(x) / 4),
    lambda x: (np.mean(x), x.mean(0), x.std(0, ddof=1), x.max(0), x.argmin(0), np.cumsum(x, 0)),
    lambda x: (x[1:] - x[:-1], x[::2] * 1, x[::-3] * 1, x[-1] * 1, x[:5] * 1, x[len(x) // 2 :] * 1),
    lambda x: (
        x.reshape(-1) * 1,
        x.reshape(len(x), -1, 1) * 1,
        x.T.ravel(),
        x[:, :1].squeeze() * 1,
    ),
    lambda x: (np.arange(len(x)), np.linspace(0, 1, len(x)), np.ones(x.shape), np.eye(len(x))),
    lambda x: (x.T @ x, x @ x.T, np.linalg.solve(x.T @ x + np.eye(3), x.sum(0))),
    lambda x: (np.concatenate([x, x[1:]]), np.stack([x, x]), np.diff(x, axis=0), np.roll(x, 1, 0)),
    lambda x: (np.sort(x, 0), x[x[:, 0] > 1], np.where(x > 1, x, 0), x[np.argsort(x[:, 0])]),
    lambda x: (math.sqrt(len(x)), np.log(len(x)), x.astype(np.float32) / len(x), max(len(x), 1.0)),
    lambda x: (x[: int(0.8 * len(x))].sum(0), x[int(0.8 * len(x)) :] * 2),
    lambda x: sum(x[i, 0] * i for i in range(len(x))),
    lambda x: np.convolve(x[:, 0], [1.0, 2.0], "valid"),
    lambda x: nl.grad(lambda x: np.sum(np.sin(x[1:] * x[:-1])) + recurrence(x)[-1])(x),
    lambda x: nl.hessian(lambda b: np.mean(np.exp(x @ b)))(np.ones(3)),
    lambda x: nl.vmap(lambda row: row[0] if row[1] > 1 else len(x) * row[2])(x),
]


@pytest.mark.parametrize("function", DYNAMIC)
def test_the_second_compilation_serves_every_row_count(function):
    assert agree(function, *map(table, ROWS)).compilations == 2


def halves(x):
    return x.sum(0) if len(x) <= 16 else halves(x[: len(x) // 2]) * 0.5 + halves(x[len(x) // 2 :])


def recovering(x):
    try:
        return x[1:, 0] + np.ones(10)
    except ValueError:
        return -1.0


def aliased(x):
    y = x * 2
    return y, y[1:]


@pytest.mark.parametrize(
    "function",
    [
        halves,
        recovering,
        lambda x: x * 2 if len(x) % 2 else x.sum(),
        lambda x: np.array([row[0] for row in x]),
        lambda x: f"{len(x)} rows of {x.shape}",
        lambda x: {11: 1.0, 30: 2.0}.get(len(x), 3.0) + len([0] * len(x)),
        lambda x: (math.comb(len(x), 2), 3 ** len(x) % 7, np.hamming(len(x))),
        lambda x: (min(len(x), 10.5), np.median(x, 0)),
        lambda x: x[1:, 0] + np.arange(10),
        lambda x: x[25] + x.reshape(2, -1)[0, 0],
        lambda x: np.int8(1) + len(x),
    ],
)
def test_python_may_need_the_size(function):
    agree(function, *map(table, [20, 30, 11, 2, 1, 0, 9, 130, 30]), engines=["numpy"])


def test_a_sweep_compiles_twice(monkeypatch):
    kernels, compile_kernel = [], NativeExecutable._compile
    monkeypatch.setattr(
        NativeExecutable, "_compile", lambda *args: kernels.append(1) or compile_kernel(*args)
    )
    layouts = [np.asarray, np.asfortranarray, lambda x: x[::-1], lambda x: x.T.copy().T[1:]]
    for arrange in layouts:
        kernels.clear()
        compiled = nl.jit(lambda x, w: np.tanh(x * w[:, None]).mean(0))
        for rows in range(120, 20, -1):
            x = arrange(table(rows))
            w = np.linspace(0, 1, len(x))
            assert_same(compiled(x, w), np.tanh(x * w[:, None]).mean(0))
        assert compiled.compilations == len(kernels) == 2


def test_a_rowwise_sweep_compiles_twice():
    profiler = nl.Profiler()
    model = nl.rowwise(lambda b, row, draws: np.mean(np.sin(row @ b + draws)), profiler=profiler)
    b = np.array([0.1, 0.2, 0.3])
    for rows in range(10, 1010, 10):
        x, draws, weights = table(rows), table(rows, 12), np.arange(rows) / rows
        total = model.total(b, x, draws, weights=weights, order=2, bhhh=True)
        slopes = np.cos((x @ b)[:, None] + draws).mean(1)
        assert_same(total.gradient, (weights * slopes) @ x)
    assert sum(program.compilations for program in model._programs.values()) == 2


def test_a_large_captured_array_may_change_size(monkeypatch):
    compiled = nl.jit(lambda b: (TABLE @ b).mean() + len(TABLE))
    for rows in range(600, 610):
        monkeypatch.setitem(globals(), "TABLE", table(rows, 2))
        assert_same(compiled(np.ones(2)), TABLE.sum(1).mean() + rows)
    assert compiled.compilations == 2


def test_short_axes_stay_fixed_until_they_keep_changing():
    compiled, counts = nl.jit(lambda x: x.sum(0)), []
    for shape in [(20, 3), (30, 4), (40, 4), (40, 5), (50, 6), (1, 6), (0, 6), (60, 7)]:
        assert_same(compiled(table(*shape)), table(*shape).sum(0))
        counts.append(compiled.compilations)
    assert counts == [1, 2, 2, 3, 3, 4, 5, 5]


@pytest.mark.parametrize("engine", ENGINES)
def test_sizes_that_part_company(engine):
    compiled = nl.jit(lambda x, y: x + y, engine=engine)
    for n in (10, 20, 30):
        compiled(np.ones(n), np.ones(n))
    with pytest.raises(ValueError, match=r"shapes \(30,\) \(40,\)"):
        compiled(np.ones(30), np.ones(40))
    assert_same(compiled(np.ones(30), np.ones(1)), np.full(30, 2.0))
    assert_same(compiled(np.ones(50), np.ones(50)), np.full(50, 2.0))


def test_views_and_overlap_keep_their_meaning():
    def shifted(a, b):
        a += 1
        return b.sum()

    views, writer = nl.jit(aliased), nl.jit(shifted)
    for n in (10, 20, 30, 40):
        assert np.shares_memory(*views(np.ones(n)))
        x = np.zeros(n + 1)
        assert writer(x[1:], x[:-1]) == n - 1


def test_effects_happen_once_when_a_size_turns_out_to_matter(capsys):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)

    def noisy(x, rng):
        print("called")
        return rng.normal() + (x[1:] + np.ones(5) if len(x) < 7 else x)

    compiled = nl.jit(noisy)
    for n in (10, 20, 6, 2, 30):
        got = compiled(np.ones(n), rng)
        assert capsys.readouterr().out == "called\n"
        assert_same(got, noisy(np.ones(n), twin))
        capsys.readouterr()


def resized(argument, growth):
    """Equal sizes stay equal, and the layout stays of its kind."""
    if not np.ndim(argument):
        return argument
    shape = [n + growth * (n > 3) for n in argument.shape]
    array = np.resize(argument, shape)
    return np.asfortranarray(array) if argument.flags.fnc else array


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_generated_functions_over_changing_shapes(seed):
    function, arguments, source, tolerance = generate(seed)
    compiled = nl.jit(function)
    for growth in (0, 6, 7, -2, 12):
        given = [resized(argument, growth) for argument in arguments]
        try:
            expected = function(*given)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*given)
            continue
        for got, want in zip(compiled(*given), expected, strict=True):
            bound = tolerance * (np.asarray(want).dtype.kind == "f")
            np.testing.assert_allclose(got, want, bound, bound, err_msg=source, strict=True)


@pytest.mark.parametrize("first", [1, 2, 5])
def test_a_sweep_from_a_few_rows_compiles_twice(first):
    compiled = nl.jit(lambda beta, x: np.sum(x @ beta))
    for rows in range(first, first + 100):
        assert compiled(np.ones(3), np.ones((rows, 3))) == 3 * rows
    assert compiled.compilations == 2
