"""True derivatives at ties, kinks and removable singularities, where the chain rule misses them.

The usual program only has guards at such points. When one fails, the call is captured again as a
program that takes the derivative there as the limit of those nearby.
"""

from numlift.transforms.singularities.repair import Point, is_repairing

__all__ = ["Point", "is_repairing"]
