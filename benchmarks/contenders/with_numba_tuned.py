"""Numba on ``loops``, rewritten: scalars for small arrays, ``prange``, and gradients by hand.

It keeps the order of the arithmetic, as numlift does, so there is no ``fastmath``.
"""

import functools

import numba
import numpy as np

from benchmarks import loops

_serial = numba.njit(error_model="numpy")
_parallel = numba.njit(error_model="numpy", parallel=True)
_inline = numba.njit(error_model="numpy", inline="always")


def prepare(benchmark, arguments):
    return functools.partial(_REWRITTEN[benchmark.make], *arguments)


@_inline
def _multiply(a, b, out):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@_serial
def _kalman(transition, sensor, process_noise, sensor_noise, readings):
    state, covariance, total = np.zeros((4, 1)), np.eye(4), 0.0
    moved, square, cross = np.empty((4, 1)), np.empty((4, 4)), np.empty((4, 2))
    seen, spread, gain = np.empty((2, 1)), np.empty((2, 2)), np.empty((4, 2))
    precision = np.empty((2, 2))
    for t in range(len(readings)):
        _multiply(transition, state, moved)
        _multiply(transition, covariance, square)
        _multiply(square, transition.T, covariance)
        covariance += process_noise
        _multiply(sensor, moved, seen)
        _multiply(covariance, sensor.T, cross)
        _multiply(sensor, cross, spread)
        spread += sensor_noise
        u, v = readings[t, 0] - seen[0, 0], readings[t, 1] - seen[1, 0]
        det = spread[0, 0] * spread[1, 1] - spread[0, 1] * spread[1, 0]
        a, b, c = spread[1, 1] / det, -spread[0, 1] / det, spread[0, 0] / det
        precision[0, 0], precision[0, 1], precision[1, 0], precision[1, 1] = a, b, b, c
        _multiply(cross, precision, gain)
        _multiply(gain, cross.T, square)
        covariance -= square
        for i in range(4):
            state[i, 0] = moved[i, 0] + gain[i, 0] * u + gain[i, 1] * v
        total -= 0.5 * (a * u * u + 2 * b * u * v + c * v * v + np.log(det))
    return total


@_inline
def _slope(contact, recovery, susceptible, infected):
    infections, recoveries = contact * susceptible * infected, recovery * infected
    return -infections, infections - recoveries, recoveries


@_parallel
def _epidemics(rates):
    ends, step = np.empty((len(rates), 3)), 0.25
    for row in numba.prange(len(rates)):
        contact, recovery, s, i, r = rates[row, 0], rates[row, 1], 0.99, 0.01, 0.0
        for _ in range(400):
            s1, i1, r1 = _slope(contact, recovery, s, i)
            s2, i2, r2 = _slope(contact, recovery, s + step / 2 * s1, i + step / 2 * i1)
            s3, i3, r3 = _slope(contact, recovery, s + step / 2 * s2, i + step / 2 * i2)
            s4, i4, r4 = _slope(contact, recovery, s + step * s3, i + step * i3)
            s += step / 6 * (s1 + 2 * s2 + 2 * s3 + s4)
            i += step / 6 * (i1 + 2 * i2 + 2 * i3 + i4)
            r += step / 6 * (r1 + 2 * r2 + 2 * r3 + r4)
        ends[row, 0], ends[row, 1], ends[row, 2] = s, i, r
    return ends


_eccentric_anomaly = _serial(loops.eccentric_anomaly)


@_parallel
def _kepler(mean_anomaly, eccentricity):
    anomaly = np.empty(len(eccentricity))
    for row in numba.prange(len(anomaly)):
        anomaly[row] = _eccentric_anomaly(mean_anomaly[row], eccentricity[row])
    return anomaly


@_parallel
def _mandelbrot(real, imaginary):
    times = np.empty((len(imaginary), len(real)), dtype=np.int64)
    for i in numba.prange(len(imaginary)):
        for j in range(len(real)):
            x, y, count = 0.0, 0.0, 0
            while x * x + y * y <= 4.0 and count < 200:
                x, y = x * x - y * y + real[j], 2.0 * x * y + imaginary[i]
                count += 1
            times[i, j] = count
    return times


