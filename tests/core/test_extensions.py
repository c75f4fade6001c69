"""Primitives, element types and transforms that are defined from outside."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numlift as nl
from numlift import core
from numlift.errors import InvalidProgramError, UnsupportedError

X = np.array([0.5, -1.0, 2.0])
XS = np.stack([X, X + 1])
engines = pytest.mark.parametrize("engine", ["native", "numpy"])


def opaque_to_numlift(name, evaluation):
    primitive = core.Primitive(name)
    primitive.define_type(lambda x, *rest, **params: x)
    primitive.define_evaluation(evaluation)
    return primitive


# Bilinear, and differentiated through itself: a * roll(b, by).
twist = opaque_to_numlift("twist", lambda a, b, *, by: a * np.roll(b, by))
twist.define_jvp(lambda ts, _, a, b, *, by: twist(ts[0], b, by=by) + twist(a, ts[1], by=by))


@twist.define_transpose
def _(cotangent, a, b, *, by):
    if isinstance(a, core.ArrayType):
        return twist(cotangent, b, by=by), None
    return None, np.roll(cotangent * a, -by)


call = core.Primitive("call", multiple_results=True)
call.define_expansion(lambda *operands, body: core.evaluate(body, *operands))


def called(f):
    def wrapped(x):
        body = nl.trace(f)(x)
        return call(x, *body.closed_over, body=body)[0]

    return wrapped


def doubling_sines(f):
    def rule(equation, *operands):
        results = core.bind(equation.primitive, *operands, **equation.params)
        return [2 * results[0]] if equation.primitive.name == "sin" else results

    return lambda x: core.interpret(nl.trace(f)(x), [x], rule)[0]


def recurrence(product):
    def f(x):
        y = x
        for _ in range(100):
            y = np.tanh(product(y, x) + 1) if y[0] > 0 else y + 1
        return y.sum() + product(x, X).sum()

    return f


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": nl.grad,
    "jacfwd": nl.jacfwd,
    "hessian": nl.hessian,
    "grad of vmap": lambda f: nl.grad(lambda x: nl.vmap(f)(XS * x).sum()),
    "vmap of grad": lambda f: lambda x: nl.vmap(nl.grad(f))(XS * x),
}


@engines
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_primitive_with_rules_acts_like_plain_numpy(transform, engine):
    expected = nl.jit(transform(recurrence(lambda a, b: a * np.roll(b, 1))), engine="numpy")(X)
    ours = transform(recurrence(lambda a, b: twist(a, b, by=1)))
    np.testing.assert_allclose(nl.jit(ours, engine=engine)(X), expected)


@engines
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_nested_call_primitives_need_only_an_expansion(transform, engine):
    def model(wrap):
        return wrap(lambda x: wrap(lambda y: (np.sin(y) * x[0]).sum())(x * x))

    expected = transform(model(lambda f: f))(X)
    np.testing.assert_allclose(transform(model(called))(X), expected)
    np.testing.assert_allclose(nl.jit(transform(model(called)), engine=engine)(X), expected)


def test_an_effect_in_a_nested_program_is_kept(capsys):
    def noisy(x):
        print("seen")
        return x

    compiled = nl.jit(lambda x: (called(noisy)(x), x + 1)[1])
    compiled(X), compiled(X)
    assert capsys.readouterr().out == "seen\n" * 2


def test_each_engine_uses_its_own_lowering_and_notices_new_rules():
    marked = opaque_to_numlift("marked", lambda x: x + 1)

    def first(x):
        return marked(x)[0]

    native, reference = nl.jit(first, engine="native"), nl.jit(first, engine="numpy")
    assert (first(X), native(X), reference(X)) == (1.5, 1.5, 1.5)
    offset = [10]
    marked.define_lowering("native")(lambda x: marked(x) + offset[0])
    assert (first(X), native(X), reference(X)) == (1.5, 11.5, 1.5)
    offset[0] = 20
    assert native(X) == 21.5


def test_a_jvp_rule_outranks_the_expansion_under_vmap():
    steep = core.Primitive("steep")
    steep.define_expansion(lambda x: x + 0)
    steep.define_jvp(lambda tangents, result, x: 5 * tangents[0])
    assert nl.jit(nl.grad(lambda x: nl.vmap(steep)(x).sum()))(X).tolist() == [5, 5, 5]


def test_a_jvp_rule_may_loop_and_branch():
    running = opaque_to_numlift("running", lambda x: np.cumsum(abs(x)))

    @running.define_jvp
    def _(tangents, result, x):
        out, total = np.zeros_like(x), 0.0
        for i in range(len(x)):
            total = total + tangents[0][i] if x[i] > 0 else total - tangents[0][i]
            out[i] = total
        return out

    x = np.sin(np.arange(1.0, 301))
    gradient = nl.jit(nl.grad(lambda x: running(x).sum()))(x)
    np.testing.assert_array_equal(gradient, np.sign(x) * np.arange(300, 0, -1))


def test_several_results_and_integer_ones():
    split = core.Primitive("split", multiple_results=True)
    split.define_type(lambda x: [x, core.ArrayType(x.shape, np.int32)])
    split.define_evaluation(np.frexp)
    split.define_jvp(lambda tangents, results, x: [tangents[0] * 2.0 ** -results[1], None])
    gradient = nl.jit(nl.grad(lambda x: split(x)[0].sum()))(X)
    np.testing.assert_array_equal(gradient, 2.0 ** -np.frexp(X)[1])


def test_parameters_are_concrete_and_print_by_the_hook():
    power = opaque_to_numlift("power", lambda x, *, n: x**n)
    power.define_format(lambda x, *, n: f"{x} ^ {n}")
    compiled = nl.jit(lambda x, n: power(x, n=n))
    assert [compiled(2.0, 2), compiled(2.0, 3)] == [4, 8]
    assert "v1: float64[] = v0 ^ 2\n" in str(nl.trace(lambda x: power(x, n=2))(1.0))


@pytest.mark.parametrize(
    ("define", "use", "kind", "message"),
    [
        (lambda p: p.define_evaluation(lambda x: x[0]), nl.jit, InvalidProgramError, "evaluation"),
        (lambda p: p.define_lowering("native")(np.sum), nl.jit, InvalidProgramError, "lowering"),
        (lambda p: p.define_batch(lambda _, x: x[0]), nl.vmap, InvalidProgramError, "batch"),
        (lambda p: p.define_jvp(lambda ts, y, x: y[:2]), nl.jacfwd, ValueError, "jvp rule"),
        (lambda p: p.define_jvp(lambda ts, y, x: p(*ts)), nl.jacrev, UnsupportedError, "transpose"),
        (lambda p: p.define_jvp(lambda ts, y, x: ts[0].max() * x), nl.jacrev, TypeError, "linear"),
        (lambda p: p.define_jvp(lambda ts, y, x: ts[0] * ts[0]), nl.jacrev, TypeError, "linear"),
        (lambda p: None, nl.jacrev, UnsupportedError, "cannot differentiate"),
    ],
)
def test_a_wrong_or_missing_rule_is_named(define, use, kind, message):
    faulty = opaque_to_numlift("faulty", np.sin)
    define(faulty)
    with nl.use_engine("native"), pytest.raises(kind, match=message) as raised:
        use(lambda x: faulty(x))(X)
    assert "`faulty`" in str(raised.value)


ORDERS = list(itertools.permutations(["new", "jit", "grad", "vmap"]))


def in_order(order, new):
    def f(x):
        return np.sin(x) * x

    steps = {
        "new": new,
        "jit": nl.jit,
        "grad": lambda g: nl.grad(lambda x: g(x).sum()),
        "vmap": nl.vmap,
    }
    for name in order:
        f = steps[name](f)
    return f


def test_a_new_transform_nests_in_any_order_on_several_threads():
    def run(order):
        return in_order(order, doubling_sines)(X)

    with ThreadPoolExecutor(4) as pool:
        for order, found in zip(ORDERS, pool.map(run, ORDERS), strict=True):
            # Applied after the derivative, it leaves the cosine alone.
            factor = 2 if order.index("new") < order.index("grad") else 1
            np.testing.assert_allclose(found, 2 * np.sin(X) + factor * np.cos(X) * X, err_msg=order)


KEY = core.ElementType("key", np.uint32, (2,))
KEYS = KEY.wrap(np.arange(24, dtype=np.uint32).reshape(4, 3, 2))


def advance(key):
    return KEY.wrap(KEY.unwrap(key) * 3 + 1)


def stepped(keys):
    key, out = keys[0, 0], keys.copy()
    for k in range(200):
        key = advance(key) if KEY.unwrap(key)[0] % 4 else keys[1, k % 3]
        out[k % 4, 1] = key
    return out


def until_large(keys):
    key = keys[0, 1]
    while KEY.unwrap(key)[1] < 1000:
        key = advance(key)
    return key


@engines
@pytest.mark.parametrize(
    "function",
    [
        lambda keys: keys,
        lambda keys: keys[1, 2],
        lambda keys: keys.T[::-1].reshape(-1)[[3, 1]],
        lambda keys: np.concatenate([keys, KEYS, np.stack([keys[0], keys[2]])]),
        lambda keys: np.where(KEY.unwrap(keys)[..., 0] > 5, keys, KEYS[0, 0]),
        lambda keys: keys[KEY.unwrap(keys)[..., 0] > 5],
        lambda keys: nl.vmap(advance, -1, -1)(keys),
        lambda keys: nl.vmap(until_large)(np.stack([keys, advance(keys)])),
        stepped,
        until_large,
    ],
)
def test_opaque_elements_go_wherever_numbers_do(function, engine):
    compiled = nl.jit(function, engine=engine, fallback="error")
    for keys in (KEYS, KEYS, KEYS[::-1, ::-1]):
        found, expected = compiled(keys), function(keys)
        assert (type(found), core.type_of(found)) == (type(expected), core.type_of(expected))
        np.testing.assert_array_equal(KEY.unwrap(found), KEY.unwrap(expected))


@engines
def test_one_opaque_element_is_an_argument_and_keeps_its_type(engine):
    compiled = nl.jit(advance, engine=engine)
    assert [KEY.unwrap(compiled(key)).tolist() for key in KEYS[0, :2]] == [[1, 4], [7, 10]]
    scaled = nl.jit(nl.grad(lambda x, key: x * KEY.unwrap(key)[1]), engine=engine)
    assert scaled(1.0, KEYS[0, 1]) == 3
    other = core.ElementType("other", np.uint32, (2,)).wrap(np.ones(2, np.uint32))
    with pytest.raises(TypeError, match=r"expected key\[\], but got other\[\]"):
        compiled(other)


@pytest.mark.parametrize(
    "function", [lambda k: k + 1, np.sum, np.sin, lambda k: k.astype(float), lambda k: k @ k.T]
)
def test_opaque_elements_have_no_arithmetic(function):
    with pytest.raises(TypeError):
        nl.jit(function, fallback="error")(KEYS)
