"""The splines and tables of ``scipy.interpolate``."""

import numpy as np
import pytest
from scipy import interpolate as si

import numlift as nl
from numlift.errors import UnsupportedError
from tests.scipy_models.directional import (
    assert_same,
    cases,
    check_derivatives,
    check_error,
    check_values,
)

RNG = np.random.default_rng(0)
X = np.array([0, 0.7, 1.5, 2.1, 3.4, 4.0, 5.2])
Y, COLUMNS, Z = np.sin(X) + 0.1 * X, RNG.normal(size=(2, 7, 3)), RNG.normal(size=(7, 6))
WIDE = np.array([-0.3, 0.2, 1.7, 3.9, 4.4, 5.5])
INSIDE, EDGES = WIDE[1:-1], np.r_[X, -1, 6, np.nan]
GAPPED = np.where(X == 2.1, np.nan, Y)
GRID, POINTS = (X, X[:6] - 0.1), RNG.uniform(0.1, 3, (4, 2))
STRAYS = np.array([[0, -0.1], [5.2, 3.9], [-1, 1], [2, 7], [np.nan, 1], [1.1, 0.6]])
KNOTS, POWERS = np.linspace(-1, 7, 11), RNG.normal(size=(4, 6))
CUBIC, BASIC = si.CubicSpline(X, Y), si.make_interp_spline(X, Y)
SMOOTHED, TCK = si.UnivariateSpline(X, Y, s=0.01), si.splrep(X, Y, k=4)
SURFACE, TABLE = si.RectBivariateSpline(*GRID, Z), si.RegularGridInterpolator(GRID, Z)
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", 3]
METHODS = ["linear", "nearest", "slinear", "cubic", "quintic", "pchip", "cubic_legacy"]


def fitted(kind, /, **options):
    return lambda x, y, at: kind(x, y, **options)(at)


def looped(y):
    return np.concatenate([y[:-1], y[:1]])


def periodic(kind, **options):
    return lambda x, y, at: kind(x, looped(y), bc_type="periodic", **options)(at)


def calculus(spline, at):
    derived = [spline.derivative(), spline.antiderivative(), spline.antiderivative(2)]
    ends = [(at[0], at[-1]), (at[3], at[1]), (at[1], at[1] + 0.1)]
    return [spline(at, 1), *(each(at) for each in derived), *(spline.integrate(*x) for x in ends)]


def on_grid(method, **options):
    from scipy.sparse.linalg import spsolve

    exact = {"solver": spsolve} if method in ("slinear", "cubic", "quintic") else {}

    def table(x, z, at):
        return si.RegularGridInterpolator((x, GRID[1]), z, method, **options, **exact)(at)

    return table


def fitpack(spline, at):
    parts = [spline(at), spline(at, 2), spline.derivative()(at), spline.antiderivative()(at)]
    return [*parts, spline.integral(at[0], at[3]), spline.derivatives(at[2]), spline.get_coeffs()]


def surface(spline, at):
    x, y = at.T
    return [spline.ev(x, y), spline(x[0], y[0], 1, 2, False), spline(np.sort(x), y[0], dy=1)]


def refilled(z):
    values = np.zeros(Z.shape)
    tables = [si.RegularGridInterpolator(GRID, x) for x in (values, values.astype(int))]
    values[:], tables[1].values[2] = z, z[0]
    return [table(POINTS) for table in tables]


class Curve(si.InterpolatedUnivariateSpline):
    def __init__(self, scale):
        super().__init__(X, scale * Y, ext="const")