@_parallel
def _gravity(position, mass):
    result = np.empty((len(mass), 3))
    for i in numba.prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            if i != j:
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + 1e-4
                pull = mass[j] / (square * np.sqrt(square))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        result[i, 0], result[i, 1], result[i, 2] = ax, ay, az
    return result


@_serial
def _hidden_markov(params, symbols):
    """The gradient comes from the backward recursion of Baum and Welch."""
    transition, emission = params
    steps, n, total = len(symbols), len(transition), 0.0
    beliefs, priors, evidence = np.empty((steps + 1, n)), np.zeros((steps, n)), np.zeros(steps)
    beliefs[0] = 1 / n
    for t in range(steps):
        for i in range(n):
            for j in range(n):
                priors[t, j] += beliefs[t, i] * transition[i, j]
        for j in range(n):
            evidence[t] += priors[t, j] * emission[symbols[t], j]
        for j in range(n):
            beliefs[t + 1, j] = priors[t, j] * emission[symbols[t], j] / evidence[t]
        total += np.log(evidence[t])
    by_transition, by_emission = np.zeros_like(transition), np.zeros_like(emission)
    future, weighted = np.ones(n), np.empty(n)
    for t in range(steps - 1, -1, -1):
        for j in range(n):
            share = future[j] / evidence[t]
            by_emission[symbols[t], j] += priors[t, j] * share
            weighted[j] = emission[symbols[t], j] * share
        for i in range(n):
            ahead = 0.0
            for j in range(n):
                by_transition[i, j] += beliefs[t, i] * weighted[j]
                ahead += transition[i, j] * weighted[j]
            future[i] = ahead
    return total, (by_transition, by_emission)


@_parallel
def _tridiagonal(lower, diagonal, upper, right):
    systems, n = right.shape
    solution = np.empty((systems, n))
    for s in numba.prange(systems):
        c, d = np.empty(n), solution[s]
        c[0], d[0] = upper[s, 0] / diagonal[s, 0], right[s, 0] / diagonal[s, 0]
        for k in range(1, n):
            pivot = diagonal[s, k] - lower[s, k] * c[k - 1]
            c[k] = upper[s, k] / pivot
            d[k] = (right[s, k] - lower[s, k] * d[k - 1]) / pivot
        for k in range(n - 2, -1, -1):
            d[k] -= c[k] * d[k + 1]
    return solution


@_parallel
def _pair_histogram(position):
    parts = numba.get_num_threads()
    counts = np.zeros((parts, 128), dtype=np.int64)
    for part in numba.prange(parts):
        for i in range(part, len(position), parts):
            for j in range(i):
                square = 0.0
                for axis in range(3):
                    gap = abs(position[i, axis] - position[j, axis])
                    square += min(gap, 1.0 - gap) ** 2
                if square < 0.25:
                    counts[part, int(np.sqrt(square) * 200)] += 1
    return counts.sum(axis=0)[:100]


@_parallel
def _barrier_option(shocks):
    paths, steps = shocks.shape
    total = 0.0
    for path in numba.prange(paths):
        value = 100.0
        for step in range(steps):
            value *= np.exp(0.0001 + 0.015 * shocks[path, step])
            if value < 80.0:
                break
        total += max(value - 100.0, 0.0)
    return total / paths


@_parallel
def _page_rank(starts, columns, weights):
    n = len(starts) - 1
    rank, new = np.full(n, 1.0 / n), np.empty(n)
    for _ in range(10):
        for row in numba.prange(n):
            inflow = 0.0
            for k in range(starts[row], starts[row + 1]):
                inflow += weights[k] * rank[columns[k]]
            new[row] = 0.15 / n + 0.85 * inflow
        rank, new = new, rank
    return rank


_REWRITTEN = {
    loops.make_kalman: _kalman,
    loops.make_epidemics: _epidemics,
    loops.make_kepler: _kepler,
    loops.make_mandelbrot: _mandelbrot,
    loops.make_gravity: _gravity,
    loops.make_hidden_markov: _hidden_markov,
    loops.make_tridiagonal: _tridiagonal,
    loops.make_pair_histogram: _pair_histogram,
    loops.make_barrier_option: _barrier_option,
    loops.make_page_rank: _page_rank,
}
