"""Operators and NumPy's functions, on operands among which there are unions."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from numlift.capture.arrays import errstate
from numlift.capture.control.branches import fork
from numlift.capture.plain import leaves, mapped
from numlift.capture.python.arithmetic import COMPARISONS, DIVISIONS
from numlift.capture.python.truth import truth
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, is_counter, kind_of
from numlift.capture.unions import joining, lists
from numlift.capture.unions.joining import DType, UnionTracer, dtype_of, is_constant, is_huge
from numlift.capture.unions.masking import (
    Case,
    MaskedCall,
    NeedsBranch,
    cases_of,
    distribute,
    joined,
)
from numlift.ir.value import Value

# From the operands' dtypes, with ``int`` and the like for Python's numbers, to those of the loop.
Promotion = Callable[[tuple[Any, ...]], Sequence[DType]]

_FLOAT, _INTEGER = np.dtype(float), np.dtype(int)
_DEFAULT_DTYPES = frozenset(map(np.dtype, (bool, int, float, complex)))
# Python and NumPy give these one result for two int64, unless Python raises.
_SAME_FOR_INTEGERS = frozenset(
    {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, *COMPARISONS}
)
# The numbers in their lists keep their own classes.
_TAKE_ITEMS_SINGLY = (np.select, np.piecewise)


def has_unions(operands: Any) -> bool:
    return any(type(leaf) is UnionTracer for leaf in leaves(operands))


def in_branches(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``, in a branch for each member of the first union that they hold."""
    union = next(leaf for leaf in leaves(operands) if type(leaf) is UnionTracer)
    union.check_assigned()

    def given(position: int) -> tuple[Any]:
        member = union.members[position]
        return (function(*mapped(lambda x: member if x is union else x, operands)),)

    def reach() -> Any:  # What a speculative trace must restore, if the user's code runs.
        return operands

    def starting_at(position: int) -> tuple[Any, ...]:
        if position == len(union.flags):
            return given(position)
        test = truth(union.flags[position])
        return fork(test, lambda: given(position), lambda: starting_at(position + 1), [reach])

    return starting_at(0)[0]


def for_any_members(function: Callable[..., Any], *operands: Any) -> Any:
    """Like ``distribute``, for a function that may have effects and may give anything."""
    if not has_unions(operands):
        return function(*operands)
    return in_branches(functools.partial(for_any_members, function), *operands)


def call_operator(
    apply: Callable[..., Any], operation: Any, ufunc: np.ufunc, operands: Sequence[Any]
) -> Any:
    """``apply(*operands)``, which is ``operation`` for Python's numbers and else ``ufunc``."""
    if any(isinstance(x, np.ndarray) for x in operands):
        operands = list(map(lists.without_unions, operands))
    if not any(type(x) is UnionTracer for x in operands):
        return for_any_members(apply, *operands)
    if all(map(_is_operand, operands)) and ufunc.signature is None:
        return _Grouped(apply, _of_ufunc(ufunc), operands, operation).result()
    if any(isinstance(x, Sequence | np.ndarray) for x in operands):
        return for_any_members(operation, *operands)
    return NotImplemented


def call_in_place(apply: Callable[[Any], Any], ufunc: np.ufunc, array: Any, other: Any) -> Any:
    """``apply(other)``, which updates ``array`` with ``ufunc``."""
    other = lists.without_unions(other)
    if type(other) is not UnionTracer or ufunc.signature is not None:
        return for_any_members(apply, other)
    operands = array, other
    _Grouped(lambda _, x: apply(x), _of_ufunc(ufunc), operands, is_pure=False).result()
    return array


