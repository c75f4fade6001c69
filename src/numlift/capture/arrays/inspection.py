"""The functions of sizes, dtypes and layouts, which are evaluated during capture."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numlift.capture.arrays.functions import call_lacking, call_pure
from numlift.capture.arrays.integers import fixed_integer, is_integer
from numlift.capture.context.guards import can_specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.plain import mapped
from numlift.capture.rules import NOT_MINE, stands_for
from numlift.capture.signals import refusal
from numlift.capture.state.recording import active
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, from_shape, from_size
from numlift.ir import Dim

_OF_TYPES = """
    result_type can_cast common_type iscomplexobj isrealobj isscalar iterable ndim finfo iinfo
"""
_OF_INTEGERS = """
    bartlett blackman hamming hanning diag_indices tril_indices triu_indices mask_indices
    broadcast_shapes base_repr binary_repr min_scalar_type
    dtype isdtype issubdtype mintypecode promote_types typename
"""
_OF_SHAPES = "diag_indices_from tril_indices_from triu_indices_from einsum_path"
_FLAG_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "A": "aligned"}


def blank(x: Any) -> Any:
    """Zeros with the class, dtype and shape of a tracer."""
    if not isinstance(x, ArrayTracer):
        return x.real_of(0) if isinstance(x, Tracer) else x
    shape = [2 if isinstance(size, Dim) else size for size in x.traced_type.shape]
    return np.broadcast_to(np.zeros((), x.traced_type.dtype), shape)


def on_blanks(function: Any, *args: Any, **options: Any) -> Any:
    return function(*mapped(blank, args), **mapped(blank, options))


@stands_for(np.shape)
def _shape(a: Any) -> Any:
    if isinstance(a, Tracer):
        return from_shape(a.traced_type.shape)
    return call_pure(np.shape, (a,), {})


@stands_for(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    if isinstance(a, Tracer) and axis is None:
        return from_size(a.traced_type.size)
    return call_pure(np.size, (a, axis), {})


def is_older(array: ArrayTracer) -> bool:
    """Whether the array object itself is the caller's, or older than this loop or branch."""
    is_external = (state := active.recording) is not None and state.path_of(array) is not None
    buffer = array.buffer
    return is_external or not buffer.is_local or (buffer.is_argument and not array.view_chain)


class TracedFlags:
    """``array.flags``. Reading one ties the program to the layout of its arguments."""

    aligned = True

    def __init__(self, array: ArrayTracer) -> None:
        self._array = array

    def __getitem__(self, name: str) -> Any:
        return getattr(self, _FLAG_LETTERS.get(name, name.lower()))

    def __setitem__(self, name: str, setting: bool) -> None:
        if name not in ("W", "WRITEABLE", "A", "ALIGNED"):
            raise KeyError("Unknown flag")
        setattr(self, _FLAG_LETTERS.get(name, name.lower()), setting)

    @property
    def writeable(self) -> bool:
        note_layout_use(self._array)
        return self._array.is_writeable

    @writeable.setter
    def writeable(self, setting: bool) -> None:
        if is_older(self._array):
            raise refusal("the flags of an argument or an older array are changed", "Use a copy")
        self._array.is_writeable = bool(setting)

    @property
    def c_contiguous(self) -> bool:
        return self._is_packed("C")

    @property
    def f_contiguous(self) -> bool:
        return self._is_packed("F")

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    contiguous, fortran = c_contiguous, f_contiguous

    def _is_packed(self, order: str) -> bool:
        packed = self._array.is_packed(order)
        if packed is None:
            raise unknown_layout()
        note_layout_use(self._array)
        return packed


def note_layout_use(array: ArrayTracer) -> None:
    if array.known() is None:
        current_scope().session.uses_layout = True


def unknown_layout() -> BaseException:
    return refusal(
        "the code depends on the memory layout of a traced array, which is not known",
        "Copy the array with order='C' first",
    )


def _of_integers(function: Any, *args: Any, **options: Any) -> Any:
    def fixed(x: Any) -> Any:
        if isinstance(x, Tracer) and is_integer(x) and can_specialise(x.read()):
            number = fixed_integer(x, f"an argument of `{function.__name__}`")
            return number if x.traced_kind is Kind.PYTHON else x.dtype.type(number)
        return x

    return call_lacking(function, *mapped(fixed, (args, options)))


def _of_shapes(function: Any, *args: Any, **options: Any) -> Any:
    def zeros(x: Any) -> Any:
        if not isinstance(x, ArrayTracer):
            return x
        shape = [fixed_integer(size, f"`{function.__name__}`") for size in x.shape]
        return np.broadcast_to(np.zeros((), x.dtype), shape)

    return _of_integers(function, *mapped(zeros, args), **mapped(zeros, options))


_RULES = {_OF_TYPES: on_blanks, _OF_INTEGERS: _of_integers, _OF_SHAPES: _of_shapes}
for _names, _rule in _RULES.items():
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
