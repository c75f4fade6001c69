"""``Executable``, which every engine implements, and the ``Outline`` that it gives ``explain``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, Literal, Protocol

from numlift._records import NamedTuple, dataclass
from numlift.errors import UnsupportedError
from numlift.ir import Program, SourceLine

LONGEST_UNROLLED = 8
"""The native engine unrolls a fixed axis of up to so many elements."""


@dataclass
class Part:
    """A loop, or some other step, of what an engine does."""

    title: str
    traits: list[str] = field(default_factory=list)
    operations: Counter[str] = field(default_factory=Counter)
    sources: list[SourceLine] = field(default_factory=list)
    inside: list[Part] = field(default_factory=list)


class Finding(NamedTuple):
    text: str
    source: SourceLine | None


class Outline(NamedTuple):
    """What ``explain`` shows: an engine's steps, its scratch memory, and its code on request."""

    parts: list[Part]
    scratch: list[Finding]
    code: Callable[[Literal["plan", "llvm", "assembly"]], str]


def without_code(engine: str, parts: list[Part]) -> Outline:
    """The outline of an engine that generates no machine code itself."""

    def refuse(form: str) -> str:
        raise UnsupportedError(f"the {engine} engine has no {form} code; choose the native engine")

    return Outline(parts, [], refuse)


class Executable(Protocol):
    """A program that is ready to run.

    Its leaves are arrays, NumPy scalars or Python scalars of the inputs' types, and are only read.
    Its results share memory with nothing; one of shape ``()`` is a NumPy scalar.
    """

    program: Program

    def __call__(self, *leaves: Any) -> Sequence[Any]: ...

    def outline(self, *leaves: Any) -> Outline:
        """How it would run with these leaves, for a person to read."""
        ...

    def entry_for(self, *leaves: Any) -> Callable[..., tuple[Any, ...] | int | None] | None:
        """The quickest way to call again with leaves like these, if there is a special one.

        The entry checks each leaf's class, dtype, shape and strides itself. Unless it returns a
        tuple it has had no effect, and the caller must call the executable instead.
        """
        ...
