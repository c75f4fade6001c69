"""Nothing is stale: after each change to Python's state, the compiled function agrees again."""

import abc
import collections
import contextvars
import copy
import dataclasses
import functools
import json
import operator
import os
import threading
import types

import numpy as np
import pytest

import numlift as nl

X = np.array([1.0, 2.0, 4.0])
GAIN = 2.0


def helper(x):
    return x + 1


def agree(function, *changes, args=(X,)):
    compiled = nl.jit(function)
    for change in (lambda: None, *changes):
        change()
        for _ in range(3):  # The third call takes the shortcut.
            np.testing.assert_array_equal(compiled(*args), function(*args), strict=True)
    return compiled


def setting(owner, name, *values):
    return [functools.partial(setattr, owner, name, value) for value in values]


def storing(container, key, *values):
    return [functools.partial(container.__setitem__, key, value) for value in values]


class Model:
    offset = 1.0

    def __init__(self):
        self.scale, self.layers = 2.0, [np.ones(3), np.ones(600)]

    @property
    def doubled(self):
        return 2 * self.scale

    def __call__(self, x):
        return x * self.doubled + self.offset + sum(layer.sum() for layer in self.layers)

    def __iter__(self):
        return iter([self.scale])


@dataclasses.dataclass
class Parameters:
    weight: np.ndarray
    rate: float


