"""Random Python programs that choose between scalars of different classes, and compute with them.

Every operation in them is exact or correctly rounded, so plain Python's answer is the only one.
"""

import random

import numpy as np

SIZE = 11
VARIABLES = ("s", "t", "u", "v")
# The arguments: for each, its dtype and whether it is a vector.
PARAMETERS = {
    "x": (np.float64, False),
    "h": (np.float32, False),
    "b": (np.uint8, False),
    "n": (np.int32, False),
    "xs": (np.float64, True),
    "hs": (np.float32, True),
    "bs": (np.uint8, True),
    "ns": (np.int64, True),
}
CONSTANTS = "0 0 1 2 -1 3 100 300 0.0 0.0 1.0 0.5 0.1 -2.5 True False 16777217"
RARE_CONSTANTS = "1e-300 -0.0 math.inf 2**53+1 10**30 np.int8(-3) np.float32(0.1) np.True_"
CLASSES = ("int", "float", "bool", "np.generic", "np.floating", "np.ndarray", "(int, np.integer)")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.indices = []
        self.count = 0
        # A program draws on a few sources, so that some are all floats and some all integers.
        self.sources = self.random.sample("xxhbnpk", self.random.randint(2, 4))
        self.constants = self.random.sample(CONSTANTS.split(), 4)
        self.constants += self.random.sample(RARE_CONSTANTS.split(), self.pick(0, 0, 1))

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        return self.pick(*self.indices * 3, str(self.random.randrange(SIZE)))

    def source(self):
        name = self.pick(*self.sources)
        if name in "pk":
            return self.pick(name, f"{'float(xs' if name == 'p' else 'int(ns'}[{self.index()}])")
        element = f"{name}s[{self.index()}]"
        return self.pick(*[name, element, element] * 5, f"np.array({element})")

    def constant(self):
        return f"({self.pick(*self.constants)})"

    def atom(self):
        return self.pick(*VARIABLES, self.source, self.source, self.source, self.constant)

    def choice(self, depth):
        a, b = self.number(depth), self.pick(self.constant, self.constant, self.atom)
        a, b = self.random.sample([a, b], 2)
        return self.pick(
            f"max({a}, {b})",
            f"min({a}, {b})",
            f"({a} {self.pick('and', 'or')} {b})",
            lambda: f"({a} if {self.test()} else {b})",
            lambda: f"[{a}, {b}, {self.constant()}][ns[{self.index()}] % 3]",
            lambda: f"{{0: {a}, 1: {b}}}[ns[{self.index()}] % 2]",
        )

    def number(self, depth=2):
        if not depth:
            return self.atom()

        def inner():
            return self.number(depth - 1)

        def binary():
            return f"({inner()} {self.pick(*'+++--**/', '//', '%')} {inner()})"

        rare = [
            lambda: f"{self.pick('abs', '-', 'float', 'int', 'bool', 'round')}({inner()})",
            lambda: f"{self.pick('np.abs', 'np.square', 'np.float32', 'np.floor')}({inner()})",
            lambda: f"{self.pick('math.floor', 'math.fabs', 'np.asarray')}({inner()})",
            lambda: f"{self.pick('np.maximum', 'np.add', 'np.less')}({inner()}, {inner()})",
            lambda: f"({inner()} {self.pick('<', '>=', '==', '&')} {inner()})",
            lambda: f"np.where({self.test()}, {inner()}, {inner()})[()]",
            lambda: f"np.clip({inner()}, {self.constant()}, {inner()})",
            lambda: f"np.array([{inner()}, {inner()}]{self.pick('', ', float')})[0]",
            lambda: f"({self.pick('xs', 'hs', 'ns')} * {inner()})[{self.index()}]",
            lambda: f"sum([{inner()}, {inner()}, {inner()}])",
            lambda: f"sum(max(e, {self.constant()}) for e in {self.pick('xs', 'hs', 'bs')})",
            lambda: f"np.array([{self.choice(0)} for e in range(50)])[{self.index()}]",
            lambda: f"{self.pick('xs', 'bs')}[min(abs(bs[{self.index()}] % 13), {SIZE - 1})]",
            lambda: f"sum([{self.choice(0)}] * 40)",
            lambda: f"divmod({inner()}, {inner()})[{self.pick(0, 1)}]",
            lambda: f"isinstance({inner()}, {self.pick(*CLASSES)})",
            lambda: f"({self.pick(*VARIABLES)} is {self.pick(True, False)})",
        ]
        choose = [lambda: self.choice(depth - 1)]
        return self.pick(inner, *[binary] * 3, *choose * 3, *[lambda: self.pick(*rare)] * 2)

    def test(self):
        comparison = f"{self.atom()} {self.pick('<', '>', '>', '<=', '!=')} {self.pick(0, 1, 2.5)}"
        return self.pick(comparison, comparison, f"{self.source()} > {self.atom()}")

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def statement(self, depth):
        name = self.pick(*VARIABLES)
        line = self.pick(
            *[lambda: f"{name} = {self.number()}"] * 4,
            lambda: f"{name} = {self.constant()}",
            lambda: f"{self.pick('wide', 'narrow')}[2:] {self.pick('=', '+=')} {self.choice(0)}",
            lambda: f"{name} {self.pick('+=', '+=', '-=', '*=')} {self.number(1)}",
            lambda: f"{self.pick('wide', 'narrow', 'whole')}[{self.index()}] = {self.number(1)}",
        )
        self.emit(depth, line)

    def block(self, depth, length=None):
        for _ in range(length or self.random.randint(1, 2)):
            nested = [self.branch, self.branch, self.attempt]
            nested += [self.loop] * 3 if len(self.indices) < 2 else []
            is_nested = depth < 4 and self.random.random() < 0.6 / depth
            self.random.choice(nested if is_nested else [self.statement])(depth)

    def branch(self, depth):
        self.emit(depth, f"if {self.test()}:")
        self.block(depth + 1)
        if self.random.random() < 0.2:
            self.emit(depth + 1, self.pick("break", "continue") if self.indices else "return end()")
        if self.random.random() < 0.5:
            self.emit(depth, "else:")
            self.block(depth + 1)

    def attempt(self, depth):
        name = self.pick(*VARIABLES)
        self.emit(depth, "try:")
        self.emit(depth + 1, f"{name} = {self.atom()} {self.pick('/', '%', '+')} {self.choice(0)}")
        self.emit(depth, "except ArithmeticError:")
        self.emit(depth + 1, f"{name} = {self.constant()}")

    def loop(self, depth):
        self.count += 1
        name = f"i{self.count}"
        if self.random.random() < 0.25:
            self.emit(depth, f"{name} = 0")
            self.emit(depth, f"while {name} < {SIZE - 1} and {self.test()}:")
            self.emit(depth + 1, f"{name} += 1")
        else:
            bound = self.pick(SIZE, SIZE, 2, f"n % {SIZE}", *self.indices)
            self.emit(depth, f"for {name} in range({bound}):")
        self.indices.append(name)
        self.block(depth + 1)
        self.indices.pop()


