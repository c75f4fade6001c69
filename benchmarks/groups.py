"""A panel logit whose people differ in their numbers of rows, against a balanced panel's arrays.

Each time is for the value and the gradient of 18,000 rows in 2,000 groups.
"""

import timeit

import numpy as np

import numlift as nl

PEOPLE, EACH = 2000, 9
PARAMS = np.array([0.1, 0.2, 0.3, 0.5])


def with_draws(params, rows, draws):
    utility = rows["x"] @ params[:3] + (params[3] * draws)[:, None, None] * rows["x"][..., 0]
    weight = np.exp(utility)
    each = np.log((weight * rows["chosen"]).sum(-1) / weight.sum(-1)).sum(-1)
    return each.max() + np.log(np.mean(np.exp(each - each.max())))  # A product would underflow.


def without_draws(params, rows, draws):
    weight = np.exp(rows["x"] @ params[:3])
    return np.sum(np.log((weight * rows["chosen"]).sum(-1) / weight.sum(-1)))


def seconds(function, data):
    model, draws = nl.rowwise(function), nl.random.Draws(nl.random.key(0), 200)
    return min(timeit.repeat(lambda: model.total(PARAMS, data, draws), number=1, repeat=30))


def main():
    rng, rows = np.random.default_rng(0), PEOPLE * EACH
    data = {"x": rng.normal(size=(rows, 3, 3)), "chosen": np.eye(3)[rng.integers(3, size=rows)]}
    balanced = {name: x.reshape(PEOPLE, EACH, *x.shape[1:]) for name, x in data.items()}
    uneven = np.concatenate([np.arange(PEOPLE), rng.integers(PEOPLE, size=rows - PEOPLE)])
    panels = {
        "Uneven": uneven,
        "One group of 900": np.where(np.arange(rows) < rows - 900, uneven, 7),
    }
    print("| Model | Balanced | " + " | ".join(panels) + " |\n|---|--:|--:|--:|")
    for function in (with_draws, without_draws):
        base = seconds(function, balanced)
        ratios = [f"{seconds(function, nl.grouped(data, by)) / base:.2f}" for by in panels.values()]
        print(f"| `{function.__name__}` | {base * 1e3:.2f} ms | " + " | ".join(ratios) + " |")


if __name__ == "__main__":
    main()