@cases(
    {
        "+not-a-knot": (fitted(si.CubicSpline), X, Y, WIDE),
        **{
            f"{ends} {n}": (fitted(si.CubicSpline, bc_type=ends), X[:n], Y[:n], WIDE)
            for ends, n in [("natural", 7), ("clamped", 2), ("not-a-knot", 2), ("not-a-knot", 3)]
        },
        **{f"periodic {n}": (periodic(si.CubicSpline), X[:n], Y[:n], WIDE) for n in (2, 3, 7)},
        "given ends": (lambda d: si.CubicSpline(X, Y, 0, ((1, d[0]), (2, d[1])))(WIDE), Y),
        "columns": (fitted(si.CubicSpline, axis=1), X, COLUMNS, WIDE.reshape(2, 3)),
        "complex": (lambda y, at: si.CubicSpline(X, np.exp(1j * y))(at), Y, WIDE),
        "+pchip": (fitted(si.PchipInterpolator, axis=-2, extrapolate=False), X, COLUMNS, WIDE),
        "pchip_interpolate": (lambda y, at: si.pchip_interpolate(X, y, at, [0, 1]), Y, WIDE),
        "akima": (fitted(si.Akima1DInterpolator, axis=1), X, COLUMNS, WIDE),
        "makima": (fitted(si.Akima1DInterpolator, method="makima"), X, Y, INSIDE),
        "hermite": (lambda x, y, at: si.CubicHermiteSpline(x, y, y * y)(at), X, Y, WIDE),
        "+ppoly": (lambda c, x, at: calculus(si.PPoly(c, x), at), POWERS, X, WIDE),
        "descending": (lambda c, at: calculus(si.PPoly(c, X[::-1]), at), POWERS, WIDE),
        "repeating": (lambda c, at: calculus(si.PPoly(c, X, "periodic"), 3.1 * at), POWERS, WIDE),
        "closed": (lambda at: calculus(si.CubicSpline(X, COLUMNS, 1, extrapolate=False), at), WIDE),
        "bpoly": (lambda c, at: [si.BPoly(c, X)(at, nu) for nu in (0, 2, 4)], POWERS, WIDE),
        "from_spline": (lambda at: si.PPoly.from_spline(TCK)(at), INSIDE),
        **{f"interp1d {k}": (fitted(si.interp1d, kind=k), X, Y, INSIDE) for k in KINDS},
        "+unsorted": (fitted(si.interp1d, fill_value="extrapolate"), X[::-1], Z.T, WIDE),
        "filled": (
            lambda y, at: si.interp1d(X, y, "cubic", 1, True, False, (y[0, 0], 2.0))(at),
            COLUMNS,
            WIDE,
        ),
        "bspline": (lambda t, c, at: calculus(si.BSpline(t, c, 3), at), KNOTS + 0.01, Y, WIDE),
        **{
            f"bspline {how}": (
                lambda c, at, e=how: calculus(si.BSpline(KNOTS, c, 3, e), at),
                Z,
                WIDE,
            )
            for how in (False, "periodic")
        },
        "element": (lambda t, at: si.BSpline.basis_element(t, False)(at), X[:5], INSIDE),
        **{f"degree {k}": (fitted(si.make_interp_spline, k=k), X, Y, WIDE) for k in (0, 1, 4, 5)},
        "+degree 2": (fitted(si.make_interp_spline, k=2, axis=1), X, COLUMNS, WIDE),
        "natural": (fitted(si.make_interp_spline, bc_type="natural"), X, Z, WIDE),
        "one end": (lambda y: si.make_interp_spline(X, y, 2, None, (None, [(1, y[2])]))(WIDE), Y),
        "least squares": (
            lambda x, y, w: si.make_lsq_spline(x, y, [-1, -1, -1, 2, 6, 6, 6], 2, w, 1)(WIDE),
            *(X, COLUMNS, 2 + Y),
        ),
        "design": (lambda at, c: si.BSpline.design_matrix(at, BASIC.t, 3) @ c, INSIDE, Y),
        "fixed design": (lambda c: si.BSpline.design_matrix(WIDE, KNOTS, 3, "periodic") @ c, Y),
        "curve": (lambda y: si.splev(WIDE / 6, si.splprep([X, y], s=0)[0]), Y),
        "own knots": (lambda y: si.make_interp_spline(X, y, t=BASIC.t * 1.1)(WIDE), Y),
        **{
            f"periodic {k} {n}": (periodic(si.make_interp_spline, k=k), X[:n], Z[:n], WIDE)
            for k, n in [(2, 7), (3, 7), (4, 6), (5, 7), (3, 3)]
        },
        **{f"grid {m}": (on_grid(m), X, Z, POINTS) for m in METHODS[1:]},
        "+grid": (on_grid("linear", bounds_error=False, fill_value=None), X[::-1], Z, 2 * POINTS),
        "grid columns": (
            lambda z, at: si.interpn(([0, 9], X), z, (at[:, None], at + 1), bounds_error=False),
            COLUMNS,
            INSIDE,
        ),
        "three axes": (
            lambda z, at: si.interpn(([0, 9], X, [0, 2, 5]), z, at),
            COLUMNS,
            INSIDE[:3],
        ),
        "splinef2d": (
            lambda z, at: si.interpn(GRID, z, at, "splinef2d", False, 2.0),
            Z,
            2 * POINTS,
        ),
        "+refilled": (refilled, Z),
        "+constant grid": (lambda at: si.interpn(GRID, Z, at, "cubic"), POINTS),
        "grid slopes": (
            lambda at: si.RegularGridInterpolator(GRID, Z, "cubic")(at, nu=(1, 0)),
            POINTS,
        ),
        "smoothed": (lambda at: fitpack(SMOOTHED, at), WIDE),
        "+smoothed here": (lambda at: si.UnivariateSpline(X, Y, s=0.1)(at), WIDE),
        "interpolated": (
            lambda x, y, at: fitpack(si.InterpolatedUnivariateSpline(x, y), at),
            *(X, Y, WIDE),
        ),
        "subclass": (lambda at: Curve(2)(at), WIDE),
        "+splrep": (lambda x, y, at: si.splev(at, si.splrep(x, y, k=2), 1), X, Y, WIDE),
        "ext": (lambda at: [si.splev(at, TCK, nu, e) for nu in (0, 1) for e in (0, 1, 3)], WIDE),
        "parametric": (lambda at: si.splev(at / 6, si.splprep([X, Y], s=0)[0]), WIDE),
        "splint": (lambda at: [si.splint(at[0], at[3], x) for x in (TCK, BASIC)], WIDE),
        "+surface": (lambda at: SURFACE.ev(*at.T), 2 * POINTS),
        "fitted surface": (
            lambda z, at: surface(si.RectBivariateSpline(*GRID, z, kx=2, ky=4), at),
            *(Z, 2 * POINTS),
        ),
        "bisplev": (lambda at: si.bisplev(*at[0], (*SURFACE.tck, 3, 3)), POINTS),
    }
)
def test_values_and_derivatives(case):
    check_values(*case)
    check_derivatives(*case)


