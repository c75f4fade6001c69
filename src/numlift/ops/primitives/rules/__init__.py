"""The derivative and batching rules of the primitives. Importing this package declares them.

Loops and conditionals have none: the passes handle their nested programs themselves.
"""

from numlift.ops.primitives.rules import (
    elementwise,
    indexing,
    lapack,
    layout,
    parts,
    reduction,
    spectral,
)
from numlift.ops.primitives.rules.cotangent import Cotangent

__all__ = [
    "Cotangent",
    "elementwise",
    "indexing",
    "lapack",
    "layout",
    "parts",
    "reduction",
    "spectral",
]
