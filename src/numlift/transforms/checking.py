"""``check_grads``: compares a function's derivatives with finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.transforms.derivatives import jvp, vjp

Function = Callable[..., Any]


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise ``AssertionError`` unless the derivatives of ``f`` match finite differences.

    Args:
        f: The function. It is tried along a seeded random direction.
        args: A tuple of its arguments.
        order: The highest order of derivative to check.
        modes: ``"fwd"``, ``"rev"`` or both. Each sequence of up to ``order`` of them is tried.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        eps: The step. All three default to what the arguments' precision allows.
    """
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(
            f"need an order of 1 or more and modes among 'fwd' and 'rev': {order}, {modes}"
        )
    args, rng = tuple(args), np.random.default_rng(0)
    dtypes = (np.result_type(leaf, 1.0) for leaf in trees.flatten(args)[0])
    precision = max((float(np.finfo(dtype).eps) for dtype in dtypes), default=0.0)
    step = precision ** (1 / 3) if eps is None else eps
    atol, rtol = (10 * precision**0.4 if given is None else given for given in (atol, rtol))

    def random_like(leaf: Any) -> Any:
        parts = rng.normal(size=(2, *np.shape(leaf)))
        whole = parts[0] + 1j * parts[1] if np.iscomplexobj(leaf) else parts[0]
        return np.asarray(whole, np.result_type(leaf))

    def check(f: Function, path: tuple[str, ...]) -> None:
        direction = trees.map_leaves(random_like, args)
        ahead, behind = (
            f(*trees.map_leaves(lambda x, d: x + h * d, args, direction))  # noqa: B023
            for h in (step, -step)
        )
        ahead, behind = _inexact(ahead), _inexact(behind)
        slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
        for mode in modes:
            flat = functools.partial(_inexact_results, f)
            if mode == "fwd":
                derivative = functools.partial(_push_forward, flat, direction)
                got, want = derivative(*args), slopes
            else:
                weights = list(map(random_like, slopes))
                derivative = functools.partial(_pull_back, flat, weights)
                got, want = [_inner(derivative(*args), direction)], [_inner(weights, slopes)]
            message = f"{' over '.join((mode, *path))} differs from finite differences"
            for a, b in zip(got, want, strict=True):
                np.testing.assert_allclose(a, b, rtol, atol, equal_nan=False, err_msg=message)
            if len(path) + 1 < order:
                check(derivative, (mode, *path))

    check(f, ())


def _inexact(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.flatten(tree)[0] if np.result_type(leaf).kind in "fc"]


def _inexact_results(f: Function, *args: Any) -> list[Any]:
    return _inexact(clone(f)(*args))


def _push_forward(f: Function, direction: Any, *args: Any) -> Any:
    return jvp(f, args, direction)[1]


def _pull_back(f: Function, weights: Any, *args: Any) -> Any:
    return vjp(f, *args)[1](weights)


def _inner(a: Any, b: Any) -> Any:
    pairs = zip(trees.flatten(a)[0], trees.flatten(b)[0], strict=True)
    return sum(np.sum(x * y).real for x, y in pairs)
