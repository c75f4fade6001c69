"""``ndarray``'s own methods and attributes on a proxy, and the proxy's special methods."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _methods

from numlift.capture.arrays.ufuncs import BINARY
from numlift.capture.context.guards import settled_size
from numlift.capture.plain import concrete, mapped
from numlift.capture.python.sequences import Steps
from numlift.capture.signals import leak, refusal
from numlift.capture.state.recording import callee
from numlift.capture.subclasses import functions, ufuncs
from numlift.capture.subclasses.operands import call_on_elements, plain_array, plain_element
from numlift.capture.subclasses.proxies import (
    GETTERS,
    METHODS,
    SETTERS,
    SubclassProxy,
    class_of,
    elements_of,
    finalised,
    is_new,
    is_proxy,
    like,
    member,
    real_instance,
    set_stored,
)
from numlift.capture.tracer import ArrayTracer

# Their result is what it is for the elements.
_OF_ELEMENTS = """
    fill item nonzero partition put searchsorted setflags sort tobytes tolist __array_namespace__
"""
# Their result has the array's class, if it is an array.
_DERIVING = """
    argmax argmin argpartition argsort choose compress copy diagonal flatten ravel repeat reshape
    swapaxes take transpose __copy__ __deepcopy__
"""
# NumPy has these in Python.
_REDUCTIONS = {"max": "_amax", "min": "_amin"}
_REDUCTIONS |= {name: f"_{name}" for name in ("all", "any", "clip", "mean", "prod", "std", "sum")}
_REDUCTIONS |= {"var": "_var"}
_CONVERSIONS: dict[str, Any] = {
    "len": len,
    "bool": bool,
    "float": float,
    "int": int,
    "complex": complex,
}


def _method(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register


def _of_elements(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_on_elements(getattr(elements_of(array), name), *args, **kwargs)


def _deriving(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = _of_elements(name, array, *args, **kwargs)
    has_out = name in ("take", "compress", "choose", "argmax", "argmin")
    place = 2 if name in ("take", "compress") else 1
    out = kwargs.get("out", args[place] if has_out and len(args) > place else None)
    return like(array, result) if out is None else out


@_method("__getitem__")
def _get_item(array: Any, key: Any) -> Any:
    return like(array, elements_of(array)[mapped(plain_array, key)])


@_method("__setitem__")
def set_item(array: Any, key: Any, value: Any) -> None:
    elements, key = elements_of(array), mapped(plain_array, key)
    parts = key if type(key) is tuple else (key,)
    is_element = len(parts) == getattr(elements, "ndim", 1)
    is_element = is_element and all(isinstance(x, int | np.integer) for x in parts)
    elements[key] = (plain_element if is_element else plain_array)(value)


@_method("__iter__")
def _iterate(array: Any) -> Any:
    if not (shape := elements_of(array).traced_type.shape):
        raise TypeError("iteration over a 0-d array")
    return Steps(lambda: settled_size(shape[0]), array.__getitem__)


@_method("__contains__")
def _contains(array: Any, item: Any) -> Any:
    return call_on_elements(np.any, ufuncs.operate("eq", array, item))


@_method("view")
def _view(array: Any, dtype: Any = ..., type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = ..., dtype
    elements = elements_of(array)
    elements = elements[...] if dtype is ... else elements.view(np.dtype(dtype))
    return finalised(type or class_of(array), elements, array)


@_method("astype")
def _astype(
    array: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    elements = elements_of(array).astype(dtype, order, casting, copy=copy or not subok)
    return like(array, elements) if subok else elements


@_method("squeeze")
def _squeeze(array: Any, axis: Any = None) -> Any:
    squeezed = elements_of(array).squeeze(axis)
    if squeezed.ndim == elements_of(array).ndim:
        return array
    return ufuncs.apply_wrap(ufuncs.find_wrap([array]), squeezed)


@_method("conj", "conjugate")
def _conjugate(array: Any) -> Any:
    return callee(np.conjugate)(array) if elements_of(array).dtype.kind == "c" else array


@_method("round")
def _round(array: Any, decimals: Any = 0, out: Any = None) -> Any:
    dtype = elements_of(array).dtype
    if dtype.kind == "f" and concrete(decimals) == 0:
        return _scalar(callee(np.rint)(array, out))
    result = _of_elements("round", array, decimals, out)
    # Whether the class is kept depends on the dtype, and on the version of NumPy.
    sample = np.ndarray.round(real_instance(np.recarray, np.zeros(1, dtype)), concrete(decimals))
    return out if out is not None else result if type(sample) is np.ndarray else like(array, result)


def _scalar(result: Any) -> Any:
    """A compiled method gives a scalar for any array without axes."""
    is_scalar = is_proxy(result) and not result.traced_elements.ndim
    return result.traced_elements[()] if is_scalar else result


def _accumulate(
    ufunc: Any, array: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    if axis is None or not elements_of(array).ndim:
        array, axis = array if elements_of(array).ndim == 1 else METHODS["ravel"](array), 0
        axis = elements_of(array).ndim - 1
    return callee(ufunc.accumulate)(array, axis, **_given(dtype=dtype, out=out))


@_method("trace")
def _trace(
    array: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    diagonal = METHODS["diagonal"](array, offset, axis1, axis2)
    return _scalar(callee(np.add.reduce)(diagonal, -1, **_given(dtype=dtype, out=out)))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@_method("__array__")
def _as_array(array: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return callee(np.asarray)(elements_of(array)[...], dtype, copy=copy)


@_method("__array_wrap__")
def _wrap(array: Any, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
    if class_of(result) is not class_of(array):
        result = finalised(class_of(array), elements_of(result)[...], array)
    return result[()] if return_scalar and not is_proxy(result) and not result.ndim else result


@_method("__array_ufunc__")
def _call_ufunc(array: Any, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
    if ufuncs.overriders(inputs, options):
        return NotImplemented
    return callee(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **options)


def _spelled(name: str, array: Any, *args: Any) -> Any:
    if (real := array.known()) is None:
        raise leak(f"{class_of(array).__name__}'s text")
    return getattr(np.ndarray, name)(real, *args)


def new(cls: type, shape: Any, dtype: Any = float, buffer: Any = None, **layout: Any) -> Any:
    """``ndarray.__new__``. A ``buffer`` must be an array with just those elements."""
    order = layout.pop("order", None) or "C"
    elements = callee(np.zeros)(shape, dtype, order)
    if buffer is not None:
        given = elements_of(buffer)
        is_whole = type(given) is type(elements) is ArrayTracer and not any(layout.values())
        if not (is_whole and given.dtype == elements.dtype and given.flags[order]):
            raise refusal(
                f"a {cls.__name__} is made on a buffer with another dtype or layout",
                "Make a plain array, and take its `.view` with the class",
            )
        elements = given.reshape(elements.shape, order=order)
    return finalised(cls, elements, None)


def _check_is_new(proxy: Any, name: str) -> None:
    if not is_new(proxy):
        raise refusal(f"`{name}` of an argument or an older array is set", "Make a new array")


def _set_shape(proxy: Any, shape: Any) -> None:
    reshaped = proxy.traced_elements.reshape(shape, copy=False)
    if reshaped.traced_type != proxy.traced_elements.traced_type:
        _check_is_new(proxy, "shape")
        object.__setattr__(proxy, "traced_elements", reshaped)


def _set_class(proxy: Any, cls: type) -> None:
    _check_is_new(proxy, "__class__")
    object.__setattr__(proxy.attribute_store, "__class__", cls)


class SubclassFlat:
    """``array.flat``, whose slices have the array's class."""

    def __init__(self, array: Any) -> None:
        self.base = array

    def __len__(self) -> int:
        return len(self.base.traced_elements.flat)

    def __iter__(self) -> Any:
        return iter(self.base.traced_elements.flat)

    def __getitem__(self, key: Any) -> Any:
        return like(self.base, self.base.traced_elements.flat[mapped(plain_array, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.base.traced_elements.flat[mapped(plain_array, key)] = plain_array(value)


def _attribute_of_elements(name: str, proxy: Any) -> Any:
    return getattr(proxy.traced_elements, name)


def _derived_attribute(name: str, proxy: Any) -> Any:
    return like(proxy, getattr(proxy.traced_elements, name))


def _set_on_elements(name: str, proxy: Any, value: Any) -> None:
    setattr(proxy.traced_elements, name, plain_array(value))


def _converted(convert: Any, array: Any) -> Any:
    return callee(convert)(elements_of(array))


for _name in _OF_ELEMENTS.split():
    METHODS[_name] = functools.partial(_of_elements, _name)
for _name in _DERIVING.split():
    METHODS[_name] = functools.partial(_deriving, _name)
for _name, _function in _REDUCTIONS.items():
    METHODS[_name] = functions.Followed(getattr(_methods, _function))
for _name, _convert in (_CONVERSIONS | {"index": operator.index}).items():
    METHODS[f"__{_name}__"] = functools.partial(_converted, _convert)
for _name in ("__repr__", "__str__", "__format__"):
    METHODS[_name] = functools.partial(_spelled, _name)
for _name in ufuncs.OPERATORS:
    for _form in ("", "r", "i") if _name in (*BINARY, "divmod") else ("",):
        METHODS[f"__{_form}{_name}__"] = functools.partial(ufuncs.array_operator, _name, form=_form)
METHODS.update(
    cumsum=functools.partial(_accumulate, np.add),
    cumprod=functools.partial(_accumulate, np.multiply),
    dot=functools.partial(functions.product, np.dot),
    __array_function__=functions.call_as_array,
    __array_finalize__=lambda array, parent: None,
    __init__=lambda array, *args, **kwargs: None,
    __getattribute__=SubclassProxy.plain_lookup,
    __setattr__=set_stored,
    __delattr__=set_stored,
    _set_shape=_set_shape,  # How the matrices of newer NumPys assign to `shape`.
)
for _name in ("device", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
    GETTERS[_name] = functools.partial(_attribute_of_elements, _name)
for _name in ("T", "mT", "real", "imag"):
    GETTERS[_name] = functools.partial(_derived_attribute, _name)
for _name in ("real", "imag", "flat"):
    SETTERS[_name] = functools.partial(_set_on_elements, _name)
GETTERS.update(flat=SubclassFlat, __array_priority__=lambda proxy: 0.0, __class__=class_of)
SETTERS.update(shape=_set_shape, __class__=_set_class)


# The special methods, for code that is not rewritten. Python checks the classes of some results.


def _special(name: str, convert: Callable[[Any], Any] = lambda result: result) -> Any:
    def call(proxy: Any, *args: Any) -> Any:
        if (method := member(proxy, name)) is None:
            raise TypeError(f"'{class_of(proxy).__name__}' object has no method '{name}'")
        return convert(method(*args))

    return call


def _operator(name: str, is_reflected: bool = False) -> Any:
    return lambda *operands: ufuncs.operate(name, *operands[:: -1 if is_reflected else 1])


def _real_array(proxy: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    if (real := proxy.known()) is None:
        raise leak(class_of(proxy).__name__)
    return np.array(real, dtype, copy=copy or None, subok=True)


_SPECIAL: dict[str, Any] = {
    "__array__": _real_array,
    "__array_ufunc__": lambda proxy, ufunc, method, *args, **kwargs: ufuncs.call_ufunc(
        ufunc, method, args, kwargs
    ),
    "__array_function__": lambda proxy, function, classes, args, kwargs: callee(function)(
        *args, **kwargs
    ),
    "__index__": _special("__index__", operator.index),
    "__len__": _special("__len__", operator.index),
}
for _name in ("getitem", "setitem", "iter", "contains", "repr", "str", "format", "hash", "round"):
    _SPECIAL[f"__{_name}__"] = _special(f"__{_name}__")
for _name in ("bool", "float", "int", "complex"):
    _SPECIAL[f"__{_name}__"] = _special(f"__{_name}__", _CONVERSIONS[_name])
for _name in ufuncs.OPERATORS:
    _SPECIAL[f"__{_name}__"] = _operator(_name)
for _name in BINARY:
    _SPECIAL |= {f"__r{_name}__": _operator(_name, True), f"__i{_name}__": _operator(f"i{_name}")}
for _name, _member in _SPECIAL.items():
    setattr(SubclassProxy, _name, _member)
