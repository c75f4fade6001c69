"""Generator expressions as loops, so that ``sum(a[k] for k in range(i))`` can be rolled."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any

from numlift._records import NamedTuple
from numlift.capture.control.jumps import Ending, fork_blocks
from numlift.capture.control.loops import run_for
from numlift.capture.python.sequences import steps_of
from numlift.capture.python.truth import truth
from numlift.capture.signals import refusal


class _Clauses(NamedTuple):
    """``clauses(items)`` gives, for each item, its test and a function for its element."""

    iterable: Any
    clauses: Callable[[Any], Iterator[tuple[Any, Callable[[], Any]]]]
    is_nested: bool  # Each element is a generator for the next ``for``.
    searched: list[bool]  # Not empty once a loop over it may have stopped early.


_parts: weakref.WeakKeyDictionary[Any, _Clauses] = weakref.WeakKeyDictionary()


def generate(iterable: Any, clauses: Any, is_nested: bool) -> Generator[Any, None, None]:
    def run(items: Iterator[Any]) -> Generator[Any, None, None]:
        if searched:
            raise refusal(
                "a generator expression is used again after `any` or `all` has searched it",
                "Make a list of its items first",
            )
        for is_wanted, element in clauses(items):
            if is_wanted:
                yield from element() if is_nested else [element()]

    searched: list[bool] = []
    iterable = iterable if steps_of(iterable) else iter(iterable)
    generator = run(iterable)
    _parts[generator] = _Clauses(iterable, clauses, is_nested, searched)
    return generator


def listed(generator: Generator[Any, None, None]) -> list[Any]:
    """A list comprehension."""
    items: list[Any] = []
    for_each(generator, lambda item: items.append(item))
    return items


def is_generated(iterable: Any) -> bool:
    """Whether it is a generator expression that has not started."""
    if not inspect.isgenerator(iterable) or iterable not in _parts:
        return False
    return inspect.getgeneratorstate(iterable) == inspect.GEN_CREATED


def for_each(generator: Generator[Any, None, None], body: Callable[[Any], Ending]) -> Ending:
    """Run ``body`` on each item, as a loop that can be rolled."""
    iterable, clauses, is_nested, searched = _parts[generator]

    def one(item: Any) -> Ending:
        ((is_wanted, element),) = clauses([item])

        def wanted() -> Ending:
            return for_each(element(), body) if is_nested else body(element())

        return fork_blocks(truth(is_wanted), wanted, lambda: None, [wanted], ())

    ending = run_for(iterable, one)
    del _parts[generator]
    if ending is None:
        generator.close()
    else:
        searched.append(True)
    return ending
