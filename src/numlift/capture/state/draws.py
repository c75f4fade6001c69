"""Draws from NumPy's and Python's random generators, which a program makes anew at each call."""

from __future__ import annotations

import copy
import itertools
import random
import sys
from typing import Any, NoReturn

import numpy as np

from numlift.capture import trees
from numlift.capture.context.guards import can_specialise, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.plain import concrete, mapped
from numlift.capture.signals import refusal
from numlift.capture.state import logged_calls
from numlift.capture.state.paths import held
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import ArrayTracer, Tracer, as_kind

_DRAW_FIRST = "Draw before the loop or the vmap"


def _generator_classes() -> tuple[type, ...]:
    if "numpy.random" not in sys.modules:
        return (random.Random,)
    ours = np.random.Generator, np.random.RandomState, np.random.BitGenerator
    return *ours, np.random.SeedSequence, random.Random


def is_generator(value: Any) -> bool:
    return issubclass(type(value), _generator_classes()) and type(value) is not random.SystemRandom


def check_attribute(owner: Any, name: str) -> None:
    if is_generator(owner) and not callable(getattr(type(owner), name, None)):
        raise refusal(
            f"`{name}` of a random generator is not known until the compiled code draws from it",
            "Read it outside the transformed function",
        )


def draw(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    """Emit a draw. A probe run on a copy of the generator gives the type of its result."""
    owner, name = getattr(function, "__self__", None), function.__name__
    if kwargs.get("out") is not None or name in ("get_state", "getstate", "bytes", "randbytes"):
        _refuse(function)
    if name == "default_rng" and args and isinstance(args[0], np.random.Generator):
        return args[0]
    if is_generator(owner):
        function, args = logged_calls.MethodCaller(name), (owner, *args)
    objects = list(itertools.takewhile(is_generator, args))
    for generator in objects:
        if id(generator) not in state.live and state.path_of(generator) is None:
            state.read(held(generator), generator)
    args = args[len(objects) :]
    if name in ("seed", "set_state", "setstate", "set_bit_generator"):
        return logged_calls.emit(state, function, args, kwargs, objects)
    if objects and not isinstance(function, type):
        args, kwargs = mapped(_fix_size, (args, kwargs))
    like = _probe(function, objects, args, kwargs)
    if not (trees.flatten(like)[0] or is_generator(like[0] if type(like) is list else like)):
        _refuse(function)
    return logged_calls.emit(state, function, args, kwargs, objects, like)


def _fix_size(leaf: Any) -> Any:
    """An integer may be a size, which the result's type depends on."""
    if isinstance(leaf, Tracer) and isinstance(leaf, int | np.integer):
        value = leaf.read()
        return leaf.__class__(specialise(value, "a draw")) if can_specialise(value) else leaf
    return leaf


def _probe(function: Any, objects: list[Any], args: Any, kwargs: Any) -> Any:
    evaluator, counter = current_scope().session.evaluator, itertools.count(1)

    def sample(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        value = leaf.read()
        if evaluator.has(value.atom) and not evaluator.is_slow(value.atom):
            return as_kind(np.array(evaluator.evaluate(value.atom)), leaf.traced_kind)
        if value.type.free_symbols:
            raise refusal("a draw has a size that is known only at run time", _DRAW_FIRST)
        guessed.append(leaf)  # Rising, as bounds must; floats may be probabilities.
        size: Any = value.size
        guess = next(counter) if value.dtype.kind != "f" else 1 / max(size, 1)
        return as_kind(np.full(value.shape, guess, value.dtype), leaf.traced_kind)

    guessed: list[Tracer] = []
    args, kwargs = mapped(sample, concrete((args, kwargs)))
    global_state = None if objects or "numpy.random" not in sys.modules else np.random.get_state()
    try:
        return function(*copy.deepcopy(objects), *args, **kwargs)
    except ValueError:
        if not guessed:
            raise
        raise refusal("a draw's parameters are known only at run time", _DRAW_FIRST) from None
    finally:
        if global_state is not None:
            np.random.set_state(global_state)


def shuffle(state: Recording, function: Any, args: Any, kwargs: Any) -> None:
    if not (args and isinstance(args[0], ArrayTracer)):
        raise refusal("only an array can be shuffled in compiled code", "Use permutation instead")
    if id(function.__self__) not in state.live:
        state.read(held(function.__self__), function.__self__)
    like = np.empty(args[0].shape, args[0].dtype)
    args[0][...] = logged_calls.emit(state, _shuffled, args, kwargs, [function.__self__], like)


def _shuffled(generator: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    array = np.array(array)
    generator.shuffle(array, *args, **kwargs)
    return array


def _refuse(function: Any) -> NoReturn:
    why = f"`{function.__name__}` can answer differently at each call, and not with numbers"
    raise refusal(why, "Call it outside the transformed function, and pass in what it gives")
