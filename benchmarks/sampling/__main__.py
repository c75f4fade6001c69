"""Effective samples per second of each sampler, with compilation and without.

A time covers warmup and sampling, but no import. ESS is the bulk effective sample size of the worst
parameter, averaged over a sampler's two fits, since it is noisy. A ratio above 1 means that numlift
is ahead. `steps` times the leapfrog step alone, on the whole of the marketing mix model's data.
"""

import argparse
import importlib.util
import sys

import numpy as np

import numlift as nl
from benchmarks.sampling.measure import measure
from benchmarks.sampling.models import MODELS, Settings
from benchmarks.sampling.samplers import SAMPLERS

_PARTS = (*MODELS, "steps")
_ROW = "  {:<9}{:>8}{:>12}{:>12}{:>11}{:>10}{:>8}{:>11}{:>10}{:>8}"
_TITLES = ["ESS", "median ESS", "steps/draw", "first fit", "ESS/s", "ratio"]
_TITLES += ["compiled", "ESS/s", "ratio"]
_MOST_STANDARD_ERRORS = 6


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(_PARTS)} (default: all)")
    add("--only", nargs="+", choices=SAMPLERS, default=SAMPLERS, help="these samplers")
    add("--scale", type=float, default=0.04, help="of the marketing data: 1 is 50 geos")
    add("--draws", type=int, help="in each chain, and as many of warmup (default: 1000, or 300)")
    add("--seed", type=int, default=0)
    add("--nutpie-python", help="an interpreter that has nutpie and JAX, if this one has not")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"no part {', '.join(unknown)}; choose from {', '.join(_PARTS)}")
    pythons = {name: sys.executable for name in SAMPLERS if importlib.util.find_spec(name)}
    pythons |= {"nutpie": options.nutpie_python} if options.nutpie_python else {}
    if missing := [name for name in options.only if name not in pythons]:
        print(f"not installed: {', '.join(missing)}")
    pythons = {name: python for name, python in pythons.items() if name in options.only}

    agree = True
    for part in options.parts or _PARTS:
        if part == "steps":
            _time_steps(pythons)
        else:
            draws = options.draws or (300 if part == "marketing" else 1000)
            agree &= _compare(part, pythons, Settings(options.scale, 4, draws, draws), options.seed)
    return 0 if agree else 1


def _compare(model, pythons, settings, seed):
    """Print a model's table. Returns whether the samplers' posterior means agree."""
    print(f"\n{model}: {settings.chains} chains of {settings.warmup} + {settings.draws}")
    print(_ROW.format("", *_TITLES), flush=True)
    rates, estimates = {}, []
    for name, python in pythons.items():
        seconds, draws, steps = zip(*measure(python, name, model, settings, seed), strict=True)
        sizes = np.array([nl.mcmc.ess(x) for x in draws])
        worst, per_draw = sizes.min(axis=1).mean(), np.mean(steps) / draws[0][..., 0].size
        cells = [f"{worst:.0f}", f"{np.median(sizes):.0f}", f"{per_draw:.0f}"]
        rates[name] = worst / np.array(seconds)
        for fit, rate in enumerate(rates[name]):
            ratio = f"{rates['numlift'][fit] / rate:.1f}x" if "numlift" in rates else ""
            cells += [
                f"{seconds[fit]:.2f} s",
                f"{rate:.4g}" if rate < 1e3 else f"{rate:.0f}",
                ratio,
            ]
        print(_ROW.format(name, *cells), flush=True)
        pooled = np.concatenate(draws)
        estimates.append((pooled.mean((0, 1)), pooled.var((0, 1)) / nl.mcmc.ess(pooled, "mean")))
    for name, (mean, variance) in zip(pythons, estimates, strict=True):
        errors = np.max(abs(mean - estimates[0][0]) / np.sqrt(variance + estimates[0][1]))
        if not errors < _MOST_STANDARD_ERRORS:
            print(
                f"  FAILED: a mean from {name} is {errors:.1f} standard errors off the first row's"
            )
            return False
    return True


def _time_steps(pythons):
    """Steps so small that every tree is full, so that all do the same work."""
    settings = Settings(scale=1.0, chains=4, warmup=0, draws=4, max_depth=7, step_size=1e-5)
    print(f"\nsteps: the time of a leapfrog step at full size, over {settings.chains} chains")
    times = {}
    for name in [name for name in pythons if name != "nutpie"]:  # Its steps are JAX's.
        _, (seconds, _, steps) = measure(pythons[name], name, "marketing", settings, 0)
        times[name] = seconds / steps
        ratio = f"{times[name] / times['numlift']:.1f}x" if "numlift" in times else ""
        print(f"  {name:<9}{times[name] * 1e3:8.3f} ms{ratio:>8}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
