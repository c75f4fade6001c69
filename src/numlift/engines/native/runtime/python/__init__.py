"""The part of the runtime that calls CPython and NumPy: entry, GIL, signals and callbacks."""
