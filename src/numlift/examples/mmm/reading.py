"""Reading a CSV file that has one row for each geo and week, in any order."""

from __future__ import annotations

import contextlib
import csv
import datetime
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numlift.examples.mmm.model import LAGS, Market

_LEAST_WEEKS = 2 * LAGS
_ASK_FOR_MARK = "Give the mark before the decimals, as --decimal '.' or --decimal ','"
# With spaces for the marks between the parts. Read the wrong way round, dates are not weekly.
_DATE_FORMS = [
    "%Y %m %d",
    "%Y%m%d",
    "%G W%V",
    *(
        f"{order} {year}"
        for year in ("%Y", "%y")
        for order in ("%m %d", "%d %m", "%d %b", "%b %d", "%d %B", "%B %d")
    ),
]


class CsvLayout(NamedTuple):
    """How the file is written. Each field is an option of the command."""

    geo: str = "geo"
    week: str = "week"
    outcome: str = "outcome"
    spend: Sequence[str] = ()
    delimiter: str = ","
    decimal: str | None = None
    encoding: str = "utf-8-sig"


class _Column(NamedTuple):
    name: str
    cells: dict[int, str]  # By line.

    def fault(self, line: int, advice: str) -> ValueError:
        return ValueError(f"line {line}: {self.name} is {self.cells[line]!r}, but {advice}")


def read_market(path: Path, layout: CsvLayout) -> Market:
    """A bad file raises ValueError, which names the line and the remedy."""
    rows = _read_rows(path, layout)
    try:
        return _market(*_columns(rows, layout), layout)
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from None


def _read_rows(path: Path, layout: CsvLayout) -> dict[int, list[str]]:
    """By line, those that are not empty."""
    delimiter = "\t" if layout.delimiter in ("tab", r"\t") else layout.delimiter
    if len(delimiter) != 1:
        raise ValueError(f"--delimiter must be one character, or tab, but is {delimiter!r}.")
    try:
        with path.open(encoding=layout.encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            rows = [(reader.line_num, list(map(_tidied, row))) for row in reader]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"cannot read {path} as text: {error}. "
            "Save it as CSV in UTF-8, or give its --encoding, such as cp1252 or utf-16."
        ) from error
    except csv.Error as error:
        raise ValueError(
            f"cannot read {path}, line {reader.line_num}: {error}. "
            "Check its quotes, and give its --delimiter if that is not a comma."
        ) from error
    return {line: row for line, row in rows if any(row)}


