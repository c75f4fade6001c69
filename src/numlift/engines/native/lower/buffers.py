"""Buffer assignment: where each variable of one program lives, and when memory can be reused."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from numlift.engines.native.lower.builder import PlanBuilder
from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.operands import (
    Buffer,
    Immediate,
    Location,
    Memory,
    Scalar,
    Space,
    View,
    literal_view,
)
from numlift.engines.native.plan.steps import Free
from numlift.ir import ArrayType, Atom, Equation, Program, Var


class BufferAssignment:
    """The locations of a program's variables at its equation number ``now``.

    A scalar is located in a temporary, and an array in a view. Several variables may alias one
    buffer. A buffer that is ``owned`` is updated in place once nothing else needs what it holds.
    """

    def __init__(
        self,
        builder: PlanBuilder,
        program: Program,
        arguments: Sequence[Location],
        owned: Iterable[Memory] = (),
    ) -> None:
        self.builder, self.program = builder, program
        self.owned = set(owned)
        self.now = 0
        self.locations: dict[Atom, Location] = {}
        self.destinations: dict[Atom, View] = {}
        """Where results had best be computed."""
        self.last_use: dict[Atom, float] = {
            atom: place for place, eq in enumerate(program.equations) for atom in eq.operands
        }
        self.last_use.update(dict.fromkeys(program.outputs, math.inf))
        self._aliases: dict[Memory, list[Var]] = {}
        self._on_heap: list[Buffer] = []
        for var, location in zip(program.inputs, arguments, strict=True):
            self.define(var, location)

    def define(self, var: Var, location: Location) -> None:
        self.locations[var] = location
        if isinstance(location, View):
            self._aliases.setdefault(location.memory, []).append(var)

    def locate(self, atom: Atom) -> Location:
        if isinstance(atom, Var):
            return self.locations[atom]
        if atom.type.ndim:
            return literal_view(atom)
        return Scalar(Immediate(atom.value[()]), atom.type.dtype)

    def scalar(self, atom: Atom) -> Scalar:
        location = self.locate(atom)
        location = self.builder.loaded(location) if isinstance(location, View) else location
        assert isinstance(location, Scalar)
        return location

    def array(self, atom: Atom) -> View:
        """An operand in memory, though it be a scalar."""
        location = self.locate(atom)
        return location if isinstance(location, View) else self.copy(location)

    def contiguous(self, atom: Atom) -> View:
        array = self.array(atom)
        return array if array.is_whole else self.copy(array)

    def allocate(self, type: ArrayType) -> View:
        user = self.program.equations[self.now : self.now + 1]
        array = self.builder.allocate(type, next((equation.source for equation in user), None))
        self.owned.add(array.memory)
        if isinstance(array.memory, Buffer) and array.memory.space is Space.HEAP:
            self._on_heap.append(array.memory)
        return array

    def result(self, var: Var) -> View:
        """Contiguous memory for a step to write a result to."""
        wanted = self.destinations.get(var)
        return wanted if wanted and wanted.is_whole else self.allocate(var.type)

    def copy(self, source: Location) -> View:
        """The same value in a new buffer."""
        shape = source.shape if isinstance(source, View) else ()
        destination = self.allocate(ArrayType(shape, source.dtype))
        self.builder.assign(destination, source)
        return destination

    def is_dead(self, atom: Atom) -> bool:
        """Whether an operand is at its last use, and fills a buffer that is ours to overwrite."""
        location = self.locations.get(atom)
        if not isinstance(location, View) or self.last_use[atom] > self.now:
            return False
        return location.memory in self.owned and location.is_whole

    def donate(self, equation: Equation, operand: int) -> View:
        """An operand in memory that the equation may overwrite, and that no other one aliases."""
        atom = equation.operands[operand]
        array = self.array(atom)
        others = equation.operands[:operand] + equation.operands[operand + 1 :]
        sharing = [x for x in self._aliases.get(array.memory, ()) if x in others]
        sharing = [x for x in sharing if self.array(x).memory is array.memory]
        shared = sum(estimate(var.type.size) for var in sharing)
        if not self.is_dead(atom) or atom in sharing or shared > estimate(atom.type.size):
            return self.copy(array)
        for var in sharing:  # Such as the two elements that a branch exchanges.
            self._move_out(var)
        self.evict(array.memory)
        return array

    def evict(self, memory: Memory) -> None:
        """Copy out of a buffer whatever is needed after the current equation."""
        for var in self._needed_later(memory):
            self._move_out(var)

    def prepare_stores(self, refs: Iterable[int], of_operands: bool = True) -> None:
        """The current equation changes these inputs. Copy what is still needed of them as they are.

        Without ``of_operands``, the equation itself takes care to read its operands first.
        """
        self.builder.end_speculation()
        operands = self.program.equations[self.now].operands if of_operands else ()
        for memory in (self.builder.parameters[ref].memory for ref in refs):
            self.evict(memory)
            for var in [x for x in self._aliases[memory] if x in operands]:
                if self.array(var).memory is memory:
                    self._move_out(var)

    def free_dead_buffers(self) -> None:
        for buffer in [each for each in self._on_heap if not self._needed_later(each)]:
            self.builder.add(Free(buffer))
            self._on_heap.remove(buffer)

    def _move_out(self, var: Var) -> None:
        self.define(var, self.copy(self.array(var)))

    def _needed_later(self, memory: Memory) -> list[Var]:
        """The variables that will still be read from this memory after the current equation."""
        aliases = self._aliases[memory] = [
            var
            for var in self._aliases.get(memory, ())
            if self.last_use.get(var, -1) >= self.now and self.array(var).memory is memory
        ]
        return [var for var in aliases if self.last_use[var] > self.now]
