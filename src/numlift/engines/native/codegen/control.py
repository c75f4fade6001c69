"""Loops, conditionals and sizes. Carried arrays stay in one piece of memory throughout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from numlift.engines.base import LONGEST_UNROLLED, Part
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import LONG_WORK, HeapMemory, Memory
from numlift.engines.native.codegen.host import raise_on_host
from numlift.engines.native.codegen.turns import TurnsFrame, turns_per_chunk
from numlift.engines.native.codegen.views import is_whole, transposed
from numlift.engines.native.emit import maths
from numlift.engines.native.llvm.text import I64, Register, Variable
from numlift.engines.native.plan.nodes import INT64, Range, Scalar, Strided
from numlift.engines.native.prepare.loops.checks import checked_index
from numlift.ir import ArrayType, Equation, Literal, Program, Var
from numlift.ir.sizes import product, symbols_in
from numlift.ops import primitives
from numlift.passes.structure import CONTROL, loop_parts, updated_input, updated_operands

Slot: TypeAlias = Variable | Strided

_TURN_WORK = 40
_LARGEST_REARRANGED = 512


@emits(primitives.define_size)
def _define_size(block: Block, equation: Equation) -> list[Location]:
    assert equation.defines is not None
    block.frame.unit.sizes[equation.defines] = block.register(block.locate(equation.operands[0]))
    return []


@emits(checked_index)
def _checked_index(block: Block, equation: Equation) -> list[Location]:
    function = block.frame.function
    index, extent = (block.register(block.locate(atom)) for atom in equation.operands)
    position = function.variable(I64, index)
    with function.when(index.compare("uge", extent), rare=True):
        position.set(wrapped := index + extent)
        with function.when((index >= 0) | (wrapped < 0), rare=True):
            raise_on_host(block.frame, equation, [index, extent])
    return [Scalar(position.get(), INT64)]


def _empty_slot(block: Block, type: ArrayType) -> Slot:
    if type.ndim:
        return block.allocate(type)
    return block.frame.function.variable(maths.register_type(type.dtype))


def _carried_slots(block: Block, equation: Equation, first: int) -> list[Slot]:
    slots: list[Slot] = []
    for operand, result in enumerate(equation.results, start=first):
        if result.type.ndim:
            slots.append(_carried_array(block, equation, operand, result))
        else:
            initial = block.register(block.locate(equation.operands[operand]))
            slots.append(block.frame.function.variable(initial.type, initial))
    return slots


def _carried_array(block: Block, equation: Equation, operand: int, result: Var) -> Strided:
    """One that is only ever updated had best begin where it must end."""
    body, initial = equation.params["body"], equation.operands[operand]
    wanted, final = block.destinations.get(result), body.outputs[equation.results.index(result)]
    if wanted and is_whole(wanted) and updated_input(body, final) == operand:
        return block.copy(block.array(initial), wanted)
    return block.claim(equation, operand)


def _fixed_operands(block: Block, equation: Equation) -> list[Location]:
    """A small array that each turn reads whole is first copied so that its long axis is dense."""
    body = equation.params["body"]
    picking = (primitives.window, primitives.gather, *CONTROL)
    whole = {
        x for inner in body.equations if inner.primitive not in picking for x in inner.operands
    }
    pairs = loop_parts(equation, list(zip(equation.operands, body.inputs, strict=True)))[2]
    return [_dense(block, block.locate(x)) if var in whole else block.locate(x) for x, var in pairs]


def _dense(block: Block, array: Location) -> Location:
    if isinstance(array, Scalar) or not array.shape or symbols_in(array.shape):
        return array
    order = sorted(range(len(array.shape)), key=array.shape.__getitem__)
    is_short = array.shape[order[-1]] <= LONGEST_UNROLLED
    if product(array.shape) > _LARGEST_REARRANGED or is_short or array.strides[order[-1]] in (0, 1):
        return array
    return transposed(
        block.copy(transposed(array, order)), [order.index(k) for k in range(len(order))]
    )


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
    for equation in body.equations if loop else ():
        if equation.primitive is primitives.transpose and equation.results[0] in body.outputs:
            # Computed in the slot's layout, and not viewed so and then moved element by element.
            inner.destinations[equation.results[0]] = inner.allocate(equation.results[0].type)
    unit, arrays = block.frame.unit, []
    outer, unit.outline = unit.outline, []
    for slot, result in zip(slots, inner.emit(), strict=True):
        if isinstance(slot, Variable):
            slot.set(inner.register(result))
        else:
            assert isinstance(result, Strided)
            arrays.append((slot, result))
    _move(inner, arrays)
    unit.outline = [*outer, Part("each turn" if loop else "one branch", [], inside=unit.outline)]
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
        if block.frame.sharing is not None:
            block.frame.sharing.replaced.add(slot.memory)
        block.copy(new, slot)


def _on_heap(*memories: Memory) -> bool:
    return all(isinstance(memory, HeapMemory) for memory in memories)


@emits(primitives.for_loop)
def _for_loop(block: Block, equation: Equation) -> list[Location]:
    slots = _carried_slots(block, equation, first=1)
    count, fixed = block.locate(equation.operands[0]), _fixed_operands(block, equation)
    assert isinstance(count, Scalar)
    if isinstance(given := equation.operands[0], Literal):
        count = replace(count, range=Range(int(given.value), int(given.value)))
    most, stop = max(count.range.high, 1), block.register(count)

    def run(block: Block, slots: Sequence[Slot], start: Register | int, stop: Register) -> None:
        with block.frame.function.count(start, stop) as turn:
            arguments = [Scalar(turn, INT64, Range(0, most - 1)), *_contents(slots, equation)]
            work = _run(block, equation.params["body"], arguments + fixed, slots, loop=True)
            if work * most > LONG_WORK:
                block.frame.spend(work)
            else:
                block.work += work * most

    if (turns := turns_per_chunk(block.frame, equation, count, block.repeated)) is None:
        run(block, slots, 0, stop)
        return _contents(slots, equation)
    frame = TurnsFrame(block.frame, stop)
    pinned = [frame.pin(slot) for slot in slots if isinstance(slot, Strided)]
    run(Block(frame, Program((), (), ()), []), pinned, frame.start, frame.stop)
    if frame.share_out(turns):
        block.frame.unit.outline[-1].traits.append("threaded")
    block.work += LONG_WORK // 100
    return _contents(slots, equation)


@emits(primitives.while_loop)
def _while_loop(block: Block, equation: Equation) -> list[Location]:
    function, slots = block.frame.function, _carried_slots(block, equation, first=0)
    fixed = _fixed_operands(block, equation)
    flag = slots[0]
    assert isinstance(flag, Variable)
    each_turn = function.variable(I64)
    with function.repeat_while(flag.get):
        block.frame.spend(each_turn.get())  # First, so that the test can jump straight back.
        arguments = _contents(slots, equation) + fixed
        work = _run(block, equation.params["body"], arguments, slots, loop=True)
    with function.at_entry():
        each_turn.set(work)
    return _contents(slots, equation)


@emits(primitives.cond)
def _cond(block: Block, equation: Equation) -> list[Location]:
    function = block.frame.function
    claimed: dict[int, Strided] = {}
    slots: list[Slot] = []
    for place, result in enumerate(equation.results):
        spare = (
            k for k in updated_operands(equation, place) if block.is_spare(equation.operands[k])
        )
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
