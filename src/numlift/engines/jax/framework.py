"""Compiling with ``jax.jit``. 64-bit types are enabled only around our own calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from numlift.engines.frameworks.framework import Array, Framework
from numlift.engines.frameworks.walker import walk
from numlift.engines.jax.lowerings import TABLE
from numlift.ir import Program

# A compiled function takes an array of up to so many bytes quicker than ``device_put`` does.
_SMALL = 2**14


class Jax(Framework):
    name, table = "jax", TABLE

    def constant(self, value: NDArray[Any], shape: tuple[int, ...]) -> Array:
        return lax.broadcast(value, shape[: len(shape) - value.ndim])

    def compile(self, program: Program) -> Callable[..., Sequence[Array]]:
        def numlift_program(*arguments: Array) -> list[Array]:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return walk(self, program, arguments)

        compiled = jax.jit(numlift_program)

        def call(*arguments: Array) -> Any:
            with jax.enable_x64(True):
                return compiled(*arguments)

        return call

    def from_numpy(self, array: NDArray[Any]) -> Array:
        if array.nbytes <= _SMALL:
            return array
        with jax.enable_x64(True):
            return jax.device_put(array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)


JAX = Jax()
