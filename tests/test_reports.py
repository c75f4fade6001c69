"""Small cases drawn from public reports against array compilers and autodiff systems.

Expected values come from plain NumPy running the same function, from a closed form, or
from mpmath at 60 digits. Every derivative asserted here exists in the ordinary sense:
none depends on a convention for kinks or ties.
"""

import gc
import multiprocessing
import pickle

import numpy as np
import pytest
from scipy import special

import numlift as nl


def close(got, want, rtol=1e-10, atol=0.0):
    """Assert that ``got`` is a NumPy value with the shape of ``want`` and near it."""
    assert isinstance(got, (np.ndarray, np.generic)), type(got)
    assert got.shape == np.shape(want), (got.shape, np.shape(want))
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=False)


def same(got, want):
    """Assert equal dtype, shape and values, entry by entry for a tuple of results."""
    if isinstance(want, tuple):
        assert len(got) == len(want)
        for g, w in zip(got, want, strict=True):
            same(g, w)
        return
    assert isinstance(got, (np.ndarray, np.generic)), type(got)
    np.testing.assert_array_equal(got, want, strict=True)


def raises(kind, f, *args):
    """Assert that ``f(*args)`` raises ``kind``."""
    try:
        result = f(*args)
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}, got {result!r}")


# ---------------------------------------------------------------- derivatives


def test_where_unselected_nan():
    """The sRGB curve has its linear slope at black and below, where the power branch is NaN."""

    def encode(c):
        return np.sum(np.where(c <= 0.0031308, 12.92 * c, 1.055 * c ** (1 / 2.4) - 0.055))

    with np.errstate(all="ignore"):
        got = nl.grad(encode)(np.array([-0.25, 0.0, 0.5]))
    close(got, [12.92, 12.92, 1.055 / 2.4 * 0.5 ** (1 / 2.4 - 1)])


def test_nested_logit_empty_nest():
    """A nest with no available alternative leaves the gradient and Hessian finite and exact."""
    outside = np.array([1.0, 2.0])
    inside = np.array([[3.0, 5.0], [4.0, 6.0]])
    available = np.array([[True, False], [False, False]])

    def loglik(theta):
        beta, mu = theta[0], theta[1]
        scaled = np.where(available, mu * beta * inside, -np.inf)
        inclusive = np.log(np.sum(np.exp(scaled), axis=1)) / mu
        return np.sum(beta * outside - np.logaddexp(beta * outside, inclusive))

    # Row 0 is a binary logit that does not depend on mu; row 1 is a certain choice.
    theta = np.array([-0.4, 1.5])
    p = 1 / (1 + np.exp(2 * theta[0]))
    with np.errstate(all="ignore"):
        close(nl.grad(loglik)(theta), [-2 * (1 - p), 0.0], atol=1e-13)
        close(nl.hessian(loglik)(theta), [[-4 * p * (1 - p), 0.0], [0.0, 0.0]], atol=1e-13)


def test_power_polynomial_at_zero():
    """A polynomial written with an array of exponents has its usual derivatives at zero."""
    coefficients = np.array([5.0, -3.0, 2.0, 7.0])
    exponents = np.array([0.0, 1.0, 2.0, 3.0])

    def f(x):
        return np.sum(coefficients * x**exponents)

    with np.errstate(all="ignore"):
        close(nl.grad(f)(0.0), -3.0)
        close(nl.grad(nl.grad(f))(0.0), 4.0)


def test_power_zero_spend():
    """Weeks with zero spend add nothing to the gradient of (scale * spend) ** shape."""
    spend = np.array([0.0, 2.0, 0.0, 4.5])

    def response(scale, shape):
        return np.sum((scale * spend) ** shape)

    with np.errstate(all="ignore"):
        d_scale, d_shape = nl.grad(response, argnums=(0, 1))(2.0, 0.5)
    close(d_shape, 2 * np.log(4.0) + 3 * np.log(9.0))
    close(d_scale, 0.5 * (2 + 3) / 2.0)


