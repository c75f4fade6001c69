"""How the time to trace, transform and compile grows with a program's size.

Run it with ``python -m benchmarks.scaling``. Linear growth gives ratios near 1.
"""

from __future__ import annotations

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import numlift as nl

Function = Callable[..., Any]

X = np.linspace(0.1, 0.9, 100)
EQUATIONS_PER_STEP = 4


def chain(equations: int) -> Function:
    """A function in which each equation needs the one before, with no loop that could be rolled."""

    def advance(y: Any, x: Any, steps: int) -> Any:
        if steps == 1:
            return np.sin(y) * 0.5 + x * y
        return advance(advance(y, x, steps // 2), x, steps - steps // 2)

    return lambda x: advance(x, x, equations // EQUATIONS_PER_STEP).sum()


def stages(function: Function) -> dict[str, Callable[[], object]]:
    """Each stage but the first starts from the traced program."""
    program = nl.trace(function)(X)
    again = nl.core.as_function(program)
    return {
        "trace": lambda: nl.trace(function)(X),
        "check": lambda: nl.core.check(program),
        "print": lambda: str(program),
        "evaluate": lambda: again(X),
        "jvp": lambda: nl.trace(lambda x: nl.jvp(again, (x,), (x,)))(X),
        "grad": lambda: nl.trace(nl.grad(again))(X),
        "vmap": lambda: nl.trace(nl.vmap(again))(np.stack([X, X])),
        "jit, NumPy engine": lambda: nl.jit(again, engine="numpy")(X),
        "jit, native engine": lambda: nl.jit(again, engine="native")(X),
    }


def seconds(stage: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    stage()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--equations", type=int, nargs=2, default=[1000, 10_000])
    small, large = parser.parse_args().equations
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMLIFT_CACHE_DIR"] = cache
        for stage in stages(chain(20)).values():  # Imports, and the compiled run time.
            stage()
        first, second = stages(chain(small)), stages(chain(large))
        print(f"{'CPU seconds':20}{small:>10}{large:>10}  ratio per equation")
        for name in first:
            short, long = seconds(first[name]), seconds(second[name])
            print(
                f"{name:20}{short:10.3f}{long:10.3f}{long / large / (short / small):8.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
