"""Array subclasses written in Python, and wrappers of arrays, against plain NumPy."""

import copy
import functools
import os
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.errors import NumliftError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

V = np.array([0.7, 2.1, 1.3])
M = np.array([[2.0, 0.5, 0.1], [0.5, 3.0, 0.4], [0.1, 0.4, 4.0]])
ORDER = np.array([2, 0, 1])


def some(lines, step):
    """One case in ``step``, or all of them under ``NUMLIFT_TEST_ALL``."""
    cases = [case.strip() for line in lines.strip().splitlines() for case in line.split(";")]
    return cases if os.environ.get("NUMLIFT_TEST_ALL") else cases[::step]


class Tagged(np.ndarray):
    """Keeps a tag, and notes whether a ufunc made it."""

    def __new__(cls, values, tag):
        array = np.asarray(values).view(cls)
        array.tag = tag
        return array

    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)

    def __array_wrap__(self, array, context=None, return_scalar=False):
        wrapped = super().__array_wrap__(array, context, return_scalar)
        wrapped.made_by = context and (context[0].__name__, len(context[1]), context[2])
        return wrapped


class Urgent(Tagged):
    __array_priority__ = 5.0

    def __getitem__(self, key):
        item = super().__getitem__(key)
        return item if isinstance(item, np.ndarray) else Urgent(item, "item")


class Length(np.ndarray):
    """Numbers in metres to some ``power``, by the two protocols that override NumPy."""

    power = 0

    def __new__(cls, values, power=1):
        values = np.array(values, float)
        array = super().__new__(cls, values.shape)
        np.ndarray.__setitem__(array, ..., values)
        array.power = power
        return array

    def __array_finalize__(self, parent):
        self.power = getattr(parent, "power", 0)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **options):
        powers = [getattr(x, "power", 0) for x in inputs]
        if ufunc in (np.add, np.subtract, np.greater) and len(set(powers)) > 1:
            raise TypeError("the units differ")
        rules = {np.multiply: sum(powers), np.divide: powers[0] - powers[-1]}
        rules |= {np.square: 2 * powers[0], np.add: powers[0], np.subtract: powers[0]}
        if ufunc not in rules and ufunc is not np.greater:
            return NotImplemented
        if out:
            options["out"] = (out[0].view(np.ndarray),)
        result = super().__array_ufunc__(ufunc, method, *map(np.asarray, inputs), **options)
        if ufunc is np.greater:
            return result
        result = out[0] if out else np.asarray(result).view(Length)
        result.power = rules[ufunc]
        return result

    def __array_function__(self, function, types, args, kwargs):
        if function is np.concatenate:
            return Length(function._implementation([np.asarray(x) for x in args[0]]), self.power)
        if function is np.sort:
            return NotImplemented
        return super().__array_function__(function, types, args, kwargs)