def test_squared_norm_at_zero():
    """The squared norm is smooth, so its gradient at the origin is zero and not NaN."""

    def f(x):
        return np.linalg.norm(x) ** 2 + np.sum(x)

    with np.errstate(all="ignore"):
        close(nl.grad(f)(np.zeros(3)), np.ones(3))


def test_logaddexp_tie_and_far_apart():
    """Softplus has slope 1/2 and curvature 1/4 at zero, and finite derivatives far away."""
    slope = nl.grad(lambda x: np.logaddexp(0.0, x))
    curvature = nl.grad(slope)
    close(slope(0.0), 0.5)
    close(curvature(0.0), 0.25)
    for x, want in ((-900.0, 0.0), (900.0, 1.0)):
        close(slope(x), want, atol=1e-30)
        close(curvature(x), 0.0, atol=1e-30)


def test_prod_with_zeros():
    """The gradient and Hessian of prod are products of the other entries, zeros included."""

    def f(x):
        return np.prod(x)

    close(nl.grad(f)(np.array([3.0, 0.0, 5.0])), [0.0, 15.0, 0.0])
    two_zeros = np.array([0.0, 0.0, 5.0])
    close(nl.grad(f)(two_zeros), np.zeros(3))
    close(nl.hessian(f)(two_zeros), [[0.0, 5.0, 0.0], [5.0, 0.0, 0.0], [0.0, 0.0, 0.0]])


def test_gather_repeated_index():
    """Reading an entry several times accumulates its cotangent."""
    group = np.array([2, 0, 2, 2, -1])
    out, pullback = nl.vjp(lambda effect: effect[group], np.array([1.0, 2.0, 3.0, 4.0]))
    close(out, [3.0, 1.0, 3.0, 3.0, 4.0])
    (got,) = pullback(np.array([1.0, 10.0, 100.0, 1000.0, 7.0]))
    close(got, [10.0, 0.0, 1101.0, 7.0])


def test_sort_and_median_along_axis():
    """Gradients follow the permutation of a 2-D sort and split over an even-length median."""
    x = np.array([[4.0, 1.0, 3.0, 2.0], [5.0, 8.0, 6.0, 7.0]])
    weight = np.array([1.0, 2.0, 3.0, 4.0])
    got = nl.grad(lambda a: np.sum(weight * np.sort(a, axis=1)))(x)
    close(got, [[4.0, 1.0, 3.0, 2.0], [1.0, 4.0, 2.0, 3.0]])
    got = nl.grad(lambda a: np.sum(np.median(a, axis=1)))(x)
    close(got, [[0.0, 0.0, 0.5, 0.5], [0.0, 0.0, 0.5, 0.5]])


def test_det_of_singular_matrix():
    """The determinant is a polynomial, so both its derivatives exist at a singular matrix."""

    def f(m):
        return np.linalg.det(m)

    # det is affine in each entry, so differences with a unit step are its exact derivatives.
    m = np.array([[1.0, 2, 0, 1], [2, 4, 0, 2], [1, 0, 1, 0], [0, 1, 2, 3]])
    unit = np.eye(16).reshape(4, 4, 4, 4)
    cofactors = np.rint(f(m + unit) - f(m))
    moved = m + unit[:, :, None, None]
    second = np.rint(f(moved + unit) - f(moved)) - cofactors
    close(nl.grad(f)(m), cofactors, atol=1e-11)
    close(nl.hessian(f)(m), second, atol=1e-11)


def test_saturating_function_tails():
    """Derivatives of expm1, expit and tanh keep relative accuracy where the value saturates."""
    close(nl.grad(lambda x: np.expm1(x))(-50.0), np.exp(-50.0))
    close(nl.grad(lambda x: special.expit(x))(50.0), np.exp(-50.0))
    close(nl.grad(lambda x: np.tanh(x))(25.0), 4 * np.exp(-50.0))


def test_log_ndtr_tails():
    """The first two derivatives of the probit log-likelihood are accurate in both tails."""
    slope = nl.grad(lambda x: special.log_ndtr(x))
    curvature = nl.grad(slope)
    for x, first, second in (
        (-40.0, 40.02496884720726, -0.9993773316214086),
        (-21.0, 21.047405496518664, -0.9977627079921447),
        (-12.0, 12.082214175254284, -0.9933292736641541),
        (9.0, 1.0279773571668915e-18, -9.251796214502023e-18),
    ):
        close(slope(x), first, rtol=1e-8)
        close(curvature(x), second, rtol=1e-6)


