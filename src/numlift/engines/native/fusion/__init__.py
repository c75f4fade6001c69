"""Straight-line equations become one graph of scalars, each marked with its axes."""
