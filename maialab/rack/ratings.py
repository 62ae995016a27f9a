"""A kind of traffic over a day, and what a chip of some system does for it at each operating point."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

import numpy as np

from maialab import units
from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab.rack.costs import Cost
from maialab.rack.operating_points import at_point
from maialab.serving import Service, Shape, Target, Workload, steady
from maialab.serving.batch_search import best_batch

CLOCKS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)


@dataclass(frozen=True)
class Rating:
    """One chip at full load, with an entry for each of `CLOCKS`. Make one with `of`.

    Attributes:
        tokens_per_s: Output tokens; 0 where the target cannot be met.
        watts: In its package.
        cost: Dollars for a million tokens, at the full clock.
    """

    tokens_per_s: Array
    watts: Array
    cost: float

    @classmethod
    def of(cls, service: Service, workload: Workload | str, target: Target) -> "Rating":
        """From the closed form for an even load, at the best batch within the target."""
        system = at_point(service.machine, clock=np.array(CLOCKS)[:, None])
        best = best_batch(partial(steady, service, Shape.of(workload, service), system=system), target)
        package = np.minimum(best.point.watts / best.point.chips, system["power.tdp"])
        watts = np.where(best.rate > 0, package, system.idle_power)
        cost = Cost.of(service.machine, 1, watts[0]).per_million(best.rate[0]) if best.rate[0] else np.inf
        return cls(best.rate, watts, float(cost))


@dataclass(frozen=True)
class Demand:
    """Traffic that rises and falls once a day.

    Attributes:
        services: How it runs on each system that may serve it.
        peak: Output tokens a second at the `peak_hour`.
        trough: The share of that which is left twelve hours later.
        can_wait: Whether what is not served is kept for later. Otherwise it is lost.
    """

    name: str
    workload: Workload | str
    services: Sequence[Service]
    peak: float
    _: KW_ONLY
    target: Target = field(default_factory=Target)
    peak_hour: float = 14.0
    trough: float = 0.3
    can_wait: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "peak", units.rate_of("peak", self.peak, least=0))
        for name, most in (("peak_hour", 24), ("trough", 1)):
            object.__setattr__(self, name, units.as_quantity(name, getattr(self, name), "", 0, most))
        if not isinstance(self.services, Sequence) or not all(isinstance(each, Service) for each in self.services):
            raise InputError(f"services: expected a list with a Service for each system, not {quoted(self.services)}.")

    def at(self, seconds: Array) -> Array:
        """Tokens a second, at some times after midnight."""
        wave = np.cos(2 * np.pi * (seconds - self.peak_hour * units.HOUR) / units.DAY)
        return self.peak * (self.trough + (1 - self.trough) * (1 + wave) / 2)
