"""Constant arrays that are a formula of their position, and so need not be read from memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from numlift.engines.native.fusion.graph import Graph
from numlift.engines.native.plan.nodes import BOOL, INT64, Node

Pattern: TypeAlias = Callable[[Sequence[Node]], Node]


def pattern_of(graph: Graph, array: np.ndarray[Any, Any]) -> Pattern | None:
    """Integers in even steps, or the mask of a triangle."""
    if array.dtype == INT64:
        gaps = [np.diff(array, axis=axis) for axis in range(array.ndim)]
        if all(gap.min() == gap.max() for gap in gaps if gap.size):
            steps = [int(gap.flat[0]) if gap.size else 0 for gap in gaps]
            return lambda at: graph.affine(zip(at, steps, strict=True), int(array.flat[0]))
    if array.dtype == BOOL and array.ndim == 2:
        if np.array_equal(array.T, np.tri(*array.T.shape, dtype=bool)):
            return lambda at: graph.compare("less_equal", at[0], at[1])
        if np.array_equal(array, np.tri(*array.shape, dtype=bool)):
            return lambda at: graph.compare("less_equal", at[1], at[0])
    return None
