"""Seeded programs made straight from the primitives, to test the scheduler and code generator.

Floats hold small whole numbers wherever possible, so that the order of a sum does not
matter and a comparison cannot tip either way.
"""

import functools
import math
import random

import numpy as np

from numlift.ir import ArrayType, Builder, Dim, Literal, Symbol
from numlift.ir.sizes import larger, product, smaller, substitute
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p

EXTENTS = [0, 1, 2, 2, 3, 3, 4, 5, 8, 9, 9, 11, 16, 17, 37, 64]
LONG_EXTENTS = [300, 1001, 4100]
DTYPES = [np.float64] * 4 + [np.float32, np.int64, np.int32, np.bool_]


class Failure(Exception):
    pass


def integer(value):
    return p.size_value(size=value) if isinstance(value, Dim) else filled((), value, np.int64)


class Generator:
    """A ``wide`` one adds NaN, narrow integers, index algebra, stencils and a second long axis."""

    def __init__(self, seed, wide=False):
        self.wide = wide
        self.dtypes = DTYPES + [np.int8, np.int16] * wide
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.extents = self.random.sample(EXTENTS, 4)
        self.limit = 20_000
        if self.chance(0.3):
            self.extents[0] = self.random.choice(LONG_EXTENTS)
            self.limit = 600_000
        if wide and self.chance(0.3):
            self.extents[1] = self.random.choice([70, 128, 257])
        self.has_nan = wide and self.chance(0.2)
        self.sizes = {}  # The value of each run-time size, or a bound on it.
        if self.chance(0.3):
            symbol = Symbol("n")
            self.sizes[symbol], self.extents[0] = self.extents[0], symbol.size
        self.pool = []
        self.depth = 0

    def chance(self, probability):
        return self.random.random() < probability

    def count(self, shape):
        return math.prod(max(substitute(size, self.sizes), 1) for size in shape)

    def shape(self):
        while True:
            shape = tuple(
                self.random.choices(self.extents, k=self.random.choice([0, 1, 1, 2, 2, 3]))
            )
            if self.count(shape) <= self.limit:
                return shape

    def data(self, shape, dtype):
        values = self.rng.integers(-4, 5, substitute(shape, self.sizes))
        if self.has_nan and np.dtype(dtype).kind == "f":
            values = np.where(self.rng.random(np.shape(values)) < 0.02, np.nan, values)
        return np.asarray(values > 0 if dtype is np.bool_ else values).astype(dtype)

    def laid_out(self, array):
        """The same values with other strides, and read-only."""
        style = self.random.randrange(6) if array.ndim else 5
        if style == 0:
            array = np.asfortranarray(array)
        elif style == 1:
            array = np.repeat(array, 2, -1)[..., ::2]
        elif style == 2:
            array = array[::-1].copy()[::-1]
        array.flags.writeable = False
        return array

    def program(self):
        with Builder() as builder:
            shapes = [(self.extents[0],)] + [self.shape() for _ in range(self.random.randint(1, 3))]
            types = [ArrayType(shape, self.random.choice(self.dtypes)) for shape in shapes]
            arguments = [self.laid_out(self.data(t.shape, t.dtype.type)) for t in types]
            self.pool = [Value(builder.add_input(type)) for type in types]
            self.grow(self.random.randint(2, 16))
            outputs = [self.pool[-1], *(self.pick() for _ in range(self.random.randint(0, 3)))]
            if self.chance(0.5):
                outputs.append(self.rounding(self.pick()))
            return builder.finish([value.atom for value in outputs]), arguments

    def grow(self, steps):
        plain = [self.binary] * 5 + [self.reduce] * 2 + [self.window, self.update] * 2
        plain += [self.unary, self.outer, self.transpose, self.reshape, self.concatenate, self.dot]
        plain += [self.gather, self.scatter, self.accumulate, self.select, self.dear, self.check]
        plain += [self.stencil, self.algebra] * 2 * self.wide
        nested = [self.for_loop, self.while_loop, self.cond, self.resized] if self.depth < 2 else []
        for _ in range(steps):
            value = self.random.choice(plain + nested)(self.pick())
            if value is not None and self.count(value.shape) <= self.limit:
                self.pool.append(value)

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.chance(0.6) else self.pool)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else p.convert(x, dtype=np.dtype(dtype))

    def numeric(self, x):
        return self.cast(x, np.float64) if x.dtype == bool else x

    def small(self, x):
        return x if x.dtype == bool else p.ufunc(np.fmod)(x, filled(x.shape, 7, x.dtype))

    def like(self, shape, dtype):
        """Some value of this type, made from another by broadcasting if one fits."""
        for other in self.random.sample(self.pool, len(self.pool)):
            free, axes = self.random.sample(range(len(shape)), len(shape)), []
            for size in other.shape:
                axes += [next((d for d in free if shape[d] == size and d not in axes), None)]
            if None not in axes and (axes or not shape or self.chance(0.2)):
                order = tuple(int(d) for d in np.argsort(axes))
                moved = p.transpose(self.cast(other, dtype), axes=order)
                return p.broadcast(moved, shape=tuple(shape), axes=tuple(sorted(axes)))
        if shape and self.chance(0.5):
            d = self.random.randrange(len(shape))
            ramp = self.cast(self.small(p.iota(size=shape[d])), dtype)
            return p.broadcast(ramp, shape=tuple(shape), axes=(d,))
        if all(isinstance(size, int) for size in shape):
            return Value(Literal(self.data(tuple(shape), np.dtype(dtype).type)))
        return filled(tuple(shape), 1, dtype)

    def unary(self, x):
        if self.chance(0.3):
            return self.cast(x, self.random.choice(self.dtypes))
        return p.ufunc(self.random.choice([np.negative, np.absolute, np.sign]))(self.numeric(x))

    def dear(self, x):
        """Costly, so that it is stored or hoisted, and rounded, so that it is exact."""
        x = self.cast(x, np.float64)
        wave = p.ufunc(self.random.choice([np.sin, np.tanh, np.arctan]))(x)
        return p.ufunc(np.rint)(p.ufunc(np.multiply)(wave, filled(x.shape, 3.1, x.dtype)))

    def rounding(self, x):
        x = p.ufunc(np.exp)(self.cast(x, np.float64))
        return p.reduce(x, combine=np.add, axes=self.axes(x))

    def binary(self, x):
        x = self.numeric(x)
        names = [np.add, np.subtract, np.multiply, np.maximum, np.less, np.equal]
        other = self.like(x.shape, x.dtype)
        if x.dtype.kind == "f" and self.chance(0.2):
            return self.small(p.strong_multiply(x, other))
        return self.small(p.ufunc(self.random.choice(names))(x, other))

    def algebra(self, x):
        """A run of int64 arithmetic, which the compiler treats as it does indices."""
        x = self.cast(self.dear(x) if self.chance(0.4) else x, np.int64)
        names = [np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.minimum]
        for name in self.random.choices(names, [3, 3, 2, 1, 1, 1], k=self.random.randint(1, 3)):
            constant = filled(x.shape, self.random.choice([-3, -1, 2, 3, 5]), np.int64)
            x = p.ufunc(name)(x, constant if self.chance(0.5) else self.like(x.shape, np.int64))
        return self.random.choice([self.window, self.stencil, self.reduce, self.transpose])(x)

    def select(self, x):
        return p.select(self.like(x.shape, bool), x, self.like(x.shape, x.dtype))

    def outer(self, x):
        d, size = self.random.randint(0, x.ndim), self.random.choice(self.extents)
        shape = (*x.shape[:d], size, *x.shape[d:])
        if len(shape) > 4 or self.count(shape) > self.limit:
            return None
        axes = tuple(axis for axis in range(len(shape)) if axis != d)
        wide = p.broadcast(x, shape=shape, axes=axes)
        return self.binary(wide) if self.chance(0.8) else wide

    def axes(self, x):
        return tuple(d for d in range(x.ndim) if self.chance(0.55))

    def combiner(self, x):
        if x.dtype == bool:
            return self.random.choice([np.logical_or, np.logical_and])
        return self.random.choice([np.add] * 3 + [np.maximum, np.minimum])

    def bounded(self, x, combine):
        """Without the huge or infinite identity of a maximum."""
        if combine in (np.maximum, np.minimum):
            x = p.ufunc(combine)(x, filled(x.shape, -9 if combine is np.maximum else 9, x.dtype))
        return self.small(x)

    def reduce(self, x):
        combine = self.combiner(x)
        return self.bounded(p.reduce(x, combine=combine, axes=self.axes(x)), combine)

    def accumulate(self, x):
        if x.ndim:
            axis = self.random.randrange(x.ndim)
            return self.small(p.accumulate(x, combine=self.combiner(x), axis=axis))

    def transpose(self, x):
        return p.transpose(x, axes=tuple(self.random.sample(range(x.ndim), x.ndim)))

    def reshape(self, x):
        sizes = self.random.sample(x.shape, x.ndim) + [1] * self.chance(0.3)
        if len(sizes) > 1 and self.chance(0.6):
            d = self.random.randrange(len(sizes) - 1)
            sizes[d : d + 2] = [product(sizes[d : d + 2])]
        elif sizes and isinstance(sizes[0], int) and sizes[0] % 2 == 0:
            sizes[:1] = [sizes[0] // 2, 2]
        return p.reshape(x, shape=tuple(sizes)) if len(sizes) <= 4 else None

    def concatenate(self, x):
        if x.ndim:
            d = self.random.randrange(x.ndim)
            shape = (*x.shape[:d], self.random.choice(self.extents), *x.shape[d + 1 :])
            if self.count(shape) <= self.limit:
                parts = [x, self.like(shape, x.dtype), x][: self.random.randint(2, 3)]
                return p.concatenate(*parts, axis=d)

    def geometry(self, x):
        starts, shape, steps = [], [], []
        for extent in x.shape:
            step = self.random.choice([1, 1, 1, 1, -1, 2, -3])
            most = (extent + abs(step) - 1) // abs(step)
            size = self.random.choice(
                [most, most, larger(most - 1, 0), smaller(most, 1), most // 2]
            )
            fixed = integer(self.random.randint(-1, 4))
            starts.append(fixed if self.chance(0.6) else self.like((), np.int64))
            shape.append(size)
            steps.append(step)
        return starts, tuple(shape), tuple(steps)

    def window(self, x):
        starts, shape, steps = self.geometry(x)
        return p.window(x, *starts, shape=shape, steps=steps)

    def stencil(self, x):
        """A sum of windows at neighbouring places, often written back into the middle."""
        x, margins = self.numeric(x), [self.random.randint(0, 2) for _ in x.shape]
        shape = tuple(larger(size - m, 0) for size, m in zip(x.shape, margins, strict=True))

        def place():
            return [integer(self.random.randint(0, margin)) for margin in margins]

        steps = (1,) * x.ndim
        windows = [p.window(x, *place(), shape=shape, steps=steps) for _ in range(3)]
        total = self.small(functools.reduce(p.ufunc(np.add), windows))
        if self.chance(0.5):
            return total
        return p.update_window(x, total, *place(), steps=steps, combine=None)

    def update(self, x):
        starts, shape, steps = self.geometry(x)
        new = self.like(shape, x.dtype)
        if self.chance(0.4):
            elsewhere = [self.like((), np.int64) for _ in shape]
            new = p.window(x, *elsewhere, shape=shape, steps=steps)
        combine = self.combiner(x) if self.chance(0.5) else None
        return p.update_window(x, new, *starts, steps=steps, combine=combine)

    def indices(self, x):
        batch = self.random.randrange(x.ndim)
        axes = self.random.sample(range(batch, x.ndim), self.random.randint(1, x.ndim - batch))
        shape = x.shape[:batch] + self.shape()[:2]
        rest = tuple(x.shape[d] for d in range(batch, x.ndim) if d not in axes)
        if self.count(shape + rest) > self.limit or len(shape + rest) > 4:
            return None
        indices = [self.like(shape, np.int64) for _ in axes]
        return indices, {"axes": tuple(axes), "batch": batch}, shape + rest

    def gather(self, x):
        if x.ndim and (found := self.indices(x)):
            return p.gather(x, *found[0], **found[1])

    def scatter(self, x):
        if x.ndim and (found := self.indices(x)):
            indices, where, shape = found
            combine = self.combiner(x) if self.chance(0.7) else None
            update = self.like(shape, x.dtype)
            result = p.scatter(x, update, *indices, combine=combine, **where)
            return self.small(result) if combine is np.add else result

    def dot(self, x):
        roles = [self.random.choice("bcf") for _ in x.shape]
        shared = [d for d, role in enumerate(roles) if role != "f"]
        shared = self.random.sample(shared, len(shared))
        shape = tuple(x.shape[d] for d in shared) + self.shape()[:1]
        if max(self.count(shape), self.count(x.shape + shape[len(shared) :])) > 4 * self.limit:
            return None
        batch, contract = (
            (own := tuple(d for d in shared if roles[d] == role), tuple(map(shared.index, own)))
            for role in "bc"
        )
        strong = x.dtype.kind == "f" and self.chance(0.3)
        other = self.like(shape, x.dtype)
        return self.small(p.dot(x, other, batch=batch, contract=contract, strong=strong))

    def check(self, x):
        x = self.cast(x, np.int64)
        threshold = 5 if self.chance(0.15) else 10**6
        failed = p.ufunc(np.greater)(x, filled(x.shape, threshold, np.int64))
        p.fail_if.bind(failed, x, error=Failure)

    def nested(self, types, results):
        """A body with inputs of these types, and the enclosing values that it uses."""
        outer, self.depth = self.pool, self.depth + 1
        with Builder() as builder:
            inputs = [Value(builder.add_input(type)) for type in types]
            self.pool = outer + inputs
            self.grow(self.random.randint(0, 4))
            program = builder.finish([value.atom for value in results(inputs)])
        self.pool, self.depth = outer, self.depth - 1
        return program, [Value(var) for var in builder.captured]

    def changed(self, x):
        for _ in range(self.random.randint(0, 2)):
            style = self.random.randrange(4)
            if style == 3:
                x = self.like(x.shape, x.dtype)
            elif style == 2 and (scattered := self.scatter(x)) is not None:
                x = scattered
            else:
                x = self.update(x)
            self.pool.append(x)
        return x

    def carried(self, x):
        return [
            x,
            *(self.random.choice([x, self.pick()]) for _ in range(self.random.randint(0, 2))),
        ]

    def finish_loop(self, results):
        self.pool += [self.small(value) if self.chance(0.5) else value for value in results]

    def for_loop(self, x):
        state = self.carried(x)
        types = [ArrayType((), np.int64)] + [value.type for value in state]
        body, fixed = self.nested(types, lambda inputs: list(map(self.changed, inputs[1:])))
        count = integer(self.random.randint(0, 3)) if self.chance(0.7) else self.few()
        self.finish_loop(p.for_loop.bind(count, *state, *fixed, body=body))

    def few(self):
        return p.ufunc(np.minimum)(self.modest(), integer(3))

    def modest(self):
        """Some integer, but not the lowest, which a NaN converts to."""
        return p.ufunc(np.maximum)(self.like((), np.int64), integer(-1000))

    def while_loop(self, x):
        def results(inputs):
            left = p.ufunc(np.subtract)(inputs[1], integer(1))
            return [p.ufunc(np.greater)(left, integer(0)), left, *map(self.changed, inputs[2:])]

        state = [self.like((), bool), self.few(), *self.carried(x)]
        body, fixed = self.nested([value.type for value in state], results)
        self.finish_loop(p.while_loop.bind(*state, *fixed, body=body))

    def cond(self, x):
        state, outer = self.carried(x), self.pool
        operands = [*state, self.pick(), self.like((), np.int64)]
        types, branches = [value.type for value in operands], []
        self.pool = []
        for _ in range(2):
            branches += self.nested(types, lambda v: list(map(self.changed, v[: len(state)])))[:1]
        self.pool = outer
        flag = self.like((), bool)
        self.finish_loop(p.cond.bind(flag, *operands, if_true=branches[0], if_false=branches[1]))

    def resized(self, x):
        """A leading part of an array, whose length depends on the data."""
        if not x.ndim:
            return None
        symbol, extent = Symbol("m", 0, x.shape[0]), x.shape[0]
        wanted = p.ufunc(np.absolute)(self.modest())
        wanted = p.ufunc(np.multiply)(wanted, integer(self.random.choice([1, 5, 300])))
        p.define_size.bind(p.ufunc(np.minimum)(wanted, integer(extent)), defines=symbol)
        self.sizes[symbol] = substitute(extent, self.sizes)
        zeros = [integer(0)] * x.ndim
        part = p.window(x, *zeros, shape=(symbol.size, *x.shape[1:]), steps=(1,) * x.ndim)
        if self.depth:
            return self.small(p.reduce(self.numeric(part), combine=np.add, axes=(0,)))
        return part
