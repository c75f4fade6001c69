"""Writes, draws and output happen once at each call, as in plain Python, or are refused."""

import collections
import contextlib
import copy
import dataclasses
import io
import logging
import random
import time
import types
import warnings

import numpy as np
import pytest

import numlift as nl
from numlift.errors import UnsupportedError

X = np.array([1.0, 2.0, 4.0])
CALLS = [X, X + 1, -X, X, -X, X * 2]
SCALE, COUNT = 1.0, 0


class Optimiser:
    def __init__(self):
        self.weights, self.history, self.steps, self.cache = np.zeros(3), [], 0, {}
        self.view = self.weights[1:]
        self.rng = np.random.default_rng(3)

    def appends(self, x):
        self.history.append((x.sum(), {"x": x * 2}))
        return x

    def appends_through_a_name(self, x):
        history = self.history
        history += [x[0]]
        return x

    def appends_in_a_loop(self, x):
        for k in range(40):
            self.history.append(x[0] * k)
        return x

    def counts(self, x):
        self.steps += 1
        return x * self.steps

    def updates_in_place(self, x):
        self.weights -= 0.5 * x
        return self.view * 2

    def rebinds(self, x):
        self.weights = self.weights + x
        self.last = [x.max()]
        return self.weights

    def memoises(self, x):
        if "table" not in self.cache:
            self.cache["table"] = np.arange(3.0) ** 2
        return x * self.cache.setdefault("table", None)

    def writes_before_a_branch(self, x):
        self.history.append(1)
        self.weights += self.rng.normal(size=3)
        if x[0] > 0:
            self.history.append(self.rng.random())
        return x + self.rng.integers(10)


def same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict | list | tuple):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            same(got[key], want[key])
    elif isinstance(want, np.random.Generator):
        same(got.bit_generator.state, want.bit_generator.state)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", [name for name in vars(Optimiser) if not name.startswith("_")])
def test_writes_match_plain_python(name):
    ours, plain = Optimiser(), Optimiser()
    compiled = nl.jit(getattr(ours, name))
    for x in CALLS * 2:
        same(compiled(x), getattr(plain, name)(x))
        same(vars(ours), vars(plain))
    assert compiled.compilations <= 3


def test_global_counter(monkeypatch):
    def f(x):
        global COUNT
        COUNT += 1
        return x

    monkeypatch.setitem(globals(), "COUNT", 0)
    compiled = nl.jit(f)
    for x in CALLS:
        compiled(x)
    same(COUNT, len(CALLS))


@dataclasses.dataclass
class State:
    position: np.ndarray
    steps: int = 0


def test_containers_passed_as_arguments_are_changed():
    def step(state, table):
        state.position = state.position + table["speed"]
        state.steps += 1
        table["speed"] = table["speed"] * 2

    ours = State(X), {"speed": 1.0}
    plain, compiled = copy.deepcopy(ours), nl.jit(step)
    for _ in range(3):
        compiled(*ours), step(*plain)
        same((vars(ours[0]), ours[1]), (vars(plain[0]), plain[1]))


@contextlib.contextmanager
def scale_of(value):
    global SCALE
    saved, SCALE = SCALE, value
    try:
        yield
    finally:
        SCALE = saved


def test_context_manager_that_sets_a_global():
    def f(x):
        with scale_of(10.0):
            inside = x * SCALE
        return inside + SCALE

    compiled = nl.jit(f)
    for outside in (1.0, 2.0, 10.0, 3.0, 4.0):
        with scale_of(outside):
            same(compiled(X), X * 10 + outside)
            same(SCALE, outside)


def test_a_failed_capture_writes_what_python_would():
    history = []

    def f(x):
        history.append(x.sum())
        return x @ np.ones(5)

    with pytest.raises(ValueError, match="different from 3"):
        nl.jit(f)(X)
    assert history == [7.0]


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_writes_before_an_error_are_made(engine):
    history = []

    def f(x, limit):
        history.append(limit)
        for i in range(len(x)):
            if i > limit:
                raise ValueError(f"stopped at {i}")
            x[i] = 1.0

    compiled = nl.jit(f, engine=engine)
    for _ in range(3):
        compiled(np.zeros(100), 100)
    x = np.zeros(100)
    with pytest.raises(ValueError, match="stopped at 41"):
        compiled(x, 40)
    np.testing.assert_array_equal(x, np.arange(100) <= 40)
    assert history == [100, 100, 100, 40]


