"""The interval of a run's steps, as factors to play it again with."""

from collections.abc import Sequence

import numpy as np

from maialab import units
from maialab._support.tables import Table
from maialab.inference import decode_step
from maialab.serving.report import Report
from maialab.serving.simulation.simulator import Progress, serve
from maialab.serving.target import Target
from maialab.uncertainty.steps import uncertainty
from maialab.units import Count

_DRAWS = 2000


def slowdowns(report: Report) -> tuple[float, ...]:
    """The ends of the 80% interval of a run's mean decode step, as factors for `Service.slowdown`."""
    service = report.services[0]
    running = report.occupancy.running
    if not report.completed:
        return ()
    batch = max(round(running[running > 0].mean() / service.pool.replicas), 1) if running.any() else 1
    context = round(np.mean((report.traffic.prompt + report.traffic.output / 2)[report.served]))
    step = decode_step(
        service.model, service.machine, batch, context, **service.options_without_limit, **service.pool.degrees
    )
    low, _, high = uncertainty(step, draws=_DRAWS).interval()
    return float(low / step.time), float(high / step.time)


def replayed_at_bounds(report: Report, *, seed: Count = 0, progress: Progress | None = None) -> list[Report]:
    """A run again, with its steps at each end of their interval. Each service's `slowdown` says by how much."""
    services = (report.services[0].replace(slowdown=factor) for factor in slowdowns(report))
    return [serve(service, report.traffic, seed=seed, progress=progress) for service in services]


def bounds_table(replays: Sequence[Report], target: Target) -> Table:
    """How those runs did."""
    rows = [
        [
            f"Steps take {run.services[0].slowdown:.2f} times as long" + " (overloaded)" * run.overloads(target),
            *(units.show(run.percentile(time, 90), "s") for time in ("ttft", "tpot")),
            units.number(run.goodput(target)),
        ]
        for run in replays
    ]
    return Table(["80% interval", "First token, 90%", "Per token, 90%", "Goodput"], rows)
