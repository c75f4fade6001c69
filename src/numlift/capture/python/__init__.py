"""Python's own numbers, built-in functions, iterators and text, on tracers."""
