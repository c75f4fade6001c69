"""The kernels of ``Rotation``, which keeps quaternions with their scalar part last.

SciPy has each kernel in Cython, and in Python for the array API. Those here replace both: they
capture faster, and have no false kink or pole at no rotation. For the rarer ones, capture follows
SciPy's Python.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import transform

from numlift.capture.callees.overloading import overload
from numlift.transforms import custom_jvp, stop_gradient

Array = Any

_COMPILED: Any = getattr(transform, "_rotation_cy", None)
_PORTABLE: Any = getattr(transform, "_rotation_xp", None)
_FOLLOWED = ("approx_equal", "as_davenport", "from_davenport", "mean", "pow", "setitem")
_SMALL_ANGLE = 1e-3  # Below it, series are exact in double precision.
_GIMBAL_LOCK = 1e-7


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register an overload of both of SciPy's kernels that have its name."""
    found = (getattr(module, function.__name__, None) for module in (_COMPILED, _PORTABLE))
    return overload(*filter(None, found))(function)


def _of_shape(x: Array, *shape: int) -> Array:
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected an array whose shape ends with {shape}, got {x.shape}")
    return x


def _squared_length(x: Array) -> Array:
    return np.sum(x * x, axis=-1, keepdims=True)


def _joined(vector: Array, scalar: Array) -> Array:
    return np.concatenate([vector, scalar], axis=-1)


def _canonical(quat: Array) -> Array:
    """``quat`` or its negative: that in which the first of w, x, y, z that is not 0 is positive."""
    x, y, z, w = np.unstack(stop_gradient(quat), axis=-1)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return np.where(leading[..., None] < 0, -quat, quat)


@_kernel
def from_quat(
    quat: Array, normalize: Any = True, copy: Any = True, scalar_first: Any = False
) -> Array:
    if scalar_first:
        quat = np.roll(quat, -1, axis=-1)
    if not normalize:
        return quat.copy() if copy else quat
    length = np.sqrt(_squared_length(quat))
    held = stop_gradient(length)
    # Only the kernel for a single stack takes a NaN for an error.
    if np.any(~(held > 0) if quat.ndim < 3 else held == 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return quat / length


@_kernel
def as_quat(quat: Array, canonical: Any = False, scalar_first: Any = False) -> Array:
    quat = _canonical(quat) if canonical else quat.copy()
    return np.roll(quat, 1, axis=-1) if scalar_first else quat


@_kernel
def from_rotvec(rotvec: Array, degrees: Any = False) -> Array:
    rotvec = _of_shape(np.deg2rad(rotvec) if degrees else rotvec, 3)
    square = _squared_length(rotvec)
    is_small = stop_gradient(square) <= _SMALL_ANGLE**2
    angle = np.sqrt(np.where(is_small, 1.0, square))
    scale = np.where(is_small, 0.5 - square / 48 + square**2 / 3840, np.sin(angle / 2) / angle)
    cosine = np.where(is_small, 1 - square / 8 + square**2 / 384, np.cos(angle / 2))
    return _joined(scale * rotvec, cosine)


@_kernel
def as_rotvec(quat: Array, degrees: Any = False) -> Array:
    quat = _canonical(quat)
    vector, w = quat[..., :3], quat[..., 3:]
    square = _squared_length(vector)
    is_small = stop_gradient(square - (_SMALL_ANGLE / 2 * w) ** 2) <= 0
    ratio = square / np.where(is_small, w * w, 1.0)  # The half angle's tangent, squared.
    angle = 2 * np.arctan2(np.sqrt(np.where(is_small, 1.0, square)), w)
    scale = np.where(is_small, 2 + ratio / 3 - 11 / 60 * ratio**2, angle / np.sin(angle / 2))
    return np.rad2deg(scale * vector) if degrees else scale * vector


@_kernel
def from_mrp(mrp: Array) -> Array:
    size = 1 + _squared_length(_of_shape(mrp, 3))
    return _joined(2 * mrp, 2 - size) / size


@_kernel
def as_mrp(quat: Array) -> Array:
    quat = np.where(stop_gradient(quat[..., 3:]) < 0, -quat, quat)
    return quat[..., :3] / (1 + quat[..., 3:])


@_kernel
def magnitude(quat: Array) -> Array:
    return 2 * np.arctan2(np.sqrt(_squared_length(quat[..., :3])[..., 0]), np.abs(quat[..., 3]))


@_kernel
def inv(quat: Array) -> Array:
    return _joined(-quat[..., :3], quat[..., 3:])


@_kernel
def compose_quat(p: Array, q: Array) -> Array:
    (a, b, c, d), (x, y, z, w) = np.unstack(p, axis=-1), np.unstack(q, axis=-1)
    parts = [
        d * x + w * a + (b * z - c * y),
        d * y + w * b + (c * x - a * z),
        d * z + w * c + (a * y - b * x),
        d * w - a * x - b * y - c * z,
    ]
    return np.stack(parts, axis=-1)


@_kernel
def as_matrix(quat: Array) -> Array:
    x, y, z, w = np.unstack(quat, axis=-1)
    rows = [
        [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), -x * x - y * y + z * z + w * w],
    ]
    return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


@_kernel
def apply(quat: Array, vectors: Array = None, inverse: Any = False, points: Array = None) -> Array:
    matrix, vectors = as_matrix(quat), points if vectors is None else vectors
    return np.sum((matrix.mT if inverse else matrix) * vectors[..., None, :], axis=-1)


def _axial(m: Array) -> list[Array]:
    """The vector whose cross product is that of ``m - m.mT``."""
    return [m[..., i, j] - m[..., j, i] for i, j in ((2, 1), (0, 2), (1, 0))]


