"""The former home of ``access_sets.independent``, for the code that still imports it from here."""

from numlift.engines.native.prepare.loops.access_sets import independent

__all__ = ["independent"]
