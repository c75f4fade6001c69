"""NumPy's functions of sizes and dtypes, which are evaluated during capture."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numlift.capture.arrays.functions import call_lacking
from numlift.capture.arrays.integers import fixed_integer, is_integer
from numlift.capture.context.guards import can_specialise
from numlift.capture.plain import mapped
from numlift.capture.rules import NOT_MINE, stands_for
from numlift.capture.tracer import ArrayTracer, Kind, Tracer

_OF_INTEGERS = """
    bartlett blackman hamming hanning diag_indices tril_indices triu_indices mask_indices
    broadcast_shapes base_repr binary_repr min_scalar_type
    dtype isdtype issubdtype mintypecode promote_types typename
"""
_OF_SHAPES = "diag_indices_from tril_indices_from triu_indices_from einsum_path"


def _of_integers(function: Any, *args: Any, **options: Any) -> Any:
    def fixed(x: Any) -> Any:
        if isinstance(x, Tracer) and is_integer(x) and can_specialise(x.read()):
            number = fixed_integer(x, f"an argument of `{function.__name__}`")
            return number if x.traced_kind is Kind.PYTHON else x.dtype.type(number)
        return x

    return call_lacking(function, *mapped(fixed, (args, options)))


def _of_shapes(function: Any, *args: Any, **options: Any) -> Any:
    def blank(x: Any) -> Any:
        if not isinstance(x, ArrayTracer):
            return x
        shape = [fixed_integer(size, f"`{function.__name__}`") for size in x.shape]
        return np.broadcast_to(np.zeros((), x.dtype), shape)

    return _of_integers(function, *mapped(blank, args), **mapped(blank, options))


for _rule, _names in ((_of_integers, _OF_INTEGERS), (_of_shapes, _OF_SHAPES)):
    for _function in (getattr(np, name) for name in _names.split()):
        stands_for(_function, differentiable=False)(functools.partial(_rule, _function))


@stands_for(np.isfortran, differentiable=False)
def _isfortran(a: Any) -> Any:
    return a.flags.f_contiguous and not a.flags.c_contiguous


def _made_as_usual(*args: Any, **options: Any) -> Any:
    """For a class whose instances capture follows when they are called, or entered."""
    return NOT_MINE


stands_for(np.vectorize)(_made_as_usual)
stands_for(np.errstate, differentiable=False)(_made_as_usual)
