"""Random loop nests that can run as wavefronts or with private sums, or only just cannot.

They compute in integers, or in floats that stay whole, so each must give NumPy's own bits.
"""

import random


def table_source(seed):
    """``f(t, k, n)`` fills the table ``t``, whose cells depend on near ones."""
    chooser = random.Random(seed)
    pick = chooser.choice

    def rarely(usual, *others):
        return pick(others) if chooser.random() < 0.1 else usual

    def near():
        row, column = pick(["i", "i - 1", "i - 1", "i - 2", "i + 1"]), pick(["j", "j - 1", "j + 1"])
        return rarely(
            f"t[{row}, {column}]", "t[i - 1, j + 2]", "t[i - 1, k[j]]", "t[j, i]", "t[0, 0]"
        )

    columns = pick(["2, n - 2", "2, len(t) - 2", "2, i", "2, i + 1", "i, n - 2", "n - 3, 1, -1"])
    cell = pick(
        [
            [f"t[i, j] = (t[i, j - 1] + {near()} + 2 * {near()} + k[j]) % 11"],
            [f"if {near()} > 4:", f"    t[i, j] = (t[i, j - 1] + {near()} + k[k[i] + j]) % 7"],
            [
                "s = t[i, j]",
                "for m in range(j):",
                "    s = (s + t[i, m] * t[j, m]) % 13",
                "t[i, j] = s",
            ],
            [f"t[i, j] = (t[i, :j] @ {pick(['t[j, :j]', 't[:j, j]', 't[i - 1, :j]'])} + 1) % 5"],
            [
                "old = t[i, j - 1 : j + 1].copy()",
                f"t[i, j] = (old[0] + {near()}) % 9",
                "t[i, j - 1] = old[1]",
            ],
            [
                "t[j, 1:] = (t[j, 1:] + t[j - 1, :-1]) % 7",
                "for m in range(1, n):",
                "    t[j, m] = (t[j, m] + t[j, m - 1]) % 7",
            ],
        ]
    )
    before = pick(
        [[], [], ["t[i, 0] = i"], ["t[i, 1] = t[i - 1, 2] + 1"], ["t[i, 1] = t[i - 1, -3]"]]
    )
    after = pick([[], [], ["t[i, -1] = t[i, :i].sum() % 3"], ["t[i, 2] += 1"]])
    lines = [
        "def f(t, k, n):",
        *pick([[], ["    t = t.copy()"]]),
        f"    for i in range(2, {pick(['n - 1', 'len(t) - 1'])}):",
        *(f"        {line}" for line in before),
        f"        for j in range({columns}):",
        *(f"            {line}" for line in cell),
        *(f"        {line}" for line in after),
        "    return t",
    ]
    return "\n".join(lines)


def histogram_source(seed):
    """``f(t, k, n)`` counts the cells of ``t`` into bins."""
    chooser = random.Random(seed)
    pick = chooser.choice

    def statement():
        place = pick(["k[j]", "int(t[i, j])", "j % 5", "k[i] + 12"])
        adding = [
            f"counts[{place}] {pick(['+=', '-='])} {pick(['1', 'k[i]', 'j'])}",
            f"pairs[k[i] % 3, {place}] += 1",
            "pairs[:, k[j]] += k[:3]",
            "total += k[j]",
            "own[i] += j",
            f"seen[{place}] = True",
        ]
        others = [
            f"counts[{place}] = counts[k[i]] + 1",
            f"counts[{place}] = 1 - counts[{place}]",
            f"total += counts[{place}]",
            f"counts[{place}] += counts[{place}] > 3",
            f"weights[{place}] += 0.1 * j",
            f"seen[{place}] = j > 3",
        ]
        test = pick(["", "", "if t[i, j] > 3: ", "if i != j: "])
        return test + pick(others if chooser.random() < 0.12 else adding)

    lines = [
        "import numpy as np",
        "def f(t, k, n):",
        "    counts, pairs, total = np.arange(16), np.zeros((3, 16), np.int32), np.int64(5)",
        "    own, seen, weights = np.zeros(len(t), int), np.zeros(16, bool), np.zeros(16)",
        f"    for i in range({pick(['n', 'len(t)', 'n - 1, -1, -1'])}):",
        f"        for j in range({pick(['i', 'len(t)', 'n'])}):",
        *(f"            {statement()}" for _ in range(pick([1, 2, 3]))),
        "    return np.r_[counts, pairs.ravel(), total, own, seen, weights]",
    ]
    return "\n".join(lines)
