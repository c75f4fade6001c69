"""Terms of the Dirichlet and multivariate normal densities. A point lies along the last axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ops import scipy_special as s


def log_multivariate_beta(alpha: Any) -> Any:
    return np.sum(s.gammaln(alpha), axis=-1) - s.gammaln(np.sum(alpha, axis=-1))


def log_dirichlet(x: Any, alpha: Any) -> Any:
    return np.sum(s.xlogy(alpha - 1, x), axis=-1) - log_multivariate_beta(alpha)


def whitened(root: Any, offset: Any) -> Any:
    """For many points, a product with the inverse is faster than a solution, and it fuses."""
    if root.ndim > 2:
        return np.linalg.solve(root, offset[..., None])[..., 0]
    return np.linalg.solve(root, offset) if offset.ndim == 1 else offset @ np.linalg.inv(root).T
