"""The bridge to PyTorch: an ``autograd.Function`` whose rules apply derived routines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from numlift.api.bridges.bridge import Bridge
from numlift.api.bridges.routine import Routine
from numlift.capture.state.recording import Foreign
from numlift.engines.frameworks.residence import resident
from numlift.engines.torch.arrays import Tensor, numpy_dtype, to_tensor
from numlift.engines.torch.framework import on_device
from numlift.ir import ArrayType
from numlift.passes.autodiff.tangents import is_inexact, where_flagged


class _RoutineFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(routine: Routine, device: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = [x.detach().resolve_conj().resolve_neg() for x in tensors]
        results = routine.executable(on_device(device)).run(given)
        # What a stage computes is new. Anything else may be an argument or a constant.
        delivered: list[Tensor] = []
        for x in results:
            is_shared = any(x is other for other in (*given, *results[: len(delivered)]))
            if isinstance(x, torch.Tensor):
                delivered.append(x.clone() if is_shared else x.detach())
            else:
                delivered.append(to_tensor(np.array(x), device))
        return tuple(delivered)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.routine, ctx.device, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        varied, seeded = tuple(ctx.needs_input_grad[2:]), _are_given(cotangents)
        pullback = ctx.routine.pullback(varied, seeded, conjugate=True)
        seeds = itertools.compress(cotangents, seeded)
        found = _call(pullback, ctx.device, *ctx.saved_tensors, *seeds)
        return None, None, *where_flagged(found, varied)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        routine, varied = ctx.routine, _are_given(tangents[2:])
        seeds = itertools.compress(tangents[2:], varied)
        found = _call(routine.tangent(varied), ctx.device, *ctx.saved_tensors, *seeds)
        return tuple(where_flagged(found, map(is_inexact, routine.output_types)))

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, ...], routine: Routine, device: Any, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        pairs = zip(tensors, axes[2:], strict=True)
        moved = (x if axis is None else x.movedim(axis, 0) for x, axis in pairs)
        results = _call(routine.batched(info.batch_size, _are_given(axes[2:])), device, *moved)
        return results, (0,) * len(results)


_call = torch.compiler.disable(_RoutineFunction.apply)


def _are_given(items: Sequence[Any]) -> tuple[bool, ...]:
    return tuple(item is not None for item in items)


class TorchBridge(Bridge):
    # Dynamo would trace numlift itself, and could not see its guards.
    __call__ = torch.compiler.disable(Bridge.__call__)

    @staticmethod
    def _as_foreign(value: Any) -> Foreign | None:
        if not isinstance(value, torch.Tensor):
            return None
        return Foreign(value, ArrayType(value.shape, numpy_dtype(value.dtype)))

    def _apply(self, routine: Routine, leaves: Sequence[Any]) -> Sequence[Tensor]:
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        # As in PyTorch, a scalar on the CPU may join tensors anywhere.
        devices = {x.device for x in tensors if x.ndim or x.device.type != "cpu"}
        if len(devices) > 1:
            listed = " and ".join(sorted(map(str, devices)))
            raise ValueError(f"the tensors are on {listed}; move them to one device")
        device = next(iter(devices), torch.device("cpu"))
        kept = (resident(on_device(device), x) for x in leaves)
        # An array is copied, since autograd could not tell if it changed before the backward pass.
        given = (
            x.to(device) if isinstance(x, torch.Tensor) else to_tensor(x.copy(), device)
            for x in kept
        )
        results: Sequence[Tensor] = _call(routine, device, *given)
        return results


BRIDGE = TorchBridge
