"""Comparing what a compiled function and plain pandas give."""

import numpy as np


def assert_same(got, want, rtol=1e-9, check_freq=True):
    """The same class, labels, names and dtypes, and values that are equal but for rounding."""
    import pandas as pd

    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for position, (a, b) in enumerate(zip(got, want, strict=True)):
            try:
                assert_same(a, b, rtol, check_freq)
            except AssertionError as error:
                error.add_note(f"Item {position} is\n{a!r}\nand should be\n{b!r}")
                raise
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()), rtol)
    elif isinstance(want, pd.Series):
        assert type(got) is pd.Series
        pd.testing.assert_series_equal(
            got, want, check_freq=check_freq, check_exact=False, rtol=rtol, atol=rtol
        )
    elif isinstance(want, pd.DataFrame):
        assert type(got) is pd.DataFrame
        pd.testing.assert_frame_equal(
            got,
            want,
            check_dtype=len(want) > 0,
            check_freq=check_freq,
            check_exact=False,
            rtol=rtol,
            atol=rtol,
        )
    elif isinstance(want, pd.Index):
        pd.testing.assert_index_equal(got, want, exact="equiv")
    elif np.asarray(want).dtype.kind in "biufc":
        assert not isinstance(got, pd.Series | pd.DataFrame)
        got, expected = np.asarray(got), np.asarray(want)
        assert got.shape == expected.shape
        # A reduction over nothing gives Python's NaN, or in `sum` Python's 0.
        is_of_nothing = type(want) in (int, float) and (want == 0 or np.isnan(want))
        assert got.dtype == expected.dtype or is_of_nothing
        np.testing.assert_allclose(got, expected, rtol, rtol)
    else:
        assert np.array_equal(got, want)
