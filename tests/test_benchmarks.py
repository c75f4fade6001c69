"""The benchmarks give NumPy's answers on small inputs, and would notice if they did not."""

import numpy as np
import pytest

from benchmarks.contenders import with_numlift, with_rowwise
from benchmarks.reference import Reference
from benchmarks.suite import BENCHMARKS


@pytest.mark.parametrize("name", BENCHMARKS)
def test_numlift_agrees_with_numpy(name):
    benchmark = BENCHMARKS[name]
    pytest.importorskip(benchmark.package)
    arguments = benchmark.inputs(0.02)
    reference = Reference(benchmark, arguments)
    for contender in [with_numlift, with_rowwise] if benchmark.by_row else [with_numlift]:
        answer = contender.prepare(benchmark, arguments)()
        assert reference.disagreement(answer if benchmark.order else (answer,)) is None


@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize(
    ("position", "part"), list(enumerate(["value", "gradient", "Hessian", "BHHH"]))
)
def test_a_wrong_answer_is_noticed(position, part, factor):
    benchmark = BENCHMARKS["wide-hessian"]
    arguments = benchmark.inputs(0.002)
    answer = list(with_rowwise.prepare(benchmark, arguments)())
    answer[position] = answer[position] * factor
    assert part in Reference(benchmark, arguments).disagreement(answer)
