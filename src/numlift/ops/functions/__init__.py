"""NumPy's functions as compositions of the primitives. Importing a module registers its own."""

from numlift.ops.functions import (  # noqa: F401
    creation,
    elementwise,
    joining,
    products,
    reductions,
    shapes,
)

# isort: split
from numlift.ops.functions import methods  # noqa: F401
