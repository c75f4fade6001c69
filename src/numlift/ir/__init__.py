"""The IR: the typed, pure SSA program that capture writes, passes rewrite and engines run.

Read ``types``, ``primitive`` and ``program`` first. A ``Builder`` writes a program, a ``Rewriter``
copies one with changes, and the ``Interpreter`` runs one. The primitives themselves are in ``ops``.
"""

from numlift.ir.builder import Builder, building, current_builder
from numlift.ir.checker import check
from numlift.ir.interpreter import Interpreter, execute
from numlift.ir.liveness import prune
from numlift.ir.primitive import Effect, Primitive, as_primitive
from numlift.ir.program import Equation, Program
from numlift.ir.rewriter import Rewriter
from numlift.ir.sizes import Dim, Shape, Size, Symbol
from numlift.ir.source import SourceLine, user_line
from numlift.ir.types import ArrayType, Atom, Literal, Var

__all__ = [
    "ArrayType",
    "Atom",
    "Builder",
    "Dim",
    "Effect",
    "Equation",
    "Interpreter",
    "Literal",
    "Primitive",
    "Program",
    "Rewriter",
    "Shape",
    "Size",
    "SourceLine",
    "Symbol",
    "Var",
    "as_primitive",
    "building",
    "check",
    "current_builder",
    "execute",
    "prune",
    "user_line",
]
