"""NumPy's functions as compositions of the primitives. Importing a module registers its own."""

from numlift.ops.functions import (  # noqa: F401
    bits,
    calculus,
    creation,
    einsum,
    elementwise,
    emath,
    factorisations,
    fourier,
    histograms,
    joining,
    linalg,
    matrices,
    norms,
    padding,
    polynomials,
    products,
    quantiles,
    reductions,
    segments,
    selection,
    sets,
    shapes,
    sorting,
    statistics,
    tiling,
    windows,
    writers,
)

# isort: split
# The methods are looked up among the functions.
from numlift.ops.functions import methods  # noqa: F401
