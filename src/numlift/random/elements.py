"""The positions in the random stream that a sampler must compute: a whole array, or one block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.ir import Shape, building
from numlift.ops.broadcasting import broadcast_shapes
from numlift.ops.dimensions import as_shape
from numlift.ops.refusals import misuse
from numlift.random.calling import POSITIONS, arange, as_array


def flat_positions(shape: Shape, places: Sequence[Any]) -> Any:
    """The position in C order of each combination of places along the axes."""
    positions = as_array(0)
    for size, along in zip(shape, places, strict=True):
        positions = positions[..., None] * size + along
    return positions


@dataclass(frozen=True)
class WholeArray:
    shape: Shape

    @property
    def positions(self) -> Any:
        if building() is None:
            return POSITIONS
        return flat_positions(self.shape, list(map(arange, self.shape)))

    def fitted(self, parameter: Any, what: str, own_axes: int = 0) -> Any:
        """A parameter that broadcasts to ``shape``, but for its last ``own_axes``."""
        sizes = parameter.shape[: parameter.ndim - own_axes]
        pairs = zip(sizes[::-1], self.shape[::-1], strict=False)
        static = (pair for pair in pairs if all(isinstance(size, int) for size in pair))
        if len(sizes) > len(self.shape) or any(own not in (1, size) for own, size in static):
            problem = f"{what} has the shape {sizes}, which does not broadcast to {self.shape}"
            raise misuse(ValueError, problem, "Give the shape of the whole result, or leave it out")
        return parameter


@dataclass(frozen=True)
class ArrayBlock:
    """One block of a larger array. Past that array's edge, it repeats the last element."""

    shape: Shape
    total_shape: Shape
    starts: Sequence[Any]

    def _places(self, axis: int) -> Any:
        places = self.starts[axis] + arange(self.shape[axis])
        return np.minimum(places, as_array(self.total_shape[axis] - 1))

    @property
    def positions(self) -> Any:
        return flat_positions(self.total_shape, list(map(self._places, range(len(self.shape)))))

    def fitted(self, parameter: Any, what: str, own_axes: int = 0) -> Any:
        """Along each axis, a parameter may cover the block or the whole array."""
        sizes = parameter.shape[: parameter.ndim - own_axes]
        for own, size in enumerate(sizes):
            axis = own + len(self.shape) - len(sizes)
            if axis < 0 or size not in (1, self.shape[axis], self.total_shape[axis]):
                raise misuse(
                    ValueError,
                    f"{what} has the shape {sizes}, which fits neither the block {self.shape} "
                    f"nor the whole array {self.total_shape}",
                    "Give a parameter that broadcasts to one of them",
                )
            if size != 1:
                first = 0 if size == self.total_shape[axis] else self.starts[axis]
                parameter = np.take(parameter, self._places(axis) - first, own, mode="clip")
        return parameter


Elements = WholeArray | ArrayBlock


def elements_of(shape: Any, *parameter_shapes: Shape) -> Elements:
    """What a sampler's ``shape`` argument asks for."""
    if isinstance(shape, ArrayBlock):
        return shape
    return WholeArray(broadcast_shapes(*parameter_shapes) if shape is None else as_shape(shape))
