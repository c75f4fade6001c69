"""Overloads of ``scipy.interpolate``, for the calls that reach compiled code.

Capture follows the rest, such as the constructors of ``CubicSpline`` and ``PchipInterpolator``.
"""

from numlift.overloads.interpolate import bsplines, fitpack, grids, polynomials

__all__ = ["bsplines", "fitpack", "grids", "polynomials"]
