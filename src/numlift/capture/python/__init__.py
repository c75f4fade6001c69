"""Python's own semantics on tracers: arithmetic, ``math``, truth values, ranges and iterators."""
