"""pandas objects across calls, control flow and transforms."""

import pickle
import types

import numpy as np
import pytest
from labelled_values import assert_same

import numlift as nl
from numlift.capture.state.logged_calls import Call
from numlift.errors import UnsupportedError

pd = pytest.importorskip("pandas")

PRICE = pd.Series([1.0, 2.0, 4.0, 8.0], [3, 1, 0, 2], name="price")
QUANTITY = pd.Series([10.0, 20.0, np.nan, 40.0])
PARAMS = pd.Series({"b": 0.5, "a": -1.0}, name="estimate")


def jit(function, **options):
    return nl.jit(function, engine="numpy", fallback="error", **options)


def table(rows=6, seed=0):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(size=rows) for name in "aby"}
    modes = np.resize(["bus", "car", "train"], rows)
    return pd.DataFrame(
        {**numbers, "mode": modes, "zone": pd.Categorical(np.resize([7, 5], rows))},
        rng.permutation(rows) + 100,
    )


def spread(s, years):
    for _ in range(years):
        s = s * 1.01
    return s.std(), s


def rebase(s):
    s = s.copy()
    s[0] = 100.0
    return s.to_numpy()


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda s: s * 2, [PRICE]),
        (lambda p, q: p.dot(q), [PRICE, QUANTITY.fillna(1)]),
        (lambda s: s.iloc[1:] - s.iloc[:-1], [QUANTITY]),
        (spread, [PRICE, 100]),
        (lambda s: s.iloc[1:].sum(), [QUANTITY]),
        (rebase, [PRICE]),
        (lambda s: s.sum() if 3 in s else 0.0, [PRICE]),
        (lambda a, b: a // b, [pd.Series([7, 0, -3, 4]), pd.Series([2, 0, 0, 1])]),
        (lambda s: sum(s), [pd.Series([200, 200, 7], dtype="uint8")]),
        (lambda t, k: np.multiply(t, k).sum(), [pd.DataFrame({"x": PRICE, "y": QUANTITY}), 2.0]),
        (lambda t, p: t.assign(fit=t[["a", "b"]] @ p)[t.y > 0], [table(), PARAMS]),
    ],
)
def test_as_machine_code(function, args):
    compiled = nl.jit(function)
    for _ in range(2):
        assert_same(compiled(*args), function(*args))


def changes(frame):
    yield
    frame.iloc[0, 0] = 5.0
    yield
    frame["b"] = np.arange(len(frame))
    yield
    frame.index = frame.index[::-1]
    yield
    frame.index.name = "id"
    yield
    frame.loc[101, "mode"] = "walk"
    yield
    frame.columns = ["b", "a", *frame.columns[2:]]
    yield
    frame["zone"] = frame["zone"].cat.rename_categories([7, 5])
    yield
    frame.loc[999] = frame.iloc[0]
    yield


def summary(frame, k):
    scaled = frame.a * k + frame["b"]
    asked = frame[frame.y > 0].b.rank() * k, frame.a.rolling(2).median(), frame["mode"].str.len()
    return scaled, scaled[100], scaled[frame["mode"] == "walk"], k * (frame.zone == 7), asked


@pytest.mark.parametrize("way", ["argument", "closure", "attribute", "item"])
def test_changes_between_calls_are_seen(way):
    frame = table()
    box, items = types.SimpleNamespace(frame=frame), {"frame": frame}
    compiled = jit(
        {
            "argument": summary,
            "closure": lambda _, k: summary(frame, k),
            "attribute": lambda _, k: summary(box.frame, k),
            "item": lambda _, k: summary(items["frame"], k),
        }[way]
    )
    for _ in changes(frame):
        assert_same(compiled(frame, 2.0), summary(frame, 2.0))


