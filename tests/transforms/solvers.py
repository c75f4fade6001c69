"""Iterations as people write them. Each takes a parameter and a start, and gives its solution."""

import itertools
import math

import numpy as np

RNG = np.random.default_rng(5)
DESIGN, LABELS = RNG.normal(size=(12, 2)), np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 1.0])
COST, SAMPLE = RNG.uniform(size=(3, 3)), RNG.normal(size=10) + np.repeat([-1.0, 1.5], 5)
SPREAD = np.array([0.5, 1.0, 2.0])
GRAM = COST @ COST.T + np.eye(3)


def change_form(a, x):
    change = 1.0
    while change > 1e-12:
        new = np.cos(a * x)
        change, x = abs(new - x), new
    return x


def residual_form(a, x):
    while abs(x**3 + x - a) > 1e-12:
        x = x - (x**3 + x - a) / (3 * x**2 + 1)
    return x


def endless_with_return(a, x):
    while True:
        new = 0.5 * x + 0.4 * np.sin(a + x)
        if abs(new - x) < 1e-12:
            return new
        x = new


def endless_with_break(a, x):
    while True:
        residual = np.exp(x) + x - 3 * a
        if residual**2 < 1e-24:
            break
        x -= 0.2 * residual
    return x


def by_digits(a, x):
    while True:
        x, old = np.cos(a * SPREAD * x / 3), x
        if np.log10(np.max(np.abs(x - old)) + 1e-300) < -12:
            return x


def capped_allclose(a, x):
    for _ in range(200):
        new = np.tanh(a * SPREAD + 0.6 * x[::-1])
        if np.allclose(new, x, rtol=1e-11, atol=1e-12):
            break
        x = new
    else:
        raise RuntimeError("no convergence")
    return x


def short_cap(a, x):
    for _ in range(8):
        error = x * x - a
        if abs(error) < 1e-13:
            return x
        x = x - error / (2 * x)
    return np.nan


def cap_below_the_need(a, x):
    iteration = 0
    while True:
        new, iteration = 0.9 * x + 0.05 * np.cos(a * x), iteration + 1
        if abs(new - x) < 1e-14 or iteration >= 280:
            break
        x = new
    return x


def converged_flag(a, x):
    converged, iteration = False, 0
    while not converged and iteration < 500:
        old, x = x, np.sqrt(a + x)
        converged = math.isclose(x, old, rel_tol=1e-13)
        iteration += 1
    return x


def counted(a, x):
    for iteration in itertools.count():
        old, x = x, 1 / (a + x)
        if abs(x - old) <= 1e-13 * abs(x):
            return x
        if iteration > 1000:
            raise ValueError("too many")


def until_equal(a, x):
    old = -1.0
    while x != old:
        old, x = x, 0.25 * x + a * a
    return x


def secant(a, x):
    other = x + 0.01
    for _ in range(50):
        f, g = x**3 + x - a, other**3 + other - a
        x, other = other, other - g * (other - x) / (g - f)
        if abs(other - x) < 1e-11:
            break
    return other


def newton_with_line_search(a, x):
    def loss(x):
        return np.sum(np.exp(x) - a * SPREAD * x) + 0.1 * np.sum(x) ** 2

    while np.linalg.norm(slope := np.exp(x) - a * SPREAD + 0.2 * np.sum(x)) > 1e-11:
        direction = np.linalg.solve(np.diag(np.exp(x)) + 0.2, slope)
        t = 1.0
        while loss(x - t * direction) > loss(x) - 1e-4 * t * (slope @ direction) + 1e-14:
            t *= 0.5
        x = x - t * direction
    return x


def safeguarded_newton(a, x):
    low, high = 0.0, 4.0
    for _ in range(100):
        f = x**3 + x - a
        if abs(f) < 1e-13:
            break
        if f > 0:
            high = x
        else:
            low = x
        x = x - f / (3 * x**2 + 1)
        if not low <= x <= high:
            x = (low + high) / 2
    return x


def regula_falsi(a, x):
    low, high = 0.0, 2.0
    while True:
        f, g = low**3 + low - a, high**3 + high - a
        x = (low * g - high * f) / (g - f)
        if abs(x**3 + x - a) < 1e-12:
            return x
        if x**3 + x > a:
            high = x
        else:
            low = x


def value_iteration(a, x):
    while True:
        new = np.max(np.log(1 + a * COST) + 0.9 * x, axis=1) - a * SPREAD
        if np.max(np.abs(new - x)) < 1e-12:
            return new
        x = new


def sinkhorn(a, x):
    kernel, error = np.exp(-COST / a), np.inf
    while error > 1e-13:
        u = (SPREAD / 3.5) / (kernel @ x)
        x = (1 / 3) / (kernel.T @ u)
        error = np.abs(u * (kernel @ x) - SPREAD / 3.5).sum()
    return x / x.sum()


