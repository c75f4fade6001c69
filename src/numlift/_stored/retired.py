"""Definitions that only old pickles use: those by which their programs print traced values."""

from __future__ import annotations

from typing import Any, NamedTuple


class Text(NamedTuple):
    """A string that holds traced values: plain pieces, and pairs of a value and its format."""

    pieces: list[Any]

    def __str__(self) -> str:
        return "".join(x if type(x) is str else x[1](x[0]) for x in self.pieces)


def call_with_text(function: Any, /, *args: Any, **kwargs: Any) -> None:
    function(*(str(arg) if type(arg) is Text else arg for arg in args), **kwargs)
