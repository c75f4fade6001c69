"""The inferred signature of a fallback, which each real call checks.

Probe runs infer the function's result types and which arguments it writes. If a real call differs,
the signature is corrected and the caller is captured again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.capture import trees
from numlift.capture.plain import mapped
from numlift.capture.signals import GuardFailed, Recapture
from numlift.capture.state.recording import active
from numlift.capture.tracer import Kind, as_kind, kind_of
from numlift.errors import UnsupportedError
from numlift.ir import Dim, Shape, SourceLine
from numlift.ops.error_settings import ErrorSettings
from numlift.ops.refusals import explain

Pair = tuple[int, int]


class Corrections(NamedTuple):
    """What a call has been seen to do that a pure function with fixed result shapes would not."""

    written: frozenset[int] = frozenset()  # Operands.
    views: frozenset[Pair] = frozenset()  # A result, and an operand whose memory it may share.
    varying: frozenset[Pair] = frozenset()  # A result, and an axis whose size depends on values.

    def joined(self, other: Corrections) -> Corrections:
        return Corrections(
            self.written | other.written, self.views | other.views, self.varying | other.varying
        )


@dataclass(frozen=True)
class OperandSlot:
    """The place of an operand among the arguments."""

    position: int
    kind: Kind
    order: Any

    def filled_by(self, array: Any) -> Any:
        """A copy of the operand, in the class and the layout that the function expects."""
        return as_kind(np.array(array, order=self.order), self.kind)


class Observation(NamedTuple):
    """What one run of the function returned, and what it did to its operands."""

    operands: list[Any]  # As the function left them.
    results: list[Any]
    structure: trees.Structure
    corrections: Corrections

    @property
    def result_types(self) -> tuple[Any, ...]:
        """All that a program fixes about the results, but for their sizes."""
        types = [(kind_of(x), np.result_type(x), np.ndim(x)) for x in self.results]
        return self.structure, types


@dataclass(frozen=True, eq=False)
class Callee:
    """A library's function with its constant arguments, to be run on copies of the operands."""

    function: Callable[..., Any]
    name: str
    source: SourceLine | None
    arguments: Any  # The positional and the named ones, with slots.
    slots: tuple[OperandSlot, ...]
    errors: dict[str, Any]
    site: Any  # The same in each capture of this call.
    settings: ErrorSettings | None = None  # For real calls. A probe run only raises ``errors``.

    def run(self, arrays: Sequence[Any]) -> Observation:
        operands = list(map(OperandSlot.filled_by, self.slots, arrays))
        args, options = mapped(
            lambda x: operands[x.position] if type(x) is OperandSlot else x, self.arguments
        )
        with self.settings.applied() if self.settings else np.errstate(**self.errors):
            results, structure = trees.flatten(self.function(*args, **options))
        own = [(k, x) for k, x in enumerate(operands) if type(x) is np.ndarray]
        written = (k for k, x in own if x.tobytes() != np.asarray(arrays[k]).tobytes())
        pairs = itertools.product(enumerate(results), own)
        views = ((j, k) for (j, y), (k, x) in pairs if y is x or np.may_share_memory(x, y))
        return Observation(
            operands, results, structure, Corrections(frozenset(written), frozenset(views))
        )


class InferredSignature:
    """The result types and writes that a program expects of ``callee``.

    Each of ``sizes`` is a number, a pair of an operand and its axis, or None if it depends on the
    values. It ``is_exact`` if the first run had the real operands.
    """

    def __init__(
        self, callee: Callee, runs: Sequence[Observation], shapes: Sequence[Shape], is_exact: bool
    ) -> None:
        first = runs[0]
        runs = [run for run in runs if run.result_types == first.result_types]
        self.callee, self.result_types, self.is_exact = callee, first.result_types, is_exact
        known = tuple(state.assumptions.corrections) if (state := active.recording) else ()
        found = [each for site, each in known if site == callee.site] + [
            x.corrections for x in runs
        ]
        self.corrections = functools.reduce(Corrections.joined, found)
        self.written = sorted(self.corrections.written)
        # As with `out`, these results are the very operands that were written.
        self.returned = {
            j: k
            for j, y in enumerate(first.results)
            for k in self.written
            if y is first.operands[k]
        }
        self.sizes = [
            [self._size(runs, shapes, j, axis) for axis in range(np.ndim(y))]
            for j, y in enumerate(first.results)
        ]

    def _size(
        self, runs: Sequence[Observation], shapes: Sequence[Shape], result: int, axis: int
    ) -> int | Pair | None:
        if (result, axis) in self.corrections.varying:
            return None
        seen: list[int] = [run.results[result].shape[axis] for run in runs]
        for k, shape in enumerate(shapes):
            for d, size in enumerate(shape):
                if isinstance(size, Dim) and seen == [run.operands[k].shape[d] for run in runs]:
                    return k, d
        return seen[0] if len(set(seen)) == 1 else None

    def measure(self, *arrays: Any) -> list[Any]:
        """The sizes that depend on the values."""
        results = self._checked(arrays).results
        return [np.int64(results[j].shape[axis]) for j, axis, size in self._axes() if size is None]

    def compute(self, *arrays: Any) -> list[Any]:
        """The results, then the operands that are written."""
        run = self._checked(arrays)
        return [*run.results, *(run.operands[k] for k in self.written)]

    def _axes(self) -> list[tuple[int, int, int | Pair | None]]:
        return [(j, *pair) for j, sizes in enumerate(self.sizes) for pair in enumerate(sizes)]

    def _checked(self, arrays: Sequence[Any]) -> Observation:
        callee, run = self.callee, self.callee.run(arrays)
        if run.result_types != self.result_types or any(
            run.results[j] is not run.operands[k] for j, k in self.returned.items()
        ):
            raise GuardFailed(callee.source) if self.is_exact else self._changed_types()
        wrong = frozenset(
            (j, axis)
            for j, axis, size in self._axes()
            if size is not None
            and run.results[j].shape[axis]
            != (size if isinstance(size, int) else arrays[size[0]].shape[size[1]])
        )
        found = self.corrections.joined(run.corrections._replace(varying=wrong))
        if found == self.corrections:
            return run
        raise Recapture(callee.source, corrections={(callee.site, found)})

    def _changed_types(self) -> UnsupportedError:
        return UnsupportedError(
            explain(
                f"the dtype, the number of axes or the structure of what {self.callee.name} "
                "returns depends on the values, which cannot be followed in a loop or a vmap",
                "Give it operands that settle the result's type, such as complex ones",
                self.callee.source,
            )
        )
