"""What SciPy's distributions of one variable share: arguments, supports and invalid parameters."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import stats

from numlift.ir.value import Value
from numlift.ops.broadcasting import broadcast_together
from numlift.ops.conversion import as_array, cast
from numlift.ops.families.continuous import CONTINUOUS
from numlift.ops.families.discrete import DISCRETE
from numlift.ops.families.family import Family
from numlift.ops.refusals import unsupported
from numlift.ops.registry import BOUND_METHODS
from numlift.ops.ufuncs import select


class _Method:
    """One method of one distribution, with SciPy's arguments."""

    def __init__(self, distribution: Any, family: Family, name: str) -> None:
        self._family, self._name = family, name
        self._is_discrete = isinstance(distribution, stats.rv_discrete)
        kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        point = "q" if name in ("ppf", "isf") else "k" if self._is_discrete else "x"
        shapes = (distribution.shapes or "").replace(",", " ").split()
        defaults = dict.fromkeys([point, *shapes], required) | {"loc": 0}
        defaults |= {} if self._is_discrete else {"scale": 1}
        self._signature = inspect.Signature(
            [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
        )

    def __call__(self, *args: Any, **options: Any) -> Value:
        bound = self._signature.bind(*args, **options)
        bound.apply_defaults()
        x, *shapes = given = list(map(as_array, bound.args))
        if any(value.dtype.kind == "c" for value in given):
            raise unsupported("a distribution of complex numbers", "Pass their real parts.")
        scale = as_array(1) if self._is_discrete else shapes.pop()
        loc = shapes.pop()
        shapes = [cast(shape, np.float64) for shape in shapes]
        is_valid = (scale > 0) & self._family.is_valid(*shapes)
        if self._name in ("ppf", "isf"):
            result = self._family.inverse(self._name, cast(x, np.float64), *shapes) * scale + loc
        else:
            x = cast(x - loc if self._is_discrete else (x - loc) / scale, np.float64)
            is_valid = is_valid & (x == x)
            if self._is_discrete and self._name == "logcdf":  # SciPy's is 0 there regardless.
                is_valid = is_valid | (x >= self._family.support(*shapes)[1])
            if self._name.endswith(("pdf", "pmf")):
                result = self._density(x, shapes, scale)
            else:
                result = self._family.tail(self._name, x, *shapes, is_discrete=self._is_discrete)
        return broadcast_together(select(is_valid, result, np.nan), *given)[0]

    def _density(self, x: Value, shapes: list[Value], scale: Value) -> Value:
        low, high = self._family.support(*shapes)
        inside = (x > low) & (x < high) if self._family.is_open else (x >= low) & (x <= high)
        if self._is_discrete:
            inside = inside & (np.floor(x) == x)
        if self._name.startswith("log"):
            return select(inside, self._family.logpdf(x, *shapes) - np.log(scale), -np.inf)
        return select(inside, self._family.pdf(x, *shapes) / scale, 0.0)


for _name, _family in (CONTINUOUS | DISCRETE).items():
    _distribution, _density = getattr(stats, _name), "pmf" if _name in DISCRETE else "pdf"
    _inverses = [name for name in ("ppf", "isf") if getattr(_family, name)]
    for _method in (_density, f"log{_density}", "cdf", "logcdf", "sf", "logsf", *_inverses):
        BOUND_METHODS[type(_distribution), _method] = _Method(_distribution, _family, _method)
