"""A least-squares loss with a million non-zeros, value and gradient, against SciPy's two products.

SciPy's time is that of ``A @ x`` and ``A.T @ r`` alone, with ``A.T`` made beforehand. numlift's
also has the residual, the loss, and the guards on a matrix that may change between calls.
"""

import time
import timeit

import numpy as np
from scipy import sparse

import numlift as nl

COUNT = 1_000_000
CASES = [
    ("csr", 10_000, 10_000),
    ("csr", 100_000, 1_000),
    ("csr", 100_000, 100_000),
    ("csc", 100_000, 1_000),
    ("coo", 100_000, 1_000),
]


def best(function):
    return min(timeit.repeat(function, number=5, repeat=30)) / 5


def measured(format, rows, columns):
    """The seconds of numlift's first call and of its best, and those of SciPy's two products."""
    rng = np.random.default_rng(0)
    density = COUNT / rows / columns
    matrix = sparse.random_array((rows, columns), density=density, format="csr", rng=rng)
    matrix, x, y = matrix.asformat(format), rng.normal(size=columns), rng.normal(size=rows)
    transposed, residual = matrix.T, matrix @ x - y

    def loss(x):
        return np.sum((matrix @ x - y) ** 2) / 2

    compiled, start = nl.jit(nl.value_and_grad(loss), fallback="error"), time.perf_counter()
    value, gradient = compiled(x)
    first = time.perf_counter() - start
    np.testing.assert_allclose(value, loss(x))
    np.testing.assert_allclose(gradient, transposed @ residual, atol=1e-9)
    return first, best(lambda: compiled(x)), best(lambda: (matrix @ x, transposed @ residual))


def main():
    print("| Matrix | numlift | SciPy | Ratio | First call |\n|---|--:|--:|--:|--:|")
    for format, rows, columns in CASES:
        first, ours, theirs = measured(format, rows, columns)
        print(
            f"| {format.upper()}, {rows:,} by {columns:,} | {ours * 1e3:.2f} ms "
            f"| {theirs * 1e3:.2f} ms | {theirs / ours:.2f} | {first:.2f} s |"
        )


if __name__ == "__main__":
    main()
