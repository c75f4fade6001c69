"""Random Python programs that read and change state outside themselves, and that may raise.

Each is a module with ``f(x, y, a, b, i, p)``, for two vectors, two dicts, an integer and a scalar.
A ``World`` is one copy of that module, with its arguments and all else that ``f`` can reach.
"""

import contextlib
import importlib.util
import io
import os
import random

import numpy as np

SIZE = 12
LONG = 700  # Beyond what is compiled as a constant.

HEAD = f"""
import array, collections, contextlib, json, math, os, threading
import numpy as np
import numlift as nl

class Box:
    def __init__(self):
        self.count, self.total, self.level = 0, 0.0, np.float64(0.5)
        self.cells, self.items, self.table = np.zeros({SIZE}), [], {{"k": 1.0}}

    def __str__(self):
        return f"box {{self.count}} {{self.total:.6f}} {{self.cells[1]:.6f}} {{len(self.items)}}"

class Source:
    def __iter__(self):
        for k in range(2):
            box.count += 1
            yield SCALE + k

box, seen, rng, lock = Box(), [], np.random.default_rng(5), threading.Lock()
SMALL, LARGE, GRID = np.linspace(0, 1, {SIZE}), np.linspace(-1, 1, {LONG}), np.ones((3, {SIZE})).T
SCALE, CALLS, SHARED = 0.5, 0, {{"u": 0.25, "v": [1.0, 2.0]}}
WINDOW, PACKED, source = collections.deque([1.0, 2.0], 2), array.array("d", [1.0, 2.0]), Source()
ticks = iter(range(10**6))

def look(*values):
    seen.append((box.count, box.total, CALLS, SMALL.sum(), LARGE.sum(), box.cells.sum(), *values))

def nudge():
    LARGE[3] += 0.125

@contextlib.contextmanager
def scaled(factor):
    global SCALE
    saved, SCALE = SCALE, factor
    try:
        yield
    finally:
        SCALE = saved

def setting():
    with open(PATH) as file:
        return json.load(file)["gain"]

def f(x, y, a, b, i, p):
    global CALLS
    s, t = x[0] * 0.5, np.float64(0.25)
"""


