"""The typed, pure SSA program that capture writes, transforms rewrite and engines run.

Nothing here knows any particular operation.
"""

from numlift.ir.builder import Builder, building, current_builder
from numlift.ir.checker import check
from numlift.ir.interpreter import Interpreter, execute
from numlift.ir.liveness import prune
from numlift.ir.program import ArrayType, Atom, Equation, Literal, Primitive, Program, Var
from numlift.ir.replay import replay
from numlift.ir.sizes import Dim, Shape, Size, Symbol
from numlift.ir.source import SourceLine, user_line

__all__ = [
    "ArrayType",
    "Atom",
    "Builder",
    "Dim",
    "Equation",
    "Interpreter",
    "Literal",
    "Primitive",
    "Program",
    "Shape",
    "Size",
    "SourceLine",
    "Symbol",
    "Var",
    "building",
    "check",
    "current_builder",
    "execute",
    "prune",
    "replay",
    "user_line",
]
