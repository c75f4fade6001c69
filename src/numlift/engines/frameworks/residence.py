"""Caches the device copies of arrays that cannot change, so that each is transferred once."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.frameworks.framework import Array, Framework

_copies: dict[int, dict[Any, Array]] = {}


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A copy over ``bytes``, which NumPy refuses to make writable."""
    if id(array) in _copies:
        return array
    dtype = array.dtype.newbyteorder("=")
    copy: NDArray[Any] = np.ndarray(array.shape, dtype, array.astype(dtype, copy=False).tobytes())
    _copies[id(copy)] = {}
    weakref.finalize(copy, _copies.pop, id(copy))
    return copy


def resident(framework: Framework, array: NDArray[Any]) -> Array:
    """The framework's copy of a frozen array, which is made once. Any other array as it is."""
    # Converting to an equal dtype makes a view.
    owner: Any = array.base if isinstance(getattr(array, "base", None), np.ndarray) else array
    copies = _copies.get(id(owner))
    if copies is None or array.__array_interface__ != owner.__array_interface__:
        return array
    key = framework, array.shape, array.dtype  # The last two can still be assigned to.
    if key not in copies:
        copies[key] = framework.from_numpy(array.copy())
    return copies[key]
