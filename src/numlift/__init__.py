"""jit, grad, hessian and vmap for plain NumPy code."""

from numlift import errors
from numlift._version import __version__
from numlift.api.coverage import coverage, not_implemented
from numlift.api.engine_choice import engines, set_engine, set_threads, use_engine
from numlift.api.explanation import explain
from numlift.api.jit import jit
from numlift.api.nans import watch_nans
from numlift.api.profiler import Profiler
from numlift.api.rowwise import rowwise
from numlift.capture.trees import register_container
from numlift.transforms import (
    check_grads,
    checkpoint,
    custom_jvp,
    custom_vjp,
    grad,
    hessian,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)

__all__ = [
    "Profiler",
    "__version__",
    "check_grads",
    "checkpoint",
    "coverage",
    "custom_jvp",
    "custom_vjp",
    "engines",
    "errors",
    "explain",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "not_implemented",
    "register_container",
    "rowwise",
    "set_engine",
    "set_threads",
    "stop_gradient",
    "use_engine",
    "value_and_grad",
    "vjp",
    "vmap",
    "watch_nans",
]
