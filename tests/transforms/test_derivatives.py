"""The calling conventions of the derivatives, against closed forms."""

import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import numlift as nl
from numlift.errors import UnsupportedError

X = np.array([0.3, -1.2, 2.0])
A = np.array([[1.0, 2.0, -1.0], [0.5, 0.0, 3.0]])


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return nl.jit if request.param == "jit" else lambda f: f


def quartic(x):
    return np.sum(x**4)


@nl.grad
def decorated(x):
    return np.sum(x**2)


class Pair(NamedTuple):
    scale: float
    shift: np.ndarray


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    label: str


def test_results_are_numpy_values_of_the_arguments_dtype(wrap):
    value, slope = wrap(nl.value_and_grad(np.sin))(1.0)
    assert (type(value), type(slope)) == (np.float64, np.float64)
    assert_allclose([value, slope], [np.sin(1), np.cos(1)])
    single = X.astype(np.float32)
    assert wrap(nl.grad(lambda x: quartic(x * A)))(single).dtype == np.float32
    assert_array_equal(wrap(nl.grad(lambda x: 2.0))(single), np.zeros(3, np.float32), strict=True)


def test_argnums_keywords_and_aux(wrap):
    def f(a, n, b, *, function):
        return n * np.sum(a * b**function), {"count": n + 1, "name": "f"}

    (of_b, of_a), aux = wrap(nl.grad(f, (-1, 0), has_aux=True))(2.0, 3, X, function=2)
    assert_allclose(of_a, 3 * X @ X)
    assert_allclose(of_b, 12 * X)
    assert aux == {"count": 4, "name": "f"}


def test_nested_arguments_give_nested_gradients(wrap):
    def f(tree):
        pair, model = tree["pair"], tree["models"][0]
        return pair.scale * np.sum(model.weights @ (X + pair.shift))

    tree = {"pair": Pair(2.0, np.ones(3)), "models": [Model(A, "a")], "nothing": None}
    gradient = wrap(nl.grad(f))(tree)
    assert_allclose(gradient["pair"].scale, np.sum(A @ (X + 1)))
    assert_allclose(gradient["pair"].shift, 2 * A.sum(0))
    assert_allclose(gradient["models"][0].weights, [2 * (X + 1)] * 2)
    assert gradient["nothing"] is None


def test_one_array_passed_twice_is_two_arguments(wrap):
    assert_allclose(wrap(nl.grad(lambda a, b: np.sum(a * b * b)))(X, X), X * X)


def test_a_closed_over_tracer_is_not_confused_with_the_argument(wrap):
    def outer(x):
        return x * nl.grad(lambda y: (x + y) * x * y)(x)

    assert_allclose(wrap(nl.grad(outer))(2.0), 36.0)


@pytest.mark.parametrize("jacobian", [nl.jacfwd, nl.jacrev])
def test_jacobian_blocks_have_the_results_axes_first(wrap, jacobian):
    def f(m, x, s):
        return {"image": s * m @ x, "norm": x @ x}, s

    blocks, aux = wrap(jacobian(f, (0, 1, 2), has_aux=True))(A, X, 2.0)
    expected = {
        "image": (2 * np.einsum("ij,k->ijk", np.eye(2), X), 2 * A, A @ X),
        "norm": (np.zeros((2, 3)), 2 * X, np.float64(0)),
    }
    for name, row in expected.items():
        for got, want in zip(blocks[name], row, strict=True):
            assert_allclose(got, want, strict=True)
    assert aux == 2.0


@pytest.mark.parametrize("result", [np.sum, lambda y: y], ids=["scalar", "vector"])
def test_hessian_is_the_jacobian_of_the_jacobian(wrap, result):
    def f(p):
        return result(np.sin(p["m"] @ p["x"] * p["s"]) * p["m"][0, 1])

    point = {"m": A, "s": 0.7, "x": X}
    got, want = wrap(nl.hessian(f))(point), nl.jacrev(nl.jacfwd(f))(point)
    for row in point:
        for column in point:
            assert_allclose(got[row][column], want[row][column], atol=1e-13, strict=True)


def test_hessian_is_exactly_symmetric_unless_a_value_is_held(wrap):
    symmetric = wrap(nl.hessian(lambda x: special.logsumexp(np.sin(A @ x))))(X)
    assert_array_equal(symmetric, symmetric.T)
    held = wrap(nl.hessian(lambda x: x[0] * nl.stop_gradient(x)[1] * x[1]))(X[:2])
    assert_allclose(held, [[0, X[1]], [X[1], 0]])


def test_derivatives_with_respect_to_an_empty_array(wrap):
    assert wrap(nl.hessian(quartic))(np.zeros(0)).shape == (0, 0)
    assert wrap(nl.jacrev(lambda x: x[:0]))(X).shape == (0, 3)


