"""Activity analysis at run time: which elements of an array the differentiated inputs can move.

A product with a zero of the data is inactive, and so is the constant side of a selection. A mask
may call an element active that is not, but never the other way round. ``True`` and ``False`` stand
for masks that are the same throughout.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from numlift.ir import Atom, Equation, Shape, Var
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.comparisons import EXTREMA
from numlift.ops.emit import uniform
from numlift.ops.primitives.reduction import free_axes
from numlift.ops.primitives.shorthand import Values, serial_numbers, spread, total
from numlift.ops.primitives.sparse import has_terms, sparse_product
from numlift.passes.autodiff.singularities.analysis import (
    EXPONENTIALS,
    LAYOUTS,
    POWERS,
    ROUNDINGS,
    SiteAnalysis,
)
from numlift.passes.structure import function_of, is_elementwise, read

Mask: TypeAlias = Any  # A boolean ``Value``, or a ``bool``.

# By name, the values at which a function has saturated, and rounding hides any further change.
_SATURATED = {"tanh": (-1, 1), "erf": (-1, 1), "erfc": (0, 2), "ndtr": (0, 1), "expm1": (-1,)}
_DEEPEST = 100  # How many operations back the signs of the data are followed.
_CONSTANT = ROUNDINGS | {np.sign, np.floor_divide}


def either(*masks: Mask) -> Mask:
    if any(mask is True for mask in masks):
        return True
    arrays = list({mask.atom: mask for mask in masks if isinstance(mask, Value)}.values())
    return functools.reduce(operator.or_, arrays) if arrays else False


def both(*masks: Mask) -> Mask:
    if any(mask is False for mask in masks):
        return False
    arrays = [mask for mask in masks if isinstance(mask, Value)]
    return functools.reduce(operator.and_, arrays) if arrays else True


def as_array(mask: Mask, shape: Shape) -> Value:
    return mask if isinstance(mask, Value) else filled(shape, mask, bool)


def anywhere(mask: Mask, axes: Sequence[int] | None = None) -> Mask:
    if not isinstance(mask, Value):
        return mask
    over = tuple(range(mask.ndim) if axes is None else sorted(axes))
    return p.reduce(mask, combine=np.logical_or, axes=over) if over else mask


def count_along(mask: Value, axes: Sequence[int], dtype: Any = np.int64) -> Value:
    """For each element, how many are true among those that differ from it only along ``axes``."""
    kept = [axis for axis in range(mask.ndim) if axis not in axes]
    return spread(total(p.convert(mask, dtype=np.dtype(dtype)), axes), mask.shape, kept)


def _may_be_nonzero(x: Value, active: Mask) -> Mask:
    if active is True:
        return True
    return either(active, x != 0 if (number := uniform(x)) is None else bool(number != 0))


class Activity:
    """The masks of one program's variables, which are emitted beside their ``values``."""

    def __init__(self, analysis: SiteAnalysis, values: Mapping[Var, Value]) -> None:
        self._analysis, self._values = analysis, values
        self.masks: dict[Atom, Mask] = {}
        self._signed: dict[Any, Mask] = {}

    def of(self, atom: Atom) -> Mask:
        return self.masks.get(atom, False)

    def step(self, equation: Equation) -> None:
        """Find the masks of a plain equation's results."""
        masks = list(map(self.of, equation.operands))
        if any(mask is not False for mask in masks):
            found = self._rule(equation, read(self._values, equation.operands), masks)
            self.masks.update(dict.fromkeys(equation.results, found))

    def at_zero(self, atom: Atom) -> Mask:
        """The mask of the elements that are zero. For the others it may say anything.

        A sum of exponentials with weights from the data, as in a logit, has an active zero only if
        a weight is negative. That mask needs no varying value, so it leaves the inner loops.
        """
        signed = self._may_be_signed(atom, depth=_DEEPEST)
        return self.of(atom) if signed is True else both(signed, self.of(atom) is not False)

    def _may_be_signed(self, atom: Atom, depth: int) -> Mask:
        """False where it is known to be nonnegative, and to stay zero if it is zero."""
        if atom not in self._signed:
            self._signed[atom] = self._find_signed(atom, depth) if depth else True
        return self._signed[atom]

    def _find_signed(self, atom: Atom, depth: int) -> Mask:
        analysis, (x,) = self._analysis, read(self._values, [atom])
        if analysis.signs.is_nonnegative(atom) and analysis.signs.stays_zero(atom):
            return False
        maker = analysis.flow.made.get(atom)
        if atom not in analysis.varying and x.dtype.kind != "c":
            if maker is None or maker.primitive is not p.window:
                return x < 0
            # One test along the axis of the windows serves all the lags of a filter.
            (source,) = read(self._values, maker.operands[:1])
            kept = [
                k
                for k, size in enumerate(x.shape)
                if size == source.shape[k] and maker.params["steps"][k] == 1
            ]
            key = source.atom, x.shape, *kept
            if key not in self._signed:
                along = anywhere(source < 0, [k for k in range(x.ndim) if k not in kept])
                self._signed[key] = spread(along, x.shape, kept)
            return self._signed[key]
        if maker is None:
            return True
        primitive, function, sources = maker.primitive, function_of(maker), maker.operands
        reduces = primitive is p.reduce and maker.params["combine"] in (np.add, np.multiply)
        if primitive in LAYOUTS or reduces or function is np.sqrt or function in POWERS:
            sources = sources[:1]
        elif function not in (np.add, np.multiply, np.divide):
            return True
        masks = [self._may_be_signed(source, depth - 1) for source in sources]
        if primitive in LAYOUTS and isinstance(masks[0], Value):
            return _again(maker, masks[0], *read(self._values, maker.operands[1:]))
        return anywhere(masks[0], maker.params["axes"]) if reduces else either(*masks)

    def of_difference(self, a: Atom, b: Atom) -> Mask:
        """The mask of ``a - b``, which is inactive where both are one and the same element."""
        active = either(self.of(a), self.of(b))
        if self.of(a) is False or self.of(b) is False:
            return active
        return (
            both(active, self._are_distinct(a, b), self._is_not_extremum(a, b))
            if a is not b
            else False
        )

    def _views(self, atom: Atom) -> tuple[Atom, list[Equation]]:
        """The array that ``atom`` rearranges, and the equations that do it, in order."""
        maker = self._analysis.flow.made.get(atom)
        if maker is None or maker.primitive not in LAYOUTS:
            return atom, []
        source, steps = self._views(maker.operands[0])
        return source, [*steps, maker]

    def _are_distinct(self, a: Atom, b: Atom) -> Mask:
        """False on the diagonal of ``x[:, None] - x``."""
        (source, first), (other, second) = self._views(a), self._views(b)
        kinds = {step.primitive for step in (*first, *second)}
        repeats = p.broadcast in kinds or (p.gather in kinds and self.of(source) is True)
        if source is not other or not repeats:
            return True

        def positions(steps: Sequence[Equation]) -> Value:
            numbers = serial_numbers(source.type.shape)
            for step in steps:
                numbers = _again(step, numbers, *read(self._values, step.operands[1:]))
            return numbers

        distinct: Value = positions(first) != positions(second)
        return distinct

    def _is_not_extremum(self, a: Atom, b: Atom) -> Mask:
        """False where one is an extremum that only the other attains."""
        makers = self._analysis.flow.made
        for part, whole in ((a, b), (b, a)):
            maker, kept = makers.get(whole), None
            if maker is not None and maker.primitive is p.broadcast:
                kept, maker = maker.params["axes"], makers.get(maker.operands[0])
            if maker is None or part not in maker.operands:
                continue
            x, y = read(self._values, (part, whole))
            if function_of(maker) in EXTREMA:
                first, second = read(self._values, maker.operands)
                return either(x != y, first == second)
            reduces = maker.primitive is p.reduce and maker.params["combine"] in EXTREMA
            if reduces and kept is not None and set(kept).isdisjoint(maker.params["axes"]):
                return either(x != y, count_along(x == y, maker.params["axes"]) > 1)
        return True

    def _rule(self, equation: Equation, operands: Values, masks: list[Mask]) -> Mask:
        primitive, params, result = equation.primitive, equation.params, equation.results[0]
        if primitive is p.select or primitive in (p.concatenate, p.update_window, p.scatter):
            return _merged(equation, operands, masks)
        if is_elementwise(primitive):
            return self._elementwise(equation, operands, masks, self._values[result])
        if primitive is p.dot:
            return _product(equation, operands, masks)
        if primitive is sparse_product:
            return has_terms(operands, params["modes"], result.type.shape)
        if not isinstance(first := masks[0], Value):
            return True
        if primitive in LAYOUTS:
            return _again(equation, first, *operands[1:])
        if primitive is p.accumulate:
            so_far = functools.partial(p.accumulate, combine=np.logical_or, axis=params["axis"])
            if params["combine"] is np.multiply:
                return both(so_far(first), ~so_far(~first & (operands[0] == 0)))
            return so_far(first)
        if primitive is not p.reduce:
            return True
        if params["combine"] in EXTREMA:
            kept = [axis for axis in range(first.ndim) if axis not in params["axes"]]
            first = first & (operands[0] == spread(self._values[result], first.shape, kept))
        elif params["combine"] is np.multiply:
            has_zero = as_array(anywhere(~first & (operands[0] == 0), params["axes"]), ())
            return both(anywhere(first, params["axes"]), ~has_zero)
        return anywhere(first, params["axes"])

    def _elementwise(
        self, equation: Equation, operands: Values, masks: list[Mask], out: Value
    ) -> Mask:
        function, signs = function_of(equation), self._analysis.signs
        if function in _CONSTANT:
            return False
        if function is np.subtract:
            return self.of_difference(*equation.operands)
        if function is np.multiply or equation.primitive is p.strong_multiply:
            pairs = zip(masks, operands[::-1], masks[::-1], strict=True)
            return either(
                *(both(own, _may_be_nonzero(*other)) for own, *other in pairs if own is not False)
            )
        if function is np.divide or function in POWERS:
            is_moved = masks[1] is not False and masks[0] is not True
            return either(
                masks[0], is_moved and both(masks[1], _may_be_nonzero(operands[0], False))
            )
        if function in EXTREMA:
            return either(*(both(mask, x == out) for x, mask in zip(operands, masks, strict=True)))
        if function in EXPONENTIALS:
            return both(masks[0], out != 0)
        if function is np.add and any(mask is False for mask in masks):
            own = int(masks[0] is False)
            if signs.is_positive(equation.operands[own]):  # A tail, such as that of 1 + exp(-x).
                return both(masks[own], out != operands[1 - own])
        return both(
            either(*masks), *(out != x for x in _SATURATED.get(equation.primitive.name, ()))
        )


