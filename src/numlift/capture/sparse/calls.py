"""What a call of a sparse matrix's method, or of a function that joins matrices, becomes.

On constants it is SciPy's own call. Otherwise its name chooses a rule.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np
import scipy.sparse

from numlift import ops
from numlift.capture.plain import adopt, is_known, leaves, lift, mapped, realised, to_value
from numlift.capture.sparse import UFUNCS, arithmetic, instances, rearranging, reductions
from numlift.capture.sparse.construction import constructed
from numlift.capture.sparse.matrices import CLASSES, SparseMatrix, fixed, of_real, scipy_class

Function = Callable[..., Any]

_ELEMENTWISE = "__abs__ __neg__ __round__ astype ceil floor imag power real sign trunc"
_FUNCTIONS = "bmat block_array block_diag hstack vstack kron tril triu"
_NAMES: dict[Function, str] = {
    arithmetic.added: "__add__ __radd__ __sub__ __rsub__",
    arithmetic.divided: "__truediv__",
    arithmetic.elementwise: _ELEMENTWISE + UFUNCS,
    arithmetic.extremum: "maximum minimum",
    arithmetic.multiplied: "multiply",
    arithmetic.scaled_in_place: "__imul__ __itruediv__",
    arithmetic.product: "__matmul__ __rmatmul__ dot",
    arithmetic.star: "__mul__ __rmul__",
    arithmetic.to_dense: "toarray todense",
    arithmetic.with_number: "__ne__ __lt__ __le__ __gt__ __ge__ __eq__",
    rearranging.changed: "sum_duplicates sort_indices resize prune",
    rearranging.converted: "tocsr tocsc tocoo todia tobsr tolil todok",
    rearranging.kronecker: "kron",
    rearranging.items: "__getitem__",
    rearranging.moved: "diagonal getrow getcol reshape sorted_indices tril triu",
    rearranging.stacked: "bmat block_array block_diag hstack vstack",
    rearranging.transposed: "transpose",
    rearranging.with_diagonal: "setdiag",
    rearranging.with_items: "__setitem__",
    reductions.count: "nnz getnnz",
    reductions.count_nonzero: "count_nonzero",
    reductions.extreme: "max min",
    reductions.summed: "sum",
    lambda _, matrix: matrix.copy(): "copy",
    lambda _, matrix: instances.update(matrix, matrix.dropping_zeros()): "eliminate_zeros",
    lambda _, matrix, other: NotImplemented: "__iadd__ __isub__",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
# These change their matrix.
_IN_PLACE = {"__imul__", "__itruediv__", "__iadd__", "__isub__", "__setitem__", "setdiag"}
_IN_PLACE |= {"eliminate_zeros", *_NAMES[rearranging.changed].split()}
# SciPy's code for these only calls other methods, so capture follows it.
_FOLLOWED = {"asformat", "asfptype", "conj", "mean", "trace"}
_FOLLOWED |= {"getH", "get_shape", "getformat", "getmaxprint"}
_PROPERTIES = ("dtype", "nnz", "real", "imag")


def functions() -> Iterator[Function]:
    """All the functions of SciPy's that ``standing_for`` replaces."""
    yield from (getattr(scipy.sparse, name) for name in _FUNCTIONS.split())
    for base in {base for cls in CLASSES for base in cls.__mro__}:
        for name, member in vars(base).items():
            is_public = name[0] != "_" and name not in _FOLLOWED
            if isinstance(member, property) and name in _PROPERTIES and member.fget is not None:
                yield member.fget
            elif type(member) is FunctionType and (is_public or name in (*_RULES, "__init__")):
                yield member


