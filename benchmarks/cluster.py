"""What a Dask cluster adds to each evaluation, and from how many rows it pays.

Run it with ``python -m benchmarks.cluster``. The workers are processes on this machine, with one
thread each, so the figures include no network.
"""

import argparse
import statistics
import time
import timeit

import numpy as np

import numlift as nl

FEATURES, DRAWS = 5, 200


def logit(beta, row, draws):
    utility = row["x"] @ beta
    return row["y"] * utility - np.log1p(np.exp(utility))


def mixed_logit(beta, row, draws):
    utility = row["x"] @ beta + beta[0] * draws
    return np.log(np.mean(1 / (1 + np.exp(np.where(row["y"], -utility, utility)))))


def choices(rows):
    rng = np.random.default_rng(0)
    return {"x": rng.normal(size=(rows, FEATURES)), "y": rng.random(rows) < 0.5}


def median_seconds(call, repeats):
    call()
    return statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def seconds_per_row(f, rows, draws):
    model, data, beta = nl.rowwise(f), choices(rows), np.full(FEATURES, 0.1)
    return median_seconds(lambda: model.total(beta, data, draws), 5) / rows


def overhead(client, partitions, repeats):
    """With one row in each partition, so that the arithmetic takes no time."""
    import dask.array as da

    data = {name: da.from_array(x, (1, *x.shape[1:])) for name, x in choices(partitions).items()}
    with nl.distributed.rowwise(logit, client, data) as spread:
        beta, start = np.zeros(FEATURES), time.perf_counter()
        spread.total(beta)
        first = time.perf_counter() - start
        return first, median_seconds(lambda: spread.total(beta), repeats)


def main():
    from distributed import LocalCluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    workers = options.workers
    if workers < 2:
        parser.error("one worker never pays")
    nl.set_threads(1)
    costs = {
        "logit": seconds_per_row(logit, 1_000_000, None),
        f"mixed logit, {DRAWS} draws": seconds_per_row(
            mixed_logit, 20_000, nl.random.Draws(nl.random.key(0), (DRAWS,))
        ),
    }
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=private,
    )
    with cluster, cluster.get_client() as client:
        times = {n: overhead(client, n, options.repeats) for n in (workers, 16, 128)}
    print(f"| Partitions on {workers} workers | First evaluation | Each later one |\n|---|---|---|")
    for partitions, (first, later) in times.items():
        print(f"| {partitions} | {first:.2f} s | {1e3 * later:.1f} ms |")
    print(f"\n| Value and gradient | One row | {workers} workers pay from |\n|---|---|---|")
    for name, cost in costs.items():
        rows = times[workers][1] / (cost * (1 - 1 / workers))
        print(f"| {name} | {1e9 * cost:,.0f} ns | {float(f'{rows:.2g}'):,.0f} rows |")


if __name__ == "__main__":
    main()
