"""The search for the highest rate at which a service keeps up with some traffic."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from maialab import units
from maialab._support.errors import InputError
from maialab.serving.report import Report
from maialab.serving.service import Service
from maialab.serving.simulation.simulator import EarlyStop, EarlyStopError, Progress, play
from maialab.serving.simulation.step_tables import StepTables
from maialab.serving.target import Target
from maialab.serving.traffic.requests import Traffic
from maialab.serving.traffic.warm_start import History

# A search ends when a rate that holds is this near to one that does not.
_PRECISION = 1.04
# The edge may be read off between two runs this near, unless one is so much too late that it went over a cliff.
_INTERPOLATION_SPAN = 1.12
_CLIFF_SLACK = 0.2
# Standard errors by which a run's share must pass the wanted one, for that to be more than chance.
_SHARE_ERRORS = 3.0


class RateProbe(NamedTuple):
    """A run at some speed.

    Attributes:
        slack: The target over the time that the wanted share of the requests stayed within, less one.
        edge: The speed at which that would run out, if it is known.
    """

    speed: float
    slack: float
    report: Report
    edge: float = 0.0


class _Failure(NamedTuple):
    speed: float
    slack: float


@dataclass(frozen=True)
class RateSearch:
    """Runs against one target, which share their step times."""

    target: Target
    share: float
    progress: Progress | None = None
    tables: StepTables = field(default_factory=StepTables)

    def play(self, service: Service, traffic: Traffic, history: History | None = None) -> Report | None:
        """One run; None if it was given up, with twice as many first tokens late as could be."""
        early_stop = EarlyStop(2 * max(1 - self.share, 0.05) * len(traffic), self.target.ttft)
        try:
            return play({"": service}, traffic, 0, self.progress, self.tables, history, early_stop)
        except EarlyStopError:
            return None

    def beyond_chance(self, requests: float) -> "RateSearch":
        """This search with the share raised by what chance could add in a sample, but at most halfway to all."""
        error = math.sqrt(self.share * (1 - self.share) / requests)
        return replace(self, share=self.share + min(_SHARE_ERRORS * error, (1 - self.share) / 2))

    def fastest(
        self,
        run: Callable[[float], Report | None],
        speed: float,
        most: float,
        least: float = 1e-4,
        *,
        interpolate: bool = False,
    ) -> RateProbe | None:
        """The fastest run that holds, from a first guess at its speed and within some limits; None if none does.

        To `interpolate` saves runs: the `edge` is then read off between two that lie either side of a smooth edge.
        """
        held: RateProbe | None = None
        failed: _Failure | None = None
        stride = 1.08
        while True:
            report = run(speed)
            slack = self._slack(report) if report else -1.0
            if report and report.keeps_up(self.target, self.share):
                held = RateProbe(speed, slack, report)
            else:
                failed = _Failure(speed, slack if slack < 0 else -1.0)
            if (
                held
                and failed
                and interpolate
                and failed.slack > -_CLIFF_SLACK
                and failed.speed < _INTERPOLATION_SPAN * held.speed
            ):
                return held._replace(edge=_edge(held, failed))
            if held and (failed.speed if failed else most) <= _PRECISION * held.speed:
                return held
            if held and failed:
                speed = _between(held, failed)
            elif held or speed > least:
                speed = min(speed * stride, most) if held else max(speed / stride, least)
                stride = min(stride**2, 8.0)
            else:
                return None

    def _slack(self, report: Report) -> float:
        late = np.fmax(report.ttft / self.target.ttft, report.tpot / self.target.tpot)[report.measured]
        return float(1 / np.quantile(np.nan_to_num(late, nan=np.inf), self.share, method="inverted_cdf") - 1)


def _edge(held: RateProbe, failed: _Failure) -> float:
    """Where the slack runs out. By T = T0 / (1 − U), it falls in a nearly straight line as the rate rises."""
    return held.speed + (failed.speed - held.speed) * held.slack / (held.slack - failed.slack)


def _between(held: RateProbe, failed: _Failure) -> float:
    """The next speed to try: near the edge, but far enough from both to learn something."""
    step = max((failed.speed / held.speed) ** 0.25, 0.999 * _PRECISION)
    low, high = sorted((held.speed * step, failed.speed / step))
    return min(max(_edge(held, failed), low), high)


def capacity(
    service: Service, traffic: Traffic, target: Target, share: float = 0.9, *, faster: bool = True
) -> Report | None:
    """The run at the highest rate, to within 4%, at which this `share` of the requests meets a target.

    The traffic is slowed down, or sped up if it may be `faster`, and an overloaded run fails. None if even a trickle
    misses the target. The rate is for this very traffic; `planning.fleet` finds one that holds for any like it.

    >>> from maialab import serving
    >>> traffic, target = serving.Workload(prompt=4000, output=20).traffic(200, rate=1), serving.Target(ttft="1 s")
    >>> report = capacity(serving.Service("llama-3.1-8b", "maia300"), traffic, target)
    >>> report.attainment(target) >= 0.9
    True
    """
    search = RateSearch(target, units.as_quantity("share", share, "", 0.01, 1))
    if traffic.users or not 0 < traffic.rate < float("inf"):
        raise InputError("A search for the highest rate needs an open loop, with more than one time of arrival.")
    held = search.fastest(lambda speed: search.play(service, traffic.faster(speed)), 1.0, 1e4 if faster else 1.0)
    return held.report if held else None
