"""``callback`` and ``debug_print`` run once each time that Python would reach them, in order."""

import numpy as np
import pytest
from capture.agreement import assert_same
from scipy.integrate import quad

import numlift as nl
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType

X = np.array([0.5, -1.0, 2.0])
WRAPS = {
    "plain": lambda f: f,
    "numpy": lambda f: nl.jit(f, engine="numpy"),
    "native": nl.jit,
}


@pytest.fixture(params=WRAPS)
def wrap(request):
    return WRAPS[request.param]


def test_they_keep_their_order_among_prints_and_are_never_dropped(wrap, capsys):
    def f(x):
        nl.debug_print("first {} {total:.1f}", x, total=x.sum())
        print("second")
        nl.callback(lambda y: print("third") or y, x * 2, result_type=x)
        nl.debug_print(f"fourth {x[0]}")
        return x[0]

    for function in (wrap(f), wrap(nl.grad(f))):
        for x in (X, X + 1):
            function(x)
            want = f"first {x} {x.sum():.1f}\nsecond\nthird\nfourth {x[0]}\n"
            assert capsys.readouterr().out == want


def test_each_iteration_of_a_loop_and_only_the_branch_taken(wrap):
    seen = []

    def f(x):
        for i in range(100):
            if x[i % 3] > 1:
                nl.callback(seen.append, (i, x[i % 3]))
        while x[0] < 4:
            x = x * 2
            nl.callback(seen.append, x[0])
        return x

    compiled = wrap(f)
    for _ in range(3):
        seen.clear()
        assert_same(compiled(X), X * 8)
        assert seen == [*((i, 2.0) for i in range(2, 100, 3)), 1.0, 2.0, 4.0]
    assert getattr(compiled, "compilations", 1) == 1


def test_batch_elements_call_in_order(wrap, capsys):
    def f(x):
        nl.debug_print("a {}", x)
        if x > 0:
            nl.debug_print("b")
        return nl.callback(np.cbrt, x, result_type=float)

    assert_same(wrap(nl.vmap(f))(X), np.cbrt(X))
    assert capsys.readouterr().out == "a 0.5\nb\na -1.0\na 2.0\nb\n"


@pytest.mark.parametrize("derivative", [nl.grad, nl.jacfwd, nl.hessian])
def test_a_derivative_calls_once_with_the_values(wrap, derivative):
    seen = []

    def f(x):
        for _ in range(12):
            x = np.sin(x)
            nl.callback(seen.append, x)
        return x.sum()

    f(X)
    want = seen.copy()
    seen.clear()
    wrap(derivative(f))(X)
    assert_same(seen, want)


def test_a_result_has_no_derivative_without_a_rule(wrap):
    def area(cap):
        return nl.callback(lambda: quad(lambda t: np.exp(-t * t), 0, cap)[0], result_type=float)

    with pytest.raises(UnsupportedError, match="custom_jvp"):
        wrap(nl.grad(area))(1.0)
    smooth = nl.custom_jvp(area)
    smooth.defjvps(lambda tangent, result, cap: tangent * np.exp(-cap * cap))
    both = wrap(nl.value_and_grad(smooth))
    for cap in (1.0, 2.0):
        assert_same(both(cap), (area(cap), np.exp(-cap * cap)))


def test_nested_results_and_sizes_that_change(wrap):
    def summarise(x, *, scale):
        return {"signs": np.sign(x).astype(int), "pair": (x[1:] * scale, len(x))}

    def f(x):
        count = ArrayType((), np.int64)
        types = {"signs": x.astype(np.int8), "pair": (x[1:].astype(np.float32), count)}
        return nl.callback(summarise, x, scale=x[0], result_type=types)

    compiled = wrap(f)
    for n in range(10, 15):
        x = np.arange(n) - 3.0
        pair = (x[1:] * -3).astype(np.float32), n
        assert_same(compiled(x), {"signs": np.sign(x).astype(np.int8), "pair": pair})
    assert getattr(compiled, "compilations", 2) == 2


def test_a_branch_on_the_result_does_not_call_it_again(wrap):
    calls = []

    def count(x):
        calls.append(x)
        return len(calls)

    compiled = wrap(lambda x: x if nl.callback(count, x, result_type=int) % 2 else -x)
    assert [compiled(1.0) for _ in range(4)] == [1.0, -1.0, 1.0, -1.0]
    assert len(calls) == 4


@pytest.mark.parametrize("transform", [nl.grad, nl.vmap])
def test_branches_in_and_after_a_transform_repeat_nothing(wrap, transform):
    seen = []

    def inner(x):
        nl.callback(seen.append, "in")
        y = np.sum(x) * (1 if nl.callback(seen.__len__, result_type=int) > 0 else 2)
        nl.callback(seen.append, "out")
        return y

    def outer(x):
        y = transform(inner)(x)
        return y if nl.callback(seen.__len__, result_type=int) % 2 == 0 else -y

    assert_same(wrap(outer)(X), X if transform is nl.vmap else np.ones(3))
    assert seen == ["in", "out"] * (3 if transform is nl.vmap else 1)


def test_each_call_reaches_its_own_objects(wrap):
    class Recorder:
        def __init__(self):
            self.seen = []

        def note(self, x):
            self.seen.append(x)

    def f(x, recorder, log):
        nl.callback(recorder.note, x)
        nl.callback(lambda: log.append(str(x + 1)))

    compiled = wrap(f)
    for x in (1.0, 2.0):
        recorder, log = Recorder(), []
        compiled(x, recorder, log)
        assert (recorder.seen, log) == ([x], [str(x + 1)])


def test_its_error_comes_through_once(wrap):
    calls = []

    def fail(x):
        calls.append(x)
        raise KeyError("mine")

    compiled = wrap(lambda x: nl.callback(fail, x))
    for n in (10, 11, 12):
        with pytest.raises(KeyError, match="mine"):
            compiled(np.ones(n))
    assert len(calls) == 3


def test_misuse(wrap):
    with pytest.raises(TypeError, match="returned float64, but its result_type is int64"):
        wrap(lambda x: nl.callback(np.sum, x, result_type=int))(X)
    with pytest.raises(TypeError, match="returned"):
        wrap(lambda x: nl.callback(np.cumsum, x, result_type=float))(X)
    with pytest.raises(TypeError, match="takes a format first"):
        wrap(nl.debug_print)(X)
    with pytest.raises(UnsupportedError, match="Make the container outside"):
        nl.jit(lambda x: nl.callback([].append, x))(X)


def test_a_callback_runs_under_the_error_settings():
    compiled = nl.jit(lambda x: nl.callback(np.log, x, result_type=x))
    compiled(np.ones(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(2))
