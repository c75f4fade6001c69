"""Calls of the distributions in ``scipy.stats``, whose own code is not followed."""

from __future__ import annotations

import functools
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
    options.pop("seed", None)
    return _Frozen(distribution, args, options)


class _Frozen:
    """A multivariate distribution, which SciPy would begin by factorising its parameters."""

    __slots__ = ("_args", "_distribution", "_options")

    def __init__(self, distribution: Any, args: Any, options: Any) -> None:
        self._distribution = distribution
        self._args, self._options = mapped(
            lambda x: x.copy() if isinstance(x, np.ndarray) else x, (args, options)
        )

    def logpdf(self, x: Any) -> Any:
        return call_pure(self._distribution.logpdf, (x, *self._args), self._options)

    def pdf(self, x: Any) -> Any:
        return call_pure(self._distribution.pdf, (x, *self._args), self._options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ops.unsupported(
            f"`{name}` of a multivariate distribution with traced parameters",
            "Use `logpdf` or `pdf`, or compute it from the parameters.",
        )