def _tidied(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _key(name: str) -> str:
    return _tidied(name).casefold()


def _find_header(rows: dict[int, list[str]], layout: CsvLayout) -> tuple[int, list[int]]:
    """Its line, and the places in it of the geo, the week, the outcome and each spend."""
    if not rows:
        raise ValueError("the file is empty")
    named = [layout.geo, layout.week, layout.outcome, *layout.spend]
    wanted = list(map(_key, named))
    if repeated := [name for name in named if wanted.count(_key(name)) > 1]:
        raise ValueError(f"the options name the column {repeated[0]!r} twice")
    # A title may stand above the header.
    top = max(rows, key=lambda line: len({*wanted} & {*map(_key, rows[line])}))
    header, keys = rows[top], list(map(_key, rows[top]))
    if len(header) == 1:
        raise ValueError(
            f"line {top}, {header[0]!r}, is only one column. "
            "Give the mark between the columns, as in --delimiter ';' or --delimiter tab"
        )
    if missing := [name for name in named if _key(name) not in keys]:
        raise ValueError(
            f"there is no column {missing[0]!r} among {', '.join(map(repr, header))}. "
            "Name the columns with --geo, --week, --outcome and --spend"
        )
    if not layout.spend:
        wanted += [key for key in keys if key and key not in wanted]
    if repeated := [name for name in header if keys.count(_key(name)) > 1 and _key(name) in wanted]:
        raise ValueError(f"more than one column is named {repeated[0]!r}")
    return top, list(map(keys.index, wanted))


def _columns(
    rows: dict[int, list[str]], layout: CsvLayout
) -> tuple[_Column, _Column, _Column, list[_Column]]:
    """Those of the geo, the week, the outcome and the spend."""
    top, places = _find_header(rows, layout)
    header = rows[top]
    records = {line: row for line, row in rows.items() if line > top}
    width = max(place + 1 for place, name in enumerate(header) if name)
    for line, row in records.items():
        if len(row) < width or any(row[width:]):
            raise ValueError(f"line {line} has {len(row)} values for {width} columns")
    geo, week, outcome, *spend = (
        _Column(header[place], {line: row[place] for line, row in records.items()})
        for place in places
    )
    if not layout.spend and records:  # A column of remarks is no channel.
        spend = [column for column in spend if re.search(r"\d", "".join(column.cells.values()))]
    if not spend:
        raise ValueError("there is no column of spend")
    return geo, week, outcome, sorted(spend, key=lambda column: _key(column.name))


def _market(
    geo: _Column, week: _Column, outcome: _Column, spend: list[_Column], layout: CsvLayout
) -> Market:
    for line, name in geo.cells.items():
        if not name:
            raise geo.fault(line, "every row must name its geo")
    lines: dict[tuple[str, Any], int] = {}
    for line, when in _weeks(week).items():
        if (first := lines.setdefault((geo.cells[line], when), line)) != line:
            what = f"geo {geo.cells[line]!r} in week {when}"
            raise ValueError(f"line {line} is a duplicate of line {first}: both are {what}")
    geos, weeks = sorted({name for name, _ in lines}), sorted({when for _, when in lines})
    _check_consecutive(weeks)
    name, count = Counter(geo.cells.values()).most_common()[-1]  # A misspelt one is the rarest.
    if lacking := [when for when in weeks if (name, when) not in lines]:
        raise ValueError(
            f"there is a gap: geo {name!r} has no row for week {lacking[0]}, "
            f"and has rows for only {count} of the {len(weeks)} weeks"
        )

    def table(column: _Column, least: float) -> Any:
        numbers = {line: _number(column, line, layout, least) for line in column.cells}
        return np.array([[numbers[lines[name, when]] for when in weeks] for name in geos])

    outcomes, spends = table(outcome, -math.inf), np.stack([table(each, 0) for each in spend])
    for name, series in zip(geos, outcomes, strict=True):
        if series.mean() <= 0 or np.ptp(series) == 0:
            problem = f"{outcome.name} must vary, about a mean above zero"
            raise ValueError(f"{problem}, but does not in geo {name!r}")
    if not spends.any():
        raise ValueError("all spend is zero")
    return Market(geos, np.array(weeks), [column.name for column in spend], outcomes, spends)


def _number(column: _Column, line: int, layout: CsvLayout, least: float) -> float:
    """Only a stated decimal mark tells what 1,234 is, or 1.234 in a file with semicolons."""
    decimal = layout.decimal
    text = "".join(c for c in column.cells[line] if unicodedata.category(c) != "Sc").strip()
    point, grouping = (",", "[. ']") if decimal == "," else (".", "[, ']" if decimal else "[ ']")
    whole = rf"\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+"
    number = math.nan
    if re.fullmatch(rf"[-+]?({whole})([{point}]\d*)?([eE][-+]?\d+)?", text):
        with contextlib.suppress(ValueError):
            number = float(re.sub(grouping, "", text).replace(point, "."))
    if not decimal and layout.delimiter == ";" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        raise column.fault(line, f"its point may group thousands. {_ASK_FOR_MARK}")
    if not math.isfinite(number):
        advice = "must be a number"
        if re.search(r"^[-+]?\d+[.,]\d", text):
            advice += f". {_ASK_FOR_MARK}"
        raise column.fault(line, advice if text else f"{advice}: write 0 for none")
    if number < least:
        raise column.fault(line, "spend cannot be negative")
    return number


def _weeks(column: _Column) -> dict[int, Any]:
    """By line, as numbers or as dates, in the one form that the whole column has."""
    texts = set(column.cells.values())
    readings = [{text: _week(text, form) for text in texts} for form in (None, *_DATE_FORMS)]
    best = max(readings, key=lambda reading: sum(when is not None for when in reading.values()))
    for line, text in column.cells.items():
        if best[text] is None:
            raise column.fault(
                line, "weeks must be all whole numbers, or all dates like 2025-01-06"
            )
    return {line: best[text] for line, text in column.cells.items()}


def _week(text: str, form: str | None) -> int | datetime.date | None:
    if form is None:
        return int(float(text)) if re.fullmatch(r"-?\d{1,7}(\.0*)?", text) else None
    day = re.sub(r"[-/., ]+", " ", re.sub(r"[ T]\d+:\d\d.*", "", text)).strip()
    try:  # An ISO week is a date only with a day of the week.
        return datetime.datetime.strptime(f"{day}|1", f"{form}|%u").date()
    except ValueError:
        return None


def _check_consecutive(weeks: list[Any]) -> None:
    if len(weeks) < _LEAST_WEEKS:
        raise ValueError(
            f"the model needs {_LEAST_WEEKS} weeks or more, and there are {len(weeks)}"
        )
    is_dated = isinstance(weeks[0], datetime.date)
    steps = np.diff([when.toordinal() for when in weeks] if is_dated else weeks)
    usual = 7 if is_dated or not any(steps % 7) else 1  # A spreadsheet may show days as numbers.
    for (before, after), step in zip(itertools.pairwise(weeks), steps, strict=True):
        if step % usual:
            raise ValueError(f"the weeks {before} and {after} do not start on the same weekday")
        if step != usual:
            raise ValueError(
                f"there is a gap between the weeks {before} and {after}. "
                "Each week needs its rows, by consecutive numbers or by dates"
            )
