"""Untuned array-style programs from many fields, with the conventions of ``workloads``."""

import importlib
import itertools
from typing import NamedTuple

import numpy

from benchmarks.workloads import scaled


class Draft(NamedTuple):
    make: object
    inputs: object
    order: int
    by_row: bool


DRAFTS = {}


def draft(inputs, order=1, by_row=False):
    """Register a program. ``inputs`` takes a generator, and a function that scales a size."""

    def build(scale=1.0):
        return inputs(numpy.random.default_rng(13), lambda size: scaled(size, scale))

    def register(make):
        DRAFTS[make.__name__.replace("_", "-")] = Draft(make, build, order, by_row)
        return make

    return register


def _special(np):
    return importlib.import_module("scipy.special" if np is numpy else "jax.scipy.special")


def _single(*arrays):
    return tuple(array.astype(numpy.float32) for array in arrays)


# Pairwise interactions


@draft(lambda rng, n: (rng.normal(size=(n(1500), 3)), rng.random(n(1500))))
def gravity(np):
    def potential_energy(position, mass):
        apart = position[:, None] - position[None]
        distance = np.sqrt(np.sum(apart**2, axis=-1) + 0.01)
        return -0.5 * np.sum(mass[:, None] * mass / distance)

    return potential_energy


@draft(lambda rng, n: _single(rng.normal(size=n(3000)), rng.normal(size=3000)), order=0)
def kernel_density_float32(np):
    def density(points, sample):
        return np.mean(np.exp(-0.5 * ((points[:, None] - sample) / 0.3) ** 2), axis=1)

    return density


@draft(lambda rng, n: (rng.normal(size=(n(50_000), 8)), rng.normal(size=(40, 8))), order=0)
def nearest_centre(np):
    def assign(points, centres):
        return np.argmin(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1)

    return assign


@draft(lambda rng, n: (rng.normal(size=3) / 3, rng.normal(size=(n(600), 4)), rng.random(n(600))))
def gaussian_process(np):
    def log_likelihood(params, x, y):
        height, rate, noise = np.exp(params)
        kernel = height * np.exp(-rate * np.sum((x[:, None] - x) ** 2, axis=-1))
        kernel = kernel + noise * np.eye(len(y))
        half_log_determinant = np.sum(np.log(np.diag(np.linalg.cholesky(kernel))))
        return -0.5 * y @ np.linalg.solve(kernel, y) - half_log_determinant

    return log_likelihood


# Gathers


def _ratings(rng, n):
    factors = rng.normal(size=(3000, 16)) / 4, rng.normal(size=(2000, 16)) / 4
    count = n(300_000)
    return (
        factors,
        rng.integers(3000, size=count),
        rng.integers(2000, size=count),
        rng.random(count),
    )


@draft(_ratings)
def factorisation(np):
    def loss(factors, user, item, rating):
        tastes, traits = factors
        return np.sum((np.sum(tastes[user] * traits[item], axis=1) - rating) ** 2)

    return loss


def _neighbour_lists(rng, n):
    count = n(20_000)
    neighbours = (numpy.arange(count)[:, None] + rng.integers(1, 200, size=(count, 24))) % count
    return rng.random((count, 3)) * 30, neighbours


@draft(_neighbour_lists)
def lennard_jones(np):
    def energy(position, neighbours):
        squared = np.sum((position[neighbours] - position[:, None]) ** 2, axis=2) + 0.8
        return np.sum(4 * (squared**-6 - squared**-3))

    return energy


# Likelihoods


def _test_answers(rng, n):
    params = rng.normal(size=n(5000)), rng.normal(size=100) / 4, rng.normal(size=100)
    return params, rng.integers(2, size=(n(5000), 100)) * 1.0


@draft(_test_answers)
def item_response(np):
    def log_likelihood(params, correct):
        ability, log_discrimination, difficulty = params
        logit = np.exp(log_discrimination) * (ability[:, None] - difficulty)
        return np.sum(correct * logit - np.logaddexp(0, logit))

    return log_likelihood


def _regression(rows, columns, outcomes):
    def inputs(rng, n):
        features = rng.normal(size=(n(rows), columns))
        return rng.normal(size=columns) / 10, features, rng.integers(outcomes, size=n(rows)) * 1.0

    return inputs


@draft(_regression(200_000, 10, 2))
def cox_survival(np):
    def partial_likelihood(slopes, features, died):
        risk = features @ slopes
        return np.sum(died * (risk - np.log(np.cumsum(np.exp(risk)))))

    return partial_likelihood


@draft(_regression(200_000, 6, 30))
def negative_binomial(np):
    gammaln = _special(np).gammaln

    def log_likelihood(params, features, counts):
        mean, shape = np.exp(2 + features @ params), np.exp(params[0])
        ways = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1)
        chance = shape / (shape + mean)
        return np.sum(ways + shape * np.log(chance) + counts * np.log1p(-chance))

    return log_likelihood


def _classes(rng, n):
    rows = n(50_000)
    return rng.normal(size=(40, 10)) / 10, rng.normal(size=(rows, 40)), rng.integers(10, size=rows)


@draft(_classes)
def softmax_regression(np):
    logsumexp = _special(np).logsumexp

    def log_likelihood(weights, features, labels):
        scores = features @ weights
        return np.sum(scores[np.arange(len(labels)), labels] - logsumexp(scores, axis=1))

    return log_likelihood


