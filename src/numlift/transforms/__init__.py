"""Transforms of programs, and the transforms of functions that are made from them."""

from numlift.transforms.simplify import simplify

__all__ = ["simplify"]
