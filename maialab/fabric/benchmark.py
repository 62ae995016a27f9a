"""One collective on an otherwise idle fabric, by every algorithm, beside the closed form."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from maialab._support import names
from maialab._support.arrays import jsonable
from maialab._support.errors import InputError
from maialab._support.files import NameOrPath
from maialab._support.summaries import Summary
from maialab.fabric.algorithms import ALGORITHMS, MAX_RANKS
from maialab.fabric.collectives import CLOSED_FORMS
from maialab.fabric.links import Links
from maialab.fabric.placement import Placement
from maialab.fabric.schedules import OPS
from maialab.fabric.timing import Timed, choose, least_sent, one_size, timings
from maialab.fabric.topology import Topology
from maialab.hardware import Software, System, load_software, load_system
from maialab.units import Count, Quantity, as_whole, count, show


class AlgorithmTime(NamedTuple):
    """An algorithm at its best number of chunks. `sent` is the bytes that leave the busiest chip."""

    algorithm: str
    time: float
    chunks: int
    rounds: int
    sent: float


@dataclass(frozen=True)
class CollectiveProfile:
    """The outcome of `profile_collective`.

    Attributes:
        size: Each chip's whole buffer, in bytes.
        closed_form_time: For the best algorithm; NaN if there is none for this case.
        algorithms, chosen: Each that applies, and the fastest of those that were asked for.
        unbuilt: What no schedule is built for, if that is why there are no algorithms.
    """

    op: str
    system: System
    software: str
    chips: int
    racks: int
    size: float
    closed_form_time: float
    algorithms: tuple[AlgorithmTime, ...] = ()
    chosen: AlgorithmTime | None = None
    unbuilt: str = ""

    @property
    def time(self) -> float:
        """The chosen algorithm's seconds, or else the closed form's."""
        return self.chosen.time if self.chosen else self.closed_form_time

    @property
    def _least_sent(self) -> float:
        return self.size * least_sent(self.op, self.chips)

    @property
    def notes(self) -> list[str]:
        """What a reader of the times should know."""
        notes = [f"No schedule is built for {self.unbuilt}, so the algorithms are not compared."] * bool(self.unbuilt)
        floor = self.system["fabric.collective_floor"]
        if floor and any(math.isclose(each.time, floor) for each in self.algorithms):
            notes.append(f"No collective through a switch takes under {show(floor, 's')} (fabric.collective_floor).")
        return [*notes, "A model, with no packet headers. The latencies are assumed (see `maialab systems`)."]

    def to_dict(self) -> dict[str, Any]:
        """The times for JSON, in base units."""

        def rated(row: dict[str, Any]) -> dict[str, Any]:
            return row | {"bus_bandwidth": self._least_sent / row["time"] if row["time"] else None}

        return {
            **{"op": self.op, "system": self.system.name, "software": self.software, "chips": self.chips},
            **{"racks": self.racks, "bytes": self.size, "closed_form_time": jsonable(self.closed_form_time)},
            **rated(self.chosen._asdict() if self.chosen else {"algorithm": "closed form", "time": self.time}),
            "algorithms": [rated(each._asdict()) for each in self.algorithms],
            "notes": self.notes,
        }

    def summary(self) -> Summary:
        """What `maialab collective` prints."""
        summary = Summary(notes=self.notes)
        racks = f" in {self.racks:,} racks or servers" * (self.racks > 1)
        where = f"{count(self.chips, 'chip')} of {self.system.title}{racks}"
        summary.say(f"{self.op} of {show(self.size, 'B')} on {where}, {self.software} software", "title")
        if self.chips == 1:
            summary.say("One chip has nothing to send, so it takes no time.")
            return Summary(summary.body)
        how = self.chosen.algorithm if self.chosen else "closed form"
        if self.chosen and self.closed_form_time > 0:
            how += f"; the closed form for the best gives {show(self.closed_form_time, 's')}"
        counted = f"at least {show(self._least_sent, 'B')} must leave a chip; counted one way"
        rows = [
            ["Time", show(self.time, "s"), how],
            ["Bus bandwidth", show(self._least_sent / self.time, "B/s"), counted],
        ]
        summary.rows(["", "", ""], rows)
        rows = [
            [name, show(time, "s"), show(self._least_sent / time, "B/s"), f"{rounds:,}", f"{chunks:,}", show(sent, "B")]
            for name, time, chunks, rounds, sent in self.algorithms
        ]
        if rows:
            summary.rows(["Algorithm", "Time", "Bus bandwidth", "Rounds", "Chunks", "Sent"], rows, numbers=range(1, 6))
        return summary


def profile_collective(
    op: str,
    system: System | NameOrPath,
    chips: Count,
    size: Quantity,
    *,
    algorithm: str | None = None,
    chunks: Count | None = None,
    racks: Count | None = None,
    software: Software | NameOrPath = "ideal",
) -> CollectiveProfile:
    """Time a collective among some chips, spread evenly over the fewest `racks` unless more are asked for.

    >>> profile_collective("all-reduce", "maia200", 8, "1 GB").time < 0.01
    True
    """
    op = names.choose("collective", op, OPS)
    nbytes = one_size(size)
    profile = load_software(software)
    machine = load_system(system)
    ranks = as_whole("chips", chips, 1, 10**9)
    domain = int(machine["fabric.domain"])
    if not Links.of(machine.values).reaches(float(ranks)):
        most = f" It joins at most {int(machine['fabric.max_chips']):,}." * (ranks > machine["fabric.max_chips"])
        raise InputError(f"The fabric of {machine.title} cannot join {ranks:,} chips.{most}")
    fewest = math.ceil(ranks / domain)
    built = math.ceil(machine["fabric.max_chips"] / domain)
    spread = fewest if racks is None else as_whole("racks", racks, 1, min(ranks, built))
    if spread < fewest:
        raise InputError(f"A rack or server holds {domain:,} chips, so {ranks:,} need at least {fewest:,}.")
    start = profile.kernel_latency * (ranks > 1)
    closed = _closed_form(op, machine, ranks, nbytes, profile) + start if spread == fewest else math.nan
    found = CollectiveProfile(op, machine, profile.name, ranks, spread, nbytes, closed)
    unbuilt = "a torus" if machine["fabric.torus_dimensions"] else f"over {MAX_RANKS:,} chips" * (ranks > MAX_RANKS)
    if unbuilt:
        if algorithm or chunks or math.isnan(closed):
            raise InputError(f"No schedule is built for {unbuilt}, and the closed form cannot give this.")
        return replace(found, unbuilt=unbuilt)
    topology = Topology(machine, min(spread * domain, machine["fabric.max_chips"]))
    members = Placement.evenly(topology, ranks, spread).chips
    asked = timings(op, topology, members, algorithm=algorithm, chunks=chunks)
    ways = timings(op, topology, members, chunks=chunks) if algorithm else asked

    def best(among: list[Timed]) -> AlgorithmTime:
        way = choose(among, nbytes, profile.bulk_latency)
        time = float(way.time(nbytes, profile.bulk_latency)) + start
        return AlgorithmTime(way.algorithm, time, way.chunks, way.rounds, way.sent * nbytes)

    each = (best(own) for name in ALGORITHMS if (own := [way for way in ways if way.algorithm == name]))
    return replace(found, algorithms=tuple(each), chosen=best(asked))


def _closed_form(op: str, machine: System, ranks: int, nbytes: float, profile: Software) -> float:
    """For a job that has the uplinks of its racks to itself; NaN for a collective that a step never uses."""
    if op not in CLOSED_FORMS:
        return math.nan
    share = ranks / math.ceil(ranks / machine["fabric.domain"]) / machine["fabric.domain"]
    links = Links.of(machine.values | {"fabric.cross_share": share}, profile.bulk_latency)
    return float(np.asarray(CLOSED_FORMS[op](links, float(ranks), 1.0).time(nbytes)))
