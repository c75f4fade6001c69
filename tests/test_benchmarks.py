"""The benchmarks give NumPy's answers on small inputs, and would notice if they did not."""

import json
import sys

import numpy as np
import pytest

from benchmarks.contenders import with_numlift, with_rowwise
from benchmarks.npbench import __main__ as npbench
from benchmarks.npbench.kernels import Kernel
from benchmarks.npbench.measure import measure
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


@pytest.fixture
def checkout(tmp_path):
    """A suite in NPBench's layout, with one kernel and a wrong port of it."""
    info = {"relative_path": "cube", "module_name": "cube", "func_name": "kernel"}
    info |= {"parameters": {"M": {"n": 5}}, "input_args": ["x"], "output_args": ["x"]}
    info["init"] = {"func_name": "start", "input_args": ["n"], "output_args": ["x"]}
    files = {
        "bench_info/cube.json": json.dumps({"benchmark": info}),
        "npbench/benchmarks/cube/cube.py": "import numpy\nstart = lambda n: numpy.arange(1.0, n)",
        "npbench/benchmarks/cube/cube_numpy.py": "def kernel(x):\n    x **= 3",
        "npbench/benchmarks/cube/cube_numba_n.py": "def kernel(x):\n    x **= 2",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_the_npbench_runner_times_only_right_answers(checkout, monkeypatch, capsys):
    saved = checkout / "times.json"
    options = [str(checkout), "--only", "numlift", "numba", "--save", str(saved)]
    monkeypatch.setattr(sys, "argv", ["npbench", *options])
    npbench.main()
    row = json.loads(saved.read_text())["cube"]
    assert row["numba"] == {"error": "WRONG RESULT"}
    assert 0 < row["numlift"]["seconds"] < row["numlift"]["first_seconds"]
    assert "| `cube` |" in capsys.readouterr().out


def test_the_npbench_runner_checks_a_gradient(checkout):
    kernel = Kernel(checkout, "cube", "M")
    assert "seconds" in measure(kernel, "numlift-grad", "numpy", None)
    (x,) = kernel.arguments()
    assert not kernel.has_slope([x], [3.01 * x * x])
