"""``utilities[choice]``: an item of a list or a dict, under a key that differs by lane or pass."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

from numlift import ops
from numlift.capture.context.guards import prefers_guard, raise_if
from numlift.capture.control.branches import fork
from numlift.capture.plain import to_value
from numlift.capture.python.integers import is_integer
from numlift.capture.python.truth import truth
from numlift.capture.tracer import NumberTracer

_MOST_CHOICES = 64


def is_choice(container: Any, key: Any) -> bool:
    """A loop's own index is better unrolled, and numbers of one class are gathered."""
    if type(container) not in (dict, list, tuple) or not isinstance(key, NumberTracer):
        return False
    if key.dim is not None or not 0 < len(container) <= _MOST_CHOICES or prefers_guard(key.read()):
        return False
    if type(container) is dict:
        return all(type(label) in (bool, int, float) for label in container)
    cls, *others = {item.__class__ for item in container}
    return is_integer(key) and (bool(others) or not issubclass(cls, Number))


def choose(container: Any, key: Any) -> Any:
    """A branch for each item."""
    if type(container) is dict:
        items, tests = list(container.values()), [key == label for label in container]
        error: tuple[type[Exception], str] = (
            KeyError,
            f"a traced key is not among {list(container)}",
        )
    else:
        items, count = list(container), len(container)
        tests = [(key == position) | (key == position - count) for position in range(count)]
        error = IndexError, f"{type(container).__name__} index out of range"
    raise_if(~ops.as_array(to_value(functools.reduce(operator.or_, tests))), *error)
    chosen = items[0]
    for test, item in zip(tests[1:], items[1:], strict=True):
        (chosen,) = fork(truth(test), _giving(item), _giving(chosen), [_giving(items)])
    return chosen


def _giving(item: Any) -> Callable[[], tuple[Any]]:
    return lambda: (item,)
