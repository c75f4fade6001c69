"""Custom rules together with derivatives by the values that their functions close over.

Each body hides its argument from differentiation, so a result is right only if the rule is used.
"""

import functools
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import numlift as nl
from numlift.errors import UnsupportedError

THETA = np.array([0.7, 1.2])
X = np.array([0.3, -1.2, 2.0])
MODES = (nl.jacfwd, nl.jacrev)


def plain(rate, x):
    return np.tanh(rate * x)


def hidden(rate, x):
    return np.tanh(rate * nl.stop_gradient(x))


def by_terms(rate, x):
    f = nl.custom_jvp(lambda x: hidden(rate, x))
    f.defjvps(lambda tangent, result, x: rate * (1 - result**2) * tangent)
    return f(x)


def by_own_formula(rate, x):
    f = nl.custom_jvp(lambda x: hidden(rate, x))

    @f.defjvp
    def _(primals, tangents):
        result = plain(rate, *primals)
        return result, rate * (1 - result**2) * tangents[0]

    return f(x)


def summed_like(cotangent, x):
    return cotangent if np.shape(x) else cotangent.sum()


def by_vjp(rate, x):
    f = nl.custom_vjp(lambda x: hidden(rate, x))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (summed_like(g * rate / np.cosh(rate * x) ** 2, x),))
    return f(x)


by_nondiff_jvp = nl.custom_jvp(hidden, nondiff_argnums=(0,))


@by_nondiff_jvp.defjvp
def _(rate, primals, tangents):
    result = by_nondiff_jvp(rate, *primals)
    return result, rate * (1 - result**2) * tangents[0]


by_nondiff_vjp = nl.custom_vjp(hidden, nondiff_argnums=(0,))
by_nondiff_vjp.defvjp(
    lambda rate, x: ((y := by_nondiff_vjp(rate, x)), (y, x)),
    lambda rate, kept, g: (summed_like(g * rate * (1 - kept[0] ** 2), kept[1]),),
)

FORMS = [by_terms, by_own_formula, by_vjp, by_nondiff_jvp, by_nondiff_vjp]
each_form = pytest.mark.parametrize(
    "f", FORMS, ids=["terms", "own", "vjp", "nondiff", "nondiff_vjp"]
)


def on_numpy(function):
    return nl.jit(function, engine="numpy")


def agree(model, f, *arguments, orders=(1, 2), wrap=lambda function: function):
    """Every sequence of modes gives what it does for the function without a rule."""
    for order in orders:
        want = functools.partial(model, plain)
        for _ in range(order):
            want = nl.jacfwd(want)
        want = wrap(want)(*arguments)
        for modes in itertools.product(MODES, repeat=order):
            got = functools.partial(model, f)
            for mode in modes:
                got = mode(got)
            assert_allclose(wrap(got)(*arguments), want, atol=1e-12)


def test_the_rule_and_the_body_each_give_a_part():
    slopes = nl.jit(nl.grad(lambda theta: by_terms(theta[0], theta[1])))(THETA)
    assert_allclose(slopes, THETA[::-1] / np.cosh(0.84) ** 2)


@each_form
def test_both_modes_to_second_order(f):
    agree(lambda f, theta: f(theta[0], theta[1]) ** 2, f, THETA)


@each_form
def test_one_value_as_the_argument_and_closed_over(f):
    agree(lambda f, rate: f(rate, rate), f, 0.7)


@pytest.mark.parametrize("f", [by_terms, by_vjp])
def test_third_order(f):
    def model(f):
        return nl.jacfwd(nl.jacrev(nl.grad(lambda theta: f(theta[0], theta[1]))))

    assert_allclose(model(f)(THETA), model(plain)(THETA))


@each_form
def test_a_mixed_derivative_in_either_order(f):
    want = nl.grad(nl.grad(plain, 0), 1)(*THETA)
    for (outer, inner), first in itertools.product(itertools.product(MODES, MODES), (0, 1)):
        assert_allclose(outer(inner(f, first), 1 - first)(*THETA), want)


@pytest.mark.parametrize(
    ("f", "axes"),
    [
        (by_terms, (0, None)),
        (by_vjp, (0, None)),
        (by_nondiff_vjp, (None, 0)),
        (by_own_formula, (0, 0)),
    ],
)
def test_under_vmap(f, axes):
    def arguments(theta):
        return [x if axis is None else x * X for x, axis in zip(theta, axes, strict=True)]

    def total(f):
        return lambda theta: nl.vmap(f, axes)(*arguments(theta)).sum()

    for mode in (nl.grad, nl.jacfwd, nl.hessian):
        assert_allclose(mode(total(f))(THETA), mode(total(plain))(THETA))
    got, want = (nl.vmap(nl.grad(g, (0, 1)), axes)(*arguments(THETA)) for g in (f, plain))
    assert_allclose(got, want)


@pytest.mark.parametrize("f", [by_terms, by_nondiff_vjp])
def test_in_loops_and_branches(f):
    def iterate(f, theta):
        x = theta[1]
        for step in range(70):
            x = f(theta[0], x) + 0.3 if step % 3 else 0.9 * x
        return x

    agree(iterate, f, THETA, orders=[1], wrap=on_numpy)
    got, want = (nl.jit(nl.hessian(functools.partial(iterate, g)))(THETA) for g in (f, plain))
    assert_allclose(got, want)


