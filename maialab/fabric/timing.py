"""Timing schedules on a topology.

A round takes the latency of its farthest pair, and then as long as its busiest trunk needs. The next round starts when
all of it has arrived. Every message is sprayed. What a direct trunk cannot carry in time goes round by the switch, and
is not charged for the extra hop. Adding the numbers up takes no time.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import numpy.typing as npt

from maialab import units
from maialab._support import names
from maialab._support.arrays import Array, Real, maximum
from maialab.fabric.algorithms import ALGORITHMS, NotApplicableError, checked_group, schedule
from maialab.fabric.collectives import CollectiveCost, protocols
from maialab.fabric.schedules import MAX_CHUNKS, OPS, Schedule
from maialab.fabric.topology import Topology, require_topology
from maialab.units import Count, Quantities, Quantity

CHUNKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
# A schedule with more stages than this is a ring, which keeps its links busy without being cut up.
_MAX_PIPELINED_STAGES = 24


def trunk_loads(topology: Topology, sources: Array, targets: Array) -> tuple[Array, float]:
    """How many of some messages cross each trunk, and the longest latency among them."""
    counts = np.bincount(topology.routes(sources, targets).ravel(), minlength=len(topology.rates))
    return counts.astype(float), float(topology.latencies[topology.domains(sources, targets)].max())


def drain_time(topology: Topology, nbytes: Array) -> float:
    """The least time in which the trunks can carry these bytes, with the switches helping the direct links."""
    rates = topology.rates
    direct = topology.trunks["direct"]
    group = topology.group
    seconds = np.divide(nbytes, rates, out=np.zeros(len(rates)), where=nbytes > 0)
    time = float(seconds[: direct.start].max())
    load, speed = (array[direct].reshape(-1, group, group) for array in (nbytes, rates))
    # Direct trunks that need longer spill on to the ports at both their ends. Each pass leaves fewer of them.
    while (late := seconds[direct].reshape(load.shape) > time).any():
        needed = time
        for kind, axis in (("port out", 2), ("port in", 1)):
            ports = topology.trunks[kind]
            carried = nbytes[ports] + (load * late).sum(axis).ravel()
            capacity = rates[ports] + (speed * late).sum(axis).ravel()
            needed = max(needed, float((carried[carried > 0] / capacity[carried > 0]).max()))
        if needed <= time:
            break
        time = needed
    return time


@dataclass(frozen=True)
class Timed:
    """A schedule on a topology. Its time is `latency + size × per_byte`, and at least the system's floor.

    Attributes:
        rounds: How many it takes.
        sent: The most bytes that a chip sends, per byte of the buffer.
    """

    op: str
    algorithm: str
    ranks: int
    chunks: int
    rounds: int
    latency: float
    per_byte: float
    floor: float
    sent: float

    def time(self, size: Quantities, bulk_latency: Real = 0.0) -> Real:
        """Seconds for a whole buffer of `size` bytes on each chip, under a software profile's `bulk_latency`."""
        return fastest([self], bulk_latency).time(units.as_real(size, "B"))

    def bus_bandwidth(self, size: Quantities) -> Real:
        """The least bytes that must leave a chip, over the time. This is how nccl-tests counts."""
        return units.as_real(size, "B") * least_sent(self.op, self.ranks) / maximum(self.time(size), 1e-300)


def least_sent(op: str, ranks: int) -> float:
    """The bytes that must leave a chip in a collective, per byte of its buffer."""
    return float(ranks > 1) if op == "broadcast" else (1 + (op == "all-reduce")) * (1 - 1 / ranks)


def fastest(timings: Sequence[Timed], bulk_latency: Real = 0.0) -> CollectiveCost:
    """Some timed schedules as one cost, which takes the fastest for each size.

    >>> from maialab import fabric
    >>> ways = fabric.timings("all-reduce", fabric.Topology("maia200"), range(8))
    >>> fastest(ways).time(np.array([1e3, 1e6, 1e9])).shape
    (3,)
    """
    lines = protocols([(timed.latency, timed.per_byte) for timed in timings], bulk_latency)
    return CollectiveCost(lines, timings[0].floor, min(timed.sent for timed in timings), float(timings[0].ranks > 1))


