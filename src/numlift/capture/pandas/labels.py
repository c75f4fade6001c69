"""One value of a column of text, categories or dates, at a traced position, as under ``vmap``.

Python works on each distinct value of the column during capture, and the program picks the result
by the value's code.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.context.guards import raise_if
from numlift.capture.control import choices
from numlift.capture.pandas import categories, columns
from numlift.capture.pandas.columns import traced_np
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.sources import Selection
from numlift.capture.plain import to_value
from numlift.capture.signals import pass_on_interrupt
from numlift.errors import NumliftError

_MOST_VALUES = 100_000
_MOST_BRANCHES = 64


@dataclass(frozen=True, eq=False)
class Label:
    """The last selector of ``column`` is one position."""

    column: Selection


def value_at(column: Selection, position: Any) -> Any:
    """A ``Label``, or a number if the column's categories are numbers."""
    label, dtype = Label(column.select(position)), columns.dtype_of(column)
    is_categorical = columns.is_categorical(column)
    if (dtype.categories.dtype if is_categorical else dtype).kind not in "biufc":
        if dtype == np.dtype(object) and column.source.part(_holds_none).fixed():
            raise Unimplemented("of a column that holds None")
        return label
    if not is_categorical:
        raise Unimplemented(f"of a column of {dtype}")
    codes, numbers = categories.coded(label.column)[0], np.asarray(dtype.categories)
    return categories.looked_up(numbers, codes)[()]


def _holds_none(array: Any) -> bool:
    return any(item is None for item in array[pandas().isna(array)])


def class_of(label: Label) -> type:
    return type(categories.coded(label.column)[1][0])


def for_each_value(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``, where some of them are labels."""
    code: Any = 0
    choices_of = []
    for operand in operands:
        if not isinstance(operand, Label):
            choices_of.append([operand])
            continue
        codes, distinct = categories.coded(operand.column)
        choices_of.append([distinct[-1], *distinct[:-1]])  # The code -1 comes first.
        code = code * len(distinct) + codes.astype(np.int64) + 1
    if np.prod([len(values) for values in choices_of]) > _MOST_VALUES:
        raise Unimplemented("of a column with so many distinct values")
    results: dict[int, Any] = {}
    errors = []
    for number, values in enumerate(itertools.product(*choices_of)):
        try:
            results[number] = function(*values)
        except (NumliftError, Unimplemented):
            raise
        except Exception as error:
            pass_on_interrupt(error)
            errors.append(error)
            raise_if(to_value(code == number), type(error), *error.args)
    if not results:
        raise errors[-1]
    return _picked(results, code, len(results) + len(errors))


def _picked(results: dict[int, Any], code: Any, count: int) -> Any:
    items = [results.get(number, next(iter(results.values()))) for number in range(count)]
    if all(isinstance(item, int | float | np.number | np.bool_) for item in items):
        is_python = not any(isinstance(item, np.generic) for item in items)
        dtype = np.result_type(*(cls(1) for cls in {item.__class__ for item in items}))
        picked = categories.gather(traced_np.array(items, dtype), code)
        return picked.item() if is_python else picked
    if all(type(item) is str for item in items):
        return Label(Selection.of(np.array(items, object)).select(code))
    if count > _MOST_BRANCHES:
        raise Unimplemented("with so many results that are not numbers")
    return choices.choose(dict(enumerate(items)), code.item())


trees.register_container(Label, lambda x: ((x.column,), None), lambda _, parts: Label(*parts))
