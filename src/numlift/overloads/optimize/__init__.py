"""Overloads of ``scipy.optimize``, with derivatives from the implicit function theorem.

Solvers of one variable are compiled loops that make SciPy's iterations. The others are SciPy's own,
run on compiled functions.
"""

from numlift.overloads.optimize import (  # noqa: F401
    bracketing,
    elementwise,
    least_squares,
    minima,
    newton,
    scalar_minima,
    systems,
)
