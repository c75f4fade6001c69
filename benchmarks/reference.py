"""Checking a contender's answer against plain NumPy running the function as written.

Derivatives are compared with central differences along one random direction.
"""

import numpy as np
import optree
from optree.integrations.numpy import tree_ravel

_STEP = 1e-4
_TOLERANCES = {"value": 1e-9, "gradient": 1e-5, "Hessian": 1e-4, "BHHH": 1e-5}
_FLOAT32_TOLERANCE = 1e-5


def evaluate(benchmark, function, params, *others):
    """The function's value, or one value for each row."""
    if not benchmark.by_row:
        return function(params, *others)
    columns, structure = optree.tree_flatten(others)
    rows = (structure.unflatten(row) for row in zip(*columns, strict=True))
    return np.array([function(params, *row) for row in rows])


class Reference:
    def __init__(self, benchmark, arguments):
        function, (params, *others) = benchmark.make(np), arguments
        centre = evaluate(benchmark, function, params, *others)
        self.expected = [centre.sum() if benchmark.by_row else centre]
        if benchmark.order:
            flat, unflatten = tree_ravel(params)
            self.direction = np.random.default_rng(0).standard_normal(flat.size)
            self.direction /= np.linalg.norm(self.direction)
            before, after = (
                evaluate(benchmark, function, unflatten(flat + step * self.direction), *others)
                for step in (-_STEP, _STEP)
            )
            slopes = (after - before) / (2 * _STEP)
            curvatures = (after - 2 * centre + before) / _STEP**2
            self.expected += [np.sum(slopes), np.sum(curvatures), np.sum(slopes**2)]

    def disagreement(self, answer):
        """Says which part of an answer is wrong, if any is."""
        value, *derivatives = answer
        found = [value]
        if derivatives:
            gradient, *matrices = derivatives
            found.append(tree_ravel(gradient)[0] @ self.direction)
            found += [self.direction @ matrix @ self.direction for matrix in matrices]
        for (part, tolerance), actual, expected in zip(
            _TOLERANCES.items(), found, self.expected, strict=False
        ):
            if np.shape(actual) != np.shape(expected):
                return f"its {part} has shape {np.shape(actual)}, not {np.shape(expected)}"
            error = np.max(np.abs(actual - expected)) / np.max(np.abs(expected))
            if not error <= (_FLOAT32_TOLERANCE if actual.dtype == np.float32 else tolerance):
                return f"its {part} is off by {error:.1e}, relative to NumPy's"
        return None
