"""``OnDemand``: an argument of ``vmap`` whose rows are generated, as many as the others have."""

from __future__ import annotations

import abc
from typing import Any

from numlift.capture import trees


class OnDemand(abc.ABC):
    @abc.abstractmethod
    def array(self, n_rows: Any) -> Any:
        """Its first ``n_rows`` rows."""

    @abc.abstractmethod
    def _from_row(self, first: Any) -> OnDemand:
        """The same rows, from the row ``first`` on."""


def flatten_to_arrays(tree: Any) -> tuple[list[Any], trees.Structure]:
    """Like ``trees.flatten``, but each ``OnDemand`` is one leaf, and each pandas object none."""
    return trees.flatten(
        tree,
        lambda x: isinstance(x, OnDemand) or (trees.is_leaf(x) and not trees.is_labelled(x)),
        lambda x: None if isinstance(x, OnDemand) else trees.open_unlabelled(x),
    )
