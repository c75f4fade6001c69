"""``Framework`` and ``RuleTable``: what an engine declares about JAX, PyTorch or TensorFlow."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from numlift.ir import Equation, Primitive, Program
from numlift.ops import primitives as p
from numlift.passes.structure import CONTROL

Array: TypeAlias = Any
"""The framework's own array, tensor or tracer."""
Rule = TypeVar("Rule", bound=Callable[..., Any])

# Sets of dtypes, by NumPy's codes.
BOOL, SIGNED, UNSIGNED, HALF, FLOATS, COMPLEX = "?", "bhil", "BHIL", "e", "fd", "FD"
INTEGERS = SIGNED + UNSIGNED
REALS = INTEGERS + FLOATS
NUMBERS = REALS + COMPLEX
EVERY_DTYPE = BOOL + HALF + NUMBERS


def key_of(primitive: Primitive) -> Hashable:
    """Tables know a ufunc's primitive by the ufunc."""
    return primitive.function if isinstance(primitive, p.Ufunc) else primitive


def subject_dtype(equation: Equation) -> np.dtype[Any]:
    """The dtype that it computes with."""
    atoms = (*equation.operands, *equation.results)
    return atoms[equation.primitive is p.select].type.dtype


def is_empty(equation: Equation) -> bool:
    """Whether it takes or gives an array without elements, which few frameworks always allow."""
    atoms = () if equation.primitive in CONTROL else (*equation.operands, *equation.results)
    return any(0 in atom.type.shape for atom in atoms)


class _Entry(NamedTuple):
    rule: Callable[..., Any]
    dtypes: Collection[np.dtype[Any]]
    when: Callable[[Equation], bool] | None


class RuleTable:
    """Rules by primitive or ufunc, each for some dtypes and parameters. The first to fit wins.

    A lowering is ``rule(equation, *arrays, **params)``, and gives what the primitive's NumPy
    reference does. Its sizes are integers, and its nested programs are functions of a list.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, list[_Entry]] = {}

    def rule(
        self,
        *keys: Hashable,
        dtypes: str = EVERY_DTYPE,
        when: Callable[[Equation], bool] | None = None,
    ) -> Callable[[Rule], Rule]:
        """Register a rule. If ``when`` holds for a symbolic size, it must hold for every value."""

        def register(rule: Rule) -> Rule:
            for key in keys:
                entry = _Entry(rule, frozenset(map(np.dtype, dtypes)), when)
                self._entries.setdefault(key, []).append(entry)
            return rule

        return register

    def add(
        self,
        dtypes: str,
        functions: dict[Any, Callable[..., Any]],
        when: Callable[[Equation], bool] | None = None,
    ) -> None:
        """Register rules that take only the operands."""
        for key, function in functions.items():
            self.rule(key, dtypes=dtypes, when=when)(lambda _, *operands, f=function: f(*operands))

    def candidates(self, equation: Equation) -> list[Callable[..., Any]]:
        return [
            rule
            for rule, dtypes, when in self._entries.get(key_of(equation.primitive), ())
            if subject_dtype(equation) in dtypes and (when is None or when(equation))
        ]

    def find(self, equation: Equation) -> Callable[..., Any] | None:
        return None if is_empty(equation) else next(iter(self.candidates(equation)), None)


class Framework(abc.ABC):
    """How one framework lowers primitives, compiles programs and converts arrays."""

    name: str
    table: RuleTable
    """Only what gives NumPy's answer. The rest is decomposed, or else Python runs it."""
    needs_barriers = False
    """Whether it compiles with XLA for the CPU. It must then lower ``optimisation_barrier``."""
    takes_numpy = False
    """Whether its compiled functions take NumPy's arrays as well as its own."""
    packs_results = False
    """Whether each result of a compiled function is costly to fetch, however small."""

    def on(self, device: str) -> Framework:
        """The same framework on a device such as ``"cpu"`` or ``"gpu:1"``. It is made once."""
        raise ValueError(f"the {self.name} engine places its own work, and takes no device")

    @abc.abstractmethod
    def constant(self, value: NDArray[Any], shape: tuple[int, ...]) -> Array:
        """``value`` has this shape, or else fills it."""

    @abc.abstractmethod
    def compile(self, program: Program) -> Callable[..., Sequence[Array]]:
        """The framework's compiled form of ``walk`` over a program whose sizes are all fixed."""

    @abc.abstractmethod
    def from_numpy(self, array: NDArray[Any]) -> Array:
        """An argument for compiled code. It may share the memory, but never writes to it."""

    @abc.abstractmethod
    def to_numpy(self, array: Array) -> NDArray[Any]:
        """It may share the memory. It is writable only if the framework will never reuse that."""
