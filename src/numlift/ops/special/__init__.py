"""``scipy.special``, by family. Importing it imports SciPy, and registers the rules.

A ufunc is its own primitive, so most need only their partial derivatives.
"""

from numlift.ops.special import (  # noqa: F401
    bessel,
    elementary,
    gamma,
    hypergeometric,
    incomplete,
    integrals,
    lambert,
    logistic,
    noncentral,
    normal,
)
