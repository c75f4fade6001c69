"""The array class and the backend of ``numlift.numpy`` on PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from numlift.api.eager.arrays import FrameworkArray
from numlift.api.eager.memory import Backend, Memory
from numlift.capture.plain import leaves, mapped
from numlift.engines.torch.arrays import numpy_dtype, torch_dtype
from numlift.engines.torch.framework import Torch
from numlift.ops.refusals import misuse


class TorchArray(FrameworkArray, torch.Tensor):  # type: ignore[misc]
    """It has no storage of its own: PyTorch's functions are given the plain tensor."""

    def __new__(cls, memory: Memory, chain: Any, *layout: Any) -> Any:
        shape, like = (chain[-1] if chain else memory.type).shape, memory.value
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", "").partition(".")[0], kwargs or {}
        is_in_place = kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))
        if any(
            isinstance(x, cls) for x in leaves((args[:1] if is_in_place else (), kwargs.get("out")))
        ):
            problem = (
                f"`{name}` would change an array of numlift.numpy, and its views would not know"
            )
            raise misuse(TypeError, problem, "Give PyTorch xp.to_engine(array, copy=True)")
        args, kwargs = mapped(lambda x: x._own() if isinstance(x, cls) else x, (args, kwargs))
        return function(*args, **kwargs)

    __torch_dispatch__ = __torch_function__


class TorchBackend(Backend):
    name, array_class = "torch", TorchArray

    def __init__(self, framework: Torch) -> None:
        super().__init__(Torch(framework.device, compiles=False))  # One call has little to fuse.

    def accept(self, array: Any) -> Any:
        if array.requires_grad and torch.is_grad_enabled():
            raise self.not_followed()
        return array.detach().resolve_conj().resolve_neg().to(self._framework.device)

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return torch_dtype(dtype)

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any] | None:
        return numpy_dtype(dtype) if isinstance(dtype, torch.dtype) else None


BACKEND = TorchBackend
