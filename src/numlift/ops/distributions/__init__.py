"""The densities and distribution functions of ``scipy.stats``. Importing it imports SciPy."""

from numlift.ops.distributions import multivariate, univariate  # noqa: F401