class Writer:
    def __init__(self, seed, has_pandas):
        self.random = random.Random(seed)
        self.lines, self.indices, self.names = [], [], 0
        self.has_pandas = has_pandas
        self.is_conditional = False  # Containers cannot be resized there.
        # Each program has only some kinds of effect, so that every way of compiling is met.
        self.kinds = {
            k for k in ("objects", "python", "raises", "outside") if self.random.random() < 0.5
        }

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def some(self, kind, *choices):
        return choices if kind in self.kinds else ()

    def index(self):
        k = self.pick(*self.indices, *self.indices, f"i % {SIZE}", "0", "3", "-1")
        return self.pick(k, k, k, f"({k} * 5) % {SIZE}", *self.some("raises", "i", f"{k} + i // 9"))

    def vector(self):
        return self.pick(
            *["x", "y"] * 3,
            *("x[::-1]", "SMALL", "box.cells", f"LARGE[2 : {SIZE} + 2]", "GRID[:, 1]", "a['w']"),
            f"LARGE.reshape(-1, 50)[1 : {SIZE} + 1, 3]",
        )

    def element(self):
        return self.pick(*[lambda: f"{self.vector()}[{self.index()}]"] * 5, "GRID.flat[4]")

    def scalar(self, depth=1):
        if depth:
            left, right = self.scalar(0), self.scalar(0)
            return self.pick(left, f"({left} + {right}) * 0.4", f"np.sin({left} - {right})")
        return self.pick(
            *("s", "t", "float(max(p, 0.3))", "float(p if p > 1 else -1)"),
            *[self.element] * 5,
            lambda: f"{self.vector()}.sum() / {SIZE}",
            *self.some("objects", "box.total", "box.level", "b['u']", "SHARED['u']", "SCALE"),
            *self.some("objects", "box.count * 0.01", "CALLS * 0.01", "sum(b['v']) * 0.1"),
            *self.some("python", "rng.random()"),
            *self.some("raises", lambda: f"math.sqrt({self.element()} + 0.8)"),
            *self.some("outside", "setting()", "float(os.environ['GAIN'])", "PACKED[1]"),
            *self.some("outside", "(x[:2] * WINDOW).sum()", "sum(source)", "next(ticks) * 0.01"),
            *self.some("outside", *["(column * x).mean()", "column.loc[3]"] * self.has_pandas),
        )

    def test(self):
        return f"{self.scalar(0)} {self.pick('<', '>')} {self.random.uniform(-0.5, 0.7):.4f}"

    def write(self):
        target, value = self.vector(), self.scalar()
        mask = f"{self.vector()} > {self.random.uniform(-0.5, 0.5):.4f}"
        return self.pick(
            *[f"{self.element()} = {value}"] * 3,
            f"{self.element()} += {value} * 0.1",
            f"{target}[2:7] = {value}",
            f"{target}[{self.index()} :] *= 0.9",
            f"{target}[:] = np.cos({self.vector()} + {value})",
            f"{target}[1:] = {self.vector()}[:-1].copy()",
            f"{target}[{mask}] = {value}",
            f"{target}[{mask}] *= 0.5",
            f"{target}[[1, {self.index()}, 4]] = {value}",
            f"np.add.at({target}, [1, {self.index()}, 1], {value} * 0.1)",
            f"np.multiply({self.vector()}, 0.9, out={target}, where={mask})",
            f"LARGE[:] = LARGE[::-1] * 0.9 + {value} * 0.1",
            f"LARGE[LARGE > {value}] *= 0.75",
            f"GRID[{self.index()}] = {value}",
            f"old = {target}.copy(); {target}[{self.index()}] = {value}; t = old[{self.index()}]",
        )

    def statement(self):
        resizing = (
            lambda: f"box.items.append({self.scalar()})",
            lambda: f"a['v'].append({self.scalar()}); a['v'].pop(0)",
            "box.table['j'] = box.other = [s]",
        )
        return self.pick(
            *[self.write] * 8,
            *[lambda: f"{self.pick('s', 't')} = np.float64({self.scalar()})"] * 2,
            *self.some("objects", "box.count += 1", "CALLS += 2", "a['u'] = a['u'] * 0.5 + s"),
            *self.some("objects", lambda: f"box.total = box.total * 0.5 + {self.scalar()}"),
            *self.some("objects", lambda: f"box.level = np.float64({self.scalar()})"),
            *self.some("objects", *resizing * (not self.is_conditional)),
            *self.some("python", "nl.callback(look, s)", "nl.callback(nudge)", "print(box)"),
            *self.some("python", "print(f'{s:.6f} {box}')", "nl.callback(seen.append, t)"),
            *self.some("raises", lambda: f"assert {self.scalar()} < 0.97, f'{{s:.6f}}'"),
        )

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def block(self, depth, length=None):
        for _ in range(length or self.random.randint(1, 3)):
            nested = [self.branch, *[self.loop] * 2 * (len(self.indices) < 2)]
            nested += self.some("raises", self.attempt) + self.some("objects", self.context)
            if depth < 3 and self.random.random() < 0.4:
                self.random.choice(nested)(depth)
            else:
                self.emit(depth, self.statement())

    def conditional_block(self, depth):
        saved, self.is_conditional = self.is_conditional, True
        self.block(depth)
        self.is_conditional = saved

    def branch(self, depth):
        self.emit(depth, f"if {self.test()}:")
        self.conditional_block(depth + 1)
        jumps = [
            *["break", "continue"] * bool(self.indices),
            *self.some("raises", "raise KeyError"),
        ]
        if jumps and self.random.random() < 0.3:
            self.emit(depth + 1, self.pick(*jumps))
        if self.random.random() < 0.4:
            self.emit(depth, "else:")
            self.conditional_block(depth + 1)

    def loop(self, depth):
        self.names += 1
        self.emit(depth, f"for k{self.names} in range({self.pick(SIZE, SIZE, 2, f'i % {SIZE}')}):")
        self.indices.append(f"k{self.names}")
        self.conditional_block(depth + 1)
        self.indices.pop()

    def attempt(self, depth):
        self.emit(depth, "try:")
        self.block(depth + 1)
        self.emit(depth, self.pick("finally:", "except IndexError:", "except ValueError:"))
        self.emit(depth + 1, self.statement())

    def context(self, depth):
        is_locked = any("lock" in line for line in self.lines)
        self.emit(depth, f"with {self.pick('scaled(0.75)', *['lock'] * (not is_locked))}:")
        self.block(depth + 1)


