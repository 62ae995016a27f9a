"""A rate that a service holds for good, and not only for the length of one run.

A service can have two states at one rate. Once its caches are evicted, their prompts are read again, requests stay
longer, and more caches are evicted. A run from empty may miss that for hours. So the search starts each run just
after a surge, of a size that chance brings only in a very long time. The error that one run leaves in the rate is then
taken off, and what is left is confirmed on other traffic.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maialab._support.errors import InputError
from maialab.serving.load_tests.rate_search import RateSearch
from maialab.serving.load_tests.steady_state import LIFETIMES, MOST_REQUESTS
from maialab.serving.report import Report
from maialab.serving.service import Service
from maialab.serving.traffic.requests import Traffic
from maialab.serving.traffic.warm_start import session_dispersion, surge_factor, warm_started

# A run plays from the first to the second of these requests. It has more only to turn its batch over a few times,
# and to hold enough sessions. Before it come a few lifetimes of sessions that are not simulated.
MIN_REQUESTS = 4000
_USUAL_REQUESTS = 8000
_BATCH_TURNOVERS = 2
_MIN_SESSIONS = 200
_LEAD_LIFETIMES = (4, 12)
_LEAD_REQUESTS = 30_000
# Standard errors by which a certified rate lies under the highest that one run held.
_RATE_ERRORS = 2.5
# A rate this many times what a demand needs is enough, whatever load its run happened to bring.
_SUFFICIENT_HEADROOM = 1.08
_MAX_SAMPLED_REQUESTS = 20_000
_MAX_PREFILL_STEPS = 40_000


# Makes so many requests, from sessions at a `rate`, with a `seed`.
TrafficMaker = Callable[..., Traffic]


def _offered_load(report: Report) -> float:
    """The output tokens a second that the requests in a run's window asked for."""
    begin, end = report.window
    return float(report.traffic.output[(report.arrival > begin) & (report.arrival <= end)].sum() / (end - begin))


class ClosedFormLimit(NamedTuple):
    """What the closed form says of a service at its highest rate.

    Attributes:
        tokens_per_s, tpot, batch: Of all its replicas together.
        sessions: Those under way, paused ones included.
        turns, tokens: A session's mean requests and output tokens.
        steps: Those that its mean prompt is read in.
    """

    tokens_per_s: float
    tpot: float
    batch: float
    sessions: float
    turns: float
    tokens: float
    steps: int


def stable_rate(
    search: RateSearch, service: Service, draw: TrafficMaker, limit: ClosedFormLimit, demand: float, least: float
) -> tuple[float, Report] | None:
    """Output tokens a second that a service holds for good, and a run at that rate.

    Args:
        demand: The search does not go on to higher rates if they would save none of the replicas that this needs.
        least: With less than this share of the limit, the answer is None.
    """
    rate = limit.tokens_per_s / limit.tokens
    filled = LIFETIMES * limit.sessions * limit.turns
    affordable = max(_MAX_PREFILL_STEPS / max(limit.steps, 1), MIN_REQUESTS / 4)
    played = max(
        min(max(filled, MIN_REQUESTS), _USUAL_REQUESTS, affordable),
        _BATCH_TURNOVERS * limit.batch,
        _MIN_SESSIONS * limit.turns,
    )
    uneven = session_dispersion(draw(round(min(played, _MAX_SAMPLED_REQUESTS)), rate=rate, seed=0))
    margin = 1 + _RATE_ERRORS * uneven / math.sqrt(played / limit.turns + limit.sessions)
    search = search.beyond_chance(played / 2)

    def runs(seed: int, surge: float) -> Callable[[float], Report | None]:
        """Runs of one draw, at any share of the limit, which start warm."""
        lifetime = surge * limit.sessions * limit.turns
        lead = max(_LEAD_LIFETIMES[0] * lifetime, min(_LEAD_LIFETIMES[1] * lifetime, _LEAD_REQUESTS))
        if (count := round(played + lead)) > MOST_REQUESTS:
            raise InputError(
                f"It would take {count:,} requests to fill these replicas with sessions, and the limit is "
                f"{MOST_REQUESTS:,}. Give fewer turns, shorter pauses or a smaller max_batch."
            )
        traffic = draw(count, rate=rate, seed=seed)
        first = int(len(traffic.starts) * lead / count)
        times = traffic.arrival[traffic.starts[first:]]
        exact = rate * np.ptp(times) / (len(times) - 1)
        return lambda speed: search.play(
            service, *warm_started(traffic.faster(speed * exact), first, limit.tpot, surge)
        )

    if (least := max(least * margin, 1e-4)) > 1:
        return None
    # Nine requests in ten meet a batch that is within about one standard deviation of the mean.
    guess = max(1 / (1 + 1 / math.sqrt(limit.batch)), least)
    replicas = demand * margin / limit.tokens_per_s * service.pool.replicas
    most = min(max(_SUFFICIENT_HEADROOM * replicas / np.ceil(replicas), guess), 1.0)
    surge = surge_factor(limit.sessions, uneven)
    if (held := search.fastest(runs(0, surge), guess, most, least, interpolate=True)) is None:
        return None
    # What counts is the load that the run happened to bring, and not the load that was asked of it.
    happened = _offered_load(held.report) / (held.speed * limit.tokens_per_s)
    speed = min(max(held.speed, held.edge) * min(happened, margin), 1.0) / margin
    held = search.fastest(runs(1, 1.0), speed, speed, min(least / margin, speed))
    return (held.speed * limit.tokens_per_s, held.report) if held else None