class Boxed(np.lib.mixins.NDArrayOperatorsMixin):
    """No array itself, but it holds one."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [x.values if isinstance(x, Boxed) else x for x in inputs]
        return Boxed(getattr(ufunc, method)(*inputs, **options))

    def __array_function__(self, function, types, args, kwargs):
        return Boxed(function(self.values, *args[1:], **kwargs) + len(types))


def assert_same(got, expected):
    if isinstance(expected, tuple | list):
        assert (type(got), len(got)) == (type(expected), len(expected))
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ma.MaskedArray):
        assert type(got) is type(expected)
        assert (got is np.ma.masked) == (expected is np.ma.masked)
        assert_array_equal(got.mask, expected.mask, strict=True)
        got, expected = got.view(np.ma.MaskedArray), expected.view(np.ma.MaskedArray)
        assert_allclose(got.filled(), expected.filled(), rtol=1e-10, atol=1e-12, strict=True)
    elif isinstance(expected, np.ndarray | np.generic):
        assert type(got) is type(expected)
        assert getattr(got, "__dict__", None) == getattr(expected, "__dict__", None)
        assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-10, atol=1e-12, strict=True)
    elif isinstance(expected, Boxed):
        assert_same(got.values, expected.values)
    else:
        assert got == (pytest.approx(expected) if type(expected) is float else expected)


def compiled(function, engine="numpy"):
    return nl.jit(function, engine=engine, fallback="error")


def differences(function, x, step=1e-6):
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + u) - function(x - u) for u in units], x.shape) / (2 * step)


@pytest.fixture
def function_of(tmp_path):
    """Makes a function with source, from its statements and a last expression."""

    def make(*lines):
        *statements, result = (part for line in lines for part in line.split(" | "))
        body = "".join(f"    {line}\n" for line in (*statements, f"return {result}"))
        (path := tmp_path / "case.py").write_text(text := f"def function(x, y):\n{body}")
        exec(compile(text, str(path), "exec"), namespace := dict(globals(), copy=copy))
        return namespace["function"]

    return make


def check(function):
    ours = compiled(function)
    for x, y in ((V, M), (V[::-1] * 1.1, M * 0.9)):
        with warnings.catch_warnings(action="ignore"):
            assert_same(ours(x.copy(), y.copy()), function(x.copy(), y.copy()))


PROTOCOL = """
v + 1; 2.0 / v; x * v; v * u; u * v; v @ m; -v; abs(v); v ** 2; v ** 0.5; 2 ** v; v > 1; v == None
x[0] * v; [1, 2, 3] * v; divmod(v, 2); np.modf(v); np.add(v, 1, subok=False); np.add.outer(v, u)
np.add(x, 1, out=v); np.add(v, 1, x); np.add.accumulate(v); np.add.reduceat(v, [0, 2]); m.sum(0)
np.add.at(v, [0, 0], 1) | v; v += 1 | v; x += v | x; v *= u | v; v[1:] = 0 | x; x[:2] = v[1:] | x
v[0]; u[0]; v[1:]; v[ORDER]; v[v > 1]; x[v > 1]; m[1]; m[..., None]; list(u); [r * 2 for r in m]
m.T; m.mT; v.real; v.imag; (v * 1j).conj(); m.flat[1:3]; m.ravel(); m.flatten(); m.reshape(9, 1)
v.copy(); copy.copy(v); copy.deepcopy(v); v.astype(np.float32); v.astype(int, subok=False); v.view()
v.view(Urgent); v.view(np.ndarray); v.view(type=Urgent); np.ndarray.view(x, Tagged); v.sum()
v.mean(); v.std(); m.var(1); v.max(); m.min(0); v.prod(); (v > 1).any(); v.cumsum(); m.cumprod()
m.cumsum(1); m.argmax(0); v.argmin(); v.argsort(); v.clip(1, 2); v.round(); v.round(1); m.trace()
m.diagonal(); m.dot(u); y.dot(u); v.dot(v); v.take([1]); v.repeat(2); m[:1].squeeze(); v.sort() | v
v.fill(2) | v; v.tolist(); v[:1].item(); float(u[0]); len(m); 1.3 in v; v.nonzero()
type(v) is Tagged, isinstance(u, Tagged), isinstance(v, Urgent), isinstance(v, np.ndarray)
v.shape, v.ndim, v.size, v.dtype.kind, v.tag, hasattr(v, "other"), list(vars(v))
v.shape = 3, 1 | v, x; v.scale = x[0] | v.scale; del v.tag | hasattr(v, "tag"); sum(m); max(v)
np.asarray(v); np.asanyarray(v) is v; np.array(v, subok=True, ndmin=2); np.array([v, u])
v.__array__(); np.copy(v); np.zeros_like(v); np.ones_like(m, subok=False); np.full_like(v, 2)
np.where(v > 1, v, 0); np.concatenate([v, v]); np.concatenate([x, u]); np.stack([u, v])
np.vstack([u, m]); np.hstack([v, u]); np.sum(m, axis=1); np.mean(v); np.average(m, 0, v)
np.median(v); np.nansum(v); np.nanmean(m, 0); np.ptp(v); np.cumsum(v); np.diff(v); np.gradient(v)
np.trapezoid(v); np.sort(v); np.clip(v, 1, 2); np.transpose(m); np.moveaxis(m, 0, 1); np.flip(v)
np.roll(v, 1); np.tile(v, 2); np.expand_dims(v, 0); np.atleast_2d(v); np.squeeze(v)
np.reshape(m, -1); np.split(v, 3); np.append(v, 1); np.delete(v, 0); np.diag(v); np.tril(m)
np.kron(v, u); np.outer(v, v); np.inner(m, u); np.cross(v, u); np.dot(m, u); np.einsum("ij,j", m, v)
np.interp(v, x.cumsum(), v); np.convolve(v, v); np.correlate(u, v)
np.broadcast_to(v, (2, 3), subok=True); np.broadcast_arrays(v, m, subok=True); np.meshgrid(v, u)
np.linalg.solve(m, u); np.linalg.inv(m); np.linalg.eigh(m); np.linalg.svd(m); np.linalg.norm(v)
np.linalg.det(m); np.linalg.cholesky(m); np.linalg.matrix_power(m, 2); np.fft.rfft(v); np.cov(m)
np.linspace(v, u + 1, 3); np.polyval(v, u); np.isclose(v, 1.3); np.allclose(v, u); np.nan_to_num(v)
np.shape(v), np.ndim(v), np.size(v), np.iscomplexobj(v), np.isscalar(v), np.iterable(v); np.sinc(v)
np.angle(v); np.real(v); np.take_along_axis(v, ORDER, 0); np.float32(v); np.pad(v, 1)
np.quantile(v, 0.3); np.nanmax(v); np.count_nonzero(v); np.searchsorted(v.cumsum(), u)
np.ediff1d(v); np.column_stack([v, u]); np.select([v > 1], [v]); np.insert(v, 1, 0)
"""


@pytest.mark.parametrize("case", some(PROTOCOL, 4))
def test_numpy_calls_the_hooks_of_a_subclass(case, function_of):
    check(function_of('v, u, m = Tagged(x, "v"), Urgent(x * 2, "u"), Tagged(y, "m")', case))


OVERRIDES = """
a * a; x * a; a / a[:1]; x[0] * a; a ** 2; (a + a).sum(); a > a[::-1]; np.mean(a); np.diff(a)
a *= a | a; np.concatenate([a, a]); np.stack([a, a]); np.multiply.outer(a, a); np.square(a).power
b + 1; x * b; np.sin(b); x[0] - b; np.sum(b); np.roll(b, shift=1); np.asarray(b) * 2
Tagged(x, 1) * b
"""


@pytest.mark.parametrize("case", some(OVERRIDES, 2))
def test_a_class_may_override_numpy(case, function_of):
    check(function_of("a, b = Length(x), Boxed(x)", case))


@pytest.mark.parametrize("case", ["a + x", "np.exp(a)", "np.sort(a)"])
def test_what_an_override_rejects_raises(case, function_of):
    with pytest.raises(TypeError):
        nl.trace(function_of("a = Length(x)", case))(V, M)


MATRICES = """
m * m; m * v.T; 2 * m; y * m; m ** 2; m.I; m.H; m.A1; m[0]; m[:, 1]; m[1, 1]; m.sum(); m.sum(0)
m.mean(1); m.max(); m.ravel(); np.multiply(m, m); np.linalg.solve(m, v.T); np.vstack([m, v])
list(m); np.matrix([[x[0], 1], [2, x[1]]]); np.asmatrix(x); np.sum(m, 1); np.diag(m); np.trace(m)
m *= m | m
"""


@pytest.mark.parametrize("case", some(MATRICES, 3))
def test_matrices(case, function_of):
    check(function_of("m, v = np.matrix(y), np.matrix(x)", case))


MASKED = """
v + 1; v * m; x / v; v ** 2; v ** x; -v; v > 1; v == x; np.exp(v); np.log(v - 1); np.ma.log(x - 1)
np.ma.sqrt(x - 1); v.sum(); m.sum(0); v.mean(); m.mean(1); m.std(); m.var(0, ddof=1); v.max()
m.min(1); v.prod(); v.cumsum(); v.count(); m.count(0); v.filled(0); v.compressed(); v[0]; v[1]; m[1]
m[:, ORDER]; m.T; m.ravel(); m.reshape(1, 9); v.copy(); v.astype(np.float32); v.data; v.mask
v.argmax(); v.any(); v[0] = np.ma.masked | v; v[1] = 5 | v; v[:2] = v[1:] | v; v += x | v
v /= x - x[0] | v; v.mask = False | v; np.ma.masked_invalid(np.log(x - 1))
np.ma.masked_where(x > 1, x); np.ma.masked_less(x, 0); v.anom(); np.ma.masked_outside(x, 1, 2)
np.ma.masked_equal(x, x[0]); np.ma.fix_invalid(np.log(x - 1)); v.clip(1, 2)
np.ma.where(x > 1, v, 0); np.ma.concatenate([v, x]); np.ma.vstack([v, m]); np.ma.dot(m, v)
np.ma.sum(m); np.ma.average(m, 0, weights=x); np.ma.median(v); np.ma.sort(v); np.ma.maximum(v, 1)
np.ma.diff(m)
np.ma.getmaskarray(v), np.ma.is_masked(v), np.ma.isMaskedArray(x)
np.ma.filled(x, 0), np.ma.getdata(v)
np.sum(v); np.mean(m, axis=0); np.concatenate([v, v]); np.where(v > 1, v, 0); np.asarray(v)
np.ma.cov(m); np.ma.array(x, mask=[0, 1, 0], fill_value=7.0) * 2; np.ma.array([v, v])
np.ma.zeros(3) + x; np.ma.masked_all(3) + x; np.ma.masked_greater(x, 0).sum(); np.ma.masked * x
np.ma.outer(v, v); m.take([1])
"""


@pytest.mark.parametrize("case", some(MASKED, 5))
def test_masked_arrays(case, function_of):
    check(function_of("v, m = np.ma.masked_greater(x, 2), np.ma.array(y, mask=y < 0.2)", case))


def recompilations(function, *args):
    return len(nl.explain(function, *args).recompilations)


def test_arguments_are_read_at_each_call():
    def function(a, b):
        a[0] = 5.0
        a.tag = b.power
        return a, a[1:], b * b, np.ma.masked_less(np.asarray(b), 1).sum()

    ours = compiled(function, "native")
    for scale, power in ((1, 1), (1.1, 1), (1.2, 1), (1.3, 2)):
        given = [(Tagged(V * scale, "a"), Length(V * scale, power)) for _ in range(2)]
        got = ours(*given[0])
        assert_same(got, function(*given[1]))
        assert_same(given[0], given[1])
        assert got[0] is given[0][0]
        assert np.shares_memory(got[1], got[0])
    assert recompilations(ours, *given[0]) <= 2


def test_closed_over_instances_are_guarded():
    data, length = np.ma.array(V.copy(), mask=[0, 1, 0]), Length(V)

    def function(x):
        return ((data - x) ** 2).sum(), (length * x).power

    ours = compiled(function)
    for change in (
        lambda: None,
        lambda: data.__setitem__(0, np.ma.masked),
        lambda: data.__setitem__(1, 4.0),
        lambda: setattr(length, "power", 3),
    ):
        change()
        assert_same(ours(V * 2), function(V * 2))


def test_an_instance_may_change_in_a_loop_or_a_branch():
    def function(x, count):
        total, best = Length(x), np.ma.masked_greater(x, 2)
        for k in range(count):
            total = total + Length(x) * 0.5
            total += total
            best = best * 0.9 if x[0] * k > 1 else best + x
        return total, best

    ours = compiled(function, "native")
    for count in (30, 2, 17):
        assert_same(ours(V, count), function(V, count))
    assert recompilations(ours, V, 5) == 0


OBSERVED = np.ma.masked_invalid([1.0, np.nan, 0.4])
OBJECTIVES = {
    "a subclass as the result": lambda x: np.sum(np.sin(Tagged(x, "x")) ** 2),
    "units": lambda x: np.asarray((Length(x) * Length(x[::-1])).mean()) ** 2,
    "a matrix": lambda x: (np.matrix(x) * np.matrix(M * x).I * np.matrix(x).T)[0, 0],
    "missing data": lambda x: ((OBSERVED - x**2) ** 2).mean(),
    "a NaN that the mask hides": lambda x: np.ma.masked_invalid(np.log(x - 1) * x).sum(),
    "a power": lambda x: ((np.ma.array(x) - 1) ** 1.5).sum(),
    "a domain": lambda x: (np.ma.sqrt(x - 1) / np.ma.masked_greater(x, 2)).mean(),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_derivatives_and_batches(name):
    function, points = OBJECTIVES[name], np.stack([V, V * 1.1, V[::-1]])
    with np.errstate(invalid="ignore"):
        values, slopes = map(function, points), [differences(function, x) for x in points]
        gradient = nl.grad(function)
        assert_allclose(gradient(V), slopes[0], rtol=1e-6, atol=1e-8)
        assert_allclose(compiled(nl.jacfwd(function))(V), slopes[0], rtol=1e-6, atol=1e-8)
        both = compiled(nl.vmap(nl.value_and_grad(function)))(points)
        assert_allclose(np.asarray(both[0]), list(values))
        assert_allclose(both[1], slopes, rtol=1e-6, atol=1e-8)
        curvature = differences(lambda x: compiled(gradient)(x)[2], V[:], 1e-5)
        assert_allclose(nl.hessian(function)(V)[2], curvature, rtol=1e-5, atol=1e-7)


def test_a_traced_mask_under_a_derivative_in_a_loop():
    gradient = nl.grad(OBJECTIVES["missing data"])

    def descend(x):
        while x[2] > 1:
            x = x - 0.02 * gradient(x)
        return x

    assert_allclose(nl.vmap(descend)(V[None])[0], descend(V))


def test_a_derivative_by_a_subclass_is_by_its_elements():
    assert_same(nl.grad(lambda a: (a * a).sum())(OBSERVED), np.array([2.0, 0.0, 0.8]))
    assert_same(nl.jacrev(lambda a, b: a * b * a.power)(Length(V, 2), Length(V)), np.diag(2 * V))


def test_vmap_slices_a_subclass_by_its_own_subscripts():
    table = np.ma.array(M, mask=M < 0.2)
    assert_same(nl.vmap(lambda row: row * 2)(table), table * 2)
    assert_allclose(nl.vmap(lambda column: column.mean(), 1)(table), table.mean(0))
    assert_allclose(nl.vmap(lambda row: (row * row.T)[0, 0])(np.matrix(M)), (M * M).sum(1))
    assert_same(nl.vmap(lambda x, a: a * x, (0, None))(V, Length(V)), Length(np.outer(V, V)))
    with pytest.raises(UnsupportedError, match=r"np\.ma\.masked"):
        nl.vmap(lambda row: row.sum())(np.ma.masked_less(M, 2.5))


@pytest.mark.parametrize(
    "case",
    [
        "Tagged(x, 1).base",
        "Tagged(x, 1).byteswap()",
        "x.view(np.recarray) * 2",
        "np.r_[Tagged(x, 1), 2]",
        "np.packbits(Tagged(x, 1) > 1)",
        "np.ndarray.__new__(Tagged, 2, float, x, 8)",
        "__import__('scipy.linalg').linalg.solve(y, np.ma.masked_less(x, 1))",
    ],
)
def test_what_is_not_modelled_is_refused(case, function_of):
    with pytest.raises(NumliftError):
        compiled(function_of(case))(V, M)


class Powers(dict):
    def __missing__(self, name):
        return 0


class Registry:
    """Whatever guarded all of it would compile anew after each of its changes."""

    unrelated = 0

    def __iter__(self):
        return iter(())


class Unit:
    """It holds itself and a registry, as the units of libraries do."""

    def __init__(self, registry, **powers):
        self.registry = registry
        self.powers, self.reduced = Powers(powers), self

    def __eq__(self, other):
        return self.powers["m"] == other.powers["m"]

    def __hash__(self):
        return self.powers["m"]

    @staticmethod
    def __neg__():
        return -1


@functools.cache
def scale_of(unit, registry):
    return 1000.0 ** unit.powers["m"]


def test_the_bookkeeping_of_units_is_guarded_only_where_it_is_read():
    registry = Registry()
    metre, area = Unit(registry, m=1), Unit(registry, m=2)

    def function(x):
        if not registry or metre != area.reduced:
            x = x * scale_of(metre, registry) * -metre
        is_known = metre in (area, metre) and (1, area) != (1, metre)
        return Tagged(x * is_known, Unit(registry, m=3))

    ours = compiled(function)
    for registry.unrelated in range(3):
        got = ours(V)
        assert_allclose(np.asarray(got), np.asarray(function(V)))
        assert got.tag.reduced is got.tag is not ours(V).tag
        assert (type(got.tag.powers), got.tag.powers, got.tag.registry) == (
            Powers,
            {"m": 3},
            registry,
        )
    assert recompilations(ours, V) == 0
    area.powers["m"] = 1
    assert_allclose(np.asarray(ours(V)), np.asarray(function(V)))


def test_a_function_may_have_errstate_as_a_decorator():
    ours = compiled(np.errstate(divide="raise")(lambda x: 1 / x))
    assert_allclose(ours(V), 1 / V)
    with pytest.raises(FloatingPointError):
        ours(0 * V)
