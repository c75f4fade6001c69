"""Whether memory stays flat over many calls and compilations, and what long gradients take.

Run as ``python -m benchmarks.memory``, on Linux. It exits with 1 if anything grows. With
``--tapes`` it measures the gradients of long loops instead, with checkpoints and without.
"""

import argparse
import contextlib
import functools
import gc
import io
import mmap
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import numlift as nl

X = np.linspace(0.1, 0.9, 100)
FLAT_MEGABYTES = 5  # llvmlite keeps 1.5 kB of each compilation, which also fragments the heap.


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def loss(x, scale):
    return np.log(np.sum(np.exp(scale * np.sin(x))))


def plain_calls():
    compiled = nl.jit(nl.value_and_grad(loss))
    return lambda iteration: compiled(X, iteration * 1e-6)


def calls_with_changing_sizes():
    compiled = nl.jit(lambda x: {"sorted": np.sort(x[x > 0.2]), "total": x.sum()})
    return lambda iteration: compiled(X[iteration % 80 :])


def calls_back_into_python():
    compiled = nl.jit(lambda x: nl.callback(np.cumsum, x * 2, result_type=X).sum())
    return lambda iteration: compiled(X)


def failing_calls():
    compiled = nl.jit(lambda x, i: np.sort(x)[i])

    def call(iteration):
        with contextlib.suppress(IndexError):
            compiled(X, iteration % 2 * 1000)

    return call


def new_functions():
    return lambda iteration: nl.jit(nl.grad(lambda x: np.sum(x * x * iteration)))(X)


def new_loops():
    def smoothed(x, rate):
        level = 0.0
        for value in x:
            level += rate * (value - level)
        return level

    return lambda iteration: nl.jit(lambda x: smoothed(x, iteration * 1e-4))(X)


def new_static_arguments():
    warnings.simplefilter("ignore", nl.errors.RecompilationWarning)
    compiled = nl.jit(lambda x, shift: x + shift, static_argnums=1)
    return lambda iteration: compiled(X, iteration + 0.5)


CASES = {
    plain_calls: 1_000_000,
    calls_with_changing_sizes: 100_000,
    calls_back_into_python: 100_000,
    failing_calls: 100_000,
    new_functions: 1000,
    new_loops: 1000,
    new_static_arguments: 1000,
}


def growth(step, count):
    """Megabytes gained over ``count`` iterations, after a fifth as many to fill the caches."""
    for iteration in range(count, count + count // 5):
        step(iteration)
    before = resident_megabytes()
    for iteration in range(count):
        step(iteration)
    return resident_megabytes() - before


START = 0.5 + 0.4 * np.sin(np.linspace(0, 20, 2000))
RATES = np.full(2000, 1.5)


def advance(u, rates):
    return u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 2e-5 * rates * u * (1 - u)


def stepped(rates, steps, u=START):
    for _ in range(steps):
        u = advance(u, rates)
    return u


def mass(rates, steps, u=START):
    return np.mean(stepped(rates, steps, u))


def fixed_count(steps=50_000):
    return nl.grad(lambda rates: mass(rates, steps)), RATES


def ten_times_the_count():
    return fixed_count(500_000)


def count_as_an_argument():
    return nl.grad(mass), RATES, np.int64(50_000)


def while_loop():
    def until(rates):
        u, clock = START, 0.0
        while clock < 25_000:
            u = advance(u, rates)
            clock += u[0]
        return np.mean(u)

    return nl.grad(until), RATES


def nested_loops(outer=250, inner=200):
    def sampled(rates):
        u, total = START, 0.0
        for _ in range(outer):
            u = stepped(rates, inner, u)
            total += u[0] ** 2
        return total

    return nl.grad(sampled), RATES


def long_inner_loop():
    return nested_loops(70, 5000)


def vmap_of_the_gradient():
    return nl.vmap(nl.grad(lambda rate: mass(rate, 1000))), np.linspace(1, 2, 50)


def hessian():
    return nl.hessian(lambda rates: mass(np.repeat(rates, 200), 3000)), RATES[:10]


def pullback():
    return lambda rates: nl.vjp(lambda x: stepped(x, 50_000), rates)[1](START), RATES


def draws_and_prints():
    rng = np.random.default_rng(0)

    def noisy(rates):
        u = START
        for step in range(50_000):
            u = advance(u, rates * rng.uniform())
            if step % 10_000 == 0:
                print(step)
        return np.mean(u)

    return nl.grad(noisy), RATES


def scalar_state():
    def pendulum(length):
        angle, speed = 1.0, 0.0
        for _ in range(30_000_000):
            speed -= 1e-6 * (angle - angle * angle * angle / 6) / length
            angle += 1e-6 * speed
        return angle

    return nl.grad(pendulum), 2.0


def updates_in_place():
    def sweeps(rate):
        grid = np.full((2000, 2000), 0.5)
        for step in range(50_000):
            grid[step % 2000] = advance(grid[(step - 1) % 2000], rate)
        return grid.mean()

    return nl.grad(sweeps), 1.5


TAPES = [
    fixed_count,
    ten_times_the_count,
    count_as_an_argument,
    while_loop,
    nested_loops,
    long_inner_loop,
    vmap_of_the_gradient,
    hessian,
    pullback,
    draws_and_prints,
    scalar_state,
    updates_in_place,
]


def measure_tape(case, budget):
    """In a new process: megabytes added to the peak, and the seconds of a call and of compiling."""
    os.environ.update(budget)
    nl.jit(nl.grad(loss))(X, 1.0)  # Loads the compiler.
    function, *arguments = case()
    call, seconds = functools.partial(nl.jit(function), *arguments), []
    before = resident_megabytes()
    with contextlib.redirect_stdout(io.StringIO()):
        for _ in range(4):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return peak - before, min(seconds), seconds[0] - min(seconds)


def tapes(words):
    print(f"{'':<24}{'By default':>32}{'With the whole tape':>32}")
    print(f"{'':<24}" + f"{'memory':>12}{'call':>10}{'compiling':>10}" * 2)
    for case in (case for case in TAPES if not words or case.__name__ in words):
        print(f"{case.__name__.replace('_', ' '):<24}", end="")
        for budget in ({}, {"NUMLIFT_TAPE_MEGABYTES": "inf"}):
            with (
                tempfile.TemporaryDirectory() as os.environ["NUMLIFT_CACHE_DIR"],
                multiprocessing.get_context("spawn").Pool(1) as pool,
            ):
                figures = pool.apply(measure_tape, (case, budget))
            print("{:>9,.0f} MB{:>8.2f} s{:>8.2f} s".format(*figures), end="", flush=True)
        print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tapes", nargs="*", metavar="CASE", help="all cases need 9 GB")
    if (words := parser.parse_args().tapes) is not None:
        return tapes(words)
    most = 0
    with tempfile.TemporaryDirectory() as os.environ["NUMLIFT_CACHE_DIR"]:
        for case, count in CASES.items():
            most = max(most, gained := growth(case(), count))
            print(f"{count:>9,} {case.__name__.replace('_', ' '):<27}{gained:+.2f} MB", flush=True)
    return int(most > FLAT_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
