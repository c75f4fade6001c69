"""The repairs, by primitive or ufunc."""

from numlift.engines.frameworks.framework import Table

REPAIRS = Table()
"""Each takes an equation's operands as values, and computes its results in other operations."""
