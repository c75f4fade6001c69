"""NumPy's functions as compositions of the primitives. Importing a module registers its own."""

from numlift.ops.functions import (  # noqa: F401
    calculus,
    creation,
    einsum,
    elementwise,
    joining,
    linalg,
    matrices,
    products,
    reductions,
    selection,
    shapes,
    sorting,
    statistics,
    tiling,
    writers,
)

# isort: split
# The methods are looked up among the functions.
from numlift.ops.functions import methods  # noqa: F401
