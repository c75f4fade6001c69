"""``scipy.linalg``, by family. Importing it imports SciPy, and registers the compositions."""

from numlift.ops.scipy_linalg import (  # noqa: F401
    banded,
    dense,
    equations,
    exponential,
    factorisations,
    matrix_functions,
    spectra,
    structured,
)
