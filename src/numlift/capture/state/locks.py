"""Locks that a function takes, which are held for the whole of each call.

Guards read external state before a program runs, and writes to objects are made after it, so only
that covers everything that the function does inside the lock.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from numlift.capture.signals import needs_python, refusal
from numlift.capture.state.logged_calls import running_call
from numlift.capture.state.recording import Recording

_CLASSES = (type(threading.Lock()), type(threading.RLock()))


def is_lock(value: Any) -> bool:
    return type(value) in _CLASSES


def call_method(state: Recording, method: Any, args: Any, kwargs: Any) -> Any:
    """A method of an external lock. Capture takes the lock, and keeps it until the call ends."""
    lock, name = method.__self__, method.__name__
    is_blocking = args in ((), (True,)) and kwargs in ({}, {"blocking": True})
    is_taking = name in ("acquire", "__enter__") and is_blocking
    if not is_taking and not (name in ("release", "__exit__") and state.locks.get(lock)):
        needs_python(f"it calls `{name}` of a lock")
        raise refusal(
            f"the code calls `{name}` of a lock, other than to wait for it and release it later",
            "Write `with lock:`, or use the lock outside the transformed function",
        )
    if is_taking and state.scope.session.marks_effects and lock not in running_call().locks:
        lock.acquire()
        running_call().locks.append(lock)
    state.locks[lock] = state.locks.get(lock, 0) + (1 if is_taking else -1)
    return is_taking or None


def check_released(state: Recording) -> None:
    if any(state.locks.values()):
        needs_python("it returns with a lock still held")
        raise refusal("the function returns with a lock still held", "Write `with lock:`")


def release(locks: list[Any]) -> None:
    while locks:
        locks.pop().release()


@contextlib.contextmanager
def holding(locks: Sequence[Any]) -> Iterator[None]:
    """Never waits for one while it holds another, so their order cannot cause a deadlock."""
    held: list[Any] = []
    first = 0
    try:
        while len(held) < len(locks):
            position = (first + len(held)) % len(locks)
            if locks[position].acquire(blocking=not held):
                held.append(locks[position])
            else:
                release(held)
                first = position
        yield
    finally:
        release(held)
