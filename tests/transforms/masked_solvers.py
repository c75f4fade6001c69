"""Fixed-count loops whose updates stop on a tolerance, and loops that only look like them.

Each solver takes a parameter and a start, and tends to ``sqrt(a * SPREAD)``, or to ``sqrt(a)``.
"""

import math

import numpy as np

SPREAD = np.linspace(0.5, 2.0, 10)


def by_where(a, x):
    for _ in range(50):
        x = np.where(abs(x * x - a * SPREAD) < 1e-12, x, x - (x * x - a * SPREAD) / (2 * x))
    return x


def by_if(a, x):
    for _ in range(50):
        residual = x * x - a
        if abs(residual) > 1e-12:
            x = x - residual / (2 * x)
    return x


def by_continue(a, x):
    for _ in range(400):  # So slow that the count alone would not settle a tangent.
        residual = x * x - a
        if residual**2 < 1e-24:
            continue
        x -= 0.04 * residual
    return x


def in_few_iterations(a, x):
    for _ in range(6):
        step = (x * x - a) / (2 * x)
        x = x if abs(step) < 1e-12 else x - step
    return x


def by_done_mask(a, x):
    x, done = x.copy(), np.zeros(len(x), bool)
    for _ in range(50):
        residual = x * x - a * SPREAD
        done |= abs(residual) < 1e-12
        x[~done] = x[~done] - residual[~done] / (2 * x[~done])
    return x


def by_done_flag(a, x):
    done = False
    for _ in range(120):
        if not done:
            old, x = x, x - 0.2 * (x * x - a)
            if abs(x - old) < 1e-13:
                done = True
    return x


def by_carried_error(a, x):
    error = np.inf
    for _ in range(120):
        if error > 1e-13:
            new = x - 0.2 * (x * x - a * SPREAD)
            error, x = np.linalg.norm(new - x), new
    return x


def by_product(a, x):
    for _ in range(30):
        residual = x * x - a * SPREAD
        x = x - (abs(residual) > 1e-12) * residual / (2 * x)
    return x


def by_zeroed_step(a, x):
    x = x.copy()
    for _ in range(30):
        step = (x * x - a * SPREAD) / (2 * x)
        step[abs(step) < 1e-12] = 0
        x -= step
    return x


def by_indices(a, x):
    x = x.copy()
    for _ in range(30):
        residual = x * x - a * SPREAD
        rows = np.flatnonzero(abs(residual) > 1e-12)
        x[rows] -= residual[rows] / (2 * x[rows])
    return x


def by_allclose(a, x):
    for _ in range(30):
        if not np.allclose(x * x, a * SPREAD, rtol=1e-13, atol=0):
            x = (x + a * SPREAD / x) / 2
    return x


def in_sweeps(a, x):
    x = x.copy()
    for _ in range(12):
        for i in range(10):
            residual = x[i] ** 2 - a * SPREAD[i]
            if abs(residual) > 1e-12:
                x[i] -= residual / (2 * x[i])
    return x


def in_a_counting_while(a, x):
    iteration = 0
    while iteration < 30:
        x = np.where(abs(x * x - a) > 1e-12, (x + a / x) / 2, x)
        iteration += 1
    return x


def beside_an_exit(a, x):
    while np.max(abs(x * x - a * SPREAD)) > 1e-12:
        x = np.where(abs(x * x - a * SPREAD) > 1e-12, (x + a * SPREAD / x) / 2, x)
    return x


def with_momentum(a, x):
    velocity = 0.0
    for _ in range(150):
        slope = x * x - a
        if abs(slope) > 1e-12:
            velocity = 0.1 * velocity - 0.2 * slope
            x = x + velocity
    return x


def with_a_safe_divisor(a, x):
    for _ in range(30):
        residual, slope = x * x - a * SPREAD, 2 * x
        slope = np.where(abs(slope) < 1e-10, 1e-10, slope)
        x = np.where(abs(residual) < 1e-12, x, x - residual / slope)
    return x


