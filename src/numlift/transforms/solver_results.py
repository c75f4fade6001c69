"""SciPy's result objects as containers, with messages and fields that a program cannot hold."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from numlift import capture, ops
from numlift.capture import trees
from numlift.capture.signals import refusal
from numlift.capture.texts import placeholder_for, shown_value


def register_result(cls: type) -> None:
    """Make a container of one of SciPy's result classes, which are dicts."""
    trees.register_container(cls, _opened, functools.partial(_closed, cls))


def result_of(cls: Any, /, **fields: Any) -> Any:
    """An instance of a result class, made without its ``__init__``."""
    result = cls.__new__(cls)
    dict.update(result, fields)
    return result


def status_text(status: Any, texts: Mapping[int, str]) -> str:
    """The text for a traced ``status``. It can be printed, raised or returned."""
    return placeholder_for(
        capture.from_value(ops.as_array(capture.to_value(status))), _TextTable(tuple(texts.items()))
    )


def unavailable(name: str) -> Any:
    """What stands for a field that is not computed, and refuses every use."""
    return UnavailableField(name)


@dataclass(frozen=True)
class _TextTable:
    items: tuple[tuple[int, str], ...]

    def __call__(self, status: Any) -> Any:
        texts = dict(self.items)
        return np.vectorize(texts.get, [str])(status) if np.ndim(status) else texts[int(status)]


class UnavailableField:
    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal(f"{self._name} is not compiled", "Call the solver outside to get it")

    __array__ = __bool__ = __call__ = __getitem__ = __iter__ = __matmul__ = __mul__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "<not compiled>"


def _opened(result: dict[str, Any]) -> tuple[list[Any], Any]:
    """The values, and the keys. A message counts as the value that it shows, and how it does."""
    children, keys = [], []
    for key, value in result.items():
        child, spell = shown_value(value) or (value, None)
        children.append(child)
        keys.append((key, spell))
    return children, tuple(keys)


def _closed(cls: type, keys: Sequence[tuple[str, Any]], children: Sequence[Any]) -> Any:
    def field(spell: Any, child: Any) -> Any:
        if spell is None:
            return child
        return placeholder_for(child, spell) if capture.is_tracer(child) else spell(child)

    pairs = zip(keys, children, strict=True)
    return result_of(cls, **{key: field(spell, child) for (key, spell), child in pairs})
