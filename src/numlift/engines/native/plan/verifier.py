"""The verifier of plans, which runs after each pass under ``NUMLIFT_CHECK=1``."""

from __future__ import annotations

from collections.abc import Iterable

from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.contractions import Contraction
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nests import Fetch, Loop
from numlift.engines.native.plan.nodes import SPELLED_AT_USE, Node, size_range
from numlift.engines.native.plan.operands import (
    Buffer,
    Constant,
    Immediate,
    Location,
    Memory,
    Scalar,
    Space,
    Temporary,
    View,
)
from numlift.engines.native.plan.printer import format_plan
from numlift.errors import InvalidProgramError
from numlift.ir.sizes import symbols_in


def verify(plan: s.Plan) -> None:
    """Raise ``InvalidProgramError``, with the printed plan, unless the plan keeps these rules.

    - Scalars, sizes, buffers and nodes are defined before their use, and in its scope.
    - A view of fixed size lies within its buffer, and no constant is written.
    - No step can ask for a retry once an argument has been written or Python has had an effect.
    - Threads call no Python and swap no buffer that they share.
    - The kernels in time tiles, and no others, say what a tile does of them, and have no chunks.
    - A loop that keeps its order has no vectors or chunks, and vector loops are not nested.
    """
    passed = [array.memory for array in (*plan.parameters, *plan.results)]
    try:
        _Verifier().steps(plan.body, {*passed, *symbols_in(plan.sizes)})
    except InvalidProgramError as error:
        raise InvalidProgramError(f"{error}\n{format_plan(plan)}") from None


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise InvalidProgramError(f"the plan {fault}")


def _written(step: s.Step) -> list[Memory]:
    match step:
        case Kernel():
            return step.accessed("store")
        case s.Store() | s.Copy() | s.Scatter():
            return [step.destination.memory]
        case Contraction():
            return [step.result.memory]
        case s.PythonCall():
            return [array.memory for array in step.results]
        case s.LibraryCall(routine=routine):
            count = 1 if isinstance(routine, s.Sort) else routine.nout
            return [array.memory for array in step.operands[-count:]]
    return []


def _has_effect(step: s.Step) -> bool:
    """Whether a second run would show that the step has run before."""
    is_argument = (isinstance(x, Buffer) and x.space is Space.ARGUMENT for x in _written(step))
    return any(is_argument) or (
        isinstance(step, s.PythonCall) and step.equation.primitive.has_effect
    )


def _may_retry(step: s.Step) -> bool:
    if isinstance(step, Contraction):
        return step.is_watched
    if isinstance(step, s.CheckIndex):
        return step.equation is None
    return isinstance(step, s.Retry) or (isinstance(step, Kernel) and step.may_retry)


def _locations(values: Iterable[object]) -> Iterable[Location]:
    """The scalars and views among a step's fields."""
    for value in values:
        if isinstance(value, Scalar | View):
            yield value
        elif type(value) is tuple:
            yield from _locations(value)