def test_new_labels_names_and_lengths_reuse_the_program():
    def f(frame, weights):
        fitted = pd.Series(np.where(frame.a > 0, frame.a, 0), frame.index)
        return spread((frame.y - fitted) * weights, 20), frame[frame.b > 0].y.mean(), len(frame)

    compiled = jit(f)
    for seed in range(6):
        frame = table(20 + seed, seed)
        weights = frame.b.rename(f"weights {seed}")
        assert_same(compiled(frame, weights), f(frame, weights))
    assert compiled.compilations == 2


def test_columns_are_passed_by_reference():
    frame = table(1000)
    compiled = jit(lambda k: (frame.a * k).sum())
    compiled(1.0)
    ((leaves, _),) = [
        specialisation.bind(Call(((1.0,), {}))) for specialisation in compiled._specialisations
    ]
    assert np.shares_memory(leaves[1], frame.a.to_numpy())


def test_results_share_nothing():
    series, box = PRICE.copy(), types.SimpleNamespace()

    def f(s):
        box.last = s * 2
        return s, s.copy(), s.iloc[1:]

    compiled = jit(f)
    for _ in range(2):
        same, copy, part = compiled(series)
        assert same is series
        assert_same((box.last, copy), (PRICE * 2, PRICE))
        copy.iloc[:], part.iloc[:], box.last.index.name = 0, 0, "renamed"
        assert_same(series, PRICE)


def fill(s, count):
    s, frame = s * 1, s.to_frame()
    frame = frame.copy()
    for i in range(count):
        s.iloc[i % 4] += s[(i + 1) % 4] / 8
        frame["price"] = frame["price"] * 0.5 + s
        if s.sum() > 40:
            s = s / 2
    return s, frame, sum(value for value in s)


def test_assignments_in_loops_and_branches():
    assert_same(jit(fill)(PRICE, 30), fill(PRICE, 30))

    def choose(k):
        s = PRICE * 1
        if k > 0:
            s[3] = k
        return s if k > 1 else -s

    ks = np.array([-1.0, 0.5, 2.0])
    assert_same(nl.vmap(choose)(ks), pd.DataFrame(map(choose, ks), range(3)))


def test_a_loop_over_a_series_stays_a_loop():
    def smooth(s):
        level = 0.0
        for value in s:
            level = 0.5 * level + value
        return level

    compiled = jit(smooth)
    for rows in (100, 101, 102):
        assert_same(compiled(table(rows).a), smooth(table(rows).a))
    assert compiled.compilations == 2


def overwrite(s):
    s[0] = 1.0


def add_to(s):
    s += 1


def stale_view(s):
    s = s * 2
    view = s.to_numpy()
    s.iloc[0] = 0
    return view


@pytest.mark.parametrize(
    "function",
    [
        overwrite,
        add_to,
        stale_view,
        lambda s: s.fillna(0, inplace=True),
        lambda s: setattr(s.index, "name", "id"),
        lambda s: nl.grad(lambda k, t: overwrite(t) or k)(1.0, s * 2),
    ],
)
def test_writes_that_cannot_be_followed_are_refused(function):
    series = PRICE.copy()
    with pytest.raises(UnsupportedError):
        jit(function)(series)
    assert_same(series, PRICE)


def test_functions_given_to_pandas():
    frame, log, scale = table(), [], {"by": 2.0}
    compiled = jit(lambda k: k * frame.a.apply(lambda v: v * scale["by"]))
    for scale["by"] in (2.0, 3.0):
        assert_same(compiled(2.0), 2.0 * frame.a * scale["by"])
    with pytest.raises(UnsupportedError, match="function"):
        jit(lambda k: k * frame.a.apply(lambda v: log.append(v) or v))(2.0)
    assert not log


def test_printing_and_callbacks_get_real_objects(capsys):
    seen = []

    def f(s):
        print(s * 2)
        print(f"{s + 1}")
        nl.callback(seen.append, (s * 3).to_frame())

    compiled = jit(f)
    for series in (PRICE, PRICE.set_axis(list("abcd"))):
        compiled(series)
        assert capsys.readouterr().out == f"{series * 2}\n{series + 1}\n"
        assert_same(seen.pop(), (series * 3).to_frame())


