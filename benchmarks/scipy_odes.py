"""The misfit of a small ODE, with its gradient: numlift against diffrax, and against SciPy.

All use the Dormand-Prince method at the same tolerances. diffrax is timed with its default adjoint
and in forward mode, and the faster counts. SciPy takes one further solve for each parameter.
"""

import os
import tempfile
import time
import timeit

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import numlift as nl

jax.config.update("jax_enable_x64", True)

RTOL, ATOL, TIMES = 1e-6, 1e-9, np.linspace(0, 20, 21)


def epidemic(t, y, p):
    infections = p[0] * y[0] * y[1]
    return [-infections, infections - p[1] * y[1], p[1] * y[1]]


def predation(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


# The right-hand side, the initial state and the parameters.
PROBLEMS = {
    "SIR epidemic": (epidemic, np.array([0.99, 0.01, 0.0]), np.array([0.5, 0.2])),
    "Lotka-Volterra": (predation, np.array([1.0, 1.0]), np.array([1.5, 1.0, 1.0, 3.0])),
}


def misfit_of(slope, start, rtol=RTOL, atol=ATOL):
    def misfit(p):
        run = solve_ivp(slope, (0, 20), start, t_eval=TIMES, args=(p,), rtol=rtol, atol=atol)
        return np.sum((run.y - 0.5) ** 2)

    return misfit


def with_differences(misfit):
    def value_and_gradient(p):
        value, step = misfit(p), 1e-7
        return value, np.array([misfit(p + step * x) - value for x in np.eye(len(p))]) / step

    return value_and_gradient


def with_diffrax(slope, start, is_forward):
    def misfit(p):
        run = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jnp.stack(slope(t, y, p))),
            diffrax.Dopri5(),
            0.0,
            20.0,
            None,
            jnp.asarray(start),
            p,
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL),
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
            throw=False,
        )
        value = jnp.sum((run.ys - 0.5) ** 2)
        return value, value

    compiled = jax.jit((jax.jacfwd if is_forward else jax.grad)(misfit, has_aux=True))
    return lambda p: jax.block_until_ready(compiled(p))[::-1]


def measured(function, p, exact):
    """The seconds of the best call and of the first, and the gradient's relative error."""
    start = time.perf_counter()
    _, gradient = function(p)
    first = time.perf_counter() - start
    best = min(timeit.repeat(lambda: function(p), number=1, repeat=30))
    return best, first, np.max(np.abs(gradient - exact)) / np.max(np.abs(exact))


def main():
    print("| Problem | Contender | Call | Times numlift's | First call | Gradient's error |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (slope, start, p) in PROBLEMS.items():
        misfit, tight = misfit_of(slope, start), misfit_of(slope, start, 1e-13, 1e-14)
        exact = np.array([tight(p + 1e-6 * x) - tight(p - 1e-6 * x) for x in np.eye(len(p))]) / 2e-6
        modes = (with_diffrax(slope, start, is_forward) for is_forward in (False, True))
        results = {
            "numlift": measured(nl.jit(nl.value_and_grad(misfit), fallback="error"), p, exact),
            "diffrax": min(measured(function, jnp.asarray(p), exact) for function in modes),
            "SciPy, finite differences": measured(with_differences(misfit), p, exact),
        }
        for contender, (best, first, error) in results.items():
            ratio = best / results["numlift"][0]
            figures = f"{best * 1e6:.0f} µs | {ratio:.1f} | {first:.2f} s | {error:.0e}"
            print(f"| {name} | {contender} | {figures} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMLIFT_CACHE_DIR"] = cache
        main()
