"""Calls of the distributions in ``scipy.stats``, whose own code is not followed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.arrays.functions import call_pure
from numlift.capture.plain import call_plain, is_known, mapped
from numlift.capture.state.libraries import module_of


def replacement_for(function: Any) -> Callable[..., Any] | None:
    """For a distribution, or one of its methods, that ``ops`` has formulas for."""
    is_method = type(function) is MethodType
    owner = function.__self__ if is_method else function
    if not module_of(type(owner)).startswith("scipy.stats"):
        return None
    if is_method:
        return ops.implementation(function) and (
            lambda *xs, **named: call_pure(function, xs, named)
        )
    density = getattr(owner, "logpdf", None) or getattr(owner, "logpmf", None)
    return ops.implementation(density) and functools.partial(_freeze, owner)


def _freeze(distribution: Any, /, *args: Any, **options: Any) -> Any:
    if is_known((args, options)):
        return call_plain(distribution, args, options)
    if hasattr(distribution, "shapes"):
        # Of one variable: SciPy only stores the parameters, and later passes them to the methods.
        return distribution(*args, **options)
    given = inspect.signature(distribution).bind(*args, **options).arguments
    return _Frozen(distribution, {**given.pop("kwds", {}), **given})


class _Frozen:
    """A multivariate distribution, which SciPy would begin by factorising its parameters.

    Its methods are the distribution's own, each with those of the parameters that it takes.
    """

    __slots__ = ("_distribution", "_parameters")

    def __init__(self, distribution: Any, parameters: dict[str, Any]) -> None:
        self._distribution = distribution
        self._parameters = mapped(
            lambda x: x.copy() if isinstance(x, np.ndarray) else x, parameters
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._distribution, name, None)
        if type(method) is not MethodType or name == "rvs":
            raise ops.unsupported(
                f"`{name}` of a multivariate distribution with traced parameters",
                "Compute it from the parameters.",
            )
        taken = inspect.signature(method).parameters
        return functools.partial(
            method, **{k: x for k, x in self._parameters.items() if k in taken}
        )
