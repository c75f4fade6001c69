"""SciPy's sparse matrices in captured code: real instances, whose arrays are tracers.

Products and scalings take the index arrays as they come, at run time. For any other operation, real
SciPy works out the result's class and *pattern* during capture, on *templates* whose values are
ones or serial numbers. The program then only moves and combines the data, behind guards on the
operands' patterns. Start at ``calls``. No module here loads until captured code uses such a matrix.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.rules import NOT_MINE
from numlift.capture.state import attributes, containers
from numlift.capture.state.libraries import module_of
from numlift.capture.state.recording import Recording

UFUNCS = """
    arcsin arcsinh arctan arctanh deg2rad expm1 log1p rad2deg rint sin sinh sqrt tan tanh conjugate
    """
# NumPy takes a sparse matrix for one object, and so leaves these functions to its methods,
_METHODS = {getattr(np, x): x for x in f"sum mean max min transpose nonzero {UFUNCS}".split()}
_METHODS |= {np.amax: "max", np.amin: "min", np.absolute: "__abs__", np.negative: "__neg__"}
# these to its attributes, and these to its ``*``.
_ATTRIBUTES = {np.real: "real", np.imag: "imag", np.size: "size"}
_ATTRIBUTES |= {np.shape: "shape", np.ndim: "ndim"}
_PRODUCTS = (np.dot, np.multiply, np.square)


def call(state: Recording, function: Any, args: Any, kwargs: Any) -> Any:
    """The result of a function that only calls on a sparse matrix, or ``NOT_MINE``."""
    module = sys.modules.get("scipy.sparse")
    if module and function is sum and args and type(args[0]) is list and not kwargs:
        is_sparse = args[0] and all(map(module.issparse, args[0]))
        return _total(state, *args) if is_sparse else NOT_MINE
    if module and args and module.issparse(args[0]) and "csgraph" in module_of(function):
        return importlib.import_module(f"{__name__}.calls").on_graph(function, args, kwargs)
    if not (module and args and type(function) in (np.ufunc, type(np.sum))):
        return NOT_MINE
    if not module.issparse(args[0]):
        return NOT_MINE
    if function in _METHODS:
        method = attributes.get_attribute(state, args[0], _METHODS[function])
        return state.clone(method)(*args[1:], **kwargs)
    if function in _ATTRIBUTES and len(args) == 1 and not kwargs:
        return attributes.get_attribute(state, args[0], _ATTRIBUTES[function])
    if function in _PRODUCTS and not kwargs and not isinstance(args[-1], np.ndarray | list | tuple):
        return state.clone(operator.mul)(args[0], args[-1])
    return NOT_MINE


def _total(state: Recording, matrices: list[Any], start: Any = 0) -> Any:
    return functools.reduce(state.clone(operator.add), containers.use(state, matrices), start)


def by_their_data(tree: Any) -> Any:
    """``tree``, in which each sparse matrix is a container whose only leaf is its data."""
    if (module := sys.modules.get("scipy.sparse")) is None:
        return tree
    found, structure = trees.flatten(tree, module.issparse, trees.open_unlabelled)
    if not found:
        return tree
    container = importlib.import_module(f"{__name__}.instances").DataContainer
    return structure.unflatten(map(container, found))
