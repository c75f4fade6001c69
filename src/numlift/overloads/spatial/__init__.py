"""Overloads of ``scipy.spatial``: distances and rotations."""

from numlift.overloads.spatial import distances, rotations

__all__ = ["distances", "rotations"]
