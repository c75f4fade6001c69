"""``torch.compile`` on the best rewrite that we found."""

from benchmarks import tuned
from benchmarks.contenders.with_torch import NAMESPACE, compiled


def prepare(benchmark, arguments):
    return compiled(benchmark, *tuned.rewrite(benchmark, NAMESPACE, arguments))
