"""How each family of primitives differentiates and batches. Importing it declares the rules.

Loops and conditionals hold programs, so their rules are part of the transforms.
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
