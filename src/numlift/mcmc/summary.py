"""A table of a posterior or of estimates, with a row for each element of each parameter."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.mcmc.diagnostics import ess, rhat
from numlift.mcmc.layout import element_names

_FORMATS = {"mcse_mean": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
_FORMATS |= {"z": ".2f", "p_value": ".2g"}


class Summary(dict[str, dict[str, float]]):
    """Prints as a table, and is read as ``summary["theta[0]"]["mean"]``."""

    notes: tuple[str, ...] = ()
    """The lines under the table."""

    def to_pandas(self) -> Any:
        """The table as a data frame."""
        import pandas

        return pandas.DataFrame.from_dict(self, orient="index")

    def _cells(self) -> list[list[str]]:
        table = [["", *next(iter(self.values()), ())]]
        for name, row in self.items():
            table.append([name, *(format(x, _FORMATS.get(key, ".4g")) for key, x in row.items())])
        return table

    def __repr__(self) -> str:
        table = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in table)
        return "\n".join([*map("  ".join, lines), *self.notes])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        titles, *rows = self._cells()
        body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
        head = f"<thead><tr>{tagged('th', titles)}</tr></thead>"
        return f"<table>{head}<tbody>{body}</tbody></table>{tagged('p', self.notes)}"


def summarise(leaves: dict[str, Any], interval: float) -> Summary:
    if not 0 < interval < 1:
        raise ValueError(f"interval must lie between 0 and 1, as 0.9 does, not {interval!r}")
    levels, summary = [(1 - interval) / 2, 0.5, (1 + interval) / 2], Summary()
    for name, leaf in leaves.items():
        chains, draws, *shape = leaf.shape
        x = leaf.reshape(chains, draws, math.prod(shape)).astype(np.float64, casting="same_kind")
        pooled = np.concatenate(x) if chains * draws > 1 else np.full((2, x.shape[2]), np.nan)
        with np.errstate(all="ignore"):
            sd, quantiles = pooled.std(axis=0, ddof=1), np.quantile(pooled, levels, axis=0)
            columns = {
                "mean": pooled.mean(axis=0),
                "sd": sd,
                **{f"{100 * p:g}%": row for p, row in zip(levels, quantiles, strict=True)},
                "mcse_mean": sd / np.sqrt(ess(x, "mean")),
                "ess_bulk": ess(x, "bulk"),
                "ess_tail": ess(x, "tail"),
                "r_hat": rhat(x),
            }
        for place, label in enumerate(element_names(name, shape)):
            summary[label] = {title: float(column[place]) for title, column in columns.items()}
    return summary
