"""Generated pandas programs agree with plain pandas over a sequence of calls, or are refused."""

import random
import re
import types
import warnings

import numpy as np
import pytest
from labelled_values import assert_same
from seeds import seeds

import numlift as nl
from numlift.errors import FallbackWarning, NumliftError

pd = pytest.importorskip("pandas")

# S, M, F and K are a Series, a boolean Series, a frame of numbers and a number. D is the frame
# that also has text and categories, L a row label, C a column label and I a position.
EXPRESSIONS = """
S OP S; S OP K; K OP S; F OP F; F OP S; F OP K; K OP F; S OP S.values; F OP F.values; F OP F.mean()
S CMP K; S CMP S; F CMP K; F CMP F; M & M; M | M; M ^ M; ~M; -S; abs(F); +S; -M; M + M; M * S
S.FLEX(S, fill_value=K); S.FLEX(K, fill_value=K); F.FLEX(S, axis=0); F.FLEX(F, fill_value=K)
S.lt(S); F.ge(S, axis=0); S.between(K, K); S ** 2; S.abs() ** 0.5; divmod(S, K)[1]
np.UFUNC(S); np.UFUNC(F); np.maximum(S, S); np.minimum(F, K); np.hypot(K, S); np.fmax(F, F)
np.add(S.values, S); np.logical_and(M, M); np.where(M, S, K); np.clip(S, K, K); np.round(S)
S.REDUCE(); S.REDUCE(skipna=False); F.REDUCE(); F.REDUCE(axis=1); F.REDUCE(axis=None); M.REDUCE()
S.var(ddof=I); S.sum(min_count=I); F.count(); S.count(); S.quantile(0.25); S.argmax(); S.idxmin()
np.NUMPY(S); np.NUMPY(F); np.NUMPY(F, axis=1); S.corr(S); S.cov(S); D.mean(numeric_only=True)
S.RUN(); F.RUN(); F.RUN(axis=1); S.RUN(skipna=False); S.shift(I); F.shift(I, fill_value=K)
S.diff(I); F.diff(); S.pct_change(); S.ffill(); F.bfill(); S.dropna(); F.dropna()
S.where(M); S.where(M, K); S.mask(M, S); F.where(F CMP K, K); F.mask(M, K); F.where(M, S, axis=0)
S.fillna(K); S.fillna(S); F.fillna(F.mean()); S.clip(K); S.clip(K, K); F.clip(upper=K); S.clip(S)
S.isna(); pd.notna(F); S.astype(DTYPE); F.astype(DTYPE); S.isin([0, 1, 2.5]); S.copy(); F.copy()
S[L]; S.loc[L]; S.loc[[L, L]]; S.loc[L:]; S.iloc[I]; S.iloc[I:]; S.iloc[::-1]; S[:I]; S.iloc[[I, I]]
S[M]; S.loc[M]; F[M]; S[M.values]; F.loc[M, C]; F.loc[L]; F.iloc[I]; F.at[L, C]; F.iat[I, 0]; F[C]
F[[C, C]]; F.loc[:, C:]; F.iloc[I:, :2]; S.get(L, K); S.head(I); F.tail(I); D[M].x; D.iloc[I:].n
S @ S; F @ F.sum(); S @ F; F.T @ F; F.dot(np.ones(F.shape[1])); S.values @ F; np.dot(S, S)
len(S); L in S; sum(S); sum(v * K for v in S); S.size; F.to_numpy().sum(); S.to_numpy()[I]; len(F)
pd.Series(S.values, S.index); pd.Series(S.values); pd.Series([K, K]); pd.Series({L: K, L: K})
pd.Series(K, S.index); pd.Series(S, S.index); pd.DataFrame({"x": S, "w": S, "y": K})
S.to_frame("x"); np.maximum(S, K); F.sub(S.mean()); F.mul(F.sum(), axis=1)
pd.DataFrame(F.values, F.index, F.columns); pd.concat([S, S]); pd.concat([S, S], axis=1)
pd.concat([F, F], ignore_index=True); S.reindex(S.index); S.reindex([L, L], fill_value=K)
S.rename("y"); S.sort_index(); S.sort_values(kind="stable"); S.reset_index(drop=True); S.drop(L)
F.drop(columns=C); F.assign(w=S); F.rename(columns={C: "w"}); S.rank(); S.rolling(2).mean()
S.rolling(3, 1).sum(); F.rolling(2).mean(); np.ptp(S); np.maximum.accumulate(S); S.reset_index()
D.set_index("t").x; D.set_index("n").y; F.sort_values(C, ascending=False, kind="stable")
D[M].groupby("n").size(); S.groupby(M).GROUP(); S.groupby(level=0).GROUP(); pd.Series(S.values, D.t)
D.t == "u"; D.g != "a"; D.g.isin(["a", "c"]); D.g.cat.codes; D.t.isna(); D.t.map({"u": K, "v": K})
D.g.map({"a": K, "b": K, "c": 1.0}).astype(float); D.n.map(S); S.loc[D.n]; D[M].t.map({"w": K})
S.groupby(D.t).GROUP(); S.groupby(D.g, observed=True).GROUP(); S.groupby(D.n).transform("GROUP")
D.assign(w=S).groupby("g", observed=False).w.GROUP(); F.groupby(D.t).transform("GROUP")
D[M].groupby(["t", "g"], observed=True, dropna=False)[["x", "n"]].GROUP(); S if K > 1 else S
"""
# These change the variable V, which is a copy.
CHANGES = """
V[L] = K; V.loc[L] = K; V.iloc[I] = K; V[M] = K; V.loc[M] = S; V[M] = S; V.iloc[I:] = K; V += S
V *= K; V.iloc[:2] = [K, K]; V.loc[[L]] = S; V.fillna(K, inplace=True); V.name = "z"; V -= F
V[M] = S.values; V[M] = S[M].values; V.iloc[I:] = S.iloc[I:]; V.loc[M] = S[M].values
V[C] = S; V["w"] = K; V.loc[M, C] = K; V.loc[M, C] = S; V.loc[L, C] = K; V.iloc[I, 0] = K
V[V > K] = K; V[C] *= S; V.loc[M, "w"] = S; V.loc[M] = K; V.loc[:, [C]] = F; V.index = S.index
for _ in range(12): V = V * 0.5 + K
for i in range(12): V.iloc[i % 2] += K
"""
CHOICES = {
    "OP": "+ - * / // % + - *",
    "CMP": "< <= > >= == !=",
    "FLEX": "add rsub mul div floordiv rmod",
    "UFUNC": "tanh abs sign isnan floor square negative",
    "REDUCE": "sum mean std var min max prod median any all sem",
    "NUMPY": "sum mean std min max cumsum any",
    "RUN": "cumsum cumprod cummax cummin",
    "GROUP": "sum mean count min max std",
    "DTYPE": "float int bool 'float32' 'int8'",
    "C": "'x' 'y' 'n' 'x' 'y'",
    "I": "0 1 2 -1 3",
}
INDEXES = {
    "range": lambda n: pd.RangeIndex(n),
    "numbers": lambda n: pd.Index(np.arange(n) * 2, name="id"),
    "text": lambda n: pd.Index(list("abcdefghij")[:n]),
    "dates": lambda n: pd.date_range("2020-01-01", periods=n),
}


