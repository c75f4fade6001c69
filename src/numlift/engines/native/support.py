"""Which primitives become machine code. The rest call back into Python."""

from __future__ import annotations

import numpy as np

from numlift.engines.native.emit import maths
from numlift.engines.native.fusion.lowering import has_formula
from numlift.engines.native.lower.partition import has_step_rule
from numlift.engines.native.lower.routines import has_inner_loop
from numlift.ir import Primitive
from numlift.ops.primitives import Ufunc, ufunc_name


def has_code(primitive: Primitive) -> bool:
    if isinstance(primitive, Ufunc):
        function = primitive.function
        loops = ([np.dtype(code) for code in loop[: function.nin]] for loop in function.types)
        has_vector_code = any(maths.supports(ufunc_name(function), loop) for loop in loops)
        return has_vector_code or has_inner_loop(function, function.types[0])
    return has_formula(primitive) or has_step_rule(primitive)
