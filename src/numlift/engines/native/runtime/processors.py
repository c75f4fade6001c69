"""How many threads to use."""

from __future__ import annotations

import contextlib
import math
import operator
import os
from collections.abc import Iterator
from pathlib import Path

MAX_THREADS = 1024


def checked_threads(count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"set_threads takes a whole number of threads, not {count!r}")
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"set_threads takes from 1 to {MAX_THREADS} threads, not {count}")
    return operator.index(count)


def default_threads() -> int:
    """NUMLIFT_THREADS, or else as many as the process can keep busy."""
    chosen = os.environ.get("NUMLIFT_THREADS", "").strip()
    if not chosen:
        return min(_allowed_processors(), MAX_THREADS, *cgroup_quotas(Path("/")))
    try:
        return checked_threads(int(chosen))
    except ValueError:
        raise ValueError(
            f"NUMLIFT_THREADS is {chosen!r}. Set it to a whole number from 1 to {MAX_THREADS}, "
            "or unset it to use every available processor."
        ) from None


def cgroup_quotas(root: Path) -> Iterator[int]:
    """The processors' worth of time allowed by each control group that holds this process."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 names its controllers, and keeps the quota and its period in two files.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            with contextlib.suppress(OSError):  # A container sees only some of its ancestors.
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    yield math.ceil(int(quota) / int(period))


def _allowed_processors() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