def templates(text):
    return [each for line in text.strip().split("\n") for each in line.split("; ")]


def make_data(rng, kind, dtype):
    """Small binary fractions, so that sums are exact and comparisons cannot tip."""
    rows = int(rng.integers(4, 8))
    index = INDEXES[kind](rows)
    index = index if rng.random() < 0.5 else index[rng.permutation(rows)]
    other = [index, index[::-1], index[1:], INDEXES[kind](rows + 1)][rng.integers(4)]

    def numbers(count, gaps):
        return np.where(rng.random(count) < gaps, np.nan, rng.integers(-8, 9, count) / 4)

    frame = pd.DataFrame(
        {
            "x": numbers(rows, 0),
            "y": numbers(rows, 0.3),
            "n": rng.integers(0, 4, rows),
            "g": pd.Categorical.from_codes(rng.integers(-1, 3, rows), ["c", "a", "b"]),
            "t": rng.choice(["u", "v", "w"], rows),
        },
        index,
    )
    values = numbers(len(other), 0.2) if dtype[0] == "f" else rng.integers(0, 5, len(other))
    name = ["x", "other", None][rng.integers(3)]
    return frame, pd.Series(values.astype(dtype), other, name=name)


def kind_of(value):
    parts = value.dtypes.tolist() if isinstance(value, pd.DataFrame) else [np.asarray(value).dtype]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in parts):
        return None
    if isinstance(value, pd.Series):
        return "M" if value.dtype == bool else "S"
    return "F" if isinstance(value, pd.DataFrame) else "" if np.ndim(value) else "K"


