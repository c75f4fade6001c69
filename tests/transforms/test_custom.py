"""Custom rules and checkpoints. The rules here are wrong on purpose, to show that they are used."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import numlift as nl
from numlift.ir import Interpreter

X = np.array([0.3, -1.2, 2.0])


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return nl.jit if request.param == "jit" else lambda f: f


@nl.custom_jvp
def by_jvp(x, scale=2.0):
    return scale * np.exp(x)


@by_jvp.defjvp
def _(primals, tangents):
    result = by_jvp(*primals)
    return result, 3 * result * tangents[0] + 5 * tangents[1]


@nl.custom_jvp
def by_terms(x, scale=2.0):
    return scale * np.exp(x)


by_terms.defjvps(lambda t, result, x, scale: 3 * result * t, lambda t, result, x, scale: 5 * t)


@nl.custom_vjp
def by_vjp(x, scale=2.0):
    return scale * np.exp(x)


by_vjp.defvjp(lambda *args: (by_vjp(*args),) * 2, lambda result, g: (3 * result * g, 5 * g))

each_form = pytest.mark.parametrize("f", [by_jvp, by_terms, by_vjp], ids=lambda f: f.__name__)


@each_form
def test_the_rule_serves_both_modes_at_every_order(wrap, f):
    value = 2 * np.exp(0.5)
    assert_allclose([f(0.5), wrap(f)(0.5), pickle.loads(pickle.dumps(f))(0.5)], value)
    assert_allclose(wrap(nl.jacfwd(f, (0, 1)))(0.5, 2.0), [3 * value, 5])
    assert_allclose(wrap(nl.grad(f, (0, 1)))(0.5, 2.0), [3 * value, 5])
    assert_allclose(wrap(nl.hessian(f))(0.5), 9 * value)
    assert_allclose(wrap(nl.grad(nl.jacfwd(nl.grad(f))))(0.5), 27 * value)


@each_form
def test_the_rule_survives_vmap_with_a_shared_argument(wrap, f):
    def total(x, scale):
        return nl.vmap(lambda item: f(item, scale=scale))(x).sum()

    for mode in (nl.grad, nl.jacfwd):
        of_x, of_scale = wrap(mode(total, (0, 1)))(X, 2.0)
        assert_allclose([*of_x, of_scale], [*(6 * np.exp(X)), 15])
    assert_allclose(wrap(nl.vmap(nl.grad(f)))(X), 6 * np.exp(X))


@each_form
def test_the_rule_survives_loops_and_branches(f):
    def iterate(x):
        for _ in range(80):
            x = f(x, 0.1) if x > 0 else x
        return x

    x, slope = 0.5, 1.0
    for _ in range(80):
        x = 0.1 * np.exp(x)
        slope *= 3 * x
    for mode in (nl.grad, nl.jacfwd):
        assert_allclose(nl.jit(mode(iterate))(0.5), slope)
    total = nl.grad(lambda x: nl.vmap(iterate)(x).sum())
    assert_allclose(nl.jit(total)(np.array([0.5, -1])), [slope, 1])


@each_form
def test_zeros_are_strong_in_a_rule(wrap, f):
    assert wrap(nl.grad(lambda x: np.where(x < 9, f(x), x)))(1000.0) == 1


def test_a_rule_covers_a_function_with_no_derivative(wrap):
    @nl.custom_jvp
    def bessel(x):
        return special.hyp0f1(1.0, x)

    bessel.defjvps(lambda t, result, x: t * special.hyp0f1(2.0, x))
    assert_allclose(wrap(nl.vmap(nl.grad(bessel)))(X), special.hyp0f1(2.0, X))


def test_a_rule_runs_its_effects_once(wrap, capsys):
    @nl.custom_jvp
    def noisy(x):
        print("called")
        return np.round(x)

    noisy.defjvp(lambda primals, tangents: (noisy(*primals), tangents[0]))
    assert wrap(nl.hessian(lambda x: noisy(x) ** 3))(2.2) == 12
    assert capsys.readouterr().out == "called\n"


def test_a_rule_may_loop_over_primals_and_tangents_together():
    @nl.custom_jvp
    def power(x):
        return x**101

    @power.defjvp
    def _(primals, tangents):
        (x,), (t,) = primals, tangents
        value, slope = x, t
        for _ in range(100):
            value, slope = value * x, slope * x + value * t
        return value, slope

    assert_allclose(nl.jit(nl.value_and_grad(power))(1.01), [1.01**101, 101 * 1.01**100])


def test_nested_values_constants_and_absent_cotangents(wrap):
    @functools.partial(nl.custom_vjp, nondiff_argnums=(1,))
    def clipped(tree, limit, ignored):
        return {"same": tree["x"], "count": tree["n"] + 1}

    clipped.defvjp(
        lambda tree, limit, ignored: (clipped(tree, limit, ignored), None),
        lambda limit, _, g: ({"x": np.clip(g["same"], *limit), "n": None}, None),
    )

    def loss(x, y):
        result = clipped({"x": x, "n": 1}, (-1, 1), [y, y])
        return np.sum(result["same"] ** result["count"])

    of_x, of_y = wrap(nl.grad(loss, (0, 1)))(X, 1.0)
    assert_array_equal([*of_x, of_y], [0.6, -1, 1, 0])


def scaled_by(factor):
    f = nl.custom_jvp(lambda x: factor * np.sin(x))
    f.defjvps(lambda t, result, x: factor * t)
    return f


@pytest.mark.parametrize("mode", [nl.grad, nl.jacfwd])
def test_closed_over_tracers(wrap, mode):
    def f(factor, x):
        return scaled_by(factor)(x)

    assert_allclose(wrap(nl.vmap(mode(f, 1), (0, None)))(X, 0.5), X)
    assert_allclose(wrap(mode(lambda x: nl.vmap(f, (0, None))(X, x).sum()))(0.5), X.sum())
    assert_allclose(wrap(mode(f, 0))(2.0, 0.5), np.sin(0.5))
    assert_allclose(wrap(mode(f, (0, 1)))(2.0, 0.5), [np.sin(0.5), 2])


def with_rule(rule, **options):
    f = nl.custom_jvp(lambda x: x, **options)
    f.defjvp(rule)
    return f


def with_rules(fwd, bwd):
    f = nl.custom_vjp(lambda x: x)
    f.defvjp(fwd, bwd)
    return f


@pytest.mark.parametrize(
    ("f", "kind", "message"),
    [
        (nl.custom_jvp(np.sin), TypeError, "`sin` has no rule yet"),
        (with_rule(lambda x, t: t[0]), TypeError, r"Return \(result, tangent\)"),
        (with_rule(lambda x, t: (x[0], t[0][:2])), ValueError, r"tangent must be float64\[3\]"),
        (with_rule(lambda x, t: (x, t), nondiff_argnums=[1]), ValueError, "for 1 arguments"),
        (with_rules(lambda x: x, lambda _, g: (g,)), TypeError, r"Return \(result, residuals\)"),
        (with_rules(lambda x: (x, None), lambda _, g: g), ValueError, "expected a tuple"),
        (with_rules(lambda x: (x, None), lambda _, g: (g, g)), ValueError, "does not match"),
    ],
)
def test_a_faulty_rule_is_explained(f, kind, message):
    with pytest.raises(kind, match=message):
        nl.jacrev(f)(X)


def relax(x, rate, decorate):
    def sweep(x):
        for _ in range(70):
            x = x + rate * np.sin(x)
        return x

    for _ in range(70):
        x = decorate(sweep)(x)
    return x.sum()


def test_a_checkpoint_keeps_less_and_changes_nothing(monkeypatch):
    largest, step = [], Interpreter.step

    def watching(self, equation):
        step(self, equation)
        largest[-1] = max([largest[-1], *(self.read(var).size for var in equation.results)])

    plain = nl.jit(nl.grad(relax, (0, 1)))(X, 1e-4, lambda f: f)
    checkpointed = nl.jit(nl.grad(relax, (0, 1)), engine="numpy")
    largest.append(0)
    monkeypatch.setattr(Interpreter, "step", watching)
    for got, want in zip(checkpointed(X, 1e-4, nl.checkpoint), plain, strict=True):
        assert_allclose(got, want)
    assert 70 * X.size <= largest[0] < 2 * 70 * X.size


def test_a_checkpoint_composes_and_draws_once(wrap):
    def f(x, w):
        return np.sum(nl.vmap(nl.checkpoint(lambda y: np.sin(w * y)))(x) ** 2)

    nl.check_grads(wrap(f), (X, 0.7))
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert wrap(nl.grad(nl.checkpoint(lambda x: x * rng.normal())))(1.0) == twin.normal()


def test_check_grads_finds_the_order_at_which_a_rule_is_wrong():
    f = nl.custom_jvp(np.sin)
    f.defjvps(lambda t, result, x: t * np.cos(nl.stop_gradient(x)))
    for x in (X, X.astype(np.float32)):
        nl.check_grads(lambda tree: (np.tanh(tree["x"]), np.argmax(tree["x"])), [{"x": x}])
        nl.check_grads(f, (x,), order=1)
        with pytest.raises(AssertionError, match="rev over rev differs"):
            nl.check_grads(f, (x,), modes=["rev"])
    with pytest.raises(AssertionError, match="fwd differs"):
        nl.check_grads(by_vjp, (0.5,))
