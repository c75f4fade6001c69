"""``Profiler``: counts and times of the compilations and calls of row-wise models."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any

_MOST_SIGNATURES = 64


@dataclasses.dataclass
class _Statistics:
    builds: int = 0
    cache_hits: int = 0
    compilations: int = 0
    compile_time: float = 0.0
    calls: int = 0
    total_time: float = 0.0
    first_time: float | None = None
    last_time: float | None = None
    signatures: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


class Profiler:
    """Counts and times, by name, for the models that ``rowwise(f, profiler=...)`` returns."""

    def __init__(self) -> None:
        self._records: dict[str, _Statistics] = {}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """A record for each name, as plain data, with times in seconds.

        ``builds`` and ``cache_hits`` count the times that ``rowwise`` was given a new function and
        one it knew. ``compilations`` and ``compile_time`` cover the programs compiled since.
        ``calls`` took ``first_time``, ``last_time``, ``mean_time`` and ``total_time``, compiling
        included. ``signatures`` counts them by argument types, and ``notes`` holds remarks.
        """
        with _lock:
            records = {name: dataclasses.asdict(record) for name, record in self._records.items()}
        for record in records.values():
            record["mean_time"] = (
                record["total_time"] / record["calls"] if record["calls"] else None
            )
        return records

    def summary(self) -> str:
        """A table of ``to_dict``, for printing."""
        records = self.to_dict()
        width = max(map(len, ["name", *records]))
        counts = {"builds": "builds", "cache_hits": "hits", "calls": "calls"}
        times = {f"{each}_time": f"{each} ms" for each in ("compile", "first", "last", "mean")}
        lines = [f"{'name':{width}}" + "".join(f"{h:>12}" for h in (counts | times).values())]
        for name, record in records.items():
            cells = [str(record[key]) for key in counts]
            cells += ["-" if record[key] is None else f"{1e3 * record[key]:.3f}" for key in times]
            lines.append(f"{name:{width}}" + "".join(f"{cell:>12}" for cell in cells))
            lines += [f"  {count} x {text}" for text, count in record["signatures"].items()]
            lines += [f"  note: {note}" for note in record["notes"]]
        return "\n".join(lines)

    def note(self, name: str, text: str) -> None:
        """Add a remark to a name's record, unless it is already there."""
        with _lock:
            if text not in (notes := self._record(name).notes):
                notes.append(text)

    def _record(self, name: str) -> _Statistics:
        return self._records.setdefault(name, _Statistics())

    def _count_request(self, name: str, was_cached: bool) -> None:
        with _lock:
            record = self._record(name)
            record.cache_hits += was_cached
            record.builds += not was_cached

    def _count_call(
        self, name: str, signature: str, seconds: float, compilations: int, compile_time: float
    ) -> None:
        with _lock:
            record = self._record(name)
            record.calls += 1
            record.total_time += seconds
            record.first_time = seconds if record.first_time is None else record.first_time
            record.last_time = seconds
            record.compilations += compilations
            record.compile_time += compile_time
            if signature not in record.signatures and len(record.signatures) >= _MOST_SIGNATURES:
                signature = "others"
            record.signatures[signature] = record.signatures.get(signature, 0) + 1


_lock = threading.Lock()  # Shared, so that a profiler pickles.
