"""Adaptive integrals and ODE solvers, as loops around the program of the user's function.

No pass differentiates those loops. A derivative is a further problem of the same kind, with its own
error control, and so is each higher one. ``problems`` has the primitives that arrange this.
"""
