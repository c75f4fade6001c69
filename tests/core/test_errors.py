"""Escaped tracers, leaks and tracebacks."""

import os
import traceback

import numpy as np
import pytest

import numlift as nl
from numlift.errors import EscapedTracerError

X = np.array([0.5, -1.0, 2.0])
TRANSFORMS = [nl.jit, nl.grad, nl.vmap, nl.hessian, nl.trace]


def escape(transform):
    def leaky(x):
        error = ArithmeticError()
        error.made_here = np.exp(x)
        raise error

    try:
        transform(leaky)(X)
    except ArithmeticError as error:
        return error.made_here


@pytest.mark.parametrize("transform", [nl.vmap, nl.trace])
def test_storing_a_tracer_is_refused_at_once(transform):
    kept = {}

    def hoarding(x):
        made_here = x + 1
        kept["last"] = made_here
        return x

    with pytest.raises(EscapedTracerError, match=r"made at .*x \+ 1\n  stored at .*kept"):
        transform(hoarding)(X)
    assert kept == {}


@pytest.mark.parametrize("transform", [nl.grad, nl.vmap, nl.trace])
@pytest.mark.parametrize(
    "use",
    [
        lambda tracer: tracer + 1,
        lambda tracer: np.mean(tracer[None]),
        lambda tracer: tracer[None] * 2,
        lambda tracer: np.asarray(tracer),
        lambda tracer: bool(tracer.max()),
        lambda tracer: nl.jit(lambda x: x * tracer)(1.0),
        lambda tracer: nl.jit(np.sin)(tracer),
    ],
)
def test_an_escaped_tracer_says_where_it_was_made_and_used(transform, use):
    with pytest.raises(
        EscapedTracerError, match=r"made at .*made_here.*\n  used at .*lambda tracer"
    ):
        use(escape(transform))


def test_check_leaks_finds_a_tracer_that_is_never_used():
    with (
        pytest.raises(EscapedTracerError, match=r"float64\[3\] made at .*made_here"),
        nl.check_leaks(),
    ):
        kept = escape(nl.grad)
    with nl.check_leaks():  # It is not this block's.
        assert kept.shape == (3,)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_check_leaks_accepts_honest_functions(transform):
    def honest(x):
        total = np.sum(x)
        for k in range(100):
            total = np.sin(total) if total > 0 else total + k
        print(f"{total:.2f}")
        return total

    with nl.check_leaks():
        transformed = transform(honest)
        result = transformed(X)
    assert result is not None


def inner(x):
    return x + np.ones(4) @ np.ones(5)


def outer(x):
    return inner(x).sum()


def frames_of(function):
    with pytest.raises(ValueError, match="matmul") as raised:
        function(X)
    frames = traceback.extract_tb(raised.value.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(os.path.dirname(nl.__file__))]
    return [frame.name for frame in frames], len(ours)


@pytest.mark.parametrize("transform", [*TRANSFORMS, lambda f: nl.jit(nl.vmap(nl.grad(f)))])
def test_tracebacks_hide_our_frames_unless_asked(transform, monkeypatch):
    monkeypatch.delenv("NUMLIFT_FULL_TRACEBACK", raising=False)
    assert frames_of(transform(outer)) == (["frames_of", "outer", "inner"], 0)
    monkeypatch.setenv("NUMLIFT_FULL_TRACEBACK", "1")
    assert frames_of(transform(outer))[1] > 1
