"""NumPy's functions on tracers: what ``ops`` leaves out, such as views, copies and ``out``."""
