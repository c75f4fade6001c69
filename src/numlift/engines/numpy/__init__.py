"""The NumPy engine: the reference, which runs one equation at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.engines.base import Outline, Part, without_code
from numlift.ir import Primitive, Program, execute


class NumpyExecutable:
    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, *leaves: Any) -> list[Any]:
        types = self.program.input_types
        arrays = [np.asarray(leaf, type.dtype) for leaf, type in zip(leaves, types, strict=True)]
        results = execute(self.program, arrays)
        return [result.copy() if result.ndim else result[()] for result in results]

    def outline(self, *leaves: Any) -> Outline:
        return without_code("NumPy", [Part("one NumPy call for each equation")])

    def entry_for(self, *leaves: Any) -> None:
        return None


def has_code(primitive: Primitive) -> bool:
    """Each primitive has a NumPy reference, which is all that this engine runs."""
    return True
