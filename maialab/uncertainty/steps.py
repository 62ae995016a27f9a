"""Intervals for a step's results, and which assumption matters most to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from maialab import units
from maialab._support import names
from maialab._support.arrays import Array, jsonable
from maialab._support.errors import InputError
from maialab._support.summaries import Summary
from maialab._support.tables import Table
from maialab.hardware import load_software
from maialab.inference import Step
from maialab.inference.tables import time_title
from maialab.uncertainty.draws import DRAWS, Draws
from maialab.uncertainty.intervals import COVERAGE, Influence, Interval, interval_table, show_bound, show_share
from maialab.units import Count

MAX_EVALUATIONS = 20_000_000
# The fields that a report gives intervals for, and their units.
FIELDS = {
    "time": "s",
    "tokens_per_s": "",
    "tokens_per_s_per_chip": "",
    "tokens_per_s_per_mw": "",
    "energy": "J",
    "energy_per_token": "J",
    "power_per_chip": "W",
}
_RANKED = 6
_OTHER_FIELDS = ("tpot", "weight_bytes_per_chip", "kv_bytes_per_chip", "memory_per_chip", "max_batch")

Result: TypeAlias = str | Callable[[Step], Array]


def _values(step: Step, result: Result) -> Array:
    return (
        result(step) if callable(result) else getattr(step, names.choose("result", result, [*FIELDS, *_OTHER_FIELDS]))
    )


@dataclass(frozen=True, repr=False)
class Uncertainty:
    """A step in many Monte Carlo draws. Make one with `uncertainty`.

    Attributes:
        step: The step at the central figures.
        modelled: The same step in each draw, along a new first axis.
        drawn: That, with the model's error applied.
        limit: The longest time per token that the step was chosen for.
    """

    step: Step
    modelled: Step
    drawn: Step
    draws: Draws
    limit: float = math.inf

    def interval(self, result: Result = "time", coverage: float = COVERAGE) -> Interval:
        """The central interval of a field, or of any function of the step, over all the draws.

        In one that does not fit, a step takes for ever and makes nothing.
        """
        values = _values(self.drawn, result)
        if np.all(self.fits == 1):
            return self.draws.interval(values, coverage)
        with np.errstate(invalid="ignore", divide="ignore"):
            failed = np.isnan(values) & (self.fits > 0)
            return self.draws.interval(np.where(failed, _values(self.drawn.never(), result), values), coverage)

    def ranking(self, result: Result = "time") -> list[Influence]:
        """What the result's uncertainty comes from, the largest part first. For a single point."""
        return self.draws.ranking(_values(self.drawn, result), _values(self.modelled, result))

    @property
    def fits(self) -> Any:
        """The share of the draws in which the step is possible."""
        return self.drawn.fits.mean(axis=0)[()]

    @property
    def notes(self) -> list[str]:
        """What the intervals rest on, and what they leave out."""
        notes = [f"The intervals come from {self.draws.basis}"]
        if np.any((self.fits > 0) & (self.fits < 1)):
            fails = 1 - np.min(self.fits, where=self.fits > 0, initial=1.0)
            share = f"{'up to ' * bool(self.step.shape)}{show_share(fails)}"
            notes.append(f"The step is impossible in {share} of the draws, which count as the worst outcome.")
        low, _, high = self.interval("energy_per_token")
        if np.any((self.step.energy_per_token < 1.05 * low) | (self.step.energy_per_token > high / 1.05)) and np.any(
            high > 1.2 * low
        ):
            notes.append("The central energy figures lie near one end of their ranges, so the interval is lopsided.")
        if self.limit < math.inf and (late := np.mean(~(self.drawn.tpot <= self.limit))):
            notes.append(f"At this batch, {show_share(late)} of the draws miss the limit on the time per token.")
        return notes

    def summary(self) -> Summary:
        """What `--interval` adds to the summary of a single point: the intervals, and the doubts that widen them."""
        summary = Summary(notes=self.notes)
        if not self.fits:
            return summary
        titles = {
            "time": time_title(self.step),
            **({"tpot": "Time per token"} if self.step.speculation else {}),
            "tokens_per_s": "Tokens/s",
            "tokens_per_s_per_mw": "Tokens/s per megawatt",
            "energy_per_token": "Energy per token",
        }
        results = {title: (self.interval(n), FIELDS.get(n, "s"), self.ranking(n)) for n, title in titles.items()}
        summary.table(interval_table(results), numbers=(1, 2, 3))
        rows = [
            [name, f"{share:.1%}" if share >= 1e-3 else "under 0.1%", units.show(low, "s"), units.show(high, "s")]
            for name, share, low, high in self.ranking()[:_RANKED]
        ]
        if rows:
            summary.rows(["Doubt in the time", "Share", "At its lowest tenth", "At its highest"], rows, (1, 2, 3))
        return summary

    def to_dict(self) -> dict[str, Any]:
        """The intervals of `FIELDS` for JSON, and for a single point the rankings too."""
        intervals = {
            name: dict(zip(Interval._fields, map(jsonable, self.interval(name)), strict=True)) for name in FIELDS
        }
        ranked = () if self.step.shape else ("time", "tokens_per_s_per_mw", "energy_per_token")
        return {
            "coverage": COVERAGE,
            "draws": len(self.draws),
            "left_out": self.draws.left_out or None,
            "fits": jsonable(self.fits),
            **intervals,
            "ranking": {name: [influence._asdict() for influence in self.ranking(name)] for name in ranked},
            "notes": self.notes,
        }

    def _table(self) -> Table:
        if self.step.shape:
            return Table(["points", "draws"], [[str(self.step.shape), f"{len(self.draws):,}"]])
        rows = [
            [name, *(show_bound(value, unit) for value in (getattr(self.step, name), *self.interval(name)))]
            for name, unit in FIELDS.items()
        ]
        return Table(["", "as stated", "10th percentile", "median", "90th percentile"], rows)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def uncertainty(step: Step, *, draws: Count = DRAWS, seed: int = 0) -> Uncertainty:
    """Evaluate a decode step or a prefill again, with everything doubtful drawn from its range.

    >>> from maialab import decode_step
    >>> step = decode_step("llama-3.1-70b", "maia300", batch=32, context="8k", tp=8, weights="fp8")
    >>> low, median, high = uncertainty(step).interval("time")
    >>> bool(low < step.time < high)
    True
    """
    if not isinstance(step, Step):
        raise InputError("Expected the result of decode_step or prefill.")
    samples = Draws.of(step.system, step.profile, draws, seed, axes=len(step.shape))
    if (evaluations := len(samples) * math.prod(step.shape)) > MAX_EVALUATIONS:
        raise InputError(
            f"{len(samples):,} draws at each point make {evaluations:,} steps, and the limit is {MAX_EVALUATIONS:,}. "
            "Use fewer points or fewer draws."
        )
    samples = samples.beyond(step.further_spread)
    # A figure that is an array in every draw gives the step its new axis, even if nothing else is doubtful.
    system = samples.system
    if not any(name in system for name in samples.inputs):
        system = system.replace({"power.idle_share": system["power.idle_share"] * np.ones_like(samples.slowdown)})
    modelled = drawn = step.under(system, samples.software)
    if samples.left_out:
        # However wrong the model is about software, no step beats its own hardware.
        limit = step.under(system, load_software("ideal")).time
        drawn = drawn.taking(np.maximum(drawn.time * samples.slowdown, limit))
    return Uncertainty(step, modelled, drawn, samples)
