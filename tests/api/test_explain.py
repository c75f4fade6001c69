"""``explain`` and ``watch_nans``."""

import html.parser
import inspect

import numpy as np
import pytest

import numlift as nl

GAIN = 2.0


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(place for place, line in enumerate(lines) if text in line)


def mixture(centres, points):
    weight = np.exp(-GAIN * (points[:, None] - centres) ** 2)
    return np.sum(np.log(np.sum(weight, axis=1)))


ARGUMENTS = np.linspace(0, 1, 400), np.linspace(0, 1, 3000)


def test_it_shows_the_loops_with_their_lines():
    text = str(nl.explain(nl.value_and_grad(mixture), *ARGUMENTS))
    assert "loop over 3000, threaded" in text
    assert "loop over 400, vectors of" in text
    assert f"test_explain.py:{line_of(mixture, 'np.exp')}  weight = " in text
    assert "bytes between loops, for each thread" in text


def test_it_lists_guards_with_the_lines_that_read_them():
    guards = dict(nl.explain(mixture, *ARGUMENTS).guards)
    assert guards["GAIN is 2.0"].line == line_of(mixture, "GAIN")
    assert "points.shape is (3000,)" in guards


def test_it_gives_the_code_of_the_native_engine_only():
    explanation = nl.explain(mixture, *ARGUMENTS)
    assert "define i32 @kernel" in explanation.llvm()
    assert "kernel:" in explanation.assembly()
    with nl.use_engine("numpy"), pytest.raises(nl.errors.UnsupportedError, match="native"):
        nl.explain(mixture, *ARGUMENTS).assembly()


def clipped(x):
    if x.sum() > 0:
        return GAIN * x
    return GAIN * -x


def test_it_says_why_calls_compiled_again(monkeypatch):
    compiled = nl.jit(clipped)
    compiled(np.ones(2))
    compiled(-np.ones(2))
    compiled(np.ones(2, np.float32))
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    compiled(np.ones(2, np.float32))
    reasons = nl.explain(compiled, np.ones(2, np.float32)).recompilations
    assert [text for text, _ in reasons] == [
        "the values took another path",
        "x.dtype was no longer float64",
        "GAIN was no longer 2.0",
    ]
    assert reasons[0].source.line == line_of(clipped, "if x.sum()")


def test_it_lists_fallbacks_and_writes_nothing():
    def spline(x):
        x[0] = 5.0
        return pytest.importorskip("scipy.ndimage").median_filter(x, 3)

    x = np.zeros(9)
    ((name, source),) = nl.explain(spline, x).fallbacks
    assert "median_filter" in name
    assert source.line == line_of(spline, "median")
    assert not x.any()


def test_the_page_keeps_the_users_text_as_text():
    def marked(x, label):
        return np.exp(x) if label else x  # </pre><script>alert(1)</script>

    tags, texts = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(nl.explain(marked, np.ones(100), "<img src=x>")._repr_html_())
    assert tags <= {"div", "style", "details", "summary", "pre", "b", "span", "code", "ul", "li"}
    assert "<script>alert(1)</script>" in "".join(texts)
    assert "<img src=x>" in "".join(texts)


def trapped(x):
    shifted = x - 1.0
    root = np.sqrt(shifted)
    return np.sum(np.where(shifted > 0, root, 0.0))


@pytest.mark.parametrize("wrap", [nl.jit, lambda f: f], ids=["jit", "eager"])
def test_the_first_nan_and_each_strong_zero_are_reported(wrap):
    gradient = wrap(nl.value_and_grad(trapped))
    gradient(np.array([5.0, 5.0]))
    with nl.watch_nans() as report:
        np.testing.assert_array_equal(gradient(np.array([0.0, 5.0]))[1], [0.0, 0.25])
    assert report.first_nan.line == line_of(trapped, "np.sqrt")
    assert [source.line for source in report.strong_zeros] == [line_of(trapped, "np.sqrt")]
    assert "root = np.sqrt" in str(report)


def test_a_clean_run_reports_nothing():
    with nl.watch_nans() as report:
        nl.jit(nl.grad(trapped))(np.array([2.0, 5.0]))
    assert str(report) == "No NaN was produced."
