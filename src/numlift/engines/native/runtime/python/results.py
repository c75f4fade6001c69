"""The memory handler through which NumPy takes large results from the runtime's allocator.

Such a result owns its data like any other array, and hands its pages on when it is collected.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from numlift.engines.native.llvm.idioms import return_if
from numlift.engines.native.llvm.text import I32, I64, PTR, VOID, Module, Register
from numlift.engines.native.runtime.core.allocator import capacity

_SMALLEST_BYTES = 256 << 10


def define_handler(module: Module) -> None:
    """NumPy's ``PyDataMem_Handler``, and ``void nl_start_handler()``, which makes its capsule."""
    name = "numlift" + "\\00" * 120
    module.globals["handler"] = (
        f'internal global {{[127 x i8], i8, [5 x ptr]}} {{[127 x i8] c"{name}", i8 1, [5 x ptr] '
        "[ptr null, ptr @data_malloc, ptr @data_calloc, ptr @data_realloc, ptr @data_free]}"
    )
    module.globals["capsule_name"] = 'private constant [12 x i8] c"mem_handler\\00"'
    module.globals["capsule"] = "internal global ptr null"
    module.globals["PyDataMem_DefaultHandler"] = "external global ptr"
    _define_methods(module)
    function = module.function("nl_start_handler", VOID, [], exported=True)
    operands = [*map(function.symbol, ("handler", "capsule_name")), function.constant(PTR, 0)]
    function.symbol("capsule").store(function.call("PyCapsule_New", PTR, operands))
    function.ret()


def _define_methods(module: Module) -> None:
    """Each takes an unused context first, and is otherwise like its namesake in C."""
    function = module.function("data_malloc", PTR, [PTR, I64])
    function.ret(function.call("nl_allocate", PTR, function.parameters[1:]))

    function = module.function("data_calloc", PTR, [PTR, I64, I64])
    size = function.parameters[1] * function.parameters[2]
    buffer = function.call("nl_allocate", PTR, [size])
    return_if(buffer.equals(0), 0)
    function.ret(function.call("memset", PTR, [buffer, function.constant(I32, 0), size]))

    function = module.function("data_realloc", PTR, [PTR, PTR, I64])
    _, old, size = function.parameters
    buffer = function.call("nl_allocate", PTR, [size])
    with function.when(buffer.differs(0) & old.differs(0)):
        function.call("memcpy", PTR, [buffer, old, size.intrinsic("smin", capacity(old))])
        function.call("nl_free", VOID, [old])
    function.ret(buffer)

    function = module.function("data_free", VOID, [PTR, PTR, I64])
    function.call("nl_free", VOID, [function.parameters[1]])
    function.ret()


@contextlib.contextmanager
def handling(size: Register) -> Iterator[None]:
    """Around code that makes an array of so many bytes. A handler of the user's own is kept."""
    function = size.function
    replaced = function.variable(PTR, 0)
    with function.when(size >= _SMALLEST_BYTES, rare=True):
        current = function.call("PyDataMem_GetHandler", PTR, [])
        with function.when(current.equals(function.symbol("PyDataMem_DefaultHandler").load(PTR))):
            ours = function.symbol("capsule").load(PTR)
            replaced.set(function.call("PyDataMem_SetHandler", PTR, [ours]))
        function.call("Py_DecRef", VOID, [current])
    yield
    with function.when(replaced.get().differs(0), rare=True):
        function.call(
            "Py_DecRef", VOID, [function.call("PyDataMem_SetHandler", PTR, [replaced.get()])]
        )
        function.call("Py_DecRef", VOID, [replaced.get()])
