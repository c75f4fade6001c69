"""Unions as the elements of an array, which has one dtype for them all."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.guards import raise_if, settled, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.plain import mapped
from numlift.capture.rules import RULES
from numlift.capture.signals import GuardFailed, refusal
from numlift.capture.tracer import Kind, Tracer, fresh_array, numbers_of
from numlift.capture.unions import joining
from numlift.capture.unions.joining import DType, UnionTracer, dtype_of
from numlift.capture.unions.masking import distribute
from numlift.errors import UnsupportedError
from numlift.ir import user_line
from numlift.ir.value import Value
from numlift.ops.refusals import explain

_REMEDY = "Give the items one type, as with 0.0 for 0 or np.float32(0) for 0.0, or pass a dtype"


def without_unions(items: Any, dtype: Any = None) -> Any:
    """A nest of lists and tuples that gives the same array, of ``dtype`` if that is given."""
    found = list(_items(items)) if type(items) in (list, tuple) else []
    if not any(type(item) is UnionTracer for item in found):
        return items
    if dtype is None:
        dtype = _discovered(found)
        if (vector := _as_vector(items, dtype)) is not None:
            return numbers_of(fresh_array(vector, None), Kind.SCALAR)
        convert = functools.partial(joining.as_scalar, dtype=dtype)
    else:
        convert = functools.partial(_for_dtype, dtype=np.dtype(dtype))
    return mapped(lambda x: convert(x) if type(x) is UnionTracer else x, items)


def promoted(x: Any) -> Any:
    """A union as a float64 or the like, for code that takes any number. Others are unchanged."""
    return as_element(x) if type(x) is UnionTracer else x


def _as_vector(items: Any, dtype: DType) -> Value | None:
    """A list that a rolled loop has stored in a narrower dtype, converted all at once."""
    middle = items[len(items) // 2]
    if type(items) is not list or type(middle) is not UnionTracer or dtype in middle.casts:
        return None
    for own, part in middle.casts.items():
        members = (member for item in items for member in joining.members_of(item))
        if part.row_of and all(
            joining.is_number(x) and joining.is_exact_in(x, own) for x in members
        ):
            parts = [joining.converted(item, own) for item in items]
            return ops.cast(joining.column_of(parts, own), dtype)
    return None


def as_element(number: Any) -> Any:
    """A transform's result as one scalar, in the dtype of an array of all that it may be."""
    fits = [not joining.is_huge(member) for member in joining.members_of(number)]
    if not all(fits):
        why, remedy = "a result is an integer beyond 64 bits", "Return a float instead"
        if not any(fits) or not expect(joining.is_among(number, fits), why, remedy):
            raise refusal(why, remedy)
        number = joining.narrowed(number, fits)
    if type(number) is not UnionTracer:
        return number
    evaluator = current_scope().session.evaluator
    atoms = [flag.read().atom for flag in number.flags]
    if number.common is None and all(evaluator.has(x) and not evaluator.is_slow(x) for x in atoms):
        return number.chosen()  # As it would be if the branch that made it had taken a guard.
    return joining.as_scalar(number, np.result_type(*map(dtype_of, number.members)))


def _items(nest: Any) -> Iterator[Any]:
    for item in nest:
        yield from _items(item) if isinstance(item, list | tuple) else (item,)


def _for_dtype(union: Any, dtype: DType) -> Any:
    """A scalar that converts to ``dtype`` as the union's chosen member would."""
    widest = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
    for each in (dtype, widest):
        if all(joining.is_exact_in(member, each) for member in union.members):
            return joining.as_scalar(union, each)
    return distribute(lambda member: _element(member, dtype), union)


def _element(number: Any, dtype: DType) -> Any:
    return RULES[np.array]([number], dtype)[0]


def _discovered(items: list[Any]) -> DType:
    """The dtype of the array. It is that of the members that are chosen, behind guards."""
    unions = [item for item in items if type(item) is UnionTracer]
    others = [item for item in items if type(item) is not UnionTracer]
    members = [member for union in unions for member in union.members]
    if any(map(joining.is_huge, members)):
        raise refusal("an array's item may be an integer beyond 64 bits", _REMEDY)
    is_typed = (joining.is_number(x) or isinstance(x, Tracer | np.ndarray) for x in others)
    present = {dtype_of(x) for x in itertools.compress(others, is_typed)}
    present |= {dtype_of(union.members[0]) for union in unions if union.has_one_dtype}
    doubtful = sorted({dtype_of(member) for member in members} - present, key=_width, reverse=True)
    for dtype in doubtful:
        if present and np.result_type(*present, dtype) == np.result_type(*present):
            continue
        if (not present and dtype is doubtful[-1]) or _occurs(dtype, unions):
            present.add(dtype)
    return np.result_type(*present)


def _width(dtype: DType) -> tuple[int, int, str]:
    return "buifc".index(dtype.kind), dtype.itemsize, dtype.str


def _occurs(dtype: DType, unions: list[Any]) -> bool:
    """Whether some union's chosen member has this dtype."""
    # The last member has no flag of its own, so look for flags that all exclude the others.
    chosen, excluded = [], []
    for union in unions:
        fits = [dtype_of(member) == dtype for member in union.members]
        flags = [x for x, fit in zip(union.flags, fits, strict=False) if fit != fits[-1]]
        if not fits[-1]:
            chosen += flags
        elif flags:
            excluded.append(functools.reduce(operator.or_, flags))
    flag = ops.as_array(False)
    for parts, is_negated in ((chosen, False), (excluded, True)):
        if parts:
            column = joining.column_of(parts, np.dtype(bool))
            flag = flag | (~column if is_negated else column).any()
    why = f"an array's dtype would be another if none of its items were of {dtype}"
    return expect(flag, why, _REMEDY)


def expect(flag: Value, why: str, remedy: str) -> bool:
    """Whether ``flag`` holds, as it usually does. If no guard can tell, it must hold."""
    scope = current_scope()
    evaluator = scope.session.evaluator
    if settled(flag) is None and not evaluator.has(flag.atom):
        raise_if(~flag, UnsupportedError, explain(why, remedy))
        return True
    if evaluator.is_slow(flag.atom) and scope.guards and not scope.eager:
        # To find out now would take the interpreter. A call that fails is captured again.
        raise_if(~flag, GuardFailed, user_line())
        scope.session.guarded = True
        return True
    return bool(specialise(flag, why))
