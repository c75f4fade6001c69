"""The error and speed of the native engine's maths functions, beside NumPy's.

Usage: python benchmarks/maths.py [--samples N] [--only errors|times] [FUNCTION ...]
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np

from numlift.engines.native.llvm.target import baseline_target, host_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from native.maths_kernels import BOUNDS, Kernel, arguments_for, ufunc_body, ulp_errors

DTYPES = [np.dtype(np.float64), np.dtype(np.float32)]
CACHED_ELEMENTS = 8192


def compile_ufunc(ufunc, dtype, target):
    inputs = [dtype] * ufunc.nin
    lanes = 2 * target.vector_bits // (8 * dtype.itemsize)
    return Kernel(ufunc_body(ufunc.__name__, inputs), inputs, dtype, target, [lanes])


def errors(ufunc, dtype, samples):
    """The largest error in ULP on the host, on the oldest processor, and in NumPy."""
    arguments = arguments_for(ufunc, dtype, samples)
    kernels = [compile_ufunc(ufunc, dtype, target) for target in (host_target(), baseline_target())]
    return [ulp_errors(ufunc, arguments, f(*arguments)).max() for f in (*kernels, ufunc)]


def times(ufunc, dtype):
    """Nanoseconds per element on one core, ours and NumPy's."""
    x = np.random.default_rng(0).uniform(-5, 5, (ufunc.nin, 10 * CACHED_ELEMENTS)).astype(dtype)
    arguments = [row[:CACHED_ELEMENTS] for row in x.compress(np.isfinite(ufunc(*x)), axis=1)]
    out = np.empty(CACHED_ELEMENTS, dtype)
    kernel = compile_ufunc(ufunc, dtype, host_target())
    addresses = [array.ctypes.data for array in (out, *arguments)]
    calls = lambda: kernel.functions[0](len(out), *addresses), lambda: ufunc(*arguments, out=out)
    return [min(timeit.repeat(call, number=3, repeat=40)) / 3 / len(out) * 1e9 for call in calls]


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=[ufunc.__name__ for ufunc in BOUNDS])
    parser.add_argument("--samples", type=int, default=20_000, help="arguments from each range")
    parser.add_argument("--only", choices=["errors", "times"])
    options = parser.parse_args()
    tables = {
        "errors": ("ULP", ["host", "oldest", "NumPy"], lambda *f: errors(*f, options.samples)),
        "times": ("ns", ["host", "NumPy"], times),
    }
    for name, (unit, columns, measure) in tables.items():
        if options.only in (None, name):
            heads = [f"{dtype} {column}" for dtype in DTYPES for column in columns]
            print(f"\n| {unit:<12} | {' | '.join(heads)} |\n|---{'|--:' * len(heads)}|")
            for function in options.functions:
                row = [x for dtype in DTYPES for x in measure(getattr(np, function), dtype)]
                cells = (f"{x:{len(head)}.2f}" for x, head in zip(row, heads, strict=True))
                print(f"| {f'`{function}`':<12} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
