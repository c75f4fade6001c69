"""Run the program generators with new seeds, forced schedules and guard pages, for a given time.

Prints a command that reproduces each failure, crash or hang, and exits with 1 if there was one.
"""

import argparse
import itertools
import os
import random
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The seeds in one batch, which is a process of its own so that a crash ends only that.
BATCHES = {
    "tests/native/test_generated.py::test_any_schedule_is_right": 150,
    "tests/test_numpy_programs.py": 10,
    "tests/native/test_loops.py -k generated": 10,
    "tests/native/test_loops.py::test_generated_loops_over_arrays": 30,
    "tests/native/test_tiling.py::test_generated_chains": 10,
    "tests/native/test_products.py -k any_schedule": 5,
    "tests/labelled/test_generated.py": 48,
    "tests/transforms/test_generated.py": 4,
    "tests/transforms/test_singularities.py -k seams": 6,
    "tests/capture/test_generated.py": 2,
    "tests/capture/test_generated_scalars.py": 20,
    "tests/capture/test_generated_state.py": 60,
}
PYTEST = ["-m", "pytest", "--stress"]
SECONDS_FOR_A_BATCH = 1800
# A test that is named without a verdict never finished.
REPORT_LINE = re.compile(r"^(tests/\S+::\S+\[\D*(\d+)\S*\]) (PASSED|SKIPPED|FAILED|ERROR)?", re.M)


def run_batch(tests, first, count):
    """Each test's name, seed and verdict."""
    command = [sys.executable, *PYTEST, "--verbose", "--tb=no", "-rN", *tests.split()]
    environment = os.environ | {"NUMLIFT_TEST_SEEDS": f"{first}:{first + count}"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as process:
        try:
            report = process.communicate(timeout=SECONDS_FOR_A_BATCH)[0].decode()
        except subprocess.TimeoutExpired:
            process.kill()
            report = process.communicate()[0].decode()
    found = REPORT_LINE.findall(report)
    if not found:
        sys.exit(f"{report}\nNo test of {tests} ran.")
    return [(test, int(seed), verdict or "CRASHED") for test, seed, verdict in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="the last batch may overrun it")
    parser.add_argument("--seed", type=int, help="the first one (default: at random)")
    options = parser.parse_args()
    first = random.randrange(10**6, 10**9) if options.seed is None else options.seed
    start, programs, verdicts = time.monotonic(), 0, Counter()
    for tests, count in itertools.cycle(BATCHES.items()):
        results = run_batch(tests, first, count)
        first += count
        programs += len({seed for _, seed, _ in results})
        for test, seed, verdict in results:
            verdicts[verdict.lower()] += 1
            if verdict not in ("PASSED", "SKIPPED"):
                command = shlex.join(["python", *PYTEST, test])
                print(f"{verdict}: NUMLIFT_TEST_SEEDS={seed}:{seed + 1} {command}")
        minutes, times = (time.monotonic() - start) / 60, os.times()
        print(
            f"{minutes:.1f} min, {(times.children_user + times.children_system) / 60:.1f} min of "
            f"CPU, {programs} programs; tests: {dict(verdicts)}",
            flush=True,
        )
        if minutes >= options.minutes:
            return int(bool(verdicts.keys() - {"passed", "skipped"}))


if __name__ == "__main__":
    sys.exit(main())
