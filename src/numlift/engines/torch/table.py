"""The tables of lowerings.

A rule here is ``rule(equation, device, **params)``, and gives a function of the operands, so that
what depends only on the types is worked out once. The function's results are new tensors, except
that a view shares its operand's memory and an update overwrites it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numlift.engines.frameworks.framework import RuleTable
from numlift.engines.torch.arrays import Tensor

Function = Callable[..., Tensor]

TABLE = RuleTable()
FOR_INDUCTOR = RuleTable()
"""What compiled code uses instead, where Inductor is less exact or needs another form."""

rule = TABLE.rule


def direct(
    dtypes: str, functions: dict[Any, Function], table: RuleTable = TABLE, when: Any = None
) -> None:
    """Register functions that depend on neither types nor parameters."""
    for key, function in functions.items():
        table.rule(key, dtypes=dtypes, when=when)(lambda *_, found=function, **params: found)
