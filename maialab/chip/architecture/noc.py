"""The network on the chip: its links, and the route of each transfer over them.

Everything that carries bytes at a limited rate is a `Link`, a memory's port included. A transfer flows through all
the links of its route at once. Each link serves transfers in the order of their arrival, so the slowest or busiest
one decides when the transfer ends.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from maialab.chip.architecture.machine import Machine, Place

LEVELS: Mapping[str, str] = {
    "hbm": "the HBM stacks",
    "die link": "links between dies",
    "gateway": "a NUMA region's way in from the others",
    "mesh": "links between clusters",
    "cluster dma": "a cluster's DMA",
    "csram": "CSRAM",
    "line": "links between a cluster's tiles",
    "tsram": "a tile's DMA, to and from its TSRAM",
    "network": "the ports to other chips",
    "fabric": "the trunks between chips",
}
NETWORK = "network"

# One end of a transfer: a place's SRAM, a NUMA region's HBM by its number, or the network.
Endpoint: TypeAlias = Place | int | str


@dataclass(frozen=True, eq=False, slots=True)
class Link:
    """One direction of a wire, or a memory's port. `rate` is in bytes per second, and `energy` in joules per byte."""

    name: str
    level: str
    rate: float
    energy: float
    number: int


@dataclass(frozen=True, eq=False, slots=True)
class Route:
    """The links that a transfer uses, each with the share of its bytes that crosses it.

    Attributes:
        costs: For each link, its number and the seconds that one byte of the transfer keeps it busy.
        latency: From a byte's leaving until its arrival.
        pace: Seconds per byte with no other traffic.
    """

    shares: Mapping[Link, float]
    costs: tuple[tuple[int, float], ...]
    latency: float
    pace: float


