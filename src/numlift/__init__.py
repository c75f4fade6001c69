"""jit, grad, hessian and vmap for plain NumPy code.

The library loads at the first use of one of its names, so importing it costs next to nothing.
"""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

# A subpackage's first import binds its name here, and this one must be left to the function.
_importlib.import_module("numlift.engines")
globals().pop("engines", None)

if _typing.TYPE_CHECKING:
    from numlift._public import *  # noqa: F403
else:

    def __getattr__(name):
        if name != "engines" and name.isidentifier() and _util.find_spec(f"numlift.{name}"):
            return _importlib.import_module(f"numlift.{name}")
        if not name.startswith("_") or name in ("__all__", "__version__"):
            public = vars(_importlib.import_module("numlift._public"))
            names = {"__all__", *public["__all__"]} & public.keys()
            globals().update({key: public[key] for key in names})
        if name not in globals():
            raise AttributeError(f"module 'numlift' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})
