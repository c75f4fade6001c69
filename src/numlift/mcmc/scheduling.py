"""Running chains side by side in threads, in stretches short enough to watch and to stop."""

from __future__ import annotations

import contextvars
import threading
import time

from tqdm import tqdm

from numlift.engines.native.runtime import get_threads
from numlift.mcmc.chain import Chain, Driver, Plan

_STRETCH_SECONDS = 0.1
_PATIENCE_SECONDS = 1.0  # With a stretch that is under way when the run is stopped.


class Run:
    """A free thread takes the chain that is furthest behind, so all have draws at any time."""

    def __init__(self, driver: Driver, plan: Plan, chains: list[Chain]) -> None:
        self.chains = list(chains)
        self._driver, self._warmup, self._end = driver, plan.warmup, plan.warmup + plan.draws
        self._waiting = {k for k in range(len(chains)) if self._iteration(k) < self._end}
        self._budget = 1
        self._lock = threading.Lock()
        self._stopped = False
        self._errors: list[BaseException] = []

    def complete(self, progress: bool) -> None:
        """However this ends, ``chains`` holds what has been done."""
        # The chosen engine and NumPy's error state belong to the caller's context.
        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work], daemon=True)
            for _ in range(min(get_threads(), len(self._waiting)))
        ]
        try:
            for thread in threads:
                thread.start()
            self._watch(threads, progress)
        finally:
            self._stopped = True
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(deadline - time.monotonic())
        if self._errors:
            raise self._errors[0]

    def _iteration(self, number: int) -> int:
        return min(self.chains[number].state.iteration, self._end)

    def _watch(self, threads: list[threading.Thread], progress: bool) -> None:
        numbers = range(len(self.chains))
        total, done = self._end * len(numbers), sum(map(self._iteration, numbers))
        with tqdm(total=total, initial=done, unit=" draws", disable=not progress) as bar:
            while threads:
                threads[0].join(_STRETCH_SECONDS)
                threads = list(filter(threading.Thread.is_alive, threads))
                iterations = list(map(self._iteration, numbers))
                phase = "warmup" if min(iterations) < self._warmup else "sampling"
                bar.set_description(phase, refresh=False)
                bar.update(sum(iterations) - bar.n)

    def _work(self) -> None:
        try:
            while (number := self._take()) is not None:
                start = time.perf_counter()
                self.chains[number], steps = self._driver.advance(self.chains[number], self._budget)
                self._budget = 1 + int(steps * _STRETCH_SECONDS / (time.perf_counter() - start))
                if self._iteration(number) < self._end:
                    with self._lock:
                        self._waiting.add(number)
        except BaseException as error:
            self._stopped = True
            self._errors.append(error)

    def _take(self) -> int | None:
        with self._lock:
            if self._stopped or not self._waiting:
                return None
            self._waiting.remove(number := min(self._waiting, key=self._iteration))
            return number
