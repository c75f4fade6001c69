"""Probe runs: calling a function during capture, to find the types of its results."""

from __future__ import annotations

import contextlib
import math
import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.capture.context.scope import current_scope
from numlift.capture.fallback.signatures import Callee, Observation
from numlift.capture.signals import pass_on_interrupt, refusal
from numlift.ir import ArrayType
from numlift.ir.sizes import substitute
from numlift.ir.value import Value

_PROBES = 4


def probe(callee: Callee, values: Sequence[Value]) -> tuple[list[Observation], bool]:
    """The runs that succeeded, and whether the first had the real operands.

    If there are none, this raises the function's error. Operands are made up where there is no
    concrete value, and where a size is known only at run time.
    """
    scope = current_scope()
    evaluator = scope.session.evaluator
    real = [evaluator.evaluate(x.atom) if evaluator.has(x.atom) else None for x in values]
    runs: list[Observation] = []
    failures: list[Exception] = []

    def attempt(arrays: Sequence[Any]) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                runs.append(_run_without_draws(callee, arrays))
        except Exception as error:
            pass_on_interrupt(error)
            failures.append(error)

    if all(array is not None for array in real):
        attempt(real)
        if failures and scope.certain:
            raise failures[0]
        if failures:  # The program may never get here with these values.
            real = [
                a if evaluator.is_constant(x.atom) else None
                for a, x in zip(real, values, strict=True)
            ]
    is_exact = bool(runs)
    kept = [None if x.type.free_symbols else a for a, x in zip(real, values, strict=True)]
    for number in range(_PROBES if any(array is None for array in kept) else 0):
        with contextlib.suppress(ValueError):  # A size may come out negative.
            rng = np.random.default_rng(number)
            pairs = zip(kept, values, strict=True)
            attempt([_made_up(x.type, number, rng) if a is None else a for a, x in pairs])
    if not runs:
        raise NoProbeSucceeded from next(iter(failures), None)
    return runs, is_exact


class NoProbeSucceeded(Exception):
    """Its cause is the first probe run's error."""


def _run_without_draws(callee: Callee, arrays: Sequence[Any]) -> Observation:
    """Run ``callee``. A probe must not move NumPy's global generator, as some of SciPy does."""
    generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    before = generator.state
    try:
        return callee.run(arrays)
    finally:
        if pickle.dumps(generator.state) != pickle.dumps(before):
            generator.state = before
            raise refusal(
                f"{callee.name} is not compiled, and draws from NumPy's global generator",
                "Give it an integer seed, or call it outside the transformed function",
            )


def _made_up(type: ArrayType, number: int, rng: np.random.Generator) -> Any:
    """First values that suit most functions, then some with signs, with ties, and zeros."""
    shape = substitute(type.shape, dict.fromkeys(type.free_symbols, 7 + number))
    size, is_whole = math.prod(shape), type.dtype.kind in "biu"
    if number == 0:
        rising = np.arange(size) if is_whole else np.sort(rng.uniform(0.1, 0.9, size))
        array = rising.reshape(shape)
        if not is_whole and len(shape) > 1 and shape[-1] == shape[-2]:  # Positive definite.
            array = (array + array.mT) / (4 * shape[-1]) + np.eye(shape[-1]) / 2
    elif number == 1:
        array = rng.integers(0, 3, shape) if is_whole else rng.normal(size=shape)
    else:
        array = np.full(shape, 3 - number)
    return np.asarray(array).astype(type.dtype)
