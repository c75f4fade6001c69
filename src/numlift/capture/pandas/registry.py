"""The registry of pandas' methods, attributes and functions that have a traced form."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from numlift.capture.pandas.library import Unimplemented

Function = TypeVar("Function", bound=Callable[..., Any])

# By the name of pandas' class, and then of the member. Each takes and gives contents, such as a
# ``Table``, in place of pandas' objects. One that changes its owner gives the new contents.
MEMBERS: dict[tuple[str, str], Callable[..., Any]] = {}


def member(*names: str, of: str = "Series DataFrame") -> Callable[[Function], Function]:
    """Register a function whose parameters are those of pandas' method, as far as they go."""

    def register(function: Function) -> Function:
        checked = functools.partial(call_checked, function)
        MEMBERS.update({(owner, name): checked for owner in of.split() for name in names})
        return function

    return register


def call_checked(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``function``, unless there is an argument for which it has no parameter."""
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        unknown = [name for name in kwargs if name not in _signature(function).parameters]
        raise Unimplemented(f"with `{unknown[0]}`" if unknown else "with these arguments") from None
    return function(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def only_defaults(**options: Any) -> None:
    """Each option is true if it was given a value that has no traced form."""
    for name, is_given in options.items():
        if is_given:
            raise Unimplemented(f"with this `{name}`")