@pytest.mark.filterwarnings("ignore")
@cases(
    {
        "+cubic": (lambda at: [CUBIC(at, nu, e) for nu in (0, 3, 4) for e in (True, False)], EDGES),
        "pieces": (lambda at: [si.PPoly(POWERS, x)(at, 0, False) for x in (X, X[::-1])], EDGES),
        "+basic": (lambda at: [BASIC(at, nu, e) for nu in (0, 3, 4) for e in (True, False)], EDGES),
        "repeated knots": (si.BSpline([0, 0, 0, 1.5, 1.5, 1.5, 4, 4, 4, 4], Y, 2), EDGES),
        "fitpack": (
            lambda at: [SMOOTHED(at, nu, e) for nu in (0, 3) for e in (0, 1, 3)],
            EDGES[:-1],
        ),
        "fitpack NaN": (lambda at: [SMOOTHED(at, 1, e) for e in (0, 1, 2, 3)], EDGES[-1]),
        "scalars": (lambda at: [f(at) for f in (CUBIC, BASIC, SMOOTHED, si.interp1d(X, Y))], 1.0),
        "integers": (lambda at: [f(at) for f in (CUBIC, BASIC, SMOOTHED)], np.arange(4)),
        "singles": (lambda at: [f(at) for f in (CUBIC, BASIC, SMOOTHED)], np.float32(WIDE)),
        "no points": (lambda at: [f(at) for f in (CUBIC, BASIC, SMOOTHED)], np.zeros((0, 2))),
        "flat pchip": (fitted(si.PchipInterpolator), X, np.array([0, 0, 1, 1, 3, 2, 2]), EDGES),
        "flat akima": (fitted(si.Akima1DInterpolator), X, np.array([0, 0, 0, 1, 2, 2, 2]), EDGES),
        **{
            f"interp1d {k}": (fitted(si.interp1d, kind=k, bounds_error=False), X, Y, EDGES)
            for k in KINDS
        },
        **{f"grid {m}": (on_grid(m, bounds_error=False), X, Z, STRAYS) for m in METHODS},
        **{
            f"{kind.__name__} {m}": (on_grid(m), X, (9 * Z).astype(kind), POINTS)
            for kind in (int, np.float32, complex)
            for m in METHODS[:2]
        },
        **{
            f"gap {k}": (fitted(si.InterpolatedUnivariateSpline, k=k), X, GAPPED, WIDE)
            for k in (1, 2, 3)
        },
        "gap in y": (fitted(si.interp1d, kind="cubic", bounds_error=False), X, GAPPED, WIDE),
        "gap in x": (
            fitted(si.interp1d, kind=2, fill_value="extrapolate"),
            X + 0 * GAPPED,
            Y,
            WIDE,
        ),
        "gap in z": (
            lambda z: si.RectBivariateSpline(X, X, z, kx=1, ky=1)(WIDE, WIDE),
            np.diag(GAPPED),
        ),
        "one point": (lambda at: [TABLE(at), TABLE(tuple(at)), TABLE(at, "nearest")], POINTS[0]),
        "one row": (lambda at: si.interpn(([1], X), Z.T[:1], at, "linear", False, None), POINTS),
        "surface": (lambda at: surface(SURFACE, at), STRAYS[:4]),
        "surface NaN": (lambda at: SURFACE.ev(*at.T), STRAYS),
        "+small tail": (lambda c: 1e20 * si.PPoly(c, X).integrate(4.5, 5), 1e-5 ** X[None, 1:]),
    }
)
def test_values_at_the_edges(case):
    check_values(*case)


