"""The samplers that choose or reorder items: ``categorical``, ``choice`` and ``permutation``."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numlift.ir import Size, building
from numlift.ir.sizes import product
from numlift.ops import Value, primitives
from numlift.ops.dimensions import as_extent
from numlift.ops.refusals import misuse
from numlift.random import formulas
from numlift.random.calling import apply, arange, as_array, numbers, on_values
from numlift.random.elements import ArrayBlock
from numlift.random.samplers import Sampling, one_of

_TINY_TOTAL = 2.0**-500


def refuse_splitting(name: str) -> NoReturn:
    raise misuse(
        ValueError,
        f"sample_block cannot split {name}",
        "Give it a sampler of nl.random whose elements are independent, such as nl.random.normal",
    )


def _weights(given: Any, what: str) -> Any:
    """A choice has no derivative, so its weights need none."""
    weights = numbers(given, "biuf", what).astype(np.float64)
    return primitives.stop_gradient(weights) if isinstance(weights, Value) else weights


def _weighted(sampling: Sampling, weights: Any) -> Any:
    """The first position along the last axis whose running total exceeds a share of the whole."""
    totals = np.cumsum(weights, axis=-1)
    share = sampling.draw(formulas.random_uniform, bits=52) * totals[..., -1]
    if totals.ndim == 1 and (building() is None or totals.shape[0] not in range(65)):
        return np.searchsorted(totals, share, side="right")
    return np.sum(totals <= share[..., None], axis=-1)


@on_values
def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None) -> Any:
    """Positions along ``axis``, with probabilities in proportion to ``exp(logits)``."""
    logits = _weights(logits, "categorical: logits")
    logits = np.moveaxis(logits, normalize_axis_index(axis, logits.ndim), -1)
    sampling = Sampling("categorical", key, shape, own_axes=1, logits=logits)
    (logits,) = sampling.parameters
    largest = np.max(logits, axis=-1, keepdims=True, initial=-np.inf)
    problem = "the logits cannot be NaN or +inf, and one must be above -inf"
    sampling.refuse_where(~np.isfinite(largest), problem)
    return _weighted(sampling, apply(formulas.exact_exp, logits - largest))


def _population(things: Any, axis: int, what: str) -> tuple[Any, Size]:
    """An array, or None for a range, and how many there are to choose from."""
    is_count = not isinstance(things, list | tuple | range) and not getattr(things, "ndim", 0)
    if is_count:
        numbers(things, "iu", what)
        normalize_axis_index(axis, 1)
        return None, as_extent(things, f"{what} cannot be negative")
    things = as_array(things)
    return things, things.shape[normalize_axis_index(axis, things.ndim)]


def _taken(things: Any, positions: Any, axis: int) -> Any:
    return positions if things is None else np.take(things, positions, axis)


def _shuffled(name: str, key: Any, count: Size) -> Any:
    words = Sampling(name, key, (count,)).draw(formulas.random_word)
    return np.argsort((words >> 1).astype(np.int64), kind="stable")


@on_values
def permutation(key: Any, x: Any, axis: int = 0) -> Any:
    """A copy of ``x`` shuffled along ``axis``. An integer stands for its range."""
    things, count = _population(x, axis, "permutation: x")
    return _taken(things, _shuffled("permutation", key, count), axis)


@on_values
def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Any:
    """Items of ``a`` along ``axis``, in proportion to ``p``. An integer stands for its range.

    The items are laid out in ``shape``. With ``replace=False``, none is chosen twice.
    """
    things, count = _population(a, axis, "choice: a")
    if isinstance(shape, ArrayBlock) and not replace:
        refuse_splitting("a choice without replacement")
    sampling = Sampling("choice", key, shape)
    wanted = product(sampling.elements.shape)
    weights = None if p is None else _checked_weights(sampling, p, count)
    if not replace:
        available = as_array(count) if weights is None else np.sum(weights > 0)
        sampling.refuse_where(
            available < wanted, "there are too few items to take without replacement"
        )
        order = _shuffled("choice", key, count) if p is None else _race(key, weights)
        positions = np.take(order, arange(wanted), mode="clip").reshape(sampling.elements.shape)
    elif weights is None:
        sampling.refuse_where((as_array(count) == 0) & (as_array(wanted) > 0), "a is empty")
        first, number = (as_array(x).astype(np.uint64) for x in (0, count))
        positions = one_of(sampling, first, number).astype(np.int64)
    else:
        positions = _weighted(sampling, weights)
    return _taken(things, positions, axis)


def _checked_weights(sampling: Sampling, p: Any, count: Size) -> Any:
    weights = _weights(p, "choice: p")
    if weights.ndim != 1:
        raise misuse(ValueError, f"choice: p has the shape {weights.shape}", "Give a vector")
    sampling.refuse_where(as_array(weights.shape[0]) != count, "p must be as long as a")
    total = np.sum(weights)
    sampling.refuse_where(weights < 0, "p cannot be negative")
    sampling.refuse_where(~((total > 0) & (total < np.inf)), "p must have a positive, finite sum")
    # A share of a subnormal total could round up to the whole. Scaling by a power of two is exact.
    return weights * np.where(total < _TINY_TOTAL, 1 / _TINY_TOTAL, 1.0)


def _race(key: Any, weights: Any) -> Any:
    """The order in which exponential clocks with these rates ring. One of rate 0 never does."""
    times = Sampling("choice", key, weights.shape).draw(formulas.random_exponential)
    return np.argsort(np.where(weights > 0, -(weights / times), np.inf), kind="stable")