class _Verifier:
    def __init__(self) -> None:
        self._had_effect = False
        self._in_time_tiles: set[int] = set()

    def steps(self, steps: s.Steps, outer: set[object]) -> None:
        known = set(outer)
        for step in steps:
            self._step(step, known)

    def _step(self, step: s.Step, known: set[object]) -> None:
        is_loop = isinstance(step, s.For | s.While)
        self._had_effect |= any(map(_has_effect, s.walk((step,)))) if is_loop else _has_effect(step)
        _require(not (self._had_effect and _may_retry(step)), "may retry after an effect")
        _require(not any(isinstance(x, Constant) for x in _written(step)), "writes to a constant")
        defined = step[:1] if isinstance(step, s.Load | s.CheckIndex | s.For) else ()
        for location in _locations(step[len(defined) :]):
            self._location(location, known)
        handles = {scalar.handle for scalar in defined if isinstance(scalar, Scalar)}
        if isinstance(step, s.For) and step.tiling:
            self._in_time_tiles.update(map(id, s.walk(step.body)))
        for inner in s.nested(step):
            self.steps(inner, known | handles)
        known.update(s.defined_by(step))
        match step:
            case Kernel():
                is_tiled = id(step) in self._in_time_tiles
                _require(is_tiled == bool(step.tiled), "has a kernel at odds with its time tiles")
                _require(not (is_tiled and step.chunkings), "has chunks in a time tile")
                self._loop(step, step.schedule.root, set(), known)
            case s.Allocate(buffer):
                _require(symbols_in(buffer.shape) <= known, "uses a size before it is defined")
                known.add(buffer)
            case s.Free() | s.Swap():
                _require(
                    all(x.space is Space.HEAP for x in step), "frees or swaps what is not heap"
                )
                _require(isinstance(step, s.Free) or known.issuperset(step), "swaps a dead buffer")
                known.difference_update(step if isinstance(step, s.Free) else ())
            case s.Store(left, right) | s.Copy(left, right) | s.Load(left, right):
                _require(left.dtype == right.dtype, "moves a value to another dtype")
            case s.For(is_outlined=True):
                inside, shared = list(s.walk(step.body)), {x.memory for x in step.shared}
                swapped = (x for each in inside if isinstance(each, s.Swap) for x in each)
                _require(shared.isdisjoint(swapped), "swaps a buffer that threads share")
                _require(
                    not (step.chunk and any(map(s.needs_python, inside))),
                    "calls Python from threads",
                )

    def _handle(self, handle: object, known: set[object]) -> None:
        if not isinstance(handle, Immediate):
            needed = {handle} if isinstance(handle, Temporary) else symbols_in(handle)
            _require(known.issuperset(needed), "uses a scalar or a size before it is defined")

    def _memory(self, memory: Memory, known: set[object]) -> None:
        _require(
            isinstance(memory, Constant) or memory in known, "uses a buffer that is not allocated"
        )

    def _location(self, x: Location, known: set[object]) -> None:
        if isinstance(x, Scalar):
            self._handle(x.handle, known)
            return
        self._memory(x.memory, known)
        for handle in (*x.shape, *x.strides, *(start.handle for start, _ in x.offset)):
            self._handle(handle, known)
        room = len(x.memory.data) if isinstance(x.memory, Constant) else x.memory.bytes
        is_argument = isinstance(x.memory, Buffer) and x.memory.space is Space.ARGUMENT
        if not (is_argument or symbols_in((*x.shape, *x.strides)) or 0 in x.shape):
            span = sum(
                (n - 1) * abs(size_range(k).high) for n, k in zip(x.shape, x.strides, strict=True)
            )
            needed = size_range((span + 1) * x.dtype.itemsize).low
            _require(needed <= size_range(room).high, "has a view that leaves its buffer")

    def _loop(self, kernel: Kernel, loop: Loop, outer: set[Node], known: set[object]) -> None:
        """``outer`` has the nodes that the loops around this one hold in registers."""
        schedule, available = kernel.schedule, set(outer)
        is_parallel = loop.width > 1 or loop in kernel.chunkings
        _require(not (loop.in_order and is_parallel), "reorders a loop that keeps its order")
        _require(sum(x.width > 1 for x in loop.path) <= 1, "nests vector loops")
        for statement in loop.body:
            if isinstance(statement, Loop):
                self._loop(kernel, statement, available, known)
                finished = (x.node for x in statement.accumulations if not x.axes)
                available.update(node for node in finished if node.op == "reduce")
                continue
            node = statement.node if isinstance(statement, Fetch) else statement
            stored = node if node is not statement else node.args[0] if node.op == "view" else None
            if stored is not None:
                scratch = schedule.scratch.get(stored)
                _require(scratch and scratch.scope in loop.path, "reads scratch outside its scope")
            if node is statement:
                self._operands(node.args[node.op == "view" :], loop, available, known)
                if node.op in ("load", "store"):
                    self._memory(node.data, known)
            if node.op != "reduce" or node is not statement:
                available.add(node)

    def _operands(
        self, nodes: Iterable[Node], loop: Loop, available: set[Node], known: set[object]
    ) -> None:
        for node in nodes:
            if node not in available:
                _require(node.op in SPELLED_AT_USE, "uses a node before it is computed")
                _require(
                    node.op != "index" or node.data in loop.axes, "uses an axis outside its loop"
                )
                if node.op == "scalar":
                    self._handle(node.data, known)
                self._operands(node.args, loop, available, known)
