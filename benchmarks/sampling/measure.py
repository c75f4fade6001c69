"""Timing one sampler on one model, in a fresh process with an empty cache."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.sampling.models import MODELS
from benchmarks.sampling.samplers import SAMPLERS


def measure(python, sampler, model, settings, seed):
    """For the first fit and for one without compilation: seconds, draws and leapfrog steps."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [python, "-m", "benchmarks.sampling.measure", Path(folder, "fits")],
            input=pickle.dumps((sampler, model, settings, seed)),
            env={**os.environ, "NUMLIFT_CACHE_DIR": folder},
            check=True,
        )
        return pickle.loads(Path(folder, "fits").read_bytes())


def _measure_here(sampler, model, settings, seed):
    first, compiled = SAMPLERS[sampler](MODELS[model], settings)
    return _timed(first, seed), _timed(compiled(), seed + 1)


def _timed(fit, seed):
    start = time.perf_counter()
    draws, steps = fit(seed)
    seconds = time.perf_counter() - start
    columns = [x.reshape(*x.shape[:2], -1) for _, x in sorted(draws.items())]
    return seconds, np.concatenate(columns, axis=2), int(steps)


if __name__ == "__main__":
    fits = _measure_here(*pickle.load(sys.stdin.buffer))
    Path(sys.argv[1]).write_bytes(pickle.dumps(fits))
