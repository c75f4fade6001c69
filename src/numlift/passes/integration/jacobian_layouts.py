"""How the stiff method stores its Jacobian, and solves systems with ``shift - jacobian``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import Size
from numlift.ops import as_value
from numlift.ops import primitives as p
from numlift.ops.primitives import lapack
from numlift.ops.primitives.shorthand import Values, index, positions
from numlift.passes.integration.problems import taken


class DenseLayout:
    """A square matrix. Its factors are the inverses."""

    @property
    def transposed(self) -> DenseLayout:
        """The layout of the matrix's transpose."""
        return self

    def height(self, width: Size) -> Size:
        """The number of stored rows, and of groups of columns that share no row."""
        return width

    def places(self, rows: Any, columns: Any, width: int) -> Any:
        """Where the elements with these coordinates are in the flattened storage."""
        return rows * width + columns

    def groups(self, width: Size) -> Any:
        """The group of each column."""
        return positions((width,), 0)

    def from_differences(self, differences: Any, steps: Any) -> Any:
        """The Jacobian, from a row of changes for each group that has moved by its ``steps``."""
        return differences.T / steps

    def factorised(self, jacobian: Any, shifts: Any) -> Values:
        """The factors for a real shift and for a complex one."""
        shape = 2, *jacobian.shape
        identity: Any = (positions(shape, 1) == positions(shape, 2)) * (1 + 0j)
        return [lapack.solve(shifts[:, None, None] * identity - jacobian, identity)]

    def solved(self, factors: Sequence[Any], rows: Any) -> Any:
        """The solution for each of the ``rows``. Their dtype says which of the shifts it is."""
        return rows @ (factors[0][1] if rows.dtype.kind == "c" else factors[0][0].real).T


@dataclass(frozen=True, eq=False)
class BandedLayout:
    """The diagonals, as for ``solve_banded``, of the matrix whose state is put in an ``order``.

    Its methods are those of ``DenseLayout``.
    """

    lower: int
    upper: int
    order: NDArray[Any] | None = None

    @property
    def transposed(self) -> BandedLayout:
        return BandedLayout(self.upper, self.lower, self.order)

    def height(self, width: Size) -> int:
        return self.lower + self.upper + 1

    def places(self, rows: Any, columns: Any, width: int) -> Any:
        ranks = np.arange(width) if self.order is None else np.argsort(self.order)
        return (self.upper + ranks[rows] - ranks[columns]) * width + ranks[columns]

    def groups(self, width: Size) -> Any:
        return self._restored(positions((width,), 0)) % self.height(width)

    def from_differences(self, differences: Any, steps: Any) -> Any:
        shape = differences.shape
        indices = positions(shape, 1) % shape[0], self._rows(shape)
        found = p.gather(self._ordered(differences), *indices, axes=(0, 1), batch=0)
        return found / self._ordered(steps)

    def factorised(self, jacobian: Any, shifts: Any) -> Values:
        from numlift.ops.scipy_linalg.band_elimination import band_factors

        rows, sides = self._rows(jacobian.shape), {"lower": self.lower, "upper": self.upper}
        jacobian = np.where((rows >= 0) & (rows < index(jacobian.shape[1])), jacobian, 0)
        is_diagonal = positions(jacobian.shape, 0) == self.upper
        bands = (np.where(is_diagonal, x, 0) - jacobian for x in (shifts[0].real, shifts[1]))
        return [x for each in bands for x in band_factors.bind(each, **sides, definite=False)]

    def solved(self, factors: Sequence[Any], rows: Any) -> Any:
        from numlift.ops.scipy_linalg.band_elimination import solve_bands

        packed, pivots = factors[2:] if rows.dtype.kind == "c" else factors[:2]
        options = {"lower": self.lower, "upper": self.upper, "transposed": False}
        found: Any = solve_bands(packed, packed, pivots, self._ordered(rows).T, **options)
        return self._restored(found.T)

    def _rows(self, shape: Any) -> Any:
        """The row of the matrix that each stored element is in."""
        return positions(shape, 0) + positions(shape, 1) - self.upper

    def _ordered(self, x: Any) -> Any:
        return x if self.order is None else _permuted(x, self.order)

    def _restored(self, x: Any) -> Any:
        return x if self.order is None else _permuted(x, np.argsort(self.order))


JacobianLayout = DenseLayout | BandedLayout


def _permuted(x: Any, order: NDArray[Any]) -> Any:
    return taken(x.T, as_value(order.astype(np.int64))).T
