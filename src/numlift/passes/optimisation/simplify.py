"""The simplifier: one pass of constant folding, local rewrites, CSE and loop-invariant hoisting.

It also inlines branches whose condition is known, and replaces induction variables by formulas.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import (
    Atom,
    Builder,
    Dim,
    Equation,
    Literal,
    Primitive,
    Program,
    Rewriter,
    Size,
    Symbol,
    Var,
)
from numlift.ir.checker import after_pass
from numlift.ir.program import resized_params
from numlift.ir.sizes import proves_at_least, substitute, symbols_in
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, branch, index, stage
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.rewrites import REWRITES, Origin, before_broadcasting
from numlift.passes.overrides import override
from numlift.passes.structure import (
    LOOPS,
    branches,
    is_elementwise,
    loop_parts,
    may_not_fit,
    never_raises,
)

_ready: weakref.WeakSet[Program] = weakref.WeakSet()

_LARGEST_FOLDED = 256
# These cost nothing where an engine can see them, so a nested program makes its own.
_FREE = (p.broadcast, p.iota, p.size_value)


def simplify(program: Program, expand: bool = False, final: bool = False) -> Program:
    """An equivalent program that does less. It shares no variable or defined size with another.

    With ``expand``, operations that have no derivative of their own give way to their expansions.
    A ``final`` program will not be differentiated, and forgets its custom rules.
    """
    if expand and program in _ready:
        return program
    builder = _Simplifier(_Purpose(expand, final))
    with builder:
        inputs = [Value(builder.add_input(type)) for type in program.input_types]
        outputs = builder.inline(eliminate_dead_code(after_pass(program)), inputs)
        simplified = builder.finish([output.atom for output in outputs])
    return eliminate_dead_code(after_pass(simplified))


def mark_ready(program: Program) -> None:
    """Spare a program that has just been expanded another pass before it is differentiated."""
    # One with loops or sizes needs the pass anyway, to get variables and symbols of its own.
    if not any(equation.programs or equation.defines for equation in program.equations):
        _ready.add(program)


class _Purpose(NamedTuple):
    expand: bool
    final: bool


class _Simplifier(Builder, Rewriter):
    """Builds one simplified program. A nested program has its own, with this as its ``outer``.

    A value keeps the variable of the program that computes it until an equation is placed. So in
    a loop's body, an equation with no operand of the body's own is invariant.
    """

    def __init__(self, purpose: _Purpose, outer: _Simplifier | None = None, hoists: bool = False):
        super().__init__()
        self._purpose, self._outer, self._hoists = purpose, outer, hoists
        self.sizes: dict[Symbol, Size] = outer.sizes if outer else {}
        self._origins: dict[Atom, Origin] = outer._origins if outer else {}
        self._literals: dict[Hashable, Literal] = outer._literals if outer else {}
        self._placed: dict[Hashable, tuple[Var, ...]] = {}
        self._remade: dict[Atom, Atom] = {}
        # Slices that were hoisted from here. An engine gains by seeing that they share a source.
        self._slices: set[Atom] = set()
        self._symbols: dict[Hashable, Symbol] = {}

    @property
    def expands(self) -> bool:
        return self._purpose.expand

    def origin(self, value: Value, primitive: Primitive) -> Origin | None:
        made = self._origins.get(value.atom)
        return made if made is not None and made.primitive is primitive else None

    def inline(self, program: Program, arguments: Iterable[Value]) -> Values:
        return self._all_interned(super().inline(program, arguments))

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive = equation.primitive
        if primitive in LOOPS:
            return self._copy_loop(equation, self._all_interned(operands))
        if primitive is p.cond:
            return self._copy_cond(equation, operands)
        if primitive is override and self._purpose.final:
            return operands[: len(equation.results)]
        if equation.defines is not None:
            self.sizes[equation.defines] = self._define(equation.defines, operands[0])
            return []
        params = resized_params(equation, self.sizes)
        expansion = primitive.expansion_rule if self._purpose.expand else None
        if expansion is not None and (expanded := expansion(*operands, **params)) is not None:
            return list(expanded) if primitive.multiple_results else [expanded]
        return list(map(Value, self.emit(primitive, [x.atom for x in operands], params)))

    def _define(self, symbol: Symbol, value: Value) -> Size:
        lower, upper = substitute((symbol.lower, symbol.upper), self.sizes)
        if (known := uniform(value)) is not None:
            # Outside its bounds, a check has already failed, but the types must still make sense.
            gaps = [(int(known), lower), (upper, int(known))]
            if all(a is None or b is None or proves_at_least(a, b) for a, b in gaps):
                return int(known)
        key = (self._interned(value.atom), lower, upper)
        if key not in self._symbols:
            self._symbols[key] = Symbol(symbol.name, lower, upper, symbol.likely)
            super().emit(p.define_size, [value.atom], {"defines": self._symbols[key]})
        return self._symbols[key].size

    def _copy_cond(self, equation: Equation, operands: Values) -> Values:
        condition, *arguments = operands
        if_true, if_false = branches(equation)
        if (known := uniform(condition)) is not None:
            return self.inline(if_true if known else if_false, arguments)
        outputs: list[Values] = []
        scopes: list[_Simplifier] = []

        def scope() -> _Simplifier:
            scopes.append(_Simplifier(self._purpose, self))
            return scopes[-1]

        def run(program: Program) -> Values:
            outputs.append(scopes[-1].inline(program, arguments))
            return outputs[-1]

        results = branch(condition, lambda: run(if_true), lambda: run(if_false), scope)
        return [a if a.atom is b.atom else c for a, b, c in zip(*outputs, results, strict=True)]

    def _copy_loop(self, equation: Equation, operands: Values) -> Values:
        """A carried value that never changes, or that counts evenly, is computed instead."""
        count, initial, fixed = loop_parts(equation, operands)
        body = equation.params["body"]
        known = uniform(count[0] if count else initial[0])
        if known is not None and known <= 0:
            return initial
        if count and known == 1:
            return self.inline(body, [index(0), *initial, *fixed])
        steps: dict[int, Value | None] = {}

        def state(carried: Values, iterations: Values) -> Values:
            rest = iter(carried)
            return [
                next(rest)
                if j not in steps
                else x
                if (by := steps[j]) is None
                else x + iterations[0] * by
                for j, x in enumerate(initial)
            ]

        def run(inputs: Values) -> Values:
            counter = inputs[: len(count)]
            before = state(inputs[len(count) :], counter)
            after = scope.inline(body, [*counter, *before, *fixed])
            for j in open_slots[0 if count else 1 :]:
                if after[j].atom in (before[j].atom, initial[j].atom):
                    steps[j] = None
                elif count and (by := scope._increment(before[j], after[j])) is not None:
                    steps[j] = by
            return [after[j] for j in open_slots]

        while True:
            open_slots = [j for j in range(len(initial)) if j not in steps]
            starts = [*count, *(initial[j] for j in open_slots)]
            scope = _Simplifier(self._purpose, self, hoists=True)
            new_body, captured = stage(run, [x.type for x in starts], lambda: scope)  # noqa: B023
            if len(open_slots) + len(steps) == len(initial):
                break
        atoms = [x.atom for x in (*starts, *captured)]
        results = self.emit(equation.primitive, atoms, {"body": new_body})
        iterations: Any = [np.maximum(n, 0) for n in count]
        return state(list(map(Value, results)), iterations)

    def _increment(self, before: Value, after: Value) -> Value | None:
        made = self.origin(after, p.ufunc(np.add))
        if made is None or before.type != INDEX:
            return None
        others = [x for x in made.operands if x.atom is not before.atom]
        return others[0] if len(others) == 1 and not self._owns(others[0].atom) else None

    def _owns(self, atom: Atom) -> bool:
        return isinstance(atom, Var) and atom.scope == self.scope

    def _interned(self, atom: Atom) -> Atom:
        if not isinstance(atom, Literal):
            return atom
        small = atom.value.size <= _LARGEST_FOLDED
        key = (atom.type, atom.value.tobytes() if small else id(atom.value))
        return self._literals.setdefault(key, atom)

    def _all_interned(self, values: Values) -> Values:
        return [Value(self._interned(value.atom)) for value in values]

    def emit(
        self, primitive: Primitive, operands: Sequence[Atom], params: Mapping[str, Any]
    ) -> tuple[Any, ...]:
        values = [Value(self._interned(atom)) for atom in operands]
        if primitive is p.fail_if and _is_all_false(operands[0]):
            return ()
        for rule in REWRITES.get(primitive, ()):
            if (simpler := rule(self, *values, **params)) is not None:
                return (self._interned(simpler.atom),)
        if is_elementwise(primitive) and values[0].ndim:
            simpler = before_broadcasting(self, primitive, values, params)
            if simpler is not None:
                return (self._interned(simpler.atom),)
        if (constant := _folded(primitive, operands, params)) is not None:
            return (self._interned(constant),)
        return self._place(Origin(primitive, values, params))

    def _place(self, made: Origin) -> tuple[Var, ...]:
        """Reuse an equal equation, or else emit this one as far out as it can go."""
        primitive, params = made.primitive, made.params
        atoms = tuple(x.atom for x in made.operands)
        key = _key(primitive, atoms, params)
        scope: _Simplifier | None = self
        while scope is not None and key is not None:
            # An exact result serves a relaxed equation too.
            for relaxed in {False, self.relaxed}:
                if (key, relaxed) in scope._placed:
                    return scope._placed[key, relaxed]
            scope = scope._outer
        home = self
        while home._outer is not None and home._can_hoist(primitive, atoms, params):
            home = home._outer
        results = home._append(primitive, atoms, params, self)
        home._placed[key, self.relaxed] = results
        is_fixed = primitive is p.window and all(isinstance(x, Literal) for x in atoms[1:])
        if is_fixed and results[0].type.size != 1:
            self._slices.update(results)
        self._origins.update(dict.fromkeys(results, made))
        return results

    def _append(
        self, primitive: Primitive, atoms: Sequence[Atom], params: Mapping[str, Any], like: Builder
    ) -> tuple[Var, ...]:
        operands = tuple(map(self.local, atoms))
        results = tuple(Var(type, self.scope) for type in primitive.result_types(atoms, params))
        equation = Equation(primitive, operands, results, params, like.source, like.relaxed)
        self.equations.append(equation)
        return results

    def _can_hoist(
        self, primitive: Primitive, atoms: Sequence[Atom], params: Mapping[str, Any]
    ) -> bool:
        if not self._hoists or any(map(self._owns, atoms)) or not never_raises(primitive, atoms):
            return False
        if may_not_fit(primitive, atoms, params):
            return False
        symbols = symbols_in((*params.values(), *(atom.type for atom in atoms)))
        return symbols.isdisjoint(self._symbols.values())

    def local(self, atom: Atom) -> Atom:
        made = self._origins.get(atom)
        if made is None or self._owns(atom):
            return super().local(atom)
        if made.primitive not in _FREE and atom not in self._slices:
            return super().local(atom)
        if atom not in self._remade:
            atoms = [x.atom for x in made.operands]
            (self._remade[atom],) = self._append(made.primitive, atoms, made.params, self)
        return self._remade[atom]


def _key(primitive: Primitive, atoms: tuple[Atom, ...], params: Mapping[str, Any]) -> Hashable:
    """What makes two equations the same, or ``None`` if each must run."""
    nested = any(isinstance(value, Program) for value in params.values())
    if nested or (primitive.has_effect and primitive is not p.fail_if):
        return None
    key = (primitive, atoms, tuple(sorted(params.items())))
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _is_all_false(atom: Atom) -> bool:
    return isinstance(atom, Literal) and not atom.value.any()


def _folded(primitive: Primitive, atoms: Sequence[Atom], params: Mapping[str, Any]) -> Atom | None:
    literals = [atom for atom in atoms if isinstance(atom, Literal)]
    if not atoms or len(literals) < len(atoms) or primitive.multiple_results:
        return None
    if primitive.has_effect or primitive is p.broadcast or symbols_in(tuple(params.values())):
        return None
    types = [*(atom.type for atom in atoms), *primitive.result_types(atoms, params)]
    if any(isinstance(type.size, Dim) or type.size > _LARGEST_FOLDED for type in types):
        return None
    if any(type.free_symbols for type in types):
        return None
    arrays = [np.broadcast_to(atom.value, substitute(atom.type.shape, {})) for atom in literals]
    # An operation that fails is left to fail at run time, if it is reached.
    with np.errstate(all="ignore"), contextlib.suppress(ValueError):
        result = np.array(primitive.evaluate(*arrays, **params))
        if result.size and result.tobytes() == result.flat[:1].tobytes() * result.size:
            return Literal(result.flat[0], result.shape)
        return Literal(result)
    return None
