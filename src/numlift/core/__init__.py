"""The public view of the IR, with which libraries add primitives and transforms."""

from numlift.core.equations import bind, concrete
from numlift.core.primitive import Primitive
from numlift.core.programs import Builder, as_function, evaluate, infer, interpret
from numlift.core.types import ElementType, is_traced, type_of
from numlift.ir import ArrayType, Equation, Literal, Program, Var, check
from numlift.ir.sizes import dim

__all__ = [
    "ArrayType",
    "Builder",
    "ElementType",
    "Equation",
    "Literal",
    "Primitive",
    "Program",
    "Var",
    "as_function",
    "bind",
    "check",
    "concrete",
    "dim",
    "evaluate",
    "infer",
    "interpret",
    "is_traced",
    "type_of",
]
