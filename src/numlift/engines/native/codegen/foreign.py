"""Work that is left to others: BLAS through NumPy's inner loops, and Python for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import LONG_WORK, Frame
from numlift.engines.native.codegen.host import array_at, call_host
from numlift.engines.native.fusion.lowering import literal_array
from numlift.engines.native.llvm.text import PTR, VOID, Register
from numlift.engines.native.plan.nodes import Strided, estimate
from numlift.engines.native.prepare.products import is_large_product, matrix_axes, matrix_shape
from numlift.engines.native.runtime import inner_loop
from numlift.ir import ArrayType, Atom, Equation, Literal, Program, Shape, Var
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.sizes import product, substitute
from numlift.ops import primitives
from numlift.ops.primitives.rerun import rerun

# They win for longer if the largest of the three need never be stored.
_WIDEST_UNSTORED, _LARGEST_BESIDE_UNSTORED, _LONGEST_FUSED_SUM = 32, 128 * 128, 1024
# Longer still if it is tall, so that its rows are clearly the loop to share.
_TALL, _FAVOUR_IF_TALL = 4, 4
_NARROWEST_BLOCK = 16
# OpenBLAS shares out a product of more multiplications than this.
_LARGEST_UNTHREADED = 1 << 18


@emits(None)
def _on_host(block: Block, equation: Equation) -> list[Location]:
    results = list(map(block.result, equation.results))
    run_reference(block, equation, results)
    return list(map(block.frame.located, results))


@emits(rerun)
def _rerun(block: Block, equation: Equation) -> list[Location]:
    result = block.result(equation.results[0])
    block.copy(literal_array(Literal(np.int64(0), result.shape)), result)
    is_suspect = block.frame.element(block.array(equation.operands[0]), ()).read()
    with block.frame.function.when(is_suspect, rare=True):
        run_reference(block, equation, [result])
    return [block.frame.located(result)]


def run_reference(block: Block, equation: Equation, results: Sequence[Strided]) -> None:
    """Evaluate an equation with NumPy, from inside the kernel."""
    frame, symbols = block.frame, sorted(equation.free_symbols, key=lambda symbol: symbol.serial)
    operands = list(map(block.contiguous, equation.operands))
    types = [atom.type for atom in (*equation.operands, *equation.results)]

    def evaluate(*cells: int) -> None:
        sizes = dict(zip(symbols, cells, strict=False))
        arrays = [
            array_at(address, substitute(type.shape, sizes), type.dtype)
            for address, type in zip(cells[len(symbols) :], types, strict=True)
        ]
        count = len(equation.operands)
        with np.errstate(all="ignore"):
            # Copies, since a traceback may keep them after the kernel's memory is gone.
            values = evaluate_equation(equation, [array.copy() for array in arrays[:count]], sizes)
        for array, value in zip(arrays[count:], values, strict=True):
            array[...] = value

    cells = [frame.size(symbol.size) for symbol in symbols]
    status = call_host(
        frame, cells + list(map(frame.first_element, [*operands, *results])), evaluate
    )
    frame.leave_if(status.differs(0), status)


def call_inner_loop(
    frame: Frame,
    ufunc: np.ufunc,
    arrays: Sequence[Strided],
    sizes: Shape,
    count: Register | None = None,
) -> None:
    """Run a generalised ufunc on its inputs and outputs, each with one leading batch axis.

    ``sizes`` are those of its core dimensions, in their order of appearance in its signature.
    ``count`` stops it short of the end of the batch.
    """
    codes = "".join(array.dtype.char for array in arrays)
    signature = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    # Numbered, since two ufuncs may share a name, and an address would defeat the disk cache.
    function, name = frame.function, f"inner_loop{len(frame.unit.imports)}"
    loop, data = inner_loop(ufunc, signature)
    frame.unit.imports[name] = loop
    extra = function.constant(PTR, 0)
    if data:
        frame.unit.imports[f"{name}.data"] = data
        function.module.globals[f"{name}.data"] = "external global i8"
        extra = function.symbol(f"{name}.data")

    strides = [array.strides[0] * array.dtype.itemsize for array in arrays]
    strides += [stride * array.dtype.itemsize for array in arrays for stride in array.strides[1:]]
    pointers = frame.pack(list(map(frame.first_element, arrays)))
    dimensions = frame.pack(
        list(map(frame.scalar, (arrays[0].shape[0] if count is None else count, *sizes)))
    )
    function.call(
        name, VOID, [pointers, dimensions, frame.pack(list(map(frame.size, strides))), extra]
    )


def _is_block_product(equation: Equation) -> bool:
    """In a loop, its operands are in memory already."""
    batch, *sizes = (*matrix_shape(equation, 0), matrix_shape(equation, 1)[2])
    return batch == 1 and not equation.relaxed and min(map(estimate, sizes)) >= _NARROWEST_BLOCK


def _spares_a_large_matrix(block: Block, equation: Equation) -> bool:
    """Whether BLAS would spend its time on storing or fetching what fused loops only pass on."""
    shapes = [matrix_shape(equation, side) for side in (0, 1)]
    rows, inner, columns = (estimate(n, may_grow=True) for n in (*shapes[0][1:], shapes[1][2]))
    narrowest, middle, longest = sorted((rows, inner, columns))
    beside = _LARGEST_BESIDE_UNSTORED * (_FAVOUR_IF_TALL if longest >= _TALL * middle else 1)
    if narrowest > _WIDEST_UNSTORED and narrowest * middle > beside:
        return False
    if narrowest > 2 * _WIDEST_UNSTORED or 2 * narrowest > middle:
        return False
    if narrowest == inner:
        return True
    made_by = block.pending_equation(equation.operands[narrowest == rows])
    is_computed = made_by is not None and not views.is_view(made_by)
    return is_computed and (inner == longest or inner <= _LONGEST_FUSED_SUM)


def _suits_blas(block: Block, equation: Equation) -> bool:
    is_real = equation.results[0].type.dtype.kind == "f"
    is_large = is_large_product(equation) and not (
        is_real and _spares_a_large_matrix(block, equation)
    )
    is_large = is_large or (block.repeated and _is_block_product(equation))
    if not is_large or equation.results[0].type.dtype.kind not in "fc":
        return False
    return not equation.relaxed or not any(_is_identity_like(block, x) for x in equation.operands)


def _is_identity_like(block: Block, atom: Atom) -> bool:
    """Whether it is zero but where two positions are equal, so that a fused sum has one term."""
    made_by = block.pending_equation(atom)
    if made_by is None or made_by.primitive is not primitives.select:
        return (
            made_by is not None
            and views.is_view(made_by)
            and _is_identity_like(block, made_by.operands[0])
        )
    test = block.pending_equation(made_by.operands[0])
    if test is None or test.primitive is not primitives.ufunc(np.equal):
        return False
    for side in test.operands:
        while (source := block.pending_equation(side)) and source.primitive is primitives.broadcast:
            side = source.operands[0]
        if source is None or source.primitive is not primitives.iota:
            return False
    return True


def _matrices(block: Block, equation: Equation, side: int) -> Strided:
    order = [d for group in matrix_axes(equation, side) for d in group]
    array = views.transposed(block.array(equation.operands[side]), order)
    stack = views.reshaped(array, matrix_shape(equation, side))
    if stack is None or not any(
        stack.strides[a] == 1 and estimate(stack.strides[b]) >= estimate(stack.shape[a])
        for a, b in ((1, 2), (2, 1))
    ):
        stack = views.reshaped(block.copy(array), matrix_shape(equation, side))
    assert stack is not None
    return stack


def _in_strips(left: Strided, right: Strided, result: Strided) -> list[Strided]:
    """One product as a stack of smaller ones, for which BLAS starts no threads beside ours."""
    rows, most = left.shape[1], _LARGEST_UNTHREADED // max(estimate(product(right.shape)), 1)
    heights = range(most, _NARROWEST_BLOCK - 1, -1) if isinstance(rows, int) and rows > most else ()
    if (height := next((each for each in heights if rows % each == 0), None)) is None:
        return [left, right, result]

    def cut(x: Strided) -> Strided:
        shape = (rows // height, height, x.shape[2])
        return replace(x, shape=shape, strides=(height * x.strides[1], *x.strides[1:]))

    repeated = replace(
        right, shape=(rows // height, *right.shape[1:]), strides=(0, *right.strides[1:])
    )
    return [cut(left), repeated, cut(result)]


@emits(primitives.dot, when=_suits_blas)
def _dot(block: Block, equation: Equation) -> list[Location]:
    left, right = (_matrices(block, equation, side) for side in (0, 1))
    (batch, rows, inner), columns = left.shape, right.shape[2]
    (var,) = equation.results
    result = block.destinations.get(var) or block.allocate(var.type)
    stack = views.reshaped(result, (batch, rows, columns))
    assert stack is not None
    arrays = [left, right, stack]
    if block.frame.sharing is not None and batch == 1:
        arrays = _in_strips(*arrays)
    call_inner_loop(block.frame, np.matmul, arrays, (arrays[0].shape[1], inner, columns))
    block.work += LONG_WORK // 100
    if equation.params["strong"]:
        (spoiled,) = Block(block.frame, _has_nan(var), [result], repeated=block.repeated).emit()
        with block.frame.function.when(block.register(spoiled), rare=True):
            run_reference(block, equation, [result])
    return [block.frame.located(result)]


def _has_nan(like: Atom) -> Program:
    array, axes = Var(like.type), tuple(range(like.type.ndim))
    nans, found = Var(ArrayType(like.type.shape, bool)), Var(ArrayType((), bool))
    equations = (
        Equation(primitives.ufunc(np.isnan), (array,), (nans,)),
        Equation(primitives.reduce, (nans,), (found,), {"combine": np.logical_or, "axes": axes}),
    )
    return Program((array,), equations, (found,))
