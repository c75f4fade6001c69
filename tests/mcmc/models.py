"""Densities that several tests share, since each new one is compiled."""

import numpy as np

import numlift as nl

COVARIANCE = np.array([[1.0, 9.5, 0.0], [9.5, 100.0, 0.02], [0.0, 0.02, 1e-4]])
CENTRE = np.array([1.0, -20.0, 0.3])
GAUSSIAN = (CENTRE, np.linalg.inv(COVARIANCE))
STANDARD = (np.zeros(3), np.eye(3))


def gaussian(x, centre, precision):
    return -0.5 * (x - centre) @ precision @ (x - centre)


def sample(log_density, initial, seed=0, **options):
    return nl.mcmc.nuts(log_density, initial, key=nl.random.key(seed), progress=False, **options)


def sample_gaussian(args=GAUSSIAN, **options):
    return sample(gaussian, np.zeros(3), args=args, **options)


def assert_moments(x, mean, variance):
    """Within four Monte Carlo standard errors, which must themselves be small."""
    for values, exact in ((x, mean), ((x - mean) ** 2, variance)):
        size = nl.mcmc.ess(values, "mean")
        assert np.all(size > 200)
        error = values.std(axis=(0, 1)) / np.sqrt(size)
        np.testing.assert_array_less(abs(values.mean(axis=(0, 1)) - exact), 4 * error)


def assert_same(fit, other):
    np.testing.assert_equal((fit.draws, fit.stats), (other.draws, other.stats))