def generate(seed, data, labels):
    """The source of ``run(d, s, k)``, each line of which plain pandas has run on ``data``."""
    rng = random.Random(seed)
    traced = rng.random() < 0.8  # Otherwise pandas itself can be asked for what is lacking.
    lines = ["d = d.assign(x=d.x * k, y=d.y * k); s = s if k is None else s.mask(s > k + 99, s)"]
    lines = lines * traced + ["f = d[['x', 'y', 'n']]; x = d.x; y = d.y; n = d.n; m = x > 0"]
    namespace = {"np": np, "pd": pd, "d": data[0], "s": data[1], "k": 1.0}
    exec("\n".join(lines), namespace)
    pools = {"S": list("sxyn"), "M": ["m"], "F": ["f"], "D": ["d"], "K": ["k", "2", "0", "0.5"]}
    pools |= {word: choices.split() for word, choices in CHOICES.items()} | {"L": labels, "": []}
    results = []
    while len(results) < 7:
        name = f"v{len(results)}"
        if rng.random() < 0.25:
            text = f"V = {rng.choice('SF')}.copy()\n{rng.choice(templates(CHANGES))}"
        else:
            text = f"V = {rng.choice(templates(EXPRESSIONS))}"
        words = pools | {"V": [name]}
        text = re.sub(r"\b(?<!\.)[A-Z]\b|[A-Z]{2,}", lambda m, w=words: rng.choice(w[m[0]]), text)
        try:
            exec(text, namespace)
        except Exception:
            continue
        if (kind := kind_of(namespace[name])) is not None:
            lines += text.split("\n")
            results.append(name)
            is_rounded = re.search(
                r"/ |div|std|var|sem|mean|cor|cov|tanh|hypot|pct|\*\* 0|12", text
            )
            is_flag = kind == "K" and isinstance(namespace[name], bool | np.bool_)
            pools[kind] += [] if is_rounded or is_flag else [name] * 2
    body = "".join(f"    {line}\n" for line in lines)
    return f"def run(d, s, k):\n{body}    return {', '.join(results)}\n"


def outcome(function, *args):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)  # Plain Python would hide a fault.
            return function(*args), None
    except Exception as error:
        return None, error


def check(seed, folder, engine="numpy"):
    """Compare one program over four calls, and give the refusals that it met."""
    rng = np.random.default_rng(seed)
    kind, dtype = rng.choice(list(INDEXES)), rng.choice(["f8", "f8", "f4", "i8", "u1"])
    box = types.SimpleNamespace(data=make_data(rng, kind, dtype))
    labels = [repr(str(x) if kind == "dates" else x) for x in INDEXES[kind](5).tolist()]
    text = generate(seed, box.data, labels)
    (path := folder / f"program_{seed}.py").write_text(text)
    exec(compile(text, str(path), "exec"), namespace := {"np": np, "pd": pd})
    run, is_passed, refusals = namespace["run"], rng.random() < 0.5, []
    compiled = nl.jit(run if is_passed else lambda d, s, k: run(*box.data, k), engine=engine)
    for call, k in enumerate((1.0, 0.5, 2.0, -1.0)):
        if call == 1:
            box.data[0].iloc[0, 0], box.data[1].iloc[-1] = 1.25, 3
        elif call:
            box.data = make_data(rng, kind, dtype)
        before = [each.copy() for each in box.data]
        (want, expected), (got, error) = (outcome(f, *box.data, k) for f in (run, compiled))
        try:
            assert_same(box.data, before, check_freq=False)
            if isinstance(error, NumliftError):
                refusals.append(error)
            elif "Must have equal len keys" in str(expected):
                continue  # pandas fails to assign a Series through a mask that selects nothing.
            elif expected is None and error is not None:
                raise error
            else:
                assert (error is None) == (expected is None), expected
                assert error is None or isinstance(error, type(expected).__mro__[-4]), error
                # A join in pandas 3.1 clears the frequency of its operands' index, in place.
                assert_same(got or (), want or (), rtol=1e-4, check_freq=False)
        except Exception as failure:
            failure.add_note(f"In call {call} of\n{text}")
            raise
    return refusals


@pytest.mark.parametrize("seed", seeds(range(12)))
def test_generated_program(seed, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(seed, tmp_path, "native" if seed % 12 == 11 else "numpy")
