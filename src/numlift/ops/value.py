"""The former home of ``ir.value``, for the modules that still import it from here."""

from numlift.ir.value import Value, call, filled

__all__ = ["Value", "call", "filled"]
