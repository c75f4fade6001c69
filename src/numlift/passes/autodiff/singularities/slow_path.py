"""The slow path: a derivative at a singular point, as the limit of those at points nearby."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Program, SourceLine, Var, current_builder
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import (
    Values,
    branch,
    index,
    loop,
    section,
    serial_numbers,
    stage,
)
from numlift.ops.refusals import explain
from numlift.passes.autodiff import scalars
from numlift.passes.autodiff.checks import with_failure_flag
from numlift.passes.autodiff.directions import GOLDEN, scrambled
from numlift.passes.autodiff.scalars import flag, number
from numlift.passes.autodiff.singularities.analysis import SiteAnalysis
from numlift.passes.autodiff.singularities.extrapolation import (
    Extrapolation,
    NearbySample,
    Precision,
)
from numlift.passes.autodiff.singularities.instrumentation import (
    SiteSummary,
    with_split_spectra,
    with_summary,
)
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import has_side_effect, inline

# Emits derivatives of a program, given its operands and which of them vary.
Differentiate = Callable[[Program, Values, Sequence[bool]], Values]


def no_limit(sources: Sequence[SourceLine | None], culprit: int) -> Exception:
    why = (
        "the chain rule fails at this point, at a tie or a division by zero, and the derivatives "
        "near it do not settle to six digits, or the points near it are outside the domain"
    )
    remedy = (
        "Move the point a little, write the case in a smooth form such as a series or "
        "scipy.special.exprel, or give it a derivative with nl.custom_jvp"
    )
    return UnsupportedError(explain(why, remedy, sources[culprit - 1]))


def cannot_repeat(source: SourceLine | None) -> Exception:
    why = (
        "the chain rule fails at this point, at a tie or a division by zero, and numlift cannot "
        "try points near it without repeating a draw, a callback or a collective"
    )
    remedy = "Move the point a little, or make those calls outside the derivative"
    return UnsupportedError(explain(why, remedy, source))


def moved(operands: Values, varied: Sequence[bool], step: Value, is_absolute: Value) -> Values:
    """The operands, a ``step`` along a generic direction that points into most domains.

    Zeros move up. Other elements shrink in proportion, or move as zeros do if they are small and
    the step ``is_absolute``.
    """

    def one(salt: int, x: Any) -> Value:
        held = p.cancelling(x)
        unit = np.where(held.real < 0, -1.0, 1.0)
        scale = np.where((held == 0) | (is_absolute & (abs(held) < 1)), unit, -held)
        # By the golden ratio, neighbours move well apart. The rest breaks its linear relations.
        phases = (serial_numbers(x.shape) + salt) * GOLDEN + 0.1 * scrambled(x.shape, 2 * salt + 1)
        direction: Any = 0.5 + phases - np.floor(phases)
        if x.dtype.kind == "c":
            direction = direction + 1j * scrambled(x.shape, 2 * salt + 2)
        return p.convert(
            np.where(np.isfinite(held), x + step * direction * scale, x), dtype=x.dtype
        )

    pairs = enumerate(zip(operands, varied, strict=False))
    return [one(salt, x) if varies else x for salt, (x, varies) in pairs]


def _joined(arrays: Values, dtype: Any) -> Value:
    parts = [p.reshape(p.convert(x, dtype=dtype), shape=(x.size,)) for x in arrays]
    return p.concatenate(*parts, axis=0)


def _parted(vector: Value, like: Values) -> Values:
    starts = itertools.accumulate((x.size for x in like), initial=0)
    parts = (section(vector, 0, start, x.size) for start, x in zip(starts, like, strict=False))
    return [
        p.convert(
            p.reshape(part if x.dtype.kind == "c" else part.real, shape=x.shape), dtype=x.dtype
        )
        for part, x in zip(parts, like, strict=True)
    ]


class SlowPath:
    """Emits a conditional that replaces the chain rule's derivatives where a site is singular.

    The analysed program takes the ``operands``, and then a flag that is true for a step forwards.
    ``differentiate`` emits its derivatives.
    """

    def __init__(
        self, analysis: SiteAnalysis, operands: Values, differentiate: Differentiate
    ) -> None:
        self._analysis, self._operands, self._differentiate = analysis, operands, differentiate
        self._is_nested = analysis.final_order > analysis.order
        self._summarise = with_failure_flag(with_summary(analysis))
        self._split = with_split_spectra(analysis)
        types = [x.type for x in itertools.compress(operands, analysis.varied)]
        types += [x.type for x in analysis.differentiated if isinstance(x, Var)]
        epsilon = max(float(np.finfo(type.dtype).eps) for type in types)
        self._precision = Precision.of(epsilon, analysis.order)
        self._values, self._here, _ = self._summary_at([*operands, flag(False)])

    def around(self, derivatives: Values) -> Values:
        """``derivatives`` from the chain rule, or in their place the limits if it fails here."""

        def examine() -> Values:
            (wide, is_valid, lasts), (relative, is_valid_too, lasts_too) = self._ties_further_off()
            ties = self._here.ties
            # Near a pole, what is small matters, and an absolute step would leave it far behind.
            is_valid &= self._here.poles == 0
            # A tie that outlasts a large step is the same function on both sides.
            is_persistent: Any = np.where(is_valid, lasts, is_valid_too & lasts_too)
            is_persistent &= self._here.degeneracies == 0
            is_absorbed = is_valid & is_valid_too & (wide < relative)
            persistent: Any = np.where(is_absorbed, wide, np.where(is_valid_too, relative, ties))
            limit = functools.partial(self._limit, derivatives, is_absorbed, persistent)
            return branch(is_persistent, lambda: derivatives, limit)

        has_some = anywhere(self._each_value(self._values, np.isfinite, bool))
        return branch((self._here.culprit > 0) & has_some, examine, lambda: derivatives)

    @staticmethod
    def _each_value(values: Values, function: Any, dtype: Any) -> Value:
        return _joined(list(map(function, values)), np.dtype(dtype))

    def _summary_at(self, operands: Values) -> tuple[Values, SiteSummary, Value]:
        """The outputs, the summary, and whether a check failed. None of them has a derivative."""
        # Without an outer derivative, it can share its work with the derivative beside it.
        held = list(map(scalars.held, operands)) if self._is_nested else operands
        *outputs, failed = inline(self._summarise, held)
        count = len(outputs) - len(SiteSummary._fields)
        return outputs[:count], SiteSummary(*outputs[count:]), failed

    def _is_valid(self, values: Values, failed: Value) -> Value:
        """Whether a point is in the domain of every output that the point itself is in."""
        before, after = (self._each_value(x, np.isfinite, bool) for x in (self._values, values))
        return ~failed & ~anywhere(before & ~after)

    def _change(self, values: Values) -> Any:
        if [x.shape for x in values] != [()]:
            return number(0)
        change = p.convert(abs(values[0] - self._values[0]), dtype=np.dtype(np.float64))
        return np.where(change > self._precision.tolerance * (1 + abs(values[0])), change, 0)

    def _moved(self, step: Value, is_absolute: Value) -> Values:
        return [*moved(self._operands, self._analysis.varied, step, is_absolute), step > 0]

    def _ties_further_off(self) -> tuple[Values, Values]:
        """What an absolute step and a relative one leave.

        For each: how many ties, whether that point is valid, and whether they are all still there.
        """

        def once(_: Values, carried: Values) -> Values:
            is_absolute, relative = carried[1], carried[5:]
            step = number(self._precision.coarse)
            values, summary, failed = self._summary_at(self._moved(step, is_absolute))
            lasts = (summary.ties == self._here.ties) & (summary.culprit == self._here.culprit)
            found = [summary.ties, self._is_valid(values, failed), lasts]
            is_clear = (found[0] == 0) & found[1]  # Then no absolute step could break more.
            relative = [p.select(is_absolute, *pair) for pair in zip(relative, found, strict=True)]
            return [~is_absolute & ~is_clear, ~is_absolute, *found, *relative]

        no = flag(False)
        found = loop([], [~no, no, *[index(0), no, no] * 2], once)
        return found[2:5], found[5:]

    def _limit(self, derivatives: Values, is_absolute: Value, persistent_ties: Value) -> Values:
        dtype = np.result_type(np.float64, *(x.dtype for x in derivatives))
        sources = [equation.source for equation in self._analysis.sites]

        def nearby(given: Values) -> Values:
            varied = [*self._analysis.varied, False]
            return self._differentiate(self._split, given, varied)

        program, captured = stage(nearby, self._split.input_types)
        program = eliminate_dead_code(program, effects=[p.fail_if])
        if any(map(has_side_effect, program.equations)):  # In a custom rule.
            error = functools.partial(cannot_repeat, sources[0])
            p.fail_if.bind(flag(True), error=error)
            return derivatives

        def sample(step: Value) -> NearbySample:
            operands = self._moved(step, is_absolute)
            apart: Any = np.where(self._here.degeneracies > 0, step, 0.0)
            values, summary, failed = self._summary_at(operands)
            *slopes, failed_too = inline(with_failure_flag(program), [*operands, apart, *captured])
            is_valid = self._is_valid(values, failed | failed_too)
            flat = np.where(is_valid, _joined(slopes, dtype), np.nan)
            return NearbySample(
                flat, is_valid, np.where(is_valid, self._change(values), np.nan), summary
            )

        sizes = self._each_value(self._values, lambda x: np.where(np.isfinite(x), abs(x), 0), float)
        floor = 1e-4 * p.reduce(sizes, combine=np.maximum, axes=(0,))
        own = _joined(derivatives, dtype)
        extrapolation = Extrapolation(
            sample, own, self._here, persistent_ties, floor, self._precision
        )
        # An element that is right may still have a wrong derivative of its own.
        with current_builder().smoothly():
            slopes, is_known = extrapolation.limit(keeps_own=not self._is_nested)
        is_finite = self._each_value(self._values, np.isfinite, bool)
        is_lost = anywhere(~is_known) & ~anywhere(~is_finite)
        p.fail_if.bind(
            is_lost, self._here.culprit, error=functools.partial(no_limit, tuple(sources))
        )
        return _parted(slopes, derivatives)
