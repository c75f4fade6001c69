"""The options ``static_argnums`` and ``static_argnames``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any


def static_arguments(
    static_argnums: int | Iterable[int], static_argnames: str | Iterable[str]
) -> Callable[[Callable[..., Any]], frozenset[int | str]]:
    """Check both options. The result maps a function to its static positions and names."""
    numbers = _listed(static_argnums, int, "static_argnums")
    names = _listed(static_argnames, str, "static_argnames")
    return lambda f: _with_other_spellings(f, numbers, names) if numbers or names else frozenset()


def _listed(given: Any, kind: type, option: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if given is not None and not all(type(item) is kind for item in items):
        raise TypeError(f"{option} must be one {kind.__name__} or several, not {given!r}")
    return [] if given is None else items


def _with_other_spellings(
    function: Callable[..., Any], numbers: list[int], names: list[str]
) -> frozenset[int | str]:
    """An argument is static whether it is passed by position or by name."""
    static: set[int | str] = {*numbers, *names}
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some compiled functions have no signature.
        return frozenset(static)
    kinds = {parameter.kind for parameter in parameters}
    positional = [p.name for p in parameters if p.kind < inspect.Parameter.VAR_POSITIONAL]
    count = len(positional)
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        if wrong := [number for number in numbers if not -count <= number < count]:
            raise ValueError(f"static_argnums has {wrong[0]}, but there are {count} arguments")
        static = {key % count if isinstance(key, int) else key for key in static}
    unknown = set(names) - {parameter.name for parameter in parameters}
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise ValueError(f"static_argnames has {min(unknown)!r}, which is not an argument")
    pairs = [pair for pair in enumerate(positional) if not static.isdisjoint(pair)]
    return frozenset(static.union(*pairs))
