"""Creates keys from seeds, and derives keys from keys. A key is an opaque 64-bit word."""

from __future__ import annotations

import secrets
import sys
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.callbacks import callback
from numlift.capture.callees.cloning import clone
from numlift.capture.state.recording import active
from numlift.ir import ArrayType, Shape
from numlift.ops import Value
from numlift.ops.dimensions import as_shape
from numlift.ops.primitives import opaque
from numlift.ops.refusals import misuse
from numlift.random import formulas
from numlift.random.calling import apply, as_array, numbers, on_values, refuse_where
from numlift.random.elements import WholeArray
from numlift.random.generators import (
    LOW_HALF,
    PHILOX,
    BitGenerator,
    Domain,
    by_key_dtype,
    generator_named,
)

_SEEDS = (
    "Give an integer from 0 to 2**64 - 1, a pair of integers from 0 to 2**32 - 1, a JAX key, "
    "a NumPy generator or None"
)


def is_key(thing: Any) -> bool:
    """Whether it is a key, or an array of keys."""
    return trees.is_leaf(thing) and getattr(thing, "dtype", None) in by_key_dtype


def unwrap_keys(keys: Any, caller: str) -> tuple[BitGenerator, Any]:
    """The keys' bit generator, and each key's bits as a uint64."""
    if not is_key(keys):
        found = (
            ArrayType(keys.shape, keys.dtype) if isinstance(keys, Value) else type(keys).__name__
        )
        problem = f"{caller} takes a key as its first argument, but got {found}"
        raise misuse(TypeError, problem, "Make one with nl.random.key(seed)")
    keys = as_array(keys)
    words = opaque.unwrap(keys) if isinstance(keys, Value) else keys.view(np.uint64)
    return by_key_dtype[keys.dtype], words


def unwrap_key(key: Any, caller: str) -> tuple[BitGenerator, Any]:
    generator, word = unwrap_keys(key, caller)
    if word.ndim:
        problem = f"{caller} takes one key, but got an array of them with shape {word.shape}"
        raise misuse(ValueError, problem, "Index the array, or map over it with nl.vmap")
    return generator, word


@on_values
def single(key: Any, caller: str) -> Any:
    """A copy of one key, which a write to the array that it came from cannot change."""
    return _wrap(*unwrap_key(key, caller))


def _wrap(generator: BitGenerator, words: Any) -> Any:
    dtype = generator.keys.dtype
    return (
        opaque.wrap(words, dtype=dtype) if isinstance(words, Value) else np.array(words).view(dtype)
    )


def key(seed: Any = None, *, generator: str = PHILOX.name) -> Any:
    """The key of a seed. Equal keys give equal numbers, so use each key once.

    The seed is an integer, a pair of integers, or None for fresh entropy at each call. A JAX key
    gives the key with its data, a NumPy generator is advanced to give one, and a key is returned
    as it is. An array of pairs or of JAX keys gives an array of keys.
    """
    if is_key(seed):
        return seed
    if seed is None:
        seed = callback(_entropy, result_type=np.uint64)
    elif isinstance(seed, np.random.Generator):
        seed = clone(seed.integers)(1 << 64, dtype=np.uint64)
    elif (jax := sys.modules.get("jax")) and isinstance(seed, jax.Array):
        state, words = active.recording, _from_jax(seed)
        path = state and state.path_of(seed)
        seed = state.read(path.apply(_from_jax), words) if state and path else words
    return _seeded(seed, generator)


def _entropy() -> np.uint64:
    return np.uint64(secrets.randbits(64))


def _from_jax(seed: Any) -> Any:
    jax = sys.modules["jax"]
    if not jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return np.asarray(seed)
    words = np.asarray(jax.random.key_data(seed))
    # The wider keys start as two equal pairs, which a plain xor would cancel.
    pairs = words.reshape(*seed.shape, -1, 2)
    return (pairs * 2 ** np.arange(pairs.shape[-2])[:, None]).sum(axis=-2, dtype=np.uint32)


@on_values
def _seeded(seed: Any, generator: str) -> Any:
    if type(seed) is int and not 0 <= seed < 1 << 64:
        raise misuse(ValueError, f"the seed {seed} is out of range", _SEEDS)
    is_array = trees.is_leaf(seed) or isinstance(seed, list | tuple) or hasattr(seed, "__array__")
    words = as_array(np.uint64(seed) if type(seed) is int else seed) if is_array else None
    if words is None or words.dtype.kind not in "iu":
        found = f"a {words.type}" if isinstance(words, Value) else repr(seed)
        raise misuse(TypeError, f"{found} is not a seed", _SEEDS)
    if words.ndim:
        return _joined(words, generator, "a seed", _SEEDS)
    refuse_where(words < 0, "a seed cannot be negative")
    return _wrap(generator_named(generator), words.astype(np.uint64))


def _joined(pairs: Any, generator: str, what: str, remedy: str) -> Any:
    if pairs.shape[-1:] != (2,):
        raise misuse(ValueError, f"{what} cannot have the shape {pairs.shape}", remedy)
    words = pairs.astype(np.uint64)
    refuse_where(words > LOW_HALF, f"each half of {what} must be from 0 to 2**32 - 1")
    return _wrap(generator_named(generator), words[..., 0] << 32 | words[..., 1])


@on_values
def key_data(keys: Any) -> Any:
    """The two ``uint32`` words of each key, on a last axis."""
    words = unwrap_keys(keys, "key_data")[1]
    return np.stack([words >> 32, words & LOW_HALF], axis=-1).astype(np.uint32)


@on_values
def wrap_key_data(data: Any, *, generator: str = PHILOX.name) -> Any:
    """The keys whose ``key_data`` is ``data``."""
    pairs = numbers(data, "iu", "the data of keys")
    return _joined(pairs, generator, "the data of a key", "Give two words on the last axis")


def _derived(
    generator: BitGenerator, words: Any, at: Any, shape: Shape | None, domain: Domain
) -> Any:
    found = apply(formulas.derived_key, words, at, shape=shape, generator=generator, domain=domain)
    return _wrap(generator, found)


@on_values
def split(key: Any, n: Any = 2) -> Any:
    """An array of ``n`` independent keys. ``n`` may be a shape, and a larger one only adds keys."""
    generator, word = unwrap_key(key, "split")
    elements = WholeArray(as_shape(n))
    return _derived(generator, word, elements.positions, elements.shape, Domain.SPLIT)


@on_values
def derive(key: Any, i: Any, domain: Domain) -> Any:
    generator, words = unwrap_keys(key, "fold_in")
    positions = numbers(i, "iu", "what is folded into a key").astype(np.int64)
    return _derived(generator, words, positions, None, domain)


def fold_in(key: Any, i: Any) -> Any:
    """An independent key for each 64-bit integer ``i``. Arrays of either broadcast."""
    return derive(key, i, Domain.FOLD)
