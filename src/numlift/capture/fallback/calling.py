"""Emitting a fallback: a ``host_call`` equation that runs a library's function in Python."""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift import ops
from numlift._records import dataclass
from numlift.capture.context.scope import current_scope, tracing
from numlift.capture.fallback.policy import report
from numlift.capture.fallback.probing import NoProbeSucceeded, probe
from numlift.capture.fallback.signatures import Callee, InferredSignature, Observation, OperandSlot
from numlift.capture.memory import layouts
from numlift.capture.memory.buffers import UNTRACKED
from numlift.capture.plain import (
    call_plain,
    check_class,
    concrete,
    is_known,
    leaves,
    mapped,
    new_array,
)
from numlift.capture.signals import Abort, EarlierFailure, needs_python, pass_on_interrupt, refusal
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, constant, from_value, kind_of
from numlift.capture.writes.writing import store, writeable
from numlift.errors import TracerLeakError, UnsupportedError
from numlift.ir import ArrayType, Size, user_line
from numlift.ir.context import trace_context
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops.error_settings import ErrorSettings
from numlift.ops.primitives import host_call
from numlift.ops.refusals import name_of, supported_dtype

_DATA = (Tracer, np.ndarray, np.generic, np.dtype, np.ufunc, int, float, complex, str, bytes, range)
_CONSTANTS = (types.NoneType, types.EllipsisType, type(np._NoValue))
# Probing these would write files, or draw random numbers.
_EFFECTS = {"save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "rvs", "resample"}
_STATEFUL_PARTS = ("numpy.random", "numpy.testing", "numpy.ma", "scipy.io", "scipy.datasets")


def is_library(function: Any) -> bool:
    """Whether it is a function of NumPy or SciPy that does nothing but compute."""
    if type(function).__name__ == "fortran":  # SciPy's wrappers of BLAS and LAPACK.
        return True
    module = getattr(function, "__module__", None) or ""
    is_theirs = module.partition(".")[0] in ("numpy", "scipy") and not isinstance(function, type)
    return is_theirs and not module.startswith(_STATEFUL_PARTS) and _has_no_effect(function)


def _has_no_effect(function: Any) -> bool:
    return getattr(function, "__name__", None) not in _EFFECTS


def is_data(x: Any) -> bool:
    """Whether it is plain data. Another object might hold tracers, or state that probes change."""
    if isinstance(x, np.ndarray) and x.dtype.hasobject:
        return False
    is_dtype = isinstance(x, type) and issubclass(x, _DATA)
    return is_dtype or isinstance(x, _DATA + _CONSTANTS) or type(x) is type(np.sum)


def trace_or_fall_back(
    function: Any,
    followed: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
    on_constants: Callable[..., Any] = call_plain,
    explains: bool = False,
) -> Any:
    """Capture SciPy's own Python code if all of it can be compiled. Otherwise fall back here.

    If all the arguments are constants, ``on_constants`` makes the call in place of a fallback.
    If ``followed`` ``explains`` its refusals in the user's terms, the fallback's report has them.
    """
    given = list(leaves((args, options)))
    if trace_context.is_in_library or not all(map(is_data, given)):
        return followed(*args, **options)
    buffers = {x.buffer: x.buffer.contents for x in given if isinstance(x, ArrayTracer)}
    scope = current_scope()
    start = len(scope.equations)
    try:
        with trace_context.using(is_in_library=True):
            return followed(*args, **options)
    except (Abort, Exception) as stop:
        # If the error is the function's own, the call below raises it again.
        pass_on_interrupt(stop)
        is_written = any(buffer.contents is not old for buffer, old in buffers.items())
        if is_written or isinstance(stop, EarlierFailure):
            raise
        emitted = (x for each in scope.equations[start:] for x in (each, *nested_in(each)))
        if any(each.primitive is host_call for each in emitted):
            needs_python(f"{name_of(function)} draws or prints, and cannot be compiled")
            raise
        lack = stop if explains and isinstance(stop, UnsupportedError) else None
    if is_known(given):
        return on_constants(function, args, options)
    return fall_back(function, args, options, lack)


def fall_back(
    function: Any,
    args: Sequence[Any],
    options: Mapping[str, Any],
    lack: UnsupportedError | None = None,
) -> Any:
    """Emit a call of ``function``, and return its traced results.

    ``lack`` says why numlift's own version would not do.
    """
    name, given = name_of(function), list(leaves((args, options)))
    if not tracing() or trace_context.is_in_library:
        raise refusal(f"{name} is not compiled", "Write it with other functions")
    if not (_has_no_effect(function) and all(map(is_data, given))):
        raise refusal(
            f"{name} is not compiled for these traced values, and a call that has an effect, or "
            "takes a function or another object, cannot be left to NumPy",
            "Write it with other functions, or call it outside the transformed function",
            TracerLeakError,
        )
    callee, operands = _callee(function, name, args, options)
    values = [operand.read() for operand in operands]
    for value in values:  # With static shapes, the call may well be compiled.
        current_scope().session.evaluator.make_static(value.atom)
    runs, is_exact = _probed(callee, values)
    callee = replace(callee, settings=ErrorSettings.current())
    _check_results(name, runs[0], lack)
    report(name, callee.source, str(lack).partition(".\n")[0] if lack else "")
    signature = InferredSignature(callee, runs, [x.shape for x in values], is_exact)
    session = current_scope().session
    session.guarded = session.uses_layout = True
    outputs = _emit(signature, runs[0], values)
    for k, final in zip(signature.written, outputs[len(runs[0].results) :], strict=True):
        store(writeable(operands[k]), final)
    samples = runs[0].results
    results = [_result(signature, runs[0], j, outputs[j], operands) for j in range(len(samples))]
    for (one, a), (other, b) in itertools.combinations(zip(results, samples, strict=True), 2):
        if type(a) is type(b) is np.ndarray and np.shares_memory(a, b):
            one.buffer.may_alias(other.buffer, f"{name} returns views of one array")
    return runs[0].structure.unflatten(results)


def _callee(
    function: Any, name: str, args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Callee, list[Any]]:
    """Split a call into its traced operands, and a ``Callee`` that holds all the rest."""
    operands: list[Any] = []
    slots: dict[int, OperandSlot] = {}

    def slotted(x: Any) -> Any:
        check_class(x)
        key = id(x)
        if not isinstance(x, ArrayTracer):
            x = constant(concrete(x), refusal=UNTRACKED)
        if not isinstance(x, Tracer):
            return x.copy() if type(x) is np.ndarray else x
        if key not in slots:
            slots[key] = OperandSlot(len(operands), x.traced_kind, _order(x) or "C")
            operands.append(x)
        return slots[key]

    arguments = mapped(slotted, (tuple(args), dict(options)))
    arrays = [x for x in operands if isinstance(x, ArrayTracer)]
    by_layout = any(type(x) is str and x in ("K", "A") for x in leaves(arguments))
    if by_layout and not all(map(_order, arrays)):
        raise refusal(
            f"{name} depends on the memory layout of a traced array, which is not known",
            "Copy the array with order='C' first",
        )
    errors = {kind: "raise" if mode == "raise" else "ignore" for kind, mode in np.geterr().items()}
    source = user_line()
    site = name, source, tuple(str(x.traced_type) for x in operands)
    return Callee(function, name, source, arguments, tuple(slots.values()), errors, site), operands


def _order(x: Tracer) -> str | None:
    """How the function's copy is laid out, if that can be just as the original is."""
    return next((o for o in "CF" if not isinstance(x, ArrayTracer) or x.is_packed(o)), None)


def _probed(callee: Callee, values: Sequence[Value]) -> tuple[list[Observation], bool]:
    try:
        return probe(callee, values)
    except NoProbeSucceeded as failure:
        raise refusal(
            f"{callee.name} is not compiled, and the types of its results are not known: in a "
            f"loop or a vmap it is tried on made-up values, and raised {failure.__cause__!r}",
            "Check its arguments, or call it outside the loop or the vmap",
        ) from None
    except Exception:
        if current_scope().session.handlers:  # The handler's path holds only while it raises.
            host_call.bind(*values, function=_Named(callee.name, _raising(callee)), types=())
        raise


def _raising(callee: Callee) -> Callable[..., Sequence[Any]]:
    def call(*arrays: Any) -> Sequence[Any]:
        callee.run(arrays)
        return []

    return call


def _check_results(name: str, run: Observation, lack: UnsupportedError | None) -> None:
    """An object would be stale at the next call, and text is not a value of the program."""
    whole = run.structure.unflatten([None] * len(run.results))
    strange = [type(x).__name__ for x in leaves(whole) if x is not None]
    for result in run.results:
        check_class(result)
        supported_dtype(np.result_type(result))
    if strange and lack:
        raise Abort(lack)
    if strange:
        raise refusal(
            f"{name} is not compiled, and returns a {strange[0]}, which a program cannot hold",
            "Call it outside the transformed function, or make its arguments static",
            TracerLeakError,
        )


@dataclass(frozen=True, eq=False)
class _Named:
    """The function of a ``host_call``, with the name that programs and errors show for it."""

    name: str
    function: Callable[..., Sequence[Any]]
    is_guard = True

    @property
    def __name__(self) -> str:
        return self.name.strip("`")

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self.function(*arrays)


def _emit(signature: InferredSignature, run: Observation, values: Sequence[Value]) -> list[Value]:
    """Emit the call. If result sizes depend on the values, an earlier call measures them."""
    name, count = signature.callee.name, sum(sizes.count(None) for sizes in signature.sizes)
    measured = []
    if count:
        counts = (ArrayType((), np.int64),) * count
        measured = host_call.bind(*values, function=_Named(name, signature.measure), types=counts)

    def size(expected: Any) -> Size:
        if expected is None:
            return ops.as_size(measured.pop(0))
        return expected if isinstance(expected, int) else values[expected[0]].shape[expected[1]]

    types = [
        ArrayType(list(map(size, sizes)), np.result_type(result))
        for sizes, result in zip(signature.sizes, run.results, strict=True)
    ]
    types += [values[k].type for k in signature.written]
    return host_call.bind(*values, function=_Named(name, signature.compute), types=tuple(types))


def _result(
    signature: InferredSignature, run: Observation, j: int, value: Value, operands: Sequence[Any]
) -> Any:
    sample = run.results[j]
    if j in signature.returned:
        return operands[signature.returned[j]]
    if kind_of(sample) is not Kind.ARRAY:
        return from_value(value, kind_of(sample))
    is_flat = value.ndim < 2 and sample.flags.c_contiguous
    result = new_array(value, layouts.packed(value.shape) if is_flat else None)
    for k, operand in enumerate(operands):
        # What was copied to change its layout may have needed no copy in its real one.
        is_copy = not _order(operand) and np.array_equal(sample, run.operands[k])
        if is_copy or (j, k) in signature.corrections.views:
            result.buffer.may_alias(operand.buffer, f"{signature.callee.name} may return a view")
    return result