def test_an_error_repeats_no_draw():
    rng, history = np.random.default_rng(0), []

    def f(x, k):
        history.append(rng.normal())
        return x[k]

    with pytest.raises(IndexError):
        nl.jit(f)(X, 5)
    assert rng.normal() == np.random.default_rng(0).normal(size=2)[1]


def test_results_that_are_views_stay_views():
    def f(x):
        made = x * 2
        return x.reshape(2, 3).T[1:], made, made[::-1]

    compiled = nl.jit(f)
    for _ in range(3):
        x = np.arange(6.0)
        view, made, backwards = compiled(x)
        view[...], made[0] = -1.0, 7.0
        np.testing.assert_array_equal(x, [0, -1, -1, 3, -1, -1])
        np.testing.assert_array_equal(backwards, [10, 8, 6, 4, 2, 7])


def test_a_vmap_can_neither_count_nor_log():
    tally, log, totals = types.SimpleNamespace(calls=0), [], {"calls": 0}

    def counts(x):
        tally.calls += 1
        return x

    def counts_in_a_dict(x):
        totals["calls"] += 1
        return x

    def logs(x):
        log.append("called")
        return x

    for function in (counts, counts_in_a_dict, logs):
        with pytest.raises(UnsupportedError, match="once for the whole batch"):
            nl.jit(nl.vmap(function))(X)
    assert (tally.calls, log, totals) == (0, [], {"calls": 0})


def test_percent_formats_are_printed(capsys):
    def f(x):
        print("%s: %5.2f%% of %d" % ("share", x[0], x[2]))  # noqa: UP031

    compiled = nl.jit(f)
    compiled(X)
    compiled(2 * X)
    assert capsys.readouterr().out == "share:  1.00% of 4\nshare:  2.00% of 8\n"


def test_a_key_made_from_a_loop_index():
    def f(x):
        weights, total = {"b3": 2.0, "b70": 5.0}, 0.0
        for i in range(100):
            total += weights.get(f"b{i}", 0.0) * x[i]
        return total

    assert nl.jit(f)(np.arange(100.0)) == 356.0


@pytest.mark.parametrize(
    "look",
    [len, lambda text: text == "1.0", lambda text: "." in text, lambda text: text.split(".")],
)
def test_looking_into_traced_text_is_refused(look):
    with pytest.raises(UnsupportedError, match="looks into text"):
        nl.jit(lambda x: look(str(x[0])))(X)


@pytest.mark.parametrize("wrap", [nl.jit, lambda f: f])
def test_recording_a_loss_under_grad(wrap):
    history = []

    def loss(x):
        history.append(value := np.sum(x**2))
        return value

    slope = wrap(nl.grad(loss))
    for x in CALLS:
        same(slope(x), 2 * x)
    same(history, [np.sum(x**2) for x in CALLS])


def test_a_write_that_differs_by_batch_element_is_refused_with_its_line():
    history = []

    def f(x):
        if x > 0:
            history.append(1)
        return x

    with pytest.raises(UnsupportedError, match=r"history\.append\(1\)"):
        nl.vmap(f)(X)
    assert history == []


def shuffled(x, rng):
    y = x.copy()
    rng.shuffle(y)
    return y


def random_walk(x, rng):
    total = x[0]
    for _ in range(100):
        total = total + rng.normal(0.0, x[1] ** 2)
    return total


