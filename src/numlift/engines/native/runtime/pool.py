"""The thread pool.

A caller describes its job, offers seats and starts on the chunks itself. When none are left it
withdraws the free seats and waits only for the workers that took one, so a worker that is slow to
wake, or could not be started, delays nobody. Workers adopt the floating-point environment of each
job's caller.
"""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.text import I8, I32, I64, PTR, VOID, Function, Module, Register
from numlift.engines.native.runtime.idioms import (
    Record,
    atomic_get,
    atomic_replace,
    atomic_update,
    jump_if,
    nanoseconds,
    repeat,
    return_if,
)
from numlift.engines.native.runtime.interpreter import callers
from numlift.engines.native.runtime.overflow import set_overflow, take_overflow

_STACK_BYTES = 8 * 2**20
_WORKER_SPIN_NANOSECONDS = 100_000
_CALLER_SPIN_NANOSECONDS = 1_000_000
_CALLER_NAP_MICROSECONDS = 100
_NO_FAILURE = -1

_Opaque = ctypes.c_int64 * 16  # Room for any of pthreads' objects or a ``fenv_t``, on any platform.


class Job(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("chunks", ctypes.c_int64),
        ("next_chunk", ctypes.c_int64),
        # A chunk's number above its status: the least is the failure that one thread would meet.
        ("failure", ctypes.c_int64),
        # Each chunk starts with a clear overflow flag, and the caller ends with all of them.
        ("overflowed", ctypes.c_int64),
        ("environment", _Opaque),  # The caller's ``fenv_t``: rounding mode and flush-to-zero.
    )


class Pool(ctypes.Structure):
    _fields_ = (
        ("job", ctypes.c_void_p),  # Null when the pool is free.
        ("seats", ctypes.c_int64),
        ("finished", ctypes.c_int64),
        ("workers", ctypes.c_int64),
        ("sleepers", ctypes.c_int64),
        ("mutex", _Opaque),
        ("wake", _Opaque),
    )


def define_pool(module: Module) -> None:
    storage = f"[{ctypes.sizeof(Pool)} x i8]"
    module.globals["pool"] = f"internal global {storage} zeroinitializer, align 64"
    module.globals["threads"] = "internal global i64 1"
    _define_reset(module)
    _define_set_threads(module)
    _define_run_chunks(module)
    _define_worker(module)
    _define_parallel(module)


def _pool(function: Function) -> Record:
    return Record(Pool, function.symbol("pool"))


def _define_reset(module: Module) -> None:
    """``void nl_reset_pool()``: begin with no workers, as a forked child must again."""
    function = module.function("nl_reset_pool", VOID, [], exported=True)
    pool, null = _pool(function), function.constant(PTR, 0)
    for field in (pool.job, pool.seats, pool.workers, pool.sleepers, callers(function)):
        field.set(0)
    function.call("pthread_mutex_init", I32, [pool.mutex.address, null])
    function.call("pthread_cond_init", I32, [pool.wake.address, null])
    function.ret()


def _define_set_threads(module: Module) -> None:
    function = module.function("nl_set_threads", VOID, [I64], exported=True)
    function.symbol("threads").store(function.parameters[0])
    function.ret()


def _define_run_chunks(module: Module) -> None:
    function = module.function("run_chunks", VOID, [PTR])
    job = Record(Job, function.parameters[0])
    with repeat(function) as done:
        jump_if(atomic_get(job.failure).differs(_NO_FAILURE), done)
        chunk = atomic_update(job.next_chunk, "add", 1)
        jump_if(chunk >= job.chunks.get(), done)
        run = job.run.get()
        status = function.variable(I32)
        status.set(function.call_pointer(job.function.get(), I32, [run, job.context.get(), chunk]))
        with function.when(take_overflow(function)):
            atomic_update(job.overflowed, "xchg", 1)
        with function.when(status.get().equals(0)):
            status.set(function.call("nl_poll", I32, [run]))
        with function.when(status.get().differs(0)):
            atomic_update(job.failure, "umin", (chunk << 32) | status.get().cast("zext", I64))
    function.ret()


def _define_worker(module: Module) -> None:
    function = module.function("worker", PTR, [PTR])
    pool = _pool(function)
    with repeat(function):
        deadline = nanoseconds(function) + _WORKER_SPIN_NANOSECONDS
        with repeat(function) as awake:
            jump_if(atomic_get(pool.seats) > 0, awake)
            _relax(function)
            with function.when(nanoseconds(function) > deadline):
                _sleep_until_needed(function, pool)
                function.jump(awake)
        seats = atomic_get(pool.seats)
        with function.when(seats > 0), function.when(atomic_replace(pool.seats, seats, seats - 1)):
            job = Record(Job, pool.job.get())
            function.call("fesetenv", I32, [job.environment.address])
            function.call("run_chunks", VOID, [job.address])
            atomic_update(pool.finished, "add", 1)
    function.ret(0)


