"""Computes the rows of ``Draws``: pseudo-random, Halton, or modified Latin hypercube points."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture.plain import lower
from numlift.core import concrete
from numlift.ops.dimensions import as_extent, listed
from numlift.ops.primitives import Pointwise
from numlift.ops.refusals import misuse
from numlift.random import formulas
from numlift.random.calling import apply, arange, as_array, numbers, on_values, refuse_where
from numlift.random.elements import flat_positions
from numlift.random.generators import Domain
from numlift.random.keys import unwrap_key
from numlift.random.quasi_random import MOST_HALTON_POINTS, Halton, latin_point
from numlift.random.samplers import checked_dtype

_DISTRIBUTIONS = ("uniform", "symmetric_uniform", "normal")
_METHODS = ("random", "halton", "mlhs")

_MOST_DRAWS = (1 << 31) - 1
_LARGEST_BASE = 1 << 25

# Applies a formula of the key at some positions.
Draw = Callable[..., Any]


@dataclass(frozen=True)
class Design:
    """All that defines a row's draws but the key. The first axis of ``shape`` counts the draws."""

    shape: tuple[int, ...]
    distribution: str
    method: str
    antithetic: bool
    bases: tuple[int, ...]
    skip: int | None
    dtype: np.dtype[Any]

    @property
    def count(self) -> int:
        """How many of the draws are not mirror images."""
        return math.prod(self.shape[:1]) // (1 + self.antithetic)


def checked_design(*arguments: Any) -> Design:
    sizes, distribution, method, antithetic, base, skip, dtype = concrete(arguments, "Draws")
    _check_choice("distribution", distribution, _DISTRIBUTIONS)
    _check_choice("method", method, _METHODS)
    shape = tuple(map(operator.index, listed(sizes)))
    if min(shape, default=1) < 1 or math.prod(shape[:1]) > _MOST_DRAWS:
        problem = f"Draws cannot have the shape {shape}"
        raise misuse(ValueError, problem, "Give sizes from 1 up, and fewer than 2**31 draws")
    if antithetic and math.prod(shape[:1]) % 2:
        problem = f"antithetic draws come in pairs, but the shape is {shape}"
        raise misuse(ValueError, problem, "Make its first size even")
    if method != "halton" and not (base is None and skip is None):
        raise misuse(ValueError, f"{method!r} draws take no base or skip", 'Use method="halton"')
    if skip is not None and not 0 <= (skip := operator.index(skip)) < MOST_HALTON_POINTS:
        raise misuse(ValueError, f"skip cannot be {skip}", "Give a number of points, or None")
    bases = _checked_bases(base, math.prod(shape[1:])) if method == "halton" else ()
    dtype = checked_dtype(dtype, "Draws")
    return Design(shape, distribution, method, bool(antithetic), bases, skip, dtype)


def _check_choice(option: str, given: Any, known: tuple[str, ...]) -> None:
    if not isinstance(given, str) or given not in known:
        remedy = f"Choose from {', '.join(map(repr, known))}"
        raise misuse(ValueError, f"Draws has no {option} {given!r}", remedy)


def _checked_bases(base: Any, dimensions: int) -> tuple[int, ...]:
    if base is None:
        return tuple(itertools.islice(_primes(), dimensions))
    bases = tuple(map(operator.index, base if np.ndim(base) else [base]))
    is_in_range = len(bases) == dimensions and all(2 <= each <= _LARGEST_BASE for each in bases)
    if not is_in_range or math.lcm(*bases) != math.prod(bases):
        raise misuse(
            ValueError,
            f"Halton draws in {dimensions} dimension(s) cannot have base={base}",
            "Give each dimension a base from 2 to 2**25, with no factor in common, or leave it out",
        )
    return bases


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))


@on_values
def first_rows(draws: Any, n_rows: Any) -> Any:
    return _rows(draws, arange(as_extent(n_rows, "n_rows cannot be negative")))


@on_values
def chosen_rows(draws: Any, rows: Any) -> Any:
    rows = numbers(rows, "iu", "the index of a row").astype(np.int64)
    refuse_where(rows < 0, "Draws has no last row, so an index cannot be negative", IndexError)
    is_beyond = rows >= (1 << 61) // math.prod(draws.shape)
    refuse_where(is_beyond, "a row lies beyond the first 2**61 draws")
    return _rows(draws, rows)


def _rows(draws: Any, rows: Any) -> Any:
    design: Design = draws._design
    key, first = lower((draws._key, draws._first))
    generator, word = unwrap_key(key, "Draws")

    def draw(formula: Pointwise, positions: Any, **options: Any) -> Any:
        return apply(formula, word, as_array(positions), generator=generator, **options)

    size, *inner = design.shape or (1,)
    placed = (..., *[None] * len(inner))
    row, j = (rows + as_array(first))[..., None][placed], arange(size)[placed]
    is_mirror = j >= design.count
    j = np.where(is_mirror, j - design.count, j) if design.antithetic else j
    x = _spread(design, draw, row, row * math.prod(inner) + _numbered(inner), j)
    if design.antithetic:
        x = np.where(is_mirror, 1 - x if design.distribution == "uniform" else -x, x)
    if design.dtype == np.float32 and design.distribution != "normal":
        x = np.clip(x, -1 + 2.0**-24, 1 - 2.0**-24)  # So that rounding cannot reach an end.
    return x.astype(design.dtype, copy=False).reshape((*rows.shape, *design.shape))


def _numbered(shape: Sequence[int]) -> Any:
    return flat_positions(tuple(shape), list(map(arange, shape)))


def _spread(design: Design, draw: Draw, row: Any, cell: Any, j: Any) -> Any:
    """Draw ``j`` of each cell, which is one dimension of one row."""
    if design.method == "halton":
        start = _skipped(design, draw) + row * design.count + 1
        u = Halton(np.reshape(design.bases, design.shape[1:])).points(start, j, design.count)
    elif design.method == "mlhs":
        words = (draw(formulas.derived_key, 2 * cell + k, domain=Domain.ARRANGE) for k in (0, 1))
        u = apply(latin_point, j, *words, count=design.count)
    elif design.distribution == "normal":
        return draw(formulas.random_normal, cell * design.count + j)
    else:
        u = draw(formulas.random_uniform, cell * design.count + j, bits=52)
    if design.distribution == "normal":
        return apply(formulas.normal_quantile, u)
    return u if design.distribution == "uniform" else 2 * u - 1


def _skipped(design: Design, draw: Draw) -> Any:
    if design.skip is not None:
        return design.skip
    words = draw(formulas.derived_key, _numbered(design.shape[1:]), domain=Domain.ARRANGE)
    return (words >> 32).astype(np.int64)
