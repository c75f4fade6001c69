"""The array class and the backend of ``numlift.numpy`` on JAX."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from numlift.api.eager.arrays import FrameworkArray
from numlift.api.eager.memory import Backend


class JaxArray(FrameworkArray, jax.Array):  # type: ignore[misc]
    def __jax_array__(self) -> Any:
        return self._own()


# JAX's transforms, and so most of its functions, see the plain array.
jax.tree_util.register_pytree_node(JaxArray, lambda x: ([x._own()], None), lambda _, own: own[0])


class JaxBackend(Backend):
    name, array_class = "jax", JaxArray

    def accept(self, array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise self.not_followed()
        return array if self._framework.device is None else self.from_numpy(array)

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return dtype

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any] | None:
        return np.dtype(dtype) if isinstance(dtype, np.dtype | type(jax.numpy.float32)) else None


BACKEND = JaxBackend
