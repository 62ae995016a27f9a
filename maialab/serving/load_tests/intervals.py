"""The interval of a run's steps, as factors to play it again with."""

import numpy as np

from maialab.inference import decode_step
from maialab.serving.report import Report
from maialab.uncertainty.steps import uncertainty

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