def test_betainc_shape_parameters():
    """The regularised incomplete beta function is differentiable in both shape parameters."""
    f = nl.grad(lambda a, b, x: special.betainc(a, b, x), argnums=(0, 1, 2))
    want = (-0.2163214357387205, 0.11008588358791536, 2.03426725306907)
    for g, w in zip(f(2.5, 4.0, 0.3), want, strict=True):
        close(g, w, rtol=1e-8)


def test_bessel_functions():
    """The Bessel functions j0 and k0 differentiate to -j1 and -k1."""
    for x in (0.05, 3.0, 80.0):
        close(nl.grad(lambda z: special.j0(z))(x), -special.j1(x), rtol=1e-9)
        close(nl.grad(lambda z: special.k0(z))(x), -special.k1(x), rtol=1e-9)


def test_fill_preallocated_array():
    """A recurrence written into np.zeros is differentiable in forward and reverse mode."""
    spend = np.array([1.0, 0.0, 2.0, 0.0])

    def carryover(decay):
        stock = np.zeros(4)
        stock[0] = spend[0]
        for t in range(1, 4):
            stock[t] = spend[t] + decay * stock[t - 1]
        return stock

    value, tangent = nl.jvp(carryover, (0.5,), (1.0,))
    close(value, [1.0, 0.5, 2.25, 1.125])
    close(tangent, [0.0, 1.0, 1.0, 2.75])
    close(nl.jacobian(carryover)(0.5), [0.0, 1.0, 1.0, 2.75])


def test_asarray_inside_library_code():
    """Coercing inputs with np.asarray and packing results with np.array keeps derivatives."""

    def chromaticity(xyz):
        xyz = np.asarray(xyz, dtype=np.float64)
        total = xyz[0] + xyz[1] + xyz[2]
        return np.array([xyz[0] / total, xyz[1] / total])

    got = nl.jit(nl.jacobian(chromaticity))(np.array([1.0, 2.0, 1.0]))
    close(got, np.array([[3.0, -1.0, -1.0], [-2.0, 2.0, -2.0]]) / 16)


# ---------------------------------------------------------------- NumPy semantics


def test_promotion_python_scalars():
    """Python scalars, written or passed, take the dtype of the array (NEP 50)."""

    def f(single, small, rate, step):
        return 3.0 * single, single**3, single * rate, small + 1, small + step

    args = np.array([0.5, 2.0], np.float32), np.array([1, 2], np.int32), 0.25, 2
    same(nl.jit(f)(*args), f(*args))


