import itertools

import numpy as np
import pytest
from ops.harness import agree, outcome

from numlift import ops
from numlift.errors import UnsupportedError

UFUNCS = {item for item in vars(np).values() if isinstance(item, np.ufunc) and not item.signature}
ARRAYS = [np.array([0, 1, 3]).astype(dtype) for dtype in ("?", "i1", "u8", "i8", "f4", "f8")]
OPERANDS = [*ARRAYS, True, -3, 2.5]


def uses_half(function, operands):
    types = [type(x) if type(x) in (int, float) else np.result_type(x) for x in operands]
    return np.float16 in function.resolve_dtypes((*types, *[None] * function.nout))


@pytest.mark.parametrize("function", sorted(UFUNCS, key=str), ids=lambda f: f.__name__)
def test_every_ufunc_promotes_as_numpy_does(function):
    for operands in itertools.product(OPERANDS, repeat=function.nin):
        if not isinstance(outcome(function, operands), Exception) and uses_half(function, operands):
            with pytest.raises(UnsupportedError, match="float16"):
                agree(function, operands)
        else:
            agree(function, operands)
            agree(
                lambda xs=operands: ops.apply_ufunc(function, "__call__", *xs),
                [],
                lambda xs=operands: function(*xs),
            )
