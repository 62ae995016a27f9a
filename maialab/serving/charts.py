"""Charts of a service under load."""

from collections.abc import Mapping

import numpy as np

from maialab.charts.data import Axis, Lines, Series
from maialab.serving.metrics import TIMES
from maialab.serving.report import Report

_RANKS = np.concatenate([np.arange(1.0, 99), [99, 99.5, 99.9]])


def percentile_chart(reports: Mapping[str, Report], time: str) -> Lines:
    """One of a report's times against the share of the requests that stayed within it."""
    series = []
    for name, report in reports.items():
        known = getattr(report, time)
        if (known := known[known > 0]).size:
            series.append(Series(name, np.percentile(known, _RANKS) * 1e3, _RANKS))
    axis = Axis.suiting(f"{TIMES[time]} (ms)", np.array([s.x for s in series] or [1.0]))
    return Lines(axis, Axis("Requests within that time (%)", limits=(0, 100)), series)


def occupancy_chart(report: Report) -> Lines:
    """The requests in a batch, and those out of one, over time."""
    seen = report.occupancy
    series = [Series("In a batch", seen.time, seen.running), Series("Waiting", seen.time, seen.waiting, color="red")]
    return Lines(Axis("Time (s)"), Axis("Requests"), series)


def memory_chart(report: Report) -> Lines:
    """How much of the room for KV caches is in use, over time."""
    seen = report.occupancy
    series = [
        Series("Held by requests", seen.time, 100 * seen.held, color="orange"),
        Series("With what earlier turns left", seen.time, 100 * (seen.held + seen.cached), color="grey"),
    ]
    return Lines(Axis("Time (s)"), Axis("Room for caches (%)", limits=(0, 105)), series)


def report_charts(report: Report) -> list[Lines]:
    """All four."""
    latencies = [percentile_chart({"": report}, time) for time in ("ttft", "tpot")]
    return [*latencies, occupancy_chart(report), memory_chart(report)]
