"""``scipy.fftpack``'s transforms, in terms of ``scipy.fft``."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack

from numlift.capture.callees.overloading import overload

_HINTS = ("overwrite_x",)


def _transform(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    shape: Any = None,
    axes: Any = ...,
    norm: Any = None,
) -> Any:
    """The inverse sine and cosine transforms are forward ones, and so are not scaled."""
    if name.startswith("id"):
        name, type = name[1:], 5 - type if type in (2, 3) else type
    options = {"type": type} if name.startswith("d") else {}
    if name.endswith("t"):
        return getattr(scipy.fft, name)(x, n=n, axis=axis, norm=norm, **options)
    if axes is ...:
        axes = (-2, -1) if name.endswith("2") else None
    if shape is not None and axes is None and np.size(shape) != np.ndim(x):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return getattr(scipy.fft, name)(x, s=shape, axes=axes, norm=norm, **options)


for _stem in ("fft", "fft2", "fftn", "dct", "dctn", "dst", "dstn"):
    for _name in (_stem, "i" + _stem):
        _function = functools.partial(_transform, _name)
        overload(getattr(scipy.fftpack, _name), ignoring=_HINTS)(_function)
