"""``break``, ``continue`` and ``return`` as values, so that taking one can depend on the data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

from numlift._records import dataclass
from numlift.capture.control.branches import fork
from numlift.capture.control.join_types import UNUSED
from numlift.capture.python.arithmetic import python_number
from numlift.capture.python.truth import truth
from numlift.ir.value import Value
from numlift.ops.ufuncs import select

ONWARD, CONTINUE, BREAK, RETURN = range(4)


@dataclass(frozen=True, eq=False)
class Jump:
    """How a block ended: ``code`` is one of the ``possible`` ones, and may be traced."""

    code: Any
    possible: frozenset[int]
    result: Any = UNUSED

    @staticmethod
    def of(code: Any, possible: Iterable[int], result: Any = UNUSED) -> Jump | None:
        """None stands for going on to the next statement."""
        codes = frozenset([code] if type(code) is int else possible)
        if codes == {ONWARD}:
            return None
        code = code if len(codes) > 1 else min(codes)
        return Jump(code, codes, result if RETURN in codes else UNUSED)

    def taken(self) -> Jump | None:
        """This ending, on the paths that are known not to go on."""
        return Jump.of(self.code, self.possible - {ONWARD}, self.result)


Ending: TypeAlias = Jump | None
Suite: TypeAlias = Callable[[], Ending]

NO_JUMP = Jump(ONWARD, frozenset([ONWARD]))


def jump(code: int, result: Any = UNUSED) -> Jump:
    return Jump(code, frozenset([code]), result)


def goes_on(ending: Ending) -> bool | Value:
    if ending is None:
        return True
    return ONWARD in ending.possible and truth(ending.code == ONWARD)


def absorbed(ending: Ending, code: int) -> Ending:
    """The ending after a loop has acted on one kind of jump."""
    if ending is None or code not in ending.possible:
        return ending
    possible = ending.possible - {code} | {ONWARD}
    if possible == {ONWARD}:
        return None
    old = ending.code.read()
    return Jump.of(python_number(select(old == code, ONWARD, old)), possible, ending.result)


def fork_blocks(
    test: bool | Value,
    if_true: Suite,
    if_false: Suite,
    functions: Iterable[Any],
    dead: Collection[str],
) -> Ending:
    if not isinstance(test, Value):
        return if_true() if test else if_false()
    possible: dict[Suite, frozenset[int]] = {}

    def run(block: Suite) -> tuple[Any, Any]:
        ending = block() or NO_JUMP
        possible[block] = ending.possible
        return ending.code, ending.result

    code, result = fork(test, lambda: run(if_true), lambda: run(if_false), functions, dead)
    return Jump.of(code, frozenset().union(*possible.values()), result)


def unless_jumped(
    ending: Ending, rest: Suite, functions: Iterable[Any], dead: Collection[str]
) -> Ending:
    """Run ``rest`` on the paths where ``ending`` goes on."""
    if ending is None:
        return rest()
    return fork_blocks(goes_on(ending), rest, ending.taken, functions, dead)
