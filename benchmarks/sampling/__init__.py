"""NUTS beside NumPyro and nutpie: `python -m benchmarks.sampling`."""
