"""The highest rate that a service holds: on some given traffic, and for good on any traffic like it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from maialab import units
from maialab.errors import InputError
from maialab.serving.report import Report, Target
from maialab.serving.service import Service
from maialab.serving.settling import LIFETIMES, MOST_REQUESTS
from maialab.serving.simulator import Progress, play
from maialab.serving.tables import StepTables
from maialab.serving.traffic import Traffic
from maialab.serving.warm import History, joined

# A search ends when a rate that holds is this near to one that does not.
_PRECISION = 1.04
# A run that is later than its target by more than this share has gone over a cliff.
_SMOOTH = 0.2
# A surge raises the sessions under way by this many standard deviations.
_SURGE_DEVIATIONS = 4.0
# A run plays from the first to the second of these requests. It has more only to turn its batch over a few times,
# and to hold enough sessions. Before it come a few lifetimes of sessions that are not simulated.
FEWEST, _USUAL = 4000, 8000
_BATCHES, _FEWEST_SESSIONS = 2, 200
_LEAD_LIFETIMES, _LEAD_REQUESTS = (4, 12), 30_000
# Standard errors by which a certified rate lies under the highest that one run held, and its share over the wanted one.
_RATE_ERRORS, _SHARE_ERRORS = 2.5, 3.0


# Makes so many requests, from sessions at a `rate`, with a `seed`.
Draw = Callable[..., Traffic]


class Trial(NamedTuple):
    """A run at some speed.

    Attributes:
        slack: The target over the time that the wanted share of the requests stayed within, less one.
        edge: The speed at which that would run out, if it is known.
    """

    speed: float
    slack: float
    report: Report
    edge: float = 0.0


@dataclass(frozen=True)
class Trials:
    """Runs against one target, which share their step times."""

    target: Target
    share: float
    progress: Progress | None = None
    tables: StepTables = field(default_factory=StepTables)

    def play(self, service: Service, traffic: Traffic, history: History | None = None) -> Report:
        """One run."""
        return play({"": service}, traffic, 0, self.progress, self.tables, history)

    def beyond_chance(self, requests: float) -> "Trials":
        """These trials with the share raised by what chance could add to it in a sample of this size."""
        error = math.sqrt(self.share * (1 - self.share) / requests)
        return replace(self, share=min(self.share + _SHARE_ERRORS * error, 1.0))

    def holds(self, report: Report) -> bool:
        """Whether a run kept up."""
        return report.keeps_up(self.target, self.share)

    def fastest(
        self,
        run: Callable[[float], Report],
        speed: float,
        most: float,
        least: float = 1e-4,
        *,
        interpolate: bool = False,
    ) -> Trial | None:
        """The fastest run that holds, from a first guess at its speed and within some limits; None if none does.

        To `interpolate` saves runs: the `edge` is then read off between two that lie either side of a smooth edge.
        """
        held: Trial | None = None
        failed: Trial | None = None
        stride = 1.08
        while True:
            report = run(speed)
            slack = self._slack(report)
            if self.holds(report):
                held = Trial(speed, slack, report)
            else:
                failed = Trial(speed, slack if slack < 0 else -1.0, report)
            if (
                interpolate
                and held
                and failed
                and failed.slack > -_SMOOTH
                and failed.speed < _PRECISION**3 * held.speed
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


def _edge(held: Trial, failed: Trial) -> float:
    """Where the slack runs out. By T = T0 / (1 − U), it falls in a nearly straight line as the rate rises."""
    return held.speed + (failed.speed - held.speed) * held.slack / (held.slack - failed.slack)


def _between(held: Trial, failed: Trial) -> float:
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
    trials = Trials(target, units.as_quantity("share", share, "", 0.01, 1))
    if traffic.users or not 0 < traffic.rate < float("inf"):
        raise InputError("A search for the highest rate needs an open loop, with more than one time of arrival.")
    held = trials.fastest(lambda speed: trials.play(service, traffic.faster(speed)), 1.0, 1e4 if faster else 1.0)
    return held.report if held else None


def unevenness(traffic: Traffic) -> float:
    """The root mean square of a session's tokens over their mean, for whichever kind of token is the more uneven.

    The work that n sessions bring, if they come at random, deviates by this over the square root of n.
    """
    kinds = ((traffic.prompt - traffic.prefix).clip(1), traffic.output.clip(1))
    sizes = (np.bincount(traffic.opener, tokens) for tokens in kinds)
    return max(float(np.sqrt(np.mean(each**2)) / each.mean()) for each in sizes)


def _offered(report: Report) -> float:
    """The output tokens a second that the requests in a run's window asked for."""
    begin, end = report.window
    return float(report.traffic.output[(report.arrival > begin) & (report.arrival <= end)].sum() / (end - begin))


