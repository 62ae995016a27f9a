"""Many runs: side by side on any executor, and the searches that are made of them."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from maialab import units
from maialab._support.errors import InputError
from maialab._support.tables import Table
from maialab.serving.report import Report
from maialab.serving.service import MAX_REPLICAS, Pool, Service
from maialab.serving.simulation.simulator import Progress, serve
from maialab.serving.target import Target
from maialab.serving.traffic.requests import Traffic
from maialab.units import Count

Run = tuple[Service | Mapping[str, Service], Traffic]
_MOST_SPLITS = 16


def study(
    runs: Iterable[Run], executor: Executor | None = None, *, seed: Count = 0, progress: Progress | None = None
) -> list[Report]:
    """A report for each pair of a service and some traffic, in order. An executor changes nothing but the speed.

    Args:
        executor: Such as a `ProcessPoolExecutor`, or a Dask client's `get_executor()`.
        progress: Called with the runs that are over, and their total.

    >>> from maialab import serving
    >>> traffic = serving.Workload(prompt=1000, output=50).traffic(40, rate=100)
    >>> one, many = study([(serving.Service("llama-3.1-8b", "maia300", max_batch=n), traffic) for n in (1, 32)])
    >>> many.tokens_per_s > one.tokens_per_s
    True
    """
    pairs = list(runs)
    reports = list[Report]()
    play = partial(serve, seed=seed)
    for report in (executor.map if executor else map)(play, [s for s, _ in pairs], [t for _, t in pairs]):
        reports.append(report)
        if progress:
            progress(len(reports), len(pairs))
    return reports


class Split(NamedTuple):
    """One way to use some chips, and how it did."""

    service: Service
    report: Report
    goodput: float

    def to_dict(self) -> dict[str, Any]:
        """The division and its goodput, for JSON."""
        return {"pools": self.service.layout, "goodput": self.goodput}


def splits_table(ways: Sequence[Split], target: Target) -> Table:
    """Some divisions, with how each did."""
    rows = [[way.service.layout, units.number(way.goodput), f"{way.report.attainment(target):.1%}"] for way in ways]
    return Table(["Divisions of the chips", "Goodput", "On target"], rows)


def splits(
    service: Service,
    traffic: Traffic,
    target: Target,
    chips: Count | None = None,
    executor: Executor | None = None,
    *,
    seed: Count = 0,
    progress: Progress | None = None,
) -> list[Split]:
    """Ways to divide some chips between prefill and decode, and not to, with the most goodput first.

    The replicas have the layouts of the service's pools, and by default their chips. Where there are more than 16
    ways, 16 are tried, and then those around the best.

    >>> from maialab import serving
    >>> traffic = serving.Workload(prompt=4000, output=20).traffic(50, rate=10)
    >>> ways = splits(serving.Service("llama-3.1-8b", "maia300"), traffic, serving.Target(), chips=3)
    >>> sorted(way.service.pool.replicas for way in ways)
    [1, 2, 3]
    """
    total = service.chips if chips is None else units.as_whole("chips", chips, 1, 10**9)
    decode = service.pool
    prefill = service.prefill or service.pool
    wide = decode.width
    narrow = prefill.width
    if not wide <= total <= MAX_REPLICAS * min(wide, narrow):
        raise InputError(f"chips: must be from {wide:,}, for one replica, to {MAX_REPLICAS * min(wide, narrow):,}.")

    def divided(readers: int) -> Service:
        pool: Pool = replace(decode, replicas=(total - readers * narrow) // wide)
        return service.replace(pool=pool, prefill=replace(prefill, replicas=readers) if readers else None)

    tried: dict[int, Split] = {}
    low = 0
    high = (total - wide) // narrow
    while True:
        stride = -(-(high - low + 1) // _MOST_SPLITS)
        counts = [count for count in range(low, high + 1, stride) if count not in tried]
        reports = study([(divided(n), traffic) for n in counts], executor, seed=seed, progress=progress)
        for count, report in zip(counts, reports, strict=True):
            tried[count] = Split(report.services[0], report, report.goodput(target) if report.completed else 0.0)
        if stride == 1:
            return sorted(tried.values(), key=lambda split: -split.goodput)
        best = max(tried.keys() - {0}, key=lambda count: tried[count].goodput)
        low = max(best - stride + 1, low)
        high = min(best + stride - 1, high)
