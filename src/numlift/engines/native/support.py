"""Which primitives become machine code. The rest call back into Python."""

from __future__ import annotations

import numpy as np

from numlift.engines.native import maths
from numlift.engines.native.codegen.block import _STEPS
from numlift.engines.native.fusion.lowering import _RULES
from numlift.ir import Primitive
from numlift.ops.primitives import Ufunc


def has_code(primitive: Primitive) -> bool:
    if isinstance(primitive, Ufunc):
        function = primitive.function
        loops = ([np.dtype(code) for code in loop[: function.nin]] for loop in function.types)
        return any(maths.supports(function.__name__, loop) for loop in loops)
    return primitive in _RULES or primitive in _STEPS
