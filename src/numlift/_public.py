"""The public names, which ``numlift`` takes from here at their first use."""

from numlift import core, errors
from numlift._version import __version__
from numlift.api.bridges import to_jax, to_tensorflow, to_torch
from numlift.api.coverage import coverage, not_implemented
from numlift.api.devices import keep_on_device
from numlift.api.engine_choice import engines, set_engine, set_threads, use_engine
from numlift.api.explanation import explain
from numlift.api.groups import grouped
from numlift.api.jit import disable_jit, jit
from numlift.api.nans import watch_nans
from numlift.api.profiler import Profiler
from numlift.api.rowwise import rowwise
from numlift.capture.callbacks import callback, debug_print
from numlift.capture.trees import register_container
from numlift.core.equations import compile_time
from numlift.core.leaks import check_leaks
from numlift.core.programs import trace
from numlift.estimation import estimate
from numlift.transforms import (
    axis_gather,
    axis_index,
    axis_max,
    axis_mean,
    axis_size,
    axis_sum,
    check_grads,
    checkpoint,
    custom_jvp,
    custom_vjp,
    fixed_point,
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
    "axis_gather",
    "axis_index",
    "axis_max",
    "axis_mean",
    "axis_size",
    "axis_sum",
    "callback",
    "check_grads",
    "check_leaks",
    "checkpoint",
    "compile_time",
    "core",
    "coverage",
    "custom_jvp",
    "custom_vjp",
    "debug_print",
    "disable_jit",
    "engines",
    "errors",
    "estimate",
    "explain",
    "fixed_point",
    "grad",
    "grouped",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "keep_on_device",
    "not_implemented",
    "register_container",
    "rowwise",
    "set_engine",
    "set_threads",
    "stop_gradient",
    "to_jax",
    "to_tensorflow",
    "to_torch",
    "trace",
    "use_engine",
    "value_and_grad",
    "vjp",
    "vmap",
    "watch_nans",
]
