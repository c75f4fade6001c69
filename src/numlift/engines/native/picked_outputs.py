"""Returning a few arrays in place of their many elements, as for the Hessian of a dict of numbers.

Each output takes code of its own, and LLVM's time grows with the square of their number.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numlift.engines.base import Executable, Outline
from numlift.engines.native.executable import NativeExecutable
from numlift.engines.native.leaves import is_number
from numlift.ir import Atom, Equation, Literal, Program, prune
from numlift.ops import primitives
from numlift.ops.primitives.indexing import clamp_start
from numlift.ops.primitives.memory import MARKERS, load

_FEWEST_PICKED = 48
_MOST_ELEMENTS_FOR_EACH = 4


def native_executable(program: Program) -> Executable:
    """The executable of a program, which leaves it to Python to pick many scalars from arrays."""
    if len(program.outputs) >= _FEWEST_PICKED and (picks := _picks(program)):
        return PickingExecutable(program, picks)
    return NativeExecutable(program)


def _picks(program: Program) -> dict[Atom, tuple[Atom, int]]:
    """For each output that is best taken from an array: that, and its place there in C order."""
    if any(x.primitive is load or x.primitive in MARKERS for x in program.walk()):
        return {}  # The array may have been overwritten by the end.
    makers: dict[Atom, Equation] = {x: each for each in program.equations for x in each.results}
    found = {x: _element(x, makers) for x in program.outputs if is_number(x.type)}
    picks = {output: element for output, element in found.items() if element}
    count = sum(output in picks for output in program.outputs)
    elements = sum(array.type.size for array in {array for array, _ in picks.values()})
    return picks if count >= _FEWEST_PICKED and elements <= count * _MOST_ELEMENTS_FOR_EACH else {}


def _element(atom: Atom, makers: Mapping[Atom, Equation]) -> tuple[Atom, int] | None:
    while (maker := makers.get(atom)) is not None and maker.primitive is primitives.reshape:
        atom = maker.operands[0]
    if maker is None or maker.primitive is not primitives.window:
        return None
    array, *starts = maker.operands
    known = [int(x.value) for x in starts if isinstance(x, Literal)]
    extents = [n for n in array.type.shape if isinstance(n, int)]
    if not len(known) == len(extents) == len(starts) > 0:
        return None
    index = [clamp_start(start, 1, 1, n) for start, n in zip(known, extents, strict=True)]
    return array, int(np.ravel_multi_index(index, extents))


class PickingExecutable:
    """Runs a program that returns the other outputs and then the arrays, and picks from those."""

    def __init__(self, program: Program, picks: Mapping[Atom, tuple[Atom, int]]) -> None:
        self.program = program
        others = [output for output in program.outputs if output not in picks]
        arrays = list(dict.fromkeys(array for array, _ in picks.values()))
        outputs = (*others, *arrays)
        self._inner = NativeExecutable(prune(Program(program.inputs, program.equations, outputs)))
        sizes = itertools.accumulate((x.type.size for x in arrays), initial=len(others))
        firsts, own = dict(zip(arrays, sizes, strict=False)), itertools.count()
        places = (
            firsts[picks[x][0]] + picks[x][1] if x in picks else next(own) for x in program.outputs
        )
        self._others, self._in_order = len(others), operator.itemgetter(*places)

    def _picked(self, results: Sequence[Any]) -> tuple[Any, ...]:
        pool = list(results[: self._others])
        for array in results[self._others :]:
            pool += array.flat
        outputs: tuple[Any, ...] = self._in_order(pool)
        return outputs

    def __call__(self, *leaves: Any) -> Sequence[Any]:
        return self._picked(self._inner(*leaves))

    def outline(self, *leaves: Any) -> Outline:
        return self._inner.outline(*leaves)

    def entry_for(self, *leaves: Any) -> Callable[..., tuple[Any, ...] | int | None] | None:
        if (entry := self._inner.entry_for(*leaves)) is None:
            return None

        def call(*leaves: Any) -> tuple[Any, ...] | int | None:
            results = entry(*leaves)
            return self._picked(results) if type(results) is tuple else results

        return call
