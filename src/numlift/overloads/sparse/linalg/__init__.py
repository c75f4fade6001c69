"""``scipy.sparse.linalg``: the direct and the iterative solvers, and the exponential."""

from numlift.overloads.sparse.linalg import direct, exponential, iterative  # noqa: F401
