"""``scipy.sparse.linalg``: the direct and the iterative solvers."""

from numlift.overloads.sparse.linalg import direct, iterative  # noqa: F401