def local_generator(x, rng):
    child = np.random.Generator(np.random.PCG64(rng.integers(100)))
    return x + child.random(3) + np.random.default_rng(5).uniform(size=3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, rng: rng.normal(x, 2.0, size=(2, 3)),
        lambda x, rng: x[rng.choice(3, 2, replace=False)],
        lambda x, rng: x.astype(np.float32) * rng.random(),
        shuffled,
        random_walk,
        local_generator,
    ],
)
def test_draws_equal_numpys(draw):
    compiled, ours, plain = nl.jit(draw), np.random.default_rng(1), np.random.default_rng(1)
    for x in CALLS:
        same(compiled(x, ours), draw(x, plain))
    same(ours, plain)
    assert compiled.compilations == 1


def test_the_global_generators():
    def f(x):
        return x + np.random.randn(3) + random.random()

    results = []
    for function in (nl.jit(f), f):
        np.random.seed(4), random.seed(4)
        results.append([function(x) for x in CALLS])
    same(*results)


def test_fresh_entropy_and_clocks():
    compiled = nl.jit(lambda: (np.random.default_rng().random(), time.perf_counter_ns()))
    first, between, second = compiled(), time.perf_counter_ns(), compiled()
    assert first[0] != second[0]
    assert first[1] <= between <= second[1]


def test_print_at_each_call(capsys):
    def f(x):
        print("x is", x, f"and sums to {x.sum():.2f}")
        if x[0] > 0:
            print("positive", file=log)
        return x

    outputs = []
    for function in (nl.jit(f), f):
        log = io.StringIO()
        for x in CALLS:
            function(x)
        outputs.append((capsys.readouterr().out, log.getvalue()))
    assert outputs[0] == outputs[1]


def test_warnings_at_each_call_unless_the_function_ignores_them():
    def f(x):
        if x[0] < 0:
            warnings.warn("negative", RuntimeWarning, stacklevel=1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("hidden", stacklevel=1)
        return x

    seen = []
    for function in (nl.jit(f), f):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for x in CALLS:
                function(x)
        seen.append([(str(w.message), w.category, w.filename, w.lineno) for w in caught])
    assert seen[0] == seen[1]


def test_changing_a_container_passed_through_a_transform_is_refused():
    with pytest.raises(UnsupportedError, match="changes a list"):
        nl.grad(lambda x, log: log.append(1) or x)(1.0, [])


def test_objects_in_the_result_are_made_anew():
    def f(x):
        optimiser = Optimiser.__new__(Optimiser)
        optimiser.weights = types.SimpleNamespace(value=x * 2)
        return optimiser

    compiled = nl.jit(f)
    for x, result in [(x, compiled(x)) for x in CALLS]:
        same(result.weights.value, x * 2)


@pytest.mark.parametrize("f", [lambda x: f"at {x[0]}", lambda x: collections.deque([x]), iter])
def test_a_result_that_would_hold_tracers_is_refused(f):
    with pytest.raises(UnsupportedError):
        nl.jit(f)(X)


def test_logging(caplog):
    logger = logging.getLogger("model")
    compiled = nl.jit(lambda x: logger.warning("sum %.1f of " + str(x), x.sum()))
    for x in CALLS:
        compiled(x)
    assert caplog.messages == [f"sum {x.sum():.1f} of {x}" for x in CALLS]


TICKS = 0


class Oscillator:
    def __init__(self):
        self.position, self.time, self.extremes = np.ones(3), 0.0, {"high": 0.0}

    def step(self, force):
        global TICKS
        TICKS += 1
        self.position += 0.01 * (force - np.roll(self.position, 1))
        self.time += 0.5
        if self.position[0] > self.extremes["high"]:
            self.extremes["high"] = self.position[0]

    def run(self, force):
        self.extremes["high"] = 0.0
        for _ in range(3000):
            self.step(force * 0.001)


def test_a_loop_carries_external_objects(monkeypatch):
    monkeypatch.setitem(globals(), "TICKS", 0)
    plain, traced = Oscillator(), Oscillator()
    compiled, position = nl.jit(traced.run), traced.position
    for _ in range(4):
        plain.run(X)
        compiled(X)
        np.testing.assert_array_equal(position, plain.position)
        assert (traced.time, traced.extremes) == (plain.time, plain.extremes)
    assert TICKS == 24000
    assert len(compiled._specialisations[0].capture.program.equations) < 100
