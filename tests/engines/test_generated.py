"""The generated programs of the other tests, on each framework."""

import numpy as np
import pytest
from capture import programs
from capture.agreement import agree
from capture.test_generated import allowing_ambiguous_writes, on_copies
from engines.sampling import some_seeds
from native.random_programs import Generator
from native.test_generated import outcome
from numpy_programs import generate
from ops.expressions import EVERYTHING
from seeds import seeds

import numlift as nl
from numlift.api.engine_choice import compile_for
from numlift.capture.control import policy

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", some_seeds(6, 300))
def test_programs_of_primitives(engine, seed):
    program, arguments = Generator(seed, wide=seed % 2 == 1).program()
    got, expected = (outcome(compile_for(name, program), arguments) for name in (engine, "numpy"))
    for ours, theirs in zip(got, expected, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.parametrize("seed", some_seeds(6, 200))
def test_numpy_functions(engine, seed):
    function, arguments, source, tolerance = generate(seed)
    results = nl.jit(function, engine=engine)(*arguments)
    for got, want in zip(results, function(*arguments), strict=True):
        assert isinstance(got, np.ndarray | np.generic), source
        bound = tolerance * (np.asarray(want).dtype.kind == "f")
        np.testing.assert_allclose(got, want, bound, bound, err_msg=source, strict=True)


def assert_same_gradient(engine, function, x):
    got, want = (nl.jit(nl.grad(function), engine=name)(x) for name in (engine, "numpy"))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-8 * (1 + np.max(np.abs(want))))


@pytest.mark.parametrize("seed", some_seeds(2, 80))
def test_gradients_of_numpy_functions(engine, seed):
    function, (first, *rest), _, _ = generate(seed, smooth=True, wide=seed % 2 == 1)

    def total(x):
        a, b = function(x, *rest)
        return np.sum(np.sin(a)) + np.sum(b * b)

    assert_same_gradient(engine, total, np.asarray(first))


SHORTEST_FIRST = sorted(range(24), key=lambda seed: len(programs.source_of(seed)))


@pytest.mark.parametrize("seed", seeds(SHORTEST_FIRST if EVERYTHING else SHORTEST_FIRST[:1]))
def test_loops_branches_and_writes(engine, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "fuses_unrolled", lambda count, body: False)
    function, (x, m, n) = programs.load(seed, tmp_path), programs.arguments(seed)
    pure = on_copies(function)

    def total(joined):
        return sum(np.sum(np.sin(part)) for part in pure(joined[0], joined[1:], n))

    with allowing_ambiguous_writes():
        agree(function, *map(programs.arguments, range(2)), engines=[engine])
        assert_same_gradient(engine, total, np.vstack([x, m]))
