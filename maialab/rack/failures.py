"""Trays that fail, and the spares that keep replicas running.

Trays fail independently, at a steady rate. Any spare can stand in for any tray, as it can within one fabric.
"""

import math
from bisect import bisect_left

import numpy as np

from maialab import units
from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab._support.files import NameOrPath
from maialab.hardware import System, load_system
from maialab.hardware.catalog import completed
from maialab.units import Count, Quantity

MAX_CHIPS = 10**8


def availability(system: System | NameOrPath, chips: Count, *, replica: Count = 1, spares: Count = 0) -> float:
    """The share of the time that a replica is up, in a fleet of this many working chips and some spare trays.

    A replica is down while any of its trays is. With a spare, that lasts `rack.failover_time`, and else until repair.

    >>> availability("maia300", 9600, replica=96) < availability("maia300", 9600, replica=96, spares=12)
    True
    """
    system = completed(load_system(system))
    size = system.tray_chips
    working = units.as_whole("chips", chips, 1, MAX_CHIPS)
    trays = math.ceil(working / size)
    own = math.ceil(units.as_whole("replica", replica, 1, working) / size)
    extra = units.as_whole("spares", spares, 0, MAX_CHIPS)
    mttf = system["rack.time_to_failure"] / size
    repair = system["rack.repair_time"]
    if np.ndim(mttf + repair + system["rack.failover_time"]):
        raise InputError("Availability is for one machine, and not for an array of them.")
    down = repair / (mttf + repair)
    if not down:
        return 1.0
    failed, chances = _binomial(trays + extra, down)
    missing = (failed - extra).clip(0)
    # The chance that none of the missing trays is among a replica's own.
    whole = np.prod((1 - missing[:, None] / (trays - np.arange(own))).clip(0), axis=1)
    swapping = own * min(system["rack.failover_time"], repair) / mttf * chances[failed < extra].sum()
    return float(chances @ whole / (1 + swapping))


def _binomial(count: int, chance: float) -> tuple[Array, Array]:
    """The numbers of failed trays that are at all likely, and the probability of each."""
    mean = count * chance
    reach = 10 * math.sqrt(mean) + 30
    failed = np.arange(max(math.floor(mean - reach), 0), min(math.ceil(mean + reach), count) + 1.0)
    logs = np.cumsum(np.log(np.append(1.0, (count - failed[:-1]) / failed[1:] * chance / (1 - chance))))
    weights = np.exp(logs - logs.max())
    return failed, weights / weights.sum()


def spares_for(system: System | NameOrPath, chips: Count, *, replica: Count = 1, target: Quantity = 0.999) -> int:
    """The fewest spare trays that give this availability. An error if the failovers alone take too much time.

    >>> spares_for("maia300", 12288, replica=8) > spares_for("maia300", 96, replica=8)
    True
    """
    wanted = units.as_quantity("availability", target, "", 0, 1)
    most = 1

    def reached(spares: int) -> float:
        return availability(system, chips, replica=replica, spares=spares)

    if (limit := reached(MAX_CHIPS)) < wanted:
        raise InputError(
            f"No number of spares gives an availability of {wanted:.4%}: the time to fail over allows {limit:.4%}."
        )
    while reached(most) < wanted:
        most = min(2 * most, MAX_CHIPS)
    return bisect_left(range(most), wanted, key=reached)
