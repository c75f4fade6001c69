"""The native engine: programs become fused, vectorised, threaded machine code."""

from numlift.engines.platforms import require_native

require_native()  # First, as the imports below would fail less clearly.

from numlift.engines.native.executable import NativeExecutable  # noqa: E402
from numlift.engines.native.prepare.in_place import works_in_place  # noqa: E402
from numlift.engines.native.support import has_code  # noqa: E402

__all__ = ["NativeExecutable", "has_code", "works_in_place"]
