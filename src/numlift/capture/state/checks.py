"""Compiling a list of guards into one small Python function, since they run at every call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar

from numlift.capture.signals import is_interrupt
from numlift.capture.state.paths import ARGS, Guard, Path, PathStep, Test, held
from numlift.capture.trees import exact
from numlift.ir import ArrayType, Dim, Program
from numlift.ops.error_settings import WARNINGS, ErrorSettings
from numlift.ops.libraries import is_scipys
from numlift.ops.primitives import Ufunc

_COUNT = ARGS.apply(len)


class _ExpectedSettings:
    """The error settings of a capture, and the latest state that was found to agree with them.

    Working out the settings takes longer than a whole call, so that is done only after a change.
    """

    __slots__ = ("_sets_filters", "_settings", "errstate", "filters")

    def __init__(self, sets_filters: bool) -> None:
        self._sets_filters = sets_filters
        self._settings = self._current()
        self.errstate, self.filters = _extobj_contextvar.get(), list(WARNINGS.filters)

    def _current(self) -> Any:
        settings = ErrorSettings.current()._replace(special={})
        return settings, self._sets_filters and np.geterr()

    def differ(self) -> bool:
        filters = list(WARNINGS.filters)
        if self._current() != self._settings:
            return True
        self.errstate, self.filters = _extobj_contextvar.get(), filters
        return False


def errstate_guard(sets_filters: bool) -> Guard:
    """A guard on the caller's ``np.errstate`` and warning filters.

    If the function ``sets_filters`` of its own, the caller's "warn" and "ignore" differ too.
    """
    expected = _ExpectedSettings(sets_filters)
    return Guard(held(_extobj_contextvar.get).call(), Test.SAME_ERRSTATE, held(expected))


def special_errstate_guards(program: Program) -> list[Guard]:
    """A guard on the caller's ``scipy.special.errstate``, if ``program`` has its ufuncs."""
    ufuncs = (eq.primitive for eq in program.walk() if isinstance(eq.primitive, Ufunc))
    if not any(is_scipys(each.function) for each in ufuncs):
        return []
    geterr = sys.modules["scipy.special"].geterr
    return [Guard(held(geterr).call(), Test.EQUALS, held(geterr()))]


def guard_types(
    inputs: Sequence[tuple[Path, Any]], types: Sequence[ArrayType]
) -> tuple[tuple[Guard, ...], tuple[Guard, ...]]:
    """Guards on the inputs' classes, shapes and dtypes, and on the bounds of dynamic dimensions."""
    guards, bounds = [], []
    first: dict[Dim, Path] = {}
    for (path, leaf), declared in zip(inputs, types, strict=True):
        guards.append(Guard(path.apply(type), Test.IS, held(type(leaf))))
        if not isinstance(leaf, np.ndarray | np.void):
            continue
        for name in ("ndim" if declared.free_symbols else "shape", "dtype"):
            guards.append(Guard(path.attribute(name), Test.EQUALS, held(getattr(leaf, name))))
        for axis, size in enumerate(declared.shape if declared.free_symbols else ()):
            extent = path.attribute("shape").item(axis)
            if not isinstance(size, Dim):
                guards.append(Guard(extent, Test.EQUALS, held(size)))
            elif size in first:
                guards.append(Guard(extent, Test.EQUALS, first[size]))
            else:
                assert size.symbol is not None
                first[size] = extent
                bounds.append(Guard(extent, Test.AT_LEAST, held(size.symbol.lower)))
    return tuple(guards), tuple(bounds)


def fetcher(paths: Iterable[Path], guards: Iterable[Guard] = ()) -> Callable[..., Any]:
    """A function of ``args`` and ``kwargs``: what is at the paths, or None if a guard fails."""
    code = Code(on_failure="None")
    code.check(guards)
    return code.compile("args, kwargs", [f"return ({code.fetch_all(paths)})"])


class CountOfObjects:
    """A step of a path: how many different objects some other paths lead to."""

    __name__ = "which objects are the same"

    def __init__(self, paths: Iterable[Path]) -> None:
        self._fetch = fetcher(paths)

    def __call__(self, _: Any, args: Any, kwargs: Any) -> int:
        return len(set(map(id, self._fetch(args, kwargs))))


class Code:
    """Builds a Python function of ``args`` and ``kwargs`` that checks guards and fetches paths.

    Its text holds only names that we make up. Every object is a global of the function, and each
    attribute's real name is put into the compiled code afterwards.
    """

    def __init__(self, on_failure: str) -> None:
        self.namespace: dict[str, Any] = {
            "exact": exact,
            "warnings": WARNINGS,
            "is_interrupt": is_interrupt,
        }
        self._on_failure = on_failure
        self._lines: list[str] = []
        self._paths: dict[Path, str] = {}
        self._attributes: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def fetch(self, path: Path) -> str:
        """The name of the variable that holds what is at ``path``."""
        if path not in self._paths:
            if path.is_held:
                self._paths[path] = self.constant(path.operand.value)
            elif path.parent is None:
                self._paths[path] = path.step.value
            else:
                expression = path.step.value.format(self.fetch(path.parent), self._operand(path))
                self._paths[path] = f"value_{len(self._paths)}"
                self._lines.append(f"{self._paths[path]} = {expression}")
        return self._paths[path]

    def _operand(self, path: Path) -> str:
        if path.step is PathStep.ATTRIBUTE:
            return self._attributes.setdefault(path.operand, f"attribute_{len(self._attributes)}")
        return self.constant(path.operand)

    def fetch_all(self, paths: Iterable[Path]) -> str:
        return "".join(f"{self.fetch(path)}, " for path in paths)

    def check(self, guards: Iterable[Guard]) -> None:
        for path, test, expected, _ in guards:
            if test is Test.IS and path == expected and path.is_held:
                continue
            if path == _COUNT and test is Test.EQUALS and expected.is_held:
                self._unpack_arguments(expected.operand.value)
                continue
            failed = test.value.format(self.fetch(path), self.fetch(expected))
            self._lines.append(f"if {failed}: break")

    def _unpack_arguments(self, count: int) -> None:
        """One instruction checks their number and fetches them all."""
        names = [f"argument_{position}" for position in range(count)]
        self._lines.append(f"[{', '.join(names)}] = args" if count else "if args: break")
        self._paths.update((ARGS.item(position), name) for position, name in enumerate(names))

    def compile(self, parameters: str, ending: Sequence[str]) -> Callable[..., Any]:
        """``ending`` runs if every guard holds, and may ``break`` to fail after all."""
        lines = [
            f"def call({parameters}):",
            " while True:",
            "  try:",
            *(f"   {line}" for line in self._lines or ["pass"]),
            "  except Exception as error:",
            "   if is_interrupt(error): raise",
            "   break",
            *(f"  {line}" for line in ending),
            f" return {self._on_failure}",
        ]
        exec(compile("\n".join(lines), "<numlift guards>", "exec"), self.namespace)
        function = self.namespace.pop("call")
        real = {alias: name for name, alias in self._attributes.items()}
        names = tuple(real.get(name, name) for name in function.__code__.co_names)
        function.__code__ = function.__code__.replace(co_names=names)
        return function  # type: ignore[no-any-return]
