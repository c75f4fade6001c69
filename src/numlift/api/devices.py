"""Keeping data on a device between calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.engines.frameworks.residence import frozen
from numlift.ir import building


def keep_on_device(data: Any) -> Any:
    """A read-only copy of the arrays in ``data``, which cross to a device only once.

    They are NumPy arrays, nested as ``data`` is, and serve on every engine. The first compiled
    function to take one copies it to its device, where it stays for as long as the array lives.
    """

    def kept(leaf: Any) -> Any:
        array = trees.as_array(leaf)
        return frozen(array) if isinstance(array, np.ndarray) else array

    return data if building() is not None else trees.map_leaves(kept, data)
