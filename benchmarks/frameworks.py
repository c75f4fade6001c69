"""Times each framework's engine against the same function written for that framework.

"own" takes and gives NumPy arrays, as numlift does. "resident" has its arguments in the
framework's arrays already, and leaves its results there. The goal is at most 1.2x "own".
In "garch" the framework writes into an array as the source does. In "garch-scan" it runs a rewrite.
"""

import argparse
import importlib.util
import math
import multiprocessing
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optree

import numlift as nl
from benchmarks.contenders import with_numlift
from benchmarks.contenders.spelling import transformed
from benchmarks.reference import Reference
from benchmarks.suite import BENCHMARKS

WORKLOADS = ("logit", "panel", "colour", "marketing", "rosenbrock", "garch")
GOAL = 1.2

_ROWS, _LARGE = (*WORKLOADS, "garch-scan"), ("logit", "panel", "colour")
_ROW = "  {:<12}{:>12}{:>12}{:>8}{:>12}{:>8}"
_SAMPLE_SECONDS, _LEAST_SAMPLES = 0.005, 3


def _to_numpy(result):
    return optree.tree_map(np.asarray, result)


def _garch_by_jax_loop(params, returns):
    import jax
    import jax.numpy as jnp

    mean, omega, alpha, beta = params
    squares = (returns - mean) ** 2

    def step(t, variance):
        return variance.at[t].set(omega + alpha * squares[t - 1] + beta * variance[t - 1])

    start = jnp.zeros(len(returns)).at[0].set(jnp.mean(squares))
    variance = jax.lax.fori_loop(1, len(returns), step, start)
    return -0.5 * jnp.sum(jnp.log(2 * jnp.pi * variance) + squares / variance)


def _jax(name, benchmark, arguments):
    import jax
    import jax.numpy as jnp

    from benchmarks.contenders.with_jax_tuned import garch_by_scan

    loops = {"garch": _garch_by_jax_loop, "garch-scan": garch_by_scan}
    function = loops.get(name) or benchmark.make(jnp)
    compiled = jax.jit(transformed(jax, jnp, benchmark, function))
    resident = jax.device_put(arguments)
    return (
        lambda: _to_numpy(compiled(*arguments)),
        lambda: jax.block_until_ready(compiled(*resident)),
    )


def _torch(name, benchmark, arguments):
    """``torch.compile`` would unroll the 5000 steps of a loop."""
    from benchmarks.contenders import with_torch

    if name.startswith("garch"):
        return None
    resident = with_torch.prepare(benchmark, arguments)  # On the CPU, tensors share the memory.
    return lambda: optree.tree_map(lambda x: x.numpy(), resident()), resident


def _tensorflow(name, benchmark, arguments):
    from benchmarks import in_tensorflow as peer

    loops = {"garch": peer.garch_by_loop, "garch-scan": peer.garch_by_scan}
    compiled = peer.compiled(benchmark, loops.get(name) or benchmark.make(peer.NAMESPACE))
    resident = optree.tree_map(peer.tf.constant, arguments)
    return lambda: _to_numpy(compiled(*arguments)), lambda: compiled(*resident)


PEERS = {"jax": _jax, "torch": _torch, "tensorflow": _tensorflow}


def _best_seconds(calls, budget):
    """The calls alternate, so that a busy spell slows them all."""
    timers = [timeit.Timer(call) for call in calls]
    numbers = [math.ceil(_SAMPLE_SECONDS / min(timer.repeat(2, 1))) for timer in timers]
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < _LEAST_SAMPLES or time.perf_counter() < deadline:
        samples.append([timer.timeit(n) / n for timer, n in zip(timers, numbers, strict=True)])
    return np.min(samples, axis=0)


def _compare(engine, options):
    """Print one engine's table. Returns whether every answer was right and met the goal."""
    nl.set_engine(engine)
    print(f"\n{engine}\n{_ROW.format('', 'numlift', 'own', 'ratio', 'resident', 'ratio')}")
    all_met = True
    for name in options.names or _ROWS:
        benchmark = BENCHMARKS[name.removesuffix("-scan")]
        arguments = benchmark.inputs(options.scale if name in _LARGE else 1)
        if (peers := PEERS[engine](name, benchmark, arguments)) is None:
            print(f"  {name:<12}has no compiled form in {engine}")
            continue
        calls, reference = (
            (with_numlift.prepare(benchmark, arguments), *peers),
            Reference(benchmark, arguments),
        )
        answers = [call() if benchmark.order else (call(),) for call in calls[:2]]
        if problem := next(filter(None, map(reference.disagreement, answers)), None):
            print(f"  {name:<12}FAILED: {problem}")
            all_met = False
            continue
        ours, *others = _best_seconds(calls, options.seconds)
        cells = [cell for t in others for cell in (f"{t * 1e3:.3f} ms", f"{ours / t:.2f}x")]
        verdict = "" if ours <= GOAL * others[0] else "  goal MISSED"
        print(_ROW.format(name, f"{ours * 1e3:.3f} ms", *cells) + verdict, flush=True)
        all_met &= not verdict
    return all_met


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frameworks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(_ROWS)} (default: all)")
    parser.add_argument("--engines", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--scale", type=float, default=0.1, help="multiplies the amount of data")
    parser.add_argument("--seconds", type=float, default=1.0, help="spent timing each workload")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in _ROWS]:
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(_ROWS)}")
    outcomes = []
    for engine in options.engines:
        if not importlib.util.find_spec(engine):
            print(f"\n{engine} is not installed")
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            outcomes.append(process.submit(_compare, engine, options).result())
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
