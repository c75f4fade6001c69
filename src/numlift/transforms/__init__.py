"""Transforms from function to function. Each captures a call, and applies passes to it."""

from numlift.passes.optimisation.fission import optimise
from numlift.passes.optimisation.simplify import simplify
from numlift.transforms.checking import check_grads
from numlift.transforms.custom import checkpoint, custom_jvp, custom_vjp
from numlift.transforms.derivatives import (
    grad,
    hessian,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    stop_gradient,
    value_and_grad,
    value_grad_and_hessian,
    vjp,
)
from numlift.transforms.fixed_point import fixed_point
from numlift.transforms.mapping import vmap
from numlift.transforms.named_axes import (
    axis_gather,
    axis_index,
    axis_max,
    axis_mean,
    axis_size,
    axis_sum,
)

__all__ = [
    "axis_gather",
    "axis_index",
    "axis_max",
    "axis_mean",
    "axis_size",
    "axis_sum",
    "check_grads",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "fixed_point",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "optimise",
    "simplify",
    "stop_gradient",
    "value_and_grad",
    "value_grad_and_hessian",
    "vjp",
    "vmap",
]
