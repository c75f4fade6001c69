"""An immutable array in the program being built."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir import ArrayType, Atom, Literal, Shape


class Value:
    """A ``weak`` value stands for a Python scalar, which yields to an array's dtype."""

    __slots__ = ("atom", "weak")

    def __init__(self, atom: Atom, weak: bool = False) -> None:
        self.atom = atom
        self.weak = weak

    @property
    def type(self) -> ArrayType:
        return self.atom.type

    @property
    def shape(self) -> Shape:
        return self.atom.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.atom.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.atom.type.shape)


def filled(shape: Shape, value: Any, dtype: Any) -> Value:
    return Value(Literal(np.array(value, dtype), shape))
