"""Programs in explicit loops, from several fields, with the conventions of ``workloads``.

A function of one row runs under ``vmap`` for numlift, and in a loop over the rows for the others.
"""

import numpy

from benchmarks.workloads import scaled

# Tracking: a Kalman filter on small matrices.


def make_kalman(np):
    def log_likelihood(transition, sensor, process_noise, sensor_noise, readings):
        state, covariance, total = np.zeros(4), np.eye(4), 0.0
        for t in range(len(readings)):
            state = transition @ state
            covariance = transition @ covariance @ transition.T + process_noise
            surprise = readings[t] - sensor @ state
            spread = sensor @ covariance @ sensor.T + sensor_noise
            precision = np.linalg.inv(spread)
            gain = covariance @ sensor.T @ precision
            state = state + gain @ surprise
            covariance = covariance - gain @ sensor @ covariance
            total -= 0.5 * (surprise @ precision @ surprise + np.log(np.linalg.det(spread)))
        return total

    return log_likelihood


def kalman_inputs(scale=1.0):
    readings = numpy.random.default_rng(20).standard_normal((scaled(5000, scale), 2)).cumsum(0)
    transition = numpy.eye(4) + 0.1 * numpy.eye(4, k=2)
    return transition, numpy.eye(2, 4), 0.05 * numpy.eye(4), 0.5 * numpy.eye(2), readings


# Epidemiology: an ODE for each row, by fourth-order Runge-Kutta.


def epidemic(rates):
    def slope(y):
        infections, recoveries = rates[0] * y[0] * y[1], rates[1] * y[1]
        return numpy.array([-infections, infections - recoveries, recoveries])

    y, step = numpy.array([0.99, 0.01, 0.0]), 0.25
    for _ in range(400):
        k1 = slope(y)
        k2 = slope(y + step / 2 * k1)
        k3 = slope(y + step / 2 * k2)
        k4 = slope(y + step * k3)
        y = y + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def make_epidemics(np):
    def epidemics(rates):
        ends = np.empty((len(rates), 3))
        for row in range(len(rates)):
            ends[row] = epidemic(rates[row])
        return ends

    return epidemics


def epidemics_inputs(scale=1.0):
    return (numpy.random.default_rng(21).uniform(0.05, 0.6, (scaled(1000, scale), 2)),)


# Astronomy: Newton's method for each row, until it converges.


def eccentric_anomaly(mean_anomaly, eccentricity):
    anomaly, change = numpy.pi, 1.0
    while abs(change) > 1e-12:
        error = anomaly - eccentricity * numpy.sin(anomaly) - mean_anomaly
        change = error / (1 - eccentricity * numpy.cos(anomaly))
        anomaly -= change
    return anomaly


def make_kepler(np):
    return np.vectorize(eccentric_anomaly)


def kepler_inputs(scale=1.0):
    rng, count = numpy.random.default_rng(22), scaled(200_000, scale)
    return rng.uniform(0, 2 * numpy.pi, count), rng.uniform(0, 0.95, count)


# Graphics: a while loop for each pixel.


def make_mandelbrot(np):
    def escape_times(real, imaginary):
        times = np.zeros((len(imaginary), len(real)), dtype=np.int64)
        for i in range(len(imaginary)):
            for j in range(len(real)):
                x, y, count = 0.0, 0.0, 0
                while x * x + y * y <= 4.0 and count < 200:
                    x, y = x * x - y * y + real[j], 2.0 * x * y + imaginary[i]
                    count += 1
                times[i, j] = count
        return times

    return escape_times


def mandelbrot_inputs(scale=1.0):
    return numpy.linspace(-2.0, 0.6, 500), numpy.linspace(-1.2, 1.2, scaled(300, scale))


# Astrophysics: every pair of bodies.


def make_gravity(np):
    def accelerations(position, mass):
        n = len(mass)
        result = np.zeros((n, 3))
        for i in range(n):
            for j in range(n):
                if i != j:
                    dx = position[j, 0] - position[i, 0]
                    dy = position[j, 1] - position[i, 1]
                    dz = position[j, 2] - position[i, 2]
                    square = dx * dx + dy * dy + dz * dz + 1e-4
                    pull = mass[j] / (square * np.sqrt(square))
                    result[i, 0] += pull * dx
                    result[i, 1] += pull * dy
                    result[i, 2] += pull * dz
        return result

    return accelerations


