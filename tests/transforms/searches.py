"""Loops that comparisons steer: searches for a root or a minimum, and true step functions."""

import numpy as np

SPREAD, TABLE = np.array([0.5, 1.0, 2.0]), np.linspace(0, 3, 20_001) ** 2


def cubic(x, a):
    return x**3 + x - a


# ---------------------------------------------------------------- searches


def bisection(a, steps=60):
    low, high = 0.0, 2.0
    for _ in range(steps):
        middle = (low + high) / 2
        if cubic(middle, a) > 0:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def to_a_width(a, width=1e-10):
    low, high = 0.0, 2.0
    while high - low > width:
        middle = (low + high) / 2
        low, high = (low, middle) if middle**3 + middle > a else (middle, high)
    return middle


def coarse(a):
    return to_a_width(a, 5e-3)


def by_products(a):
    low, high, at_low = 0.0, 2.0, cubic(0.0, a)
    for _ in range(200):
        middle = (low + high) / 2
        value = cubic(middle, a)
        if abs(value) < 1e-12:
            return middle
        if value * at_low < 0:
            high = middle
        else:
            low, at_low = middle, value
    raise RuntimeError("no root")


def lucky(a):
    return by_products(a + 1.2)


def three_ways(a):
    low, high = 0.0, 2.0
    while True:
        middle = (low + high) / 2
        if cubic(middle, a) > 1e-11:
            high = middle
        elif cubic(middle, a) < -1e-11:
            low = middle
        else:
            return middle


def by_signs(a):
    low, high = 0.0, 2.0
    while abs(high - low) > 1e-12:
        middle = (low + high) / 2
        if np.sign(cubic(middle, a)) == np.sign(cubic(low, a)):
            low = middle
        else:
            high = middle
    return low


def vectorised(a):
    low, high = np.zeros(3), np.full(3, 2.0)
    for _ in range(40):
        middle = (low + high) / 2
        is_above = cubic(middle, a * SPREAD) > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return np.sum(low)


def masked_bracket(a):
    low, high = np.zeros(3), np.full(3, 2.0)
    while np.max(high - low) > 1e-11:
        middle = (low + high) / 2
        is_above = cubic(middle, a * SPREAD) > 0
        high[is_above], low[~is_above] = middle[is_above], middle[~is_above]
    return np.sum(low)


def moving_bracket(a):
    low, high = 0.0, 1 + a
    while high - low > 1e-12:
        middle = (low + high) / 2
        if cubic(middle, a) > 0:
            high = middle
        else:
            low = middle
    return high


def only_the_bracket_moves(a):
    low, high = -a, 1 + a
    for _ in range(50):
        middle = (low + high) / 2
        if cubic(middle, 0.7) > 0:
            high = middle
        else:
            low = middle
    return high + a


def halving_steps(a):
    x, step = 1.0, 0.5
    for _ in range(45):
        x, step = x - step * np.sign(cubic(x, a)), step / 2
    return x


def digit_by_digit(a):
    rest, root, bit = a, 0.0, 1.0
    for _ in range(45):
        if rest >= bit:
            rest, root = rest - bit, root + bit
        bit /= 2
    return root


def golden_section(a):
    def f(x):
        return np.exp(x) - 3 * a * x

    ratio, low, high = (np.sqrt(5) - 1) / 2, 0.0, 2.0
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    at_left, at_right = f(left), f(right)
    while high - low > 1e-8:
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - ratio * (high - low)
            at_left = f(left)
        else:
            low, left, at_left = left, right, at_right
            right = low + ratio * (high - low)
            at_right = f(right)
    return (low + high) / 2


def zooming_grid(a):
    centre, width = 1.0, 1.0
    for _ in range(12):
        grid = centre + width * np.linspace(-1, 1, 9)
        centre, width = grid[np.argmin(np.abs(cubic(grid, a)))], width / 4
    return centre


def one_term(a):
    return 1e6 * a**2 + bisection(a)


def row_by_row(a):
    roots = np.zeros(12)
    for row in range(12):
        roots[row] = to_a_width(a + row / 10)
    return np.sum(roots)