def is_call_on_unions(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether ``call_function`` takes this call."""
    if not has_unions((tuple(args), dict(options))):
        return False
    if isinstance(function, type):
        return issubclass(function, np.generic)
    is_ufunc = np.ufunc in (type(function), type(getattr(function, "__self__", None)))
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return is_ufunc or type(function) is np.vectorize or package in ("numpy", "scipy")


def call_function(
    call: Callable[..., Any], function: Any, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """``call(function, args, options)``, for one of NumPy's or SciPy's functions."""
    args, options = tuple(args), dict(options)
    if not has_unions((args, options)):
        return call(function, args, options)

    def again(args: Any, options: Any) -> Any:
        return call_function(call, function, args, options)

    def apply(*operands: Any) -> Any:
        return again((*operands, *args[len(operands) :]), options)

    given = (*args, *options.values())
    passes_on = function in _TAKE_ITEMS_SINGLY or any(map(_is_function, given))
    if not passes_on and any(type(x) in (list, tuple) and has_unions(x) for x in given):
        dtype = options.get("dtype", args[1] if len(args) > 1 else None)
        dtype = dtype if function in (np.array, np.asarray, np.asanyarray) else None
        args = tuple(lists.without_unions(x, dtype) for x in args)
        return again(args, {name: lists.without_unions(x, dtype) for name, x in options.items()})
    signature, count = _signature_of(function, options)
    operands, rest = args[:count], (args[count:], options)
    if signature and len(operands) == count and all(map(_is_operand, operands)):
        if not has_unions(rest):
            is_pure = isinstance(function, np.ufunc) and rest == ((), {})
            return _Grouped(apply, signature, operands, is_pure=is_pure).result()
    elif isinstance(function, type) and issubclass(function, np.number) and len(given) == 1:
        return _to_scalar_class(apply, np.dtype(function), *given)
    if not passes_on and all(map(_has_default_dtype, leaves(given))):
        # Where no dtype is narrower, a Python number does what a NumPy scalar would.
        return again(*mapped(_strong, (args, options)))
    return in_branches(again, args, options)


def _is_operand(x: Any) -> bool:
    return joining.is_number(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "biufc")


def _is_function(x: Any) -> bool:
    return callable(x) and not isinstance(x, type)


def _has_default_dtype(x: Any) -> bool:
    if type(x) is UnionTracer:
        return x.has_one_dtype and not x.has_array and dtype_of(x.members[0]) in _DEFAULT_DTYPES
    if isinstance(x, Tracer | np.ndarray | np.generic):
        return dtype_of(x) in _DEFAULT_DTYPES
    if isinstance(x, type | np.dtype | str):
        with contextlib.suppress(TypeError, ValueError):
            return np.dtype(x) in _DEFAULT_DTYPES
    return True


def _strong(x: Any) -> Any:
    return joining.as_scalar(x, dtype_of(x.members[0])) if type(x) is UnionTracer else x


def _to_scalar_class(convert: Callable[[Any], Any], dtype: DType, number: Any) -> Any:
    if all(_converts_quietly(member, dtype) for member in number.members):
        return joining.as_scalar(number, dtype)
    try:
        return distribute(convert, number)
    except NeedsBranch:
        return in_branches(convert, number)


def stored_in(store: Callable[[Any], None], dtype: DType, update: Any) -> None:
    """``store(update)``, which assigns it to elements of an array of ``dtype``."""
    if type(update) is not UnionTracer:
        store(lists.without_unions(update, dtype))
    elif all(_converts_quietly(member, dtype) for member in update.members):
        store(joining.as_scalar(update, dtype))
    elif dtype.kind == "i" and _has_default_dtype(update):
        store(_strong(update))
    else:
        in_branches(store, update)


def _converts_quietly(number: Any, dtype: DType) -> bool:
    """Whether NumPy would neither raise nor report anything in converting it."""
    if not joining.converts(number, dtype):
        return False
    is_narrowed = not np.can_cast(dtype_of(number), dtype)
    return not is_narrowed or joining.is_exact_in(number, dtype) or errstate.checks() is None


def _signature_of(function: Any, options: Mapping[str, Any]) -> tuple[Promotion | None, int]:
    """How an elementwise function converts its first operands, and how many they are."""
    if options.keys() & {"dtype", "signature", "casting"}:
        return None, 0
    if isinstance(function, np.ufunc) and function.signature is None:
        return _of_ufunc(function), function.nin
    return _of_where if function is np.where else _of_clip if function is np.clip else None, 3


@functools.lru_cache(256)
def _of_ufunc(ufunc: np.ufunc) -> Promotion:
    return lambda types: ufunc.resolve_dtypes(types + (None,) * ufunc.nout)[: ufunc.nin]


def _promoted(types: Sequence[Any]) -> DType:
    return np.result_type(*(each() if isinstance(each, type) else each for each in types))


def _of_where(types: tuple[Any, ...]) -> Sequence[DType]:
    return np.dtype(bool), *[_promoted(types[1:])] * 2


def _of_clip(types: tuple[Any, ...]) -> Sequence[DType]:
    return [_promoted([np.dtype(types[0]), *types[1:]])] * 3


def _promotion_type(x: Any) -> Any:
    is_weak = kind_of(x) is Kind.PYTHON and x.__class__ is not bool
    return x.__class__ if is_weak else dtype_of(x)


class _Grouped:
    """An elementwise operation, made once for each group of cases that convert operands alike.

    A group's key is the kind and the dtypes to which they are converted, or its only case.
    """

    def __init__(
        self,
        apply: Callable[..., Any],
        signature: Promotion,
        operands: Sequence[Any],
        operation: Any = None,
        is_pure: bool = True,
    ) -> None:
        self._apply, self._signature, self._operands = apply, signature, operands
        self._operation = operation
        self._can_mask = is_pure and all(map(joining.is_number, operands))
        groups: dict[Any, list[Case]] = {}
        for case in cases_of(operands):
            groups.setdefault(self._key(case), []).append(case)
        # The last group's result may serve the others, so that is the most general.
        self._groups = sorted(
            groups.items(), key=lambda group: (type(group[0]) is tuple, len(group[1]))
        )

    def result(self) -> Any:
        if len(self._groups) == 1:
            return self._apply(*self._converted(*self._groups[0]))
        if self._can_mask:
            with contextlib.suppress(NeedsBranch):
                return self._masked()
        return in_branches(self._apply, *self._operands)

    def _masked(self) -> Any:
        operands = [self._converted(*group) for group in self._groups]
        attempts = [MaskedCall(self._apply, each) for each in operands]
        flags = [functools.partial(_any_of, cases) for _, cases in self._groups]
        covered = [
            self._is_covered(cases, attempt.result, operands[-1], attempts[-1].result)
            for (_, cases), attempt in zip(self._groups[:-1], attempts, strict=False)
        ]
        return joined(attempts, flags, [*covered, False])

    def _key(self, case: Case) -> Hashable:
        operands = case.operands
        if self._operation and kind_of(operands[0]) is Kind.PYTHON:
            classes = [x.__class__ for x in operands]
            if all(kind_of(x) is Kind.PYTHON for x in operands):
                return (Kind.PYTHON, (_FLOAT,) * len(operands)) if self._on_floats(case) else case
            if classes == [complex, np.float64]:  # Python takes the second for a float.
                return case
        try:
            dtypes = tuple(self._signature(tuple(map(_promotion_type, operands))))
        except TypeError:
            return case
        pairs = zip(operands, self._operands, dtypes, strict=True)
        is_quiet = all(
            dtype.kind != "O" and (x is given or _converts_quietly(x, dtype))
            for x, given, dtype in pairs
        )
        return (Kind.SCALAR, dtypes) if is_quiet else case

    def _on_floats(self, case: Case) -> bool:
        """Whether Python converts these numbers, not all of them constant, to floats."""
        classes = {x.__class__ for x in case.operands}
        if float not in classes or complex in classes or all(map(is_constant, case.operands)):
            return False
        is_exact = all(x.__class__ is not int or is_counter(x) for x in case.operands)
        return is_exact or not (self._operation in COMPARISONS or any(map(is_huge, case.operands)))

    def _converted(self, key: Any, cases: Sequence[Case]) -> list[Any]:
        """Operands that serve all the cases of a group."""
        if type(key) is not tuple:
            return cases[0].operands
        (kind, dtypes), converted = key, list(self._operands)
        for position, union in enumerate(self._operands):
            if type(union) is UnionTracer:
                member, *others = (case.operands[position] for case in cases)
                is_alone = is_constant(member) and all(other is member for other in others)
                # Python checks these operands, at no cost if they are constant.
                is_checked = self._operation is operator.pow or (
                    self._operation in DIVISIONS and position == 1
                )
                stays = is_alone and (kind is Kind.SCALAR or is_checked)
                scalar = member if stays else joining.as_scalar(union, dtypes[position], kind)
                converted[position] = scalar
        return converted

    def _is_covered(self, cases: list[Case], result: Any, general: list[Any], value: Any) -> bool:
        """Whether ``value``, the result for the ``general`` operands, is right for these cases."""
        key, _ = self._groups[-1]
        if len(cases) > 1 or type(key) is not tuple or result is None or type(result) is tuple:
            return False
        if not isinstance(value, Tracer) or isinstance(value, ArrayTracer | UnionTracer):
            return False
        (case,), samples = cases, []
        for member, given, operand in zip(case.operands, self._operands, general, strict=True):
            if type(given) is UnionTracer:
                if is_constant(operand) or not joining.converts(member, dtype_of(operand)):
                    return False
                if is_constant(member):
                    member = operand.real_of(joining.constant_in(member, dtype_of(operand)))
            samples.append(member)
        if not all(map(is_constant, case.operands)):
            on_integers = set(key[1]) == {_INTEGER} and dtype_of(result) == dtype_of(value)
            are_ints = all(x.__class__ is int and not is_huge(x) for x in case.operands)
            return on_integers and are_ints and self._operation in _SAME_FOR_INTEGERS
        if not joining.converts(result, dtype := dtype_of(value)):
            return False
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            found = (self._operation or self._apply)(*samples)
            wanted = joining.constant_in(result, dtype)
            return bool(np.asarray(found).tobytes() == wanted.tobytes())
        return False


def _any_of(cases: Sequence[Case]) -> Value:
    return functools.reduce(operator.or_, (case.flag() for case in cases))