def loss(params, frame):
    residuals = frame.y - frame[["a", "b"]] @ params
    return (residuals**2).sum() + params.a * params["b"]


def derivatives(frame):
    x = frame[PARAMS.index]
    gradient = -2 * x.T @ (frame.y - x @ PARAMS) + PARAMS.to_numpy()[::-1]
    return gradient.rename(PARAMS.name), 2 * x.T @ x + 1 - np.eye(2)


@pytest.mark.parametrize("wrap", [jit, lambda f: f])
def test_derivatives_have_the_labels_of_the_parameters(wrap):
    frame = table()
    gradient, hessian = derivatives(frame)
    assert_same(wrap(nl.grad(loss))(PARAMS, frame), gradient)
    assert_same(wrap(nl.hessian(loss))(PARAMS, frame), hessian)
    jacobian = wrap(nl.jacobian(lambda p: frame[["a", "b"]] @ p))(PARAMS)
    assert_same(jacobian, frame[["b", "a"]])
    nested = wrap(nl.hessian(lambda p: p["k"] * loss(p["beta"], frame)))({"beta": PARAMS, "k": 1.0})
    assert_same([nested["beta"]["beta"], nested["beta"]["k"]], [hessian, gradient])
    assert_same(wrap(nl.grad(lambda t: (t**2).sum().sum()))(frame[["a"]]), 2 * frame[["a"]])


def test_derivatives_skip_missing_values():
    assert nl.grad(lambda k: (k * QUANTITY).sum() + (k * QUANTITY).max())(2.0) == 110
    nl.check_grads(lambda p: (p * QUANTITY).std() + (p * QUANTITY).cumsum().mean(), (PRICE,), 1)


def test_tangents_need_the_same_labels():
    assert_same(nl.jvp(np.square, (PRICE,), (PRICE,))[1], 2 * PRICE**2)
    _, pullback = nl.vjp(np.square, PRICE)
    assert_same(pickle.loads(pickle.dumps(pullback))(PRICE)[0], 2 * PRICE**2)
    with pytest.raises(UnsupportedError, match="labels"):
        nl.jvp(np.square, (PRICE,), (PRICE.sort_index(),))
    with pytest.raises(UnsupportedError, match="labels"):
        pullback(PRICE.sort_index())


def test_vmap():
    frame = table()
    assert_same(nl.vmap(np.multiply)(frame.a, frame.b), (frame.a * frame.b).to_numpy())
    assert_same(
        nl.vmap(lambda row: row / row.a)(frame[["a", "b"]]), frame[["a", "b"]].div(frame.a, axis=0)
    )
    assert_same(
        nl.vmap(lambda mode: mode == "car")(frame["mode"]), (frame["mode"] == "car").to_numpy()
    )
    cuts = np.array([-1.0, 0.0])
    means = nl.vmap(lambda cut, t: t[t.a > cut].y.mean(), (0, None))(cuts, frame)
    assert_same(means, np.array([frame[frame.a > cut].y.mean() for cut in cuts]))
    compiled = jit(nl.vmap(np.multiply))
    compiled(frame.a, frame.b)
    with pytest.raises(UnsupportedError, match="labels differ"):
        compiled(frame.a, frame.b.sort_index())


def test_rowwise_with_labelled_parameters():
    def squares(params, row, draws):
        return (row.y - row[["a", "b"]] @ params) ** 2 + params.a * params["b"] / 6

    frame, model = table(), nl.rowwise(squares, jit=False)
    gradient, hessian = derivatives(frame)
    total, scores = model.total(PARAMS, frame, order=2, bhhh=True), model.scores(PARAMS, frame)
    assert_same(total, (loss(PARAMS, frame), gradient, hessian, scores.T @ scores))
    assert_same((scores.sum().rename(PARAMS.name), scores.index), (gradient, frame.index))


