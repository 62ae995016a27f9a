"""The search behind `plan`: a coarse pass over every layout, and a fine one over those that come near the best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from maialab._support.arrays import Array
from maialab.hardware import System
from maialab.inference import Step, decode_step
from maialab.planning import candidates
from maialab.serving import Steady, Target
from maialab.serving.batch_search import best_batch
from maialab.serving.target import UNLIMITED
from maialab.workloads import Model
from maialab.workloads.layout import DEGREES, describe

MAX_CHIPS = 1024
# The first pass tries batches this far apart. The layouts that come this near its frontier get a finer second pass.
_COARSE_RATIO = 4.0
_FINE_RATIO = 2**0.125
_NEAR_FRONTIER = 0.9
_MOST_REFINED = 400


@dataclass(frozen=True)
class Choice:
    """A layout and a batch, with the seconds between a request's tokens, and rates in output tokens per second."""

    tp: int
    pp: int
    ep: int
    attention_dp: int
    cp: int
    batch: int
    chips: int
    time: float
    tokens_per_s_per_user: float
    tokens_per_s_per_chip: float
    tokens_per_s_per_mw: float
    bottleneck: str
    validated: bool

    @property
    def degrees(self) -> dict[str, int]:
        """The parallel degrees, as arguments for `decode_step`."""
        return {name: getattr(self, name) for name in DEGREES}

    @property
    def layout(self) -> str:
        """The degrees above one, as text."""
        return describe(self.degrees)


@dataclass(frozen=True)
class LayoutSearch:
    """A search's checked arguments."""

    model: Model
    system: System
    context: int
    limit: float
    chips: int
    options: Mapping[str, Any]

    def evaluate(self, batch: Array, table: Array) -> Step:
        degrees = dict(zip(DEGREES, np.moveaxis(table, -1, 0), strict=True))
        return decode_step(self.model, self.system, batch, self.context, **degrees, **self.options)

    def _decoding(self, table: Array, batch: Array) -> Steady:
        """Replicas that do nothing but decode."""
        step = self.evaluate(batch, table)
        return Steady(step.tpot, 0 * step.tpot, step.tokens_per_s, step.chips, step.power_per_chip * step.chips)

    def at_batch_one(self) -> tuple[Array, Step]:
        """Every layout, and its step for a single request."""
        table = candidates.layouts(self.model, self.system, self.chips)
        return table, self.evaluate(np.ones(len(table)), table)

    def is_feasible(self) -> bool:
        return bool((self.at_batch_one()[1].tpot <= self.limit).any())

    def ladder(self, table: Array, max_batches: Array, ratio: float) -> tuple[Array, Array]:
        """Batches a ratio apart for each layout, from one request up to its top, and the layout of each."""
        unit = candidates.fill_batches(table)[:, None]
        rungs = np.unique(np.round(ratio ** np.arange(math.ceil(math.log(max_batches.max(), ratio)) + 1)))
        batches = np.minimum(np.hstack([np.ones_like(unit), unit * rungs]), max_batches[:, None])
        rows, columns = np.nonzero(np.diff(batches, prepend=0))
        return batches[rows, columns], rows

    def run(self, table: Array, max_batches: Array) -> list[Choice]:
        batches, rows = self.ladder(table, max_batches, _COARSE_RATIO)
        nearness = self._nearness_to_frontier(self.evaluate(batches, table[rows]), rows, len(table))
        kept = np.argsort(-nearness, kind="stable")[: min(int((nearness >= _NEAR_FRONTIER).sum()), _MOST_REFINED)]
        table = table[kept]
        max_batches = max_batches[kept]
        target = Target(UNLIMITED, min(self.limit, UNLIMITED))
        within = best_batch(partial(self._decoding, table[:, None]), target, None, most=max_batches[:, None], fan_out=2)
        max_batches = np.maximum(within.largest, 1)
        batches, rows = self.ladder(table, max_batches, _FINE_RATIO)
        step = self.evaluate(batches, table[rows])
        times = np.where(step.tpot <= self.limit, step.tpot, np.nan)
        best = candidates.frontier(times, step.tokens_per_s_per_chip, step.chips)
        table = table[rows[best]]
        batches = batches[best]
        step = self.evaluate(batches, table)
        whole = np.column_stack([table, batches, step.chips]).astype(int).tolist()
        rates = (step.tpot, 1 / step.tpot, step.tokens_per_s_per_chip, step.tokens_per_s_per_mw)
        rest = zip(*(column.tolist() for column in (*rates, step.bottleneck, step.validated)), strict=True)
        return [Choice(*counts, *results) for counts, results in zip(whole, rest, strict=True)]

    def _nearness_to_frontier(self, step: Step, rows: Array, count: int) -> Array:
        """For each layout, how near it comes to the best throughput at the same time per step, within the limit."""
        times = step.tpot
        rates = step.tokens_per_s_per_chip
        # Times between two rungs are read off the straight line that joins them, as a step's time nearly follows one.
        along = np.linspace(0, 1, 7)[:-1, None]
        after = np.arange(len(rows)) + (np.diff(rows, append=-1) == 0)
        work = rates * times
        times, work = (column + along * (column[after] - column) for column in (times, work))
        owners = np.broadcast_to(rows, times.shape).ravel()
        rates = (work / times).ravel()
        times = times.ravel()
        within = times <= self.limit
        owners = owners[within]
        times = times[within]
        rates = rates[within]
        best = candidates.frontier(times, rates, np.ones(len(times)))
        level = rates[best][np.maximum(np.searchsorted(times[best], times, "right") - 1, 0)]
        nearness = np.zeros(count)
        np.maximum.at(nearness, owners, rates / level)
        return nearness