def test_global_and_helper(monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", GAIN)
    monkeypatch.setitem(globals(), "helper", helper)
    changes = storing(globals(), "GAIN", 3.0) + storing(globals(), "helper", np.square, abs)
    agree(lambda x: GAIN * helper(x), *changes)


def test_global_that_hides_a_builtin(monkeypatch):
    agree(lambda x: abs(x), lambda: monkeypatch.setitem(globals(), "abs", np.negative))


def test_equal_numbers_of_other_classes_differ():
    box = types.SimpleNamespace(k=1)
    agree(lambda x: x + box.k, *setting(box, "k", 1.0, True, np.int8(1)), args=(X > 1,))
    agree(lambda x: np.copysign(x, box.k), *setting(box, "k", 0.0, -0.0, np.nan, np.nan))


def test_defaults_and_code():
    def f(x, k=2.0, *, w=X.copy()):  # noqa: B008
        return x * k + w

    agree(
        f,
        *setting(f, "__defaults__", (3.0,)),
        *storing(f.__kwdefaults__["w"], 0, 9.0),
        *setting(f, "__code__", (lambda x, k, *, w: x - k).__code__),
    )


def test_attributes_of_instances_and_classes(monkeypatch):
    model = Model()
    agree(
        model,
        *setting(model, "scale", 3.0),
        lambda: monkeypatch.setattr(Model, "offset", 4.0),
        *setting(model, "offset", 5.0),
        lambda: monkeypatch.setattr(Model, "doubled", property(lambda self: 7.0)),
        *storing(model.layers[0], 1, 8.0),
        *storing(model.layers[1], 1, 8.0),
        lambda: model.layers.append(np.ones(2)),
    )


def test_attribute_that_appears():
    model = Model()
    agree(lambda x: x * getattr(model, "late", 1.0), *setting(model, "late", 3.0))


def test_object_that_python_itself_reads():
    model = Model()
    agree(lambda x: x * np.prod([*model]), *setting(model, "scale", 3.0, 4.0, 5.0, 6.0))


READS = [
    lambda c: c["list"][-1],
    lambda c: sum(c["list"]),
    lambda c: len(c["list"]),
    lambda c: np.array(c["list"]).sum(),
    lambda c: max(*c["list"]),
    lambda c: sum(v for v in c.get("list") if v),
    lambda c: sum(sum(v) for v in c.values()),
    lambda c: c.get("late", [0.0])[0],
    lambda c: 1.0 if "late" in c else 2.0,
    lambda c: 1.0 if 7.0 in c["list"] else 2.0,
    lambda c: (c["list"] + [1.0])[1],
    lambda c: np.sum(c["list"][1:]),
    lambda c: dict(**c)["list"][1],
    lambda c: sorted(c["list"], key=lambda v: -v)[0],
]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("length", [2, 40])
def test_containers(read, length):
    config = {"list": [1.0] * length}
    agree(
        lambda x: x * read(config),
        *storing(config["list"], 1, 5.0, 6.0, 7.0, 8.0),
        lambda: config["list"].append(9.0),
        *storing(config, "late", [3.0]),
    )


def test_what_is_not_read_may_change():
    config = collections.OrderedDict(k=2.0)
    compiled = agree(lambda x: x * config["k"], *storing(config, "other", 1, 2, 3))
    assert compiled.compilations == 1


@pytest.mark.parametrize("make", [float, np.float32, int, lambda k: np.full(3, k)])
def test_a_value_that_keeps_changing_stops_compiling(make):
    box = types.SimpleNamespace(k=make(0))
    compiled = agree(lambda x: x * box.k, *setting(box, "k", *map(make, range(1, 9))))
    assert compiled.compilations == 3


def test_a_changing_value_that_python_needs_stays_a_constant():
    box = types.SimpleNamespace(k=0.5)
    agree(lambda x: x * box.k.as_integer_ratio()[1], *setting(box, "k", 0.25, 0.125, 1.5, 2.0))


def test_a_large_array_is_passed_by_reference():
    big = np.ones(10_000)
    assert agree(lambda x: x * np.sum(big), *storing(big, 5, 2.0, 3.0)).compilations == 1


def test_a_large_array_that_compiled_code_needs_is_a_constant():
    import zlib

    big = np.ones(1000)
    agree(lambda x: x * zlib.crc32(big), *storing(big, 5, 2.0))


def test_two_names_for_one_object():
    box = types.SimpleNamespace(a=[1.0], b=[1.0])
    agree(lambda x: x * (2 if box.a is box.b else 3), *setting(box, "b", box.a, [1.0]))


def test_captured_dataclass_given_to_a_transform():
    params = Parameters(X.copy(), 2.0)

    def slope(x):
        return nl.grad(lambda p: np.sum(p.weight**2 * x) * p.rate)(params).weight

    agree(slope, *setting(params, "rate", 3.0), *storing(params.weight, 0, 5.0))


def test_state_behind_nested_transforms():
    model = Model()
    slope = nl.jit(nl.vmap(nl.grad(nl.jit(model))))
    np.testing.assert_array_equal(slope(X), [4.0] * 3)
    model.scale = 5.0
    np.testing.assert_array_equal(slope(X), [10.0] * 3)


def test_equal_static_objects_share_compiled_code():
    compiled = nl.jit(lambda model, x: model(x))
    for _ in range(3):
        np.testing.assert_array_equal(compiled(Model(), X), Model()(X))
    assert compiled.compilations == 1


def test_captured_data_frame():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [1, 0, 1]})

    def f(x):
        return np.sum(x * frame["a"]) + frame.b.values + frame[["a", "b"]].to_numpy().sum()

    agree(f, *storing(frame.loc, (0, "a"), 5.0), *storing(frame, "b", [4, 5, 6]))


def stored(x, values):
    y = x.copy()
    y[:] = values
    return y


def matched(x, box):
    match box:
        case Parameters(rate=rate):
            return x * rate


@pytest.mark.parametrize(
    "read",
    [
        lambda x, box: stored(x, box.weight),
        lambda x, box: (lambda *rows: x * np.array(rows))(box.weight),
        lambda x, box: (lambda *rows: x * rows)(box.weight),
        lambda x, box: x.dot(box.weight),
        lambda x, box: x * operator.attrgetter("weight")(box)[0],
        lambda x, box: x * copy.deepcopy(box).weight[0],
        lambda x, box: x * dataclasses.replace(box, rate=1.0).weight[0],
        lambda x, box: x * dataclasses.asdict(box)["weight"][0],
        lambda x, box: x * vars(box)["weight"][0],
        lambda x, box: x * len(json.dumps(box.weight)),
        lambda x, box: x * len(f"{box}"),
        lambda x, box: x * {"4.0": 2}.get(f"{box.rate}", 1),
        matched,
    ],
)
def test_indirect_reads(read):
    box = Parameters([1.0, 2.0, 3.0], 2.0)
    changes = storing(box.weight, 0, 4.0, 5.5, 6.25, 7.125) + setting(box, "rate", 3.0, 4.0, 5.0)
    agree(lambda x: read(x, box), *changes)


