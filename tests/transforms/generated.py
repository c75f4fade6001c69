"""Seeded programs of a scalar, a vector and a matrix, written straight into the IR."""

import numpy as np

from numlift.ir import ArrayType, Symbol, check
from numlift.ops import Failure, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import (
    branch,
    index,
    loop,
    row,
    section,
    set_row,
    set_section,
    stage,
)
from numlift.passes.autodiff.forward import jvp
from numlift.passes.autodiff.reverse import vjp
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import inline

N = 4
SHAPES = [(), (N,), (N, N)]
TYPES = [ArrayType(shape, np.float64) for shape in SHAPES]


def inputs(seed, batch=()):
    rng = np.random.default_rng([seed, *batch])
    return [np.asarray(rng.uniform(-1, 1, (*batch, *shape))) for shape in SHAPES]


def program_of(function, types=TYPES):
    program, captured = stage(lambda values: function(*values), types)
    assert not captured
    check(program)
    return program


def generate(seed, depth):
    """``depth`` is how far loops and conditionals may nest."""
    writer = Writer(np.random.default_rng(seed))
    return program_of(lambda *state: writer.block(list(state), depth, [], length=4))


def sized(value, upper=N):
    symbol = Symbol("k", 0, upper)
    p.define_size.bind(value, defines=symbol)
    return symbol.size


