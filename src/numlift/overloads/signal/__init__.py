"""``scipy.signal``. Capture follows SciPy's own code for the functions that are built on these."""

from numlift.overloads.signal import convolution, design, filters, spectra  # noqa: F401
