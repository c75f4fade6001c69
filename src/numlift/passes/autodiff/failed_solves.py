"""Raises an error for a derivative that a solver has left undefined.

Where the implicit function theorem does not apply, a solver's derivative is NaN, which a strong
zero may still drop, as under ``np.where``. So only the finished derivative is checked.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Primitive, Program, SourceLine
from numlift.ir.context import is_tolerant
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, stage
from numlift.ops.refusals import explain
from numlift.passes.autodiff.scalars import either
from numlift.passes.autodiff.tangents import is_inexact, varying_variables

# The identity on a solver's result. ``cause`` says when its derivative is undefined.
may_be_undefined = Primitive("may_be_undefined", lambda x, cause: x, lambda x, cause: x)
may_be_undefined.define_jvp(lambda tangents, *_, cause: tangents[0])
may_be_undefined.define_batch(lambda size, batched, x, cause: may_be_undefined(x, cause=cause))
may_be_undefined.lowering_rule = lambda engine, xs, params: stage(list, [xs[0].type])[0]


def checked_later(x: Value, cause: str) -> Value:
    """A solver's result ``x``, marked for ``check_solves``. A sampler takes NaN as a rejection."""
    return x if is_tolerant() else may_be_undefined(x, cause=cause)


def check_solves(
    program: Program, varied: Sequence[bool], values: Values, derivatives: Values
) -> None:
    """If ``program`` calls a solver, emit an error for NaN ``derivatives`` of finite ``values``."""
    marks = [x for x in program.walk() if x.primitive is may_be_undefined]
    if not (marks and derivatives):
        return
    varying = varying_variables(program, varied)
    solves = {(x.params["cause"], x.source): None for x in marks if x.results[0] in varying}
    if solves:
        has_nan = either(anywhere(call(np.isnan, x)) for x in derivatives)
        is_lost = either(anywhere(~call(np.isfinite, x)) for x in values if is_inexact(x.type))
        p.fail_if.bind(has_nan & ~is_lost, error=functools.partial(no_derivative, tuple(solves)))


def no_derivative(solves: Sequence[tuple[str, SourceLine | None]]) -> Exception:
    """The error, from the cause and the line of each solver that can have failed."""
    (cause, source), *others = solves
    why = f"the derivative is undefined here, as it is where {cause}"
    remedy = "".join(f"Or else where {cause}:\n  {source}\n  " for cause, source in others)
    remedy += (
        "Give the solver a better start, a tighter tolerance or more iterations, or leave a "
        "failed result out with np.where"
    )
    return UnsupportedError(explain(why, remedy, source))
