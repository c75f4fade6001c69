"""The error bounds and special values of the vector code for scipy.special."""

import numpy as np
import pytest
from native.maths_kernels import Kernel, assert_identical, edge_values, ufunc_body
from native.special_errors import SPECIAL, exact_values, special_arguments, special_errors

from numlift.engines.native.llvm.target import baseline_target, host_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", [np.dtype(np.float64), np.dtype(np.float32)], ids=str)
@pytest.mark.parametrize("name", SPECIAL)
def test_error_bound_and_special_values(name, dtype):
    x, edges = special_arguments(name, dtype, 25), edge_values(dtype)
    # SciPy's gammaln overflows at a subnormal, and its psi loses its digits beside -1.
    edges = edges[((edges == 0) | ~(abs(edges) < 1e-308)) & ~((edges > -1) & (edges < -0.9))]
    if name == "i1e":  # Just under half the least subnormal rounds to zero, but SciPy's rounds up.
        edges = edges[abs(edges) != np.finfo(dtype).smallest_subnormal]
    exact, expected = exact_values(name, x), SPECIAL[name].scipy(edges)
    for target in (host_target(), baseline_target()):
        kernel = Kernel(ufunc_body(name, [dtype]), [dtype], dtype, target, (1, 8))
        errors = special_errors(name, x, kernel(x), exact)
        assert errors.max() <= SPECIAL[name].bound, x[errors.argmax()]
        actual = kernel(edges)
        special = ~(np.isfinite(actual) & np.isfinite(expected)) | (actual == 0)
        assert_identical(actual[special], expected[special], [edges[special]])
        # Beside 1, SciPy's gammaln has only absolute accuracy.
        slack = 3e-16 if name == "gammaln" else 1e-300
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=slack)


@pytest.mark.parametrize(
    ("name", "x", "value"),
    [("erfc", 0, 1), ("erfcx", 0, 1), ("ndtr", 0, 0.5), ("erf", 7, 1), ("ndtr", 9, 1)],
)
def test_familiar_values_are_exact(name, x, value):
    dtype = np.dtype(np.float64)
    kernel = Kernel(ufunc_body(name, [dtype]), [dtype], dtype, host_target(), [1])
    assert kernel(np.array([x], dtype)) == value


def test_cosdg_is_exact_at_right_angles_and_ends_where_scipy_does():
    dtype = np.dtype(np.float64)
    x = np.concatenate([90.0 * np.arange(9), 90.0 * (10**12 + np.arange(4)), [1e14 + 1]])
    x = np.concatenate([x, -x])
    for target in (host_target(), baseline_target()):
        kernel = Kernel(ufunc_body("cosdg", [dtype]), [dtype], dtype, target, (1, 8))
        assert_identical(kernel(x), SPECIAL["cosdg"].scipy(x), [x])
        np.testing.assert_allclose(kernel(np.array([1e14])), SPECIAL["cosdg"].scipy(1e14), 1e-15)


@pytest.mark.parametrize("name", ["erfc", "ndtr", "log_ndtr", "gammaln"])
def test_it_leaves_the_range_where_scipy_does(name):
    dtype = np.dtype(np.float64)
    x = np.array([26.64, 26.65, 27, 37.67, 37.68, 38, 1e-310, 2.0**-1024, 6e-309, 0])
    x = np.concatenate([x, -x])
    kernel = Kernel(ufunc_body(name, [dtype]), [dtype], dtype, host_target(), [1])
    np.testing.assert_allclose(kernel(x), SPECIAL[name].scipy(x), 1e-9)
