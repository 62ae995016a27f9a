"""The ways to serve a workload that are worth simulating, ranked by the closed form for an even load."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from maialab import units
from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.fabric import Links
from maialab.planning import candidates
from maialab.serving import Pool, Service, Shape, Steady, Target, steady
from maialab.serving.batch_search import best_batch
from maialab.serving.target import UNLIMITED
from maialab.uncertainty.intervals import rate_ratio
from maialab.workloads.layout import DEGREES

_BATCH_LADDER = np.unique(np.round(1.3 ** np.arange(28)))
# A prompt also waits in a queue, so reading it may take only this share of the target.
_PREFILL_SHARE_OF_TTFT = 0.7
# Replicas with small batches gain from sharing one queue, so a cell has enough of them for this many requests.
_REQUESTS_PER_CELL = 32
_MAX_CELL_REPLICAS = 4
# A prefill pool for a small demand can read this many times that demand.
_HEADROOM = 1.5


class NoLayoutError(InputError):
    """No layout fits and meets the target."""


class Design(NamedTuple):
    """A few replicas, of which a fleet has many copies.

    Attributes:
        batch, tpot, ttft, tokens_per_s: A decoding replica's batch and times, and the rate of them all.
        chips: The fewest that a fleet of this design could have.
    """

    cell: Service
    batch: float
    tpot: float
    ttft: float
    tokens_per_s: float
    chips: float


def without_queueing(target: Target, shape: Shape) -> Target:
    """What the closed form, which has no queue, must meet for a service to meet a target."""
    # A reply of one token has no time per token.
    return Target(target.ttft * _PREFILL_SHARE_OF_TTFT, target.tpot if shape.output > 1 else UNLIMITED)


def designs(
    base: Service,
    shape: Shape,
    demand: float,
    target: Target,
    chips: int,
    *,
    apart: bool = True,
    in_cells: bool = False,
) -> list[Design]:
    """The best layout for each size of replica, and the best pair of pools, with the fewest chips first.

    Args:
        in_cells: Whether the pools must keep the whole numbers of a cell, as a simulated fleet's do.
    """
    table = candidates.layouts(base.model, base.machine, chips)  # type: ignore[arg-type]
    degrees = dict(zip(DEGREES, table.T[:, :, None], strict=True))
    batches = np.hstack([np.ones((len(table), 1)), candidates.fill_batches(table)[:, None] * _BATCH_LADDER])
    widths = table[:, 0] * table[:, 1]
    strict = without_queueing(target, shape)
    together = steady(base, shape, batches, degrees=degrees)
    rates = best_batch(lambda _: together, strict, batches).rate
    rows = [int((rates * (widths == width)).argmax()) for width in np.unique(widths[rates > 0])]
    services = [base.replace(pool=_pool(table[row])) for row in rows]
    services += _disaggregated(base, shape, table, batches, degrees, strict, in_cells) if apart else []
    found = [design for service in services if (design := _sized(service, shape, demand, strict, in_cells))]
    if not found:
        raise NoLayoutError(_problem(together, strict, chips))
    return sorted(found, key=lambda design: (design.chips, design.cell.chips))


def _pool(row: Array) -> Pool:
    return Pool(**dict(zip(DEGREES, map(int, row), strict=True)))


def _disaggregated(
    base: Service,
    shape: Shape,
    table: Array,
    batches: Array,
    degrees: Mapping[str, Array],
    target: Target,
    in_cells: bool,
) -> list[Service]:
    """The layout that reads prompts most cheaply within the target, with the one that decodes most cheaply."""
    widths = table[:, 0] * table[:, 1]
    # Each layout is tried in both roles at once.
    alone = steady(base.replace(prefill=Pool()), shape, batches, degrees=degrees, prefill_degrees=degrees)

    def chips_per_rate(chips: Array, limit: Target) -> Array:
        return rate_ratio(1.0, best_batch(lambda _: replace(alone, chips=chips), limit, batches).rate)

    reading = chips_per_rate(alone.chips - widths[:, None], Target(target.ttft, UNLIMITED))
    decoding = chips_per_rate(widths[:, None], Target(UNLIMITED, target.tpot))
    if not (np.isfinite(reading).any() and np.isfinite(decoding).any()):
        return []
    decoder = _smallest_of_best(decoding, widths)
    if in_cells:
        rates = np.arange(1, 2 * _MAX_CELL_REPLICAS + 1)[:, None] * widths[decoder] / decoding[decoder]
        reading = (np.ceil(reading * rates / widths) * widths / rates).min(axis=0)
    reader = _smallest_of_best(reading, widths)
    if not Links.of(base.machine.values).reaches(float(widths[reader] + widths[decoder])):
        return []
    return [base.replace(pool=_pool(table[decoder]), prefill=_pool(table[reader]))]


def _smallest_of_best(costs: Array, widths: Array) -> int:
    """Of the layouts within 5% of the cheapest, the one on the fewest chips."""
    return int(np.lexsort((costs, widths, costs > 1.05 * costs.min()))[0])


def _sized(service: Service, shape: Shape, demand: float, target: Target, in_cells: bool) -> Design | None:
    best = best_batch(partial(steady, service, shape), target)
    if not best.rate:
        return None
    point = best.point
    batch = float(best.batch)
    rate = float(point.tokens_per_s)
    width = service.pool.chips
    needed = math.ceil(demand / rate)
    count = min(needed, math.ceil(_REQUESTS_PER_CELL / batch), _MAX_CELL_REPLICAS)
    reader = service.prefill
    chips = needed * width
    if reader:
        ratio = float(point.chips - width) / reader.chips
        if in_cells and (used := math.ceil(_HEADROOM * ratio * demand / rate) / ratio) < 1:
            # The demand leaves even one decoding replica partly idle, so that needs fewer to feed it.
            ratio = used * ratio
            rate = used * rate
            batch = used * batch
        # The smallest cell in which rounding up the prefill replicas wastes under 4% of the chips, or else the least.
        counts = np.arange(count, min(needed, 2 * _MAX_CELL_REPLICAS) + 1)
        waste = (np.ceil(ratio * counts - 1e-9) - ratio * counts) * reader.chips / (counts * point.chips)
        count = int(counts[waste.clip(0.04).argmin()])
        ratio = math.ceil(ratio * count - 1e-9) / count if in_cells else ratio
        chips += math.ceil(ratio * demand / rate) * reader.chips
        reader = Pool(math.ceil(ratio * count - 1e-9), **reader.degrees)
    cell = service.replace(pool=Pool(count, **service.pool.degrees), prefill=reader)
    return Design(cell, batch, float(point.tpot), float(point.ttft), count * rate, chips)


def _problem(points: Steady, target: Target, chips: int) -> str:
    where = f"on up to {units.count(chips, 'chip')}"
    if np.isnan(points.tpot).all():
        return f"No layout {where} holds the model and one request's cache. Allow more chips, or narrower formats."
    tpot, ttft = (units.show(np.nanmin(times), "s") for times in (points.tpot, points.ttft / _PREFILL_SHARE_OF_TTFT))
    if target.ttft > units.YEAR:  # There is no limit on the first token.
        return f"No layout {where} meets {units.show(target.tpot, 's')} per token. The fastest takes {tpot}."
    limits = Target(target.ttft / _PREFILL_SHARE_OF_TTFT, target.tpot)
    return f"No layout {where} meets {limits}. The least targets that some layout could meet are {ttft} and {tpot}."
