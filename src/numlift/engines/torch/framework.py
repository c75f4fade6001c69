"""The ``Framework`` for PyTorch on one device. It neither changes nor obeys global settings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from numlift.engines.frameworks.framework import Array, Framework
from numlift.engines.torch import inductor
from numlift.engines.torch.arrays import held_dtype, to_numpy, to_tensor, torch_dtype
from numlift.engines.torch.runner import ProgramRunner, RunnerOptions, constant
from numlift.engines.torch.table import TABLE
from numlift.ir import ArrayType, Literal, Program


class Torch(Framework):
    name, table = "torch", TABLE

    def __init__(self, device: Any, compiles: bool = True) -> None:
        self.device, self._compiles = device, compiles

    def on(self, device: str) -> Torch:
        kind, _, number = device.partition(":")
        if (kind, int(number or 0)) == ("cpu", 0):
            return TORCH
        found = torch.accelerator.current_accelerator(check_available=True)
        names = (
            [f"{found.type}:{k}" for k in range(torch.accelerator.device_count())] if found else []
        )
        name = f"{found.type if found and kind == 'gpu' else kind}:{int(number or 0)}"
        if name not in names:
            choices = ", ".join(["cpu", *names])
            raise ValueError(f"PyTorch finds no device {device!r} here; choose from {choices}")
        return on_device(torch.device(name))

    def constant(self, value: NDArray[Any], shape: tuple[int, ...]) -> Array:
        return constant(Literal(value, shape), self.device)

    def compile(self, program: Program) -> Callable[..., Sequence[Array]]:
        options = RunnerOptions(self.device, inductor.policy() if self._compiles else "never")
        block = ProgramRunner(program, [False] * len(program.inputs), options)
        taken, given = _unsigned(program.input_types), _unsigned(program.output_types)
        kind = self.device.type

        def call(*arguments: Array) -> list[Array]:
            if torch.is_autocast_enabled(kind):
                with torch.autocast(kind, enabled=False):
                    return call(*arguments)
            tensors = [x.detach() if x.requires_grad else x for x in arguments]
            for position, dtype in taken:
                tensors[position] = tensors[position].view(held_dtype(dtype))
            results = block(tensors, 1)
            for position, dtype in given:
                results[position] = results[position].view(torch_dtype(dtype))
            return results

        return call

    def from_numpy(self, array: NDArray[Any]) -> Array:
        return to_tensor(array, self.device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return to_numpy(array)


def _unsigned(types: Sequence[ArrayType]) -> list[tuple[int, Any]]:
    return [(position, x.dtype) for position, x in enumerate(types) if x.dtype.kind == "u"]


on_device = functools.cache(Torch)
TORCH = on_device(torch.device("cpu"))
