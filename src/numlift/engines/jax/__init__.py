"""The JAX engine: programs become ``jax.lax`` operations, which XLA compiles."""

from __future__ import annotations

import functools

from numlift.engines.frameworks import decompositions
from numlift.engines.frameworks.executable import FrameworkExecutable
from numlift.engines.jax.framework import JAX, Jax
from numlift.ir import Program

FRAMEWORK = JAX
has_code = functools.partial(decompositions.has_code, JAX)


class JaxExecutable(FrameworkExecutable):
    def __init__(self, program: Program, framework: Jax = JAX) -> None:
        super().__init__(program, framework)
