"""The noncentral chi-squared distribution, from which SciPy makes Rice's and Skellam's too."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.primitives.rules.partials import Partials
from numlift.ops.special.partials import Partial, by_stencil, declare, double, negated

_density = s._ufuncs._ncx2_pdf


def _by_freedom(function: Any) -> Partial:
    def partial(x: Any, df: Any, nc: Any, out: Any) -> Any:
        x, df, nc = map(double, (x, df, nc))
        rate = 2 + 2 / df + abs(np.log(np.maximum(x, 1e-300) / (df + nc)))
        return by_stencil(lambda each: function(x[..., None], each, nc[..., None]), df, rate)

    return partial


def _density_slope(x: Any, df: Any, nc: Any, out: Any) -> Any:
    return (out * (df - 2 - x) + nc * _density(x, df + 2, nc)) / (2 * x)


def _probability(function: Any) -> Partials:
    return (
        lambda x, df, nc, out: _density(x, df, nc),
        _by_freedom(function),
        lambda x, df, nc, out: -_density(x, df + 2, nc),
    )


declare(
    {
        _density: (
            _density_slope,
            _by_freedom(_density),
            lambda x, df, nc, out: (_density(x, df + 2, nc) - out) / 2,
        ),
        s.chndtr: _probability(s.chndtr),
        s._ufuncs._ncx2_sf: negated(_probability(lambda *xs: -s._ufuncs._ncx2_sf(*xs))),
    }
)
