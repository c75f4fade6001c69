"""Compiling a module to an object, and loading objects into the process.

llvmlite runs each of its calls under one lock, and compilations share no half-built state, so
this module needs no lock of its own.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from numlift._version import __version__
from numlift.engines.native.llvm import cache
from numlift.engines.native.llvm.target import host_target
from numlift.engines.native.llvm.text import Module
from numlift.engines.native.plan.target import Target

_PASSES = ("always_inliner", "sroa", "instruction_combine", "simplify_cfg", "loop_rotate")
# By key, the thread that is compiling a module ahead of its use, and a list for its object.
_ahead: dict[str, tuple[threading.Thread, list[bytes]]] = {}

# A child forked while another thread is inside LLVM would find that lock held for ever.
_llvm_lock = llvm.ffi.lib._lock
os.register_at_fork(
    before=_llvm_lock.__enter__,
    after_in_parent=_llvm_lock.__exit__,
    after_in_child=_llvm_lock.__exit__,
)


class Library:
    """Loaded machine code, which is unloaded when this object is collected."""

    def __init__(
        self,
        code: bytes,
        exports: Sequence[str],
        links: Sequence[Library],
        symbols: Mapping[str, int],
        from_cache: bool,
    ) -> None:
        self.from_cache = from_cache
        self._links = tuple(links)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for imports in (*(link._addresses for link in links), symbols):
            for name, address in imports.items():
                builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        # A session of its own, as a shared one never forgets a library. JITLink keeps an object's
        # sections together, which the small code model needs.
        session = llvm.create_lljit_compiler(_machine(host_target()), use_jit_link=True)
        tracker = builder.link(session, "numlift")
        self._addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # Not at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _unload, tracker, session).atexit = False

    def address(self, name: str) -> int:
        """Where an exported function is, for as long as this library lives."""
        return self._addresses[name]


def load(
    module: Module, links: Sequence[Library] = (), symbols: Mapping[str, int] | None = None
) -> Library:
    """Compile and load a module, which may call the C library, CPython and ``links``.

    ``symbols`` names further addresses, which change between processes and so cannot be cached.
    """
    key = _key_of(module)
    code = cache.read(key)
    from_cache = code is not None
    worker, finished = _ahead.pop(key, (None, []))
    if worker is not None:
        worker.join()
    if code is None:
        code = finished[0] if finished else object_code(module)
        cache.write(key, code)
    exports = [name for name, function in module.functions.items() if function.exported]
    return Library(code, exports, links, symbols or {}, from_cache)


def compile_ahead(module: Module) -> None:
    """Unless a module is cached, compile it on another thread, for ``load`` to pick up."""
    finished: list[bytes] = []

    def work() -> None:
        with contextlib.suppress(Exception):  # ``load`` meets it again.
            if others:  # Or else the scheduler may have the two threads take turns.
                os.sched_setaffinity(0, others)
            finished.append(object_code(module))

    if cache.read(key := _key_of(module)) is None:
        others = _other_processors()
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            (worker := threading.Thread(target=work, name="numlift")).start()
            _ahead[key] = worker, finished


def _other_processors() -> set[int]:
    """Those that this thread may use but is not running on, if the system tells."""
    if sys.platform != "linux":
        return set()
    return os.sched_getaffinity(0) - {ctypes.PyDLL(None).sched_getcpu()}


def _key_of(module: Module) -> str:
    settings = (module.target, llvm.llvm_version_info, __version__, module.thorough or _PASSES)
    return cache.key_of(str(module), repr(settings))


def object_code(module: Module) -> bytes:
    with _optimised(module) as optimised:
        return bytes(_machine(module.target).emit_object(optimised))


def assembly(module: Module) -> str:
    """The module's machine code as text. Its target need not be the host."""
    with _optimised(module) as optimised:
        return str(_machine(module.target).emit_assembly(optimised))


def _unload(tracker: llvm.ResourceTracker, session: llvm.LLJIT) -> None:
    tracker.close()
    session.close()


@contextlib.contextmanager
def _optimised(source: Module) -> Iterator[llvm.ModuleRef]:
    machine = _machine(source.target)
    # A fresh context, as types and constants live as long as theirs does.
    with llvm.create_context() as context, llvm.parse_assembly(str(source), context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()  # The passes abort the process on a malformed module.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            if source.thorough:
                manager = builder.getModulePassManager()
                manager.run(module, builder)
                NewPassManager._dispose(manager)  # Closing it would free nothing, in llvmlite.
                manager.detach()
            else:
                _pass_manager().run(module, builder)
        yield module


@functools.cache
def _pass_manager() -> llvm.ModulePassManager:
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(manager, f"add_{name}_pass")()
    return manager


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    if target.triple == host_target().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )
