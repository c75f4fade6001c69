"""Complex numbers and float16, from the compositions down to machine code."""

import itertools

import numpy as np
import pytest
from ops.harness import build

import numlift as nl
from numlift.engines.native.prepare.legalise import legalise
from numlift.errors import NumliftError
from numlift.ir import check, execute

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1.5, -2.0, 1e-300, 709.9, np.inf, -np.inf, np.nan]
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}, key=repr
)


def normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


def compiled(function):
    return nl.jit(function, engine="native", fallback="error")


def assert_like(got, want, rtol=1e-13):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_like(*pair, rtol)
    else:
        assert (got.dtype, got.shape) == (np.result_type(want), np.shape(want))
        np.testing.assert_allclose(got, want, rtol=rtol, atol=0)


def with_loop(code):
    return [f for f in UFUNCS if any(loop.startswith(code * f.nin + "->") for loop in f.types)]


def each_ufunc(functions):
    return lambda *operands: [f(*operands[: f.nin]) for f in functions]


@pytest.mark.parametrize(("code", "rtol"), [("D", 1e-14), ("F", 1e-5)])
def test_every_complex_ufunc(code, rtol):
    function, operands = each_ufunc(with_loop(code)), normal(2, 3000).astype(code)
    assert_like(compiled(function)(*operands), function(*operands), rtol)


def test_parts_at_infinities_zeros_and_nan():
    numbers = np.array([complex(*pair) for pair in itertools.product(EDGES, repeat=2)])
    functions = [f for f in with_loop("D") if f not in (np.multiply, np.square)]
    operands = [x.ravel() for x in np.meshgrid(numbers, numbers)]
    results = compiled(each_ufunc(functions))(*operands)
    for f, got in zip(functions, results, strict=True):
        want = f(*operands[: f.nin])
        rtol = 1e-13 if f in (np.power, np.float_power) else 1e-14  # The angle's error is absolute.
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(want), rtol=rtol, err_msg=f.__name__)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 7, 99, 100, 0, -1, -2, -3, -6, 2.5, 3 + 1j])
def test_constant_powers(exponent):
    def function(z):
        return np.power(z, exponent)

    edges = np.array([complex(*pair) for pair in itertools.product(EDGES, repeat=2)])
    got, want = compiled(function)(edges), function(edges)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(want), rtol=1e-13)
    for code, rtol in [("D", 1e-13), ("F", 1e-4)]:
        z = np.exp(normal(300) / 8).astype(code)
        assert_like(compiled(function)(z), function(z), rtol)


def recurrence(z, c):
    out = np.zeros(100, complex)
    for i in range(1, 100):
        out[i] = out[i - 1] * c / 2 + z[i % 4, 0]
        out[0] -= out[i].imag
    return out


def escape_time(z, c):
    w, steps = 0j, 0
    while abs(w) < 2 and steps < 500:
        w = w * w + c
        steps += 1
    return w + steps * z[0, 0]


def writes(z, c):
    out = z.copy()
    out[[0, 2], 1] = c
    out[out.real > 1] *= 2
    out.imag = abs(z)
    np.add.at(out, [1, 1], z[0])
    np.multiply.at(out, [3, 3], z[1])
    return out


PROGRAMS = {
    "reductions": lambda z, c: (z.sum(0), z.prod(), z.mean(), z.var(1), z.max(0), np.argmin(z)),
    "running": lambda z, c: (z.cumsum(1), z.cumprod(0), np.nansum(z), z.any()),
    "products": lambda z, c: (z @ z.conj().T, np.vdot(z, z * c), np.einsum("ij,ij->j", z, z.real)),
    "layout": lambda z, c: (z.T[::-1], np.concatenate([z, z.real]), z.reshape(-1)[[7, 1]], z[1, 2]),
    "order": lambda z, c: (np.sort(z), np.argsort(z, 0), np.where(z.imag > 0, z, c)),
    "mask": lambda z, c: z[z.real > 0] * c,
    "parts": lambda z, c: (np.angle(z), z.round(1), complex(c.imag, z[0, 0].real) * z, z**c),
    "precision": lambda z, c: (z.astype("F").astype("D"), z.real.astype("f").astype("F")),
    "python": lambda z, c: z * (1 / c + c.conjugate() ** 2 - abs(c)),
    "items": lambda z, c: np.array([z[0, 0].item() * c, *z[1].tolist()]),
    "constants": lambda z, c: z * np.array([1j, 2, 3 - 1j]) + np.full(3, 1 + 2j),
    "interp": lambda z, c: (np.interp(z.real, [-1, 0, 1], z[0]), np.correlate(z[:, 0], z[0])),
    **{f.__name__: f for f in (recurrence, escape_time, writes)},
}


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_agree_with_numpy(name, engine):
    z, c = np.random.default_rng(1).normal(size=(3, 16)).view(complex).T[::2], 0.3 + 0.4j
    got = nl.jit(PROGRAMS[name], engine=engine, fallback="error")(z, c)
    assert_like(got, PROGRAMS[name](z, c))


def test_the_legalised_program_is_sound_and_has_the_same_bytes():
    def function(z, x):
        return np.sqrt(z) * x, np.fft.fft(z), np.spacing(x)

    z, x = normal(5), RNG.normal(size=5).astype("e")
    legal = legalise(build(function, [z, x])[0])
    check(legal)
    results = execute(legal, [z.view("d").reshape(5, 2), x.view("H")])
    for got, want in zip(results, function(z, x), strict=True):
        assert_like(got.ravel().view(want.dtype), want)


def test_a_large_product():
    a, b = normal(90, 80), normal(70, 80)
    assert_like(compiled(lambda a, b: a @ b.T)(a, b), a @ b.T, 1e-12)


