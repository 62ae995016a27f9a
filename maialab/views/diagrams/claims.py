"""Diagrams of ratios: their factors, their intervals, and where they hold."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from maialab._support.arrays import Array
from maialab.views.drawing.canvas import NARROW, Diagram

_COLORS = ("blue", "orange", "green", "pink")


def factors(chains: Mapping[str, Mapping[str, float]]) -> Diagram:
    """Products as bars laid end to end on a logarithmic scale. A factor under one runs back, and the last is grey."""
    totals = [np.cumsum(np.log(list(chain.values()))) for chain in chains.values()]
    diagram = Diagram(sum(6 * len(chain) + 8 for chain in chains.values()))
    scale = 62 / max(map(max, totals))
    y = 0.0
    for (title, chain), ends in zip(chains.items(), totals, strict=True):
        diagram.text(1, y + 3, f"{title}: {math.exp(ends[-1]):.2g}×", "left", weight="bold")
        for number, ((name, factor), end) in enumerate(zip(chain.items(), ends, strict=True)):
            y += 6
            start = end - math.log(factor)
            color = "grey" if number == len(chain) - 1 else _COLORS[number % len(_COLORS)]
            label = f"× {factor:.3g}" if factor >= 1 else f"÷ {1 / factor:.3g}"
            diagram.text(27, y + 2.2, name, "right")
            diagram.box(29 + scale * min(start, end), y, scale * abs(end - start), 4.4, color, 0.4, label)
            diagram.text(93, y + 2.2, f"{math.exp(end):.2f}×", "left")
            diagram.arrow((29 + scale * end, y + 4.4), (29 + scale * end, y + 6), head=False)
        y += 8
    return diagram


def intervals(
    groups: Mapping[str, Mapping[str, tuple[float, float, float]]],
    marks: Mapping[str, float],
    ticks: Sequence[float] = (0.25, 0.5, 1, 2, 4, 8),
    label: str = "Tokens per megawatt, Maia 300 over the other",
) -> Diagram:
    """Each ratio as a dot on its interval, given as (low, ratio, high), with a line at each mark."""
    height = sum(3.6 * len(rows) + 4.5 for rows in groups.values())
    diagram = Diagram(height + 14, NARROW)
    y = 4.0

    def at(ratio: float) -> float:
        within = min(max(ratio, ticks[0]), ticks[-1])
        return 22.5 + 34.5 * math.log2(within / ticks[0]) / math.log2(ticks[-1] / ticks[0])

    places = 1 if ticks[-1] > 2 else 2
    for tick in ticks:
        diagram.link((at(tick), 5), (at(tick), height + 6), "grey", 0.3)
        diagram.text(at(tick), height + 8, f"{tick:g}×")
    for number, (name, ratio) in enumerate(marks.items()):
        diagram.link((at(ratio), 1), (at(ratio), height + 6), "red" if number else "grey", 1.5)
        diagram.text(at(ratio) + (1 if number else -1), 2.5, name, "left" if number else "right")
    for title, rows in groups.items():
        diagram.text(1, (y := y + 4.5) - 1, title, "left", weight="bold")
        for number, (name, (low, ratio, high)) in enumerate(rows.items()):
            y += 3.6
            color = _COLORS[number % len(_COLORS)]
            diagram.text(21, y - 1, f"{name}: {ratio:.{places}f}×", "right")
            diagram.link((at(low), y - 1), (at(high), y - 1), color, 3)
            diagram.dot(at(ratio), y - 1, 0.9, color)
    diagram.text(NARROW / 2, height + 12, label)
    return diagram


def ratio_map(grids: Mapping[str, Array], contexts: Sequence[int], tpots: Sequence[float], claimed: float) -> Diagram:
    """Grids of ratios by context and time per token, one under another, with those that reach a claim filled in."""
    pitch = 4.4 * len(contexts) + 10
    width = 42 / len(tpots)
    diagram = Diagram(pitch * len(grids) + 8, NARROW)
    left = 12
    for index, (title, grid) in enumerate(grids.items()):
        top = 6 + pitch * index
        diagram.text(left + 21, top - 2.6, title, weight="bold")
        for (row, column), ratio in np.ndenumerate(grid):
            holds = claimed <= ratio < math.inf
            text = f"{ratio:.{3 if claimed - 0.05 < ratio < claimed else 2}g}" if math.isfinite(ratio) else "–"
            diagram.box(
                left + column * width,
                top + 4.4 * row,
                width,
                4.4,
                "blue" if holds else "grey",
                1 if holds else 0.08,
                text,
            )
        for row, context in enumerate(contexts):
            diagram.text(left - 1, top + 4.4 * row + 2.2, f"{context:,}", "right")
        for column, tpot in enumerate(tpots):
            diagram.text(left + (column + 0.5) * width, top + 4.4 * len(contexts) + 2.2, f"{tpot * 1e3:g}")
    diagram.text(left + 21, top + pitch - 2.5, "Rows: context in tokens.\nColumns: limit on the time per token (ms).")
    return diagram