class Limit(NamedTuple):
    """What the closed form says of a service at its highest rate.

    Attributes:
        tokens_per_s, tpot, batch: Of all its replicas together.
        sessions: Those under way, paused ones included.
        turns, tokens: A session's mean requests and output tokens.
    """

    tokens_per_s: float
    tpot: float
    batch: float
    sessions: float
    turns: float
    tokens: float


def stable_rate(
    trials: Trials, service: Service, draw: Draw, limit: Limit, least: float = 0.0
) -> tuple[float, Report] | None:
    """Output tokens a second that a service holds for good, and a run at that rate; None if under `least` of its limit.

    A service can have two states at one rate. Once its caches are evicted, their prompts are read again, requests
    stay longer, and more caches are evicted. A run from empty may miss that for hours. So the search starts each run
    just after a surge, of a size that chance brings only in a very long time. The error that one run leaves in the
    rate is then taken off, and what is left is confirmed on other traffic.
    """
    filled = LIFETIMES * limit.sessions * limit.turns
    played = max(min(max(filled, FEWEST), _USUAL), _BATCHES * limit.batch, _FEWEST_SESSIONS * limit.turns)
    rate = limit.tokens_per_s / limit.tokens
    uneven = unevenness(draw(round(played), rate=rate, seed=0)) if played <= MOST_REQUESTS else 1.0
    margin = 1 + _RATE_ERRORS * uneven / math.sqrt(played / limit.turns + limit.sessions)
    surge = 1 + _SURGE_DEVIATIONS * uneven / math.sqrt(limit.sessions)
    lifetime = surge * limit.sessions
    lead = max(_LEAD_LIFETIMES[0] * lifetime, min(_LEAD_LIFETIMES[1] * lifetime, _LEAD_REQUESTS / limit.turns), 20)
    if (count := round(played + lead * limit.turns)) > MOST_REQUESTS:
        raise InputError(
            f"It would take {count:,} requests to fill these replicas with sessions, and the limit is "
            f"{MOST_REQUESTS:,}. Give fewer turns, shorter pauses or a smaller max_batch."
        )

    def runs(traffic: Traffic, surge: float) -> Callable[[float], Report]:
        first = round(len(traffic.starts) * lead * limit.turns / count)
        times = traffic.arrival[traffic.starts[first:]]
        exact = rate * np.ptp(times) / (len(times) - 1)
        return lambda speed: trials.play(service, *joined(traffic.faster(speed * exact), first, limit.tpot, surge))

    if (least := max(least * margin, 1e-4)) > 1:
        return None
    # Nine requests in ten meet a batch that is within about one standard deviation of the mean.
    guess = max(1 / (1 + 1 / math.sqrt(limit.batch)), least)
    trials = trials.beyond_chance(played / 2)
    if (
        held := trials.fastest(runs(draw(count, rate=rate, seed=0), surge), guess, 1.0, least, interpolate=True)
    ) is None:
        return None
    # What counts is the load that the run happened to bring, and not the load that was asked of it.
    happened = _offered(held.report) / (held.speed * limit.tokens_per_s)
    speed = min(max(held.speed, held.edge) * min(happened, margin), 1.0) / margin
    if played < filled:
        run = runs(draw(count, rate=rate, seed=1), 1.0)
    else:
        other = draw(round(played), rate=rate, seed=1)
        run = lambda speed: trials.play(service, other.faster(speed * rate / other.rate))  # noqa: E731
    held = trials.fastest(run, speed, speed, min(least / margin, speed))
    return (held.speed * limit.tokens_per_s, held.report) if held else None
