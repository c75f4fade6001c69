"""10,000 roots under ``vmap``, with the gradient of their sum: numlift against optimistix.

Both solve to 1e-12 in double precision. optimistix has no Brent's method, so ``brentq`` is set
beside its bisection, and beside its Newton's method, which needs a good start and no bracket.
"""

import time
import timeit

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import optimistix as optx
from scipy import optimize, special

import numlift as nl

jax.config.update("jax_enable_x64", True)

COUNT, TOLERANCE = 10_000, 1e-12
RNG = np.random.default_rng(0)


def kepler(xp, ndtr):
    def residual(anomaly, row):
        return anomaly - row[0] * xp.sin(anomaly) - row[1]

    def slope(anomaly, row):
        return 1 - row[0] * xp.cos(anomaly)

    return residual, slope


def option(xp, ndtr):
    def residual(volatility, row):
        d = -xp.log(row[0]) / volatility + volatility / 2
        return ndtr(d) - row[0] * ndtr(d - volatility) - row[1]

    def slope(volatility, row):
        d = -xp.log(row[0]) / volatility + volatility / 2
        return xp.exp(-d * d / 2) / np.sqrt(2 * np.pi)

    return residual, slope


def quotes():
    strikes, volatilities = RNG.uniform(0.85, 1.15, COUNT), RNG.uniform(0.15, 0.6, COUNT)
    return np.column_stack([strikes, option(np, special.ndtr)[0](volatilities, (strikes, 0))])


# The residual and its slope, a row of parameters for each root, a bracket, and a start.
PROBLEMS = {
    "Kepler's equation": (kepler, RNG.uniform((0, 0.1), (0.8, 3), (COUNT, 2)), (0.0, np.pi), 2.0),
    "Implied volatility": (option, quotes(), (0.01, 2.0), 0.5),
}


def with_numlift(method, functions, bracket, start):
    residual, slope = functions(np, special.ndtr)

    def solve(row):
        if method == "brentq":
            return optimize.brentq(residual, *bracket, args=(row,), xtol=TOLERANCE)
        return optimize.newton(residual, start, slope, args=(row,), tol=TOLERANCE)

    return nl.jit(nl.value_and_grad(lambda rows: nl.vmap(solve)(rows).sum()), fallback="error")


def with_optimistix(method, functions, bracket, start):
    residual, _ = functions(jnp, jax.scipy.special.ndtr)
    if method == "Bisection":
        solver = optx.Bisection(rtol=0.0, atol=TOLERANCE, flip=False)
        options = {"lower": bracket[0], "upper": bracket[1]}
    else:
        solver, options = optx.Newton(rtol=0.0, atol=TOLERANCE), None

    def solve(row):
        first = jnp.asarray(start)
        return optx.root_find(residual, solver, first, row, options=options, throw=False).value

    compiled = jax.jit(jax.value_and_grad(lambda rows: jax.vmap(solve)(rows).sum()))
    return lambda rows: jax.block_until_ready(compiled(rows))


def measured(function, rows):
    """The answer, and the seconds of the first call and of the best later one."""
    start = time.perf_counter()
    answer = function(rows)
    first = time.perf_counter() - start
    return answer, first, min(timeit.repeat(lambda: function(rows), number=3, repeat=15)) / 3


def main():
    print("| Problem | numlift | optimistix | Ratio | First calls |\n|---|--:|--:|--:|--:|")
    for name, (functions, rows, *given) in PROBLEMS.items():
        ours = {x: measured(with_numlift(x, functions, *given), rows) for x in ("brentq", "newton")}
        theirs = {
            x: measured(with_optimistix(x, functions, *given), jnp.asarray(rows))
            for x in ("Bisection", "Newton")
        }
        for own, peer in [("brentq", "Bisection"), ("brentq", "Newton"), ("newton", "Newton")]:
            (answer, first, best), (expected, their_first, their_best) = ours[own], theirs[peer]
            for part, other in zip(answer, expected, strict=True):
                np.testing.assert_allclose(part, other, rtol=1e-8, atol=1e-10)
            print(
                f"| {name} | `{own}` {best * 1e3:.2f} ms | `{peer}` {their_best * 1e3:.2f} ms "
                f"| {their_best / best:.1f} | {first:.2f} s, {their_first:.2f} s |"
            )


if __name__ == "__main__":
    main()
