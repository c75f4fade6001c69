"""All of NumPy's names, run at once on the selected engine's arrays.

On the native and NumPy engines those are NumPy's own. On the others they are the framework's, with
NumPy's operators and methods. What an engine cannot do is left to NumPy, so the answers, the
dtypes and the errors are always NumPy's. Inside a transform each name means what NumPy's does.
"""

import sys as _sys
import typing as _typing

import numpy as _np

from numlift.api.eager import namespace as _namespace
from numlift.api.eager.conversion import as_dtype, engine_dtype, ndarray, to_engine, to_numpy

if _typing.TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    _namespace.mirror(globals(), _np)
    _sys.meta_path.insert(0, _namespace.Submodules())

__all__ = ["as_dtype", "engine_dtype", "ndarray", "to_engine", "to_numpy"]
__all__ += [name for name in _np.__all__ if name not in __all__]
