"""The intervals of a fleet's size, efficiency and cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from maialab._support import names
from maialab._support.arrays import Array, jsonable
from maialab._support.tables import Table
from maialab.uncertainty.draws import Draws
from maialab.uncertainty.intervals import COVERAGE, Influence, Interval, interval_table, show_share

DRAWS = 2000


@dataclass(frozen=True, repr=False)
class FleetUncertainty:
    """A fleet in many Monte Carlo draws. Make one with `fleet_uncertainty`.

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
        """What share of the draws fails, if any does, and what the intervals rest on."""
        missed = f"In {show_share(1 - self.meets)} of the draws this layout misses the target at any size."
        failing = [f"{missed} They count as the worst outcome."] * (self.meets < 1)
        return [*failing, f"The intervals come from {self.draws.basis}"]

    def table(self) -> Table:
        """The intervals as text."""
        shown = {
            "Chips": ("chips", ""),
            "Tokens/s per megawatt": ("tokens_per_s_per_mw", ""),
            "Cost per million": ("cost_per_million", "USD"),
        }
        return interval_table({title: (self.interval(n), unit, self.ranking(n)) for title, (n, unit) in shown.items()})

    def to_dict(self) -> dict[str, Any]:
        """The intervals for JSON, with None for an end that is unbounded."""
        intervals = {
            name: dict(zip(Interval._fields, jsonable(self.interval(name)), strict=True)) for name in self.results
        }
        return {"coverage": COVERAGE, "draws": len(self.draws), "meets": self.meets, **intervals}
