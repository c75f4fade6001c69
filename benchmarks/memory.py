"""Whether memory stays flat over many calls and many compilations, on Linux.

Run as ``python -m benchmarks.memory``. It exits with 1 if anything grows.
"""

import argparse
import contextlib
import gc
import mmap
import os
import sys
import tempfile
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
    return lambda turn: compiled(X, turn * 1e-6)


def calls_with_changing_sizes():
    compiled = nl.jit(lambda x: {"sorted": np.sort(x[x > 0.2]), "total": x.sum()})
    return lambda turn: compiled(X[turn % 80 :])


def calls_back_into_python():
    compiled = nl.jit(lambda x: nl.callback(np.cumsum, x * 2, result_type=X).sum())
    return lambda turn: compiled(X)


def failing_calls():
    compiled = nl.jit(lambda x, i: np.sort(x)[i])

    def call(turn):
        with contextlib.suppress(IndexError):
            compiled(X, turn % 2 * 1000)

    return call


def new_functions():
    return lambda turn: nl.jit(nl.grad(lambda x: np.sum(x * x * turn)))(X)


def new_loops():
    def smoothed(x, rate):
        level = 0.0
        for value in x:
            level += rate * (value - level)
        return level

    return lambda turn: nl.jit(lambda x: smoothed(x, turn * 1e-4))(X)


def new_static_arguments():
    warnings.simplefilter("ignore", nl.errors.RecompilationWarning)
    compiled = nl.jit(lambda x, shift: x + shift, static_argnums=1)
    return lambda turn: compiled(X, turn + 0.5)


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
    """Megabytes gained over ``count`` turns, after a fifth as many to fill the bounded caches."""
    for turn in range(count, count + count // 5):
        step(turn)
    before = resident_megabytes()
    for turn in range(count):
        step(turn)
    return resident_megabytes() - before


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    most = 0
    with tempfile.TemporaryDirectory() as os.environ["NUMLIFT_CACHE_DIR"]:
        for case, count in CASES.items():
            most = max(most, gained := growth(case(), count))
            print(f"{count:>9,} {case.__name__.replace('_', ' '):<27}{gained:+.2f} MB", flush=True)
    return int(most > FLAT_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
