"""The source as written, under ``jit``, ``vmap`` and ``value_and_grad``."""

import functools

import numpy as np

import numlift as nl
from benchmarks.contenders.spelling import transformed


def prepare(benchmark, arguments):
    function = transformed(nl, np, benchmark, benchmark.make(np))
    if benchmark.lane:
        function = nl.vmap(benchmark.lane)
    return functools.partial(nl.jit(function, fallback="error"), *arguments)
