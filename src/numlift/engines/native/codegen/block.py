"""Emitting one program: runs of fusible equations become regions, between steps that cannot fuse.

A value that crosses from one to the next has a location: a register if it is a scalar, and memory
otherwise. Memory that a block owns is updated in place once nothing else needs what it holds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TypeAlias

from numlift.engines.base import Part
from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.frame import Care, Frame, HeapMemory, Memory
from numlift.engines.native.codegen.regions import emit_region
from numlift.engines.native.emit import maths
from numlift.engines.native.fusion.lowering import is_fusible, literal_array
from numlift.engines.native.fusion.region import Region
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.nodes import (
    INT64,
    Node,
    Scalar,
    Strided,
    contiguous_strides,
    estimate,
    size_range,
)
from numlift.ir import ArrayType, Atom, Equation, Literal, Primitive, Program, Var
from numlift.ir.liveness import needed
from numlift.ir.sizes import product
from numlift.ops import primitives
from numlift.transforms.effects import markers_in

Location: TypeAlias = Scalar | Strided
Step: TypeAlias = Callable[["Block", Equation], Sequence[Location]]

_STEPS: dict[Primitive | type | None, tuple[Step, Callable[[Block, Equation], bool]]] = {}
_FUSING: set[Step] = set()

# Fused updates each cost a pass over the whole array, so a longer chain goes to memory.
_LONGEST_FUSED_CHAIN = 64
# Longer chains of dependent equations are cut, which keeps compile time linear.
_DEEPEST_REGION = 1200
# In bytes. A longer copy is a region, which threads can share and Ctrl-C can stop.
_LONGEST_PLAIN_COPY = 256 << 10
_DEPTHS: dict[Primitive, int] = {
    **dict.fromkeys((primitives.broadcast, primitives.transpose, primitives.reshape), 0),
    **dict.fromkeys((primitives.reduce, primitives.dot, primitives.concatenate), 3),
}


def emits(
    *emitted: Primitive | type | None,
    when: Callable[[Block, Equation], bool] = lambda *_: True,
    fuses: bool = False,
) -> Callable[[Step], Step]:
    """Register how to emit a primitive or a class of them between regions. ``None`` is the rest.

    A step that ``fuses`` finds the equations before it still pending.
    """

    def register(step: Step) -> Step:
        _STEPS.update(dict.fromkeys(emitted, (step, when)))
        _FUSING.update([step] * fuses)
        return step

    return register


def has_step(primitive: Primitive) -> bool:
    return primitive in _STEPS or type(primitive) in _STEPS


class Block:
    def __init__(
        self,
        frame: Frame,
        program: Program,
        arguments: Sequence[Location],
        owned: Iterable[Memory] = (),
        repeated: bool = False,
    ) -> None:
        self.frame = frame
        self.program = program
        self.repeated = repeated
        self.owned = set(owned)
        self.destinations: dict[Atom, Strided] = {}
        """Where results had best be computed."""
        self.work = 0
        """A bound on the work of one run that does not check for signals by itself."""
        self._now = 0
        self._last_use: dict[Atom, float] = {
            atom: place for place, eq in enumerate(program.equations) for atom in eq.operands
        }
        self._last_use.update(dict.fromkeys(program.outputs, math.inf))
        self._locations: dict[Var, Location] = {}
        self._tenants: dict[Memory, list[Var]] = {}
        self._allocated: list[HeapMemory] = []
        self.pending: list[Equation] = []
        self._depths: dict[Atom, int] = {}
        self._chains: dict[Atom, int] = {}
        for var, location in zip(program.inputs, arguments, strict=True):
            self._settle(var, location)

    def emit(self) -> list[Location]:
        for place, equation in enumerate(self.program.equations):
            self._now = place
            of_class = _STEPS.get(type(equation.primitive), (None, None))
            step, applies = _STEPS.get(equation.primitive, of_class)
            if equation.primitive is primitives.size_value and self.repeated:
                size = equation.params["size"]  # Kept as a size, its bounds can prove it in range.
                self._settle(equation.results[0], Scalar(size, INT64, size_range(size)))
            elif equation.primitive is primitives.update_window and self._updates_in_place(
                equation
            ):
                self._update_in_place(equation)
            elif step and step in _FUSING:
                self._settle(equation.results[0], *step(self, equation))
            elif step and applies and applies(self, equation):
                self._step(step, equation)
            elif is_fusible(equation):
                self._add_pending(equation)
            else:
                self._step(_STEPS[None][0], equation)
        self._now = len(self.program.equations)
        self.flush()
        return list(map(self.locate, self.program.outputs))

    def _add_pending(self, equation: Equation) -> None:
        depth = max((self._depths.get(atom, 0) for atom in equation.operands), default=0)
        if depth > _DEEPEST_REGION:
            self.flush()
            depth = 0
        depth += _DEPTHS.get(equation.primitive, 1)
        self._depths.update(dict.fromkeys(equation.results, depth))
        self.pending.append(equation)
        if equation.primitive is primitives.fail_if and self.repeated:
            operands = (atom for pending in self.pending for atom in pending.results)
            if all(atom.type.size == 1 for atom in (equation.operands[0], *operands)):
                # Once past a scalar check, LLVM drops the clamps on the index that it was for.
                self.flush(after_current=True)

    def _step(self, step: Step, equation: Equation) -> None:
        self.flush()
        if equation.programs and (refs := {x.params["ref"] for x in markers_in(equation)}):
            self.prepare_stores(sorted(refs))
        unit, sources = self.frame.unit, [equation.source] if equation.source else []
        outer, unit.outline = unit.outline, []
        for var, location in zip(equation.results, step(self, equation), strict=True):
            self._settle(var, location)
        if equation.defines is None:
            traits = ["in Python" if step is _STEPS[None][0] else "not fused"]
            outer.append(
                Part(equation.primitive.name, traits, sources=sources, inside=unit.outline)
            )
        unit.outline = outer
        if not self.repeated:
            for memory in [m for m in self._allocated if not self._needed_later(m)]:
                memory.release()
                self._allocated.remove(memory)

    def _settle(self, var: Var, location: Location) -> None:
        self._locations[var] = location
        if isinstance(location, Strided):
            self._tenants.setdefault(location.memory, []).append(var)

    def _needed_later(self, memory: Memory) -> list[Var]:
        """The variables that will still be read from this memory after the current equation."""
        tenants = self._tenants[memory] = [
            var
            for var in self._tenants.get(memory, ())
            if self._last_use.get(var, -1) >= self._now and self.array(var).memory is memory
        ]
        return [var for var in tenants if self._last_use[var] > self._now]

    def locate(self, atom: Atom) -> Location:
        if isinstance(atom, Var):
            return self._locations[atom]
        if atom.type.ndim:
            return literal_array(atom)
        type = maths.register_type(atom.type.dtype)
        return Scalar(self.frame.function.constant(type, atom.value.item()), atom.type.dtype)

    def register(self, location: Location) -> Register:
        assert isinstance(location, Scalar)
        return self.frame.scalar(location.handle)

    def array(self, atom: Atom) -> Strided:
        """An operand in memory, though it be a scalar."""
        location = self.locate(atom)
        if isinstance(location, Strided):
            return location
        spilled = self.allocate(atom.type)
        self.frame.element(spilled, ()).write(self.register(location))
        return spilled

    def allocate(self, type: ArrayType) -> Strided:
        memory = self.frame.allocate([*type.shape, type.dtype.itemsize])
        self.owned.add(memory)
        user = self.program.equations[self._now : self._now + 1]
        source = next((equation.source for equation in user), None)
        self.frame.unit.note_scratch(type.size, type.dtype, f"for a whole {type}", source)
        if isinstance(memory, HeapMemory):
            self._allocated.append(memory)
        return Strided(memory, type.dtype, type.shape, contiguous_strides(type.shape))

    def result(self, var: Var) -> Strided:
        """Contiguous memory for a step to write a result to."""
        wanted = self.destinations.get(var)
        return wanted if wanted and views.is_whole(wanted) else self.allocate(var.type)

    def copy(self, source: Strided, destination: Strided | None = None) -> Strided:
        var = Var(ArrayType(source.shape, source.dtype))
        destination = destination or self.allocate(var.type)
        size = var.type.size * source.dtype.itemsize
        are_whole = views.is_whole(source) and views.is_whole(destination)
        if are_whole and isinstance(size, int) and size <= _LONGEST_PLAIN_COPY:
            self.frame.copy_bytes(source, destination)
            self.work += size
            return destination
        region = Region([], {var: source})
        region.store(var, destination)
        self._emit_region(region)
        return destination

    def contiguous(self, atom: Atom) -> Strided:
        array = self.array(atom)
        return array if views.is_whole(array) else self.copy(array)

    def pending_equation(self, atom: Atom) -> Equation | None:
        """The equation for a value that can still be fused with its users."""
        return next((eq for eq in reversed(self.pending) if atom in eq.results), None)

    def is_spare(self, atom: Atom) -> bool:
        """Whether an operand is at its last use, and fills memory of our own."""
        location = self._locations.get(atom) if isinstance(atom, Var) else None
        if not isinstance(location, Strided) or self._last_use[atom] > self._now:
            return False
        return location.memory in self.owned and views.is_whole(location)

    def claim(self, equation: Equation, operand: int) -> Strided:
        """An operand in memory that the equation may overwrite, and that no other one shares."""
        atom = equation.operands[operand]
        array = self.array(atom)
        others = equation.operands[:operand] + equation.operands[operand + 1 :]
        sharing = [x for x in self._tenants.get(array.memory, ()) if x in others]
        sharing = [x for x in sharing if self.array(x).memory is array.memory]
        shared = sum(estimate(var.type.size) for var in sharing)
        if not self.is_spare(atom) or atom in sharing or shared > estimate(atom.type.size):
            return self.copy(array)
        for var in sharing:  # Such as the two elements that a branch exchanges.
            self._settle(var, self.copy(self.array(var)))
        self._evict(array.memory)
        return array

    def _evict(self, memory: Memory) -> None:
        for var in self._needed_later(memory):
            self._settle(var, self.copy(self.array(var)))

    def prepare_stores(self, refs: Iterable[int], of_operands: bool = True) -> None:
        """The current equation changes these inputs. Copy what is still needed of them as they are.

        Without ``of_operands``, the equation itself takes care to read its operands first.
        """
        unit = self.frame.unit
        unit.care, unit.may_retry = Care.UNFACTORED, False
        operands = self.program.equations[self._now].operands if of_operands else ()
        for memory in (unit.inputs[ref].memory for ref in refs):
            self._evict(memory)
            for var in [x for x in self._tenants[memory] if x in operands]:
                if self.array(var).memory is memory:
                    self._settle(var, self.copy(self.array(var)))

    def flush_checks(self) -> None:
        """Emit the pending checks, and leave pending whatever is needed after them."""
        checks = [each for each in self.pending if each.primitive is primitives.fail_if]
        results = (var for each in self.pending for var in each.results)
        if checks and all(var.type.size == 1 for var in results):
            self.flush()
        elif checks:
            equations = needed(self.pending, ())
            used = (atom for equation in equations for atom in equation.operands)
            inputs = {var: self._locations[var] for var in used if var in self._locations}
            self._emit_region(Region(equations, inputs))
            self.pending = [each for each in self.pending if each not in checks]

    def _updates_in_place(self, equation: Equation) -> bool:
        base, update = equation.operands[:2]
        chain = self._chains[equation.results[0]] = self._chains.get(base, 0) + 1
        if not base.type.ndim or product(update.type.shape) == product(base.type.shape):
            return False
        reshapes = (eq for eq in self.pending if eq.primitive is primitives.reshape)
        if self.repeated and any(base in eq.results for eq in reshapes):
            self.flush()  # A write through a reshaped view can then reach the array itself.
        return self.is_spare(base) or chain > _LONGEST_FUSED_CHAIN

    def _update_in_place(self, equation: Equation) -> None:
        base, update = equation.operands[:2]
        fits = views.window_fits(update.type.shape, equation.params["steps"], base.type.shape)
        if not fits or not self.is_spare(base):
            self.flush()  # A check that promises the fit must pass before anything is written.
        array = self.array(base)
        if self.is_spare(base):
            self._evict(array.memory)
        else:
            array = self.copy(array)
        self.flush(overwrite=(equation, array))
        self._settle(equation.results[0], array)

    def flush(
        self, overwrite: tuple[Equation, Strided] | None = None, after_current: bool = False
    ) -> None:
        """Emit the pending equations, with a store or a result for each value needed after them."""
        pending, self.pending, self._depths = self.pending, [], {}
        if not pending and not overwrite:
            return
        used = [atom for equation in pending for atom in equation.operands]
        used += overwrite[0].operands[1:] if overwrite else ()
        inputs = {var: self._locations[var] for var in used if var in self._locations}
        horizon = self._now + (after_current or bool(overwrite))
        made = (var for equation in pending for var in equation.results)
        wanted = dict.fromkeys(var for var in made if self._last_use.get(var, -1) >= horizon)
        deferred = self._defer_views(pending, wanted, overwrite[1].memory if overwrite else None)
        stores = self._place_results(wanted, {equation.operands[0] for equation in deferred})
        # In a loop, one turn's overflow would have all turns redone, and so change their rounding.
        may_factor = self.frame.unit.care is not Care.UNFACTORED and not self.repeated
        for factoring in (may_factor, False):
            region = Region(pending, inputs, factoring)
            starts = {equation: region.starts(equation) for equation in deferred}
            scalars = {var: region.scalar(var) for var in wanted if var not in stores}
            for var, destination in stores.items():
                region.store(var, destination)
            if overwrite:
                region.overwrite(*overwrite)
            if not region.graph.is_futile(region.roots):
                break
        results = self._emit_region(region)
        for var, node in scalars.items():
            self._settle(var, results[node])
        for equation in deferred:
            self._settle_view(equation, [results[node] for node in starts[equation]])

    def _place_results(self, wanted: Iterable[Var], viewed: Set[Atom]) -> dict[Var, Strided]:
        """Memory for the arrays, and for scalars that are only returned and so need not wait."""
        is_last = self._now == len(self.program.equations)
        stores = {}
        for var in wanted:
            if var.type.ndim or (is_last and var in self.destinations and var not in viewed):
                stores[var] = self.destinations.get(var) or self.allocate(var.type)
                self._settle(var, stores[var])
        return stores

    def _settle_view(self, equation: Equation, starts: Sequence[Scalar]) -> None:
        source = self.array(equation.operands[0])
        moved = views.view(equation, source, starts)
        moved = moved or views.view(equation, self.copy(source), starts)
        assert moved is not None
        self._settle(equation.results[0], moved)

    def _defer_views(
        self, pending: Sequence[Equation], wanted: dict[Var, None], doomed: Memory | None
    ) -> list[Equation]:
        """Want the sources of views instead of the views, which then cost nothing."""
        behind: dict[Atom, Memory | None] = {}
        for equation in pending:
            if equation.results and views.is_view(equation):
                source = equation.operands[0]
                location = self._locations.get(source) if isinstance(source, Var) else None
                memory = location.memory if isinstance(location, Strided) else behind.get(source)
                in_memory = memory is not None or equation.primitive is not primitives.window
                if in_memory and (memory is None or memory is not doomed):
                    behind[equation.results[0]] = memory
        deferred = []
        for equation in reversed(pending):
            if equation.results and (var := equation.results[0]) in wanted and var in behind:
                source = equation.operands[0]
                ours, theirs = self.destinations.get(var), self.destinations.get(source)
                if ours is None or (theirs is not None and theirs.memory is ours.memory):
                    deferred.append(equation)
                    del wanted[var]
                    if not isinstance(source, Literal) and source not in self._locations:
                        wanted[source] = None
        return deferred[::-1]

    def _emit_region(self, region: Region) -> Mapping[Node, Scalar]:
        results, work = emit_region(self.frame, region, self.repeated)
        self.work += work
        return results
