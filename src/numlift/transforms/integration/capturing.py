"""What integrals and ODEs share in a capture: the function's program, and how a solve fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numlift import capture
from numlift.capture.context.scope import current_scope
from numlift.capture.control.handlers import is_caught
from numlift.ir import Equation, Literal, Program
from numlift.ir.value import Value
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.failures import Failures
from numlift.passes.integration.problems import quiet, seal, sealed
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import emit_outputs, inline, repeat, restaged
from numlift.transforms.solvers import leave_to_python, solver_function

_INDEXING = (p.window, p.reshape, p.transpose)


def as_program(
    function: Callable[..., Any], *examples: Any, extra_orders: int = 0
) -> tuple[Program, Values]:
    """The program and the parameters that ``solver_function`` gives for these arguments."""
    captured = solver_function(function, *examples, extra_orders=extra_orders)
    if any(map(_is_unrepeatable, quiet(captured.program).walk())):
        why = "an integrand or the function of an ODE draws random numbers or calls back"
        raise leave_to_python(why, "Do that beforehand")
    return _with_indexing_outside(simplify(captured.program), captured.parameters)


def _is_unrepeatable(equation: Equation) -> bool:
    """Whether it has an effect that gives values, and is no fallback."""
    is_fallback = getattr(equation.params.get("function"), "is_guard", False)
    return equation.primitive is p.host_call and bool(equation.results) and not is_fallback


def _with_indexing_outside(program: Program, parameters: Values) -> tuple[Program, Values]:
    """Take just the elements that the function reads, since each one adds to its derivative."""
    count = len(program.inputs) - len(parameters)
    known = dict(zip(program.inputs[count:], parameters, strict=True))
    for equation in program.equations:
        operands = [Value(x) if isinstance(x, Literal) else known.get(x) for x in equation.operands]
        is_fixed = equation.free_symbols <= program.free_symbols
        if equation.primitive in _INDEXING and is_fixed and all(x is not None for x in operands):
            known[equation.results[0]] = repeat(equation, operands)[0]  # type: ignore[arg-type]
    rest = tuple(x for x in program.equations if not (x.results and x.results[0] in known))
    used = {*program.outputs, *(atom for equation in rest for atom in equation.operands)}
    taken = [var for var in known if var in used]
    inputs = (*program.inputs[:count], *taken)
    return Program(inputs, rest, program.outputs), [Value(known[var].atom) for var in taken]


def emit_solver(emit: Callable[[], Sequence[Value]]) -> Values:
    """``seal``, but a check that an enclosing ``try`` catches ends the solver and fails later."""
    if not current_scope().session.handlers:
        return seal(emit)
    body, operands = stage(lambda _: emit(), ())
    body = restaged(body, _unsealed)
    failures = Failures(body, is_caught)
    results = seal(lambda: inline(failures.program, operands))
    for number, check in enumerate(failures.checks, 1):
        code, *details = results[-1][: len(check.operands)]
        p.fail_if.bind(code == number, *details, **check.params)
    return results[: len(body.outputs)]


def _unsealed(equation: Equation, operands: Values) -> Values | None:
    is_sealed = equation.primitive is sealed
    return emit_outputs(equation.params["body"], operands, _unsealed) if is_sealed else None


def floats(x: Any) -> Any:
    """A number or an array as a value in double precision."""
    value = capture.to_value(x)
    return Value(cast(value, complex if value.dtype.kind == "c" else float).atom)