def _sleep_until_needed(function: Function, pool: Record) -> None:
    function.call("pthread_mutex_lock", I32, [pool.mutex.address])
    atomic_update(pool.sleepers, "add", 1)
    with function.when(atomic_get(pool.seats).equals(0)):
        function.call("pthread_cond_wait", I32, [pool.wake.address, pool.mutex.address])
    atomic_update(pool.sleepers, "sub", 1)
    function.call("pthread_mutex_unlock", I32, [pool.mutex.address])


def _define_parallel(module: Module) -> None:
    """``i32 nl_parallel(ptr run, ptr function, ptr context, i64 chunks)``.

    Runs ``i32 function(ptr run, ptr context, i64 chunk)`` on each chunk, and returns zero or the
    status of the first chunk that failed.
    """
    function = module.function("nl_parallel", I32, [PTR, PTR, PTR, I64], exported=True)
    run, chunk_function, context, chunks = function.parameters
    pool, job = _pool(function), Record(Job, function.stack(I8, ctypes.sizeof(Job), align=64))
    job.run.set(run)
    job.function.set(chunk_function)
    job.context.set(context)
    job.chunks.set(chunks)
    job.next_chunk.set(0)
    job.failure.set(_NO_FAILURE)
    job.overflowed.set(take_overflow(function).cast("zext", I64))

    busy = atomic_get(callers(function)).intrinsic("smax", 1)  # Each caller is one of the threads.
    seats = (function.symbol("threads").load(I64) - busy).intrinsic("smin", chunks - 1)
    shared = function.variable(I64, 0)
    with function.when(seats > 0), function.when(atomic_replace(pool.job, 0, job.address)):
        shared.set(1)
        function.call("fegetenv", I32, [job.environment.address])
        _offer_seats(function, pool, seats)
    function.call("run_chunks", VOID, [job.address])
    with function.when(shared.get().differs(0)):
        _await_workers(function, pool, run, seats - atomic_update(pool.seats, "xchg", 0))
        atomic_update(pool.job, "xchg", 0)

    with function.when(job.overflowed.get().differs(0)):
        set_overflow(function)
    failure = job.failure.get()
    return_if(failure.differs(_NO_FAILURE), failure.cast("trunc", I32))
    function.ret(function.call("nl_poll", I32, [run]))


def _offer_seats(function: Function, pool: Record, seats: Register) -> None:
    pool.finished.set(0)
    atomic_update(pool.seats, "xchg", seats)
    with function.when(atomic_get(pool.sleepers) > 0):
        function.call("pthread_mutex_lock", I32, [pool.mutex.address])
        function.call("pthread_mutex_unlock", I32, [pool.mutex.address])
        with function.count(0, seats):
            function.call("pthread_cond_signal", I32, [pool.wake.address])
    with function.count(pool.workers.get(), seats):
        pool.workers.set(pool.workers.get() + _start_worker(function).cast("zext", I64))


def _start_worker(function: Function) -> Register:
    """Returns whether the system let the thread start."""
    attributes, thread = function.stack(I8, ctypes.sizeof(_Opaque)), function.stack(I64)
    stack_bytes, null = function.constant(I64, _STACK_BYTES), function.constant(PTR, 0)
    function.call("pthread_attr_init", I32, [attributes])
    function.call("pthread_attr_setstacksize", I32, [attributes, stack_bytes])
    operands = [thread, attributes, function.symbol("worker"), null]
    error = function.call("pthread_create", I32, operands)
    function.call("pthread_attr_destroy", I32, [attributes])
    return error.equals(0)


def _await_workers(function: Function, pool: Record, run: Register, seated: Register) -> None:
    deadline = nanoseconds(function) + _CALLER_SPIN_NANOSECONDS
    with repeat(function) as done:
        jump_if(atomic_get(pool.finished).equals(seated), done)
        _relax(function)
        with function.when(nanoseconds(function) > deadline):
            function.call("nl_poll", I32, [run])
            function.call("usleep", I32, [function.constant(I32, _CALLER_NAP_MICROSECONDS)])


def _relax(function: Function) -> None:
    """Tell the processor that this loop only waits."""
    if function.module.target.is_arm:
        function.call("llvm.aarch64.hint", VOID, [function.constant(I32, 1)])
    else:
        function.call("llvm.x86.sse2.pause", VOID, [])
