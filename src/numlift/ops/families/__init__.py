"""Distribution families: their formulas, by SciPy's names, for both arrays and values."""
