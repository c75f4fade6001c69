import itertools

import numpy as np
import pytest
from ops.harness import agree

from numlift import ops

UFUNCS = {item for item in vars(np).values() if isinstance(item, np.ufunc) and not item.signature}
ARRAYS = [np.array([0, 1, 3]).astype(dtype) for dtype in ("?", "i1", "u8", "i8", "f4", "f8")]
OPERANDS = [*ARRAYS, True, -3, 2.5]


@pytest.mark.parametrize("function", sorted(UFUNCS, key=str), ids=lambda f: f.__name__)
def test_every_ufunc_promotes_as_numpy_does(function):
    for operands in itertools.product(OPERANDS, repeat=function.nin):
        agree(function, operands)
        agree(
            lambda xs=operands: ops.apply_ufunc(function, "__call__", *xs),
            [],
            lambda xs=operands: function(*xs),
        )
