"""Explicit Runge-Kutta methods, with the step-size control of SciPy's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType
from numlift.ir.value import Value
from numlift.ops import as_value
from numlift.ops.primitives.shorthand import Values, index, loop, row, set_row, zeros
from numlift.passes.integration.problems import summed
from numlift.passes.integration.stepping import Attempt, OdeSystem

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


def combined(weights: Any, rows: Any) -> Any:
    """``weights @ rows`` for a few weights, as arithmetic that fuses with what surrounds it."""
    return summed(weights[..., None] * rows, axis=-2)


@dataclass(frozen=True, eq=False)
class RungeKuttaMethod:
    """A Butcher tableau, whose stage ``last`` is at the next state and so begins the next step.

    ``errors`` has the weights of one error estimate, or of DOP853's two. ``interpolation`` has
    those of each power of the interpolant, which may need further stages.
    """

    matrix: NDArray[Any]
    nodes: NDArray[Any]
    last: int
    errors: NDArray[Any]
    interpolation: NDArray[Any]
    error_order: int

    @property
    def degree(self) -> int:
        return len(self.interpolation)

    def memory(self, system: OdeSystem, slope: Value) -> Values:
        return [slope]

    def attempt(
        self, system: OdeSystem, t: Any, y: Any, h: Any, is_retry: Any, memory: Values
    ) -> Attempt:
        count = len(self.nodes)

        def evaluate(counter: Values, carried: Values) -> Values:
            stage, (slopes, _) = counter[0] + 1, carried
            point = y + combined(row(as_value(self.matrix), stage), slopes) * h
            slope = system.slope(t + row(as_value(self.nodes), stage) * h, point)
            y_next: Any = np.where(stage <= self.last, point, carried[1])
            return [set_row(slopes, stage, slope), y_next]

        slopes = set_row(zeros(ArrayType((count, *y.shape), y.dtype)), 0, memory[0])
        slopes, y_next = loop([index(count - 1)], [slopes, y], evaluate)
        scale, needed = system.scale(y, y_next), slopes[: self.last + 1]
        error, *lower = (system.norm(combined(x, needed) * h / scale) for x in self.errors)
        if lower:
            error = np.where(error == 0, 0.0, error**2 / np.sqrt(error**2 + 0.01 * lower[0] ** 2))
        is_accepted = error < 1
        factor = np.fmax(_SAFETY * error ** (-1 / (self.error_order + 1)), _LEAST_FACTOR)

        def stiffness() -> Any:
            """From the last two stages, which the Dormand-Prince pair has at one time."""
            apart = combined(self.matrix[self.last] - self.matrix[self.last - 1], slopes)
            return system.norm((needed[-1] - needed[-2]) / scale) / system.norm(apart / scale)

        return Attempt(
            is_accepted,
            y_next,
            np.minimum(factor, np.where(is_retry, 1.0, _MOST_FACTOR)),
            lambda: combined(self.interpolation, slopes) * h,
            [np.where(is_accepted, slopes[self.last], memory[0])],
            np.array([count - 1, 0, 0]),
            stiffness,
        )
