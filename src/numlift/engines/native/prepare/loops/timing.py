"""The cost of an iteration as a time, for the code that cuts a loop into chunks."""

from numlift.engines.native.prepare.loops.costs import iteration_cost
from numlift.ir import Equation

_INSTRUCTIONS_PER_NANOSECOND = 6.25


def turn_nanoseconds(loop: Equation) -> float:
    return iteration_cost(loop) / _INSTRUCTIONS_PER_NANOSECOND
