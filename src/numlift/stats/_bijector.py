"""``Bijector``, the base class. ``supports`` and the concrete ``bijectors`` both build on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.stats._parameters import Parametrised, Shape, as_result, summed


class Bijector(Parametrised):
    """A smooth map with an inverse. Calling it is ``forward``."""

    def __init__(self) -> None:
        pass

    @property
    def event_ndims(self) -> int:
        """How many of the last axes it mixes: 0 if it works element by element."""
        return 0

    def forward(self, x: Any) -> Any:
        """The image of ``x``."""
        x = self._point(x)
        with np.errstate(all="ignore"):
            return as_result(self._forward(x), x.dtype)

    __call__ = forward

    def inverse(self, y: Any) -> Any:
        """The point whose image is ``y``, or NaN if there is none."""
        y = self._point(y)
        with np.errstate(all="ignore"):
            return as_result(self._inverse(y), y.dtype)

    def forward_log_det_jacobian(self, x: Any, event_ndims: int | None = None) -> Any:
        """``log(abs(det(J)))`` at ``x``, for events that span its last ``event_ndims`` axes."""
        x = self._point(x)
        ndims = self.event_ndims if event_ndims is None else event_ndims
        if not self.event_ndims <= ndims <= x.ndim:
            problem = f"event_ndims must be from {self.event_ndims} to {x.ndim}, but is {ndims}"
            raise ValueError(self._message(problem))
        with np.errstate(all="ignore"):
            return as_result(self._log_det_over(x, ndims), x.dtype)

    def inverse_log_det_jacobian(self, y: Any, event_ndims: int | None = None) -> Any:
        """Like ``forward_log_det_jacobian``, but of the inverse map, at ``y``."""
        return 0 - self.forward_log_det_jacobian(self.inverse(y), event_ndims)

    def forward_event_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of the image of an event that has this shape."""
        return tuple(shape)

    def inverse_event_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of an event whose image has this shape."""
        return tuple(shape)

    def _point(self, value: Any) -> Any:
        x = self._argument(value)
        if x.ndim < self.event_ndims:
            raise ValueError(self._message("the argument must be a vector, or a stack of them"))
        return x

    def _forward(self, x: Any) -> Any:
        raise NotImplementedError

    def _inverse(self, y: Any) -> Any:
        raise NotImplementedError

    def _log_det(self, x: Any) -> Any:
        """One for each event of the least rank, broadcast with the parameters."""
        raise NotImplementedError

    def _log_det_over(self, x: Any, ndims: int) -> Any:
        return summed(self._log_det(x), ndims - self.event_ndims)

    def _is_affine(self) -> bool:
        return False

    def _is_increasing(self) -> Any:
        return True

    def _ends(self, first: Any, last: Any) -> tuple[Any, Any]:
        """The images of an interval's ends, in either order, between which it is monotonic."""
        return self._forward(first), self._forward(last)
