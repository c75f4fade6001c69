"""Random loops whose turns, or rows, are independent or only just fail to be.

Their arithmetic is exactly rounded, so every schedule must give NumPy's own bits.
"""

import random

import numpy as np

COLUMNS = 11


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def rarely(self, usual, *others):
        return self.pick(*others) if self.random.random() < 0.12 else usual

    def add(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def term(self, terms):
        a, b, c = (self.pick(*terms()) for _ in range(3))
        return self.pick(f"0.5 * {a} + 0.3 * {b}", f"np.sqrt(abs({a} * {b})) - 0.2 * {c}")

    def recurrence(self, depth, terms, targets, bound):
        """An inner loop on the scalars ``s`` and ``t``, with the counter ``j``."""
        self.add(depth, f"s, t = {self.pick('0.5', 'y0')}, y0")
        if is_while := self.random.random() < 0.35:
            self.add(depth, "j = 0", f"while j < {COLUMNS} and s < 0.8:")
        else:
            self.add(depth, f"for j in range({self.pick(COLUMNS, f'1, {COLUMNS}', bound)}):")
        self.add(depth + 1, f"s = {self.term(terms)} + 0.25 * s")
        for _ in range(self.random.randrange(3)):
            statement = f"{self.pick('t', *targets())} {self.pick('=', '+=')} {self.term(terms)}"
            test = f"if {self.pick(*terms())} > 0.6:"
            self.add(depth + 1, self.pick(statement, f"{test} {statement}", f"{test} break"))
        self.add(depth + 1, *["j += 1"] * is_while)

    def turns(self):
        """A loop over the rows."""

        def row():
            return self.rarely("i", "i - 1", "i + 1", "0", "n - 1 - i", "k[i]", "i // 2")

        def terms():
            own = self.rarely("s", f"out[{row()}, j]", f"ends[{row()}]", "total", "out[i].max()")
            return (
                "s",
                "t",
                own,
                f"x[{row()}, j]",
                "x[j, 0]",
                f"y[{row()}]",
                "work[j - 1]",
                "i / 64",
            )

        def targets():
            return (
                f"out[{row()}, {self.pick('j', 'j', '2')}]",
                "work[j]",
                f"flat[i * {self.rarely(COLUMNS, 10)} + j]",
            )

        self.add(
            1,
            "n, total = len(y), 0.0",
            "out, ends = x * 0.5, np.zeros(n)",
            "flat = np.zeros(x.size)",
        )
        steps = self.pick("n", "n", "1, n - 1", "n - 1, -1, -1", "0, n, 2", "k[0] + 20")
        self.add(1, f"for i in range({steps}):")
        self.add(2, f"y0, work = y[i], np.ones({COLUMNS})")
        self.recurrence(2, terms, targets, self.pick(f"i % {COLUMNS}", f"min(i, {COLUMNS})"))
        self.add(2, self.pick(f"ends[{row()}] = s + t", "if s > 0.5: ends[i] += t", "out[i] += s"))
        self.add(2, *self.pick([], ["total += s * t"], ["total = max(total, t)"]))
        self.add(1, "return out, ends, flat, total")

    def one_row(self):
        """For ``vmap``: ``x``, ``y`` and ``k`` are one row's, and ``w`` is shared."""

        def terms():
            return "s", "t", "x[j]", "w[j]", "v[1]", "y", self.rarely("w[0]", "w[k % 12]")

        self.add(1, f"y0, v, trail = y, x[:3] * 1.0, np.zeros({COLUMNS})", "for _ in range(70):")
        self.recurrence(2, terms, lambda: ["t", "v[0]", "trail[j]"], f"k % {COLUMNS}")
        self.add(2, "y0, v = 0.3 * s + 0.1 * t, 0.5 * v[::-1] + 0.1 * s")
        self.add(1, "return y0, v, trail")

    def whole_arrays(self):
        """A loop on all the rows at once."""

        def terms():
            mixing = ["a[::-1]", "a.max()", "a[0]", "np.roll(a, 1)", "b[:n, 1]", "a[k]"]
            return (
                "a",
                "b[:, 0]",
                "b.max(axis=1)",
                "y",
                "x[:, j % 11]",
                "c",
                "ramp",
                "(np.arange(n) + j) / 128",
                self.rarely("a", *mixing),
            )

        self.add(1, "n = len(y)", "a, b, c, ramp = y, x[:, :3], 0.5, np.arange(n) / 64")
        self.add(1, "trail, going, j = np.zeros((70, n)), y > 0.1, 0")
        if is_while := self.random.random() < 0.4:
            self.add(1, "while going.any():")
        else:
            self.add(1, "for j in range(70):")
        new = self.term(terms)
        if is_while:
            self.add(
                2, f"a = {self.rarely(f'np.where(going, 0.1 * ({new}) + 1.1 * a, a)', 'a + 0.1')}"
            )
            self.add(2, "going, j = going & (abs(a) < 2) & (j < 50), j + 1")
        else:
            self.add(2, f"a, b = {new} + 0 * y, 0.5 * b + 0.1 * a[:, None]")
            self.add(2, self.pick("c = 0.9 * c + 0.01", "trail[j] = a", "c = c"))
        self.add(1, f"return a, b, c, trail{self.rarely('', ', j')}")


def source_of(seed, kind):
    writer = Writer(seed)
    getattr(writer, kind)()
    return "\n".join(["import numpy as np", "def f(x, y, k, w):", *writer.lines, ""])


def arguments(seed, rows):
    rng = np.random.default_rng(seed)
    k = rng.integers(-rows, rows + 3 * (seed % 4 == 0), rows)
    return rng.random((rows, COLUMNS)), rng.random(rows), k, rng.random(COLUMNS)
