"""The hall's controller: which row gets which traffic, and at what clock, within the power that there is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from maialab import units
from maialab._support.arrays import Array
from maialab._support.files import NameOrPath
from maialab.hardware import System, load_system
from maialab.rack.ratings import CLOCKS

MAX_RACKS = 1000


@dataclass(frozen=True)
class Row:
    """Racks of one system behind one pair of feeds. Its `power` is by default what they are provisioned with."""

    system: System | NameOrPath
    racks: int
    power: float | str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "system", system := load_system(self.system))
        object.__setattr__(self, "racks", units.as_whole("racks", self.racks, 1, MAX_RACKS))
        given = self.racks * system["rack.power"] if self.power is None else self.power
        object.__setattr__(self, "power", units.as_quantity("power", given, "W", 1e3, 1e12))


class Allocation(NamedTuple):
    """For each row its position in `CLOCKS`, and the chips that it gives to each kind of traffic."""

    points: tuple[int, ...]
    chips: Array
    unserved: tuple[float, ...]


@dataclass(frozen=True)
class Controller:
    """Kinds of traffic are served in order, each in the cheapest rows that have chips and power left.

    Attributes:
        rates, watts: By kind, row and clock: a busy chip's tokens a second, and what it adds to the row's draw.
        costs: By kind and row.
    """

    rates: Array
    watts: Array
    costs: Array

    def choose(self, wanted: Sequence[float], chips: Array, headroom: Array, shared: float, trim: Array) -> Allocation:
        """Run at the full clock if that serves everything. Otherwise slow any row whose slowing serves more.

        Args:
            headroom, shared: Watts above idle that each row may draw, and that all may together.
            trim: For each row, its measured watts above idle over the predicted ones.
        """
        best = self._place((0,) * len(chips), wanted, chips, headroom, shared, trim)
        for row in range(len(chips)):
            for point in range(1, len(CLOCKS)):
                if not any(best.unserved):
                    return best
                points = (*best.points[:row], point, *best.points[row + 1 :])
                trial = self._place(points, wanted, chips, headroom, shared, trim)
                if trial.unserved < best.unserved:
                    best = trial
        return best

    def _place(
        self,
        points: tuple[int, ...],
        wanted: Sequence[float],
        chips: Array,
        headroom: Array,
        shared: float,
        trim: Array,
    ) -> Allocation:
        free = chips.copy()
        room = headroom.copy()
        given = np.zeros(self.costs.shape)
        unserved = []
        rows = np.arange(len(chips))
        for kind, left in enumerate(wanted):
            rates = self.rates[kind, rows, points]
            watts = np.maximum(self.watts[kind, rows, points] * trim, 1e-9)
            for cost in sorted(set(self.costs[kind].tolist())):
                # Rows that cost the same share the work in proportion to what each could take.
                most = np.minimum(free, room / watts).clip(0) * ((self.costs[kind] == cost) & (rates > 0))
                if not most.any():
                    continue
                taken = most * max(min(1.0, left / (most @ rates), shared / (most @ watts)), 0.0)
                free = free - taken
                room = room - taken * watts
                shared = shared - taken @ watts
                left = left - taken @ rates
                given[kind] += taken
            unserved.append(round(max(left, 0.0) / max(wanted[kind], 1e-9), 6))
        return Allocation(points, given, tuple(unserved))