class Writer:
    """Each statement maps ``[scalar, vector, matrix]`` to another, and keeps them of order one."""

    def __init__(self, rng):
        self.rng = rng

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def block(self, state, depth, counters, length=2):
        plain = [self.arithmetic, self.contraction, self.layout, self.elements, self.indices]
        plain += [self.elements, self.reduction, self.run_time_size]
        control = [self.for_loop, self.for_loop, self.while_loop, self.cond, self.with_rule]
        for _ in range(length):
            if depth and self.rng.random() < 0.5:
                state = self.pick(control)(state, depth - 1, counters)
            else:
                state = self.pick(plain)(*state, counters)
        return state

    def position(self, s, v, counters):
        """An index in range, which is constant or depends on a loop or on the data."""
        options = [lambda: index(int(self.rng.integers(N))), lambda: np.sum(v[1:] > s)]
        options += [lambda i=i: (i + int(self.rng.integers(2))) % N for i in counters * 2]
        return self.pick(options)()

    def arithmetic(self, s, v, m, counters):
        f = self.pick([np.sin, np.tanh, np.arctan, lambda x: x / (2 + x * x), np.cos])
        g = self.pick([np.add, np.subtract, np.multiply, np.logaddexp, np.maximum])
        return self.pick(
            [
                lambda: [f(g(s, v[1])), v, m],
                lambda: [s, f(g(v, 0.7 * s)), m],
                lambda: [s, v, f(g(m, v[:, None] + 0.1))],
                lambda: [s, np.where(v > 0.1, (1.5 + f(v)) ** np.sin(s), -v) / 2, m],
            ]
        )()

    def contraction(self, s, v, m, counters):
        return self.pick(
            [
                lambda: [s, np.sin(m @ v), m],
                lambda: [np.sin(v @ m @ v), v, m],
                lambda: [s, v, np.sin(m.T @ (m + v))],
                lambda: [s, np.sin(np.einsum("ij,ji->i", m, np.broadcast_to(v, (N, N)))), m],
                lambda: [s, v, np.sin(np.broadcast_to(v, (N, N)) @ m)],
            ]
        )()

    def layout(self, s, v, m, counters):
        return self.pick(
            [
                lambda: [s, np.concatenate([v[:0:-1], s[None]]), m],
                lambda: [s, v, m.T[::-1]],
                lambda: [s, m.reshape(2, 2 * N)[1, 1::2] * np.cos(v), m],
                lambda: [s, v, np.concatenate([m[1:], v[None]])],
                lambda: [np.stack([s, v[0], m[1:][1:, 2:][0, 1]])[self.rng.integers(3)], v, m],
            ]
        )()

    def elements(self, s, v, m, counters):
        i, j = self.position(s, v, counters), self.position(s, v, counters)
        combine = self.pick([None, np.add, np.subtract, np.multiply])
        corner = np.sin(s * row(row(m, j), i)).reshape(1, 1)
        return self.pick(
            [
                lambda: [s, set_row(v, i, np.sin(row(v, j) * s + row(v, i))), m],
                lambda: [np.sin(s + row(v, i) * row(row(m.T, i), j)), v, m],
                lambda: [s, v, p.update_window(m, corner, i, j, steps=(1, 1), combine=combine)],
                lambda: [s, v, set_row(m, i, np.sin(row(m, j) * v))],
                lambda: [s, set_section(v, 0, i, np.sin(section(v, 0, j, 2, -1) + s)), m],
            ]
        )()

    def indices(self, s, v, m, counters):
        places = self.rng.integers(N, size=3) + 0 * self.position(s, v, counters)
        places = (places + self.position(s, v, counters)) % N
        combine = self.pick([None, np.add, np.multiply])
        where = {"axes": (self.pick([0, 1]),), "batch": 0}
        if self.rng.random() < 0.5:
            update = np.sin(m[places, places[::-1]] + s)
            return [s, p.scatter(v, update, places, axes=(0,), batch=0, combine=combine), m]
        update = np.sin(p.gather(m, places[::-1], **where) * v + v[:3, None])
        return [s, v, p.scatter(m, update, places, **where, combine=combine)]

    def reduction(self, s, v, m, counters):
        axis = self.pick([0, 1])
        return self.pick(
            [
                lambda: [np.sin(np.sum(m) + s), v, m],
                lambda: [s, np.sin(np.prod(m + v, axis=axis)), m],
                lambda: [np.sin(s + np.prod(1 + m / 4)), v, m],
                lambda: [s, np.sin(v + np.max(m, axis=axis)), m],
                lambda: [s, v, np.sin(np.cumsum(m, axis=axis))],
                lambda: [s, np.sin(np.cumprod(v + s)), m],
            ]
        )()

    def run_time_size(self, s, v, m, counters):
        size = sized(self.position(s, v, counters), N - 1)
        head, part = section(v, 0, 0, size), section(row(m, 1), 0, 1, size)
        return self.pick(
            [
                lambda: [np.sin(s + np.sum(head * np.sin(part))), v, m],
                lambda: [s, set_section(v, 0, 1, np.sin(head * part + s)), m],
                lambda: [np.sin(s + np.prod(head + part)), v, m],
            ]
        )()

    def changing(self, state, depth, counters):
        """A nested block that replaces some of the state, and the part that it replaces."""
        slots = self.pick([[0], [1], [0, 1], [0, 2], [0, 1, 2], [0, 1, 2]])

        def merged(values):
            return [dict(zip(slots, values, strict=True)).get(j, x) for j, x in enumerate(state)]

        def run(values, more=()):
            after = self.block(merged(values), depth, [*counters, *more])
            return [after[j] for j in slots]

        return [state[j] for j in slots], run, merged

    def for_loop(self, state, depth, counters):
        initial, run, merged = self.changing(state, depth, counters)
        count = self.pick([index(2), index(3), self.position(*state[:2], counters) - 1])
        return merged(loop([count], initial, lambda i, carried: run(carried, i)))

    def while_loop(self, state, depth, counters):
        initial, run, merged = self.changing(state, depth, counters)

        def step(_, carried):
            count, after = carried[1], run(carried[2:], [carried[1]])
            p.fail_if.bind(count > 2, error=Failure(AssertionError, "a finished element ran on"))
            return [(np.sum(after[0]) > -0.3) & (count < 2), count + 1, *after]

        start = self.pick([filled((), True, bool), state[0] > -0.5])
        return merged(loop([], [start, index(0), *initial], step)[2:])

    def cond(self, state, depth, counters):
        initial, run, merged = self.changing(state, depth, counters)
        condition = self.pick([state[1][0] > 0.05, self.position(*state[:2], counters) > 1])

        def if_true():
            p.fail_if.bind(~condition, error=Failure(AssertionError, "the wrong branch ran"))
            return run(initial)

        if_false = self.pick([lambda: initial, lambda: run(initial)])
        return merged(branch(condition, if_true, if_false))

    def with_rule(self, state, depth, counters):
        """A block whose true derivative is given as a custom rule, or that is a checkpoint."""
        program, counts = stage(lambda xs: self.block(xs, depth, counters), TYPES)
        arguments, form = [*state, *counts], self.pick(list(RuleKind))
        varied = [n < len(state) for n in range(len(arguments))]
        outputs = inline(program, arguments)
        if form is RuleKind.CHECKPOINT:
            return override.bind(*outputs, *arguments, rule=Rule(form, program, 3, len(arguments)))

        def linear(given):
            if form is RuleKind.JVP:
                return inline(jvp(program, varied), [*arguments, *given])[3:]
            return vjp(program, arguments, varied, [True] * 3)[1](given)

        derivative, residuals = stage(linear, TYPES)
        return override.bind(*outputs, *state, *residuals, rule=Rule(form, derivative, 3, 3))
