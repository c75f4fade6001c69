"""Recognises a masked loop: ``while np.any(active)``, in which inactive elements do not change.

Extra iterations then do no harm, so such a loop can be joined with others, or cut into tiles.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numlift.ir import Atom, Equation, Literal, Program
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, stage, zeros
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import inline


def is_any(equation: Equation) -> bool:
    return equation.primitive is p.reduce and equation.params["combine"] is np.logical_or


def active_mask(loop: Equation, matters: Sequence[bool]) -> int | None:
    """Which carried value is the mask, if idle iterations change no result that ``matters``."""
    if loop.primitive is not p.while_loop or matters[0]:
        return None
    body: Program = loop.params["body"]
    test = next(
        (equation for equation in body.equations if body.outputs[0] in equation.results), None
    )
    if test is None or not is_any(test) or test.operands[0] not in body.outputs:
        return None
    used: list[Atom] = [*body.outputs[1:], *(x for each in body.equations for x in each.operands)]
    if body.inputs[0] in used or body.outputs[0] in used:
        return None
    place = body.outputs.index(test.operands[0])

    def with_none_active(inputs: Values) -> Values:
        return inline(body, [*inputs[:place], zeros(inputs[place].type), *inputs[place + 1 :]])

    idle = simplify(stage(with_none_active, body.input_types)[0])
    mask, others = idle.outputs[place], (k for k, x in enumerate(matters) if x and k != place)
    if idle.has_effect or not isinstance(mask, Literal) or mask.value.any():
        return None
    return place if all(idle.outputs[k] is idle.inputs[k] for k in others) else None
