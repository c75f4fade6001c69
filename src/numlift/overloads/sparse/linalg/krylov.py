"""The iterations of ``cg``, ``bicgstab`` and ``gmres``, which step and stop as SciPy's do.

Each takes the operator, the preconditioner, the right-hand side, the start, the bound on the
residual's norm and the most iterations. It gives the last iterate and SciPy's ``info``.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import norm


def conjugate_gradients(
    apply: Any, precondition: Any, b: Any, x: Any, bound: Any, most: Any
) -> tuple[Any, Any]:
    residual, direction = b - apply(x), np.zeros_like(b)
    previous, count = b.dtype.type(1), 0
    while count < most and not norm(residual) < bound:
        corrected = precondition(residual)
        size = np.vdot(residual, corrected)
        direction = size / previous * direction + corrected
        image = apply(direction)
        step = size / np.vdot(direction, image)
        x, residual = x + step * direction, residual - step * image
        previous, count = size, count + 1
    return x, most if count == most else 0


def stabilised_biconjugate_gradients(
    apply: Any, precondition: Any, b: Any, x: Any, bound: Any, most: Any
) -> tuple[Any, Any]:
    shadow = residual = b - apply(x)
    direction, image = np.zeros_like(b), np.zeros_like(b)
    previous = step = weight = b.dtype.type(1)
    tiny, count, info = np.finfo(b.dtype).eps ** 2, 0, 0
    while count < most and not norm(residual) < bound:
        size = np.vdot(shadow, residual)
        if abs(size) < tiny or abs(weight) < tiny:
            info = -10 if abs(size) < tiny else -11
            break
        direction = (direction - weight * image) * (size / previous * (step / weight)) + residual
        corrected = precondition(direction)
        image = apply(corrected)
        overlap = np.vdot(shadow, image)
        if overlap == 0:
            info = -11
            break
        step = size / overlap
        x, residual = x + step * corrected, residual - step * image
        if norm(residual) < bound:
            break
        corrected = precondition(residual)
        second = apply(corrected)
        weight = np.vdot(second, residual) / np.vdot(second, second)
        x, residual = x + weight * corrected, residual - weight * second
        previous, count = size, count + 1
    return x, most if count == most else info


def minimal_residuals(
    apply: Any, precondition: Any, b: Any, x: Any, bound: Any, most: Any, restart: int
) -> tuple[Any, Any]:
    """Restarted GMRES, with the preconditioner on the left. ``most`` counts the cycles."""
    residual, eps = b - apply(x), np.finfo(b.dtype).eps
    error, count, caution = norm(residual), 0, eps.dtype.type(1)
    inner_bound = norm(precondition(b)) * np.minimum(caution, bound / norm(b))
    is_going = not error < bound
    while is_going and count < most:
        change, estimate, is_exhausted = _cycle(apply, precondition, residual, inner_bound, restart)
        x = x + change
        residual = b - apply(x)
        error, count = norm(residual), count + 1
        is_going = not (error <= bound or is_exhausted)
        # The preconditioned residual may mislead, so each cycle corrects the bound on it.
        is_misled = estimate <= inner_bound
        caution = np.maximum(eps, caution / 4) if is_misled else np.minimum(1, 1.5 * caution)
        inner_bound = estimate * np.minimum(caution, bound / error)
    return x, 0 if error <= bound else most


def _cycle(apply: Any, precondition: Any, residual: Any, bound: Any, length: int) -> Any:
    """The best change in one Krylov space, the residual's norm, and if the space has run out."""
    dtype, start = residual.dtype, precondition(residual)
    basis, triangle = np.zeros((length + 1, len(start)), dtype), np.zeros((length, length), dtype)
    cosines, sines, target = (
        np.zeros(length, dtype),
        np.zeros(length, dtype),
        np.zeros(length + 1, dtype),
    )
    estimate = norm(start)
    basis[0], target[0] = start * (1 / estimate), estimate
    size, is_exhausted, is_going = 0, False, True
    while is_going:
        vector, column = precondition(apply(basis[size])), np.zeros(length, dtype)
        before = norm(vector)
        for k in range(size + 1):
            column[k] = np.vdot(basis[k], vector)
            vector = vector - column[k] * basis[k]
        rest = norm(vector)
        is_exhausted = bool(rest <= np.finfo(dtype).eps * before)
        basis[size + 1] = vector * (1 / np.where(is_exhausted, 1, rest))
        for k in range(size):
            upper, lower = column[k], column[k + 1]
            column[k] = cosines[k] * upper + sines[k] * lower
            column[k + 1] = cosines[k] * lower - np.conj(sines[k]) * upper
        cosines[size], sines[size], column[size] = _rotation(
            column[size], np.where(is_exhausted, 0, rest)
        )
        triangle[size] = column
        target[size + 1] = -np.conj(sines[size]) * target[size]
        target[size] *= cosines[size]
        size += 1
        estimate = abs(target[size])
        is_going = size < length and not (estimate <= bound or is_exhausted)
    change, remaining = np.zeros_like(start), target[:length]
    for k in range(size - 1, -1, -1):
        pivot = triangle[k, k]
        weight = np.where(pivot == 0, 0, remaining[k] / np.where(pivot == 0, 1, pivot))
        change, remaining = change + weight * basis[k], remaining - weight * triangle[k]
    return change, estimate, is_exhausted


def _rotation(upper: Any, lower: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine that turn the real ``lower`` into zero, and what ``upper`` becomes."""
    radius, phase = np.hypot(abs(upper), lower), np.where(upper == 0, 1, np.sign(upper))
    divisor = np.where(radius == 0, 1, radius)
    return np.where(radius == 0, 1, abs(upper) / divisor), phase * lower / divisor, phase * radius
