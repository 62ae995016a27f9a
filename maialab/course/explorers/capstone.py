"""The explorers of chapter 15."""

import numpy as np

from maialab.charts.data import Axis, Bars, Lines, Series
from maialab.course.explorer import Explorer, ExplorerView, choice, linear, toggle
from maialab.planning import Blueprint, contest
from maialab.planning.capstone import scoring
from maialab.planning.capstone.blueprints import PROBLEMS

_STACKS = np.arange(2, 13)


def bill(stacks: int, tiles: int, sram: int, ports: int, fp4: bool) -> ExplorerView:
    """What a package costs, beside Maia 300's, and the rack that the budgets leave."""
    ours = Blueprint(stacks, tiles, sram * 2**20, ports, ports // 2, fp4=fp4).filled()
    parts = {name: np.array([dollars, ours.costs[name]]) for name, dollars in Blueprint().costs.items()}
    readout = {"Chips in the rack†": f"{ours.chips:.0f}", "Power for each†": f"{ours.tdp:,.0f} W"}
    chart = Bars(Axis("Cost of one package† (dollars)", limits=(0, 18000)), ["Maia 300", "Yours"], parts)
    return ExplorerView(chart, readout, "The rack holds as many as Maia 300's silicon budget buys.")


def design(
    kind: str, stacks: int, tiles: int, sram: int, ports: int, direct: int, fp4: bool, spent: int
) -> ExplorerView:
    """A rack's tokens over Maia 300's, for each number of stacks."""
    chip = (_STACKS, tiles, sram * 2**20, ports, ports * direct // 100)
    racks = Blueprint(*chip, chips=np.floor(Blueprint(*chip, fp4=fp4).filled().chips * spent / 100), fp4=fp4)
    ratios = np.where(racks.problem == "", scoring.rates(racks, kind) / scoring.benchmark()[kind], np.nan)
    at = stacks - _STACKS[0]
    series = [
        Series("Your other choices", _STACKS, ratios),
        Series("Maia 300", _STACKS, 1, "dashed", "grey"),
        Series("", stacks, ratios[at], "points", "blue"),
    ]
    readout = {
        "Over Maia 300†": "none" if racks.problem[at] else f"{ratios[at]:.2f}×",
        "Chips†": f"{racks.chips[at]:.0f}",
        "Power for each†": f"{np.asarray(racks.tdp)[at]:,.0f} W",
    }
    note = f"It cannot be built: {PROBLEMS[racks.problem[at]]}." if racks.problem[at] else "At the central figures."
    axes = Axis("Stacks of HBM on a chip"), Axis("The rack's tokens, over Maia 300's", limits=(0, 1.6))
    return ExplorerView(Lines(*axes, series), readout, note)


_CHIP = [
    linear("stacks", "Stacks of HBM", 2, 12, 1, default=8),
    linear("tiles", "Tiles in a cluster", 4, 24, 1, default=12),
    linear("sram", "CSRAM of a cluster", 15, 240, 15, default=60, unit=" MiB"),
    linear("ports", "Ports", 8, 64, 8, default=32),
]
_FP4 = toggle("fp4", "Computes in four bits", True)

EXPLORERS = [
    Explorer(
        "bill",
        "The cost of your package beside Maia 300's, by part. HBM is the largest part of Maia 300's.",
        [*_CHIP, _FP4],
        bill,
    ),
    Explorer(
        "design",
        "Your rack's tokens over Maia 300's, against the stacks on a chip. The curve has a broad peak.",
        [
            choice("kind", "Traffic", {kind: kind for kind in contest.JOBS}, "reasoning"),
            *_CHIP,
            linear("direct", "Ports wired to the pair", 25, 75, 25, default=50, unit="%"),
            _FP4,
            linear("spent", "Silicon budget spent", 50, 100, 5, default=100, unit="%"),
        ],
        design,
    ),
]
