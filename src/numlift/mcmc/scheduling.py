"""Running chains side by side in threads, in stretches short enough to watch and to stop."""

from __future__ import annotations

import contextvars
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tqdm import tqdm

from numlift.engines.platforms import native_obstacle
from numlift.mcmc.chain import Chain, Driver, Plan

_STRETCH_SECONDS = 0.1
_REFRESH_SECONDS = 0.1
_PATIENCE_SECONDS = 1.0  # With a stretch that is under way when the run is stopped.


def _allowed_threads() -> int:
    """The native engine keeps that setting, and cannot be imported everywhere."""
    if native_obstacle():
        return 1
    from numlift.engines.native.runtime import get_threads

    return get_threads()


class Run:
    """A free thread takes the chain that is furthest behind, so all have draws at any time."""

    def __init__(self, driver: Driver, plan: Plan, chains: list[Chain]) -> None:
        self.chains = list(chains)
        self._driver, self._warmup, self._end = driver, plan.warmup, plan.warmup + plan.draws
        self._waiting = {k for k in range(len(chains)) if self._iteration(k) < self._end}
        self._budgets = [1] * len(chains)
        self._lock = threading.Lock()
        self._stopped = False

    def complete(self, progress: bool) -> None:
        """However this ends, ``chains`` holds what has been done."""
        count = min(_allowed_threads(), len(self.chains))
        pool, workers = ThreadPoolExecutor(count, "numlift-chain"), []
        try:
            for _ in range(count):
                # The chosen engine and NumPy's error state belong to the caller's context.
                workers.append(pool.submit(contextvars.copy_context().run, self._work))
            self._watch(workers, progress)
        finally:
            self._stopped = True
            pool.shutdown(wait=False)
            wait(workers, _PATIENCE_SECONDS)

    def _iteration(self, number: int) -> int:
        return min(self.chains[number].state.iteration, self._end)

    def _watch(self, workers: list[Future[None]], progress: bool) -> None:
        numbers, running = range(len(self.chains)), set(workers)
        total, done = self._end * len(numbers), sum(map(self._iteration, numbers))
        with tqdm(total=total, initial=done, disable=not progress) as bar:
            while running:
                finished, running = wait(running, _REFRESH_SECONDS)
                for worker in finished:
                    worker.result()
                iterations = list(map(self._iteration, numbers))
                phase = "warmup" if min(iterations) < self._warmup else "sampling"
                bar.set_description(phase, refresh=False)
                bar.update(sum(iterations) - bar.n)

    def _work(self) -> None:
        while (k := self._take()) is not None:
            start = time.perf_counter()
            self.chains[k], steps = self._driver.advance(self.chains[k], self._budgets[k])
            self._budgets[k] = 1 + int(steps * _STRETCH_SECONDS / (time.perf_counter() - start))
            if self._iteration(k) < self._end:
                with self._lock:
                    self._waiting.add(k)

    def _take(self) -> int | None:
        with self._lock:
            if self._stopped or not self._waiting:
                return None
            self._waiting.remove(number := min(self._waiting, key=self._iteration))
            return number
