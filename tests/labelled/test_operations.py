"""Each pandas operation with a traced form gives what plain pandas gives, labels included."""

import warnings

import numpy as np
import pytest
import scipy.special
import scipy.stats
from labelled_values import assert_same

import numlift as nl
from numlift.capture.pandas.functions import CONVERTING
from numlift.errors import UnsupportedError

pd = pytest.importorskip("pandas")


def data():
    frame = pd.DataFrame(
        {
            "x": [1.5, -2.0, 4.0, 0.5, 3.0],
            "y": [0.5, np.nan, 2.0, -1.0, 7.0],
            "n": [3, 0, 1, 1, 2],
            "g": pd.Categorical(["b", "a", "b", None, "c"], ["c", "b", "a", "unused"]),
            "t": ["u", "v", "u", "w", "v"],
        },
        pd.Index([30, 10, 20, 50, 40], name="id"),
    )
    other = pd.Series([10.0, 20.0, np.nan, 40.0], [10, 20, 30, 60], name="x")
    return frame, other, pd.Series({"y": 2.0, "x": -1.0, "u": 0.5, "v": 3.0, "a": 7.0, "b": 8.0})


def prepared(d, o, p, k):
    """Operands that depend on the traced ``k``, so that pandas itself cannot be asked."""
    d = d.assign(x=d.x * k, y=d.y * k, n=d.n * int(k))
    return d, d[["x", "y"]], d["x"], d["y"], d["n"], o * k, p * k, k


EXPRESSIONS = """
x + o, o - x, x * y, 2 / x, x ** 2, -x, abs(x), x + np.arange(5), [1, 2, 3, 4, 5] * x
n // 2, n // n, n % n, 7 // n, x // n, divmod(n, 2)
x.add(o, fill_value=0), y.rsub(o, fill_value=k), x.div(y), x.gt(o), f.mul(x, axis=0)
f + p, f * f, f - f.mean(), f / [1, 2], f + d[["y", "n"]], f * np.ones((5, 1))
x > y, f <= 1, (x > 0) & (y > 0), (x > 0) | (o > 15), ~(n == 1), x.between(0, 3)
np.exp(x), np.maximum(x, o), np.log(f.abs()), np.maximum(f, 0), scipy.special.expit(y)
f @ p[["y", "x"]], f.dot([1.0, k]), x @ x[::-1], x @ f, np.ones(5) @ f, f.T @ f
x[10], x.loc[[40, 30]], x.iloc[-1], x.iloc[1:4], x.at[20], x.iat[2], p.a, p["x":"u"], x[1:3]
d.loc[20, "x"], d.loc[[10, 50], ["t", "x"]], f.iloc[0], f.iloc[1:, 1], d.at[10, "t"], f.loc[40]
d[d.x > 0], x[y > 0].mean(), d.loc[x > 0, "y"].std(), (x[x > 0] * y[x > 0]).sum(), x[x > 0] + y
y.sum(), y.mean(), y.std(), y.var(ddof=0), y.min(), y.max(), y.prod(), y.count(), y.sem()
y.sum(skipna=False), y.median(), y.quantile(0.3), y.idxmax(), y.argmin(), x.corr(y), x.cov(o)
f.sum(), f.mean(axis=1), f.std(), f.max(axis=1), d.mean(numeric_only=True), (f > 0).any(axis=1)
np.sum(y), np.mean(y), np.std(y), np.var(y, ddof=1), np.max(y), np.cumsum(y), np.sum(f, axis=0)
np.where(x > 0, y, 0), np.asarray(x), np.dot(x, x[::-1]), np.clip(y, 0, 1), np.column_stack([x, y])
y.cumsum(), y.cumprod(), y.cummax(), f.cumsum(axis=1), n.shift(), y.shift(-2, fill_value=k)
n.diff(), f.diff(2), x.pct_change(), y.ffill(), y.bfill(), y.dropna(), x.sort_values()
y.where(y > 0), n.where(n > 0), y.mask(y > 1, o), n.clip(1, 2), f.clip(upper=k), y.fillna(x)
y.isna(), pd.notna(f), x.astype(int), n.astype("float32"), f.round(), f.to_numpy(), n.values
10 in x, 0 in x, "x" in d, len(d), d.shape, x.name, list(f), x.tolist(), sum(n), max(x), dict(p)
pd.Series(x.values * 2, d.index, name="z"), pd.Series({"a": k, "b": 2}), pd.Series([k, 1])
pd.DataFrame({"a": x, "b": o, "c": 1}), pd.DataFrame(f.values, columns=["p", "q"]), x.to_frame()
pd.concat([x, o]), pd.concat([x, y], axis=1), x.reindex([10, 5]), x.rename("z"), x.sort_index()
d.drop(columns="t"), f.rename(columns={"x": "z"}), d.reset_index(drop=True), d.head(2), d.index
x[d.g == "b"], x * (d.t != "u"), x[d.t.isin(["u", "w"])], x * d.g.cat.codes, n.isin([1, 3])
d.t.map(p), d.t.map({"u": k}), d.g.map(p).astype(float), n.map({0: k, 1: 2.0}), x.values[n]
p[d.t[d.t != "w"]], p.reindex(d.t), x.loc[n * 10 + 10]
y.groupby(d.t).sum(), d.groupby("g", observed=True).x.mean(), d.groupby("t")[["x", "y"]].std()
d.groupby("t")["y"].transform("mean"), x.groupby(d.g, observed=False).sum()
d.groupby(["t", "g"], observed=True).y.max(), d[d.x > 1].groupby("t").x.count()
scipy.stats.norm.logpdf(y, x, 2.0), scipy.special.logsumexp(x), scipy.stats.zscore(x)
isinstance(x, pd.Series), isinstance(d, pd.DataFrame), isinstance(x, np.ndarray)
type(x) is pd.Series, np.shape(f), np.ndim(x), x.empty, x.dtype == float
y.rolling(3, 1).mean(), f.rolling(2).sum(), np.logaddexp.reduce(x), np.ptp(x), d.groupby("t").size()
d.set_index("t"), d.sort_values("y", ascending=False), x.reset_index(), d.select_dtypes("number")
pd.Series(x.values, d.t).groupby(level=0).sum(), x.groupby(d.n).sum(), x.groupby(x > 0).mean()
pd.concat({"a": f, "b": -f}).loc["b"], pd.concat({"a": f, "b": -f}).loc[(slice(None), 10), "x"]
d.assign(z=lambda t: t.x * k).pipe(lambda t: t.z + t.n), [row.x for row in f.itertuples()]
"""

