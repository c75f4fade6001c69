"""``scipy.linalg``, by family. Importing it imports SciPy, and registers the compositions."""

from numlift.ops.scipy_linalg import banded, dense  # noqa: F401
