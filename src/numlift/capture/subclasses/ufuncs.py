"""Ufuncs and operators on subclasses and wrappers: ``__array_ufunc__`` and ``__array_wrap__``."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.capture.arrays.ufuncs import BINARY, COMPARISONS, MIRRORED, UNARY
from numlift.capture.state.journal import MISSING
from numlift.capture.state.recording import callee
from numlift.capture.subclasses.operands import (
    SCALAR_PRIORITY,
    attribute,
    by_precedence,
    call_on_elements,
    is_overridden,
    method_of,
    plain_array,
    priority_of,
    takes_part,
)
from numlift.capture.subclasses.proxies import (
    call_builtin,
    class_of,
    definition,
    elements_of,
    is_proxy,
    like,
)

OPERATORS = BINARY | COMPARISONS | UNARY | {"divmod": np.divmod}
# For each method of a ufunc but the call: how many inputs it takes, and its other parameters.
_PARAMETERS = {
    "reduce": (1, ("axis", "dtype", "out", "keepdims", "initial", "where")),
    "accumulate": (1, ("axis", "dtype", "out")),
    "reduceat": (2, ("axis", "dtype", "out")),
    "outer": (2, ()),
    "at": (3, ()),
}
_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Let each operand's class that overrides ufuncs have the call, or else wrap its results."""
    inputs, options = _normalised(ufunc, method, args, kwargs)
    if not (overriding := overriders(inputs, options)):
        return _call_and_wrap(ufunc, method, inputs, options)
    for x in overriding:
        if class_of(x).__array_ufunc__ is None:
            raise TypeError(f"operand '{class_of(x).__name__}' does not support ufuncs")
    for x in overriding:
        override = callee(class_of(x).__array_ufunc__)
        if (result := override(x, ufunc, method, *inputs, **options)) is not NotImplemented:
            return result
    names = ", ".join(repr(class_of(x).__name__) for x in inputs)
    raise TypeError(
        f"operand type(s) all returned NotImplemented from __array_ufunc__({ufunc!r}, "
        f"{method!r}): {names}"
    )