def test_rowwise_with_text_and_categories():
    speeds = {"bus": 1.0, "car": 2.0, "train": 4.0, "walk": 0.5}

    def utility(params, row, draws):
        fare = params[row["mode"]] * speeds[row["mode"]] + row.zone
        if row["mode"] in ("bus", "train") and not row["mode"].startswith("t"):
            fare = fare * row.a
        return fare + {"car": row.b}.get(row["mode"], 0.0)

    params, model = pd.Series(speeds) + 1, nl.rowwise(utility)
    for seed in range(4):
        frame = table(20 + seed, seed)
        want = [utility(params, row, None) for _, row in frame.iterrows()]
        assert_same(model(params, frame), np.array(want))
    assert model._programs["values"].compilations == 2
    with pytest.raises(KeyError):
        model(params.drop("car"), frame)


def test_rowwise_never_pairs_unequal_labels():
    model = nl.rowwise(lambda tax, row, draws: tax * row["price"] * row["quantity"])
    data = {"price": PRICE, "quantity": PRICE * 2}
    assert model.total(1.0, data, weights=PRICE, order=0).value == 2 * (PRICE**3).sum()
    with pytest.raises(UnsupportedError, match="weights"):
        model.total(1.0, data, weights=PRICE.sort_index(), order=0)
    with pytest.raises(UnsupportedError, match="quantity"):
        model(1.5, {"price": PRICE, "quantity": QUANTITY})
    with pytest.raises(UnsupportedError, match="draws"):
        model(1.5, pd.DataFrame(data), QUANTITY)


def test_functions_without_source():
    function = eval("lambda a, b, k: np.maximum(k * a.values, b) + a[0]")
    assert_same(jit(function)(PRICE, QUANTITY, 2.0), function(PRICE, QUANTITY, 2.0))


def regression(run, x):
    run.sample("y", nl.stats.Normal(run.sample("slope", nl.stats.Normal(0.0, 1.0)) * x, 1.0))


def test_pinned_values_need_the_labels_of_the_data():
    model = nl.stats.Model(regression, PRICE)
    want = nl.stats.Model(regression, PRICE.to_numpy()).pin(y=2 * PRICE.to_numpy())
    for log_prob in (model.pin(y=2 * PRICE).log_prob, jit(model.pin(y=2 * PRICE).log_prob)):
        assert_same(log_prob({"slope": 1.0}), want.log_prob({"slope": 1.0}))
    with pytest.raises(UnsupportedError, match="labels differ"):
        model.pin(y=PRICE.sort_index())
    closed = nl.stats.Model(lambda run: regression(run, PRICE)).pin(y=PRICE.sort_index())
    for log_prob in (closed.log_prob, jit(closed.log_prob)):
        with pytest.raises(UnsupportedError, match="labels differ"):
            log_prob({"slope": 1.0})
    with pytest.raises(UnsupportedError, match="labels differ"):
        nl.stats.Model(regression, 1.0).pin(y=PRICE).pin(slope=QUANTITY)


def test_new_masks_reuse_the_program():
    def f(frame, cut):
        frame, mask = frame.copy(), frame.a > cut
        frame.loc[mask, "b"] = frame.y * 2
        return frame, frame[mask].b @ frame[mask].a

    frame, compiled = table(), jit(f)
    for cut in (-1.0, 0.0, 0.5):
        assert_same(compiled(frame, cut), f(frame, cut))
    assert compiled.compilations == 1


def test_what_would_be_lost_is_refused():
    def rank_after_writing(array, series):
        array[0] = 9
        return series.rank()

    array, described = np.arange(4.0), PRICE.copy()
    with pytest.raises(UnsupportedError, match="after a write"):
        jit(rank_after_writing)(array, pd.Series(array, copy=False))
    compiled = jit(np.square)
    compiled(described)
    described.attrs["unit"] = "euro"
    with pytest.raises(UnsupportedError, match="attrs"):
        compiled(described)