def time_schedules(
    topology: Topology, groups: Sequence[tuple[Schedule, Array]], chunks: Iterable[int] = (1,)
) -> list[Timed]:
    """Some groups' schedules, run side by side and in step, for each number of chunks. Each comes with its chips."""
    # The stages of a ring all join the same chips, so they are routed once.
    traffic: dict[tuple[tuple[int, int], ...], int] = {}
    nbytes: list[Array] = []
    stages = []
    latencies = []
    for together in zip_longest(*(plan.stages for plan, _ in groups)):
        key = tuple((id(stage.source), id(stage.target)) if stage else (0, 0) for stage in together)
        if key not in traffic:
            traffic[key] = len(nbytes)
            routed = [
                (*trunk_loads(topology, chips[stage.source.ravel()], chips[stage.target.ravel()]), plan.blocks)
                for stage, (plan, chips) in zip(together, groups, strict=True)
                if stage
            ]
            nbytes.append(np.sum([counts / blocks for counts, _, blocks in routed], axis=0))
            latencies.append(max(latency for _, latency, _ in routed))
        stages.append(traffic[key])

    longest = max((plan for plan, _ in groups), key=lambda plan: len(plan.stages))
    wired = all(len(np.unique(chips // topology.group)) == 1 for _, chips in groups)
    floor = topology.values["fabric.collective_floor"] * (not wired)
    sent = float(longest.sent.max())
    drained: dict[tuple[int, ...], float] = {}
    timings = []
    for pieces in chunks:
        rounds = Counter(tuple(sorted(stages[n] for n in active)) for active in longest.pipelined(pieces).rounds())
        for active in rounds.keys() - drained.keys():
            drained[active] = drain_time(topology, np.sum([nbytes[n] * k for n, k in Counter(active).items()], axis=0))
        latency = sum(max(latencies[n] for n in active) * times for active, times in rounds.items())
        per_byte = sum(drained[active] * times for active, times in rounds.items()) / pieces
        what = (longest.op, longest.algorithm, longest.ranks)
        timings.append(Timed(*what, pieces, rounds.total(), latency, per_byte, floor, sent))
    return timings


def timings(
    op: str, topology: Topology, groups: npt.ArrayLike, *, algorithm: str | None = None, chunks: Count | None = None
) -> list[Timed]:
    """Every algorithm that applies, at each number of `CHUNKS` worth trying, or just the ones named.

    `groups` is a list of chips, or a row for each of several groups that run the collective at the same time.

    >>> from maialab.fabric import Topology, choose
    >>> ways = timings("all-reduce", Topology("maia200"), range(8))
    >>> [choose(ways, size).algorithm for size in ("4 kB", "50 MB")]
    ['one-shot', 'hierarchical']
    """
    op = names.choose("collective", op, OPS)
    require_topology(topology)
    members = topology.checked("chips", groups)
    rows = [checked_group(topology, row) for row in (members if members.ndim > 1 else [members])]
    counts = None if chunks is None else [units.as_whole("chunks", chunks, 1, MAX_CHUNKS)]

    def timed(name: str) -> list[Timed]:
        plans = [(_group_schedule(op, name, topology, row, alone=len(rows) == 1), row) for row in rows]
        stages = max(len(plan.stages) for plan, _ in plans)
        return time_schedules(topology, plans, counts or (CHUNKS if 1 < stages <= _MAX_PIPELINED_STAGES else (1,)))

    if algorithm is not None:
        return timed(names.choose("algorithm", algorithm, ALGORITHMS))
    found = []
    for name in ALGORITHMS:
        with suppress(NotApplicableError):
            found += timed(name)
    return found


def _group_schedule(op: str, algorithm: str, topology: Topology, chips: Array, *, alone: bool) -> Schedule:
    """A group's schedule. Among several groups, one that has no levels goes direct, and the others need not."""
    if algorithm == "hierarchical" and not alone:
        with suppress(NotApplicableError):
            return schedule(op, algorithm, topology, chips)
        algorithm = "direct"
    return schedule(op, algorithm, topology, chips)


def choose(ways: Sequence[Timed], size: Quantity, bulk_latency: Real = 0.0) -> Timed:
    """The fastest way for one size. Of those that are as fast, it is the one with the fewest rounds.

    >>> from maialab import fabric
    >>> ways = fabric.timings("all-reduce", fabric.Topology("maia200"), range(16))
    >>> choose(ways, "1 kB").rounds < choose(ways, "1 GB").rounds
    True
    """
    nbytes = one_size(size)
    return min(ways, key=lambda way: (float(f"{way.time(nbytes, bulk_latency):.9e}"), way.rounds))


def one_size(size: Quantity) -> float:
    """A buffer's size in bytes, as a number or as typed."""
    return units.as_quantity("bytes", size, "B", 1, 1e15)


def overlapped(cost: CollectiveCost, size: Real, compute: Real, pieces: Real) -> Real:
    """The time for some arithmetic and a collective on its result, if each piece is sent while the next is made.

    >>> from maialab import fabric
    >>> cost = fabric.fastest(fabric.timings("all-reduce", fabric.Topology("maia200"), range(8)))
    >>> bool(overlapped(cost, 1e9, 1e-3, pieces=8) < overlapped(cost, 1e9, 1e-3, pieces=1))
    True
    """
    making = compute / pieces
    sending = cost.time(size / pieces)
    return making + (pieces - 1) * maximum(making, sending) + sending
