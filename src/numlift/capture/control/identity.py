"""Refusing changes to containers that a branch or a loop has rebuilt from their items.

Python would have handed on the same object. The copy serves as long as neither is changed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numlift.capture.context.scope import current_scope
from numlift.capture.control.places import Snapshot
from numlift.capture.signals import Abort
from numlift.errors import UnsupportedError
from numlift.ops.refusals import explain


def may_have_other_names(contents: Sequence[Any], is_older: Callable[[Any], bool]) -> bool:
    """Whether a container in what one path ends with can be reached in some other way."""
    reach, frozen = Snapshot.of(tuple(contents)), current_scope().session.frozen
    return any(is_older(x) or reach.is_shared(x) or id(x) in frozen for x in reach.containers())


def forbid_changes(contents: Sequence[Any]) -> None:
    """Refuse, when the current scope ends, if a container in ``contents`` has been changed."""
    scope, reach = current_scope(), Snapshot.of(tuple(contents))
    scope.session.frozen.update((id(container), container) for container in reach.containers())
    message = explain(
        "a list, dict or object is changed, though which one it is depends on a traced value",
        "Change a copy of it, or use a tuple",
    )

    def check() -> None:
        try:
            is_changed = bool(reach.changes())
        except Abort:
            is_changed = True
        if is_changed:
            raise Abort(UnsupportedError(message))

    scope.final_checks.append(check)
