"""Plain NumPy, which gives no derivatives except the mixed logit's gradient, written by hand."""

import functools

import numpy as np

from benchmarks import workloads
from benchmarks.reference import evaluate


def prepare(benchmark, arguments):
    if benchmark.make is workloads.make_mixed_logit:
        return lambda: tuple(part.sum(axis=0) for part in workloads.mixed_logit_oracle(*arguments))
    function = benchmark.make(np)
    if benchmark.by_row:
        return lambda: (evaluate(benchmark, function, *arguments).sum(),)
    value = functools.partial(function, *arguments)
    return (lambda: (value(),)) if benchmark.order else value
