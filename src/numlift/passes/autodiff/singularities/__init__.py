"""Passes that give the true derivative at ties, kinks and removable singularities.

The chain rule can miss it at such a *singular point*. ``analysis`` lists the *sites*: the equations
that may be singular. ``instrumentation`` tests them at run time, by the formulas of ``sites`` and
the masks of ``activity``. Where a test fails, ``slow_path`` evaluates the derivative at points
nearby, and ``extrapolation`` takes its limit.
"""
