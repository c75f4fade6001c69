"""Sequences and buffers as the operands of operators and ufuncs."""

import array
import collections

import numpy as np
import pytest

import numlift as nl


class Pair:
    def __len__(self):
        return 2

    def __getitem__(self, position):
        return (1.5, 2.5)[position]


MAKERS = {
    "deque": lambda x: collections.deque([1.0, 2.0]),
    "traced deque": lambda x: collections.deque([x[1], x[0]]),
    "nested deque": lambda x: collections.deque([collections.deque([x[1], 2.0])] * 2),
    "array": lambda x: array.array("h", [1, 2]),
    "bytearray": lambda x: bytearray(b"ab"),
    "sequence": lambda x: Pair(),
    "range": lambda x: range(1, 3),
}


@pytest.mark.parametrize("name", MAKERS)
def test_they_are_converted_as_in_numpy(name):
    def function(x):
        other = MAKERS[name](x)
        y = np.ones(np.shape(x * other), x.dtype)
        y += other
        return x * other, other * x, x[0] + other, x @ other, x < other, np.add(other, x), y

    compiled = nl.jit(function, engine="numpy")
    for x in (np.float32([2, 3]), np.float32([5, 0.5])):
        for got, want in zip(compiled(x), function(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
