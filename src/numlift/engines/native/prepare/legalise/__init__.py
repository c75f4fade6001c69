"""Legalisation: rewrites a program in the primitives and dtypes that the native engine compiles."""

from __future__ import annotations

from numlift.engines.native.prepare.legalise.expansion import Expansion
from numlift.engines.native.prepare.legalise.halves import Halves
from numlift.engines.native.prepare.legalise.large_matrices import LargeMatrices
from numlift.engines.native.prepare.legalise.pairs import Pairs
from numlift.engines.records import Records
from numlift.ir import Program
from numlift.passes.optimisation.dead_code import eliminate_dead_code


def legalise(program: Program) -> Program:
    """An equivalent program, whose arguments and results have the same bytes.

    It holds float16 as uint16. The parts of a complex or opaque element lie on a last axis.
    """
    for translation in (LargeMatrices(), Expansion(program), Records(), Halves(), Pairs()):
        if translation.applies(program):
            program = eliminate_dead_code(translation.outermost(program))
    return program