@pytest.mark.parametrize("mode", MODES)
def test_only_the_rule_closes_over_the_value(mode):
    def reversed_slope(theta):
        f = nl.custom_vjp(lambda x: x)
        f.defvjp(lambda x: (x, None), lambda _, g: (-theta[0] * g,))
        return f(theta[1])

    assert_allclose(mode(reversed_slope)(THETA), [0, -0.7])
    assert_allclose(mode(nl.grad(reversed_slope))(THETA), [[0, 0], [-1, 0]])


@pytest.mark.parametrize("mode", MODES)
def test_only_the_body_closes_over_the_value(mode):
    def quantised(theta):
        f = nl.custom_jvp(lambda x: theta[0] * np.round(x / theta[0]))
        f.defjvps(lambda tangent, result, x: tangent)
        return f(theta[1])

    assert_allclose(mode(quantised)(THETA), [2, 1])


@nl.custom_jvp
def opaque_sine(x):
    return nl.callback(np.sin, x, result_type=x)


opaque_sine.defjvps(lambda tangent, result, x: tangent * np.cos(x))


def test_a_body_keeps_the_rules_of_the_functions_that_it_calls():
    def model(sine, theta):
        f = nl.custom_jvp(lambda x: sine(theta[0] * x))
        f.defjvps(lambda tangent, result, x: tangent * theta[0] * np.cos(theta[0] * x))
        return f(theta[1])

    for mode in (nl.grad, nl.jacfwd, nl.hessian):
        assert_allclose(mode(model, 1)(opaque_sine, THETA), mode(model, 1)(np.sin, THETA))


def test_rules_that_call_each_other():
    def model(theta):
        log_total = nl.custom_jvp(lambda x: np.log(np.exp(theta[0] * x).sum()))
        shares = nl.custom_jvp(lambda x: np.exp(theta[0] * x - log_total(x)))
        log_total.defjvps(lambda t, result, x: theta[0] * shares(x) @ t)
        shares.defjvps(lambda t, result, x: theta[0] * result * (t - shares(x) @ t))
        return shares(theta[1] * X)[0]

    want = nl.hessian(lambda theta: special.softmax(theta[0] * theta[1] * X)[0])(THETA)
    assert_allclose(nl.hessian(model)(THETA), want)


@pytest.mark.parametrize("wrap", [nl.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("mode", [nl.grad, nl.jacfwd, nl.hessian])
def test_effects_happen_once(wrap, mode, capsys):
    calls = []

    def sine(x):
        calls.append(x)
        return np.sin(x)

    def model(theta):
        @nl.custom_jvp
        def f(x):
            print("called")
            return theta[0] ** 2 * nl.callback(sine, x, result_type=x)

        f.defjvps(lambda tangent, result, x: tangent * theta[0] ** 2 * np.cos(x))
        return f(theta[1])

    want = mode(lambda theta: theta[0] ** 2 * np.sin(theta[1]))(THETA)
    function = wrap(mode(model))
    assert_allclose(function(THETA), want)
    assert capsys.readouterr().out == "called\n"
    assert len(calls) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_callback_of_the_closed_over_value_is_refused(mode):
    def model(theta):
        f = nl.custom_jvp(lambda x: x * nl.callback(np.sin, theta[0], result_type=x))
        f.defjvps(lambda tangent, result, x: tangent * result / x)
        return f(theta[1])

    with pytest.raises(UnsupportedError, match=r"(?s)cannot differentiate `sin`.*nl\.callback"):
        mode(model)(THETA)


def test_sizes_that_depend_on_the_data():
    def outside(f, theta, x):
        return f(theta[0], theta[1] * x[x > 0]).sum()

    def inside(theta, x):
        g = nl.custom_vjp(lambda y: hidden(theta[0], y[y > 0]))

        def backward(y, cotangent):
            slopes = np.zeros_like(y)
            slopes[y > 0] = cotangent * theta[0] / np.cosh(theta[0] * y[y > 0]) ** 2
            return (slopes,)

        g.defvjp(lambda y: (g(y), y), backward)
        return g(theta[1] * x).sum()

    compiled = on_numpy(nl.hessian(functools.partial(outside, by_terms)))
    within = on_numpy(nl.hessian(inside))
    for x in (X, np.tile(X, 2), np.tile(X, 3)):
        want = nl.hessian(outside, 1)(plain, THETA, x)
        assert_allclose([compiled(THETA, x), within(THETA, x)], [want, want])


def test_a_rule_that_loops_over_primals_and_tangents_together():
    def power(rate, x):
        f = nl.custom_jvp(lambda x: (rate * x) ** 70)

        @f.defjvp
        def _(primals, tangents):
            value, slope = 1.0, 0.0
            for _ in range(70):
                value, slope = value * rate * primals[0], rate * (slope * x + value * tangents[0])
            return value, slope

        return f(x)

    for mode in (nl.grad, nl.jacfwd, nl.hessian):
        got = on_numpy(mode(lambda theta: power(*theta)))(THETA)
        assert_allclose(got, mode(lambda theta: theta.prod() ** 70)(THETA))


def test_a_program_with_such_a_rule_is_pickled():
    program = pickle.loads(pickle.dumps(nl.trace(by_terms)(*THETA)))
    slopes = nl.grad(nl.core.as_function(program), (0, 1))(*THETA)
    assert_allclose(slopes, nl.grad(plain, (0, 1))(*THETA))
