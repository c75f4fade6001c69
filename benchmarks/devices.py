"""Times the workloads on a device, with the data sent at each call and with it kept there.

The native engine on the CPU stands beside them. An engine that finds no such device is skipped.
"""

import argparse
import sys
import timeit

import numlift as nl
from benchmarks.contenders import with_numlift
from benchmarks.reference import Reference
from benchmarks.suite import BENCHMARKS

WORKLOADS = ("logit", "panel", "colour", "marketing")

_ROW = "  {:<12}{:>12}{:>12}{:>12}"
_REPEATS = 5


def _timed(benchmark, arguments, reference, engine, device):
    with nl.use_engine(engine, device):
        call = with_numlift.prepare(benchmark, arguments)
        if problem := reference.disagreement(call() if benchmark.order else (call(),)):
            sys.exit(f"{engine} on {device} disagrees with NumPy: {problem}")
        return f"{min(timeit.repeat(call, number=1, repeat=_REPEATS)) * 1e3:.2f} ms"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--engines", nargs="+", choices=("jax", "torch"), default=("jax", "torch"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data")
    options = parser.parse_args()
    for engine in options.engines:
        try:
            nl.set_engine(engine, options.device)
        except (ValueError, ModuleNotFoundError) as reason:
            print(f"{engine}: skipped: {reason}")
            continue
        print(f"{engine} on {options.device}\n{_ROW.format('', 'native', 'sent', 'kept')}")
        for name in WORKLOADS:
            benchmark = BENCHMARKS[name]
            arguments = benchmark.inputs(options.scale)
            reference = Reference(benchmark, arguments)
            times = [_timed(benchmark, arguments, reference, "native", "cpu")]
            for given in (arguments, nl.keep_on_device(arguments)):
                times.append(_timed(benchmark, given, reference, engine, options.device))
            print(_ROW.format(name, *times), flush=True)


if __name__ == "__main__":
    main()
