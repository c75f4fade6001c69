"""The bridge to TensorFlow: a ``tf.custom_gradient`` whose gradient calls a derived routine."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from numlift.api.bridges.bridge import Bridge
from numlift.api.bridges.routine import Flags, Routine
from numlift.capture.state.recording import Foreign
from numlift.engines.frameworks.framework import Array
from numlift.engines.tensorflow.framework import TENSORFLOW
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, SourceLine, user_line
from numlift.passes.autodiff.tangents import is_inexact, where_flagged


def _call(routine: Routine, tensors: Sequence[Array], varied: Flags) -> list[Array]:
    """TensorFlow does not say which gradients it wants, so it gets all that are ``varied``."""

    def with_gradient(*given: Array) -> Any:
        def gradient(*cotangents: Array | None) -> list[Array | None]:
            pairs = zip(cotangents, routine.output_types, strict=True)
            seeded = tuple(x is not None and is_inexact(type) for x, type in pairs)
            seeds = list(map(tf.convert_to_tensor, itertools.compress(cotangents, seeded)))
            pullback = routine.pullback(varied, seeded, conjugate=True)
            found = _call(pullback, [*given, *seeds], (*varied, *[True] * len(seeds)))
            return where_flagged(found, varied)

        return _run(routine, given), gradient

    if not (any(varied) and routine.output_types):
        return _run(routine, tensors)
    return list(tf.custom_gradient(with_gradient)(*tensors))


def _run(routine: Routine, tensors: Sequence[Array]) -> list[Array]:
    tensors = list(map(tf.stop_gradient, tensors))
    if tf.executing_eagerly():
        results = routine.executable(TENSORFLOW).run(tensors)
        return [tf.identity(x) if tf.is_tensor(x) else tf.constant(x) for x in results]
    if any(type.free_symbols for type in routine.input_types):
        return _on_host(routine, tensors, "takes a tensor whose shape is not known")
    if (failures := routine.traceable(TENSORFLOW)) is None:
        return _on_host(routine, tensors, "calls Python, or has a size that depends on the data")
    compiled = routine.remembered("graph", lambda: TENSORFLOW.concrete_function(failures.program))
    results = list(compiled(*tensors))
    if not failures.checks:
        return results
    # XLA would drop an assertion without a word, where it refuses to compile a call to Python.
    _refuse_within_xla("has a check that may fail, as of an index", failures.checks[0].source)
    status = results.pop()

    def report() -> Array:
        with tf.control_dependencies([tf.numpy_function(failures.check, [status], [])]):
            return tf.constant(False)

    with tf.control_dependencies([tf.cond(status[0] != 0, report, lambda: tf.constant(True))]):
        return list(map(tf.identity, results))


def _on_host(routine: Routine, tensors: Sequence[Array], reason: str) -> list[Array]:
    _refuse_within_xla(reason, user_line())
    types = routine.output_types
    results = tf.numpy_function(routine.on_host, tensors, [tf.as_dtype(x.dtype) for x in types])
    shapes = ([size if isinstance(size, int) else None for size in x.shape] for x in types)
    return list(map(tf.ensure_shape, tf.nest.flatten(results) if types else [], shapes))


def _refuse_within_xla(reason: str, source: SourceLine | None) -> None:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        raise UnsupportedError(
            f"jit_compile=True cannot hold a function that {reason}.\n  {source}\n"
            "  Drop jit_compile=True from the enclosing tf.function."
        )


class TensorflowBridge(Bridge):
    autograph_info__ = None  # Keeps AutoGraph from rewriting numlift itself.

    @staticmethod
    def _as_foreign(value: Any) -> Foreign | None:
        if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
            raise TypeError(f"NumPy has nothing like a {type(value).__name__}; make it dense")
        if not (
            isinstance(value, tf.Tensor | tf.Variable) or hasattr(type(value), "__tf_tensor__")
        ):
            return None
        shape = tf.TensorShape(value.shape)
        dtype = np.dtype(tf.as_dtype(value.dtype).as_numpy_dtype)
        if shape.rank is None:
            raise TypeError(
                "the tensor's number of axes is not known; give it with tf.ensure_shape"
            )
        if dtype.kind not in "biufc" or dtype.isbuiltin != 1:
            raise TypeError(f"NumPy has no number type for {value.dtype!r}; convert the tensor")
        return Foreign(value, ArrayType(shape.as_list(), dtype))

    def _apply(self, routine: Routine, leaves: Sequence[Any]) -> Sequence[Array]:
        pairs = zip(leaves, routine.input_types, strict=True)
        varied = tuple(is_inexact(type) and not isinstance(x, np.ndarray) for x, type in pairs)
        tensors = [
            tf.constant(x) if isinstance(x, np.ndarray) else tf.convert_to_tensor(x) for x in leaves
        ]
        return _call(routine, tensors, varied)


BRIDGE = TensorflowBridge
