"""Functions of each element alone that are not primitives."""

from __future__ import annotations

import numpy as np

from numlift.ops.binding import Operand, implements
from numlift.ops.ufuncs import select
from numlift.ops.value import Value


@implements(np.where)
def where(condition: Value, x: Operand, y: Operand) -> Value:
    return select(condition, x, y)
