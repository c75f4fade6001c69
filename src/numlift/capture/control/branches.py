"""Branching on a traced value: by a guard where that is cheap, and else by ``cond``."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

from numlift.capture.buffers import Contents, Rivalry
from numlift.capture.control.forms import Form, unify
from numlift.capture.control.places import Place, Snapshot
from numlift.capture.control.trials import REFUSALS, Trial, may_overlap, memories
from numlift.capture.guards import can_specialise, prefers_guard, raise_if, specialise
from numlift.capture.scope import current_scope
from numlift.capture.signals import EarlierFailure, refusal
from numlift.ir import Program, Symbol, Var, replay
from numlift.ops.primitives import cond
from numlift.ops.ufuncs import select
from numlift.ops.value import Value

Results: TypeAlias = tuple[Any, ...]

# A branch with no more scalar operations than this runs anyway, and a select picks the results.
_CHEAP = 12
_EITHER = Rivalry("which array a variable holds depends on a traced condition")


def fork(
    test: bool | Value,
    if_true: Callable[[], Results],
    if_false: Callable[[], Results],
    functions: Iterable[Any],
    dead: Collection[str] = (),
) -> Results:
    """The results of one branch. ``functions`` are the user's code that the branches run."""
    if isinstance(test, Value):
        scope = current_scope()
        in_loop = scope.session.repeats > 1 and not scope.eager
        is_constant = scope.session.examples.is_constant(test.atom)
        if not prefers_guard(test) or (in_loop and not is_constant):
            try:
                snapshot = Snapshot("a branch", functions, dead)
                outcome = _Conditional(test, (if_true, if_false), snapshot)
                merged = outcome.merge()
            except EarlierFailure:
                raise
            except REFUSALS:
                if not can_specialise(test):
                    raise
            else:
                return outcome.finish() if merged is None else merged
        test = specialise(test, "this test")
    return if_true() if test else if_false()


class _Conditional:
    def __init__(
        self, test: Value, branches: Sequence[Callable[[], Results]], snapshot: Snapshot
    ) -> None:
        self.test, self.branches, self.snapshot = test, branches, snapshot
        self.horizon = Symbol("horizon")
        self.trials = [Trial(snapshot), Trial(snapshot)]
        self.errors: dict[bool, Exception] = {}
        self.changes: list[dict[Any, Any]] = []
        for taken, trial, branch in zip((True, False), self.trials, branches, strict=True):
            with trial.running():
                trial.scope.facts[test.atom] = taken
                try:
                    self.changes.append({**dict(enumerate(branch())), **snapshot.changes()})
                except REFUSALS:
                    raise
                except Exception as error:
                    self.errors[taken] = error

    def finish(self) -> Results:
        """A branch that raises is a check, after which the other is straight-line code."""
        taken, error = next(iter(self.errors.items()))
        raise_if(self.test if taken else ~self.test, error.with_traceback, None)
        return self.branches[taken]()

    def merge(self) -> Results | None:
        """Emit the conditional, unless a branch raises."""
        if self.errors:
            return None
        keys = list({**self.changes[0], **self.changes[1]})
        sides = [
            {key: side.get(key, getattr(key, "initial", None)) for key in keys}
            for side in self.changes
        ]
        forms = {key: form for key in keys if (form := self._form(key, [s[key] for s in sides]))}
        written = [*self.trials[0].written.items(), *self.trials[1].written.items()]
        lost = {buffer: contents for buffer, contents in written if contents.lost}
        buffers = list({buffer: None for buffer, _ in written if buffer not in lost})
        outputs = []
        for trial, side in zip(self.trials, sides, strict=True):
            with trial.running():
                values = [x for key, form in forms.items() for x in form.values(side[key])]
                outputs.append(values + [buffer.read() for buffer in buffers])
        results = iter(self._emit(outputs))
        merged = {key: forms[key].build(results) if key in forms else sides[0][key] for key in keys}
        for buffer in buffers:
            buffer.replace(Contents(None, next(results)))
        for buffer, contents in lost.items():
            buffer.replace(contents)
        self._note_sharing(forms, sides, merged)
        self.snapshot.forget_dead()
        for key, content in merged.items():
            if isinstance(key, Place):
                key.set(content)
        return tuple(content for key, content in merged.items() if not isinstance(key, Place))

    def _form(self, key: Place | int, contents: list[Any]) -> Form | None:
        if contents[0] is contents[1]:
            return None
        name = f"`{key.name}`" if isinstance(key, Place) else "the result"
        for content in contents:
            is_own = isinstance(key, Place) and content is key.initial
            if isinstance(content, list | dict) and content in self.snapshot and not is_own:
                raise refusal(
                    f"which existing container {name} is depends on a traced condition",
                    "Choose between copies, or between their items",
                )
        return unify(name, contents, "a branch", self.horizon)

    def _emit(self, outputs: list[list[Value]]) -> list[Value]:
        bodies = [trial.program(side) for trial, side in zip(self.trials, outputs, strict=True)]
        if all(_is_cheap(program) for program, _ in bodies):
            a, b = (map(Value, replay(program, captured)) for program, captured in bodies)
            return [select(self.test, *pair) for pair in zip(a, b, strict=True)]
        operands = list(dict.fromkeys(var for _, captured in bodies for var in captured))
        if_true, if_false = (_taking(operands, *body) for body in bodies)
        return cond.bind(self.test, *map(Value, operands), if_true=if_true, if_false=if_false)

    def _note_sharing(
        self, forms: dict[Any, Form], sides: list[dict[Any, Any]], merged: dict[Any, Any]
    ) -> None:
        new = [leaf for key, form in forms.items() for leaf in form.varying(merged[key])]
        for trial, side in zip(self.trials, sides, strict=True):
            old = [leaf for key, form in forms.items() for leaf in form.varying(side[key])]
            arrays = [pair for pair in zip(new, old, strict=True) if hasattr(pair[0], "buffer")]
            for result, source in arrays:
                for buffer in filter(trial.is_older, memories(source)):
                    result.buffer.rival(buffer, _EITHER)
            for (a, first), (b, second) in itertools.combinations(arrays, 2):
                if may_overlap(first, second):
                    a.buffer.rival(b.buffer, _EITHER)


def _is_cheap(program: Program) -> bool:
    results = [var for equation in program.equations for var in equation.results]
    return (
        len(program.equations) <= _CHEAP
        and not any(each.has_effect or each.programs or each.defines for each in program.equations)
        and all(atom.type.size == 1 for atom in (*results, *program.outputs))
    )


def _taking(operands: Sequence[Var], program: Program, captured: Sequence[Var]) -> Program:
    """``program`` with an input for each of ``operands``."""
    inputs = dict(zip(captured, program.inputs, strict=True))
    padded = tuple(inputs.get(operand) or Var(operand.type) for operand in operands)
    return Program(padded, program.equations, program.outputs)
