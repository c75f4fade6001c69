"""What a function's earlier captures have shown, and its later captures therefore assume."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import field
from typing import Any

from numlift._records import NamedTuple, dataclass
from numlift.capture import trees
from numlift.capture.state.paths import Path
from numlift.ir import SourceLine

_MOST_WATCHED_PATHS = 10_000
_MOST_CONFLICTS = 64


class Conflict(NamedTuple):
    """Calls for which ``check(args, kwargs)`` is not None need plain Python, for this reason."""

    check: Callable[..., Any]
    why: str
    source: SourceLine | None


@dataclass
class Assumptions:
    """One record for each function. Its sets only grow, through ``add``."""

    # The arrays in external state that the function writes to, which must be inputs.
    written: set[Path] = field(default_factory=set)
    # The numbers in external state that may end up in a string, which must be constants.
    formatted: set[Path] = field(default_factory=set)
    # The sites of calls such as ``uuid4()`` whose results are used, which must be repeated.
    repeated: set[Any] = field(default_factory=set)
    # The inputs' axes whose sizes Python has needed, which must not be dynamic.
    static_axes: set[tuple[Path, int]] = field(default_factory=set)
    # The loops whose tapes have passed the memory budget, which must be checkpointed.
    long_loops: set[SourceLine | None] = field(default_factory=set)
    # A fallback's call site, with what a real call did that its probe runs had not.
    corrections: set[tuple[Any, Any]] = field(default_factory=set)
    conflicts: deque[Conflict] = field(default_factory=lambda: deque(maxlen=_MOST_CONFLICTS))
    # Whether large or changing values in external state become inputs, to save compiling.
    may_trace: bool = True
    changes_before_tracing: int = 2
    # Recognises another framework's arrays, which are inputs wherever they are found.
    as_foreign: Callable[[Any], Any] | None = None
    # For each path, the hash of its latest value, and how often that has changed.
    _changes: dict[Path, tuple[int, int]] = field(default_factory=dict)

    def add(self, facts: Mapping[str, Collection[Any]]) -> bool:
        """Add items to the sets of these names, and say whether any was new."""
        is_new = False
        for name, items in facts.items():
            known: set[Any] = getattr(self, name)
            is_new |= not known.issuperset(items)
            known.update(items)
        return is_new

    def expect_changes(self, path: Path) -> None:
        """Pass in what is at ``path`` from the first call on, in place of compiling for it."""
        self._changes[path] = 0, self.changes_before_tracing

    def changes_of(self, path: Path, value: Any) -> int:
        """How often what is at ``path`` has changed, now that it is ``value``."""
        if len(self._changes) > _MOST_WATCHED_PATHS:
            self._changes.clear()
        digest = hash(trees.exact(value))
        last, count = self._changes.get(path, (digest, 0))
        self._changes[path] = digest, count + (last != digest)
        return self._changes[path][1]

    def keeps_changing(self, path: Path, value: Any) -> bool:
        return self.changes_of(path, value) >= self.changes_before_tracing
