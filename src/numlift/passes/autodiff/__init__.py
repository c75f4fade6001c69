"""Derivatives of programs: forward mode, reverse mode, and whole Jacobians from either."""
