"""``call_solver``: runs one of SciPy's own solvers in Python, on compiled functions.

The call is a ``routine`` equation, whose function holds the programs of those.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from numlift import capture, ops
from numlift.capture import trees
from numlift.capture.plain import concrete
from numlift.capture.signals import GuardFailed, is_guard, is_interrupt
from numlift.capture.texts import placeholder_for
from numlift.capture.tracer import as_kind
from numlift.errors import NumliftError, UnsupportedError
from numlift.ir import ArrayType, Program, Var, execute
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.emit import elements, literal
from numlift.ops.primitives.routine import routine
from numlift.ops.primitives.shorthand import zeros
from numlift.passes.autodiff.scalars import held
from numlift.passes.structure import has_side_effect
from numlift.transforms.roots import without_derivative
from numlift.transforms.solvers import SolverFunction, leave_to_python

Runner = Callable[..., Sequence[Any]]

_TEXT, _INTEGER = ArrayType((256,), np.uint8), ArrayType((), np.int64)
_SOLVER_ERRORS = (RuntimeError, ValueError, TypeError)
_MOST_ERRORS = 64

# A ``fail_if`` has only integers to make its error from, so the latest ones wait here by number.
_errors: collections.OrderedDict[int, BaseException] = collections.OrderedDict()
_numbers = itertools.count(1)


def call_solver(
    solver: Callable[..., Any], name: str, fields: Mapping[str, Any], /, **arguments: Any
) -> dict[str, Any]:
    """Emit ``solver(**arguments)``, and give the ``fields`` of the mapping that it returns.

    Each field has an example of its value, or ``str`` for text. The arguments may be nested, and
    each ``SolverFunction`` among them is compiled. The results have no derivative, and one that is
    needed is refused under the solver's ``name``.
    """
    leaves, structure = trees.flatten(concrete(arguments), _is_traced)
    operands: list[Value] = []
    parts = []
    for leaf in leaves:
        program, values = _closed(leaf) if isinstance(leaf, SolverFunction) else (None, [leaf])
        parts.append(
            _Argument(
                program, len(values), capture.Input.of(values[0]).kind if not program else None
            )
        )
        operands += map(capture.to_value, values)
    examples = {key: None if x is str else capture.Input.of(x) for key, x in fields.items()}
    types = tuple(_TEXT if x is None else x.type for x in examples.values())
    checks = [
        eq
        for part in parts
        if part.program
        for eq in part.program.walk()
        if eq.primitive is p.fail_if
    ]
    raised: Any = (type(eq.params["error"](*[0] * (len(eq.operands) - 1))) for eq in checks)
    kinds = [x for x in (*raised, *_SOLVER_ERRORS) if not issubclass(x, GuardFailed | NumliftError)]
    kinds = sorted(dict.fromkeys(kinds), key=lambda kind: -len(kind.__mro__))
    call = SolverCall(
        solver,
        name,
        structure,
        tuple(parts),
        tuple(fields),
        tuple(kinds),
        any(map(is_guard, checks)),
    )
    place, number, *outputs = _emit(call, operands, (_INTEGER, _INTEGER, *types))
    for position, kind in enumerate(kinds):
        ops.fail_where(place == position, functools.partial(_error, kind), number)
    results = {}
    for (key, example), output in zip(examples.items(), outputs, strict=True):
        if example is None:
            results[key] = placeholder_for(capture.from_value(output), _decoded)
        else:
            value = capture.from_value(output, example.kind)
            results[key] = without_derivative(value, f"`{key}` of {name}", *operands)
    return results


def _emit(call: SolverCall, operands: list[Value], types: tuple[ArrayType, ...]) -> list[Value]:
    """The equation's results. A problem that is the same at every call is solved now."""
    options = (("results", tuple((x.shape, x.dtype) for x in types[2:])),)
    params = {"function": call, "options": options, "types": types}
    known = list(map(elements, operands))
    if any(x is None for x in known) or any(x.free_symbols for x in types):
        return routine.bind(*map(held, operands), **params)
    return list(map(literal, routine.evaluate(*known, **params)))


