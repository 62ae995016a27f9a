"""What a run's waits say: whether its queue grew, and whether it had settled."""

import numpy as np

from maialab._support.arrays import Array

# Fewer requests than this show no trend.
MIN_SAMPLES = 20
# A queue grows if the wait rises by more than this for each second that passes.
_GROWTH_THRESHOLD = 0.02
# It is far past a target if one request in a hundred waits this many times as long.
_EXCESS_WAIT_FACTOR = 5.0
# A run has not settled if its requests end up this many times as slow as they began.
_DRIFT_THRESHOLD = 1.25


def _by_quarter(arrival: Array, values: Array) -> tuple[Array, Array]:
    """The median time and value in each quarter of some requests, by arrival."""
    quarters = np.array_split(np.argsort(arrival, kind="stable"), 4)
    times, medians = (np.array([np.median(column[each]) for each in quarters]) for column in (arrival, values))
    return times, medians


def growth(arrival: Array, waited: Array, prefill: Array) -> float:
    """Seconds by which the wait grew for each second of arrivals; 0 unless it kept growing.

    It must rise from each quarter of the requests to the next, to several times what a prompt itself takes.
    """
    if len(arrival) < MIN_SAMPLES:
        return 0.0
    times, waits = _by_quarter(arrival, waited)
    rising = waits[3] > waits[2] > waits[1] >= waits[0] and times[3] > times[1]
    if not rising or waits[3] < 3 * np.median(prefill):
        return 0.0
    slope = float((waits[3] - waits[1]) / (times[3] - times[1]))
    return slope if slope > _GROWTH_THRESHOLD else 0.0


def excess_wait(waited: Array, prefill: Array, ttft: float) -> float:
    """The wait of one request in a hundred, if that is far past a target and past any long prompt ahead; else 0."""
    if len(waited) < MIN_SAMPLES:
        return 0.0
    wait = float(np.quantile(waited, 0.99))
    return wait if wait > _EXCESS_WAIT_FACTOR * max(ttft, np.quantile(prefill, 0.99)) else 0.0


def drifts(arrival: Array, pace: Array) -> bool:
    """Whether some time for each request was still rising."""
    if len(arrival) < MIN_SAMPLES:
        return False
    _, paces = _by_quarter(arrival, pace)
    return bool((np.diff(paces) > 0).all() and paces[3] > _DRIFT_THRESHOLD * paces[0])
