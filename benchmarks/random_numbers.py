"""The samplers against NumPy's default generator, and the mixed logit with ``Draws``.

Run as ``python -m benchmarks.random_numbers``. The memory figure needs Linux.
"""

import argparse
import multiprocessing
import os
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import numlift as nl
from benchmarks.measure import observe
from numlift.examples import logit

# Our name, NumPy's, and the parameters.
SAMPLERS = [
    ("normal", "standard_normal", ()),
    ("uniform", "random", ()),
    ("exponential", "standard_exponential", ()),
    ("integers", "integers", (0, 1000)),
    ("gamma", "standard_gamma", (2.5,)),
    ("beta", "beta", (2.0, 3.0)),
    ("poisson", "poisson", (3.0,)),
    ("poisson", "poisson", (100.0,)),
]


def best_seconds(*calls, repeats):
    """The calls alternate, so that a busy moment hurts none of them alone."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(1 + repeats)]
    return np.min(rounds[1:], axis=0)


def compare_samplers(count):
    key, rng = nl.random.key(0), np.random.default_rng(0)
    print(f"{f'{count:,} numbers':<24}{'numlift':>10}{'NumPy':>10}")
    for name, their_name, parameters in SAMPLERS:
        ours, theirs = best_seconds(
            partial(getattr(nl.random, name), key, *parameters, count),
            partial(getattr(rng, their_name), *parameters, count),
            repeats=3,
        )
        label = " ".join(map(str, (name, *parameters)))
        print(
            f"  {label:<22}{ours * 1e3:7.1f} ms{theirs * 1e3:7.1f} ms{theirs / ours:6.1f}x faster"
        )


def gradient_of_logit(rows):
    trips = logit.simulate(np.random.default_rng(0), rows)
    return partial(nl.rowwise(logit.log_probability).total, logit.TRUE_VALUES, trips)


def compare_with_stored_draws(rows):
    total = gradient_of_logit(rows)
    print(f"{f'Logit, {rows:,} x 1,000':<24}{'Draws':>10}{'stored':>10}")
    for method in ("random", "halton", "mlhs"):
        draws = nl.random.Draws(nl.random.key(0), 1000, method=method)
        calls = partial(total, draws), partial(total, draws.array(rows))
        made, stored = best_seconds(*calls, repeats=10)
        print(
            f"  {method:<22}{made * 1e3:7.1f} ms{stored * 1e3:7.1f} ms{made / stored:6.1f}x as long"
        )


def report_memory(rows):
    total, draws = gradient_of_logit(rows), nl.random.Draws(nl.random.key(0), 10_000)
    nl.jit(np.sum)(np.ones(10**5))  # This loads LLVM and starts the threads.
    _, seconds, extra_bytes = observe(partial(total, draws))
    print(f"Logit, {rows:,} x 10,000, whose draws would take {rows * 80_000 / 1e9:.1f} GB")
    print(f"  {seconds:.1f} s and {extra_bytes / 1e6:.1f} MB beyond its data, compiling included")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    scale = parser.parse_args().scale
    compare_samplers(round(scale * 10_000_000))
    compare_with_stored_draws(round(scale * 6768))
    with (
        tempfile.TemporaryDirectory() as os.environ["NUMLIFT_CACHE_DIR"],
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process,
    ):
        fresh_process.submit(report_memory, round(scale * 100_000)).result()


if __name__ == "__main__":
    main()
