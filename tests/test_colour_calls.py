"""Two hundred calls into the unmodified Colour library, from the shared material if it is there."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

import numlift as nl

CALLS = Path(__file__).parents[2] / "shared" / "cases" / "colour_calls.py"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("half", [0, 1])
def test_nearly_all_compile_and_none_is_wrong(half):
    if not CALLS.exists():
        pytest.skip(f"{CALLS.name} is not beside the checkout")
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip("colour")
    cases = runpy.run_path(str(CALLS))
    calls, refused = list(cases["load"]())[half::2], []
    for call in calls:
        compiled = nl.jit(call.function, fallback="error")
        try:
            for scale in (1, 0.97):
                arrays = [(array * scale).astype(array.dtype) for array in call.arrays]
                expected = cases["leaves"](call.function(*(array.copy() for array in arrays)))
                for got, want in zip(cases["leaves"](compiled(*arrays)), expected, strict=True):
                    assert np.shape(got) == np.shape(want), call.name
                    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=call.name)
        except nl.errors.NumliftError:
            refused.append(call.name)
    assert len(refused) <= 0.05 * len(calls), refused
