"""Numba: plain loops as they are written, and gradients derived by hand."""

import functools

import numba
import numpy as np

from benchmarks import workloads

_compile = functools.partial(numba.njit, error_model="numpy")


def prepare(benchmark, arguments):
    function = _BY_HAND[benchmark.make] if benchmark.order else _compile(benchmark.make(np))
    return functools.partial(function, *arguments)


@_compile(parallel=True, fastmath=True)
def _mixed_logit(params, rows, draws):
    asc_train, asc_car, b_cost, b_time, b_time_sd = params
    time, cost, available, chosen = rows
    values, scores = np.empty(len(draws)), np.empty((len(draws), 5))
    for n in numba.prange(len(draws)):
        t0, t1, t2 = time[n]
        c0, c1, c2 = cost[n]
        y0, y1, y2 = chosen[n]
        total = by_train = by_metro = by_car = by_draw = 0.0
        for draw in draws[n]:
            slope = b_time + b_time_sd * draw
            w0 = available[n, 0] * np.exp(asc_train + b_cost * c0 + slope * t0)
            w1 = available[n, 1] * np.exp(b_cost * c1 + slope * t1)
            w2 = available[n, 2] * np.exp(asc_car + b_cost * c2 + slope * t2)
            scale = 1 / (w0 + w1 + w2)
            p = (w0 * y0 + w1 * y1 + w2 * y2) * scale
            r0, r1, r2 = p * (y0 - w0 * scale), p * (y1 - w1 * scale), p * (y2 - w2 * scale)
            total += p
            by_train += r0
            by_metro += r1
            by_car += r2
            by_draw += draw * (r0 * t0 + r1 * t1 + r2 * t2)
        values[n] = np.log(total / draws.shape[1])
        scores[n, 0] = by_train / total
        scores[n, 1] = by_car / total
        scores[n, 2] = (by_train * c0 + by_metro * c1 + by_car * c2) / total
        scores[n, 3] = (by_train * t0 + by_metro * t1 + by_car * t2) / total
        scores[n, 4] = by_draw / total
    return values.sum(), scores.sum(axis=0)


@_compile
def _rosenbrock(x):
    value, gradient = 0.0, np.zeros(len(x))
    for i in range(len(x) - 1):
        gap = x[i + 1] - x[i] ** 2
        value += 100 * gap**2 + (1 - x[i]) ** 2
        gradient[i] -= 400 * x[i] * gap + 2 * (1 - x[i])
        gradient[i + 1] += 200 * gap
    return value, gradient


@_compile
def _garch(params, returns):
    mean, omega, alpha, beta = params
    shocks = returns - mean
    variance = np.mean(shocks**2)
    # The variance's derivative by each parameter, carried forward.
    by_mean, by_omega, by_alpha, by_beta = -2 * np.mean(shocks), 0.0, 0.0, 0.0
    value, gradient = 0.0, np.zeros(4)
    for shock in shocks:
        value -= 0.5 * (np.log(2 * np.pi * variance) + shock**2 / variance)
        slope = 0.5 * (shock**2 / variance - 1) / variance
        gradient[0] += slope * by_mean + shock / variance
        gradient[1] += slope * by_omega
        gradient[2] += slope * by_alpha
        gradient[3] += slope * by_beta
        by_mean = beta * by_mean - 2 * alpha * shock
        by_omega = beta * by_omega + 1
        by_alpha = beta * by_alpha + shock**2
        by_beta = beta * by_beta + variance
        variance = omega + alpha * shock**2 + beta * variance
    return value, gradient


_BY_HAND = {
    workloads.make_mixed_logit: _mixed_logit,
    workloads.make_rosenbrock: _rosenbrock,
    workloads.make_garch: _garch,
}
