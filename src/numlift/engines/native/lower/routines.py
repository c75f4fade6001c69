"""Lowering to NumPy's and SciPy's own routines: sorts, LAPACK, Fourier transforms and ufuncs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]

from numlift.engines.native.fusion.lowering import is_fusible
from numlift.engines.native.lower import views
from numlift.engines.native.lower.buffers import BufferAssignment
from numlift.engines.native.lower.builder import temporary
from numlift.engines.native.lower.partition import Partitioner, call_python, step_rule
from numlift.engines.native.plan.nodes import INT64, Range, size_range
from numlift.engines.native.plan.operands import (
    Immediate,
    Location,
    Scalar,
    View,
    literal_view,
    whole_view,
)
from numlift.engines.native.plan.steps import Copy, For, If, LibraryCall, Sort, Step
from numlift.engines.native.runtime import inner_loop
from numlift.engines.translation import Reinterpreting
from numlift.ir import ArrayType, Atom, Equation, Literal, Size
from numlift.ir.sizes import product
from numlift.ir.value import call
from numlift.ops import primitives
from numlift.ops.libraries import is_foreign, is_scipys, special_errors, warns_of_truncation
from numlift.ops.primitives.parts import real_dtype
from numlift.ops.primitives.rerun import rerun
from numlift.ops.primitives.shorthand import Values, stage

_LARGEST_UNTHREADED = 64  # For larger matrices, LAPACK may start threads of its own.
_LINES_FOR_EACH_PLAN = 16  # Each call of a Fourier transform works out its sines afresh.
# Instructions for one element.
_SORT_WORK, _UFUNC_WORK, _LAPACK_WORK, _FOURIER_WORK = 62, 188, 250, 12


@step_rule(rerun)
def _rerun(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, builder = partitioner.buffers, partitioner.builder
    result = buffers.result(equation.results[0])
    builder.assign(result, literal_view(Literal(np.int64(0), result.shape)))
    with builder.nested() as steps:
        call_python(buffers, equation, [result])
    is_suspect = buffers.scalar(equation.operands[0])
    builder.add(If(is_suspect, tuple(steps), (), equation.source, is_rare=True))
    return [builder.loaded(result)]


@step_rule(Reinterpreting)
def _reinterpreting(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, original = partitioner.buffers, equation.params["original"]
    results = list(map(buffers.result, equation.results))
    operands = (buffers.contiguous(atom).memory for atom in equation.operands)
    arguments = list(map(whole_view, operands, original.input_types))
    inner = BufferAssignment(buffers.builder, original, arguments)
    meant = map(whole_view, (result.memory for result in results), original.output_types)
    inner.destinations.update(zip(original.outputs, meant, strict=True))
    Partitioner(inner).run()
    return list(map(buffers.builder.loaded, results))


def _stacked(array: View, leading: int) -> View:
    """A whole array with its ``leading`` axes as one."""
    shape = product(array.shape[:leading]), *array.shape[leading:]
    return whole_view(array.memory, ArrayType(shape, array.dtype))


@step_rule(primitives.sort, primitives.argsort)
def _sort(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, name = partitioner.buffers, equation.primitive.name
    source, result = buffers.contiguous(equation.operands[0]), buffers.result(equation.results[0])
    sort = Sort(equation.primitive is primitives.argsort, equation.params.get("stable", True))
    if not sort.is_indirect:
        buffers.builder.add(Copy(result, source))
    rows = tuple(_stacked(x, -1) for x in [source] * sort.is_indirect + [result])
    work = _SORT_WORK * source.shape[-1]
    buffers.builder.add(LibraryCall(name, sort, rows, (), equation.source, work))
    return [result]


@step_rule(primitives.Lapack)
def _lapack(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, builder, primitive = partitioner.buffers, partitioner.builder, equation.primitive
    assert isinstance(primitive, primitives.Lapack)
    types = [atom.type for atom in equation.operands]
    arrays = list(map(buffers.contiguous, equation.operands))
    results = list(map(buffers.result, equation.results))
    if primitive.overwrites:
        builder.add(Copy(results[0], arrays.pop(0)))
    stacks = tuple(_stacked(x, types[0].ndim - 2) for x in (*arrays, *results))
    sizes = tuple(primitive.core_sizes(types).values())
    largest = max(size_range(size).high for size in sizes)
    work = _LAPACK_WORK * largest**2 if largest <= _LARGEST_UNTHREADED else 0
    builder.add(LibraryCall(primitive.name, primitive.gufunc, stacks, sizes, equation.source, work))
    return list(map(builder.loaded, results))


@step_rule(primitives.Fourier)
def _fourier(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, name = partitioner.buffers, equation.primitive.name
    axis, length = equation.params["axis"], equation.params["length"]
    source, result = buffers.contiguous(equation.operands[0]), buffers.result(equation.results[0])
    before, after = product(source.shape[:axis]), product(source.shape[axis + 1 :])
    scale = replace(_fourier_scale(buffers, equation), shape=(1,), strides=(0,))
    # One call takes all the lines, unless there are axes on both sides of them.
    plane = temporary(INT64, Range(0, max(size_range(before).high, 1) - 1))

    def lines(array: View) -> View:
        extent = array.shape[axis]
        if after == 1:
            return replace(array, shape=(before, extent), strides=(extent, 1))
        offset = ((plane, extent * after),)
        return View(array.memory, array.dtype, (after, extent), (1, after), offset)

    def library_call(routine: str) -> LibraryCall:
        operands, work = (lines(source), scale, lines(result)), _FOURIER_WORK * length
        gufunc, sizes = getattr(_pocketfft_umath, routine), (source.shape[axis], result.shape[axis])
        step = LibraryCall(name, gufunc, operands, sizes, equation.source, work)
        return step._replace(items_together=_LINES_FOR_EACH_PLAN)

    step: Step
    if equation.primitive is not primitives.fourier.rfft:
        step = library_call(name)
    elif isinstance(length, int):
        step = library_call("rfft_n_odd" if length % 2 else "rfft_n_even")
    else:
        step = If(
            _size(length % 2),
            (library_call("rfft_n_odd"),),
            (library_call("rfft_n_even"),),
            equation.source,
        )
    buffers.builder.add(step if after == 1 else For(plane, _size(before), (step,), equation.source))
    return [result]


def _size(size: Size) -> Scalar:
    return Scalar(size, INT64, size_range(size))


def _fourier_scale(buffers: BufferAssignment, equation: Equation) -> View:
    """The factor that normalises a transform."""
    dtype, norm = real_dtype(equation.operands[0].type.dtype), equation.params["norm"]
    if not norm:
        return buffers.copy(Scalar(Immediate(dtype.type(1)), dtype))

    def scale(inputs: Values) -> Values:
        length = primitives.convert(inputs[0], dtype=dtype)
        return [call(np.reciprocal, length if norm == 1 else call(np.sqrt, length))]

    program = stage(scale, [ArrayType((), INT64)])[0]
    inner = BufferAssignment(buffers.builder, program, [_size(equation.params["length"])])
    return buffers.copy(*Partitioner(inner).run())


def has_inner_loop(ufunc: np.ufunc, signature: str) -> bool:
    try:
        inner_loop(ufunc, signature)
    except LookupError:
        return False
    return "O" not in signature


def _needs_inner_loop(_: Partitioner, equation: Equation) -> bool:
    """Whether it is a ufunc that has no vector code here, but a loop of its own."""
    assert isinstance(equation.primitive, primitives.Ufunc)
    if is_scipys(equation.primitive.function) and special_errors():
        return False  # The loop would report for derivatives too. The reference is silent.
    sides = equation.operands, equation.results
    signature = "->".join("".join(atom.type.dtype.char for atom in side) for side in sides)
    return not is_fusible(equation) and has_inner_loop(equation.primitive.function, signature)


def _flat(buffers: BufferAssignment, atom: Atom) -> View:
    array, shape = buffers.array(atom), (atom.type.size,)
    flat = views.reshaped(array, shape) or views.reshaped(buffers.copy(array), shape)
    assert flat is not None
    return flat


@step_rule(primitives.Ufunc, when=_needs_inner_loop)
def _ufunc(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, primitive = partitioner.buffers, equation.primitive
    assert isinstance(primitive, primitives.Ufunc)
    function, results = primitive.function, list(map(buffers.result, equation.results))
    arrays = [_flat(buffers, atom) for atom in equation.operands]
    arrays += [_stacked(result, len(result.shape)) for result in results]
    may_warn = warns_of_truncation(function) and all(x.dtype.kind == "f" for x in arrays)
    step = LibraryCall(primitive.name, function, tuple(arrays), (), equation.source, _UFUNC_WORK)
    # Another library's loop may also read thread-local settings, or not be thread-safe.
    buffers.builder.add(step._replace(may_raise=may_warn or is_foreign(function)))
    return list(map(buffers.builder.loaded, results))
