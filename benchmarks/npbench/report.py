"""The manual's tables, from measurements by kernel and then by contender."""

import statistics

from benchmarks.report import duration, times

_PEERS = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX", "dace": "DaCe", "jax-grad": "JAX"}


def report(results, ours):
    """A row for each kernel that the contender ``ours`` was run on, and the geometric means."""
    rows = {name: row for name, row in results.items() if ours in row}
    peers = [
        peer
        for peer in _PEERS
        if peer.endswith("-grad") == ours.endswith("-grad")
        and any(peer in row for row in rows.values())
    ]
    titles = [_PEERS[peer] for peer in peers] + ["The best"] * (len(peers) > 1)
    columns = [[] for _ in titles]
    lines = [["Kernel", "numlift", *titles, "First call"], ["---", *["--:"] * (len(titles) + 2)]]
    for name, row in rows.items():
        if "error" in row[ours]:
            lines.append([f"`{name}`", row[ours]["error"], *[""] * (len(titles) + 1)])
            continue
        seconds, first = row[ours]["seconds"], row[ours]["first_seconds"]
        ratios = [row.get(peer, {}).get("seconds", 0) / seconds for peer in peers]
        ratios += [min(filter(None, ratios), default=0)] * (len(peers) > 1)
        for column, ratio in zip(columns, ratios, strict=True):
            column += [ratio] if ratio else []
        cells = [times(ratio) if ratio else "" for ratio in ratios]
        lines.append([f"`{name}`", duration(seconds), *cells, duration(first)])
    means = [times(statistics.geometric_mean(column)) if column else "" for column in columns]
    lines.append(["Geometric mean", "", *means, ""])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
