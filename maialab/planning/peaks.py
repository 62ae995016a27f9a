"""A trace's busiest stretch, which is what a fleet must be sized for."""

from dataclasses import dataclass, replace

import numpy as np

from maialab.arrays import Array
from maialab.inference import decode_step, prefill
from maialab.serving import Service, Shape, Target, Traffic
from maialab.serving.service import roomy

# A stretch lasts this many lifetimes of a session, since a shorter burst is spread over the requests' own length. It
# has this many sessions, since the busiest few of any trace are only chance.
_LIFETIMES, _SESSIONS = 3, 500
# A longer trace is replayed only up to the end of its busiest stretch, for this many requests.
MOST_REPLAYED = 20_000
# The batch and the prompt at which the two kinds of token are weighed against each other.
_BATCH, _PROMPT = 64, 2048


@dataclass(frozen=True)
class Peak:
    """Make one with `of`.

    Attributes:
        sessions: Those that start in the busiest stretch.
        begin, end: Its times in the trace.
        demand, mean: Output tokens a second in it, and over the whole trace. Infinite if all arrive at once.
        replayed: The trace, or if that is long, the part that leads up to the stretch's end.
        busiest: Which of those requests belong to the stretch.
    """

    sessions: Traffic
    begin: float
    end: float
    demand: float
    mean: float
    replayed: Traffic
    busiest: Array

    @classmethod
    def of(cls, trace: Traffic, service: Service, target: Target) -> "Peak":
        """The stretch whose sessions bring the most work in a second."""
        times, span = trace.arrival[trace.starts], np.ptp(trace.arrival[trace.starts])
        count = len(times)
        lifetime = (target.tpot * trace.output.sum() + trace.gaps[trace.following >= 0].sum()) / count
        # Each stretch runs from one session's start up to a later one's.
        ends = np.maximum(np.searchsorted(times, times + _LIFETIMES * lifetime, "right"), np.arange(count) + _SESSIONS)
        ends = ends[ends < count]
        first, last = 0, count
        mean = demand = trace.rate * trace.output.sum() / count
        if ends.size:
            work = np.append(0, np.bincount(trace.opener, _work(trace, service)).cumsum())
            first = int(np.argmax((work[ends] - work[: len(ends)]) / (times[ends] - times[: len(ends)])))
            last = int(ends[first])
            span = times[last] - times[first]
            demand = trace.output[(trace.opener >= first) & (trace.opener < last)].sum() / span
        replayed, begin = trace, float(times[first])
        busiest = (trace.opener >= first) & (trace.opener < last)
        if len(trace) > MOST_REPLAYED:
            turns = np.bincount(trace.opener).cumsum()
            lead = min(int(np.searchsorted(turns, turns[last - 1] - MOST_REPLAYED)), first)
            replayed = trace.sessions(np.arange(lead, last))
            busiest = replayed.opener >= first - lead
        sessions = trace.sessions(np.arange(first, last))
        return cls(sessions, begin, begin + float(span), float(demand), float(mean), replayed, busiest)

    def traffic(self, requests: int, *, rate: float, seed: int) -> Traffic:
        """About this many requests from the stretch's own sessions, started at random as if it never ended."""
        generator = np.random.default_rng(seed)
        known = len(self.sessions.starts)
        count = max(round(requests * known / len(self.sessions)), 2)
        chosen = generator.permutation(np.resize(generator.permutation(known), count))
        return replace(self.sessions.sessions(chosen, generator.exponential(1 / rate, count).cumsum()), stationary=True)


def _work(trace: Traffic, service: Service) -> Array:
    """Roughly the seconds of one chip that each request takes."""
    shape, machine = Shape.of(trace, service), roomy(service.machine)
    reading = prefill(service.model, machine, 1, _PROMPT, context=round(shape.behind), **service.options)
    decoding = decode_step(service.model, machine, _BATCH, round(shape.context), **service.options)
    fresh = (trace.prompt - trace.prefix * service.prefix_caching).clip(1)
    return fresh / reading.tokens_per_s + trace.output / decoding.tokens_per_s
