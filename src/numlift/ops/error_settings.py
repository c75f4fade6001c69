"""What NumPy and SciPy are set to do about floating-point errors.

Three settings decide that: ``np.errstate``, ``scipy.special.errstate``, and the warning filters,
which may turn a ``RuntimeWarning`` into an exception. Warnings that would only be shown are left
out, since compiled code does not issue them.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ops.libraries import reporting_special, special_errors

_REPORTING = ("call", "log", "print")


class _ContextWarnings:
    """Stands for the module ``warnings`` where each context has its own filters."""

    @property
    def filters(self) -> Any:
        return vars(warnings)["_get_filters"]()


WARNINGS: Any = _ContextWarnings() if getattr(sys.flags, "context_aware_warnings", 0) else warnings
"""Its attribute ``filters`` is the list that is in force."""


class ErrorSettings(NamedTuple):
    """A snapshot of the three settings. Under equal snapshots, the same operations raise."""

    modes: dict[str, Any]
    """NumPy's mode for each kind of error that it does not ignore."""
    filters: tuple[Any, ...]
    """The filters that can match a numerical warning, if one of them makes it an error."""
    special: dict[str, str]
    """Like ``modes``, for ``scipy.special``."""
    handler: Any
    """What the modes "call" and "log" report to."""

    @staticmethod
    def current() -> ErrorSettings:
        filters = _error_filters()
        silent = ("ignore",) if filters else ("ignore", "warn")
        modes = {kind: mode for kind, mode in np.geterr().items() if mode not in silent}
        handler = np.geterrcall() if {"call", "log"} & {*modes.values()} else None
        return ErrorSettings(modes, filters, special_errors(), handler)

    @property
    def is_silent(self) -> bool:
        """Whether no operation can raise or report an error, as by default."""
        return not (self.modes or self.filters or self.special)

    @property
    def reports(self) -> bool:
        """Whether an error can have an effect other than an exception."""
        return "warn" in self.special.values() or any(m in _REPORTING for m in self.modes.values())

    def is_error(self, category: type[Warning], message: str, module: str, line: int) -> bool:
        """Whether the filters turn this warning, issued at this place, into an exception."""
        for action, text, kind, place, number in self.filters:
            is_here = _matches(place, module) and number in (0, line)
            if is_here and issubclass(category, kind) and _matches(text, message):
                return bool(action == "error")
        return False

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Put these settings in force.

        Filters are shared among threads, so they are left alone if they agree already.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore", call=self.handler, **self.modes))
            stack.enter_context(reporting_special(self.special))
            if _error_filters() != self.filters:
                stack.enter_context(warnings.catch_warnings(action="ignore"))
                WARNINGS.filters[:0] = self.filters
            yield


def _error_filters() -> tuple[Any, ...]:
    found, count = [], 0
    for entry in WARNINGS.filters:
        action, text, category, module, line = entry
        covers_all = issubclass(RuntimeWarning, category)
        if covers_all or _is_numerical(category):
            found.append(entry)
            count = len(found) if action == "error" else count
        if covers_all and text is None and module is None and not line:
            break
    return tuple(found[:count])


def _is_numerical(category: Any) -> bool:
    """Whether it is a warning about numbers from NumPy or SciPy, such as ``ComplexWarning``."""
    package = getattr(category, "__module__", "").partition(".")[0]
    return package in ("numpy", "scipy") and (
        issubclass(category, RuntimeWarning) or category.__name__ == "SpecialFunctionWarning"
    )


def _matches(pattern: Any, text: str) -> bool:
    return pattern is None or bool(pattern == text if type(pattern) is str else pattern.match(text))