def standing_for(function: Function) -> Function:
    """What captured code calls in place of ``function``. It has the same signature."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        name = function.__name__
        if name == "__init__":
            return _initialise(*args, **options)
        if name in ("__getitem__", "__setitem__") and (key := instances.element_key(*args[:2])):
            if name == "__getitem__":
                return instances.element(args[0], key)
            if not (scipy_class(args[2]) or isinstance(args[2], np.ndarray | list | tuple)):
                number = instances.recording().clone(args[0].dtype.type)(args[2])
                vars(args[0])[instances.WRITTEN][key] = number
                return None
        has_matrix = any(isinstance(x, np.matrix) for x in args)
        args, options = mapped(_read, (args, options))
        if name == "dtype":
            return args[0].dtype
        result = _applied(function, args, options)
        if not (has_matrix and isinstance(result, np.ndarray)) or isinstance(result, np.matrix):
            return result
        keeps_class = "sub" in name or not args[0].is_array
        return instances.as_dense(to_value(result), is_matrix=keeps_class)

    return call


def _read(x: Any) -> Any:
    if scipy_class(x):
        return instances.read(x)
    if isinstance(x, np.ndarray) and x.__class__ not in (np.ndarray, np.memmap):
        if not isinstance(x, np.matrix):
            raise ops.unsupported(f"a sparse matrix with a {x.__class__.__name__}", "Convert it.")
        return instances.recording().clone(np.asarray)(x)
    return x


def _applied(function: Function, args: Any, options: Any) -> Any:
    if _are_constant((args, options)):
        return _on_constants(function, args, options)
    if (name := function.__name__) not in _RULES:
        what = f"`{name}` of a sparse matrix with traced data"
        raise ops.unsupported(what, "Use its other methods, or convert it with .toarray().")
    result = _RULES[name](function, *args, **options)
    return instances.as_instance(result) if isinstance(result, SparseMatrix) else result


def _are_constant(arguments: Any) -> bool:
    return all(
        x.is_constant if isinstance(x, SparseMatrix) else is_known(realised(x))
        for x in leaves(arguments)
    )


def _on_constants(function: Function, args: Any, options: Any) -> Any:
    """Make SciPy's own call on copies, and give the result tracers that can be written to."""
    matrices = [x for x in leaves((args, options)) if isinstance(x, SparseMatrix)]
    reals = {id(x): x.template(realised(x.data)) for x in matrices}
    real_args, real_options = mapped(lambda x: reals.get(id(x), x), realised((args, options)))
    result = function(*real_args, **real_options)
    if function.__name__ in _IN_PLACE and result is not NotImplemented:
        instances.update(args[0], of_real(real_args[0]))
    if isinstance(result, np.matrix):
        return instances.as_dense(to_value(np.asarray(result)), is_matrix=True)
    if not scipy_class(result):
        return adopt(result)
    found = of_real(result)
    for matrix in matrices:
        if result is (real := reals[id(matrix)]):
            return matrix.instance
        if found.format in ("csr", "csc", "coo") and _is_same_memory(
            found.data, of_real(real).data
        ):
            found = (
                found.with_data(matrix.data)
                if np.array_equal(found.data, realised(matrix.data))
                else found
            )
    return instances.as_instance(found)


def _is_same_memory(first: Any, second: Any) -> bool:
    return bool(first.__array_interface__ == second.__array_interface__)


def _initialise(instance: Any, source: Any, *args: Any, **options: Any) -> None:
    cls, source = scipy_class(instance), mapped(_read, source)
    arguments = dict(zip(list(inspect.signature(cls).parameters)[1:], args, strict=False)) | options
    is_sizes = type(source) is tuple and all(isinstance(x, int | np.integer) for x in source)
    if is_sizes:
        matrix = of_real(cls(fixed(source), **fixed(arguments)))
    elif (
        type(source) is not tuple
        and _are_constant((source, arguments))
        and not isinstance(source, SparseMatrix)
    ):
        matrix = of_real(cls(realised(source), **realised(arguments)))
    else:
        matrix = constructed(cls, source, **arguments)
    instances.fill(instance, matrix)


def on_graph(function: Function, args: Any, options: Any) -> Any:
    """A compiled function of ``csgraph``, which can only be given constants."""
    args, options = mapped(_read, (tuple(args), options))
    if not _are_constant((args, options)):
        what = f"`scipy.sparse.csgraph.{function.__name__}` of traced values"
        raise ops.unsupported(what, "Call it outside the transformed function.")
    return _on_constants(function, args, options)


def compressed_arrays(instance: Any) -> tuple[Any, ...]:
    """The data, indices and pointers of a CSR or CSC matrix, and which entries SciPy stores."""
    matrix = instances.read(instance)
    stored = True if matrix.stored is None else lift(matrix.stored)
    return matrix.data, matrix.pattern["indices"], matrix.pattern["indptr"], stored


def constant_call(function: Function, instance: Any, **options: Any) -> Any:
    """SciPy's own result if the matrix is the same at every call, and otherwise None."""
    matrix = instances.read(instance)
    return (
        function(matrix.template(realised(matrix.data)), **options) if matrix.is_constant else None
    )


def warn_of_format(formats: tuple[str, ...]) -> None:
    """Give SciPy's advice once, at capture, since the program converts nothing but data."""
    message = f"the solver converts the matrix, which is not in the format {' or '.join(formats)}"
    warnings.warn(message, scipy.sparse.SparseEfficiencyWarning, stacklevel=2)
