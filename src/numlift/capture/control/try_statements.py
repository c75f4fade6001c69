"""A ``try`` statement whose body may fail for some batch elements or iterations only.

Each operation that can fail opens a conditional, on whose false side the rest of the body runs.
When the statement ends they are closed, latest first, with the handler on their true sides.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from numlift.capture.context.scope import Handler, active_scope, current_scope
from numlift.capture.control.conditionals import Conditional, Side
from numlift.capture.control.handlers import trying
from numlift.capture.control.jumps import NO_JUMP, Ending, Jump, Suite, unless_jumped
from numlift.capture.control.places import Snapshot
from numlift.capture.signals import Abort, pass_on_interrupt
from numlift.ir.value import Value


def run_try(
    body: Suite,
    handled: Callable[[], Any],
    handle: Callable[[BaseException], Ending],
    orelse: Suite | None,
    dead: Collection[str],
) -> Ending:
    """``handle`` runs the ``except`` clauses on an error, and raises it if none matches."""
    attempt = _TryStatement(handle, [body, handle, orelse or body], dead)
    handler = Handler(handled, active_scope(), attempt.split)

    def statement() -> Ending:
        try:
            with trying(handler):
                ending = body()
        except Abort:
            raise
        except BaseException as error:
            pass_on_interrupt(error)
            return handle(error)
        return ending if orelse is None else unless_jumped(ending, orelse, [orelse], dead)

    return attempt.close(statement)


class _TryStatement:
    def __init__(self, handle: Any, functions: list[Any], dead: Collection[str]) -> None:
        self.handle, self.functions, self.dead = handle, functions, dead
        self.splits: list[tuple[Conditional, Side, contextlib.ExitStack, BaseException]] = []

    def split(self, failed: Value, error: BaseException) -> None:
        if self._raises_another(failed, error):
            return
        conditional = self._conditional(failed)
        stack = contextlib.ExitStack()
        side = stack.enter_context(conditional.side(False))
        self.splits.append((conditional, side, stack, error))

    def _conditional(self, failed: Value) -> Conditional:
        return Conditional(failed, Snapshot("a `try`", self.functions, self.dead))

    def _raises_another(self, failed: Value, error: BaseException) -> bool:
        """If the only handler just raises, emit that as a check, which leaves nothing to join."""
        handlers = current_scope().session.handlers
        if len(handlers) != 1:
            return False
        conditional, own = self._conditional(failed), handlers.pop()
        try:
            with conditional.side(True) as side:
                self.handle(error)
            if side.error is not None:
                conditional.raise_where(True)
        finally:
            handlers.append(own)
        return side.error is not None

    def close(self, statement: Suite) -> Ending:
        ending: Ending = None
        failure: BaseException | None = None
        try:
            ending = statement()
        except BaseException as error:
            failure = error
        while self.splits:
            try:
                ending, failure = self._join(ending, failure), None
            except BaseException as error:
                failure = error
        if failure is not None:
            raise failure
        return ending

    def _join(self, ending: Ending, failure: BaseException | None) -> Ending:
        conditional, rest, stack, error = self.splits.pop()
        endings = [ending or NO_JUMP]
        with stack:
            if failure is not None:
                raise failure
            rest.finish((endings[0].code, endings[0].result))
        if rest.error is not None:
            conditional.raise_where(False)
            return self.handle(error)  # type: ignore[no-any-return]
        with conditional.side(True) as side:
            endings.append(self.handle(error) or NO_JUMP)
            side.finish((endings[1].code, endings[1].result))
        if side.error is not None:
            conditional.raise_where(True)
        code, result = conditional.merge()
        return Jump.of(code, frozenset().union(*(each.possible for each in endings)), result)
