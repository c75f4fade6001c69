"""Compiling with ``tf.function(jit_compile=True)``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from numlift.engines.frameworks.framework import Array, Framework
from numlift.engines.frameworks.walker import walk
from numlift.engines.tensorflow.lowerings import ON_CPU, TABLE
from numlift.ir import Program


def _at_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it now, even while TensorFlow is tracing our caller."""
    if tf.executing_eagerly():
        return function(*arguments)
    with tf.init_scope():
        return function(*arguments)


class Tensorflow(Framework):
    name, table = "tensorflow", TABLE
    needs_barriers, packs_results = ON_CPU, True

    def constant(self, value: NDArray[Any], shape: tuple[int, ...]) -> Array:
        return tf.constant(value) if value.shape == shape else tf.broadcast_to(value, shape)

    def compile(self, program: Program) -> Callable[..., Sequence[Array]]:
        return functools.partial(_at_once, self.concrete_function(program))

    def concrete_function(self, program: Program) -> Any:
        """Called within a graph, it becomes a part of that."""

        def numlift_program(*arguments: Array) -> list[Array]:
            return walk(self, program, arguments)

        specs = [tf.TensorSpec(type.shape, type.dtype) for type in program.input_types]
        with tf.init_scope():
            function = tf.function(numlift_program, specs, autograph=False, jit_compile=True)
            return function.get_concrete_function()

    def from_numpy(self, array: NDArray[Any]) -> Array:
        return _at_once(tf.constant, array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)


TENSORFLOW = Tensorflow()
