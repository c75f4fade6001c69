"""How the error of the vector code for scipy.special is measured."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from native.maths_kernels import sample
from scipy import special


def _erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else 1 / (mp.sqrt(mp.pi) * x)


def _ndtr(x):
    return mp.ncdf(max(min(x, 100), -100))


def _log_ndtr(x):
    if x < 0:
        return mp.log(_erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-_ndtr(-x))


def _ndtri(p):
    """One step of Newton's method doubles the digits of SciPy's answer."""
    x = mp.mpf(special.ndtri(float(p)))
    return x - (mp.ncdf(x) - p) / mp.npdf(x)


def _trigamma(x):
    return mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)


def _digamma(x):
    return mp.psi(0, x) if x > 0 else mp.psi(0, 1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def _scaled_bessel(order, x):
    return mp.besseli(order, x) * mp.exp(-abs(x))


def _cosdg(x):
    """As in SciPy, it is zero beyond 1e14."""
    return mp.cospi(x / 180) if abs(x) <= 1e14 else mp.mpf(0)


def _scipy_trigamma(x, out=None):
    """SciPy's adds up a term for each unit left of zero, so it is not asked for many."""
    is_far = (x < -1e4) & (x != np.floor(x))
    if not is_far.any():
        return special.zeta(x.dtype.type(2), x, out=out)
    reflected = (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - 1 / (0.5 - x)
    return np.where(is_far, reflected, special.zeta(2, np.where(is_far, 1, x))).astype(x.dtype)


class Special(NamedTuple):
    scipy: Callable
    exact: Callable
    bound: float
    """In ULP, for any target and either float type."""


SPECIAL = {
    "erf": Special(special.erf, lambda x: mp.erf(max(min(x, 50), -50)), 2),
    "erfc": Special(special.erfc, lambda x: mp.erfc(max(min(x, 50), -50)), 8),
    "erfcx": Special(special.erfcx, lambda x: _erfcx(max(x, -50)), 9),
    "ndtr": Special(special.ndtr, _ndtr, 8),
    "log_ndtr": Special(special.log_ndtr, _log_ndtr, 8),
    "ndtri": Special(special.ndtri, _ndtri, 8),
    "gammaln": Special(special.gammaln, lambda x: mp.re(mp.loggamma(x)), 8),
    "psi": Special(special.psi, _digamma, 8),
    "i0e": Special(special.i0e, lambda x: _scaled_bessel(0, x), 12),
    "i1e": Special(special.i1e, lambda x: _scaled_bessel(1, x), 12),
    "trigamma": Special(_scipy_trigamma, _trigamma, 8),
    "cosdg": Special(special.cosdg, _cosdg, 2),
}
_GAMMA_FAMILY = ("gammaln", "psi", "trigamma")


def special_arguments(name, dtype, count):
    """Seeded arguments, of which ``count`` come from each range. None is at a pole."""
    x = sample(np.random.default_rng(0), dtype, count)
    if name == "ndtri":
        return abs(x[(x != 0) & (abs(x) < 1)])
    if name in _GAMMA_FAMILY:
        x = x[(x > 0) | (x != np.floor(x))]
        return x[np.isfinite(special.gammaln(x)) | (abs(x) > 1)] if name == "gammaln" else x
    if name == "cosdg":  # The largest angles, where the nearest right angle is least certain.
        return np.concatenate([x, (45 + 90 * np.rint(np.linspace(0, 1.1e12, count))).astype(dtype)])
    x = np.concatenate([x, np.linspace(-39, 39, count, dtype=dtype)])
    if name in ("erfc", "ndtr", "log_ndtr"):  # As in SciPy, their tails end early.
        return x[(SPECIAL[name].scipy(x.astype(float)) != 0) | (abs(x) > 40)]
    return x


@mp.workdps(50)
def exact_values(name, x):
    return [SPECIAL[name].exact(mp.mpf(float(point))) for point in x]


@mp.workdps(50)
def special_errors(name, x, actual, exact):
    """The distances in ULP."""
    info, rounded = np.finfo(x.dtype), np.array(exact, float).astype(x.dtype)
    size = np.clip(abs(rounded), info.tiny, info.max / 2)
    if name in ("gammaln", "psi"):
        # Their zeros on the left come from cancellation in the reflection formula, as in SciPy.
        term = abs(SPECIAL[name].scipy(1 - x))
        size = np.where(x < 0, np.maximum(size, np.maximum(term, 1)), size)
    gaps = [abs(mp.mpf(float(a)) - b) for a, b in zip(actual, exact, strict=True)]
    errors = np.array(
        [gap / float(u) for gap, u in zip(gaps, np.spacing(size), strict=True)], float
    )
    return np.where(np.isinf(actual) & (actual == rounded), 0, np.nan_to_num(errors, nan=np.inf))
