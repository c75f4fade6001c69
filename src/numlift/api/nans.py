"""``watch_nans``: where a NaN began, and where a strong zero hid one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.api.engine_choice import use_engine
from numlift.ir import Equation, SourceLine, building
from numlift.ir.context import using_settings
from numlift.ops.primitives import dot, strong_multiply


@dataclass
class NanReport:
    """Each line has a ``file``, a ``line`` and a ``function``."""

    first_nan: SourceLine | None = None
    """The first line whose value, or derivative, held a NaN that its operands did not."""
    strong_zeros: list[SourceLine] = field(default_factory=list)
    """Each line where a derivative took zero times infinity, or times NaN, as zero."""

    def __str__(self) -> str:
        first = f"First NaN:\n  {self.first_nan}" if self.first_nan else "No NaN was produced."
        heading = "\nZero times infinity or NaN was taken as zero in the derivative of:"
        return first + "\n  ".join([heading, *map(str, self.strong_zeros)]) * bool(
            self.strong_zeros
        )


def _has_nan(arrays: Sequence[NDArray[Any]]) -> bool:
    return any(np.isnan(array).any() for array in arrays if array.dtype.kind in "fc")


def _hides_nan(equation: Equation, operands: Sequence[NDArray[Any]]) -> bool:
    """Whether a strong product met a zero with something that is not finite."""
    if equation.primitive is dot and equation.params["strong"]:
        pair: Any = functools.partial(dot.evaluate, **{**equation.params, "strong": False})
    elif equation.primitive is strong_multiply:
        pair = np.logical_and
    else:
        return False
    a, b = operands
    return bool(np.any(pair(a == 0, ~np.isfinite(b))) or np.any(pair(~np.isfinite(a), b == 0)))


@contextlib.contextmanager
def watch_nans() -> Iterator[NanReport]:
    """Find where a NaN came from. In this block, transformed functions run slowly, on NumPy.

    ``with watch_nans() as report`` gives a report that can be printed. Its ``first_nan`` is the
    first line that made a NaN, and its ``strong_zeros`` are the lines where a derivative took zero
    times infinity or NaN as zero.
    """
    report = NanReport()

    def observe(equation: Equation, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if equation.source is None or equation.programs or building():
            return
        if report.first_nan is None and _has_nan(results) and not _has_nan(operands):
            report.first_nan = equation.source
        if equation.source not in report.strong_zeros and _hides_nan(equation, operands):
            report.strong_zeros.append(equation.source)

    with using_settings(observer=observe), use_engine("numpy"):
        yield report