def with_a_list(a):
    low, high, middles = 0.0, 2.0, []
    for _ in range(30):
        middles.append((low + high) / 2)
        if cubic(middles[-1], a) * cubic(low, a) < 0:
            high = middles[-1]
        else:
            low = middles[-1]
    return middles[-1]


def recursive(a, low=0.0, high=2.0):
    middle = (low + high) / 2
    if high - low < 1e-9:
        return middle
    if cubic(middle, a) > 0:
        return recursive(a, low, middle)
    return recursive(a, middle, high)


SEARCHES = [
    *(bisection, to_a_width, coarse, by_products, lucky, three_ways, by_signs, vectorised),
    *(masked_bracket, moving_bracket, only_the_bracket_moves, halving_steps, digit_by_digit),
    *(golden_section, zooming_grid, one_term, row_by_row, with_a_list, recursive),
]

# ---------------------------------------------------------------- the chain rule is right


def polished(a):
    x = bisection(a, 30)
    for _ in range(2):
        x = x - cubic(x, a) / (3 * x**2 + 1)
    return x


def polished_to_a_tolerance(a):
    x = to_a_width(a, 1e-14)
    while abs(cubic(x, a)) > 1e-12:
        x = x - cubic(x, a) / (3 * x**2 + 1)
    return x


def search_on_constants(a):
    return a * a * bisection(0.3)


def time_stepping(a):
    t, u = 0.0, 1.0
    while t < 2 * a + 0.013:
        t, u = t + 0.05, u + 0.05 * np.sin(a * u)
    return u


def stepping_to_the_end(a):
    t, u = 0.0, 1.0
    while 2 * a + 0.013 - t > 1e-12:
        step = min(0.05, 2 * a + 0.013 - t)
        t, u = t + step, u + step * np.sin(a * u)
    return u


def stepping_from_equilibrium(a):
    t, u = 0.0, 0.8
    while 1.03 - t > 1e-9:
        t, u = t + 0.1 * a, u + 0.1 * (a - u)
    return u


def to_a_threshold(a):
    x = 9 * a
    while x > 1:
        x = np.sqrt(x) - 0.1
    return x


def range_reduction(a):
    x, halvings = a, 0
    while abs(x) > 1e-3:
        x, halvings = x / 2, halvings + 1
    y = 1 + x + x * x / 2
    for _ in range(halvings):
        y = y * y
    return y


def range_reduction_at_zero(a):
    return range_reduction(a - 0.8)


def decay_to_a_floor(a):
    x = a
    while x > 1e-3:
        x = x * 0.6 * a
    return 1e3 * x


def early_stopping(a):
    x = 0.0
    while abs(x - a) > 0.2:
        x = x + 0.3 * a * a
    return x


def passing_through(a):
    x = 0.0
    while abs(x - 1) > 0.008:
        x = x + 0.0157 * a * a
    return x


def stopped_by_its_cap(a):
    x = 0.1
    for _ in range(9):
        old, x = x, np.cos(a * x)
        if abs(x - old) < 1e-12:
            break
    return x


def fixed_number(a):
    x = np.cos(0.8 * 0.83)
    for _ in range(12):
        x = np.cos(a * x)
    return x


def line_search(a):
    t, slope = 1e4, 4 * a**3
    while (a - t * slope) ** 4 > a**4 - 1e-4 * t * slope**2:
        t /= 2
    return a - t * slope


def masked_line_search(a):
    t, x = np.full(3, 1e4), a * SPREAD
    for _ in range(30):
        t = np.where((x - t * 4 * x**3) ** 4 < x**4, t, t / 2)
    return np.sum(x - t * 4 * x**3)


def count(a):
    total, steps = 0.0, 0.0
    while total < 10 * a + 0.01:
        total, steps = total + 0.3, steps + 1
    return steps * a


def rank(a):
    found = 0.0
    for k in range(30):
        if 0.3**k > a * 1e-9:
            found += 1
    return found * a