def _from_orthogonal(m: Array) -> Array:
    """Shepperd's method: the row of ``4 * outer(quat, quat)`` with the largest diagonal element."""
    diagonal = [m[..., i, i] for i in range(3)]
    trace, axial = diagonal[0] + diagonal[1] + diagonal[2], _axial(m)
    choice = np.argmax(np.stack([*diagonal, trace], axis=-1), axis=-1, keepdims=True)
    quat = np.stack([*axial, 1 + trace], axis=-1)
    for i in range(3):
        row = [m[..., i, j] + m[..., j, i] for j in range(3)]
        row[i] = 1 - trace + 2 * diagonal[i]
        quat = np.where(choice == i, np.stack([*row, axial[i]], axis=-1), quat)
    return quat / np.sqrt(_squared_length(quat))


@custom_jvp
def _nearest(matrix: Array) -> Array:
    """The quaternion of the rotation that is nearest to ``matrix``."""
    matrix = stop_gradient(matrix)
    is_close = np.isclose(matrix @ matrix.mT, np.eye(3), atol=1e-12)
    is_orthogonal = np.all(is_close, axis=(-2, -1), keepdims=True)
    if not np.all(is_orthogonal):
        left, _, right = np.linalg.svd(matrix)
        matrix = np.where(is_orthogonal, matrix, left @ right)
    return _from_orthogonal(matrix)


@_nearest.defjvp
def _nearest_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The rotation turns so that ``rotation.mT @ matrix`` stays symmetric."""
    quat = _nearest(primals[0])
    back = as_matrix(quat).mT
    stretch = back @ primals[0]
    stiffness = np.linalg.trace(stretch)[..., None, None] * np.eye(3) - stretch
    torque = np.stack(_axial(back @ tangents[0]), axis=-1)
    spin = np.sum(np.linalg.inv(stiffness) * torque[..., None, :], axis=-1)
    return quat, compose_quat(quat, _joined(spin / 2, np.zeros_like(quat[..., :1])))


@_kernel
def from_matrix(matrix: Array, assume_valid: Any = False) -> Array:
    if assume_valid:
        return _from_orthogonal(_of_shape(matrix, 3, 3))
    if np.any(np.linalg.det(stop_gradient(_of_shape(matrix, 3, 3))) <= 0):
        raise ValueError("Non-positive determinant (left-handed or null coordinate frame)")
    return _nearest(matrix)


def _axes(seq: str) -> list[int]:
    """The numbers of the axes of Euler angles, in the order of the extrinsic rotations."""
    repeats = any(seq[i] == seq[i + 1] for i in range(len(seq) - 1))
    if not 0 < len(seq) <= 3 or repeats or (seq.strip("xyz") and seq.strip("XYZ")):
        raise ValueError(f"Expected up to 3 axes from 'xyz' or 'XYZ', none twice running: {seq}")
    axes = ["xyz".index(letter) for letter in seq.lower()]
    return axes if seq.islower() else axes[::-1]


@_kernel
def from_euler(seq: str, angles: Array, degrees: Any = False) -> Array:
    axes, angles = _axes(seq), np.atleast_1d(np.deg2rad(angles) if degrees else angles)
    halves = _of_shape(angles if seq.islower() else angles[..., ::-1], len(axes)) / 2
    factors = []
    for axis, half in zip(axes, np.unstack(halves, axis=-1), strict=True):
        vector = [np.sin(half) if i == axis else np.zeros_like(half) for i in range(3)]
        factors.append(np.stack([*vector, np.cos(half)], axis=-1))
    return functools.reduce(compose_quat, factors[::-1])


@_kernel
def as_euler(quat: Array, seq: str, degrees: Any = False, suppress_warnings: Any = False) -> Array:
    # The method of Bernardes and Viollet (2022).
    i, j, last = _axes(seq)
    k, is_extrinsic = 3 - i - j, seq.islower()
    parity = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = quat[..., 3], quat[..., i], quat[..., j], quat[..., k] * parity
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    is_flat, is_flipped = (abs(stop_gradient(middle) - x) <= _GIMBAL_LOCK for x in (0, np.pi))
    is_locked = is_flat | is_flipped
    if not suppress_warnings and np.any(is_locked):
        warnings.warn("Gimbal lock detected. Setting third angle to zero.", stacklevel=3)
    mean, spread = np.arctan2(b, np.where(is_flipped, 1, a)), np.arctan2(d, np.where(is_flat, 1, c))
    whole = np.where(is_flat, 2 * mean, -2 * spread if is_extrinsic else 2 * spread)
    first = np.where(is_locked, whole if is_extrinsic else 0, mean - spread)
    third = np.where(is_locked, 0 if is_extrinsic else whole, mean + spread)
    parts = [first, middle, third] if last == i else [first, middle - np.pi / 2, third * parity]
    angles = np.stack(parts if is_extrinsic else parts[::-1], axis=-1)
    held = stop_gradient(angles)
    # The two kernels differ in whether half a turn is positive.
    is_over = held > np.pi if quat.ndim < 3 else held >= np.pi
    angles = angles + 2 * np.pi * (1.0 * (held < -np.pi) - is_over)
    return np.rad2deg(angles) if degrees else angles


def _align_vectors(a: Array, b: Array, weights: Any = None, return_sensitivity: Any = False) -> Any:
    quat, distance, sensitivity = _PORTABLE.align_vectors(a, b, weights, return_sensitivity)
    return quat.reshape(4), distance[()], sensitivity


if hasattr(_COMPILED, "align_vectors"):
    overload(_COMPILED.align_vectors)(_align_vectors)
for _name in _FOLLOWED:
    if hasattr(_COMPILED, _name) and hasattr(_PORTABLE, _name):
        overload(getattr(_COMPILED, _name))(getattr(_PORTABLE, _name))
