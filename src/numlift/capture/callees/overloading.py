"""``@overload``: registers plain NumPy code that capture follows in place of a SciPy function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from types import BuiltinFunctionType, MethodType
from typing import Any, TypeVar

from numlift.capture.state.libraries import module_of
from numlift.ops.binding import Composition
from numlift.ops.registry import NOT_DIFFERENTIABLE, load_support, load_support_for

F = TypeVar("F", bound=Callable[..., Any])

OVERLOADS: dict[Any, Composition] = {}
# The submodules of SciPy's compiled classes that name none.
_HOMES = {"SuperLU": "sparse.linalg"}


def overload(
    *functions: Any, ignoring: Collection[str] = (), differentiable: bool = True
) -> Callable[[F], F]:
    """Register an overload of ``functions``, which may be classes or the functions of methods.

    Its parameters have SciPy's names and defaults. An argument that it lacks is refused unless it
    has its default, or is among ``ignoring`` because it cannot change a result.
    """

    # With SCIPY_ARRAY_API=1, some public names are wrappers that SciPy's own calls go round.
    wrappers = [f for f in functions if module_of(f).endswith("._support_alternative_backends")]
    functions += tuple(wrapper.__wrapped__ for wrapper in wrappers)

    def register(replacement: F) -> F:
        OVERLOADS.update({each: Composition(each, replacement, ignoring) for each in functions})
        NOT_DIFFERENTIABLE.update(() if differentiable else functions)
        return replacement

    return register


def overload_of(function: Any) -> Composition | None:
    """The overload of ``function``, if it has one."""
    if type(function) is BuiltinFunctionType:
        return _of_compiled_method(function) or _of_function(function)
    return _of_function(function)


def _of_compiled_method(method: Any) -> Composition | None:
    """The overload of a compiled class's method, bound to the same instance."""
    cls = type(method.__self__)
    if cls.__name__ not in _HOMES:
        return None
    load_support(_HOMES[cls.__name__])
    found = OVERLOADS.get(getattr(cls, method.__name__, None))
    return found and Composition(method, MethodType(found.composition, method.__self__), ())


def _of_function(function: Any) -> Composition | None:
    if not module_of(function).startswith("scipy.") or not isinstance(function, Hashable):
        return None
    load_support_for(function)
    return OVERLOADS.get(function)
