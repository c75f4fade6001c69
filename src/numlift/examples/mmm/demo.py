"""``numlift demo mmm``: fits the marketing mix model, prints its returns and saves a figure."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import numlift as nl
from numlift.examples.mmm import model
from numlift.examples.mmm.model import Array, Market
from numlift.examples.mmm.reading import CsvLayout, read_market
from numlift.examples.packages import require

_FORMATS = (".png", ".pdf", ".svg")


def run_mmm(
    data: Path | None, figure: Path = Path("mmm.png"), seed: int = 0, **layout: str
) -> None:
    """Fit the model to a CSV file, or else to a simulated market, and report on each channel."""
    require("matplotlib")
    from numlift.examples.mmm.figure import render

    if figure.suffix.lower() not in _FORMATS or figure.is_dir():
        raise ValueError(f"--figure must be a file that ends in {', '.join(_FORMATS)}: {figure}")
    if layout and not data:
        raise ValueError(f"--{next(iter(layout))} describes a file, so it needs --data FILE.")
    if seed < 0:
        raise ValueError(f"--seed must not be negative, but is {seed}.")
    columns = CsvLayout(**layout)
    market, truth = (read_market(data, columns), None) if data else model.simulate(seed)

    with _replacing(figure) as draft:
        sizes = "geos: {:,}, weeks: {:,}".format(*market.outcome.shape)
        print(f"Marketing mix model of {data or 'a simulated market'} ({sizes})", flush=True)
        start = time.perf_counter()
        spending = _without_idle_channels(market)
        covariates = model.covariates_of(spending.outcome.mean(1), spending.spend)
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always", nl.errors.SamplingWarning)
            posterior = model.posterior(covariates, spending.outcome)
            fit = posterior.fit(nl.random.key(seed), warmup=500, target_accept=0.95)
        if fit.interrupted:
            raise KeyboardInterrupt
        seconds = time.perf_counter() - start

        draws = {name: np.concatenate(chains) for name, chains in fit.draws.items()}
        returns = dict(zip(spending.channels, draws["return"].T, strict=True))
        _print_returns(market, returns, truth)
        print(f"Return is the {columns.outcome} that a channel added, for each unit of its spend.")
        for doubt in doubts:
            print(f"numlift: warning: {doubt.message}", file=sys.stderr)
        draft.write_bytes(render(spending, covariates, draws, columns.outcome, figure.suffix[1:]))
    print(f"\nTime    {seconds:.1f} s for {len(draws['return']):,} draws, compiling included")
    print(f"Figure  {figure}\nModel   {model.__file__}")


def _without_idle_channels(market: Market) -> Market:
    used = [number for number, spend in enumerate(market.spend) if spend.any()]
    return market._replace(channels=[market.channels[i] for i in used], spend=market.spend[used])


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole. A bad folder fails at the start."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=".numlift-", dir=path.parent)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}.") from error
    with folder:
        yield (draft := Path(folder.name, "draft"))
        draft.replace(path)


def _print_returns(market: Market, returns: dict[str, Array], truth: Array | None) -> None:
    rows = [["Channel", "Spend", "Return", "90% interval", "" if truth is None else "True"]]
    for number, name in enumerate(market.channels):
        if name not in returns:
            rows.append([name, "0", "none", "no spend", ""])
            continue
        low, high = map(_rounded, np.quantile(returns[name], [0.05, 0.95]))
        cost, mean = market.spend[number].sum(), returns[name].mean()
        true = "" if truth is None else _rounded(truth[number])
        rows.append([name, _rounded(cost), _rounded(mean), f"{low} to {high}", true])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for name, *cells in rows:
        print("   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip())
    print()


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"
