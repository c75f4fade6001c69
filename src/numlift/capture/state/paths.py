"""Access paths, such as ``args[0].weights``, that find an object at each call, and guards."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from dataclasses import field
from typing import Any

from numlift._records import NamedTuple, dataclass
from numlift.capture.trees import exact
from numlift.ir import SourceLine


class PathStep(enum.Enum):
    """Each value is the Python that takes the step from ``{0}`` with the operand ``{1}``."""

    ARGS = "args"
    KWARGS = "kwargs"
    HELD = "{1}"
    ATTRIBUTE = "{0}.{1}"
    ITEM = "{0}[{1}]"
    CONTAINS = "{1} in {0}"
    APPLY = "{1}({0})"
    CALL = "{0}()"
    ASK = "{1}({0}, args, kwargs)"


class Same:
    """Compares by identity, whatever the object's own ``==`` does."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


@dataclass(frozen=True)
class MethodQuery:
    """A method call on a path, which a later capture recognises as the same one."""

    method: str
    args: tuple[Any, ...] = field(compare=False)
    kwargs: dict[str, Any] = field(compare=False)
    key: Any

    @staticmethod
    def of(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MethodQuery:
        return MethodQuery(method, args, kwargs, exact((args, tuple(kwargs.items()))))

    def __call__(self, owner: Any) -> Any:
        return getattr(owner, self.method)(*self.args, **self.kwargs)


class Path(NamedTuple):
    """A chain of steps from the arguments or a held object. It keeps only that root alive."""

    step: PathStep
    parent: Path | None = None
    operand: Any = None

    @property
    def is_held(self) -> bool:
        return self.step is PathStep.HELD

    def is_within(self, paths: Collection[Path]) -> bool:
        return self in paths or (self.parent is not None and self.parent.is_within(paths))

    def attribute(self, name: str) -> Path:
        return Path(PathStep.ATTRIBUTE, self, name)

    def item(self, key: Any) -> Path:
        return Path(PathStep.ITEM, self, key)

    def contains(self, key: Any) -> Path:
        return Path(PathStep.CONTAINS, self, key)

    def apply(self, function: Callable[[Any], Any]) -> Path:
        return Path(PathStep.APPLY, self, function)

    def ask(self, function: Callable[[Any, Any, Any], Any]) -> Path:
        """Like ``apply``, for a function that also needs the call's arguments."""
        return Path(PathStep.ASK, self, function)

    def call(self) -> Path:
        return Path(PathStep.CALL, self)


ARGS, KWARGS = Path(PathStep.ARGS), Path(PathStep.KWARGS)


def held(value: Any) -> Path:
    return Path(PathStep.HELD, None, Same(value))


class Test(enum.Enum):
    """Each value is the Python that is true if ``{0}`` fails the test against ``{1}``."""

    IS = "{0} is not {1}"
    IS_NOT = "{0} is {1}"
    EQUALS = "{0} != {1}"
    DIFFERS = "{0} == {1}"
    AT_LEAST = "{0} < {1}"
    EXACTLY = "{0} is not {1} and exact({0}) != exact({1})"
    EMPTY = "{0}"
    SAME_ERRSTATE = "({0} is not {1}.errstate or warnings.filters != {1}.filters) and {1}.differ()"


class Guard(NamedTuple):
    """Holds if the object at ``path`` passes ``test`` against the one at ``expected``."""

    path: Path
    test: Test
    expected: Path
    source: SourceLine | None = None  # The line that read it.
