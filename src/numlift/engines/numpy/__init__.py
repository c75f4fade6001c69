"""The NumPy engine: the reference, which runs one equation at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir import Program, execute


class NumpyExecutable:
    def __init__(self, program: Program) -> None:
        self._program = program

    def __call__(self, *leaves: Any) -> list[Any]:
        types = self._program.input_types
        arrays = [np.asarray(leaf, type.dtype) for leaf, type in zip(leaves, types, strict=True)]
        results = execute(self._program, arrays)
        return [result.copy() if result.ndim else result[()] for result in results]

    def entry_for(self, *leaves: Any) -> None:
        return None
