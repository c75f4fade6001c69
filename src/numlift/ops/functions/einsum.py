"""Einstein's summation, as a sequence of pairwise contractions."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import Size
from numlift.ir.value import Value
from numlift.ops.binding import DType, implements
from numlift.ops.broadcasting import broadcast_shapes, permuted, varying
from numlift.ops.conversion import as_array, cast, common_dtype, constant
from numlift.ops.emit import Failure
from numlift.ops.functions.creation import check_casting
from numlift.ops.functions.matrices import diagonal
from numlift.ops.functions.products import contract
from numlift.ops.functions.reductions import total
from numlift.ops.matching import equal_size, respell

# A letter, or a negative number for an axis under an ellipsis, counted from its end.
Label = str | int

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
# What a run-time size is taken to be when choosing the order of contraction.
_LARGE = 10_000


class _Term(NamedTuple):
    value: Value
    labels: list[Label]


@implements(np.einsum, ignoring=["optimize", "order"])
def einsum(*operands: Any, dtype: DType | None = None, casting: str = "safe") -> Value:
    subscripts, arrays = _separate(operands)
    inputs, output = _parse(subscripts, [x.ndim for x in arrays])
    dtype = dtype or common_dtype(*arrays)
    for x in arrays:
        check_casting(x.dtype, dtype, casting)
    terms = [_diagonals(cast(x, dtype), labels) for x, labels in zip(arrays, inputs, strict=True)]
    sizes = {label: _size_of(label, terms) for label in dict.fromkeys(itertools.chain(*inputs))}
    terms = [_fitted(term, sizes) for term in terms]
    terms = [_summed(term, _wanted(terms, output, [k])) for k, term in enumerate(terms)]
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: _cost(terms, output, pair, sizes))
        merged = _contracted(terms[i], terms[j], _wanted(terms, output, [i, j]))
        terms = [merged, *(term for k, term in enumerate(terms) if k not in (i, j))]
    return permuted(terms[0].value, [terms[0].labels.index(label) for label in output])


def _separate(operands: tuple[Any, ...]) -> tuple[str, list[Value]]:
    """The subscripts and the arrays, from either way of calling."""
    if len(operands) < 2:
        raise ValueError("must specify the einstein sum subscripts string and at least one operand")
    if isinstance(operands[0], str):
        return operands[0], [as_array(x) for x in operands[1:]]

    def spell(axes: Any) -> str:
        numbers = constant(list(axes), "a subscript of `numpy.einsum`")
        if any(k is not ... and not 0 <= k < len(_LETTERS) for k in numbers):
            raise ValueError("subscript is not within the valid range [0, 52)")
        return "".join("..." if k is ... else _LETTERS[k] for k in numbers)

    output = f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, [as_array(x) for x in operands[:-1:2]]


def _parse(subscripts: str, ndims: list[int]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(ndims):
        raise ValueError(f"{subscripts!r} names {len(texts)} operands, but got {len(ndims)}")
    spares = [ndim - len(text.replace("...", "")) for text, ndim in zip(texts, ndims, strict=True)]
    inputs = list(map(_labels, texts, spares))
    counts = Counter(left.replace(",", "").replace("...", ""))
    implied = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    output = _labels(right if arrow else implied, max(spares))
    if len(set(output)) < len(output) or not set(output) <= set(itertools.chain(*inputs)):
        raise ValueError(f"an output subscript of {subscripts!r} is repeated, or is in no input")
    return inputs, output


def _labels(text: str, spare: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"invalid subscripts {text!r} in einstein sum: they must be letters")
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(f"the subscripts {text!r} do not match the number of dimensions")
    return [*before, *range(-spare, 0), *after]


def _diagonals(x: Value, labels: list[Label]) -> _Term:
    """A term in which no label is repeated."""
    for i, j in itertools.combinations(range(x.ndim), 2):
        if labels[i] == labels[j]:
            message = f"dimensions for collapsing index {labels[i]!r} don't match ({{}} != {{}})"
            size = equal_size([x.shape[i], x.shape[j]], Failure(ValueError, message))
            x = respell(x, [size if k in (i, j) else n for k, n in enumerate(x.shape)])
            rest = [label for k, label in enumerate(labels) if k not in (i, j)]
            return _diagonals(diagonal(x, 0, i, j), [*rest, labels[i]])
    return _Term(x, labels)


def _size_of(label: Label, terms: list[_Term]) -> Size:
    shapes = ((x.shape[labels.index(label)],) for x, labels in terms if label in labels)
    return broadcast_shapes(*shapes)[0]


def _fitted(term: _Term, sizes: dict[Label, Size]) -> _Term:
    """The term without the axes along which it is stretched."""
    x, kept = varying(term.value, [sizes[label] for label in term.labels])
    return _Term(x, [term.labels[k] for k in kept])


def _wanted(terms: list[_Term], output: list[Label], without: Any) -> set[Label]:
    return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in without))


def _summed(term: _Term, wanted: set[Label]) -> _Term:
    axes = tuple(k for k, label in enumerate(term.labels) if label not in wanted)
    kept = [label for label in term.labels if label in wanted]
    return _Term(total(term.value, axes, term.value.dtype), kept)


def _cost(
    terms: list[_Term], output: list[Label], pair: tuple[int, int], sizes: dict[Label, Size]
) -> tuple[bool, int, int]:
    """Outer products go last. Otherwise prefer what shrinks the terms most, then the least work."""

    def volume(labels: set[Label]) -> int:
        return math.prod(n if isinstance(n := sizes[label], int) else _LARGE for label in labels)

    a, b = (set(terms[k].labels) for k in pair)
    growth = volume((a | b) & _wanted(terms, output, pair)) - volume(a) - volume(b)
    return a.isdisjoint(b), growth, volume(a | b)


def _contracted(a: _Term, b: _Term, wanted: set[Label]) -> _Term:
    shared = {
        label: (a.labels.index(label), k) for k, label in enumerate(b.labels) if label in a.labels
    }
    batch = [label for label in shared if label in wanted]
    summed = [pair for label, pair in shared.items() if label not in wanted]
    labels = [*batch, *(label for label in a.labels + b.labels if label not in shared)]
    if summed:
        return _Term(contract(a.value, b.value, summed, [shared[label] for label in batch]), labels)
    return _Term(_aligned(a, labels) * _aligned(b, labels), labels)


def _aligned(term: _Term, labels: list[Label]) -> Value:
    x = permuted(term.value, [term.labels.index(label) for label in labels if label in term.labels])
    return x[tuple(slice(None) if label in term.labels else None for label in labels)]
