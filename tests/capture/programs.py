"""Random Python programs with loops, views, masks, branches and writes.

Each is ``f(x, m, n)`` for a vector, a square matrix and an integer, and writes to its arguments.
"""

import importlib.util
import random
import re

import numpy as np

SIZE = 10
VECTORS = ("x", "u", "v")
SCALARS = ("s", "t")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.indices = []  # The loop variables in scope, which are all within range.
        self.in_loop = 0
        self.names = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        i = self.pick(*self.indices, *self.indices, "n", "k", str(self.random.randrange(SIZE)))
        return self.pick(i, i, i, f"{i} - 1", f"-1 - {i}", f"({i} * 3) % {SIZE}", f"{i} // 2")

    def vector(self):
        """An array of full length that can be written."""
        name = self.pick(*VECTORS)
        return self.pick(
            name,
            name,
            name,
            f"{name}[::-1]",
            lambda: f"m[{self.index()}]",
            lambda: f"m.T[{self.index()}]",
            f"m.reshape(-1)[3 : {3 + 2 * SIZE} : 2]",
        )

    def part(self):
        i, j = self.index(), self.index()
        return self.pick(f":{i}", f"{i}:", f"{i} : {j}", f"{i} :: 2", f"{i} : {j} : -1", "2:7")

    def element(self):
        return self.pick(
            lambda: f"{self.pick(*VECTORS)}[{self.index()}]",
            lambda: f"{self.vector()}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
        )

    def scalar(self, depth=2):
        if not depth:
            return self.pick(*SCALARS, self.element, self.element)

        def inner():
            return self.scalar(depth - 1)

        part = self.part()
        return self.pick(
            inner,
            lambda: f"({inner()} {self.pick('+', '-')} {inner()}) * 0.6",
            lambda: f"np.sin({inner()} * {inner()} + {self.index()})",
            lambda: f"math.tanh({inner()}) + 0.1",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()} + 0.05)",
            lambda: f"({inner()} if {self.test(0)} else {self.pick(inner, '0.25')})",
            lambda: f"np.tanh({self.vector()}[{part}] @ {self.vector()}[{part}])",
            lambda: f"np.sum({self.vector()}[{self.mask()}]) / 5",
            lambda: f"sum({self.vector()}[q] for q in range({self.index()})) / 5",
        )

    def array(self):
        return self.pick(
            lambda: f"np.cos({self.vector()} + {self.scalar(1)})",
            lambda: f"({self.vector()} - {self.vector()} * 0.3) * 0.7",
            lambda: f"np.tanh(m @ {self.vector()})",
            lambda: f"{self.vector()}.copy()",
            lambda: f"np.full({SIZE}, {self.scalar(1)})",
            f"np.linspace(-1, 1, {SIZE})",
        )

    def threshold(self):
        return f"{self.random.uniform(-0.6, 0.6):.4f}"

    def mask(self):
        return f"{self.vector()} {self.pick('<', '>')} {self.threshold()}"

    def test(self, depth=1):
        simple = [
            lambda: f"{self.scalar(0)} {self.pick('<', '>')} {self.threshold()}",
            lambda: f"{self.scalar(0)} {self.pick('<', '>')} {self.threshold()}",
            lambda: f"{self.index()} {self.pick('<', '==', '!=', '>=')} {self.index()}",
            lambda: f"-0.5123 < {self.scalar(0)} < {self.threshold()}",
        ]
        joined = [
            lambda: f"{self.test(0)} {self.pick('and', 'or')} {self.test(0)}",
            lambda: f"not {self.test(0)}",
        ]
        return self.pick(*simple, *joined[: 2 * depth])

    def simple_statement(self):
        a, b = self.random.sample(VECTORS, 2)
        part, mask, target = self.part(), self.mask(), self.vector()
        return self.pick(
            lambda: f"{self.pick(*SCALARS)} = {self.scalar()}",
            lambda: f"{self.pick(*SCALARS)} += {self.scalar()} * 0.1",
            lambda: f"{self.element()} = {self.scalar()}",
            lambda: f"{self.element()} {self.pick('+=', '-=')} {self.scalar()} * 0.1",
            # Sides that overlap with unequal strides may be refused.
            lambda: f"{target}[{part}] = {self.pick(a, f'{a}[::-1]')}[{part}]",
            lambda: f"{target}[{part}] *= np.cos({self.scalar(1)})",
            lambda: f"{target}[{mask}] = np.sin({self.vector()}[{mask}]) + 0.1",
            lambda: f"{target}[{mask}] = {self.scalar(1)}",
            lambda: f"{a} += {self.array()} * 0.1",
            lambda: f"{self.pick('u', 'v')} = {self.array()}",
            lambda: self.pick(f"{a}, {b} = {b}, {a}", f"{a} = {target}", *["u, v = v, u"] * 3),
            lambda: f"k = {self.pick('(k + 3)', f'({self.index()} + k)')} % {SIZE}",
            lambda: f"k = int(np.argmax({self.vector()} + np.arange({SIZE}) * 1e-3))",
            lambda: f"np.add.at({target}, [1, {self.index()}, 1], {self.scalar(1)} * 0.1)",
            lambda: f"np.multiply({self.vector()}, 0.9, out={target}, where={mask})",
        )

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def block(self, depth, length=None):
        for _ in range(length or self.random.randint(1, 3)):
            nested = [self.branch, self.branch, self.counted_loop, self.attempt]
            nested += [self.counted_loop, self.tested_loop] if self.in_loop < 2 else []
            if depth < 4 and self.random.random() < 0.65 / depth**0.5:
                self.random.choice(nested)(depth)
            else:
                self.emit(depth, self.simple_statement())

    def maybe_jump(self, depth):
        jumps = ["break", "continue"] * (self.in_loop > 0)
        if self.random.random() < 0.35:
            self.emit(depth, self.pick(*jumps, *jumps, "return s + k, u * v"))

    def branch(self, depth):
        for keyword in ["if", "elif"][: self.random.randint(1, 2)]:
            self.emit(depth, f"{keyword} {self.test()}:")
            self.block(depth + 1)
            self.maybe_jump(depth + 1)
        self.otherwise(depth, 0.5)

    def attempt(self, depth):
        self.emit(depth, "try:")
        self.emit(depth + 1, self.simple_statement())
        self.emit(depth + 1, f"t = math.log({self.scalar(0)} + 0.31) / 9")
        self.block(depth + 1, 1)
        self.emit(depth, "except ValueError:")
        self.block(depth + 1, 1)
        self.maybe_jump(depth + 1)

    def otherwise(self, depth, chance):
        if self.random.random() < chance:
            self.emit(depth, "else:")
            self.block(depth + 1, 1)

    def loop_body(self, depth, name):
        self.indices.append(name)
        self.in_loop += 1
        self.block(depth + 1)
        self.in_loop -= 1
        self.indices.pop()
        self.otherwise(depth, 0.15)

    def fresh(self):
        self.names += 1
        return f"i{self.names}"

    def counted_loop(self, depth):
        if self.in_loop >= 2:
            return self.emit(depth, self.simple_statement())
        name, bound = self.fresh(), self.pick(*self.indices, "n", "k")
        ranges = [f"{SIZE}", f"1, {SIZE}", "3", bound, f"{bound}, {SIZE}", f"{bound}, -1, -2"]
        header = self.pick(
            *(f"{name} in range({each})" for each in ranges),
            lambda: f"{name}, t in enumerate({self.vector()})",
            lambda: f"{name}, t in zip(reversed(range({SIZE})), {self.vector()}[{self.part()}])",
        )
        self.emit(depth, f"for {header}:")
        return self.loop_body(depth, name)

    def tested_loop(self, depth):
        name = self.fresh()
        self.emit(depth, f"{name} = 0")
        self.emit(depth, f"while {name} < {SIZE - 1} and ({self.test()}):")
        self.emit(depth + 1, f"{name} += 1")
        self.loop_body(depth, name)


def source_of(seed):
    writer = Writer(seed)
    writer.block(1, 3)
    head = [
        "import math",
        "import numpy as np",
        "def f(x, m, n):",
        f"    u, v, s, t, k = np.sin(x), np.zeros({SIZE}), 0.0, x[0] * 0.5, 2",
    ]
    return "\n".join([*head, *writer.lines, "    return s + t + k, u + 2 * v + 3 * x", ""])


def for_any_size(source):
    """The same program, for arguments of ``SIZE`` or more."""
    source = source.replace(f": {3 + 2 * SIZE} :", f": 3 + 2 * {SIZE} :")
    return re.sub(rf"(?<![\w.]){SIZE}(?![\w.])", "len(m)", source)


def load(seed, directory, edit=str):
    path = directory / f"program_{seed}.py"
    path.write_text(edit(source_of(seed)))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def arguments(seed, size=SIZE):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, size), rng.uniform(-1, 1, (size, size)), int(rng.integers(SIZE))