def _normalised(
    ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inputs, and all else by keyword. ``out`` is a tuple, or is left out."""
    count, names = _PARAMETERS.get(method, (ufunc.nin, ()))
    rest, options = tuple(args[count:]), dict(kwargs)
    if method == "__call__" and rest:
        options["out"] = rest + (None,) * (ufunc.nout - len(rest))
    options |= {name: x for name, x in zip(names, rest, strict=False) if x is not np._NoValue}
    out = options.pop("out", None)
    outputs = out if type(out) is tuple else (out,)
    if any(x is not None for x in outputs):
        options["out"] = out if out is ... else outputs
    return tuple(args[:count]), options


def _outputs(options: dict[str, Any]) -> tuple[Any, ...]:
    return () if (out := options.get("out", ...)) is ... else tuple(out)


def overriders(inputs: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    """The operands whose ``__array_ufunc__`` is not that of an array, in NumPy's order."""
    usual = np.ndarray.__array_ufunc__
    operands = (*inputs, *_outputs(options), options.get("where"))
    return by_precedence(
        x for x in operands if getattr(class_of(x), "__array_ufunc__", usual) is not usual
    )


def _call_and_wrap(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if method == "outer" and is_proxy(first := inputs[0]):
        shape = (*first.traced_elements.shape, *(1,) * np.ndim(plain_array(inputs[1])))
        first = elements_of(first) if isinstance(first, np.matrix) else first
        inputs, method = (like(first, elements_of(first).reshape(shape)), inputs[1]), "__call__"
    outputs, is_call = _outputs(options), method in ("__call__", "outer")
    named = options | ({"out": tuple(map(plain_array, outputs))} if outputs else {})
    named = {name: x if name == "out" else plain_array(x) for name, x in named.items()}
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    results = callee(function)(*map(plain_array, inputs), **named)
    if method == "at":
        return None
    wrap = find_wrap(inputs if is_call else inputs[:1]) if options.get("subok", True) else None
    wrapped = []
    for position, result in enumerate(results if type(results) is tuple else (results,)):
        context = (ufunc, inputs + outputs, position) if is_call else None
        if (out := outputs[position] if outputs else None) is None:
            to_scalar = not isinstance(result, np.ndarray)
            wrapped.append(apply_wrap(wrap, result, context, to_scalar))
        else:
            wrapped.append(apply_wrap(find_wrap([out]), out, context) if is_call else out)
    return tuple(wrapped) if type(results) is tuple else wrapped[0]


def find_wrap(operands: Sequence[Any]) -> Any:
    """The ``__array_wrap__`` of the operand with the highest priority, or None for an array's."""
    wrap, highest = None, None
    for x in operands:
        own = attribute(x, "__array_wrap__") if takes_part(x) else None
        if own is not None or isinstance(x, np.ndarray | np.generic | int | float | complex):
            priority = priority_of(x)
            wins_tie = priority == 0 and own is not None and wrap is None
            if highest is None or priority > highest or wins_tie:
                wrap, highest = own, priority
    return wrap


def apply_wrap(wrap: Any, result: Any, context: Any = None, to_scalar: bool = False) -> Any:
    if wrap is None:
        return result
    arguments = result if isinstance(result, np.ndarray) else callee(np.asarray)(result), context
    count = next(n for n in (3, 2, 1) if n == 1 or _accepts(wrap, n))
    if count < 3:
        message = "__array_wrap__ must accept context and return_scalar arguments in the future."
        callee(warnings.warn)(message, DeprecationWarning)
    return callee(wrap)(*(*arguments, to_scalar)[:count])


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def array_operator(name: str, array: Any, *other: Any, form: str = "") -> Any:
    """An operator of ``ndarray``. Its ``form`` is "r" if it is reflected, and "i" if in place."""
    if other and form != "r" and _defers(array, other[0], form == "i"):
        return NotImplemented
    operands, ufunc = (*other, array) if form == "r" else (array, *other), OPERATORS[name]
    if name == "pow" and type(operands[1]) in (int, float) and isinstance(operands[0], np.ndarray):
        short_cut = _POWERS.get((type(operands[1]), operands[1]))
        if short_cut is np.square or (short_cut and elements_of(operands[0]).dtype.kind in "fc"):
            operands, ufunc = operands[:1], short_cut
    is_unequal = name in ("eq", "ne") and (other[0] is None or type(other[0]) is str)
    if is_unequal and not overriders(operands, {}):
        result = call_on_elements(np.full_like, array, name == "ne", bool)
        if other[0] is None:
            return apply_wrap(find_wrap([array]), result, (ufunc, operands, 0))
        return like(array, result)
    return callee(ufunc)(*operands, **({"out": (array,)} if form == "i" else {}))


def _defers(array: Any, other: Any, is_in_place: bool) -> bool:
    cls = class_of(other)
    if cls is class_of(array) or cls is np.ndarray:
        return False
    if hasattr(cls, "__array_ufunc__"):
        return not is_in_place and cls.__array_ufunc__ is None
    return bool(priority_of(array) < priority_of(other, SCALAR_PRIORITY))


def operate(name: str, *operands: Any) -> Any:
    """Python's rules for the operator of this name, such as "add" or "iadd"."""
    left, right = operands[0], operands[-1]
    binary = name if name in OPERATORS else name[1:]
    attempts = [(each, operands) for each in dict.fromkeys((name, binary))]
    if len(operands) == 2:
        mirrored, classes = MIRRORED.get(name, "r" + binary), list(map(class_of, operands))
        own = [definition(cls.__mro__, f"__{mirrored}__")[1] for cls in classes]
        is_subclass = classes[1] is not classes[0] and issubclass(classes[1], classes[0])
        is_first = is_subclass and (name in MIRRORED or own[0] is not own[1])
        if classes[1] is not classes[0] or name in MIRRORED:
            attempts.insert(-1 if is_first else len(attempts), (mirrored, (right, left)))
    for each, (first, *rest) in attempts:
        if (result := _attempt(f"__{each}__", first, rest)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (left is right) == (name == "eq")
    names = " and ".join(repr(class_of(x).__name__) for x in operands)
    raise TypeError(f"unsupported operand type(s) for {binary}: {names}")


def _attempt(name: str, first: Any, rest: Sequence[Any]) -> Any:
    cls = class_of(first)
    if definition(cls.__mro__, name)[1] is MISSING:
        return NotImplemented
    if is_proxy(first) or is_overridden(cls, name):
        method = method_of(first, name)
        return method(*rest) if method else NotImplemented
    if issubclass(cls, np.ndarray | np.generic):
        return call_builtin(name, first, *rest)
    if issubclass(cls, int | float | complex | list | tuple | str):
        return NotImplemented
    return callee(getattr(cls, name))(first, *rest)
