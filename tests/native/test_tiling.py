"""Chains of stencils give NumPy's answer however their rows are cut into tiles."""

import numpy as np
import pytest
from native.forcing import forced
from seeds import seeds

import numlift as nl


def chain_of_stencils(rng, shape):
    """Stages that read earlier ones at shifted rows, some with totals or results of their own."""
    steps = [(rng.integers(5), *rng.integers(4, size=3)) for _ in range(rng.integers(2, 6))]

    def function(u):
        kept, total = [], 0.0
        for kind, a, b, c in steps:
            rows = len(u) - max(a, b, c)
            v = np.sqrt(1 + u * u)
            u = v[a : a + rows] - 0.5 * v[b : b + rows] + u[c : c + rows] / 4
            if kind == 0:
                total = total + np.sum(u)
            elif kind == 1:
                kept.append(u / 3)
            elif kind == 2:
                u = np.concatenate([np.zeros((a, *shape[1:])), u / 3])
            elif kind == 3 and a == 0:
                u = u / np.max(np.abs(u))
        return total + np.sum(u**2), (u, kept)

    return function


@pytest.mark.parametrize("seed", seeds(range(8)))
def test_generated_chains(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(30, 300), *[(), (3,), (11,), (9, 10)][seed % 4])
    function = nl.value_and_grad(chain_of_stencils(rng, shape), has_aux=True)
    with forced(seed, tiled=True):
        compiled = nl.jit(function)
        for rows in (shape[0], 17):
            u = rng.normal(size=(rows, *shape[1:]))
            ((total, (last, kept)), slope), ((a, (b, c)), d) = compiled(u), function(u)
            for ours, theirs in zip([total, last, slope, *kept], [a, b, d, *c], strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_a_large_chain_keeps_only_tiles():
    def smooth(u):
        for _ in range(3):
            u = np.sqrt(u[2:] + u[:-2] + u[1:-1])
        return u

    u = np.random.default_rng(0).random((3000, 200))
    np.testing.assert_array_equal(nl.jit(smooth)(u), smooth(u))
    explanation = str(nl.explain(smooth, u))
    assert "for a tile" in explanation and "between loops" not in explanation
