"""The path by which ``codegen/`` imports this."""

from numlift.engines.native.runtime.core.run import RunState as Run

__all__ = ["Run"]