def test_integer_floor_division():
    """Integer // and % round towards minus infinity and give zero for a zero divisor."""
    a = np.array([7, -7, 7, -7, 7, 0])
    b = np.array([2, 2, -2, -2, 0, 0])
    with np.errstate(all="ignore"):
        got = nl.jit(lambda p, q: (p // q, p % q))(a, b)
    same(got, (np.array([3, -4, -4, 3, 0, 0]), np.array([1, 1, -1, -1, 0, 0])))


def test_index_out_of_range():
    """Negative indices wrap once; beyond that IndexError is raised, on later calls too."""
    read = nl.jit(lambda x, i: x[i])
    x = np.array([10.0, 20.0, 30.0])
    same(read(x, np.array([-1, -3])), np.array([30.0, 10.0]))
    raises(IndexError, read, x, np.array([0, 3]))
    raises(IndexError, read, x, np.array([-4, 0]))
    same(read(x, np.array([2, 1])), np.array([30.0, 20.0]))


def test_strided_and_fortran_inputs():
    """One compiled function serves C, Fortran, sliced, reversed and broadcast inputs."""

    def f(m):
        return m.reshape(-1) * 2.0, m.sum(axis=0)

    compiled = nl.jit(f)
    base = np.arange(48.0).reshape(6, 8)
    block = base[:3, :4].copy()
    for m in (
        block,
        np.asfortranarray(block),
        base[::2, 1::2],
        block[::-1, ::-1],
        np.broadcast_to(base[0, :4], (3, 4)),
    ):
        same(compiled(m), f(m))


def test_read_only_input():
    """A read-only input can be read, and writing to it raises ValueError and changes nothing."""

    def overwrite(x):
        x[0] = -1.0
        return x

    frozen = np.array([1.0, 2.0])
    frozen.flags.writeable = False
    same(nl.jit(lambda x: x + 1.0)(frozen), np.array([2.0, 3.0]))
    raises(ValueError, nl.jit(overwrite), frozen)
    assert not frozen.flags.writeable
    same(frozen, np.array([1.0, 2.0]))


def test_view_sees_later_write():
    """A view taken earlier shows an in-place update made to its base."""

    def f(x):
        y = x.copy()
        column = y.T[1]
        y *= 10.0
        return column

    same(nl.jit(f)(np.array([[1.0, 2.0], [3.0, 4.0]])), np.array([20.0, 40.0]))


def test_mutated_and_aliased_arguments():
    """An in-place update reaches the caller's array, and any argument that overlaps it."""

    def f(a, b):
        a += 10.0
        return a * b

    compiled = nl.jit(f)
    a = np.array([1.0, 2.0, 3.0])
    same(compiled(a, np.ones(3)), np.array([11.0, 12.0, 13.0]))
    same(a, np.array([11.0, 12.0, 13.0]))
    base = np.array([1.0, 2.0, 3.0, 4.0])
    same(compiled(base[:3], base[1:]), np.array([132.0, 156.0, 52.0]))
    same(base, np.array([11.0, 12.0, 13.0, 4.0]))


def test_nan_in_max_sort_argmax():
    """NaN of either sign wins max and argmax, sorts last, and is skipped by nanmedian."""

    def f(x):
        return np.max(x), np.argmax(x), np.argmin(x), np.sort(x), np.median(x), np.nanmedian(x)

    x = np.linspace(5.0, -5.0, 41)
    x[17] = np.copysign(np.nan, -1.0)
    x[30] = np.nan
    same(nl.jit(f)(x), f(x))


def test_float32_sum_accuracy():
    """A float32 sum of two million terms is as accurate as pairwise summation makes it."""
    x = np.full(2_000_000, 0.1, np.float32)
    total, mean = nl.jit(lambda v: (np.sum(v * v), np.mean(v)))(x)
    assert total.dtype == mean.dtype == np.float32
    close(total, 2_000_000 * float(x[0] * x[0]), rtol=1e-5)
    close(mean, float(x[0]), rtol=1e-5)


def test_arithmetic_is_not_rewritten():
    """Basic arithmetic rounds as NumPy does: no fused multiply-add, no reciprocal for division."""

    def f(a, b):
        return a * a - b * b, a / 10.0

    a = np.linspace(0.1, 7.3, 64)
    same(nl.jit(f)(a, a.copy()), (np.zeros(64), a / 10.0))


def test_boolean_masks():
    """Masks select and assign under jit, with a different count of True on each call."""

    def f(x):
        y = x.copy()
        negative = y < 0
        y[negative] = y[negative] ** 2
        return y, x[~negative]

    compiled = nl.jit(f)
    for x in ([-1.0, 2.0, -3.0], [1.0, 2.0, 3.0], [-1.0, -2.0, -3.0]):
        same(compiled(np.array(x)), f(np.array(x)))


def test_value_dependent_loop():
    """A Python while loop on array values works under jit and vmap."""

    def halvings(x):
        count = np.int64(0)
        while x >= 1.0:
            x = x / 2.0
            count = count + 1
        return count

    compiled = nl.jit(halvings)
    same(compiled(np.float64(5.0)), np.int64(3))
    same(compiled(np.float64(100.0)), np.int64(7))
    same(nl.vmap(halvings)(np.array([0.5, 5.0, 100.0])), np.array([0, 3, 7]))


def test_cholesky_failure_raises():
    """Cholesky of an indefinite matrix raises LinAlgError, also after a call that succeeded."""
    factor = nl.jit(lambda m: np.linalg.cholesky(m))
    close(factor(np.array([[4.0, 2.0], [2.0, 10.0]])), [[2.0, 0.0], [1.0, 3.0]])
    raises(np.linalg.LinAlgError, factor, np.array([[1.0, 3.0], [3.0, 1.0]]))


def test_pandas_columns():
    """DataFrame columns are accepted as data by a compiled value and gradient."""
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"time": [1, 2, 4], "cost": [1.0, 5.0, 6.0]}, index=[30, 10, 20])

    def loss(beta, time, cost):
        return np.sum((cost - beta * time) ** 2)

    value, slope = nl.jit(nl.value_and_grad(loss))(2.0, frame["time"], frame["cost"])
    close(value, 6.0)
    close(slope, 14.0)


