"""Fetching a stage's small results in one array, since each transfer costs more than they do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.frameworks.framework import Array
from numlift.ir import Program
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.structure import inline

_MOST_ELEMENTS = 1024
_WORD = np.dtype(np.int64)


class Packing:
    """``program`` gives the results that stay apart, and then the others as one array of words."""

    def __init__(self, program: Program, is_wanted: bool) -> None:
        types: list[Any] = program.output_types
        small = [
            k
            for k, type in enumerate(types)
            if type.dtype in (_WORD, np.float64) and 0 < type.size <= _MOST_ELEMENTS
        ]
        ends = itertools.accumulate(types[k].size for k in small)
        self.pieces = [
            (k, slice(end - types[k].size, end), types[k].dtype, types[k].shape)
            for k, end in zip(small, ends, strict=True)
            if is_wanted and len(small) > 1
        ]

        def run(inputs: Values) -> Values:
            outputs = inline(program, inputs)
            flat = (p.reshape(outputs[k], shape=(types[k].size,)) for k in small)
            words = (x if x.dtype == _WORD else p.bitcast(x, dtype=_WORD) for x in flat)
            apart = (x for k, x in enumerate(outputs) if k not in small)
            return [*apart, p.concatenate(*words, axis=0)]

        self.program = stage(run, program.input_types)[0] if self.pieces else program

    def unpacked(self, apart: Sequence[Array], words: NDArray[Any]) -> list[Array]:
        results = list(apart)
        for position, where, dtype, shape in self.pieces:
            results.insert(position, np.ndarray(shape, dtype, words[where]))
        return results
