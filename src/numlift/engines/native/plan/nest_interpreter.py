"""The part of the plan interpreter that runs one kernel's loop nests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.special
from numpy.typing import NDArray

from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nests import Accumulation, Fetch, Loop
from numlift.engines.native.plan.nodes import SPELLED_AT_USE, Axis, Node, initial_value
from numlift.engines.native.plan.operands import Memory
from numlift.ir.interpreter import execute
from numlift.ops import primitives

# The operations of the scalar graph that are no ufunc. Their further operands only save work.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "select": np.where,
    "hold": lambda x: x,
    "result": lambda x: x,
    "convert": lambda x: x,
    "log_high": lambda x: np.log(np.abs(x)),
    "log_low": np.zeros_like,
    "power_from_log": lambda base, exponent, *_: np.power(base, exponent),
    "power_below": lambda base, exponent, _: np.power(base, exponent),
    "tanh_slope": lambda x, _: np.square(1 / np.cosh(x)),
    "strong_multiply": primitives.strong_multiply.evaluate,
    "trigamma": lambda x: scipy.special.polygamma(1, x),
}


class NestInterpreter:
    """Runs a kernel. An innermost loop that keeps no order runs at once, on arrays of positions.

    ``scalar`` gives the value of a handle, and ``bytes_of`` a buffer's bytes and its origin.
    """

    def __init__(
        self,
        kernel: Kernel,
        scalar: Callable[[Any], Any],
        bytes_of: Callable[[Memory], tuple[NDArray[np.uint8], int]],
    ) -> None:
        self._kernel, self._scalar, self._bytes_of = kernel, scalar, bytes_of
        self._positions: dict[Axis, Any] = {}
        self._values: dict[Node, Any] = {}
        self._accumulators: dict[Node, NDArray[Any]] = {}
        self._axes = {node: list(x.axes) for node, x in kernel.schedule.scratch.items()}
        self._scratch = {x: self._filled(axes, 0, x.dtype) for x, axes in self._axes.items()}
        self.met_nan = False
        """Whether a speculated product may have given a NaN."""

    def run(self) -> dict[Node, Any]:
        """The values of the kernel's results."""
        self._body(self._kernel.schedule.root)
        return {node: self._values[node][()] for node in self._kernel.results}

    def _filled(self, axes: Iterable[Axis], value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array over ``axes``, behind an axis of length 1 that lets any index be an array."""
        return np.full([1, *(max(self._scalar(axis.extent), 1) for axis in axes)], value, dtype)

    def _index(self, axes: Iterable[Axis], moved: Mapping[Axis, Any] = {}) -> tuple[Any, ...]:
        return 0, *(moved[axis] if axis in moved else self._positions[axis] for axis in axes)

    def _loop(self, loop: Loop) -> None:
        for each in loop.accumulations:
            start = initial_value(each.node, each.dtype)
            self._accumulators[each.node] = self._filled(each.axes, start, each.dtype)
        positions = np.arange(self._scalar(loop.axes[-1].extent))
        at_once = positions.size and not loop.children and not loop.in_order
        for self._positions[loop.axes[-1]] in [positions] if at_once else positions:
            self._body(loop)
        for each in loop.accumulations:
            if each.node.op == "reduce":
                self._finish(each)

    def _finish(self, accumulation: Accumulation) -> None:
        node, axes = accumulation.node, accumulation.axes
        (values,) = self._accumulators[node].astype(node.dtype)
        self._values[node] = np.asarray(values)
        if node in self._scratch:
            grids = dict(zip(axes, np.indices(values.shape, sparse=True), strict=True))
            self._scratch[node][self._index(self._axes[node], grids)] = values

    def _body(self, loop: Loop) -> None:
        scratch = self._kernel.schedule.scratch
        for x in loop.body:
            if isinstance(x, Loop):
                self._loop(x)
            elif isinstance(x, Fetch):
                self._values[x.node] = self._scratch[x.node][self._index(self._axes[x.node])]
            elif (value := self._compute(x, loop)) is not None:
                self._values[x] = np.asarray(value).astype(x.dtype)
                if x in scratch and scratch[x].home is loop:
                    self._scratch[x][self._index(self._axes[x])] = self._values[x]

    def _value(self, node: Node) -> Any:
        if node.op not in SPELLED_AT_USE:
            return self._values[node]
        if node.op == "affine":
            terms = zip(node.data[0], map(self._value, node.args), strict=True)
            return sum((np.int64(weight) * term for weight, term in terms), np.int64(node.data[1]))
        if node.op == "index":
            return self._positions[node.data]
        return node.dtype.type(self._scalar(node.data)) if node.op == "scalar" else node.data

    def _compute(self, node: Node, loop: Loop) -> Any:
        args = list(map(self._value, node.args[node.op == "view" :]))
        if node in self._kernel.speculated and not node.has_strong_product:
            self.met_nan |= bool(np.isnan(args[0]).any())
        match node.op:
            case "load":
                offsets, mask = np.broadcast_arrays(*args)
                elements, index = self._elements(node, offsets[mask])
                return _where_set(mask, elements[index])
            case "store":
                values, offsets, mask = np.broadcast_arrays(*args, *[True][len(args) - 2 :])
                elements, index = self._elements(node, offsets[mask])
                elements[index] = values[mask]
                return None
            case "view":
                moved = dict(zip(node.data, args[1:], strict=True))
                index = self._index(self._axes[node.args[0]], moved)
                mask, *parts = np.broadcast_arrays(args[0], *index)
                source = self._scratch[node.args[0]]
                flat = np.ravel_multi_index([part[mask] for part in parts], source.shape)
                return _where_set(mask, source.ravel()[flat])
            case "scan" if node.has_strong_product:
                index = self._index(self._kernel.schedule.accumulations[node].axes)
                state = self._accumulators[node]
                state[index] = primitives.strong_multiply.evaluate(args[1], state[index])
                return self._accumulate(node, loop, args[0])
            case "reduce" | "scan":
                return self._accumulate(node, loop, *args)
            case "affine":
                return self._value(node)
            case "constant_power":
                return np.power(args[0], node.dtype.type(node.data))
            case "formula":
                return np.vectorize(lambda *xs: _formula(node, xs), [node.dtype])(*args)
            case "strong_multiply" if node in self._kernel.speculated:
                return args[0] * args[1]
        function = _OPERATIONS.get(node.op) or getattr(np, node.op, None)
        return (function or getattr(scipy.special, node.op))(*map(np.asarray, args))

    def _elements(self, access: Node, offsets: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        """The memory of a load or a store as a vector, and the checked indices of its offsets."""
        (data, origin), size = self._bytes_of(access.data), access.dtype.itemsize
        elements = data[: data.size // size * size].view(access.dtype)
        if not offsets.size:
            return elements, offsets
        return elements, np.ravel_multi_index([offsets + origin // size], elements.shape)

    def _accumulate(self, node: Node, loop: Loop, term: Any, *targets: Any) -> Any:
        accumulators, axes = (
            self._accumulators[node],
            self._kernel.schedule.accumulations[node].axes,
        )
        index = self._index(axes, dict(zip(node.data.targets, targets, strict=True)))
        terms, _, *parts = np.broadcast_arrays(term, self._positions[loop.axes[-1]], *index)
        node.data.combine.at(accumulators, tuple(parts), terms.astype(accumulators.dtype))
        return accumulators[index] if node.op == "scan" else None


def _where_set(mask: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    """The values at the places where ``mask`` is true, and zeros elsewhere."""
    result = np.zeros(mask.shape, values.dtype)
    result[mask] = values
    return result


def _formula(node: Node, operands: Any) -> Any:
    """One element of a ``Pointwise``. A paired one gives two neighbours at once."""
    values = [arg.dtype.type(x) for arg, x in zip(node.args, operands, strict=True)]
    if not node.data.is_paired:
        return execute(node.data.program, values)[0]
    return execute(node.data.program, [values[0], values[1] >> 1])[values[1] & 1]