def test_jvp(wrap):
    def f(x, p):
        return (p["s"] * A @ x, np.argmax(x)), "aux"

    def push(x, t):
        return nl.jvp(f, (x, {"s": 2.0}), (t, {"s": 1}), has_aux=True)

    (value, _), (tangent, of_integer), aux = wrap(push)(X, np.ones(3))
    assert_allclose(value, 2 * A @ X)
    assert_allclose(tangent, A @ (X + 2))
    assert (of_integer, aux) == (0, "aux")


def test_a_pullback_can_be_kept_reused_and_transformed(wrap):
    value, pullback = wrap(lambda x: nl.vjp(lambda y: np.exp(A @ y), x))(X)
    jacobian = value[:, None] * A
    for cotangent in np.eye(2):
        assert_allclose(pullback(cotangent), [cotangent @ jacobian])
    assert_allclose(wrap(nl.vmap(pullback))(np.eye(2)), [jacobian])


def test_a_result_whose_size_depends_on_the_data(wrap):
    def f(x):
        return x[x > 0] ** 2

    _, pullback = nl.vjp(f, X)
    assert_allclose(pullback(np.array([1.0, 10.0])), [[0.6, 0, 40]])
    for jacobian in (nl.jacfwd, nl.jacrev):
        assert_allclose(wrap(jacobian(f))(X), [[0.6, 0, 0], [0, 0, 4]])


def test_writes_reach_the_arguments(wrap):
    def f(x, log):
        x *= 2
        log[0] = x[1]
        return x @ x

    x, log = X.copy(), np.zeros(2)
    assert_allclose(wrap(nl.grad(f))(x, log), 8 * X)
    assert_allclose([*x, *log], [*(2 * X), -2.4, 0])


@pytest.mark.parametrize("jacobian", [nl.jacfwd, nl.jacrev])
def test_a_jacobian_draws_once(wrap, jacobian):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    f = wrap(jacobian(lambda x: x * rng.normal(size=3)))
    for _ in range(2):
        assert_allclose(f(X), np.diag(twin.normal(size=3)))


def test_methods_and_pickles():
    class Spring:
        stiffness = 3.0

        def energy(self, x):
            return self.stiffness * x**2 / 2

        force = nl.grad(energy, argnums=1)

    assert Spring().force(2.0) == nl.grad(Spring().energy)(2.0) == 6
    assert decorated.__name__ == "decorated"
    for f in (decorated, nl.hessian(quartic), nl.vmap(nl.grad(quartic))):
        assert_array_equal(pickle.loads(pickle.dumps(f))(X), f(X))


def test_a_function_with_no_derivative_is_fine_where_none_is_needed(wrap):
    def f(x):
        return np.sum(
            np.where(special.kolmogorov(x) < 1, x, 0) * special.kolmogorov(nl.stop_gradient(x))
        )

    for derivative in (nl.grad, nl.jacfwd):
        assert_allclose(wrap(derivative(f))(X), (X > 0) * special.kolmogorov(X))


@pytest.mark.parametrize("derivative", [nl.grad, nl.jacfwd])
def test_an_unknown_derivative_shows_its_line(derivative):
    def f(x):
        return np.sum(special.kolmogorov(x))

    with pytest.raises(
        UnsupportedError, match=r"differentiate `kolmogorov`(.|\n)*special.kolmogorov\(x\)"
    ):
        derivative(f)(X)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: nl.grad(np.sin)(X), TypeError, r"one scalar, but it returned float64\[3\]"),
        (lambda: nl.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: nl.grad(lambda x: None)(1.0), TypeError, "returned None"),
        (lambda: nl.grad(np.argmax)(X), TypeError, "floating results"),
        (lambda: nl.grad(np.sin)(2), TypeError, r"args\[0\] is int64"),
        (lambda: nl.grad(len)({"n": np.arange(2)}), TypeError, r"args\[0\]\['n'\] is int64"),
        (lambda: nl.grad(lambda x: 1.0)(object()), TypeError, "register_container"),
        (lambda: nl.grad(np.sin, 1)(1.0), TypeError, "has 1 positional"),
        (lambda: nl.grad(np.add, (0, -2))(1.0, 2.0), ValueError, "repeats"),
        (lambda: nl.grad(np.sin, "x"), TypeError, "argnums must be"),
        (lambda: nl.grad(np.sin, has_aux=True)(1.0), TypeError, "needs a pair"),
        (lambda: nl.grad(3), TypeError, "expected a function"),
        (lambda: nl.jvp(np.sin, X, X), TypeError, "takes tuples"),
        (lambda: nl.jvp(np.sin, (X,), (X[:2],)), ValueError, r"tangents\[0\] must be float64\[3\]"),
        (lambda: nl.jvp(np.sin, (X,), (X, X)), ValueError, "expected the structure"),
        (lambda: nl.vjp(np.sin, X)[1](1.0), ValueError, r"cotangent must be float64\[3\]"),
    ],
)
def test_misuse_is_explained(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
