"""The backward pass of a loop nest becomes contractions too, and gives the true gradient."""

import linecache
import random

import numpy as np
import pytest
from native.forcing import tune
from native.test_adjoint_stencils import assert_true_gradient
from native.test_nests import generated, lower_rank_updates, lower_times_matrix, squares
from seeds import seeds

import numlift as nl
from numlift.capture.control import policy


@pytest.fixture(autouse=True)
def every_nest_is_tried(monkeypatch):
    monkeypatch.setattr(policy, "_FUSED_ITERATIONS", 0)
    tune(monkeypatch, worth_vectorising_nest=0)


def loss_of(nest, weights):
    def loss(a, b, c):
        a, b, c = a.copy(), b.copy(), c.copy()
        result = nest(a, b, c)
        return np.sum(weights * (b + (c if result is None else result)))

    return loss


def gram_matrix(a, b, c):
    for i in range(len(a)):
        c[i:, i] = c[i, i:] = a[:, i] @ a[:, i:] / 3


@pytest.mark.parametrize("nest", [gram_matrix, lower_times_matrix, lower_rank_updates])
def test_the_backward_pass_becomes_contractions(nest):
    arrays, loss = squares(0, 19), loss_of(nest, squares(1, 19)[0])
    gradient = nl.jit(nl.grad(loss, (0, 1, 2)), fallback="error")
    plan = str(nl.explain(gradient, *arrays).plan())
    assert "contraction" in plan and "for s" not in plan
    assert_true_gradient(gradient(*arrays), loss, arrays, np.random.default_rng(0))


def test_zeros_stay_strong():
    (a, b, c), weights = squares(0, 19), np.ones((19, 19))
    b[3, 5], weights[:, 5] = np.inf, 0
    with np.errstate(all="ignore"):
        slope = nl.jit(nl.grad(loss_of(lower_times_matrix, weights)))(a, b, c)
    np.testing.assert_allclose(slope, np.tril(weights @ np.where(np.isinf(b), 0, b).T), atol=1e-12)


def sweep(chooser):
    """The source of a loop of products, whose writes may meet those of other iterations."""

    def statement():
        part, summed = (chooser.choice([":", "i:", ": i + 1", "i + 1 :", ":i"]) for _ in range(2))
        row, other = (chooser.choice(["i", "i", "i", "i - 1", "i + 1", "0"]) for _ in range(2))
        target = chooser.choice([f"c[{row}, {part}]", f"c[{part}, {row}]"])
        terms = [f"a[i, {summed}] @ {chooser.choice('ab')}[{summed}, {part}]"] * 4
        terms += [f"c[{other}, {part}] * 0.5", f"a[i, 1] * b[{other}, {part}]"]
        return f"  {target} {chooser.choice(['=', '=', '+=', '-='])} {chooser.choice(terms)}\n"

    span = chooser.choice(["1, len(a) - 1"] * 3 + ["len(a) - 2, 0, -1"])
    body = "".join(statement() for _ in range(chooser.randint(1, 3)))
    return f"def function(a, b, c):\n for i in range({span}):\n{body}"


@pytest.mark.parametrize("seed", seeds(range(4)))
def test_generated_nests(seed):
    chooser, file, names = random.Random(seed), f"<adjoint nest {seed}>", {"np": np}
    source = generated(chooser) if seed % 4 == 3 else sweep(chooser)
    source = source.replace("abs(", "np.square(").replace("np.max", "np.sum")
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    print(source)
    order = chooser.randrange(12, 17)
    arrays = [x / 4 for x in squares(seed, order)]
    loss = loss_of(names["function"], squares(seed + 1, order)[0])
    gradient = nl.jit(nl.grad(loss, (0, 1, 2)), fallback="error")(*arrays)
    assert_true_gradient(gradient, loss, arrays, np.random.default_rng(seed))
