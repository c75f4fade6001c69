"""The JAX engine: programs become ``jax.lax`` operations, which XLA compiles."""

from __future__ import annotations

from numlift.engines.frameworks.executable import FrameworkExecutable
from numlift.engines.jax.framework import JAX
from numlift.ir import Program

FRAMEWORK = JAX


class JaxExecutable(FrameworkExecutable):
    def __init__(self, program: Program) -> None:
        super().__init__(program, JAX)
