"""NumPy's functions, run at once on a framework's arrays: what ``numlift.numpy`` is made of."""
