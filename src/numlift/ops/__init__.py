"""The primitives with their rules, and NumPy's and SciPy's functions in terms of them.

A *composition* is a Python function on ``Value``s that stands for a library's function, and emits
primitives. ``primitives/`` holds those, and ``functions/``, ``special/`` and ``distributions/`` the
compositions.
"""

from numlift.ir.value import ATTRIBUTES, METHODS, Value, filled
from numlift.ops import functions  # noqa: F401
from numlift.ops.conversion import as_array, as_value, cast, specialising
from numlift.ops.dimensions import as_size
from numlift.ops.emit import Failure, fail_where
from numlift.ops.indexing import get_item, set_item
from numlift.ops.refusals import unsupported
from numlift.ops.registry import WRITERS, implementation
from numlift.ops.ufuncs import apply_ufunc

__all__ = [
    "ATTRIBUTES",
    "METHODS",
    "WRITERS",
    "Failure",
    "Value",
    "apply_ufunc",
    "as_array",
    "as_size",
    "as_value",
    "cast",
    "fail_where",
    "filled",
    "get_item",
    "implementation",
    "set_item",
    "specialising",
    "unsupported",
]