def by_isclose(a, x):
    for _ in range(30):
        x = np.where(np.isclose(x * x, a * SPREAD, rtol=1e-13, atol=0), x, (x + a * SPREAD / x) / 2)
    return x


def by_math_isclose(a, x):
    for _ in range(30):
        if not math.isclose(x * x, a, rel_tol=1e-13):
            x = (x + a / x) / 2
    return x


def by_two_bounds(a, x):
    for _ in range(30):
        residual = x * x - a
        if -1e-12 < residual < 1e-12:
            continue
        x -= residual / (2 * x)
    return x


def with_shrinking_steps(a, x):
    rate = 0.3
    for k in range(150):
        new, rate = x - rate * (1 + 1 / (k + 2)) * (x * x - a), 0.999 * rate
        if abs(new - x) > 1e-13:
            x = new
    return x


def with_clipping(a, x):
    for _ in range(30):
        residual = x * x - a * SPREAD
        x = np.clip(x - np.where(abs(residual) < 1e-12, 0, residual / (2 * x)), 0.01, 5)
    return x


def only_if_any_is_active(a, x):
    active = abs(x * x - a * SPREAD) > 1e-12
    if active.any():
        for _ in range(30):
            x = np.where(active, (x + a * SPREAD / x) / 2, x)
            active = abs(x * x - a * SPREAD) > 1e-12
    return x


ON_SCALARS = [by_if, by_continue, in_few_iterations, by_done_flag, in_a_counting_while]
ON_SCALARS += [with_momentum, by_math_isclose, by_two_bounds, with_shrinking_steps]
ON_VECTORS = [by_where, by_done_mask, by_carried_error, by_product, by_zeroed_step, by_indices]
ON_VECTORS += [by_allclose, in_sweeps, beside_an_exit, with_a_safe_divisor, by_isclose]
ON_VECTORS += [with_clipping, only_if_any_is_active]

# ---------------------------------------------------------------- the chain rule is right


def particle_at_rest(a):
    position, velocity = a * SPREAD[:2], np.zeros(2) * a
    for _ in range(20):
        speed = np.sqrt(velocity @ velocity + 1e-30)
        if speed > 1e-9:
            velocity = velocity - 0.1 * a * velocity / speed
            position = position + velocity
    return position.sum()


def empty_cluster(a):
    centres = np.array([0.6, 1.5, 50.0]) * a
    for _ in range(10):
        weights = np.exp(-((SPREAD[:, None] - centres) ** 2))
        sizes = weights.sum(axis=0)
        centres = np.where(sizes > 1e-9, SPREAD @ weights / np.maximum(sizes, 1e-300), centres)
    return centres.sum()


def special_case(a):
    x = 0.0
    for _ in range(20):
        x = 0.9 * x + (a - 0.8) * (1.0 if abs(x) < 1e-3 else np.sin(x) / x)
    return x


def dead_band_on_data(a):
    level = 0.8
    for k in range(10):
        if abs(a * np.ceil(SPREAD[k] / 2) - level) > 1e-3:
            level = a * np.ceil(SPREAD[k] / 2)
    return level * a


def wide_dead_band(a):
    level = 0.79
    for _ in range(20):
        if abs(a - level) > 0.05:
            level += 0.5 * (a - level)
    return level * a


def running_cost(a):
    level, cost = 0.8, 0.0
    for _ in range(20):
        if abs(a - level) > 1e-3:
            level += 0.5 * (a - level)
        cost += a * level
    return cost


def floor_of_a_decay(a):
    x = a * SPREAD
    for _ in range(30):
        x = np.where(x > 1e-3, 0.6 * a * x, x)
    return 1e3 * x.sum()


LOOKALIKES = [particle_at_rest, empty_cluster, special_case, dead_band_on_data, wide_dead_band]
LOOKALIKES += [running_cost, floor_of_a_decay]
