"""``torch.compile`` on the source as written, with only the namespace swapped."""

import math
from types import SimpleNamespace

import optree
import torch

torch.set_default_dtype(torch.float64)


def _array(items):
    if any(isinstance(item, torch.Tensor) for item in items):
        return torch.stack([torch.as_tensor(item) for item in items])
    return torch.tensor(items)


_SAME_NAMES = "abs arange arctan2 cos exp hypot mean sin sqrt sum where"
NAMESPACE = SimpleNamespace(
    **{name: getattr(torch, name) for name in _SAME_NAMES.split()},
    array=_array,
    cbrt=lambda x: torch.sign(x) * torch.abs(x) ** (1 / 3),
    degrees=torch.rad2deg,
    log=lambda x: torch.log(x) if isinstance(x, torch.Tensor) else math.log(x),
    max=lambda x, axis: torch.amax(x, axis),
    prod=lambda x, axis: torch.prod(x, axis),
    radians=torch.deg2rad,
)


def prepare(benchmark, arguments):
    return compiled(benchmark, benchmark.make(NAMESPACE), arguments)


def compiled(benchmark, function, arguments):
    params, *others = optree.tree_map(torch.from_numpy, arguments)

    def total(params, rows, draws):
        return torch.vmap(function, in_dims=(None, 0, 0))(params, rows, draws).sum()

    forward = torch.compile(total if benchmark.by_row else function, fullgraph=True)
    if not benchmark.order:
        return lambda: forward(params, *others)
    leaves, structure = optree.tree_flatten(params)
    for leaf in leaves:
        leaf.requires_grad_()

    def value_and_gradient():
        value = forward(params, *others)
        return value.detach(), structure.unflatten(torch.autograd.grad(value, leaves))

    return value_and_gradient
