"""jit, grad, hessian and vmap for plain NumPy code.

The library loads at the first use of one of its names, so importing it costs next to nothing.
"""

import importlib as _importlib
import importlib.util as _util
import sys as _sys
import typing as _typing

from numlift._stored.importing import Finder as _Finder

_sys.meta_path.insert(0, _Finder())

# A subpackage's first import binds its name here, and this one must be left to the function.
_importlib.import_module("numlift.engines")
globals().pop("engines", None)

# Not in ``__all__``, where a star import would replace a user's own ``random`` or ``stats``.
_LIBRARIES = ("distributed", "grid", "mcmc", "numpy", "random", "stats")

if _typing.TYPE_CHECKING:
    from numlift import distributed as distributed
    from numlift import grid as grid
    from numlift import mcmc as mcmc
    from numlift import random as random
    from numlift import stats as stats
    from numlift._public import *  # noqa: F403
else:

    def __getattr__(name):
        if name != "engines" and name.isidentifier() and _util.find_spec(f"numlift.{name}"):
            return _importlib.import_module(f"numlift.{name}")
        if not name.startswith("_") or name in ("__all__", "__version__"):
            public = _importlib.import_module("numlift._public")
            globals().update({key: getattr(public, key) for key in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'numlift' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *_LIBRARIES, *globals()})
