"""A trace's busiest stretch, which is what a fleet must be sized for."""

from dataclasses import dataclass, replace

import numpy as np

from maialab._support.arrays import Array
from maialab.inference import decode_step, prefill
from maialab.serving import Service, Shape, Target, Traffic

# A stretch lasts this many lifetimes of a request, since a shorter burst is spread over the requests' own length. It
# has this many requests, since the busiest few of any trace are only chance.
_LIFETIMES = 3
_REQUESTS = 500
# Fewer requests than this have no rate of their own.
_FEWEST = 100
# A length of over this many times the 99th percentile is an outlier, and stands for nothing but itself.
_OUTLIER = 4
# The batch and the prompt at which the two kinds of token are weighed against each other.
_BATCH = 64
_PROMPT = 2048


@dataclass(frozen=True)
class BusiestStretch:
    """Make one with `of`.

    Attributes:
        sessions: Those that have a request in the busiest stretch, without their outliers.
        begin, end: Its times in the trace.
        demand, mean: Output tokens a second in it, and over the whole trace.
        busiest: Which of the trace's requests belong to it.
    """

    trace: Traffic
    sessions: Traffic
    begin: float
    end: float
    demand: float
    mean: float
    busiest: Array

    @classmethod
    def of(cls, trace: Traffic, service: Service, target: Target) -> "BusiestStretch":
        """The stretch whose requests bring the most work in a second."""
        usual = _without_outliers(trace)
        # A turn that follows a pause comes when the last has ended. Its tokens are taken at half the target.
        offsets = usual.offsets(target.tpot / 2)
        arrival = usual.arrival[usual.starts][usual.opener] + offsets
        order = np.argsort(arrival, kind="stable")
        times = arrival[order]
        count = len(order)
        lifetime = target.tpot * usual.output.mean()
        span = np.ptp(times)
        session = offsets[usual.following < 0].mean()
        shortest = max(_LIFETIMES * lifetime, min(session, span / 10))
        # Each stretch runs from one request up to a later one.
        ends = np.maximum(np.searchsorted(times, times + shortest, "right"), np.arange(count) + _REQUESTS)
        ends = ends[ends < count]
        first = 0
        last = count
        span = span if count >= _FEWEST and span > target.ttft else max(span, lifetime + target.ttft)
        mean = usual.output.sum() / span
        if ends.size:
            work = np.append(0, _work(usual, service)[order].cumsum())
            first = int(np.argmax((work[ends] - work[: len(ends)]) / (times[ends] - times[: len(ends)])))
            last = int(ends[first])
            span = times[last] - times[first]
        busiest = np.zeros(count, bool)
        busiest[order[first:last]] = True
        sessions = usual.sessions(np.unique(usual.opener[busiest]))
        begin = float(times[first])
        demand = float(usual.output[busiest].sum() / span)
        return cls(trace, sessions, begin, begin + float(span), demand, float(mean), busiest)

    def traffic(self, requests: int, *, rate: float, seed: int) -> Traffic:
        """About this many requests from the stretch's own sessions, started at random as if it never ended."""
        generator = np.random.default_rng(seed)
        known = len(self.sessions.starts)
        count = max(round(requests * known / len(self.sessions)), 2)
        chosen = generator.permutation(np.resize(generator.permutation(known), count))
        return replace(self.sessions.sessions(chosen, generator.exponential(1 / rate, count).cumsum()), stationary=True)


def _without_outliers(trace: Traffic) -> Traffic:
    """A trace with its outliers cut down, and at least one token in each reply, so that it counts in a demand."""
    prompt, output = (
        lengths.clip(1, max(_OUTLIER * np.quantile(lengths, 0.99, method="lower"), 1))
        for lengths in (trace.prompt, trace.output)
    )
    return replace(trace, prompt=prompt, output=output, prefix=np.minimum(trace.prefix, prompt))


def _work(trace: Traffic, service: Service) -> Array:
    """Roughly the seconds of one chip that each request takes."""
    shape = Shape.of(trace, service)
    options = service.options_without_limit
    reading = prefill(service.model, service.machine, 1, _PROMPT, context=round(shape.behind), **options)
    decoding = decode_step(service.model, service.machine, _BATCH, round(shape.context), **options)
    fresh = (trace.prompt - trace.prefix * service.prefix_caching).clip(1)
    return fresh / reading.tokens_per_s + trace.output / decoding.tokens_per_s
