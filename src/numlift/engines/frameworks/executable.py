"""A framework engine's ``Executable``: a script of compiled stages for each set of shapes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.capture.fallback import report
from numlift.engines.base import Outline, Part, without_code
from numlift.engines.frameworks.decompositions import decomposed, is_compilable, is_lacking
from numlift.engines.frameworks.entry import SMALL, write_entry
from numlift.engines.frameworks.framework import Array, Framework
from numlift.engines.frameworks.padding import padded
from numlift.engines.frameworks.products import NeedsStrongProducts, with_plain_products
from numlift.engines.frameworks.residence import resident
from numlift.engines.frameworks.stages import Script, Stage, as_numpy, without_checks
from numlift.engines.records import Records, width
from numlift.engines.translation import equations_of
from numlift.ir import ArrayType, Program
from numlift.ir.program import bind_input_sizes
from numlift.ir.types import is_opaque
from numlift.ops.primitives import Ufunc
from numlift.ops.refusals import name_of
from numlift.passes.failures import Failures
from numlift.transforms import simplify

_MOST_SHAPES = 64


def without_records(program: Program) -> Program:
    """``program`` on the integers that store each opaque element, on a last axis."""
    return Records().outermost(program) if Records().applies(program) else program


def traceable(framework: Framework, program: Program) -> Failures | None:
    """``program`` as one piece for ``walk``, unless some of it needs Python.

    The sizes of its inputs must be fixed. Its products stay strong, since it cannot be run again.
    """
    program = decomposed(framework, padded(without_records(program)))
    if all(is_compilable(framework, equation) for equation in program.equations):
        return without_checks(framework, program)
    return None


class FrameworkExecutable:
    def __init__(self, program: Program, framework: Framework) -> None:
        self.program, self.framework = program, framework
        self._input_types, self._output_types = program.input_types, program.output_types
        self._has_records = any(is_opaque(t.dtype) for t in self._input_types + self._output_types)
        self._is_strong = False
        self._entries: dict[Hashable, Callable[..., Any] | None] = {}
        self._script = functools.lru_cache(_MOST_SHAPES)(self._write_script)
        for equation in equations_of(program):
            if is_lacking(framework, equation):
                primitive = equation.primitive
                name = name_of(primitive.function) if isinstance(primitive, Ufunc) else None
                types = ", ".join(str(atom.type) for atom in equation.operands)
                reason = f"the {framework.name} engine has nothing as exact for {types}"
                report(name or f"`{primitive.name}`", equation.source, reason)

    def __call__(self, *leaves: Any) -> list[Any]:
        arrays = list(map(_stored, leaves, self._input_types))
        given = [resident(self.framework, array) for array in arrays]
        # A copy that stays on the device is never handed out.
        originals = dict(zip(map(id, given), arrays, strict=True))
        return self._delivered([originals.get(id(x), x) for x in self.run(given)], arrays)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Each argument and result is the framework's array or NumPy's, and may share memory."""
        shapes = self._shapes(arrays)
        with contextlib.suppress(NeedsStrongProducts):
            return self._script(shapes, self._is_strong).run(arrays, {})
        results = self._script(shapes, True).run(arrays, {})
        # NaN all the same means a bad argument, which is no reason to stay slow.
        found = (as_numpy(self.framework, x) for x in results)
        self._is_strong = not any(x.dtype.kind == "f" and np.isnan(x).any() for x in found)
        return results

    def outline(self, *leaves: Any) -> Outline:
        script = self._script(self._shapes(leaves), self._is_strong)
        return without_code(self.framework.name, list(self._parts(script)))

    def entry_for(self, *leaves: Any) -> Callable[..., tuple[Any, ...] | None] | None:
        key = (
            self._is_strong,
            *((type(x), np.shape(x), getattr(x, "dtype", None)) for x in leaves),
        )
        if key not in self._entries and not self._has_records and len(self._entries) < _MOST_SHAPES:
            script = self._script(self._shapes(leaves), self._is_strong)
            self._entries[key] = write_entry(self.framework, script, leaves)
        return self._entries.get(key)

    def _shapes(self, arrays: Sequence[Array]) -> tuple[tuple[int, ...], ...] | None:
        return tuple(tuple(np.shape(x)) for x in arrays) if self.program.free_symbols else None

    def _write_script(self, shapes: Sequence[Sequence[int]] | None, strong: bool) -> Script:
        program = self.program
        if shapes is not None:
            program = simplify(program.with_sizes(bind_input_sizes(program, shapes)))
        program = without_records(program if strong else with_plain_products(program))
        return Script(self.framework, decomposed(self.framework, padded(program)))

    def _delivered(self, results: Sequence[Array], arrays: Sequence[NDArray[Any]]) -> list[Any]:
        """As arrays that are writable and share nothing, or as scalars."""
        taken, delivered = list(arrays), []
        for result, type in zip(results, self._output_types, strict=True):
            x = as_numpy(self.framework, result)
            is_free = x is not result and x.nbytes > SMALL and x.flags.carray
            if is_free and not any(np.may_share_memory(x, other) for other in taken):
                taken.append(x)
            elif x.ndim:
                x = x.copy()
            if is_opaque(type.dtype):
                x = x.view(type.dtype).reshape(x.shape[:-1])
            delivered.append(x if x.ndim else x[()])
        return delivered

    def _parts(self, script: Script) -> Iterator[Part]:
        for step in script.steps:
            if isinstance(step, Stage):
                part, equations = Part(f"compiled by {self.framework.name}"), [*step.program.walk()]
                part.operations.update(equation.primitive.name for equation in equations)
            else:
                part, equations = Part(f"{step.primitive.name}, in Python"), [step]
                nested = (script.nested[p] for p in step.programs if p in script.nested)
                part.inside = [inner for each in nested for inner in self._parts(each)]
            part.sources = list(dict.fromkeys(eq.source for eq in equations if eq.source))
            yield part


def _stored(leaf: Any, type: ArrayType) -> NDArray[Any]:
    array = np.asarray(leaf, type.dtype)
    if not is_opaque(type.dtype):
        return array
    return np.ravel(array).view(type.dtype[0].base).reshape(*array.shape, width(type.dtype))
