"""``items[key]`` of a list or a dict, for a traced key that has no single concrete value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.arrays.integers import integer, is_integer, position_in
from numlift.capture.context.guards import prefers_guard, raise_if
from numlift.capture.control.branches import fork
from numlift.capture.python.sequences import as_python
from numlift.capture.python.truth import truth
from numlift.capture.tracer import NumberTracer
from numlift.capture.unions.joining import UnionTracer, gathered, is_huge, is_number

_MOST_CHOICES = 64


def is_choice(container: Any, key: Any) -> bool:
    """A loop's own index is better unrolled, and numbers of one class are gathered."""
    if type(container) not in (dict, list, tuple) or not isinstance(key, NumberTracer):
        return False
    if not container or key.known() is not None:
        return False
    is_listed = type(container) is not dict
    if is_listed and UnionTracer in map(type, container) and all(map(is_number, container)):
        return True
    parts = (*key.casts.values(), *key.flags) if type(key) is UnionTracer else (key,)
    if key.dim is not None or all(prefers_guard(part.read()) for part in parts):
        return False
    if not is_listed:
        return len(container) <= _MOST_CHOICES and all(map(is_number, container))
    cls, *others = {item.__class__ for item in container}
    if not isinstance(key, int | np.integer):
        return False
    if all(map(is_number, container)):
        is_plain = not others and issubclass(cls, Number) and not any(map(is_huge, container))
        return not (is_plain and is_integer(key))
    return len(container) <= _MOST_CHOICES


def choose(container: Any, key: Any) -> Any:
    """A gather of numbers, or else a branch for each item."""
    if type(container) is not dict and all(map(is_number, container)):
        return gathered(container, position_in(container, key))
    if type(container) is dict:
        items, tests = list(container.values()), [key == label for label in container]
        error: tuple[type[Exception], str] = (
            KeyError,
            f"a traced key is not among {list(container)}",
        )
    else:
        items, count, key = list(container), len(container), as_python(integer(key))
        tests = [(key == position) | (key == position - count) for position in range(count)]
        error = IndexError, f"{type(container).__name__} index out of range"
    found = functools.reduce(operator.or_, (ops.as_array(truth(test)) for test in tests))
    raise_if(~found, *error)
    chosen = items[0]
    for test, item in zip(tests[1:], items[1:], strict=True):
        (chosen,) = fork(truth(test), _giving(item), _giving(chosen), [_giving(items)])
    return chosen


def _giving(item: Any) -> Callable[[], tuple[Any]]:
    return lambda: (item,)
