"""Bit generators: functions from a key and a counter to 128 bits."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numlift import capture
from numlift.capture.assumptions import Assumptions
from numlift.capture.callees.cloning import clone
from numlift.capture.state.recording import recording, suspended
from numlift.core import ElementType
from numlift.engines.platforms import native_obstacle
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Equation, Program
from numlift.ir.builder import detached
from numlift.ops import Value, cast, filled
from numlift.ops import primitives as p
from numlift.ops.broadcasting import broadcast_together
from numlift.ops.primitives.shorthand import Values
from numlift.ops.refusals import misuse
from numlift.passes.structure import emit_each, read
from numlift.transforms import simplify

LOW_HALF = 0xFFFFFFFF

_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_PHILOX_ROUNDS = 10


class Domain(enum.IntEnum):
    """The counter's last word, which keeps the uses of one key apart."""

    DRAW, SPLIT, FOLD, NEXT, KERNEL, ARRANGE = range(6)

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class BitGenerator:
    name: str
    program: Program | None = None  # From six uint32 scalars to four. None stands for Philox.

    @property
    def keys(self) -> ElementType:
        return ElementType("key" if self.program is None else f"key<{self.name}>", np.uint64)

    def __repr__(self) -> str:
        return self.name


PHILOX = BitGenerator("philox")

_by_name = {PHILOX.name: PHILOX}
by_key_dtype = {PHILOX.keys.dtype: PHILOX}


def generator_named(name: str) -> BitGenerator:
    if not isinstance(name, str) or name not in _by_name:
        remedy = f"Choose from {', '.join(_by_name)}, or add it with nl.random.register_generator"
        raise misuse(ValueError, f"there is no bit generator {name!r}", remedy)
    return _by_name[name]


class BitSource(NamedTuple):
    """The random bits of each element."""

    generator: BitGenerator
    key: Value
    position: Value
    domain: Domain = Domain.DRAW

    def block(self, number: Any = 0) -> tuple[Any, Any]:
        """One of the element's blocks, as two uint64."""
        position = cast(self.position, np.uint64)
        key = [self.key >> 32, self.key]
        counter = [position, position >> 32, *map(_word, (number, int(self.domain)))]
        program = self.generator.program
        words = _philox(key, counter) if program is None else _run(program, [*key, *counter])
        return words[0] << 32 | words[1] & LOW_HALF, words[2] << 32 | words[3] & LOW_HALF


def _word(number: Any) -> Value:
    return number if isinstance(number, Value) else filled((), number, np.uint64)


def _philox(key: Values, counter: Values) -> Values:
    """Philox4x32-10. Each word is the low half of a uint64, whose high half may be anything."""
    for _ in range(_PHILOX_ROUNDS):
        factors = zip(counter[::2], _PHILOX_MULTIPLIERS, strict=True)
        first, second = ((word & LOW_HALF) * multiplier for word, multiplier in factors)
        masks = counter[1] ^ key[0], counter[3] ^ key[1]
        counter = [second >> 32 ^ masks[0], second, first >> 32 ^ masks[1], first]
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return counter


def _run(program: Program, words: Values) -> Values:
    def on_arrays(equation: Equation, operands: Values) -> Values:
        primitive: Any = equation.primitive
        return [primitive(*broadcast_together(*operands), **equation.params)]

    values = emit_each(program, [cast(word, np.uint32) for word in words], on_arrays)
    return [cast(word, np.uint64) for word in read(values, program.outputs)]


def register_generator(name: str, block: Callable[[Any, Any], Sequence[Any]]) -> None:
    """Add a counter-based bit generator, which ``key(seed, generator=name)`` then selects.

    ``block(key, counter)`` takes tuples of two and of four ``uint32`` scalars, and returns four.
    It is captured once, now, with its loops unrolled, and may use any arithmetic on scalars.
    """
    if not isinstance(name, str) or not name or not callable(block):
        raise TypeError("register_generator takes a name and a function")
    if name in _by_name:
        remedy = "Choose another name: the numbers of a key never change"
        raise misuse(ValueError, f"the bit generator {name!r} exists already", remedy)
    word = ArrayType((), np.uint32)
    with detached(), suspended(), recording(Assumptions(may_trace=False), {}, clone):
        traced = capture.trace(
            lambda *words: list(clone(block)(words[:2], words[2:])),
            [capture.Input(word, capture.Kind.SCALAR)] * 6,
            guards=False,
        )
        program = simplify(traced.program)
    if program.output_types != [word] * 4:
        problem = f"the bit generator {name!r} gives {', '.join(map(str, program.output_types))}"
        raise misuse(TypeError, problem, "Return four uint32 scalars")
    if other := next((eq for eq in program.equations if not _is_arithmetic(eq)), None):
        raise UnsupportedError(
            f"the bit generator {name!r} needs `{other.primitive.name}`, which is not arithmetic "
            f"on scalars.\n  {other.source}\n  Use operators, ufuncs, astype and np.where only."
        )
    generator = _by_name[name] = BitGenerator(name, program)
    by_key_dtype[generator.keys.dtype] = generator


def _is_arithmetic(equation: Equation) -> bool:
    primitive, atoms = equation.primitive, (*equation.operands, *equation.results)
    if any(atom.type.ndim or atom.type.dtype.kind not in "biu" for atom in atoms):
        return False
    if isinstance(primitive, p.Ufunc):
        dtypes = [atom.type.dtype for atom in equation.operands]
        return bool(native_obstacle()) or _runs_in_registers(primitive.function, dtypes)
    return primitive in (p.select, p.convert)


def _runs_in_registers(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> bool:
    from numlift.engines.native.emit import maths

    return maths.supports(p.ufunc_name(ufunc), dtypes)
