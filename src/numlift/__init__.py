"""jit, grad, hessian and vmap for plain NumPy code.

The library loads at the first use of one of its names, so importing it costs next to nothing.
"""

import importlib.util as _util
import sys as _sys
import typing as _typing

from numlift._loading import load as _load
from numlift._stored.importing import Finder as _Finder

_sys.meta_path.insert(0, _Finder())

# A subpackage's first import binds its name here, and this one must be left to the function.
_load("engines")
globals().pop("engines", None)

# Not in ``__all__``, where a star import would replace a user's own ``random`` or ``stats``.
_LIBRARIES = ("distributed", "grid", "mcmc", "numpy", "random", "stats")
# The names that most programs begin with, and the part of the library that is enough for each.
_HOMES = {"jit": "api.jit"} | dict.fromkeys(
    ("grad", "hessian", "jacfwd", "jacobian", "jacrev", "value_and_grad", "vmap"), "transforms"
)

if _typing.TYPE_CHECKING:
    from numlift import distributed as distributed
    from numlift import grid as grid
    from numlift import mcmc as mcmc
    from numlift import random as random
    from numlift import stats as stats
    from numlift._public import *  # noqa: F403
else:

    def __getattr__(name):
        if name in _HOMES:
            return globals().setdefault(name, getattr(_load(_HOMES[name]), name))
        if name != "engines" and name.isidentifier() and _util.find_spec(f"numlift.{name}"):
            return _load(name)
        if not name.startswith("_") or name in ("__all__", "__version__"):
            public = _load("_public")
            globals().update({key: getattr(public, key) for key in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'numlift' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *_LIBRARIES, *globals()})
