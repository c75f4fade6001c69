"""The formulas of probability distributions, by their names in SciPy, for arrays and values."""
