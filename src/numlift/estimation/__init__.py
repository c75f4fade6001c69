"""Maximum likelihood for row-wise models: the search, its diagnosis, and inference from the fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numlift.estimation.fit import LikelihoodFit


def estimate(
    model: Any,
    start: Any,
    data: Any = None,
    draws: Any = None,
    *shared: Any,
    bounds: Any = None,
    fixed: Any = None,
    frequencies: Any = None,
    sampling_weights: Any = None,
    clusters: Any = None,
    progress: bool = True,
) -> LikelihoodFit:
    """Fit a row-wise model by maximum likelihood.

    Args:
        model: ``f(params, row, draws, *shared)``, the log-likelihood of one row, or what
            ``nl.rowwise`` or ``nl.distributed.rowwise`` makes of it.
        start: The first parameters: numbers, arrays and Series, nested as you like.
        data: The rows, as for ``nl.rowwise``. A model on a cluster holds its own.
        draws: Each row's draws, or ``None``.
        *shared: What ``f`` gets whole.
        bounds: ``{"name": (low, high)}``, with ``None`` for an open side.
        fixed: The names to hold at their start, or a dict of the values to hold them at.
        frequencies: How many observations each row stands for.
        sampling_weights: In proportion to the inverse of each row's chance of being sampled.
        clusters: A label for each row, if only rows with different labels are independent. This
            and the weights are a column's name or an array.
        progress: Whether to show the search on standard error.

    Returns:
        The fit. An ``EstimationWarning`` says if the search has failed, or if a parameter is on a
            bound or not identified.
    """
    from numlift.estimation.estimator import fit_model  # SciPy's optimisers are slow to load.

    weights, given = (frequencies, sampling_weights), (data, draws, *shared)
    return fit_model(model, (start, bounds, fixed), given, weights, clusters, progress)
