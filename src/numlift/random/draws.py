"""``Draws``: the draws of a simulated likelihood, computed for each row on demand.

Capture traces this module as it does the user's code, and so guards the attributes that it reads.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.capture.trees import register_container
from numlift.random import designs, keys
from numlift.transforms.on_demand import OnDemand


class Draws(OnDemand):
    """The draws of each row of a data set, made where they are used and never stored.

    Pass it as the ``draws`` of a row-wise model, or map it with ``vmap`` beside the data.

    Args:
        key: A row's draws depend only on this and the row's index.
        shape: That of one row's array: the number of draws, then the random dimensions if there
            are several.
        distribution: ``"normal"``, ``"uniform"`` on (0, 1), or ``"symmetric_uniform"`` on (-1, 1).
        method: ``"random"``, ``"halton"``, or ``"mlhs"`` for modified Latin hypercube sampling.
        antithetic: Whether the second half of the draws mirrors the first.
        base: For Halton, a base for each dimension. The default is the primes from 2.
        skip: For Halton, how many points to leave out. By default the key chooses.
        dtype: ``float64`` or ``float32``.
    """

    def __init__(
        self,
        key: Any,
        shape: Any,
        distribution: str = "normal",
        method: str = "random",
        antithetic: bool = False,
        *,
        base: Any = None,
        skip: int | None = None,
        dtype: Any = np.float64,
    ) -> None:
        self._key, self._first = keys.single(key, "Draws"), 0
        options = distribution, method, antithetic, base, skip, dtype
        self._design = designs.checked_design(shape, *options)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's draws."""
        return self._design.shape

    def array(self, n_rows: Any) -> Any:
        """The same numbers for the first ``n_rows`` rows, stored."""
        return designs.first_rows(self, n_rows)

    def row(self, index: Any) -> Any:
        """The draws of one row, or of each in an array of indices."""
        return designs.chosen_rows(self, index)

    def _from_row(self, first: Any) -> Draws:
        """The same draws, whose row 0 is our row ``first``."""
        return _assembled(self._design, (self._key, self._first + first))

    def __repr__(self) -> str:
        design = self._design
        kind = f"{design.distribution!r}, {design.method!r}, antithetic={design.antithetic}"
        return f"<numlift Draws {design.shape}, {kind}>"


def _assembled(design: designs.Design, leaves: Any) -> Draws:
    draws = object.__new__(Draws)
    draws._design, (draws._key, draws._first) = design, leaves
    return draws


register_container(Draws, lambda draws: ((draws._key, draws._first), draws._design), _assembled)
