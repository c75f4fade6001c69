"""The PyTorch engine: programs become ATen operations, which Inductor compiles where that pays."""

from __future__ import annotations

import functools

from numlift.engines.frameworks import decompositions
from numlift.engines.frameworks.executable import FrameworkExecutable
from numlift.engines.torch.framework import TORCH, Torch
from numlift.ir import Program

FRAMEWORK = TORCH
has_code = functools.partial(decompositions.has_code, TORCH)


class TorchExecutable(FrameworkExecutable):
    def __init__(self, program: Program, framework: Torch = TORCH) -> None:
        super().__init__(program, framework)