def gravity_inputs(scale=1.0):
    rng, count = numpy.random.default_rng(23), scaled(1000, scale)
    return rng.standard_normal((count, 3)), rng.uniform(0.5, 2.0, count)


# Genetics: the forward pass of a hidden Markov model.


def make_hidden_markov(np):
    def log_likelihood(params, symbols):
        transition, emission = params
        belief, total = np.ones(len(transition)) / len(transition), 0.0
        for symbol in symbols:
            belief = (belief @ transition) * emission[symbol]
            evidence = belief.sum()
            belief = belief / evidence
            total += np.log(evidence)
        return total

    return log_likelihood


def hidden_markov_inputs(scale=1.0):
    rng = numpy.random.default_rng(24)
    params = rng.dirichlet(numpy.full(12, 9.0), 12), rng.uniform(0.2, 0.8, (20, 12))
    return params, rng.integers(20, size=scaled(20_000, scale))


# Heat flow: a tridiagonal system for each row, by Thomas's algorithm.


def make_tridiagonal(np):
    def solve_all(lower, diagonal, upper, right):
        systems, n = right.shape
        solution = np.empty((systems, n))
        for s in range(systems):
            c, d = np.empty(n), np.empty(n)
            c[0], d[0] = upper[s, 0] / diagonal[s, 0], right[s, 0] / diagonal[s, 0]
            for k in range(1, n):
                pivot = diagonal[s, k] - lower[s, k] * c[k - 1]
                c[k] = upper[s, k] / pivot
                d[k] = (right[s, k] - lower[s, k] * d[k - 1]) / pivot
            solution[s, n - 1] = d[n - 1]
            for k in range(n - 2, -1, -1):
                solution[s, k] = d[k] - c[k] * solution[s, k + 1]
        return solution

    return solve_all


def tridiagonal_inputs(scale=1.0):
    lower, diagonal, upper, right = numpy.random.default_rng(25).random(
        (4, scaled(2000, scale), 200)
    )
    return -lower, diagonal + 2, -upper, right


# Chemistry: a histogram of the distances between particles in a periodic box.


def make_pair_histogram(np):
    def pair_counts(position):
        counts = np.zeros(100, dtype=np.int64)
        for i in range(len(position)):
            for j in range(i):
                square = 0.0
                for axis in range(3):
                    gap = abs(position[i, axis] - position[j, axis])
                    square += min(gap, 1.0 - gap) ** 2
                if square < 0.25:
                    counts[int(np.sqrt(square) * 200)] += 1
        return counts

    return pair_counts


def pair_histogram_inputs(scale=1.0):
    return (numpy.random.default_rng(26).random((scaled(1200, scale), 3)),)


# Finance: an average over simulated paths, each of which may stop early.


def make_barrier_option(np):
    def price(shocks):
        paths, steps = shocks.shape
        total = 0.0
        for path in range(paths):
            value = 100.0
            for step in range(steps):
                value *= np.exp(0.0001 + 0.015 * shocks[path, step])
                if value < 80.0:
                    break
            total += max(value - 100.0, 0.0)
        return total / paths

    return price


def barrier_option_inputs(scale=1.0):
    return (numpy.random.default_rng(27).standard_normal((scaled(5000, scale), 250)),)


# Networks: a sparse matrix in compressed rows, applied again and again.


def make_page_rank(np):
    def page_rank(starts, columns, weights):
        n = len(starts) - 1
        rank = np.full(n, 1.0 / n)
        for _ in range(10):
            new = np.empty(n)
            for row in range(n):
                inflow = 0.0
                for k in range(starts[row], starts[row + 1]):
                    inflow += weights[k] * rank[columns[k]]
                new[row] = 0.15 / n + 0.85 * inflow
            rank = new
        return rank

    return page_rank


def page_rank_inputs(scale=1.0):
    rng, count = numpy.random.default_rng(28), scaled(20_000, scale)
    starts = numpy.concatenate([[0], rng.poisson(15, count).cumsum()])
    columns = rng.integers(count, size=starts[-1])
    return starts, columns, 1.0 / numpy.bincount(columns)[columns]


# Computer science: indices that depend on the data.


def make_insertion_sort(np):
    def insertion_sort(values):
        values = values.copy()
        for i in range(1, len(values)):
            key, j = values[i], i - 1
            while j >= 0 and values[j] > key:
                values[j + 1] = values[j]
                j -= 1
            values[j + 1] = key
        return values

    return insertion_sort


def insertion_sort_inputs(scale=1.0):
    return (numpy.random.default_rng(29).random(scaled(4000, scale)),)
