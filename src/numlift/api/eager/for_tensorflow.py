"""The array class and the backend of ``numlift.numpy`` on TensorFlow."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from numlift.api.eager.arrays import FrameworkArray
from numlift.api.eager.memory import Backend

_ALIGNMENT = 64  # TensorFlow aborts the process at the first use of memory with less.


class TensorflowArray(FrameworkArray, tf.Tensor):  # type: ignore[misc]
    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.convert_to_tensor(self._own(), dtype)

    def __tf_tracing_type__(self, context: Any) -> Any:
        return tf.TensorSpec(self.shape, self.dtype)

    def numpy(self) -> NDArray[Any]:
        return np.array(self)


class TensorflowBackend(Backend):
    name, array_class = "tensorflow", TensorflowArray

    def from_numpy(self, array: NDArray[Any]) -> Any:
        if array.size and array.flags.carray and not array.ctypes.data % _ALIGNMENT:
            return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return super().from_numpy(array)

    def accept(self, array: Any) -> Any:
        if tf.is_symbolic_tensor(tensor := tf.convert_to_tensor(array)):
            raise self.not_followed()
        return tensor

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return tf.as_dtype(dtype)

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any] | None:
        return np.dtype(dtype.as_numpy_dtype) if isinstance(dtype, tf.DType) else None


BACKEND = TensorflowBackend
