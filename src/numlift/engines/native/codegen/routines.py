"""Factorisations and Fourier transforms, by the inner loops of NumPy's generalised ufuncs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.batches import in_batches
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.foreign import call_inner_loop
from numlift.engines.native.codegen.frame import LONG_WORK
from numlift.engines.native.emit import maths
from numlift.engines.native.plan.nodes import INT64, Scalar, Strided, size_range
from numlift.engines.translation import Reinterpreting
from numlift.ir import ArrayType, Equation
from numlift.ir.sizes import product
from numlift.ops import primitives
from numlift.ops.primitives.parts import real_dtype

_LARGEST_UNTHREADED = 64  # For larger matrices, LAPACK may start threads of its own.
_WORK_PER_ENTRY, _WORK_PER_SAMPLE = 2000, 100
_LINES_FOR_EACH_PLAN = 16  # Each call works out its sines afresh.


@emits(Reinterpreting)
def _reinterpreting(block: Block, equation: Equation) -> list[Location]:
    original = equation.params["original"]
    operands = map(block.contiguous, equation.operands)
    results = list(map(block.result, equation.results))
    inner = Block(block.frame, original, list(map(views.retyped, operands, original.input_types)))
    meant = map(views.retyped, results, original.output_types)
    inner.destinations.update(zip(original.outputs, meant, strict=True))
    inner.emit()
    block.work += inner.work
    return list(map(block.frame.located, results))


@emits(primitives.Lapack)
def _lapack(block: Block, equation: Equation) -> list[Location]:
    primitive, types = equation.primitive, [atom.type for atom in equation.operands]
    assert isinstance(primitive, primitives.Lapack)
    lead = types[0].shape[:-2]
    arrays = list(map(block.contiguous, equation.operands))
    results = list(map(block.result, equation.results))
    if primitive.overwrites:
        block.frame.copy_bytes(arrays.pop(0), results[0])
    stacks = [
        views.retyped(x, ArrayType((product(lead), *x.shape[len(lead) :]), x.dtype))
        for x in (*arrays, *results)
    ]
    sizes = tuple(primitive.core_sizes(types).values())
    largest = max(size_range(size).high for size in sizes)
    if largest > _LARGEST_UNTHREADED:
        call_inner_loop(block.frame, primitive.gufunc, stacks, sizes)
    else:
        with in_batches(block.frame, stacks, _WORK_PER_ENTRY * largest**2) as (part, items, count):
            call_inner_loop(part, primitive.gufunc, items, sizes, count)
    block.work += LONG_WORK // 100
    return list(map(block.frame.located, results))


@emits(primitives.Fourier)
def _fourier(block: Block, equation: Equation) -> list[Location]:
    frame, axis, length = block.frame, equation.params["axis"], equation.params["length"]
    source, result = block.contiguous(equation.operands[0]), block.result(equation.results[0])
    before, after = product(source.shape[:axis]), product(source.shape[axis + 1 :])

    scale = block.allocate(ArrayType((), real_dtype(source.dtype)))
    size = maths.convert(frame.size(length), INT64, scale.dtype)
    divisors = {0: size.like(1), 0.5: size.intrinsic("sqrt"), 1: size}
    frame.element(scale, ()).write(1 / divisors[equation.params["norm"]])

    # One call takes all the lines, unless there are axes on both sides of them.
    with frame.function.count(0, frame.size(1 if after == 1 else before)) as plane:

        def lines(array: Strided) -> Strided:
            extent = array.shape[axis]
            if after == 1:
                return replace(array, shape=(before, extent), strides=(extent, 1))
            offset = ((Scalar(plane, INT64), extent * after),)
            return Strided(array.memory, array.dtype, (after, extent), (1, after), offset)

        def transform(gufunc: np.ufunc) -> None:
            arrays = [lines(source), replace(scale, shape=(1,), strides=(0,)), lines(result)]
            sizes, work = (source.shape[axis], result.shape[axis]), _WORK_PER_SAMPLE * length
            with in_batches(frame, arrays, work, _LINES_FOR_EACH_PLAN) as (part, items, count):
                call_inner_loop(part, gufunc, items, sizes, count)

        if equation.primitive is primitives.fourier.rfft:
            for odd, name in enumerate(["rfft_n_even", "rfft_n_odd"]):
                with frame.function.when((frame.size(length) & 1).equals(odd)):
                    transform(getattr(_pocketfft_umath, name))
        else:
            transform(getattr(_pocketfft_umath, equation.primitive.name))
    block.work += LONG_WORK // 100
    return [result]