@cases(
    {
        "+order": (fitted(si.CubicSpline), X[::-1], Y, WIDE),
        "not finite": (fitted(si.PchipInterpolator), X, EDGES[-7:], WIDE),
        "open loop": (fitted(si.CubicSpline, bc_type="periodic"), X, Y, WIDE),
        "negative order": (lambda at: CUBIC(at, -1), WIDE),
        "+range": (si.interp1d(X, Y), WIDE),
        "duplicates": (fitted(si.make_interp_spline), X.round(-1), Y, WIDE),
        "too few": (fitted(si.make_interp_spline), X[:3], Y[:3], WIDE),
        "ends": (fitted(si.make_interp_spline, k=5, bc_type="natural"), X, Y, WIDE),
        "singular": (lambda x: si.make_interp_spline(x, Y, t=BASIC.t).c, X / 10),
        "+grid range": (TABLE, STRAYS[:3]),
        "grid order": (on_grid("linear"), Y, Z, POINTS),
        "method": (on_grid("smooth"), X, Z, POINTS),
        "domain": (lambda at: SMOOTHED(at, ext="raise"), WIDE),
        "splrep order": (lambda x: si.splrep(x, Y)[1], Y),
        "unsorted grid": (lambda at: SURFACE(at, at), Y),
    }
)
def test_errors_are_scipys(case):
    check_error(*case)


def test_splines_are_fitted_to_a_batch():
    def both(x, y):
        table = si.RegularGridInterpolator([x], y)
        return si.interp1d(x, y, "cubic")(INSIDE), table(INSIDE)

    xs, ys = np.stack([X, X[::-1]]), np.stack([Y, GAPPED])
    want = [np.stack(each) for each in zip(*map(both, xs, ys), strict=True)]
    assert_same(nl.vmap(both)(xs, ys), want)


@pytest.mark.parametrize("x", [X, np.arange(66.0)], ids=["short", "long"])
def test_corners_that_cancel_have_the_true_derivative(x):
    line = si.make_interp_spline(x, x**2, 1)
    slope = nl.grad(lambda at: line(x[2] + at) - line(x[2] - at))(0.0)
    assert slope == pytest.approx(line(x[1], 1) + line(x[2], 1))


@pytest.mark.parametrize(
    "table", [np.linspace(-3, 7, 200), np.sort(RNG.normal(size=400)), np.arange(200) // 2 / 7]
)
def test_long_constant_tables_are_searched_exactly(table):
    def places(keys):
        return [np.searchsorted(table, keys, side) for side in ("left", "right")]

    beside = [np.nextafter(table, way) for way in (-np.inf, np.inf)]
    check_values(places, np.r_[table, *beside, np.nan, np.inf, -np.inf, 1e308, -1e308])


@cases(
    {
        "+cubic": (lambda at: CUBIC(at, extrapolate=False), CUBIC(X, 1)),
        "+basic": (BASIC, BASIC(X, 1)),
    }
)
def test_smooth_knots_take_no_slow_path(case):
    spline, slopes = case
    compiled = nl.jit(nl.grad(lambda at: np.sum(spline(at))))
    assert_same(compiled(X), slopes)
    assert compiled.compilations == 1


@cases({"+grid": (lambda at: TABLE((at, 0.6)), Z[:, 1]), "interp1d": (si.interp1d(X, Y), Y)})
def test_the_ends_of_a_table_have_the_slopes_from_inside(case):
    table, values = case
    slopes = nl.jit(nl.grad(lambda at: np.sum(table(at))))(X[[0, -1]])
    assert_same(slopes, (np.diff(values) / np.diff(X))[[0, -1]], 1e-7)


@cases(
    {
        "+cubic": si.CubicSpline,
        "basic": si.make_interp_spline,
        "fitpack": si.InterpolatedUnivariateSpline,
        "interp1d": si.interp1d,
        "grid": lambda x, y: si.RegularGridInterpolator([x], y),
    }
)
def test_new_splines_as_arguments_stop_compiling(case):
    compiled = nl.jit(lambda spline, at: spline(at), fallback="error")
    for shift in range(6):
        spline = case(X * (1 + shift), Y + shift)
        assert_same(compiled(spline, INSIDE), spline(INSIDE))
    assert compiled.compilations <= 3


@cases({"+cubic": si.CubicSpline, "basic": si.make_interp_spline})
def test_a_spline_that_is_returned_is_scipys(case):
    compiled = nl.jit(lambda y: case(X, y), fallback="error")
    for y in (Y, X):
        assert type(compiled(y)) is type(case(X, y))
        assert_same(compiled(y)(WIDE), case(X, y)(WIDE))


def test_smoothing_of_traced_data_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="UnivariateSpline` with smoothing"):
        nl.grad(lambda y: si.UnivariateSpline(X, y, s=0.1)(1.0))(Y)
