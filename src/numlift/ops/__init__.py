"""The primitives with their rules, and NumPy's functions as compositions of them."""
