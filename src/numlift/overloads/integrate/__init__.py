"""Overloads of ``scipy.integrate``: adaptive integrals and initial value problems."""

from numlift.overloads.integrate import odes, quadrature  # noqa: F401
