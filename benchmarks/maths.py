"""The error and speed of the native engine's maths functions, beside NumPy's or SciPy's.

Usage: python benchmarks/maths.py [--samples N] [--only errors|times] [FUNCTION ...]

SciPy's functions are measured only when named, since their reference is slow.
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np

from numlift.engines.native.llvm.target import baseline_target, host_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from native.maths_kernels import BOUNDS, Kernel, arguments_for, ufunc_body, ulp_errors
from native.special_errors import SPECIAL, exact_values, special_arguments, special_errors

DTYPES = [np.dtype(np.float64), np.dtype(np.float32)]
CACHED_ELEMENTS = 8192


def compile_function(name, dtype, target):
    inputs = [dtype] * (1 if name in SPECIAL else getattr(np, name).nin)
    lanes = 2 * target.vector_bits // (8 * dtype.itemsize)
    return Kernel(ufunc_body(name, inputs), inputs, dtype, target, [lanes])


def errors(name, dtype, samples):
    """The largest error in ULP on the host, on the oldest processor, and in NumPy or SciPy."""
    kernels = [compile_function(name, dtype, t) for t in (host_target(), baseline_target())]
    if name in SPECIAL:
        x = special_arguments(name, dtype, samples)
        exact = exact_values(name, x)
        return [special_errors(name, x, f(x), exact).max() for f in (*kernels, SPECIAL[name].scipy)]
    ufunc = getattr(np, name)
    arguments = arguments_for(ufunc, dtype, samples)
    return [ulp_errors(ufunc, arguments, f(*arguments)).max() for f in (*kernels, ufunc)]


def times(name, dtype):
    """Nanoseconds per element on one core, ours and NumPy's or SciPy's."""
    theirs = SPECIAL[name].scipy if name in SPECIAL else getattr(np, name)
    low = 0 if name in ("erfcx", "gammaln", "psi", "trigamma") else -5
    shape = getattr(theirs, "nin", 1), 20 * CACHED_ELEMENTS
    x = np.random.default_rng(0).uniform(low, 5, shape).astype(dtype)
    arguments = [row[:CACHED_ELEMENTS] for row in x.compress(np.isfinite(theirs(*x)), axis=1)]
    out = np.empty(CACHED_ELEMENTS, dtype)
    kernel = compile_function(name, dtype, host_target())
    addresses = [array.ctypes.data for array in (out, *arguments)]
    calls = lambda: kernel.functions[0](len(out), *addresses), lambda: theirs(*arguments, out=out)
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
                row = [x for dtype in DTYPES for x in measure(function, dtype)]
                cells = (f"{x:{len(head)}.2f}" for x, head in zip(row, heads, strict=True))
                print(f"| {f'`{function}`':<12} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
