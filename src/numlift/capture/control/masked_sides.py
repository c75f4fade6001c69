"""Branches of ``numpy.ma`` whose sides end with objects of different classes.

Where no guard can choose a side, as under ``vmap``, the two are made alike.
"""

from __future__ import annotations

import itertools
import sys

import numpy as np

from numlift.capture import trees
from numlift.capture.control.conditionals import Side
from numlift.capture.control.places import Place
from numlift.capture.tracer import ArrayTracer, from_value
from numlift.errors import UnsupportedError
from numlift.ir.value import filled
from numlift.ops.refusals import explain


def reconcile(first: Side, second: Side) -> None:
    """Spell ``nomask`` out beside a mask, and have a side raise if it alone gives ``masked``."""
    if "numpy.ma" not in sys.modules or first.error or second.error:
        return
    for side, other in itertools.permutations((first, second)):
        if _holds_masked_constant(side) and not _holds_masked_constant(other):
            why = "a single number turns out to be `np.ma.masked`, where no guard can tell so"
            side.error = UnsupportedError(explain(why, "Use keepdims=True, or `.filled`"))
        for place, mask in side.changes.items():
            is_mask = (
                isinstance(place, Place) and place.key == "_mask" and type(mask) is ArrayTracer
            )
            if (
                is_mask
                and other.changes.get(place, getattr(place, "initial", None)) is np.ma.nomask
            ):
                other.changes[place] = from_value(filled(mask.traced_type.shape, False, bool))


def _holds_masked_constant(side: Side) -> bool:
    contents = list(side.changes.values())
    return bool(trees.flatten(contents, trees.is_masked_constant, trees.open_unlabelled)[0])
