"""A wrapper of Dask's client that places partitions on workers and keeps them balanced.

Whatever a worker holds is the result of a task, so Dask computes it again if that worker is lost.
Scattered data would be gone for good.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.distributed import tasks

Worker = str | None  # None leaves the choice to Dask, while there are no workers.


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client

    def workers(self) -> list[Worker]:
        return sorted(self.client.nthreads()) or [None]

    def submit(self, function: Callable[..., Any], *args: Any, on: Worker = None) -> Any:
        place = {} if on is None else {"workers": [on], "allow_other_workers": True}
        return self.client.submit(function, *args, pure=False, **place)

    def send(self, value: Any, on: Worker = None) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Its advice is to scatter.
            return self.submit(tasks.unpacked, tasks.Parcel(value), on=on)

    def compute_blocks(self, collection: Any, function: Callable[..., Any], *args: Any) -> Any:
        """A future of ``function(block, *args)`` for each block of a Dask collection."""
        import dask

        blocks, apply = collection.to_delayed(), dask.delayed(function, pure=False)
        listed = blocks.flat if isinstance(blocks, np.ndarray) else blocks
        return self.client.compute([apply(block, *args) for block in listed])

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        try:
            return list(self.client.gather(futures))
        finally:  # A failed future holds its error, whose frames would hold it and the rows.
            for future in futures:
                future.release()

    def balance(self, parts: list[Any], rows: Sequence[int], workers: list[Worker]) -> list[Worker]:
        """A worker for each part, so that all have about as many rows and few parts must move."""
        holders, loads = self._holders(parts), dict.fromkeys(workers, 0)
        share = sum(rows) / len(workers)
        placement: dict[int, Worker] = {}
        largest_first = sorted(range(len(parts)), key=rows.__getitem__, reverse=True)
        for number in largest_first:
            worker = next((worker for worker in holders[number] if worker in loads), None)
            if worker and loads[worker] + rows[number] / 2 < share:
                placement[number] = worker
                loads[worker] += rows[number]
        for number in largest_first:
            if number not in placement:
                placement[number] = idlest = min(workers, key=loads.__getitem__)
                loads[idlest] += rows[number]
        return [placement[number] for number in range(len(parts))]

    def moved(self, parts: list[Any], placement: Sequence[Worker]) -> list[Any]:
        """The parts, each on its worker in ``placement``. Dask would drop a mere replica."""
        return [
            part if holders == [worker] else self.submit(tasks.kept, part, on=worker)
            for part, holders, worker in zip(parts, self._holders(parts), placement, strict=True)
        ]

    def _holders(self, parts: list[Any]) -> list[list[str]]:
        for part in parts:
            if part.exception() is not None:  # This waits for it.
                part.result()
        found = self.client.who_has(parts)
        return [list(found[part.key]) for part in parts]
