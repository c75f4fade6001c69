"""What a derivative costs at a singular point, beside the same call at an ordinary one."""

import os
import tempfile
import time
import timeit

import numpy as np

import numlift as nl

RNG = np.random.default_rng(0)
X, OUTCOMES = RNG.normal(size=(100_000, 8)), RNG.integers(2, size=100_000).astype(float)
SIZES, PARTS = RNG.lognormal(size=100_000), RNG.normal(size=(100_000, 2))
PROBE = RNG.normal(size=(100, 100))


def logistic(beta):
    z = X @ beta
    return np.sum(np.maximum(z, 0) - OUTCOMES * z + np.log1p(np.exp(-abs(z))))


def signed_log(beta):
    z = X @ beta
    return np.sum((OUTCOMES - np.sign(z) * np.log1p(abs(z))) ** 2)


def box_cox(power):
    return np.sum(np.log(SIZES) if power == 0 else (SIZES**power - 1) / power)


def mixture(weight):
    return np.sum(np.logaddexp(np.log1p(-weight) + PARTS[:, 0], np.log(weight) + PARTS[:, 1]))


def matrix_log(a):
    values, vectors = np.linalg.eigh((a + a.T) / 2)
    return np.sum(PROBE * ((vectors * np.log(values)) @ vectors.T))


# A derivative, an ordinary point and a singular one.
CASES = {
    "Hessian of the safe logistic loss at 0": (nl.hessian(logistic), np.full(8, 0.1), np.zeros(8)),
    "Gradient through a signed logarithm at 0": (nl.grad(signed_log), np.full(8, 0.1), np.zeros(8)),
    "Box-Cox at the power 0": (nl.grad(box_cox), 0.5, 0.0),
    "A mixture at the weight 0": (nl.grad(mixture), 0.5, 0.0),
    "A matrix logarithm at the identity": (
        nl.grad(matrix_log),
        np.eye(100) + PROBE / 50,
        np.eye(100),
    ),
}


def seconds(function, point):
    return min(timeit.repeat(lambda: function(point), number=1, repeat=30))


def main():
    print("| Derivative | Ordinary call | Singular call | First singular call |\n|---|--:|--:|--:|")
    for name, (derivative, ordinary, singular) in CASES.items():
        compiled = nl.jit(derivative)
        usual, start = seconds(compiled, ordinary), time.perf_counter()
        compiled(singular)
        first, ratio = time.perf_counter() - start, seconds(compiled, singular) / usual
        print(f"| {name} | {usual * 1e3:.2f} ms | {ratio:.1f}x | {first:.1f} s |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMLIFT_CACHE_DIR"] = cache
        main()
