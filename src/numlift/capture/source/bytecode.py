"""Comparing the code object that Python runs with one that was compiled from a text."""

from __future__ import annotations

import ast
import dis
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

REWRITTEN_MARK = object()  # The last constant of all rewritten code.
# These flags record where a function was defined. The second is CO_METHOD, from Python 3.14.
_PLACE_FLAGS = inspect.CO_NESTED | 0x8000000
# These instructions depend on the layout of a function's blocks, and not on its text.
_LAYOUT = frozenset({"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME"})
_PLAIN_JUMPS = frozenset({"JUMP_FORWARD", "JUMP_BACKWARD_NO_INTERRUPT"})


def nested_code(code: CodeType) -> list[CodeType]:
    """The code of the functions, classes and generator expressions directly inside ``code``."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def all_code(code: CodeType) -> Iterator[CodeType]:
    """``code``, and all that is nested in it."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += reversed(nested_code(code))


def is_same_code(running: CodeType, compiled: CodeType, node: ast.AST) -> bool:
    """Whether the two have equal instructions, constants, names and positions, at every depth.

    ``compiled`` comes from ``node``. If an import hook, as in a test runner, has expanded the
    asserts of ``running``, the lines of those asserts are left out.
    """
    if _key(running) == _key(compiled):
        return True
    names = (name for code in all_code(running) for name in (*code.co_varnames, *code.co_names))
    if not any(name.startswith("@") for name in names):  # No Python text can spell such a name.
        return False
    asserts = [child for child in ast.walk(node) if isinstance(child, ast.Assert)]
    lines = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
    return _outside(lines, running) == _outside(lines, compiled)


def _key(constant: Any) -> Any:
    """A key under which 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals itself."""
    cls = type(constant)
    if cls is CodeType:
        bare = constant.replace(co_consts=(), co_flags=constant.co_flags & ~_PLACE_FLAGS)
        return bare, constant.co_exceptiontable, constant.co_linetable, _key(constant.co_consts)
    if cls in (tuple, frozenset):
        return cls, cls(map(_key, constant))
    return cls, repr(constant) if cls in (float, complex, slice) else constant


def _outside(lines: set[int], code: CodeType) -> list[Any]:
    """The signatures in ``code``, and what each of its instructions outside ``lines`` does."""
    found: list[Any] = []
    for each in all_code(code):
        if each is not code and each.co_firstlineno in lines:
            continue
        count = each.co_argcount + each.co_kwonlyargcount
        signature = each.co_varnames[:count], each.co_posonlyargcount, each.co_kwonlyargcount
        found.append((each.co_firstlineno, *signature, each.co_flags & ~_PLACE_FLAGS))
        for instruction in dis.get_instructions(each):
            place = instruction.positions
            if place is not None and place.lineno is not None and place.lineno not in lines:
                found += _effects(instruction, each, place)
    return found


def _effects(instruction: dis.Instruction, code: CodeType, place: dis.Positions) -> Iterator[Any]:
    """What an instruction does, without the numbers that further variables would change."""
    name, operand = instruction.opname, instruction.argval
    if name in _LAYOUT or name in _PLAIN_JUMPS:
        return
    if instruction.opcode in dis.haslocal:  # Two of these on a line may be one instruction.
        actions = re.findall("LOAD|STORE|DELETE", name)
        variables = operand if type(operand) is tuple else (operand,)
        yield from ((place.lineno, *pair) for pair in zip(actions, variables, strict=False))
    elif instruction.opcode in dis.hasconst:
        operand = code.co_consts[instruction.arg or 0]
        yield place, name, None if isinstance(operand, CodeType) else _key(operand)
    elif instruction.opcode in dis.hasjrel:
        yield place, name.replace("_FORWARD", "").replace("_BACKWARD", "")
    else:
        yield place, name, operand


def is_rewritten(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is REWRITTEN_MARK
