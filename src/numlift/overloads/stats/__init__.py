"""``scipy.stats``: the methods whose own code cannot be followed everywhere."""

from numlift.overloads.stats import multivariate, univariate  # noqa: F401