def reweighted_least_squares(a, x):
    for _ in range(25):
        mean = 1 / (1 + np.exp(-DESIGN @ x))
        curvature = (DESIGN.T * (mean * (1 - mean))) @ DESIGN + a * np.eye(2)
        step = np.linalg.solve(curvature, DESIGN.T @ (LABELS - mean) - a * x)
        x = x + step
        if step @ step < 1e-24:
            break
    return x


def expectation_maximisation(a, x):
    previous = -np.inf
    for _ in range(500):
        density = np.exp(-0.5 * ((SAMPLE[:, None] - x) / a) ** 2)
        shares = density / density.sum(axis=1, keepdims=True)
        x = SAMPLE @ shares / shares.sum(axis=0)
        likelihood = np.sum(np.log(density.sum(axis=1)))
        if likelihood - previous < 1e-15:
            break
        previous = likelihood
    return x


def power_iteration(a, x):
    matrix = GRAM + a * np.diag(SPREAD)
    while np.linalg.norm(matrix @ x - (x @ matrix @ x) * x) > 1e-12:
        x = matrix @ x
        x /= np.linalg.norm(x)
    return x


def markov_chain(a, x):
    moves = np.exp(a * COST)
    moves = moves / moves.sum(axis=1, keepdims=True)
    while np.abs(x @ moves - x).max() > 1e-13:
        x = x @ moves
    return x


def conjugate_gradients(a, x):
    matrix = GRAM + a * np.diag(SPREAD)
    residual = np.sin(a * SPREAD) - matrix @ x
    direction, size = residual, residual @ residual
    while np.sqrt(size) > 1e-12:
        image = matrix @ direction
        length = size / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        size, old = residual @ residual, size
        direction = residual + size / old * direction
    return x


def gauss_seidel(a, x):
    x, error = x.copy(), 1.0
    while error > 1e-13:
        error = 0.0
        for i in range(3):
            step = (np.sin(a * SPREAD[i]) - GRAM[i] @ x) / GRAM[i, i]
            x[i] += step
            error = max(error, abs(step))
    return x


def masked(a, x):
    x = x.copy()
    active = np.abs(x * x - a * SPREAD) > 1e-13
    while np.any(active):
        x[active] = (x[active] + (a * SPREAD)[active] / x[active]) / 2
        active = np.abs(x * x - a * SPREAD) > 1e-13
    return x


def done_for_good(a, x):
    done = np.zeros(3, bool)
    while not done.all():
        new = np.cos(a * SPREAD * x / 3)
        x, done = np.where(done, x, new), done | (np.abs(new - x) < 1e-13)
    return x


def nested(a, x):
    while abs(x - 0.5 * change_form(0.5 * a + x, 0.5)) > 1e-11:
        x = 0.5 * change_form(0.5 * a + x, 0.5)
    return x


def returning_at_once(a, x):
    if abs(x**3 + x - a) < 1e-11:
        return x
    for _ in range(50):
        step = (x**3 + x - a) / (3 * x**2 + 1)
        x = x - step
        if abs(step) < 1e-12:
            break
    return x


def only_if_needed(a, x):
    if not np.allclose(x, np.cos(a * SPREAD * x / 3), rtol=0, atol=1e-11):
        change = 1.0
        while change > 1e-13:
            old, x = x, np.cos(a * SPREAD * x / 3)
            change = np.linalg.norm(x - old)
    return x


def relative_to_the_data(a, x):
    right = 1e6 * np.sin(a * SPREAD)
    bound, x = 1e-13 * np.linalg.norm(right), 1e6 * x
    while np.linalg.norm(right - GRAM @ x) > bound:
        x = x + 0.2 * (right - GRAM @ x)
    return x / 1e6


def with_a_history(a, x):
    errors = np.zeros(120)
    for iteration in range(120):
        old, x = x, np.cos(a * x)
        errors[iteration] = abs(x - old)
        if abs(x - old) < 1e-12:
            break
    return x


SCALAR, VECTOR = 0.7, np.array([0.5, 0.3, 0.2])
SOLVERS = {
    change_form: SCALAR,
    residual_form: SCALAR,
    endless_with_return: SCALAR,
    endless_with_break: SCALAR,
    capped_allclose: VECTOR,
    by_digits: VECTOR,
    short_cap: SCALAR,
    cap_below_the_need: SCALAR,
    converged_flag: SCALAR,
    counted: SCALAR,
    until_equal: SCALAR,
    secant: SCALAR,
    newton_with_line_search: VECTOR,
    safeguarded_newton: SCALAR,
    regula_falsi: SCALAR,
    value_iteration: VECTOR,
    sinkhorn: VECTOR,
    reweighted_least_squares: np.zeros(2),
    expectation_maximisation: np.array([-1.0, 1.0]),
    power_iteration: VECTOR,
    markov_chain: VECTOR,
    conjugate_gradients: VECTOR,
    gauss_seidel: VECTOR,
    masked: VECTOR,
    done_for_good: VECTOR,
    nested: SCALAR,
    returning_at_once: SCALAR,
    only_if_needed: VECTOR,
    relative_to_the_data: VECTOR,
    with_a_history: SCALAR,
}
