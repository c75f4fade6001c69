"""A data frame's columns, as a container that ``vmap`` can take one row of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from numlift.capture import trees
from numlift.ops.refusals import misuse
from numlift.transforms.on_demand import OnDemand, flatten_to_arrays


class Row(Mapping[Any, Any]):
    """Read by column name, as ``row["time"]`` or ``row.time``."""

    def __init__(self, columns: dict[Any, Any]) -> None:
        self._columns = columns

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return np.stack([self[each] for each in name])
        if name not in self._columns:
            raise KeyError(f"the data frame has no column {name!r}; it has {list(self._columns)}")
        if isinstance(value := self._columns[name], str):
            raise TypeError(
                f"the column {name!r} holds {value}, which is not a NumPy number type.\n"
                "  Convert it first, for example with .astype(float) or .cat.codes."
            )
        return value

    def __setitem__(self, name: Any, value: Any) -> None:
        self._columns[name] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


trees.register_container(
    Row,
    lambda row: (row._columns.values(), tuple(row._columns)),
    lambda names, columns: Row(dict(zip(names, columns, strict=True))),
)


def by_column(data: Any) -> Any:
    """``data``, unless it is a table. A column of text fails only if it is read."""
    if isinstance(data, np.ndarray) and data.dtype.names and not trees.is_leaf(data):
        return Row({name: _numbers(data[name]) for name in data.dtype.names})
    if not trees.is_pandas(data, "DataFrame"):
        return data
    if not data.columns.is_unique:
        raise ValueError(
            f"the column {data.columns[data.columns.duplicated()][0]!r} is there twice"
        )
    return Row({name: _numbers(column) for name, column in data.items()})


def check_rows(**parts: Any) -> None:
    """Every array must have the rows on its first axis. ``vmap`` compares run-time sizes."""
    remedy = "Put the rows on the first axis, and pass what all rows share after the draws"
    first: tuple[str, int] | None = None
    for name, part in parts.items():
        leaves, structure = flatten_to_arrays(part)
        for leaf, path in zip(leaves, structure.paths(), strict=True):
            if isinstance(leaf, OnDemand):
                continue
            if not (shape := np.shape(leaf)):
                raise misuse(AxisError, f"rowwise: {name}{path} is a scalar, with no rows", remedy)
            if type(rows := shape[0]) is not int:
                continue
            first = first or (name + path, rows)
            if rows != first[1]:
                problem = f"rowwise: {first[0]} has {first[1]} rows, but {name}{path} has {rows}"
                raise misuse(ValueError, problem, remedy)


def _numbers(column: Any) -> Any:
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc"
    return np.asarray(column) if is_numeric else str(column.dtype)