def binary_search(a):
    low, high, below = 0, len(TABLE), 0.0
    while high - low > 1:
        middle = (low + high) // 2
        if TABLE[middle] <= a + 1e-4:
            low, below = middle, TABLE[middle]
        else:
            high = middle
    return below * a


def best_of_a_grid(a):
    best, least = 0.0, np.inf
    for k in range(40):
        if abs(cubic(k / 20, a)) < least:
            best, least = k / 20, abs(cubic(k / 20, a))
    return best * a


def thermostat(a):
    temperature, used = 0.0, 0.0
    for _ in range(50):
        heat = 0.37 if temperature < a else 0.0
        temperature, used = 0.9 * temperature + heat, used + heat
    return (temperature + used) * a


def six_bits(a):
    return bisection(a, 6) * a


def leaky_recurrence(a):
    state = a * (SPREAD - 0.9)
    for _ in range(30):
        state = -0.7 * np.where(state > 0, state, 0.5 * state)
    return 1e9 * np.sum(state)


def adaptive_steps(a):
    t, u, step = 0.0, 1.0, 0.5
    while t < 1:
        error = abs(step * step * a * u)
        if error < 1e-2:
            t, u, step = t + step, u - step * a * u, step * 1.5
        else:
            step /= 2
    return u + t


def damped_least_squares(a):
    x, damping = 2.0, 1.0
    for _ in range(100):
        slope = 3 * x**2 + 1
        step = slope * cubic(x, a) / (slope**2 + damping)
        if abs(step) < 1e-13:
            break
        if cubic(x - step, a) ** 2 < cubic(x, a) ** 2:
            x, damping = x - step, damping / 3
        else:
            damping *= 2
    return x


def exponential_series_at_zero(a):
    x, term, total, k = a - 0.8, 1.0, 0.0, 0
    while abs(term) > 1e-17:
        k += 1
        total, term = total + term, term * x / k
    return total


def cosine_series_at_zero(a):
    x, term, total = (a - 0.8) * SPREAD, 1.0, 1.0
    for k in range(1, 40):
        term = -term * x * x / (2 * k * (2 * k - 1))
        total = total + term
        if np.all(np.abs(term) < 1e-17):
            break
    return np.sum(total) + a


def series_that_breaks_before_adding(a):
    x, term, total = a - 0.8, 1.0, 1.0
    for k in range(1, 40):
        term *= x / k
        if abs(term) < 1e-17:
            break
        total += term
    return total


def series_with_coefficients(a):
    x, total = a - 0.8, 0.0
    for k in range(3):
        term = SPREAD[k] * x**k
        total += term
        if abs(term) < 1e-17:
            break
    return total


def slow_series(a):
    total, term, k = 0.0, 1.0, 0
    while term > 1.1e-3:
        k += 1
        term = a * a / k**2
        total += term
    return total


def thermostat_with_a_list(a):
    temperatures = [0.0]
    while len(temperatures) < 40:
        temperatures.append(0.9 * temperatures[-1] + (0.37 if temperatures[-1] < a else 0.0))
    return a * sum(temperatures)


def safeguarded_with_a_list(a):
    low, high, xs = 0.0, 4.0, [3.0]
    for _ in range(15):
        low, high = (low, xs[-1]) if cubic(xs[-1], a) > 0 else (xs[-1], high)
        xs.append(xs[-1] - cubic(xs[-1], a) / (3 * xs[-1] ** 2 + 1))
    return xs[-1]


DIFFERENTIABLE = [
    *(polished, polished_to_a_tolerance, search_on_constants, time_stepping, stepping_to_the_end),
    *(stepping_from_equilibrium, to_a_threshold, range_reduction, range_reduction_at_zero),
    *(decay_to_a_floor, early_stopping, passing_through, stopped_by_its_cap, fixed_number),
    *(line_search, masked_line_search, count, rank, binary_search, best_of_a_grid, thermostat),
    *(six_bits, leaky_recurrence, adaptive_steps, damped_least_squares),
    *(exponential_series_at_zero, cosine_series_at_zero, series_that_breaks_before_adding),
    *(series_with_coefficients, slow_series, thermostat_with_a_list, safeguarded_with_a_list),
]
