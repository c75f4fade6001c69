"""What every engine offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol


class Executable(Protocol):
    """A program that is ready to run.

    Its leaves are arrays, NumPy scalars or Python scalars of the inputs' types, and are only read.
    Its results share memory with nothing; one of shape ``()`` is a NumPy scalar.
    """

    def __call__(self, *leaves: Any) -> Sequence[Any]: ...

    def entry_for(self, *leaves: Any) -> Callable[..., tuple[Any, ...] | int | None] | None:
        """The quickest way to call again with leaves like these, if there is a special one.

        The entry checks each leaf's class, dtype, shape and strides itself. Unless it returns a
        tuple it has had no effect, and the caller must call the executable instead.
        """
        ...
