"""Rewriters that thread extra values through a program, in program order.

Instrumentation uses them to keep a flag or a running summary. Each loop or conditional on the way
gets those values as further results.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TypeAlias

from numlift.ir import Equation, Program, current_builder
from numlift.ir.program import nested_in
from numlift.ir.rewriter import Rewriter
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values
from numlift.passes.structure import with_state

# Emits what stands for an equation, given its new operands, and returns its results.
Substitute: TypeAlias = Callable[[Equation, Values], Values]
# Takes an equation, its operands, its results and the state, and returns the results to go on with.
Observer: TypeAlias = Callable[[Equation, Values, Values, Values], Values]


class StatefulRewriter(Rewriter):
    """``state`` holds the threaded values as they stand before the next equation."""

    enters_nested = False

    def __init__(self, state: Values) -> None:
        self.state = list(state)

    def enter(
        self,
        equation: Equation,
        operands: Values,
        inline: Callable[[Program, Values], Values] | None = None,
    ) -> Values:
        """Emit a loop or conditional that carries the state. ``inline`` emits its programs."""

        def run(program: Program, arguments: Values, state: Values) -> Values:
            self.state = list(state)
            outputs = (inline or self.inline)(program, arguments)
            return [*outputs, *self.state]

        results, self.state = with_state(equation, operands, self.state, run)
        return results


class Watcher(StatefulRewriter):
    """Emits each equation by ``substitute``, and calls ``observe`` after each ``watched`` one.

    ``observe`` may replace items of the state. It sees no equation inside a ``while`` loop.
    """

    def __init__(
        self, state: Values, watched: Container[Equation], observe: Observer, substitute: Substitute
    ) -> None:
        super().__init__(state)
        self._watched, self._observe, self._substitute = watched, observe, substitute

    def equation(self, equation: Equation, operands: Values) -> Values:
        is_entered = equation.primitive in (p.cond, p.for_loop)
        if is_entered and any(x in self._watched for x in nested_in(equation)):
            results = self.enter(equation, operands)
        else:
            results = self._substitute(equation, operands)
        if equation not in self._watched:
            return results
        with current_builder().like(equation, relaxed=True):
            return self._observe(equation, operands, results, self.state)
