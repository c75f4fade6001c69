"""The arrays of JAX, PyTorch and TensorFlow, which a transform reads as NumPy's."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.errors import UnsupportedError

_CLASSES = (
    ("jax", "Array"),
    ("torch", "Tensor"),
    ("tensorflow", "Tensor"),
    ("tensorflow", "Variable"),
)


def framework_of(value: object) -> str | None:
    for package, name in _CLASSES:
        if package in sys.modules and isinstance(value, getattr(sys.modules[package], name, ())):
            return package
    return None


def elements(tensor: Any) -> NDArray[Any]:
    """Read-only, since a write would not reach a device."""
    package = framework_of(tensor)
    try:
        array = np.asarray(tensor.cpu() if package == "torch" else tensor).view()
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise UnsupportedError(
            f"numlift cannot read this {type(tensor).__name__} as a NumPy array.\n"
            f"  If {package} is tracing or differentiating it, call it through nl.to_{package}."
        ) from error
    array.flags.writeable = False
    return array


def contents(tensor: Any) -> Any:
    """What a guard compares. JAX's arrays and TensorFlow's constants never change."""
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu().contiguous()
        return (
            tensor.shape,
            tensor.dtype,
            tensor.reshape(-1).view(sys.modules["torch"].uint8).numpy().tobytes(),
        )
    return elements(tensor).tobytes() if hasattr(tensor, "assign") else None