def source_of(seed):
    writer = Writer(seed)
    starts = [writer.pick(writer.constant, writer.constant, writer.source) for _ in VARIABLES]
    writer.block(1, 4)
    end = f"{', '.join(VARIABLES)}, wide, narrow, whole"
    lines = [
        "import math",
        "import numpy as np",
        f"def f({', '.join(PARAMETERS)}):",
        "    p, k = float(x), int(n)",
        f"    wide, narrow, whole = (np.zeros({SIZE}, code) for code in 'dfi')",
        f"    {', '.join(VARIABLES)} = {', '.join(starts)}",
        *writer.lines,
        "    return end()",
    ]
    return "\n".join(lines).replace("end()", end) + "\n"


def arguments(seed):
    """Small numbers, with many zeros and ties, and some that overflow a byte."""
    rng = np.random.default_rng(seed)

    def draw(dtype, is_vector):
        numbers = [0, 1, 2, 3, 7, 130, 255] if dtype is np.uint8 else [0, 0, 1, 2, 5, -1, -4, 200]
        numbers += [0.1, -0.7, 2.6, 1e-3] * 2 if issubclass(dtype, np.floating) else []
        return rng.choice(numbers, SIZE if is_vector else ()).astype(dtype)[()]

    return tuple(draw(*description) for description in PARAMETERS.values())