def test_state_kept_by_the_standard_library(monkeypatch):
    variable, local, table = contextvars.ContextVar("k", default=1), threading.local(), {"k": 1}
    local.k, view = 1, types.MappingProxyType(table)
    agree(
        lambda x: x * variable.get() * local.k * view["k"] * int(os.environ.get("GAIN", "1")),
        lambda: variable.set(2),
        *setting(local, "k", 3),
        *storing(table, "k", 5),
        lambda: monkeypatch.setenv("GAIN", "7"),
    )


def test_objects_of_numpys_own_classes():
    line, masked = np.polynomial.Polynomial([1.0, 2.0]), np.ma.array(X.copy(), mask=[0, 0, 0])
    changes = storing(line.coef, 0, 3.0) + storing(masked, 0, 5.0, np.ma.masked)
    agree(lambda x: x * line(2.0) * masked.mean(), *changes)


def test_a_closure_that_an_earlier_call_stored():
    box = types.SimpleNamespace(k=1.0, scale=None)

    def f(x):
        if box.scale is None:
            k = box.k
            box.scale = lambda y: y * k
        return box.scale(x)

    compiled = nl.jit(f)
    for k in (1.0, 2.0):
        box.k, box.scale = k, None
        for _ in range(3):
            np.testing.assert_array_equal(compiled(X), X * k)


def test_identity_of_arguments():
    compiled = nl.jit(lambda a, b: a * (2 if a is b else 3))
    for other, factor in [(X, 2), (X.copy(), 3)] * 3:
        np.testing.assert_array_equal(compiled(X, other), X * factor)


def test_errstate_around_the_call():
    compiled = nl.jit(lambda x: 1 / x)
    for _ in range(3):
        assert compiled(np.zeros(1)) == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(1))


def test_ragged_arrays_and_buffers():
    ragged, data = np.array([np.ones(2), np.ones(3)], object), bytearray(b"ab")
    changes = *storing(ragged[1], 0, 2.0, 3.0, 4.0), *storing(data, 0, 1, 2)
    agree(lambda x: x * ragged[1] + data[0], *changes)


def test_state_read_by_eval_by_name_or_in_a_class_body():
    class Settings:
        gain = 1.0

    def with_a_class(x):
        class Local:
            gain = Settings.gain

        return x * Local.gain

    names, settings = {"Settings": Settings}, Settings()
    for function in (
        with_a_class,
        lambda x: eval("x * Settings.gain", names, {"x": x}),
        lambda x: x * operator.attrgetter("gain")(settings),
    ):
        agree(function, *setting(Settings, "gain", 2.0, 3.0))


def test_other_threads_are_refused():
    with pytest.raises(nl.errors.UnsupportedError, match="other threads"):
        nl.jit(lambda x: threading.Thread(target=helper, args=(x,)).start())(X)


def test_a_cached_array_is_written():
    table = functools.lru_cache(np.zeros)

    def f(x):
        table(3)[...] += x

    compiled = nl.jit(f)
    for _ in range(3):
        compiled(X)
    np.testing.assert_array_equal(table(3), 3 * X)


def test_a_lazy_cache_keeps_an_instance_of_an_abstract_class():
    class Table(abc.ABC):  # noqa: B024
        def __init__(self):
            self.values = np.arange(3.0)

    cache = {}

    def f(x):
        if "table" not in cache:
            cache["table"] = Table()
        return x * cache["table"].values

    agree(f, cache.clear)


def test_a_ragged_list_of_constants():
    agree(lambda x: x + np.concatenate([[1.0], [2.0, 3.0]]))
