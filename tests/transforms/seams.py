"""Smooth functions, each beside an equal form that has a seam where its argument is zero."""

import numpy as np
from scipy import special


def guarded(formula, at_zero):
    def function(z):
        safe = np.where(z == 0, 1.0, z)
        return np.where(z == 0, at_zero, formula(safe))

    return function


def branching(formula, at_zero):
    def function(z):
        out = np.zeros_like(z)
        for k in range(len(z)):
            if z[k] == 0:
                out[k] = at_zero
            else:
                out[k] = formula(z[k])
        return out

    return function


def masked(z):
    out = np.zeros_like(z)
    out[z > 0] = np.sin(z[z > 0])
    out[z < 0] = -np.sin(-z[z < 0])
    return out


def by_order(z):
    low, high = np.sort(np.stack([z, -z], axis=1), axis=1).T
    return np.exp(low) + np.exp(high)


def by_spectrum(z):
    matrices = np.eye(2) + z[:, None, None] * np.array([[0.6, 0.8], [0.8, -0.6]])
    values, vectors = np.linalg.eigh(matrices)
    return np.sum(vectors[:, 0] * np.exp(values) * vectors[:, 1], axis=1)


def by_cells(z):
    return np.floor(z) + np.where(np.ceil(z) == z, 0, z - np.ceil(z) + 1)


def softplus(z):
    return np.logaddexp(0, z)


SEAMS = {
    "parts": (lambda z: z, lambda z: np.maximum(z, 0) - np.maximum(-z, 0)),
    "clips": (lambda z: z, lambda z: np.clip(z, 0, 9) + np.clip(z, -9, 0)),
    "nested": (lambda z: z, lambda z: z + abs(np.maximum(z, 0)) - np.maximum(z, 0)),
    "sign": (np.tanh, lambda z: np.sign(z) * np.tanh(abs(z))),
    "copysign": (np.sinh, lambda z: np.copysign(np.sinh(abs(z)), z)),
    "heaviside": (lambda z: z, lambda z: z * np.heaviside(z, 0) + z * np.heaviside(-z, 0)),
    "products": (np.sin, lambda z: np.sin(z) * (z > 0) + np.sin(z) * (z < 0)),
    "masks": (np.sin, masked),
    "cells": (lambda z: z, by_cells),
    "softplus": (softplus, lambda z: np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))),
    "even": (np.cos, lambda z: np.cos(abs(z))),
    "root": (np.cosh, lambda z: np.cosh(np.sqrt(z * z))),
    "hypot": (np.cos, lambda z: np.cos(np.hypot(0.6 * z, 0.8 * z))),
    "extremes": (lambda z: z, lambda z: np.max([z, 0 * z, 0 * z], 0) - np.max([-z, 0 * z], 0)),
    "order": (lambda z: 2 * np.cosh(z), by_order),
    "exprel": (special.exprel, guarded(lambda z: np.expm1(z) / z, 1.0)),
    "naive exprel": (special.exprel, branching(lambda z: (np.exp(z) - 1) / z, 1.0)),
    "sinc": (lambda z: np.sinc(z / np.pi), guarded(lambda z: np.sin(z) / z, 1.0)),
    "versine": (
        lambda z: np.sinc(z / (2 * np.pi)) ** 2 / 2,
        guarded(lambda z: (1 - np.cos(z)) / z**2, 0.5),
    ),
    "nan": (np.sin, lambda z: np.nan_to_num(np.sin(z) ** 2 / np.sin(z))),
    "logarithm": (np.square, lambda z: np.exp(np.log(z * z))),
    "spectrum": (lambda z: 0.8 * np.e * np.sinh(z), by_spectrum),
}


def generate(seed):
    """A smooth function, an equal one with seams, a point on all of them, and their names."""
    rng = np.random.default_rng(seed)
    names = list(rng.choice(list(SEAMS), size=rng.integers(1, 4)))
    point = rng.integers(-4, 5, size=3) / 4 * rng.integers(2)
    designs = rng.integers(-4, 5, size=(len(names), 4, 3)) / 8
    # In eighths and quarters the sums are exact, so the rows without an offset are on the seam.
    offsets = rng.uniform(0.3, 0.9, (len(names), 4)) * rng.integers(-1, 2, (len(names), 4))
    offsets[:, 0] = 0
    offsets -= designs @ point
    weights, is_nested = rng.uniform(0.5, 1.5, (len(names), 4)), rng.random() < 0.3

    def composed(parts):
        def function(x):
            total, previous = np.sum(np.sin(x)), 0.0
            for part, design, offset, weight in zip(parts, designs, offsets, weights, strict=True):
                values = part(design @ x + offset + previous)
                total = total + np.tanh(weight @ values / 4) + x[0] * values[0]
                if is_nested:
                    previous = (values[0] - part(np.zeros(1))[0]) / 2
            return total

        return function

    smooth, seamed = zip(*map(SEAMS.get, names), strict=True)
    return composed(smooth), composed(seamed), point, names


def differences(function, x, step=0.02):
    """The Jacobian, by a central difference of the eighth order."""
    weights = 4 / 5, -1 / 5, 4 / 105, -1 / 280

    def along(unit):
        gaps = (function(x + k * step * unit) - function(x - k * step * unit) for k in range(1, 5))
        return sum(map(np.multiply, weights, gaps)) / step

    return np.stack([along(unit) for unit in np.eye(len(x))], axis=-1)
