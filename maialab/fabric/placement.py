"""Which chips a job runs on, what its collectives cost there, and what it is left when jobs share the fabric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import numpy.typing as npt

from maialab import units
from maialab._support.arrays import Array, Real
from maialab._support.errors import InputError
from maialab.fabric import flows
from maialab.fabric.algorithms import checked_group
from maialab.fabric.collectives import CollectiveCost, protocols
from maialab.fabric.timing import Timed, drain_time, fastest, timings, trunk_loads
from maialab.fabric.topology import Topology
from maialab.units import Count


@dataclass(frozen=True, eq=False, repr=False)
class Placement:
    """A job's logical ranks on physical chips. Give one to `decode_step` or `prefill` to price it.

    Ranks count along a stage first: the chips that share a request, then the attention groups, then the stages.

    >>> from maialab.fabric import Topology
    >>> job = Placement.spread(Topology("maia300"), shards=4, each=16)
    >>> job.chips[[0, 15, 16, 63]].tolist(), job.racks
    ([0, 15, 96, 303], (0, 1, 2, 3))

    Attributes:
        chips: The chip of each rank.
        failed: Chips that it has left because they failed.
    """

    topology: Topology
    chips: Array
    failed: frozenset[int] = frozenset()
    _timed: dict[tuple[str, int, int], list[Timed]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        chips = checked_group(self.topology, self.chips)
        chips.flags.writeable = False
        object.__setattr__(self, "chips", chips)

    @classmethod
    def packed(cls, topology: Topology, chips: Count, first: int = 0) -> "Placement":
        """Consecutive chips, from the `first`."""
        start = units.as_whole("first", first, 0, topology.chips - 1)
        return cls(topology, start + np.arange(units.as_whole("chips", chips, 1, topology.chips - start)))

    @classmethod
    def spread(cls, topology: Topology, shards: Count, each: Count, slot: int = 0, rack: int = 0) -> "Placement":
        """Shards of `each` consecutive ranks in consecutive racks, each from the same `slot` of its rack."""
        rack = units.as_whole("rack", rack, 0, topology.racks - 1)
        slot = units.as_whole("slot", slot, 0, topology.rack - 1)
        racks = rack + np.arange(units.as_whole("shards", shards, 1, topology.racks - rack))
        slots = slot + np.arange(units.as_whole("each", each, 1, topology.rack - slot))
        return cls(topology, (racks[:, None] * topology.rack + slots).ravel())

    @classmethod
    def evenly(cls, topology: Topology, chips: Count, racks: Count | None = None) -> "Placement":
        """Chips dealt evenly to some racks, by default the fewest, and within each to the fewest wired groups."""
        count = units.as_whole("chips", chips, 1, topology.chips)
        fewest = math.ceil(count / topology.rack)
        used = fewest if racks is None else units.as_whole("racks", racks, fewest, min(count, topology.racks))
        numbers: list[int] = []
        for rack, members in enumerate(np.array_split(np.arange(count), used)):
            for group, wired in enumerate(np.array_split(members, math.ceil(len(members) / topology.group))):
                numbers += range(first := rack * topology.rack + group * topology.group, first + len(wired))
        return cls(topology, np.array(numbers))

    @property
    def racks(self) -> tuple[int, ...]:
        """The racks that it has chips in."""
        return tuple(np.unique(self.chips // self.topology.rack).tolist())

    def striped(self, shards: Count) -> "Placement":
        """The same chips, with the ranks dealt to its shards in turn, so that neighbouring ranks are far apart."""
        count = units.as_whole("shards", shards, 1, len(self.chips))
        if len(self.chips) % count:
            raise InputError(f"{count} shards do not divide {len(self.chips)} chips.")
        return replace(self, chips=self.chips.reshape(count, -1).T.ravel())

    def with_spare(self, rank: int, spare: int | None = None, taken: npt.ArrayLike = ()) -> "Placement":
        """The same ranks, once the tray that holds one of them has failed and a spare tray has taken its place.

        `spare` is any chip of that tray. By default it is the last free tray of the first rack that the job is not in.
        `taken` lists chips that other jobs have.
        """
        topology = self.topology
        size = topology.tray
        broken = self.chips[units.as_whole("rank", rank, 0, len(self.chips) - 1)] // size
        busy = {
            chip // size
            for chip in (*self.chips.tolist(), *self.failed, *topology.checked("taken", taken).ravel().tolist())
        }
        if spare is None:
            trays = [t for t in range(topology.chips // size) if t not in busy]
            away = [t for t in trays if t * size // topology.rack not in self.racks] or trays
            if not away:
                raise InputError(f"{topology} has no free tray. Build it with more chips.")
            tray = max(t for t in away if t * size // topology.rack == away[0] * size // topology.rack)
        elif (tray := units.as_whole("spare", spare, 0, topology.chips - 1) // size) in busy:
            raise InputError(f"The tray of chip {spare} is in use, or has failed.")
        moved = np.where(self.chips // size == broken, tray * size + self.chips % size, self.chips)
        return replace(self, chips=moved, failed=self.failed | set(range(broken * size, (broken + 1) * size)))

    def groups(self, chips: int, stride: int = 1) -> Array:
        """A row of chips for each group of this many ranks, `stride` apart."""
        if min(chips, stride) < 1 or len(self.chips) % (chips * stride):
            raise InputError(f"Groups of {chips} ranks, {stride} apart, do not divide {len(self.chips)} chips.")
        return self.chips.reshape(-1, chips, stride).swapaxes(1, 2).reshape(-1, chips)

    def cost(self, op: str, chips: int, stride: int = 1, bulk_latency: Real = 0.0) -> CollectiveCost:
        """A collective by its fastest schedule, with all such groups at it together."""
        if (key := (op, chips, stride)) not in self._timed:
            self._timed[key] = timings(op, self.topology, self.groups(chips, stride))
        return fastest(self._timed[key], bulk_latency)

    def hops(self, stages: int, bulk_latency: Real = 0.0) -> list[CollectiveCost]:
        """The hand-over from each pipeline stage to the next, in which every chip sends to its counterpart."""
        rows = self.groups(stages).reshape(stages, -1)
        routed = (trunk_loads(self.topology, *pair) for pair in pairwise(rows))
        lines = (protocols([(latency, drain_time(self.topology, counts))], bulk_latency) for counts, latency in routed)
        return [CollectiveCost(line, sent=1.0, launches=1.0) for line in lines]

    def __repr__(self) -> str:
        return f"<Placement: {units.count(len(self.chips), 'chip')} in {units.count(len(self.racks), 'rack')}>"


def share_fabric(jobs: Sequence[Placement]) -> list[Placement]:
    """Each job with only the bandwidth that the others leave it, in the worst case that all cross racks at once.

    Each chip of a job sends to the job's next rack, and those flows share the trunks fairly.

    >>> from maialab import fabric
    >>> pod = fabric.Topology("maia300")
    >>> jobs = [fabric.Placement.spread(pod, shards=4, each=16, rack=rack) for rack in (0, 4)]
    >>> [job.racks for job in share_fabric(jobs)]
    [(0, 1, 2, 3), (4, 5, 6, 7)]
    """
    if not jobs or any(job.topology is not jobs[0].topology for job in jobs):
        raise InputError("Give one or more placements, all on the same topology.")
    topology = jobs[0].topology
    chips, users = np.unique(np.concatenate([job.chips for job in jobs]), return_counts=True)
    if users.max() > 1:
        raise InputError(f"Chip {chips[users.argmax()]} is in more than one job.")
    pairs = [_crossings(job) for job in jobs]
    sources, targets = np.concatenate(pairs, axis=1)
    if not sources.size:
        return list(jobs)
    routes = topology.routes(sources, targets)
    rates = flows.rates(topology, sources, targets)
    owner = np.repeat(np.arange(len(jobs)), [pair.shape[1] for pair in pairs])
    shared = []
    for number, job in enumerate(jobs):
        others = owner != number
        used = np.bincount(routes[others].ravel(), np.repeat(rates[others], routes.shape[1]), len(topology.rates))
        shared.append(replace(job, topology=topology.at_rates(np.maximum(topology.rates - used, 0))))
    return shared


def _crossings(job: Placement) -> npt.NDArray[np.intp]:
    """Sources and targets, in two rows, by which every chip of a job both sends to another rack and hears from one."""
    shards = [job.chips[job.chips // job.topology.rack == rack] for rack in job.racks]
    pairs = [np.zeros((2, 0), np.intp)]
    for here, there in zip(shards, [*shards[1:], shards[0]], strict=True) if len(shards) > 1 else ():
        count = max(len(here), len(there))
        pairs.append(np.array([np.resize(here, count), np.resize(there, count)]))
    return np.concatenate(pairs, axis=1)
