"""SciPy's sparse matrices in captured code: real instances, whose arrays are tracers.

Products and scalings take the index arrays as they come, at run time. For any other operation, real
SciPy works out the result's class and *pattern* during capture, on *templates* whose values are
ones or serial numbers. The program then only moves and combines the data, behind guards on the
operands' patterns. Start at ``calls``. No module here loads until captured code uses such a matrix.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

from numlift.capture import trees


def by_their_data(tree: Any) -> Any:
    """``tree``, in which each sparse matrix is a container whose only leaf is its data."""
    if (module := sys.modules.get("scipy.sparse")) is None:
        return tree
    found, structure = trees.flatten(tree, module.issparse, trees.open_unlabelled)
    if not found:
        return tree
    container = importlib.import_module(f"{__name__}.instances").DataContainer
    return structure.unflatten(map(container, found))
