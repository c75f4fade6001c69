"""One call of a NumPy function as a program, captured once for each signature."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from numlift import capture
from numlift.api.eager.memory import ArrayView, Backend, Memory, packed_like
from numlift.api.eager.sharing import runner
from numlift.capture import trees
from numlift.capture.callees.dispatch import dispatch
from numlift.capture.context.scope import current_scope
from numlift.capture.fallback import Policy
from numlift.capture.memory.layouts import Strides
from numlift.capture.memory.views import ViewChain
from numlift.capture.plain import leaves, mapped
from numlift.capture.rules import NOT_MINE
from numlift.capture.signals import pass_on_interrupt
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, as_kind, kind_of
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType
from numlift.transforms import simplify

_MOST_CAPTURES = 4096


@dataclass(frozen=True)
class AttributeCall:
    """An attribute of ``x``, by its dotted name. A method is called with the other arguments."""

    name: str

    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        member = operator.attrgetter(self.name)(x)
        return member(*args, **kwargs) if callable(member) else member


@dataclass(frozen=True)
class ViewSlot:
    """In a call's arguments and results: a view of the memory with this number."""

    memory: int
    chain: ViewChain
    layout: Strides
    writeable: bool


@dataclass(frozen=True)
class _OutputSlot:
    position: int
    kind: Kind
    layout: Strides = None


class MemoryType(NamedTuple):
    type: ArrayType
    is_temporary: bool  # It holds a copy of a NumPy array, which a write would not reach.


@dataclass(frozen=True)
class CallSignature:
    """The key of a cached capture: the function, its arrays' types and views, and its constants."""

    backend: Backend
    function: Any
    memories: tuple[MemoryType, ...]
    arguments: Any = field(compare=False)
    key: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", _key(self.arguments))


def _key(x: Any) -> Hashable:
    if type(x) is slice:
        return slice, _key((x.start, x.stop, x.step))
    if type(x) is dict:
        return dict, _key(tuple(x.items()))
    return (type(x), *map(_key, x)) if type(x) in (tuple, list) else trees.exact(x)


class CapturedCall:
    """A call's compiled program, with the template of its result and the memories it writes."""

    def __init__(self, signature: CallSignature) -> None:
        self._backend = signature.backend
        inputs = [capture.Input(memory.type) for memory in signature.memories]
        with Policy("error").applied():
            traced = capture.trace(
                functools.partial(self._capture, signature), inputs, eager=False, guards=False
            )
        copies = {k for k, memory in enumerate(signature.memories) if memory.is_temporary}
        only_asks = not any(type(x) in (ViewSlot, _OutputSlot) for x in leaves(self._result))
        if copies.intersection(traced.written) or (copies and only_asks and not traced.written):
            raise UnsupportedError("it writes to a NumPy array, or only asks about one")
        self._written, self._types = traced.written, traced.program.output_types
        self._run = runner(self._backend, simplify(traced.program)) if self._types else None

    def _capture(self, signature: CallSignature, *wholes: Any) -> list[Any]:
        buffers, outputs = [whole.buffer for whole in wholes], []

        def tracer(x: Any) -> Any:
            is_ours = type(x) is ViewSlot
            return ArrayTracer(buffers[x.memory], x.layout, x.chain, x.writeable) if is_ours else x

        def slot(x: Any) -> Any:
            if not isinstance(x, Tracer | np.ndarray):
                return x
            if isinstance(x, ArrayTracer):
                if x.buffer.aliases or not all(step.is_static for step in x.view_chain):
                    raise UnsupportedError("only NumPy can tell whether the result is a view")
                if x.buffer in buffers:
                    return ViewSlot(buffers.index(x.buffer), x.view_chain, x.layout, x.is_writeable)
            outputs.append(x)
            return _OutputSlot(len(outputs) - 1, kind_of(x), getattr(x, "layout", None))

        function, (args, kwargs) = signature.function, mapped(tracer, signature.arguments)
        is_member = isinstance(function, AttributeCall)
        result = function(*args, **kwargs) if is_member else dispatch(function, args, kwargs)
        if result is NOT_MINE or current_scope().session.spellings:
            raise UnsupportedError("it does more than compute")
        if not all(isinstance(x, _RESULTS) for x in leaves(result)):
            raise UnsupportedError("its result is an object")
        self._result = mapped(slot, result)
        return outputs

    def run(self, memories: Sequence[Memory]) -> Sequence[Any]:
        """The program's outputs. Nothing is written yet."""
        return self._run([memory.value for memory in memories]) if self._run else ()

    def deliver(
        self, outputs: Sequence[Any], memories: Sequence[Memory], views: dict[ViewSlot, ArrayView]
    ) -> Any:
        """Store the written memories, and build the call's result from the program's outputs."""
        backend, finals = self._backend, outputs[len(outputs) - len(self._written) :]
        for position, final in zip(self._written, finals, strict=True):
            memories[position].value = final

        def fill(x: Any) -> Any:
            if type(x) is ViewSlot:
                made = memories[x.memory], x.chain, x.layout, x.writeable
                return views[x] if x in views else backend.array_class(*made)
            if type(x) is not _OutputSlot:
                return x
            output = outputs[x.position]
            if x.kind is not Kind.ARRAY:
                return as_kind(backend.to_numpy(output), x.kind)
            layout = packed_like(tuple(output.shape), x.layout)
            memory = Memory(backend, output, self._types[x.position].dtype, layout)
            return backend.array_class(memory, (), layout, True)

        return mapped(fill, self._result)


_RESULTS = (Tracer, np.ndarray, np.generic, np.dtype, int, float, complex, type(None))


@functools.lru_cache(_MOST_CAPTURES)
def capture_for(signature: CallSignature) -> CapturedCall | None:
    """The cached capture, or None to leave the call to NumPy, whose errors are the right ones."""
    try:
        return CapturedCall(signature)
    except Exception as error:
        pass_on_interrupt(error)
        return None