# ---------------------------------------------------------------- caching

GAIN = 2.0


def test_changed_global():
    """A compiled function sees a global that was rebound after the first call."""
    global GAIN
    compiled = nl.jit(lambda x: GAIN * x)
    try:
        same(compiled(np.ones(2)), np.full(2, 2.0))
        GAIN = 5.0
        same(compiled(np.ones(2)), np.full(2, 5.0))
    finally:
        GAIN = 2.0


def test_changed_closure_array():
    """A compiled function sees a captured array that was edited in place or replaced."""
    weights = np.array([1.0, 2.0, 3.0])
    compiled = nl.jit(lambda x: x * np.sum(weights))
    same(compiled(np.ones(1)), np.array([6.0]))
    weights[1] = 20.0
    same(compiled(np.ones(1)), np.array([24.0]))
    weights = np.array([7.0, 1.0])
    same(compiled(np.ones(1)), np.array([8.0]))


def test_collected_function_id_reused():
    """A new function at the address of a collected one never gets the old compiled code."""

    def shifted(k):
        return lambda x: x + k

    apply = nl.jit(lambda f, x: f(x), static_argnums=0)
    x = np.zeros(2)
    for k in range(12):
        same(nl.jit(shifted(k))(x), x + k)
        same(apply(shifted(-k), x), x - k)
        gc.collect(0)


def test_static_one_float_true():
    """Static arguments 1, 1.0 and True are equal in Python but compile separately."""

    def f(flags, k):
        return flags + k

    flags = np.array([True, False])
    by_position = nl.jit(f, static_argnums=1)
    by_name = nl.jit(f, static_argnames="k")
    for k in (1, 1.0, True, 1):
        same(by_position(flags, k), f(flags, k))
        same(by_name(flags, k=k), f(flags, k))


def test_random_draws_not_frozen():
    """A generator used inside a compiled function advances once per call, as without jit."""
    rng, twin = np.random.default_rng(11), np.random.default_rng(11)
    noisy = nl.jit(lambda x: x + rng.standard_normal(3))
    for _ in range(3):
        same(noisy(np.zeros(3)), twin.standard_normal(3))


# ---------------------------------------------------------------- processes and threads


def test_fork_after_use():
    """A forked child can run and compile functions after the parent has done so."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this platform cannot fork")
    x = np.linspace(0.0, 1.0, 1_000_000)
    compiled = nl.jit(lambda v: np.sum(np.exp(v)))
    close(compiled(x), np.sum(np.exp(x)))

    def child():
        close(compiled(x), np.sum(np.exp(x)))
        close(nl.jit(lambda v: np.sum(v * v))(x), np.sum(x * x))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20)
    hung = process.is_alive()
    if hung:
        process.kill()
        process.join()
    assert not hung, "the child did not finish"
    assert process.exitcode == 0


def quartic(x):
    return np.sum(x**4)


def test_pickle_transformed_function():
    """Transforms of a module-level function survive the standard pickle module after use."""
    x = np.array([1.0, -2.0])
    for f, want in ((nl.jit(quartic), 17.0), (nl.jit(nl.grad(quartic)), [4.0, -32.0])):
        close(f(x), want)
        close(pickle.loads(pickle.dumps(f))(x), want)