def _choice_panels(rng, n):
    attributes, chosen = rng.normal(size=(n(5000), 12, 4, 7)), rng.integers(4, size=(n(5000), 12))
    params = rng.normal(size=(3, 7)) / 3, rng.normal(size=3)
    return params, (attributes, numpy.eye(4)[chosen]), None


@draft(_choice_panels, by_row=True)
def latent_classes(np):
    logsumexp = _special(np).logsumexp

    def log_probability(params, person, draws):
        (tastes, membership), (attributes, chosen) = params, person
        utility = np.einsum("tjk,ck->ctj", attributes, tastes)
        by_class = np.sum(np.sum(utility * chosen, axis=2) - logsumexp(utility, axis=2), axis=1)
        return logsumexp(by_class + membership) - logsumexp(membership)

    return log_probability


def _grades(rng, n):
    rows = rng.normal(size=(n(100_000), 6)), rng.integers(5, size=n(100_000))
    return rng.normal(size=10) / 5, rows, None


@draft(_grades, order=2, by_row=True)
def ordered_probit(np):
    ndtr = _special(np).ndtr

    def log_probability(params, row, draws):
        features, grade = row
        cuts = np.cumsum(np.exp(params[6:])) - 2.5
        below = np.concatenate([np.zeros(1), ndtr(cuts - features @ params[:6]), np.ones(1)])
        return np.log(below[grade + 1] - below[grade])

    return log_probability


@draft(lambda rng, n: tuple(rng.uniform(0.2, 2.0, (4, n(1_000_000)))), order=0)
def black_scholes(np):
    ndtr = _special(np).ndtr

    def call_price(spot, strike, years, volatility):
        spread = volatility * np.sqrt(years)
        upper = (np.log(spot / strike) + 0.03 * years) / spread + spread / 2
        return spot * ndtr(upper) - strike * np.exp(-0.03 * years) * ndtr(upper - spread)

    return call_price


# Stencils, filters and steps


@draft(lambda rng, n: tuple(rng.normal(size=(2, n(1000), 1000))))
def total_variation(np):
    def objective(image, noisy):
        down, right = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        return np.sum((image - noisy) ** 2) + np.sum(np.sqrt(down**2 + right**2 + 1e-3))

    return objective


@draft(lambda rng, n: (rng.normal(size=(n(1500), 1500)),), order=0)
def smoothing(np):
    def smooth(u):
        for _ in range(3):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = u[1:-1, 1:-1] + 0.1 * (around - 4 * u[1:-1, 1:-1])
        return u

    return smooth


@draft(lambda rng, n: (rng.random((2, n(700), 700)),), order=0)
def reaction_diffusion(np):
    def laplacian(z):
        return sum(np.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    def step(state):
        u, v = state
        reaction = u * v**2
        du = 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        return np.stack([u + du, v + 0.08 * laplacian(v) + reaction - 0.1 * v])

    return step


@draft(lambda rng, n: (rng.normal(size=32) / 6, *rng.normal(size=(2, n(500_000)))))
def filter_design(np):
    def error(taps, signal, wanted):
        return np.mean((np.convolve(signal, taps, mode="same") - wanted) ** 2)

    return error


@draft(lambda rng, n: (numpy.array([10.0, 28.0, 8 / 3]), rng.normal(size=(n(100_000), 3))))
def lorenz_ensemble(np):
    def spread(params, state):
        sigma, rho, beta = params

        def slope(s):
            x, y, z = s[:, 0], s[:, 1], s[:, 2]
            return np.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z], axis=1)

        for _ in range(3):
            k1 = slope(state)
            k2 = slope(state + 0.005 * k1)
            k3 = slope(state + 0.005 * k2)
            state = state + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + 0.01 * k3))
        return np.mean(state**2)

    return spread


@draft(lambda rng, n: (rng.normal(size=(n(2000), 2000)),), order=0)
def standardise(np):
    return lambda table: (table - table.mean(axis=0)) / table.std(axis=0)


# Matrix products


@draft(lambda rng, n: tuple(rng.normal(size=(2, n(200_000), 3, 3))), order=0)
def rotate_tensors(np):
    return lambda rotation, stress: rotation @ stress @ np.swapaxes(rotation, 1, 2)


def _layers(rows, *widths):
    def inputs(rng, n):
        shapes = itertools.pairwise(widths)
        weights = [rng.normal(size=shape) / numpy.sqrt(shape[0]) for shape in shapes]
        return weights, rng.normal(size=(n(rows), widths[0])), rng.random((n(rows), widths[-1]))

    return inputs


@draft(_layers(20_000, 20, 48, 48, 1))
def small_network(np):
    def loss(weights, x, y):
        for layer in weights[:-1]:
            x = np.tanh(x @ layer)
        return np.mean((x @ weights[-1] - y) ** 2)

    return loss


@draft(_layers(4000, 256, 256, 10))
def wide_network(np):
    return small_network(np)


@draft(lambda rng, n: _single(*rng.normal(size=(3, n(32), 256, 32))), order=0)
def attention_float32(np):
    def attend(query, key, value):
        scores = query @ np.swapaxes(key, 1, 2) / 32**0.5
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True) @ value

    return attend
