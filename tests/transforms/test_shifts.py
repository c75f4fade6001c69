"""Which maxima are found to cancel. The oracle moves each marked value and compares the outputs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import numlift as nl
from numlift.ir import Equation, Var, check, execute
from numlift.ops import primitives as p
from numlift.passes.autodiff.forward import jvp
from numlift.passes.autodiff.shifts import cancelling_maxima
from numlift.passes.structure import restaged
from numlift.transforms import simplify

# Square, so that a change along the wrong axis would still fit.
U = np.random.default_rng(0).normal(size=(4, 4))
ROWS, CHOICE = np.arange(4), np.array([2, 0, 0, 3])
AVAILABLE = np.array([[1, 0, 1, 1], [1, 1, 1, 0], [1, 1, 1, 1], [0, 1, 0, 1]], bool)


def centred(u):
    return u - u.max(axis=1, keepdims=True)


def normalised(e, axis=1):
    return e / e.sum(axis, keepdims=True)


def log_sum_exp(u):
    m = u.max()
    return m + np.log(np.sum(np.exp(u - m)))


def with_temperature(u):
    m, t = u.max(1), 1 + u[0, 0] ** 2
    return m + t * np.log(np.exp((u - m[:, None]) / t).sum(1))


def add_exp(u):
    m = np.maximum(u, u.T * 2)
    return m + np.log(np.exp(u - m) + np.exp(u.T * 2 - m))


def outside_option(u):
    m = np.maximum(u.max(1, keepdims=True), 0)
    return np.exp(u - m) / (np.exp(-m) + np.exp(u - m).sum(1, keepdims=True))


def guarded(u):
    m = u.max(1)
    m = np.where(np.isfinite(m), m, 0)
    return np.log(np.exp(u - m[:, None]).mean(1)) + m


def by_minimum(u):
    m = u.min(0)
    return m - np.log(np.ones(4) @ np.exp(m - u))


def python_max(u):
    m = max(u[0, 0], u[0, 1])
    return m + np.log(np.exp(u[0, 0] - m) + np.exp(u[0, 1] - m))


def stacked(u):
    m = np.maximum(u[0], u[1])
    return normalised(np.stack([np.exp(u[0] - m), np.exp(u[1] - m)]), 0)


def in_a_loop(u):
    alpha = u[0]
    for t in range(100):
        m = alpha.max()
        alpha = np.log(np.exp(alpha - m) @ np.exp(u)) + m - 1 - u[t % 4]
    return alpha


def in_a_branch(u):
    return log_sum_exp(u) if u[0, 0] > 0 else u[1, 1]


def summed_by_a_loop(u, start=0.0):
    m, total = u.max(), start
    for t in range(100):
        total += np.exp(u[t % 4, 1] - m)
    return m + np.log(total)


def filled_by_a_loop(u):
    m, e = u.max(), np.zeros(100)
    for t in range(100):
        e[t] = np.exp(u[t % 4, 1] - m)
    return e / e.sum()


def rows_in_a_loop(u, lag=0):
    z, total = centred(u), 0.0
    sums = np.exp(z).sum(1)
    for t in range(100):
        total += z[t % 4, 1] - np.log(sums[(t + lag) % 4] ** 2) / 2 * (1 + lag * t)
    return total


def online(u):
    m, total = u[0], np.ones(4)
    for row in (u[1], u[2], u[3]):
        new = np.maximum(m, row)
        m, total = new, total * np.exp(m - new) + np.exp(row - new)
    return m + np.log(total)


def chosen(z, rows=ROWS):
    return z[rows, CHOICE] - np.log(np.sum(AVAILABLE * np.exp(z), 1))[rows]


CANCEL = {
    "softmax": lambda u: normalised(np.exp(centred(u))),
    "global": lambda u: normalised(np.exp(u - u.max())),
    "chosen": lambda u: chosen(centred(u)),
    "other rows": lambda u: chosen(centred(u), CHOICE),
    "summed apart": lambda u: (
        centred(u)[ROWS, CHOICE].sum() - np.log(np.exp(centred(u)).sum(1)).sum()
    ),
    "masked weights": lambda u: normalised(np.where(AVAILABLE, np.exp(centred(u)), 0)),
    "masked utilities": lambda u: normalised(np.exp(np.where(AVAILABLE, centred(u), -np.inf))),
    "transposed": lambda u: normalised(np.exp(centred(u).T), 0),
    "reshaped": lambda u: normalised(np.exp(centred(u)).reshape(4, 2, 2), 2),
    "cumulative": lambda u: normalised(np.cumsum(np.exp(centred(u)), 1)),
    "scipy": lambda u: special.softmax(centred(u), axis=1) + np.exp(u),
    "vmap": nl.vmap(log_sum_exp),
    "vmap of a branch": lambda u: nl.vmap(in_a_branch)(u.reshape(4, 2, 2)),
} | {
    f.__name__: f
    for f in (
        *(log_sum_exp, with_temperature, add_exp, outside_option, guarded, by_minimum, python_max),
        *(stacked, in_a_loop, in_a_branch, summed_by_a_loop, filled_by_a_loop, rows_in_a_loop),
        online,
    )
}


@nl.custom_jvp
def doubled_slope(x):
    return x


doubled_slope.defjvps(lambda t, result, x: 2 * t)


def compounded(u):
    m, total = u.max(), 1.0
    for _ in range(100):
        total = total * np.exp(u[0, 0] - m) ** 0.01
    return np.log(total) + 0.01 * m


def rescaled_in_a_loop(u):
    m, total, t = u.max(), 0.0, 1.0
    for n in range(100):
        t = 1 + 0.01 * n
        total += np.exp((u[0, 0] - m) / t)
    return t * np.log(total) + m


REMAIN = {
    "not added back": lambda u: np.log(np.exp(centred(u)).sum(1)),
    "added twice": lambda u: log_sum_exp(u) + u.max(),
    "also returned": lambda u: (log_sum_exp(u), u.max()),
    "weights returned": lambda u: (normalised(np.exp(centred(u))), np.exp(centred(u))),
    "wrong axis": lambda u: normalised(np.exp(centred(u)), 0),
    "wrong broadcast": lambda u: normalised(np.exp(u - u.max(1))),
    "transposed": lambda u: normalised(np.exp(centred(u)).T),
    "reversed": lambda u: np.log(np.exp(centred(u)).sum(1)) + u.max(1)[::-1],
    "reshaped": lambda u: normalised(np.exp(centred(u)).reshape(2, 8)),
    "other rows": lambda u: centred(u)[CHOICE, ROWS] - np.log(np.exp(centred(u)).sum(1)),
    "epsilon": lambda u: np.exp(centred(u)) / (np.exp(centred(u)).sum(1, keepdims=True) + 1e-3),
    "masked by one": lambda u: normalised(np.where(AVAILABLE, np.exp(centred(u)), 1)),
    "masked by zero": lambda u: normalised(np.exp(np.where(AVAILABLE, centred(u), 0))),
    "clipped": lambda u: normalised(np.exp(np.maximum(centred(u), -1))),
    "weighted": lambda u: normalised(np.exp(centred(u) * u)),
    "compared": lambda u: np.where(u.max() > 0, log_sum_exp(u), 0),
    "contracted": lambda u: normalised(u @ np.exp(centred(u))),
    "held": lambda u: u.max() + np.log(np.exp(nl.stop_gradient(u - u.max())).sum()),
    "custom rule": lambda u: nl.grad(
        lambda v: v.max() + np.log(np.exp(doubled_slope(v - v.max())).sum())
    )(u),
    "sum from one": lambda u: summed_by_a_loop(u, 1.0),
    "lagged rows": lambda u: rows_in_a_loop(u, 1),
    "compounded": compounded,
    "rescaled in a loop": rescaled_in_a_loop,
}


def marks(program):
    return sum(equation.primitive is p.cancelling for equation in program.walk())


def mark_cancelling(program):
    held = cancelling_maxima(program)

    def marked(program):
        equations = []
        for equation in program.equations:
            nested = (
                {k: marked(x) for k, x in equation.params.items() if x in equation.programs}
                if equation.programs
                else {}
            )
            raw = tuple(Var(x.type) if x in held else x for x in equation.results)
            equations.append(replace(equation, results=raw, params={**equation.params, **nested}))
            pairs = zip(raw, equation.results, strict=True)
            equations += [Equation(p.cancelling, (x,), (y,)) for x, y in pairs if x is not y]
        return replace(program, equations=tuple(equations))

    return marked(program) if held else program


def before_and_after(function):
    program = simplify(nl.trace(function)(U), expand=True)
    check(marked := mark_cancelling(program))
    return program, marked


def with_marked_values_moved(program):
    def emit(equation, operands):
        return (
            [operands[0] + np.sin(9 * operands[0])] if equation.primitive is p.cancelling else None
        )

    return restaged(program, emit)


@pytest.mark.parametrize("name", CANCEL)
def test_a_maximum_that_cancels_is_held(name):
    program, marked = before_and_after(CANCEL[name])
    assert marks(marked) > marks(program)
    assert marks(mark_cancelling(marked)) == marks(marked)
    if name != "scipy":  # Its own marked value is compared with the elements.
        assert_allclose(execute(with_marked_values_moved(marked), [U]), execute(program, [U]))
    directions = np.random.default_rng(1).normal(size=(3, *U.shape))
    for point in (U, 0 * U) if name != "python_max" else (U,):
        got, want = (
            execute(jvp(jvp(each, [True]), [True, True]), [point, *directions])
            for each in (marked, program)
        )
        assert_allclose(got, want, atol=1e-9)


@pytest.mark.parametrize("name", REMAIN)
def test_a_maximum_that_matters_is_left(name):
    program, marked = before_and_after(REMAIN[name])
    assert marked is program
