"""Intervals for what is built on a simulation: a service's steps, and a fleet's size and cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from maialab._support import names
from maialab._support.arrays import Array, plain
from maialab.hardware.catalog import completed
from maialab.planning import Fleet
from maialab.planning.designs import unqueued
from maialab.rack import Cost
from maialab.serving import Steady, steady
from maialab.serving.closed_form import BATCHES
from maialab.uncertainty.draws import Draws
from maialab.uncertainty.intervals import COVERAGE, Influence, Interval, show_share
from maialab.units import Count

DRAWS = 2000


@dataclass(frozen=True, repr=False)
class FleetUncertainty:
    """A fleet in many plausible worlds. Make one with `fleet_uncertainty`.

    Attributes:
        results: The chips, tokens_per_s_per_mw and cost_per_million in each; NaN where the layout misses the target.
    """

    results: dict[str, Array]
    draws: Draws

    def interval(self, result: str) -> Interval:
        """The central interval of one of the results, over all the draws.

        In one that misses the target no number of chips is enough, and a megawatt makes no tokens.
        """
        values = self._values(result)
        worst = 0.0 if values is self.results["tokens_per_s_per_mw"] else np.inf
        return Interval(*(float(end[0]) for end in self.draws.interval(np.where(np.isnan(values), worst, values))))

    def ranking(self, result: str) -> list[Influence]:
        """What its uncertainty comes from, the largest part first."""
        return self.draws.ranking(self._values(result))

    def _values(self, result: str) -> Array:
        return self.results[names.choose("result", result, self.results)]

    @property
    def meets(self) -> float:
        """The share of the draws in which the layout can meet the target."""
        return float(np.isfinite(self.results["chips"]).mean())

    @property
    def notes(self) -> list[str]:
        """What share of the draws fails, if any does."""
        missed = f"In {show_share(1 - self.meets)} of the draws this layout misses the target at any size."
        return [f"{missed} They count as the worst outcome."] * (self.meets < 1)

    def to_dict(self) -> dict[str, Any]:
        """The intervals for JSON, with None for an end that is unbounded."""
        intervals = {
            name: dict(zip(Interval._fields, plain(self.interval(name)), strict=True)) for name in self.results
        }
        return {"coverage": COVERAGE, "draws": len(self.draws), "meets": self.meets, **intervals}


def fleet_uncertainty(fleet: Fleet, *, draws: Count = DRAWS, seed: int = 0) -> FleetUncertainty:
    """Size a fleet again with everything doubtful drawn from its range, prices included.

    The layouts stay. In each draw the closed form finds the best batch again, and the fleet grows or shrinks as that
    rate does. So the margin for bursts is taken to stay the same share, and the spares the same number.

    >>> from maialab import planning, serving
    >>> work = serving.Workload(prompt=2000, output=20)
    >>> found = planning.fleet("llama-3.1-8b", "maia300", work, demand=1e5, chips=1)
    >>> chips = fleet_uncertainty(found, draws=200).interval("chips")
    >>> bool(chips.low < found.chips < chips.high)
    True
    """
    cell = fleet.cell
    shape = fleet.shape
    worlds = Draws.of(completed(fleet.system), cell.software, draws, seed, axes=1)
    usual = steady(cell, shape, BATCHES)
    batches = BATCHES[1.5 * BATCHES[np.isfinite(usual.tpot)].max() >= BATCHES]
    batches = batches[:: -max(len(batches) // 60, 1)]

    def best(point: Steady, slowdown: Array | float) -> Array:
        rates = point.on_target(unqueued(fleet.target, shape), slowdown).max(axis=-1, keepdims=True)
        return np.where(rates > 0, rates, np.nan)

    drawn = steady(cell, shape, batches, system=worlds.system, software=worlds.software)
    working = fleet.working_chips * best(steady(cell, shape, batches), 1.0) / best(drawn, worlds.slowdown)
    # A smaller demand than one cell can serve needs no more chips until the cell is full, and never fewer.
    if fleet.demand < fleet.rate:
        working = np.maximum(working * fleet.demand / fleet.rate, fleet.working_chips)
    chips = working + (fleet.chips - fleet.working_chips)
    package = fleet.package_power / fleet.system["power.tdp"] * worlds.system["power.tdp"]
    each = Cost.of(worlds.system, 1, package, fleet.plant).per_million(fleet.demand * fleet.utilisation)
    per_mw = worlds.system.per_megawatt(fleet.demand / chips)
    return FleetUncertainty({"chips": chips, "tokens_per_s_per_mw": per_mw, "cost_per_million": chips * each}, worlds)