def _again(equation: Equation, *operands: Value, **changes: Any) -> Value:
    return equation.primitive(*operands, **{**equation.params, **changes})


def _merged(equation: Equation, operands: Values, masks: list[Mask]) -> Mask:
    """The mask of a result whose elements come from several arrays."""
    primitive = equation.primitive
    parts = range(len(masks)) if primitive is p.concatenate else (0, 1)
    parts = (1, 2) if primitive is p.select else parts
    combine = equation.params.get("combine")
    if all(masks[k] is True for k in parts) or (combine is not None and masks[0] is True):
        return True
    given = [as_array(masks[k], x.shape) if k in parts else x for k, x in enumerate(operands)]
    return _again(equation, *given, **({"combine": np.logical_or} if combine else {}))


def _product(equation: Equation, operands: Values, masks: list[Mask]) -> Mask:
    """An element of a ``dot`` is active if one of its terms is."""
    batch, contract = equation.params["batch"], equation.params["contract"]
    shape, nonzero = equation.results[0].type.shape, list(map(_may_be_nonzero, operands, masks))
    if masks[0] is not True and masks[1] is not True:
        factors = [as_array(mask, x.shape) for mask, x in zip(nonzero, operands, strict=True)]
        counts = [
            p.convert(factor, dtype=x.dtype) for factor, x in zip(factors, operands, strict=True)
        ]
        terms: Value = _again(equation, *counts, strong=False) != 0
        return terms
    side = int(masks[0] is True)
    if not isinstance(other := nonzero[side], Value):
        return other
    free = free_axes(other.ndim, batch[side], contract[side])
    first = len(shape) - len(free) if side else len(batch[0])
    order = (*batch[side], *free, *contract[side])
    rows = anywhere(
        p.transpose(other, axes=order), range(len(order) - len(contract[0]), len(order))
    )
    assert isinstance(rows, Value)
    return spread(rows, shape, [*range(len(batch[0])), *range(first, first + len(free))])
