"""Marking which elements of the caller's memory a write changes, so that no other is touched.

NumPy's writing functions are pure here: each gives a view's whole new value. The equations that
made that value from the old one tell which windows, indices or masked elements are new.
"""

from __future__ import annotations

from numlift._records import NamedTuple
from numlift.capture.memory import layouts, views
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.memory.views import AxisSlice, Reshape, ViewChain, Window
from numlift.ir import Equation, Literal
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.broadcasting import reshaped
from numlift.ops.emit import emit, origin, recent_equations
from numlift.ops.positions import unravel
from numlift.ops.primitives.memory import write_scatter, write_window


class _PartialWrite(NamedTuple):
    """New elements for a view: those ``where`` a mask holds, or those that a ``scatter`` names."""

    view_chain: ViewChain
    update: Value
    where: Value | None = None
    scatter: Equation | None = None


def marked(buffer: ArrayBuffer, chain: ViewChain, value: Value, version: Value) -> Value:
    """Mark the stores that give the view at ``view_chain`` this ``value``.

    ``version`` is the buffer's whole value afterwards, and the result stands in for it.
    """
    stores = None if value.size == 1 else _stores(chain, value, views.read(chain, buffer.read()))
    for store in [_PartialWrite(chain, value)] if stores is None else stores:
        if 0 not in store.update.shape and 0 not in buffer.type.shape:
            version = _mark(buffer, store, version)
    return version


def _producer(value: Value) -> Equation | None:
    if isinstance(value.atom, Literal):
        return None
    atom = origin(value.atom)
    return next((equation for equation in recent_equations() if atom in equation.results), None)


def _unreshaped(value: Value) -> Value:
    while (made := _producer(value)) is not None and made.primitive is p.reshape:
        value = Value(made.operands[0])
    return Value(origin(value.atom))


def _stores(chain: ViewChain, value: Value, old: Value) -> list[_PartialWrite] | None:
    """The stores that turn ``old`` into ``value``, or None if every element is new."""
    value = _unreshaped(value)
    if value.atom is _unreshaped(old).atom:
        return []
    if (made := _producer(value)) is None:
        return None
    if value.shape != old.shape:
        step = Window.between(old.shape, value.shape) or Reshape(value.shape)
        chain, old = views.extended(chain, step), reshaped(old, value.shape)
    operands = list(map(Value, made.operands))
    if made.primitive is p.select:
        is_masked = _unreshaped(operands[2]).atom is _unreshaped(old).atom
        return [_PartialWrite(chain, operands[1], operands[0])] if is_masked else None
    if made.primitive not in (p.update_window, p.scatter) or made.params.get("batch"):
        return None
    base, update, *starts = operands
    if (earlier := _stores(chain, base, old)) is None:
        return None
    if made.primitive is p.scatter:
        return [*earlier, _PartialWrite(chain, update, scatter=made)]
    steps, combine = made.params["steps"], made.params["combine"]
    spans = tuple(map(AxisSlice, starts, update.shape, steps))
    chain = views.extended(chain, Window(spans, tuple(range(update.ndim))))
    before = emit(p.window, base, *starts, shape=update.shape, steps=steps)
    update = update if combine is None else call(combine, before, update)
    inside = _stores(chain, update, before)
    return [*earlier, *([_PartialWrite(chain, update)] if inside is None else inside)]


def _mark(buffer: ArrayBuffer, store: _PartialWrite, version: Value) -> Value:
    chain, update, where, scatter = store
    where = filled(update.shape, True, bool) if where is None else where
    shape = buffer.type.shape
    is_packed = layouts.is_packed(shape, buffer.layout)
    if is_packed and chain and isinstance(chain[0], Reshape):
        shape, chain = chain[0].shape, chain[1:]
    place = {"ref": buffer.ref, "shape": shape}
    window, *rest = chain or (Window.whole(shape),)
    if scatter is None and isinstance(window, Window) and not rest:
        operands = window.placed(update), window.placed(where), *window.starts()
        return write_window(version, *operands, **place, steps=window.steps)
    indices: list[Value] = []
    axes: tuple[int, ...] = ()
    combine = None
    if scatter is not None:
        indices = list(map(Value, scatter.operands[2:]))
        axes, combine = scatter.params["axes"], scatter.params["combine"]
    if chain:  # Find the position in the buffer of each element that is written.
        flat = views.read(chain, reshaped(p.iota(size=buffer.type.size), shape))
        flat = p.gather(flat, *indices, axes=axes, batch=0) if indices else flat
        place["shape"] = shape = (buffer.type.size,) if is_packed else shape
        indices, axes = [flat] if is_packed else unravel(flat, shape), tuple(range(len(shape)))
    return write_scatter(version, update, where, *indices, **place, axes=axes, combine=combine)
