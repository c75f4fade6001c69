"""``sample_block``: one block of a random array, computed without the rest of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numlift.capture.plain import lower
from numlift.grid.position import program_ids
from numlift.ir.sizes import product
from numlift.ops.dimensions import as_shape, listed
from numlift.ops.refusals import misuse
from numlift.random import samplers as s
from numlift.random.calling import as_array, numbers, on_values, refuse_where
from numlift.random.elements import ArrayBlock
from numlift.random.selection import categorical, choice, refuse_splitting

_SPLITTABLE = (
    *(s.bernoulli, s.beta, s.bits, s.exponential, s.gamma, s.gumbel, s.integers, s.loggamma),
    *(s.normal, s.poisson, s.truncated_normal, s.uniform, categorical, choice),
)


@on_values
def sample_block(
    sampler: Callable[..., Any],
    key: Any,
    total_shape: Any,
    block_shape: Any,
    block_index: Any = None,
    **sampler_arguments: Any,
) -> Any:
    """One block of ``sampler(key, shape=total_shape, **sampler_arguments)``, without the rest.

    ``block_index`` counts blocks along each axis, and defaults to the running kernel's
    ``program_id``. The result always has ``block_shape``: past the array's edge it repeats the
    last element. An array among the arguments may cover either the block or the whole array.
    """
    function = sampler.func if isinstance(sampler, functools.partial) else sampler
    if not any(function is known for known in _SPLITTABLE):
        refuse_splitting(f"`{getattr(function, '__name__', function)}`")
    if block_index is None and (block_index := lower(program_ids())) is None:
        raise misuse(ValueError, "sample_block is outside a kernel", "Give it a block_index")
    total, block, index = as_shape(total_shape), as_shape(block_shape), listed(block_index)
    if not len(total) == len(block) == len(index):
        raise misuse(
            ValueError,
            f"sample_block: the ranks differ: total_shape has {len(total)}, block_shape has "
            f"{len(block)} and the block's index has {len(index)}",
            "Give each of them one item for each axis",
        )
    if 0 in block or (isinstance(count := product(total), int) and count >= 1 << 63):
        problem = f"sample_block cannot cut the shape {total} into blocks of {block}"
        raise misuse(ValueError, problem, "Give sizes from 1 up, and under 2**63 elements in all")
    starts = list(map(_start, index, block, total))
    return sampler(key, shape=ArrayBlock(block, total, starts), **sampler_arguments)


def _start(number: Any, size: Any, total: Any) -> Any:
    number = numbers(number, "iu", "sample_block: block_index")
    if number.ndim:
        problem = f"sample_block: an item of block_index has the shape {number.shape}"
        raise misuse(
            ValueError, problem, "Give one integer for each axis, and use nl.vmap for more"
        )
    is_outside = (number < 0) | (number > (as_array(total) - 1) // size)
    refuse_where(is_outside, "sample_block: the block lies outside the array", IndexError)
    return number.astype("int64") * size