def _is_traced(leaf: Any) -> bool:
    return capture.is_tracer(leaf) or isinstance(leaf, np.ndarray | SolverFunction)


def _closed(function: SolverFunction) -> tuple[Program, list[Any]]:
    """Its program and the last operands of that, with an empty array for each run-time size."""
    program = function.plain
    if any(map(has_side_effect, program.equations)):
        raise leave_to_python(
            "the function of this solver prints, draws or calls something that is not compiled",
            "Keep it to arithmetic on its arguments",
        )
    symbols = sorted(program.free_symbols, key=operator.attrgetter("serial"))
    sizes = [zeros(ArrayType((symbol.size, 0), bool)) for symbol in symbols]
    inputs = (*program.inputs, *(Var(size.type) for size in sizes))
    return replace(program, inputs=inputs), [*function.parameters, *sizes]


class _Argument(NamedTuple):
    """One leaf of a solver's arguments: an array of a ``kind``, or a program and its operands."""

    program: Program | None
    operands: int
    kind: capture.Kind | None


def _interpret(program: Program, *arrays: Any) -> list[Any]:
    return [np.array(x)[()] for x in execute(program, arrays)]


@dataclass(frozen=True, eq=False)
class SolverCall:
    """The equation's function. It gives an error's place in ``kinds``, its number, and fields."""

    solver: Callable[..., Any]
    name: str
    structure: trees.Structure
    parts: tuple[_Argument, ...]
    fields: tuple[str, ...]
    kinds: tuple[type[BaseException], ...]
    is_guard: bool
    compile: Callable[[Program], Runner] | None = None
    iterates = True  # Like a loop, it is too slow for capture to interpret for the sake of a guard.

    @property
    def __name__(self) -> str:
        return self.name.strip("`")

    def compiled_by(self, compile: Callable[[Program], Runner]) -> SolverCall:
        """The same call, whose programs an engine runs."""
        return replace(self, compile=compile)

    @functools.cached_property
    def _runners(self) -> list[Any]:
        compile = self.compile or functools.partial(functools.partial, _interpret)
        return [part.program and compile(part.program) for part in self.parts]

    def __call__(self, *arrays: Any, results: Any) -> list[Any]:
        rest, leaves = iter(arrays), []
        for part, runner in zip(self.parts, self._runners, strict=True):
            own = list(itertools.islice(rest, part.operands))
            if part.kind is None:
                leaves.append(functools.partial(_run, runner, own))
            else:
                leaves.append(as_kind(np.array(own[0]), part.kind))
        try:
            found = self.solver(**self.structure.unflatten(leaves))
        except self.kinds as error:
            if is_interrupt(error) or isinstance(error, GuardFailed | NumliftError):
                raise
            _errors[number := next(_numbers)] = error
            if len(_errors) > _MOST_ERRORS:
                _errors.popitem(last=False)
            place = [isinstance(error, kind) for kind in self.kinds].index(True)
            return [place, number, *itertools.starmap(np.zeros, results)]
        pairs = zip(self.fields, results, strict=True)
        return [-1, 0, *(self._field(key, found.get(key), *result) for key, result in pairs)]

    def _field(self, key: str, value: Any, shape: Any, dtype: Any) -> Any:
        if isinstance(value, str):
            return np.frombuffer(value.encode()[: shape[0]].ljust(shape[0], b"\0"), dtype)
        if value is None and dtype.kind not in "fc":
            raise UnsupportedError(f"{self.name} has given no `{key}`, which the program needs")
        return np.full(shape, np.nan) if value is None else value


def _run(runner: Runner, parameters: Sequence[Any], *arguments: Any) -> Any:
    return runner(*arguments, *parameters)[0]


def _error(kind: type[BaseException], number: int) -> BaseException:
    return _errors.pop(number, None) or kind("the solver has failed")


def _decoded(codes: Any) -> Any:
    """The text of some bytes, or an array of texts for a batch."""
    if codes.ndim > 1:
        return np.array([_decoded(row) for row in codes])
    return codes.tobytes().rstrip(b"\0").decode(errors="ignore")
