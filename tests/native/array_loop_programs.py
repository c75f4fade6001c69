"""Random loops that carry arrays of several shapes, which meet through sums and products.

Every statement keeps its variable bounded and smooth, so that differences check the gradient.
"""

import random

import numpy as np

# By shape: a scalar, one number for each row, one for each column, and a matrix of both.
VARIABLES = {"s": ["s", "t"], "r": ["a", "b"], "c": ["u", "v"], "m": ["m"]}
TERMS = {
    "s": ["{s}", "p[0]", "{r}.sum() / 64", "{r} @ {r} / 64", "{c}.mean()", "np.sum({m}) / 512"],
    "r": ["{r}", "y", "{m} @ {c} / 8", "x @ {c} / 8", "{m}[:, 1]", "{m}.mean(1)", "{r} * p[1]"],
    "c": ["{c}", "p", "{r} @ {m} / 64", "{r} @ x / 64", "{m}.sum(0) / 64", "x[j % 7]", "{c}[::-1]"],
    "m": ["{m}", "x", "np.outer({r}, {c})", "{r}[:, None] * {m}", "{m} + {c}", "{m} @ w / 8"],
}
RARE_TERMS = {
    "s": ["{r}.max()", "{r}[3]", "{m}[2, 1]", "trail[j - 1]", "j / 64"],
    "r": ["{s} * y", "np.roll({r}, 1)", "{r}[k]", "np.cumsum({r}) / 64", "{m}[rows, k % 3]"],
    "c": ["{s} * p", "{m}.max(0)", "{m}[k[0]]", "w @ {c} / 8"],
    "m": ["{s} * x", "{m}[::-1]", "{m}[k]", "np.where(x > 0.5, {m}, {c})"],
}


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.rows_stay_apart = self.random.random() < 0.5

    def term(self, shape):
        template = self.pick((RARE_TERMS if self.random.random() < 0.15 else TERMS)[shape])
        if self.rows_stay_apart:
            template = template.replace("{c}", "p").replace("{s}", "p[2]")
        first, *rest = template.split("{")
        return first + "".join(self.pick(VARIABLES[part[0]]) + part[2:] for part in rest)

    def statement(self):
        shape = self.pick("ssrrrccmm")
        name, a, b = self.pick(VARIABLES[shape]), self.term(shape), self.term(shape)
        statements = [
            f"{name} = 0.3 * np.sin({a}) + 0.3 * np.cos({b})",
            f"{name} = 0.5 * {name} + 0.2 * np.tanh({a})",
            f"{name} = np.sin(0.5 * ({a}))",
        ]
        if shape in "sc":
            plain = self.pick(
                ["a.sum()", "np.sum(m * x)"] if shape == "s" else ["a @ x", "m.sum(0)"]
            )
            last = {"s": "last", "c": "lasts"}[shape]
            statements += [
                f"{last} = {self.pick(['', f'{last} + ', f'0.9 * {last} - '])}{plain}"
            ] * 2
            statements += [f"trail[j] = {a}"] * (shape == "s")
            statements = statements[3 * self.rows_stay_apart :]
        guard = "if j % 3 == 1: " if self.random.random() < 0.1 else ""
        return guard + self.pick(statements)

    def source(self):
        body = [self.statement() for _ in range(self.random.randrange(2, 6))]
        inner = self.random.random() < 0.2
        results = self.random.sample(["s", "t", "a", "b", "u", "v", "m", "trail"], 5)
        lines = [
            "def f(x, y, p, w, k):",
            "    s, t, last, lasts, rows = 0.25, p[2], 3.0, p * 2, np.arange(len(y))",
            "    a, b, u, v, m, trail = y, x[:, 0], p, np.ones(len(p)), x, np.zeros(70)",
            f"    for j in range({self.pick([12, 66, 'k[1] % 5 + 9'])}):",
            f"        {body[0]}",
            *["        for _ in range(k[2] % 3):"] * inner,
            *(f"        {'    ' * inner}{line}" for line in body[1:]),
            f"    return last, lasts, {', '.join(results)}",
        ]
        return "\n".join(["import numpy as np", *lines, ""])


def arguments(seed, rows):
    rng = np.random.default_rng(seed)
    columns = (3, 8, 13, 34)[seed % 4]
    floats = [rng.random(shape) for shape in [(rows, columns), rows, columns, (columns, columns)]]
    return *floats, rng.integers(-rows, rows, rows)
