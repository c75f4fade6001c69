"""The table of decompositions, by primitive or ufunc."""

from numlift.engines.frameworks.framework import RuleTable

DECOMPOSITIONS = RuleTable()
"""Each takes an equation's operands as values, and computes its results in other operations."""
