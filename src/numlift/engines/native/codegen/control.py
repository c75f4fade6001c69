"""Loops, conditionals and sizes. Carried arrays stay in one piece of memory throughout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from numlift.engines.base import Part
from numlift.engines.native import maths
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import LONG_WORK, HeapMemory, Memory
from numlift.engines.native.codegen.views import is_whole
from numlift.engines.native.fusion.nodes import INT64, Range, Scalar, Strided
from numlift.engines.native.llvm.text import Variable
from numlift.ir import ArrayType, Atom, Equation, Literal, Program
from numlift.ops import primitives

Slot: TypeAlias = Variable | Strided

_TURN_WORK = 40


@emits(primitives.define_size)
def _define_size(block: Block, equation: Equation) -> list[Location]:
    assert equation.defines is not None
    block.frame.unit.sizes[equation.defines] = block.register(block.locate(equation.operands[0]))
    return []


def _empty_slot(block: Block, type: ArrayType) -> Slot:
    if type.ndim:
        return block.allocate(type)
    return block.frame.function.variable(maths.register_type(type.dtype))


def _carried_slots(block: Block, equation: Equation, first: int) -> list[Slot]:
    slots: list[Slot] = []
    for operand, result in enumerate(equation.results, start=first):
        if result.type.ndim:
            slots.append(block.claim(equation, operand))
        else:
            initial = block.register(block.locate(equation.operands[operand]))
            slots.append(block.frame.function.variable(initial.type, initial))
    return slots


def _contents(slots: Sequence[Slot], equation: Equation) -> list[Location]:
    return [
        slot if isinstance(slot, Strided) else Scalar(slot.get(), var.type.dtype)
        for slot, var in zip(slots, equation.results, strict=True)
    ]


def _run(
    block: Block, body: Program, arguments: Sequence[Location], slots: Sequence[Slot], loop: bool
) -> int:
    """Emit a nested program, leave its results in the slots, and return its work."""
    owned = [slot.memory for slot in slots if isinstance(slot, Strided)]
    block.frame.unit.module.thorough |= loop
    inner = Block(block.frame, body, arguments, owned, block.repeated or loop)
    unit, arrays = block.frame.unit, []
    outer, unit.outline = unit.outline, []
    for slot, result in zip(slots, inner.emit(), strict=True):
        if isinstance(slot, Variable):
            slot.set(inner.register(result))
        else:
            assert isinstance(result, Strided)
            arrays.append((slot, result))
    _move(inner, arrays)
    unit.outline = [*outer, Part("each turn" if loop else "one branch", inside=unit.outline)]
    return inner.work + _TURN_WORK


def _move(block: Block, moves: Sequence[tuple[Strided, Strided]]) -> None:
    """Assign to all the slots at once, by exchanging pointers where possible."""
    slots = {slot.memory for slot, _ in moves}
    taken = {slot.memory for slot, new in moves if new.memory is slot.memory and is_whole(new)}
    exchanges: dict[HeapMemory, HeapMemory] = {}
    copies = []
    for slot, new in moves:
        if new.memory is slot.memory and is_whole(new):
            continue
        movable = is_whole(new) and new.memory in block.owned and new.memory not in taken
        if not movable or (new.memory in slots and not _on_heap(slot.memory, new.memory)):
            new = block.copy(new)
        taken.add(new.memory)
        if _on_heap(slot.memory, new.memory):
            exchanges[slot.memory] = new.memory
        else:
            copies.append((new, slot))
    for ours, theirs in exchanges.items():
        ours.swap(theirs)
        exchanges.update({key: theirs for key, value in exchanges.items() if value is ours})
    for new, slot in copies:
        block.copy(new, slot)


def _on_heap(*memories: Memory) -> bool:
    return all(isinstance(memory, HeapMemory) for memory in memories)


@emits(primitives.for_loop)
def _for_loop(block: Block, equation: Equation) -> list[Location]:
    slots = _carried_slots(block, equation, first=1)
    count, *operands = map(block.locate, equation.operands)
    assert isinstance(count, Scalar)
    given = equation.operands[0]
    most = max(int(given.value) if isinstance(given, Literal) else count.range.high, 1)
    with block.frame.function.count(0, block.register(count)) as turn:
        index = Scalar(turn, INT64, Range(0, most - 1))
        arguments = [index, *_contents(slots, equation), *operands[len(slots) :]]
        work = _run(block, equation.params["body"], arguments, slots, loop=True)
        if work * most > LONG_WORK:
            block.frame.spend(work)
        else:
            block.work += work * most
    return _contents(slots, equation)


@emits(primitives.while_loop)
def _while_loop(block: Block, equation: Equation) -> list[Location]:
    function, slots = block.frame.function, _carried_slots(block, equation, first=0)
    fixed = list(map(block.locate, equation.operands[len(slots) :]))
    flag = slots[0]
    assert isinstance(flag, Variable)
    with function.repeat_while(flag.get):
        arguments = _contents(slots, equation) + fixed
        block.frame.spend(_run(block, equation.params["body"], arguments, slots, loop=True))
    return _contents(slots, equation)


@emits(primitives.cond)
def _cond(block: Block, equation: Equation) -> list[Location]:
    function = block.frame.function
    claimed: dict[int, Strided] = {}
    slots: list[Slot] = []
    for place, result in enumerate(equation.results):
        spare = (k for k in _origins(equation, place) if block.is_spare(equation.operands[k]))
        if (operand := next((k for k in spare if k not in claimed), None)) is not None:
            claimed[operand] = block.claim(equation, operand)
        slots.append(_empty_slot(block, result.type) if operand is None else claimed[operand])
    condition, *arguments = (
        claimed.get(place) or block.locate(atom) for place, atom in enumerate(equation.operands)
    )
    labels, done = {name: function.label() for name in ("if_true", "if_false")}, function.label()
    function.branch(block.register(condition), labels["if_true"], labels["if_false"])
    for name, label in labels.items():
        function.place(label)
        block.work += _run(block, equation.params[name], arguments, slots, loop=False)
        function.jump(done)
    function.place(done)
    return _contents(slots, equation)


def _origins(cond: Equation, place: int) -> list[int]:
    """The operands that a result comes from. The ``else`` side leads, as it often does nothing."""
    branches = cond.params["if_false"], cond.params["if_true"]
    found = (_origin(branch, branch.outputs[place]) for branch in branches)
    return [origin + 1 for origin in found if origin is not None]


def _origin(program: Program, atom: Atom) -> int | None:
    """The input that an array comes from by updates alone, and so could share memory with."""
    for equation in reversed(program.equations):
        if atom not in equation.results:
            continue
        place, primitive = equation.results.index(atom), equation.primitive
        if primitive is primitives.cond:
            operand = next(iter(_origins(equation, place)), None)
        elif primitive in (primitives.update_window, primitives.scatter, primitives.while_loop):
            operand = place
        else:
            operand = place + 1 if primitive is primitives.for_loop else None
        if operand is None:
            return None
        atom = equation.operands[operand]
    return program.inputs.index(atom) if atom in program.inputs else None