def source_of(seed):
    writer = Writer(seed, has_pandas=bool(importlib.util.find_spec("pandas")))
    writer.block(1, 4)
    body = "\n".join([*writer.lines, "    return s + t, x", ""])
    column = f"import pandas\ncolumn = pandas.Series(SMALL * 2, index=range({SIZE}, 0, -1))\n"
    return HEAD + body + column * ("column" in body)


class World:
    def __init__(self, seed, directory, name, transform=lambda f: f):
        path = directory / f"{name}_{seed}.py"
        path.write_text(source_of(seed))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.module.PATH = directory / f"{name}.json"
        self.module.PATH.write_text('{"gain": 0.5}')
        self.function, self.output = transform(self.module.f), io.StringIO()
        self.random, self.gain = random.Random(seed), "0.5"
        self.memory = np.random.default_rng(seed).uniform(-1, 1, 5 * SIZE)
        self.dicts = [{"u": 0.1 * k, "v": [0.5, 0.25], "w": np.full(SIZE, 0.3)} for k in (1, 2)]
        self.module.SHARED["w"] = self.module.SMALL
        self.sharing = self.random.random()

    def arguments(self):
        """In most worlds they keep one way of sharing memory, so that programs are reused."""
        choose, memory, module = self.random.choice, self.memory, self.module
        stay = random.Random(self.sharing if self.random.random() < 0.8 else self.random.random())
        x = stay.choice([memory[:SIZE]] * 3 + [memory[: 2 * SIZE : 2], module.SMALL])
        y = stay.choice([memory[-SIZE:]] * 4 + [x, memory[3 : 3 + SIZE], module.LARGE[:SIZE]])
        a = stay.choice([self.dicts[0]] * 3 + [module.SHARED])
        b = stay.choice([self.dicts[1]] * 2 + [a])
        p = stay.choice([float, np.float32, np.uint8, int])(choose([0.2, 0.9, 3]))
        return x, y, a, b, choose([1, 4, 7, 11, 11, SIZE + 2]), p

    def drift(self):
        """Change something between calls."""
        module, number = self.module, round(self.random.uniform(0, 1), 3)
        changes = [
            lambda: setattr(module, "SCALE", number),
            lambda: module.SMALL.__setitem__(2, number),
            lambda: setattr(module.box, "cells", module.box.cells * number),
            lambda: module.PATH.write_text(f'{{"gain": {number}}}'),
            lambda: setattr(self, "gain", str(number)),
            lambda: module.WINDOW.append(number),
            lambda: module.PACKED.__setitem__(1, number),
            lambda: setattr(module, "column", getattr(module, "column", module.SMALL)[::-1]),
        ]
        for change in self.random.sample(changes, 2):
            change()

    def call(self):
        """What one more call gives, or the class and the message of its error."""
        os.environ["GAIN"] = self.gain
        arguments = self.arguments()
        try:
            with contextlib.redirect_stdout(self.output):
                total, x = self.function(*arguments)
        except (LookupError, ValueError, AssertionError) as error:
            return type(error), str(error) if type(error) is AssertionError else ""
        return total, x is arguments[0]

    def state(self):
        module, box = self.module, self.module.box
        return {
            **{
                name: getattr(module, name)
                for name in ["SMALL", "LARGE", "GRID", "SCALE", "CALLS", "SHARED"]
            },
            "memory": self.memory,
            "dicts": self.dicts,
            "box": vars(box),
            "seen": module.seen,
            "one list": getattr(box, "other", None) is box.table.get("j"),
            "output": self.output.getvalue().replace("-0.000000", "0.000000"),
            "generator": repr(module.rng.bit_generator.state),
            "ticks": module.ticks.__length_hint__(),
            "locked": module.lock.locked(),
        }
