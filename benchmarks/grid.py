"""Grid kernels beside the same work on whole arrays: ``python -m benchmarks.grid``."""

import functools
import timeit

import numpy as np

import numlift as nl
from numlift.grid import BlockSpec, call

_RATE = 0.25


def dropout(x, key, block):
    def kernel(values, out):
        keep = nl.random.sample_block(nl.random.bernoulli, key, x.shape, block, p=1 - _RATE)
        out[...] = np.where(keep, values / (1 - _RATE), 0)

    spec = BlockSpec(block, lambda i, j: (i, j))
    grid = [-(-extent // size) for extent, size in zip(x.shape, block, strict=True)]
    return call(kernel, x, grid=grid, in_specs=spec, out_specs=spec)(x)


def whole_dropout(x, key):
    return np.where(nl.random.bernoulli(key, 1 - _RATE, x.shape), x / (1 - _RATE), 0)


def product(a, b, block):
    def kernel(left, right, out):
        out += left @ right

    maps = (lambda i, j, k: (i, k), lambda i, j, k: (k, j), lambda i, j, k: (i, j))
    *inputs, output = (BlockSpec(block, index_map) for index_map in maps)
    return call(kernel, a, grid=[-(-len(a) // block[0])] * 3, in_specs=inputs, out_specs=output)(
        a, b
    )


def _compare(blocked, whole, arguments, block):
    compiled = nl.jit(functools.partial(blocked, block=block))
    np.testing.assert_allclose(compiled(*arguments), whole(*arguments))
    ours, theirs = (
        1e3 * min(timeit.repeat(functools.partial(each, *arguments), number=1, repeat=15))
        for each in (compiled, whole)
    )
    title = f"{blocked.__name__} of {arguments[0].shape} in blocks of {block}"
    print(f"{title:<52}{ours:8.2f} ms, on whole arrays{theirs:8.2f} ms")


def main():
    rng = np.random.default_rng(0)
    for size in (1024, 1000):
        x = rng.random((size, size))
        _compare(dropout, nl.jit(whole_dropout), (x, nl.random.key(0)), (64, 128))
    for size, side in ((1024, 32), (1024, 64), (1024, 128), (1000, 128)):
        _compare(product, np.matmul, rng.random((2, size, size)), (side, side))


if __name__ == "__main__":
    main()
