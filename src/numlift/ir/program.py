"""Types, values, equations and programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numlift.ir.sizes import Shape, Size, Symbol, product, substitute, symbols_in
from numlift.ir.source import SourceLine

# An opaque element is a record whose one field has this prefix, and then the type's name.
OPAQUE = "opaque "


def is_opaque(dtype: np.dtype[Any]) -> bool:
    return dtype.names is not None and len(dtype.names) == 1 and dtype.names[0].startswith(OPAQUE)


def dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.names[0].removeprefix(OPAQUE) if dtype.names and is_opaque(dtype) else dtype.name


@dataclass(frozen=True, init=False)
class ArrayType:
    """The shape and dtype of an array. Equal types describe the same arrays."""

    shape: Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: Sequence[Size], dtype: Any) -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return product(self.shape)

    @functools.cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        return symbols_in(self.shape)

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> ArrayType:
        return ArrayType(substitute(self.shape, sizes), self.dtype) if self.free_symbols else self

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


class Var:
    """A value that one input or one equation defines. ``scope`` names the builder that made it."""

    __slots__ = ("scope", "source", "type")

    def __init__(self, type: ArrayType, scope: int = -1, source: SourceLine | None = None) -> None:
        self.type = type
        self.scope = scope
        self.source = source

    def __repr__(self) -> str:
        return f"Var({self.type})"


class Literal:
    """A constant, which nobody may write to. A 0-d ``value`` fills the whole shape."""

    __slots__ = ("type", "value")

    def __init__(self, value: Any, shape: Shape | None = None) -> None:
        self.value: NDArray[Any] = np.asarray(value)
        self.type = ArrayType(self.value.shape if shape is None else shape, self.value.dtype)

    @property
    def is_uniform(self) -> bool:
        """Whether one value fills the whole shape."""
        return self.value.ndim == 0

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> Literal:
        if not self.type.free_symbols:
            return self
        return Literal(self.value, substitute(self.type.shape, sizes))

    def __repr__(self) -> str:
        return f"Literal({self.value!r}, {self.type})"


Atom: TypeAlias = Var | Literal


class Primitive:
    """An operation, with the two rules that give it meaning.

    ``infer(*operand_types, **parameters)`` returns the result types, and raises
    ``InvalidProgramError`` if the operands do not fit. ``evaluate(*arrays, **parameters)`` is the
    NumPy reference; it sees sizes as integers and nested programs as functions from a list of
    arrays to a list of arrays, and never writes to an operand. Both return a sequence if
    ``multiple_results``, and one item otherwise.

    An equation whose primitive ``has_effect`` is never dropped, and keeps its order among the
    others that have one.
    """

    # Spells an equation's right-hand side, from the texts of its operands and parameters.
    format_rule: Callable[..., str] | None = None

    def __init__(
        self,
        name: str,
        infer: Callable[..., Any],
        evaluate: Callable[..., Any],
        *,
        multiple_results: bool = False,
        has_effect: bool = False,
    ) -> None:
        self.name = name
        self.infer = infer
        self.evaluate = evaluate
        self.multiple_results = multiple_results
        self.has_effect = has_effect

    def result_types(self, operands: Sequence[Atom], params: Mapping[str, Any]) -> list[ArrayType]:
        types = self.infer(*(operand.type for operand in operands), **params)
        return list(types) if self.multiple_results else [types]

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Equation:
    """``results = primitive(*operands, **params)``.

    A ``relaxed`` equation came from differentiation or from ``fast_math``, so an engine may fuse
    and reorder its arithmetic. A parameter named ``defines`` is a symbol that takes the value of
    the first operand, for the rest of the program.
    """

    primitive: Primitive
    operands: tuple[Atom, ...]
    results: tuple[Var, ...]
    params: Mapping[str, Any] = field(default_factory=dict)
    source: SourceLine | None = None
    relaxed: bool = False

    @property
    def defines(self) -> Symbol | None:
        return self.params.get("defines")

    @functools.cached_property
    def programs(self) -> tuple[Program, ...]:
        """The nested programs: each is a parameter, or an item of a tuple that is one."""
        groups = (value if type(value) is tuple else (value,) for value in self.params.values())
        return tuple(item for group in groups for item in group if isinstance(item, Program))

    @functools.cached_property
    def has_effect(self) -> bool:
        """Whether it, or anything nested in it, may raise an error or call Python."""
        return self.primitive.has_effect or any(nested.has_effect for nested in self.programs)

    @functools.cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        types = (atom.type.free_symbols for atom in (*self.operands, *self.results))
        return symbols_in(tuple(self.params.values())).union(*types)


def nested_in(equation: Equation) -> Iterator[Equation]:
    """The equations of its nested programs, at any depth."""
    for program in equation.programs:
        yield from program.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function of arrays. It takes every value as an input, but sees the enclosing symbols.

    In an outermost program, a symbol that is one whole axis of an input is fixed by that input.
    """

    inputs: tuple[Var, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[Atom, ...]

    @property
    def input_types(self) -> list[ArrayType]:
        """The type of each input."""
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        """The type of each output."""
        return [atom.type for atom in self.outputs]

    @functools.cached_property
    def has_effect(self) -> bool:
        """Whether any of its equations has an effect."""
        return any(equation.has_effect for equation in self.equations)

    @functools.cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        used = symbols_in((*self.input_types, *self.output_types, *self.equations))
        return used - {equation.defines for equation in self.equations}

    @property
    def closed_over(self) -> tuple[Any, ...]:
        """The values of its last inputs, if it was traced within a transform and used them."""
        return ()

    @property
    def constants(self) -> list[Literal]:
        """The literals whose elements differ, at any depth."""
        programs = (self, *(nested for equation in self.walk() for nested in equation.programs))
        atoms = dict.fromkeys(atom for program in programs for atom in program._uses())
        return [atom for atom in atoms if isinstance(atom, Literal) and not atom.is_uniform]

    @property
    def unused(self) -> set[Var]:
        """The results of its own equations that nothing reads."""
        return {var for eq in self.equations for var in eq.results}.difference(self._uses())

    def _uses(self) -> Iterator[Atom]:
        yield from (atom for equation in self.equations for atom in equation.operands)
        yield from self.outputs

    def walk(self) -> Iterator[Equation]:
        """Every equation, each before those nested in it."""
        for equation in self.equations:
            yield equation
            yield from nested_in(equation)

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> Program:
        from numlift.ir.replay import resized

        return resized(self, sizes)

    def text(self, sources: bool = False) -> str:
        """The program as it prints. With ``sources``, the user's lines stand beside it."""
        from numlift.ir.printer import format_program

        return format_program(self, sources)

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__
