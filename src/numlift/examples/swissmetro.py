"""Reading the Swissmetro survey (Bierlaire, Axhausen and Abay, 2001), as Biogeme distributes it."""

from __future__ import annotations

import csv
import math
from pathlib import Path

import numpy as np

from numlift.examples.logit import Array, Trip

_MODES = ("TRAIN", "SM", "CAR")
_CODES = {
    "PURPOSE": range(10),
    "CHOICE": range(4),  # 0 is "unknown".
    "GA": range(2),
    "SP": range(2),
    **{f"{mode}_AV": range(2) for mode in _MODES},
}
COLUMNS = (*_CODES, *(f"{mode}_{attribute}" for mode in _MODES for attribute in ("TT", "CO")))
_COMMUTING, _BUSINESS = 1, 3


def read_trips(path: Path) -> Trip:
    """The commuter and business trips whose choice is known. A bad file raises ValueError."""
    lines, survey = _read_columns(path)

    def by_mode(attribute: str) -> Array:
        return np.column_stack([survey[f"{mode}_{attribute}"] for mode in _MODES])

    cost, available = by_mode("CO") / 100, by_mode("AV")
    cost[survey["GA"] != 0, :2] = 0.0  # Season-ticket holders travel free by rail.
    available[survey["SP"] == 0, ::2] = 0.0
    chosen = (survey["CHOICE"][:, None] == [1, 2, 3]).astype(float)

    kept = np.isin(survey["PURPOSE"], (_COMMUTING, _BUSINESS)) & (survey["CHOICE"] != 0)
    if not kept.any():
        raise ValueError(f"{path} has no trip with PURPOSE 1 or 3 and a CHOICE other than 0.")
    impossible = kept & (chosen > available).any(axis=1)
    if impossible.any():
        line = lines[impossible.argmax()]
        raise ValueError(f"{path}, line {line}: CHOICE is a mode that is not available.")
    return Trip(by_mode("TT")[kept] / 100, cost[kept], available[kept], chosen[kept])


def _read_columns(path: Path) -> tuple[list[int], dict[str, Array]]:
    """The line number of each record, and the columns that the model uses."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        delimiter = max("\t,;", key="".join(lines).lstrip().partition("\n")[0].count)
        numbered = enumerate(csv.reader(lines, delimiter=delimiter, strict=True), start=1)
        rows = {line: row for line, row in numbered if "".join(row).strip()}
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"cannot read {path} as a table in UTF-8 text: {error}.") from error
    if not rows:
        raise ValueError(f"{path} is empty.")

    header = [name.strip().upper() for name in rows.pop(min(rows))]
    if missing := [name for name in COLUMNS if name not in header]:
        raise ValueError(
            f"{path} has no column {', '.join(missing)}. "
            "Its first line must name the columns, with tabs, commas or semicolons between them."
        )
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise ValueError(f"{path} has more than one column {', '.join(repeated)}.")

    table = np.empty((len(rows), len(COLUMNS)))
    for record, (line, row) in zip(table, rows.items(), strict=True):
        place = f"{path}, line {line}"
        if len(row) != len(header):
            raise ValueError(f"{place}: there are {len(row)} values for {len(header)} columns.")
        record[:] = [_number(row[header.index(name)], name, place) for name in COLUMNS]
    return list(rows), dict(zip(COLUMNS, table.T, strict=True))


def _number(text: str, column: str, place: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if column in _CODES and number not in _CODES[column]:
        expected = f"a code from 0 to {_CODES[column][-1]}"
    elif not 0 <= number < math.inf:
        expected = "a number that is not negative, such as 52 or 52.5"
    else:
        return number
    raise ValueError(f"{place}: {column} is {text!r}, but must be {expected}.")
