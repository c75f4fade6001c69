"""``Builder``: collects the equations that operations on values emit, and makes a program."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numlift.ir.context import trace_context
from numlift.ir.primitive import Primitive
from numlift.ir.program import Equation, Program
from numlift.ir.source import SmoothLine, SourceLine, user_line
from numlift.ir.types import ArrayType, Atom, Var, escaped

_scopes = itertools.count()


class Builder:
    """Inside ``with Builder() as builder``, this thread's operations add equations to it.

    A variable of an enclosing builder becomes a hidden input when it is first used. ``finish``
    puts those inputs last, in the order of ``captured``, so the caller passes ``*captured``.
    """

    def __init__(self) -> None:
        self.parent: Builder | None = trace_context.builder
        self.scope = next(_scopes)
        if trace_context.opened_scopes is not None:
            trace_context.opened_scopes.add(self.scope)
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.captured: dict[Var, Var] = {}  # From the enclosing variable to our input.
        self.source: SourceLine | None = self.parent.source if self.parent else None
        self.relaxed: bool = self.parent.relaxed if self.parent else False

    def __enter__(self) -> Builder:
        trace_context.builder = self
        return self

    def __exit__(self, *exception: object) -> None:
        trace_context.builder = self.parent

    def add_input(self, type: ArrayType) -> Var:
        self.inputs.append(Var(type, self.scope, self.source or user_line()))
        return self.inputs[-1]

    def local(self, atom: Atom) -> Atom:
        """The atom that stands for ``atom`` in this program."""
        if not isinstance(atom, Var) or atom.scope == self.scope:
            return atom
        if self.parent is None:
            raise escaped([atom])
        outer = self.parent.local(atom)
        assert isinstance(outer, Var)
        if outer not in self.captured:
            self.captured[outer] = Var(outer.type, self.scope)
        return self.captured[outer]

    def emit(
        self, primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any]
    ) -> tuple[Var, ...]:
        atoms = tuple(map(self.local, operands))
        source, types = self.source or user_line(), primitive.result_types(atoms, params)
        results = tuple(Var(type, self.scope, source) for type in types)
        self.equations.append(Equation(primitive, atoms, results, params, source, self.relaxed))
        return results

    @contextlib.contextmanager
    def like(self, equation: Equation, relaxed: bool = False) -> Iterator[None]:
        """Give new equations the line of the one that they replace, and its freedom."""
        saved = self.source, self.relaxed
        self.source = equation.source or self.source
        self.relaxed = self.relaxed or equation.relaxed or relaxed
        try:
            yield
        finally:
            self.source, self.relaxed = saved

    @contextlib.contextmanager
    def smoothly(self) -> Iterator[None]:
        """Mark new equations as having no singular point that a derivative need look for."""
        saved, line = self.source, self.source or user_line()
        self.source = line and SmoothLine(*line)
        try:
            yield
        finally:
            self.source = saved

    def finish(self, outputs: Sequence[Atom]) -> Program:
        atoms = tuple(map(self.local, outputs))
        return Program((*self.inputs, *self.captured.values()), tuple(self.equations), atoms)


def building() -> Builder | None:
    """This thread's innermost builder, if a program is being written."""
    builder: Builder | None = trace_context.builder
    return builder


def open_builders() -> Iterator[Builder]:
    """This thread's innermost builder, and then each one that encloses it."""
    builder = trace_context.builder
    while builder is not None:
        yield builder
        builder = builder.parent


def current_builder(*used: Atom) -> Builder:
    """The innermost builder. If there is none, it raises that the ``used`` atoms have escaped."""
    builder: Builder | None = trace_context.builder
    if builder is None:
        raise escaped(used)
    return builder


def detached() -> contextlib.AbstractContextManager[None]:
    """Set the open builders aside, so that a new one stands alone."""
    return trace_context.using(builder=None)


@contextlib.contextmanager
def noting_scopes() -> Iterator[set[int]]:
    """Collect the scopes of the builders that this thread opens meanwhile."""
    opened: set[int] = set()
    saved, trace_context.opened_scopes = trace_context.opened_scopes, opened
    try:
        yield opened
    finally:
        trace_context.opened_scopes = saved
        if saved is not None:
            saved |= opened