def test_a_write_through_a_part_is_never_lost():
    def function(z):
        z = z + 1
        z.real[0] = 0
        return z

    with pytest.raises(NumliftError, match="view"):
        compiled(function)(normal(3))


def test_errstate_sees_an_overflow():
    def function(z):
        with np.errstate(over="raise"):
            return np.exp(z)

    with pytest.raises(FloatingPointError):
        compiled(function)(np.array([1000 + 1j]))


def test_python_complex_keeps_its_errors():
    with pytest.raises(ZeroDivisionError):
        compiled(lambda c: 1 / c)(0j)
    with pytest.raises(TypeError):
        compiled(lambda c: c < 1)(1j)
    with pytest.raises(TypeError):
        compiled(lambda c: float(c))(1j)


@pytest.mark.parametrize(
    "function", [f for f in with_loop("D") if not any(t.endswith("?") for t in f.types)], ids=repr
)
def test_ufunc_derivatives(function):
    nl.check_grads(function, tuple(normal(function.nin, 4) + 0.1), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["reductions", "running", "products", "order", "writes", "python"])
def test_program_derivatives(name):
    nl.check_grads(PROGRAMS[name], (normal(4, 3), 0.3 + 0.4j), order=1)


def test_the_gradient_is_the_conjugate_of_steepest_ascent():
    z = normal(5)
    assert_like(compiled(nl.grad(lambda z: np.sum(abs(z) ** 2)))(z), 2 * z.conj())
    assert_like(nl.vjp(np.sin, z)[1](np.ones(5, complex))[0], np.cos(z))
    assert_like(nl.jacfwd(lambda x: np.exp(1j * x))(0.5), 1j * np.exp(0.5j))
    assert nl.grad(lambda z: abs(z))(0j) == 0


def test_gradient_through_a_compiled_loop():
    def loss(z):
        return np.sum(abs(recurrence(z, z[0, 1])) ** 2)

    z = normal(4, 3) / 2
    assert_like(compiled(nl.grad(loss))(z), nl.grad(loss)(z), 1e-11)


def test_half_a_jacobian_is_refused():
    for transform in (nl.jacfwd, nl.hessian):
        with pytest.raises(TypeError, match="real arguments"):
            transform(abs)(1j)
    for transform in (nl.grad, nl.jacrev):
        with pytest.raises(TypeError, match="real floating results"):
            transform(lambda x: x * 1j)(1.0)


HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def test_every_float16_converts_both_ways():
    wide, negated = compiled(lambda x: (x.astype("d"), -x))(HALVES)
    np.testing.assert_array_equal(wide, HALVES.astype("d"))
    numbers = ~np.isnan(HALVES)
    assert negated[numbers].tobytes() == (-HALVES)[numbers].tobytes()
    assert np.isnan(negated[~numbers]).all()


@pytest.mark.parametrize("code", "fd")
def test_rounding_to_float16_at_every_tie(code):
    steps = np.append(np.sort(HALVES[np.isfinite(HALVES)]).astype(code), [65536, np.inf]).astype(
        code
    )
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert compiled(lambda x: x.astype("e"))(x).tobytes() == x.astype("e").tobytes()


def test_every_float16_ufunc():
    function, operands = each_ufunc(with_loop("e")), RNG.normal(0, 3, (2, 500)).astype("e")
    assert_like(compiled(function)(*operands), function(*operands), 1e-3)


def test_float16_rounds_after_each_operation():
    def function(x):
        total = x[0]
        for i in range(len(x)):
            total = total * np.float16(0.99) + x[i]
        y = x.copy()
        np.add.at(y, [1, 1, 1], x[:3])
        return total, x * x / 3 + x, np.cumsum(x), y, x.max(), np.sort(x), x[x > 1], x.sum()

    x = RNG.normal(1, 1, 3000).astype("e")
    assert_like(compiled(function)(x), function(x), 0)


def test_float16_gradient():
    x = np.array([0.5, 2, -3], "e")
    assert_like(compiled(nl.grad(lambda x: np.sum(x * x)))(x), 2 * x, 0)


def parts(z):
    return [z.real, z.imag]


@pytest.mark.parametrize("exponent", [-1, 0.5, 3])
def test_the_power_operator_and_function_each_place_nan_as_in_numpy(exponent):
    def powers(z, traced):
        updated = z.copy()
        updated **= exponent
        results = z**exponent, z**traced, updated, np.power(z, exponent), np.power(z, traced)
        return list(map(parts, results))

    edges = [0.0, 1.5, -2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(edges, repeat=2)])
    assert_like(compiled(powers)(z, exponent), powers(z, exponent))


def test_a_complex_convolution_is_finite_where_numpys_is():
    def finite(a, v):
        return np.isfinite(np.convolve(a, v))

    a, v = np.array([1 + 1j, np.inf, 2, 3j, 1, 2]), np.array([1 + 2j, 2, 1j])
    np.testing.assert_array_equal(compiled(finite)(a, v), finite(a, v))


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_a_half_precision_transform_has_numpys_scale(norm):
    def transforms(x):
        return [f(x, norm=norm) for f in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)]

    x = np.linspace(0.3, 2, 12, dtype=np.float16) ** 2
    assert_like(compiled(transforms)(x), transforms(x), 2e-6)


@pytest.mark.parametrize(("dtype", "edge"), [("f2", 11.09), ("f4", 88.72), ("f8", 709.78)])
def test_i0_overflows_where_numpys_does(dtype, edge):
    x = np.array([edge - 0.1, edge + 0.1, -edge - 0.1, np.inf], dtype)
    assert_like(compiled(lambda x: np.i0(x))(x), np.i0(x), 4 * np.finfo(dtype).eps)
