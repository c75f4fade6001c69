"""``scipy.ndimage``. Capture follows SciPy's own code for the functions that are built on these."""

from numlift.overloads.ndimage import filters, interpolation  # noqa: F401
