"""``eig`` of a real matrix under ``vmap`` or in a loop, where its dtype cannot follow the data.

NumPy's result is real if all the eigenvalues are, and ours is always complex. Arithmetic gives the
same numbers either way. A square root, a logarithm and the like do not, and are refused.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numlift import ops
from numlift.capture.context.guards import raise_if
from numlift.capture.context.scope import current_scope
from numlift.errors import UnsupportedError
from numlift.ir import Atom, Equation
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.emit import uniform
from numlift.ops.refusals import explain

# For some real numbers these are NaN, and for the same complex numbers they are not.
_WITH_BRANCH_CUTS = frozenset(
    primitives.ufunc(getattr(np, name))
    for name in [
        "sqrt",
        "log",
        "log2",
        "log10",
        "log1p",
        "power",
        "float_power",
        "arcsin",
        "arccos",
        "arccosh",
        "arctanh",
    ]
)


def refuse_real_uses(results: Sequence[Value]) -> None:
    """Have the program refuse if ``results``, eigenvalues first, are real and meet a branch cut."""
    scope = current_scope()
    message = explain(
        "real eigenvalues under vmap or in a compiled loop are held as complex numbers, and their "
        "root, power or logarithm would differ from NumPy's",
        "Take `.real` of them, or pass the matrix as complex",
    )

    def check() -> None:
        if _meets_branch_cut(scope.equations, {x.atom for x in results}):
            is_real = np.all(np.imag(results[0]) == 0)
            raise_if(ops.as_value(is_real), UnsupportedError, message)

    scope.final_checks.append(check)


def _meets_branch_cut(equations: Sequence[Equation], derived: set[Atom]) -> bool:
    for equation in equations:
        if not derived.isdisjoint(equation.operands):
            if any(map(_has_branch_cut, (equation, *nested_in(equation)))):
                return True
            derived.update(x for x in equation.results if x.type.dtype.kind == "c")
    return False


def _has_branch_cut(equation: Equation) -> bool:
    if equation.primitive not in _WITH_BRANCH_CUTS or equation.results[0].type.dtype.kind != "c":
        return False
    exponent = uniform(Value(equation.operands[-1])) if len(equation.operands) == 2 else None
    return exponent is None or exponent != np.rint(exponent.real)