class Noc:
    """A machine's links, made as routes first need them. Several chips share one table of `links`."""

    def __init__(self, machine: Machine, links: dict[str, Link] | None = None) -> None:
        self.machine = machine
        self.links = {} if links is None else links
        self._routes: dict[tuple[Endpoint, tuple[Endpoint, ...]], Route] = {}
        self._hop = machine.figure("noc.hop_cycles") * machine.cycle

    def _link(self, name: str, level: str, rate: float, energy: float = 0.0) -> Link:
        name = self.machine.prefix + name.removeprefix(self.machine.prefix)
        if name not in self.links:
            self.links[name] = Link(name, level, rate, energy, len(self.links))
        return self.links[name]

    @cached_property
    def stack_energy(self) -> float:
        """Joules per byte inside HBM: `energy.hbm`, which is all the way to a tile, less a local read's way there."""
        m = self.machine
        line = sum(abs(tile.position) for tile in m.tiles[0]) / len(m.tiles[0])
        hops = [len(m.path(m.router_of(s), c)) for c in range(len(m.clusters)) for s in m.stacks_in(m.region_of(c))]
        on_chip = (
            m.figure("energy.die_link") * bool(m.memory_dies)
            + m.figure("energy.mesh_hop") * sum(hops) / len(hops)
            + 2 * m.figure("energy.cluster_sram")
            + m.figure("energy.tile_hop") * line
            + m.figure("energy.tile_sram")
        )
        return max(m.figure("energy.hbm") - on_chip, 0.0)

    def _die_link(self, name: str) -> Link:
        m = self.machine
        return self._link(
            name, "die link", m.values.get("package.link_bandwidth", math.inf), m.figure("energy.die_link")
        )

    def _line(self, cluster: int, start: int, end: int) -> Iterator[Link]:
        m = self.machine
        step = 1 if end > start else -1
        for here in range(start, end, step):
            name = f"line {cluster}: {here} to {here + step}"
            yield self._link(name, "line", m.rate("noc.tile_width"), m.figure("energy.tile_hop"))

    def _mesh(self, start: int, end: int) -> Iterator[Link]:
        m = self.machine
        for a, b in m.path(start, end):
            yield self._link(f"mesh {a} to {b}", "mesh", m.rate("noc.mesh_width"), m.figure("energy.mesh_hop"))
            if (dies := [c * m.compute_dies // len(m.clusters) for c in (a, b)])[0] != dies[1]:
                yield self._die_link(f"compute die {dies[0]} to {dies[1]}")

    def between(self, a: Place, b: Place) -> list[Link]:
        """The wires from one place to another. Traffic within a cluster stays there."""
        if a.cluster == b.cluster:
            return list(self._line(a.cluster, a.position, b.position))
        out = self._line(a.cluster, a.position, 0)
        back = self._line(b.cluster, 0, b.position)
        return [*out, *self._mesh(a.cluster, b.cluster), *back]

    def delay(self, links: Sequence[Link]) -> float:
        """The time to cross some links, with no queueing."""
        hops, crossings = (sum(link.level in kinds for link in links) for kinds in (("line", "mesh"), ("die link",)))
        return hops * self._hop + crossings * self.machine.figure("package.link_latency")

    def _ports(self, end: Endpoint, way: str) -> list[tuple[Place, list[Link]]]:
        """The equal parts that an end is striped over: where each joins the NoC, and its own links."""
        m = self.machine
        if isinstance(end, Place) and end.level == "tile":
            port = self._link(f"{end.name} {way}", "tsram", m.rate("tile.dma_width"), m.figure("energy.tile_sram"))
            return [(end, [port])]
        if isinstance(end, Place):
            rate = m.rate("cluster.sram_width")
            energy = m.figure("energy.cluster_sram")
            return [(end, [self._link(f"csram {end.cluster}", "csram", rate, energy)])]
        if isinstance(end, str):
            # The ports are shared between the I/O dies, and join the mesh at opposite corners.
            port = self._link(f"network {way}", "network", m.figure("fabric.bandwidth"), m.figure("energy.link") / 2)
            dies = [[self._die_link(f"I/O die {die} {way}")] for die in range(m.io_dies)] or [[]]
            return [(m.clusters[-(number % 2)], [port, *links]) for number, links in enumerate(dies)]
        parts = []
        for stack in m.stacks_in(end):
            links = [self._link(f"stack {stack}", "hbm", m.values["hbm.bandwidth"] / m.stacks, self.stack_energy)]
            if m.memory_dies:
                links.append(self._die_link(f"controller die {stack * m.memory_dies // m.stacks} {way}"))
            parts.append((m.clusters[m.router_of(stack)], links))
        return parts

    def _gateways_and_dmas(self, source: Endpoint, target: Endpoint, start: Place, end: Place) -> Iterator[Link]:
        """What a transfer passes besides wires: a region's gateway, and the DMA of each CSRAM at its ends."""
        m = self.machine
        if m.region_of(start.cluster) != (region := m.region_of(end.cluster)):
            rate = m.values["numa.remote_speed"] * m.values["hbm.bandwidth"] / m.regions
            yield self._link(f"gateway {region}", "gateway", rate)
        if not any(isinstance(side, Place) and side.level == "tile" for side in (source, target)):
            for side, way in ((source, "out"), (target, "in")):
                if isinstance(side, Place):
                    yield self._link(f"{side.name} {way}", "cluster dma", m.rate("cluster.dma_width"))

    def route(self, source: Endpoint, targets: tuple[Endpoint, ...]) -> Route:
        """The route from one end to one or more others. A multicast crosses each link of its tree once.

        Without `noc.multicast`, each target gets a copy of its own, all the way from the source.
        """
        if (source, targets) not in self._routes:
            multicast = self.machine.values["noc.multicast"]
            shares = dict[Link, float]()
            latency = 0.0
            for tree in [targets] if multicast else [(target,) for target in targets]:
                links, delay = self._multicast_tree(source, tree)
                shares |= {link: shares.get(link, 0.0) + share for link, share in links.items()}
                latency = max(latency, delay)
            costs = tuple((link.number, share / link.rate) for link, share in shares.items())
            self._routes[source, targets] = Route(shares, costs, latency, max(cost for _, cost in costs))
        return self._routes[source, targets]

    def _multicast_tree(self, source: Endpoint, targets: tuple[Endpoint, ...]) -> tuple[dict[Link, float], float]:
        """The shares and the latency of one tree."""
        shares: dict[Link, float] = {}
        slowest = 0.0
        starts = self._ports(source, "out")
        for start, leaving in starts:
            tree: dict[Link, float] = {}
            written: list[tuple[Link, float]] = []
            for target in targets:
                ends = self._ports(target, "in")
                carried = dict[Link, float]()
                for end, arriving in ends:
                    wires = [*self.between(start, end), *self._gateways_and_dmas(source, target, start, end)]
                    slowest = max(slowest, self.delay([*leaving, *wires, *arriving]))
                    written += [(link, 1 / len(ends)) for link in arriving]
                    carried |= {link: carried.get(link, 0.0) + 1 / len(ends) for link in wires}
                tree |= {link: max(share, tree.get(link, 0.0)) for link, share in carried.items()}
            for link, share in (*((link, 1.0) for link in leaving), *tree.items(), *written):
                shares[link] = shares.get(link, 0.0) + share / len(starts)
        return shares, slowest + max(map(self._access_latency, (source, *targets)))

    def _access_latency(self, end: Endpoint) -> float:
        if isinstance(end, str):
            # Half of the way from one chip's memory to another's.
            return self.machine.figure("fabric.direct_latency") / 2
        return self.machine.figure("sram.latency" if isinstance(end, Place) else "hbm.latency")
