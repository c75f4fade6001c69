"""The benchmarks' workloads give NumPy's answers on each framework."""

import pytest
from ops.expressions import EVERYTHING

import numlift as nl
from benchmarks.contenders import with_numlift
from benchmarks.frameworks import WORKLOADS
from benchmarks.reference import Reference
from benchmarks.suite import BENCHMARKS


@pytest.mark.parametrize("name", BENCHMARKS if EVERYTHING else WORKLOADS)
def test_agrees_with_numpy(engine, name):
    benchmark = BENCHMARKS[name]
    pytest.importorskip(benchmark.package)
    arguments = benchmark.inputs(0.01)
    with nl.use_engine(engine):
        answer = with_numlift.prepare(benchmark, arguments)()
    assert (
        Reference(benchmark, arguments).disagreement(answer if benchmark.order else (answer,))
        is None
    )
