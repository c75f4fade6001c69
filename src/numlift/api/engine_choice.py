"""Which engine ``jit`` compiles for."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numlift.capture.state.paths import Guard, Test, held
from numlift.engines.base import Executable
from numlift.ir import Primitive, Program
from numlift.transforms.lowering import lower


class _Engine(NamedTuple):
    executable: str  # A class in the module numlift.engines.<name>, which is imported when needed.
    requires: str


_ENGINES = {
    "native": _Engine("NativeExecutable", "llvmlite"),
    "numpy": _Engine("NumpyExecutable", "numpy"),
    "jax": _Engine("JaxExecutable", "jax"),
    "torch": _Engine("TorchExecutable", "torch"),
    "tensorflow": _Engine("TensorflowExecutable", "tensorflow"),
}

_default = os.environ.get("NUMLIFT_ENGINE", "").strip().lower() or "native"
_override: contextvars.ContextVar[str | None] = contextvars.ContextVar("engine", default=None)


def engines() -> list[str]:
    """The names of the engines that are installed."""
    return list(filter(_is_installed, _ENGINES))


def _is_installed(name: str) -> bool:
    package = _ENGINES[name].requires
    return bool(sys.modules.get(package) or importlib.util.find_spec(package))


def known(name: str, origin: str = "") -> str:
    """An engine's name in lower case, whether or not it is installed."""
    if not isinstance(name, str) or name.lower() not in _ENGINES:
        raise ValueError(f"unknown engine {name!r}{origin}; choose from {', '.join(_ENGINES)}")
    return name.lower()


def checked(name: str, origin: str = "") -> str:
    """An installed engine's name in lower case."""
    if not _is_installed(name := known(name, origin)):
        raise ModuleNotFoundError(
            f"the engine {name!r}{origin} is not installed; run: pip install 'numlift[{name}]'",
            name=_ENGINES[name].requires,
        )
    return name


def set_engine(name: str) -> None:
    """Choose the engine, in every thread, of functions that name none."""
    global _default
    _default = checked(name)


@contextlib.contextmanager
def use_engine(name: str) -> Iterator[None]:
    """Choose the engine inside a ``with`` block, for this thread or task only."""
    token = _override.set(checked(name))
    try:
        yield
    finally:
        _override.reset(token)


def selected() -> str:
    return _override.get() or _default


def guards() -> list[Guard]:
    """That the choice is as it is now, without the cost of calling ``selected``."""
    override = Guard(held(_override.get).call(), Test.EQUALS, held(_override.get()))
    default = Guard(held(globals()).item("_default"), Test.EQUALS, held(_default))
    return [override, default]


def compile_for(name: str, program: Program) -> Executable:
    engine = _ENGINES[checked(name, " in NUMLIFT_ENGINE")]
    module = importlib.import_module(f"numlift.engines.{name}")
    executable: Executable = getattr(module, engine.executable)(lower(program, name))
    return executable


def support_of(name: str) -> Callable[[Primitive], bool]:
    """Whether the engine runs a primitive in its own way, with no fallback."""
    module = importlib.import_module(f"numlift.engines.{checked(name)}")
    has_code: Callable[[Primitive], bool] = module.has_code
    return has_code


def set_threads(count: int) -> None:
    """Set how many threads the native engine uses. Its results do not depend on this."""
    from numlift.engines.native import runtime

    runtime.set_threads(count)