STATEMENTS = """
r = x.copy(); r[10] = k; r.iloc[0] = 9; r.loc[[20, 40]] = [1, 2]; r[r < 1] = 0
r = p.copy(); r["new"] = k; r += p; r.name = "changed"
r = d.copy(); r["z"] = o; r["w"] = 1; r.x = r.y * 2; r["x"] += 1; del r["g"]
r = d.copy(); r.loc[r.x > 0, "y"] = r.x * 2; r.loc[10, "x"] = k; r.iloc[0, 2] = 7
r = f.copy(); r[r < 0] = 0; r[["a", "b"]] = f; r.columns = list("pqrs"); r.loc[x > 1, "new"] = k
r = f.copy(); r.insert(0, "z", x); r = r.pop("y"), r
r = pd.DataFrame(); r["a"] = x; r["b"] = r.a.cumsum(); r.fillna(0, inplace=True)
r = np.zeros(5); s = r; s += x; r = r, s
r = np.zeros(5); r[x > 0] = y[x > 0]; r[:2] = x.iloc[:2]
"""


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    """The function for each line, defined in a file so that it has source."""
    lines = [f"r = {line}" for line in EXPRESSIONS.strip().split("\n")]
    lines += STATEMENTS.strip().split("\n")
    text = "".join(
        f"def case_{number}(*given):\n    d, f, x, y, n, o, p, k = prepared(*given)\n"
        f"    {line}\n    return r\n"
        for number, line in enumerate(lines)
    )
    path = tmp_path_factory.mktemp("pandas") / "cases.py"
    path.write_text(text)
    namespace = {"np": np, "pd": pd, "scipy": scipy, "prepared": prepared}
    exec(compile(text, str(path), "exec"), namespace)
    return [namespace[f"case_{number}"] for number in range(len(lines))]


@pytest.mark.parametrize("number", range(len((EXPRESSIONS + STATEMENTS[1:]).strip().split("\n"))))
def test_agrees_with_pandas(functions, number):
    function = functions[number]
    compiled = nl.jit(function, engine="numpy", fallback="error")
    for k in (1.0, 1.25):
        assert_same(compiled(*data(), k), function(*data(), k))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda s: s.ewm(alpha=0.5), "Series.ewm"),
        (lambda s: s.rank(), "Series.rank"),
        (lambda s: s.is_unique, "Series.is_unique"),
        (lambda s: s.shift(1, freq="D"), "`freq`"),
        (lambda s: s.apply(lambda v: v + 1), "Series.apply"),
        (lambda s: s.to_frame().describe(), "DataFrame.describe"),
        (lambda s: np.flip(s), "numpy.flip"),
        (lambda s: np.add.reduceat(s, [0]), "add.reduceat"),
        (lambda s: pd.cut(s, 2), "cut"),
        (lambda s: s.to_csv(), "Series.to_csv"),
        (lambda s: s.sample(1), "Series.sample"),
        (lambda s: s + "text", "with a str"),
    ],
)
def test_the_rest_is_refused_by_name(function, name):
    with pytest.raises(UnsupportedError, match=name) as caught:
        nl.jit(lambda s, k: function(s * k))(pd.Series([1.0, 2.0]), 2.0)
    assert __file__ in str(caught.value)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda s: s["absent"], KeyError),
        (lambda s: s.absent, AttributeError),
        (lambda s: s.iloc[2], IndexError),
        (lambda s: s > s[::-1], ValueError),
        (lambda s: s @ s.iloc[:1], ValueError),
        (lambda s: 1 if s else 0, ValueError),
        (lambda s: (s / 0).astype(int), ValueError),
        (lambda s: (s > 0) - (s > 0), TypeError),
    ],
)
def test_pandas_errors_are_raised(function, kind):
    series = pd.Series([1.0, 2.0], ["a", "b"])
    with pytest.raises(kind):
        function(series)
    with pytest.raises(kind):
        nl.jit(lambda s, k: function(s * k), engine="numpy")(series, 2.0)


def test_the_functions_listed_as_converting_ignore_labels():
    a, b = pd.Series([1.5, np.nan, -2.0], [2, 0, 1]), pd.Series([1, 0, 2])
    square = pd.DataFrame([[2.0, 1.0], [1.0, 3.0]], [1, 0], [1, 0])
    calls = [(a,), (b,), (a, b), (a, 1), (square,), (square, square[::-1]), (b > 0, a, b)]
    for name in set(CONVERTING.split()) - {"empty_like"}:
        function = eval(f"np.{name}")
        for args in calls:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    got = function(*args)
                    want = function(*(np.array(x) if np.ndim(x) else x for x in args))
                except Exception:
                    continue
            assert type(got) is type(want), name
            np.testing.assert_equal(got, want, name)
