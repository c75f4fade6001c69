"""``to_jax``, ``to_torch`` and ``to_tensorflow``: NumPy functions that a framework can call."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from numlift.api import engine_choice
from numlift.api.static_arguments import static_arguments

Function = Callable[..., Any]


def _bridge(
    engine: str, f: Function, numbers: int | Iterable[int], names: str | Iterable[str]
) -> Function:
    module = importlib.import_module(f"{__name__}.for_{engine_choice.checked(engine)}")
    bridge: Function = module.BRIDGE(f, static_arguments(numbers, names)(f))
    return bridge


def to_jax(
    f: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Function:
    """``f`` as a function of JAX's arrays, for ``jax.jit``, ``grad``, ``vmap`` and NumPyro.

    It computes in NumPy's dtypes and has numlift's derivatives. Unless JAX is in its 64-bit mode,
    the results are then narrowed to 32 bits. Numbers that are static are never traced.
    """
    return _bridge("jax", f, static_argnums, static_argnames)


def to_torch(
    f: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Function:
    """``f`` as a function of PyTorch's tensors, for autograd, ``torch.func`` and modules.

    It runs on its tensors' device, with NumPy's dtypes and errors and numlift's derivatives.
    Numbers that are static are never traced.
    """
    return _bridge("torch", f, static_argnums, static_argnames)


def to_tensorflow(
    f: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Function:
    """``f`` as a function of TensorFlow's tensors, for ``tf.function`` and ``GradientTape``.

    It has NumPy's dtypes and numlift's derivatives. Numbers that are static are never traced.
    """
    return _bridge("tensorflow", f, static_argnums, static_argnames)
