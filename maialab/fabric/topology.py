"""The cables of a fabric, from a system's figures, and the way between any two chips.

Chips are numbered along their trays and racks. A *trunk* is the cables that run side by side in one direction: from a
chip to one wired peer, from a chip to its rack's switches, or from those to the second tier. The second tier itself,
and a GPU's scale-out network, are taken not to block. "Rack" stands for any switched domain, a GPU server included.
"""

import copy
import math
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from maialab import units
from maialab._support.arrays import Array, refuse_arrays
from maialab._support.errors import InputError, quoted
from maialab._support.files import NameOrPath
from maialab.hardware import System, load_system
from maialab.hardware.catalog import completed
from maialab.units import Count

MAX_TRUNKS = 10_000_000

DOMAINS: Mapping[str, str] = {
    "direct": "wired straight to each other",
    "rack": "through one switch",
    "cross": "between racks, through three switches",
}
# The columns of a route, in the order that a byte meets them. A direct trunk takes the place of "port out".
KINDS: Mapping[str, str] = {
    "exit": "all that a chip sends to other racks: its adapter, or a limit on its ports",
    "port out": "a chip's ports to its rack's switches",
    "uplink": "a rack's ports to the second tier",
    "downlink": "the same, inwards",
    "port in": "a chip's ports from its rack's switches",
    "entry": "all that a chip receives from other racks",
    "direct": "the ports between two wired chips",
}


def require_topology(given: object) -> None:
    """Raise unless an argument is a topology."""
    if not isinstance(given, Topology):
        raise InputError(f'Expected a Topology, such as Topology("maia300"), not {quoted(given)}.')


class Topology:
    """A fabric of whole racks. By default it is the largest that the system can have.

    >>> pod = Topology("maia200")
    >>> pod.chips, pod.racks, [pod.domain_between(0, chip) for chip in (3, 4, 48)]
    (6144, 128, ['direct', 'rack', 'cross'])

    Attributes:
        chips, racks: How many there are.
        group, tray, rack: Chips that are wired to each other, in a tray, and in a rack.
        planes: Sets of switches that have no link between them. A packet stays in the plane that it starts in.
        shared: Whether traffic between racks uses the same ports, and not an adapter of its own.
        latencies: One way, for each of `DOMAINS`.
        trunks: For each of `KINDS`, the numbers of its trunks. Trunk 0 stands for none, and has no limit.
        rates, cables, dead: For each trunk, its bytes per second, its cables, and how many of those have failed.
    """

    def __init__(self, system: System | NameOrPath, chips: Count | None = None) -> None:
        self.system = system = completed(load_system(system))
        self.values = values = system.values
        refuse_arrays(values, "A topology is one machine")
        if values["fabric.torus_dimensions"]:
            raise InputError(f"{system.title} is a torus. Only direct and switched fabrics are built link by link.")
        self.rack = int(values["fabric.domain"])
        most = int(values["fabric.max_chips"])
        self.group = int(values["fabric.direct_group"]) if values["fabric.direct_bandwidth"] else 1
        self.tray = system.tray_chips
        if self.rack % self.group:
            raise InputError(f"Wired groups of {self.group} do not divide a domain of {self.rack} chips.")
        wanted = most if chips is None else units.as_whole("chips", chips, 1, 10**9)
        if wanted > most:
            raise InputError(f"The fabric of {system.title} joins at most {most:,} chips, not {wanted:,}.")
        self.racks = math.ceil(wanted / self.rack)
        self.chips = min(self.racks * self.rack, most)
        self.shared = "fabric.oversubscription" in values
        self.latencies = np.array([values[f"fabric.{key}_latency"] for key in ("direct", "switch", "cross")])
        self._lay_trunks()

    def _lay_trunks(self) -> None:
        values = self.values
        built = self.racks * self.rack
        if built * (self.group + 4) > MAX_TRUNKS:
            raise InputError(f"That is over the limit of {MAX_TRUNKS:,} trunks. Ask for fewer chips.")
        switched = values["fabric.switched_bandwidth"]
        direct = values["fabric.direct_bandwidth"]
        wired = int(values.get("fabric.direct_ports", self.group - 1)) if direct else 0
        ports = max(int(values.get("fabric.ports", 0)) - wired, 1)
        planes = int(values.get("fabric.planes", 1))
        self.planes = 1 if ports % planes else planes
        peak = values.get("fabric.cross_peak", math.inf)
        leaving = peak if self.shared else min(peak, values["fabric.cross_bandwidth"])
        uplink = self.rack * values["fabric.cross_bandwidth"] if self.shared else 0.0
        uplinks = self.planes * max(round(self.rack * ports / values.get("fabric.oversubscription", 1) / planes), 1)
        to_peers = np.tile(self._peer_ports(wired).ravel(), built // self.group)
        parts: dict[str, tuple[int, npt.ArrayLike, npt.ArrayLike]] = {
            **dict.fromkeys(("exit", "entry"), (built, leaving, 1)),
            **dict.fromkeys(("port out", "port in"), (built, switched, ports)),
            **dict.fromkeys(("uplink", "downlink"), (self.racks, uplink, uplinks)),
            "direct": (len(to_peers), to_peers * (direct / max(wired, 1)), np.maximum(np.round(to_peers), 1)),
        }
        self.trunks: dict[str, slice] = {}
        start = 1
        for kind, (count, _, _) in parts.items():
            self.trunks[kind] = slice(start, start + count)
            start += count
        self.rates = np.full(start, math.inf)
        self.cables = np.ones(start, int)
        self.dead = np.zeros(start, int)
        for kind, (_, rate, cables) in parts.items():
            self.rates[self.trunks[kind]] = rate
            self.cables[self.trunks[kind]] = cables

    def _peer_ports(self, ports: int) -> Array:
        """The ports from each chip of a wired group to each other. In a quad, 20 are 7 across, 6 down and 7 aslant."""
        size = self.group
        if size & (size - 1) or size < 2 or ports < size - 1:
            return (1 - np.eye(size)) * ports / max(size - 1, 1)
        each = np.array([0, *[ports // (size - 1)] * (size - 1)])
        each[[*range(1, size, 2), *range(2, size, 2)][: ports % (size - 1)]] += 1
        return each[np.arange(size)[:, None] ^ np.arange(size)]

    def checked(self, name: str, chips: npt.ArrayLike) -> Array:
        """Some chips' numbers, as integers."""
        return np.asarray(units.as_count(name, chips, 0, self.chips - 1)).astype(np.intp)

    def domains(self, sources: Array, targets: Array) -> Array:
        """The position in `DOMAINS` of each pair of chips."""
        return (sources // self.group != targets // self.group) + 1 * (sources // self.rack != targets // self.rack)

    def domain_between(self, source: int, target: int) -> str:
        """The key of `DOMAINS` for two chips."""
        return list(DOMAINS)[int(self.domains(self.checked("source", source), self.checked("target", target)))]

    def routes(self, sources: Array, targets: Array) -> Array:
        """For each pair of chips, a row of the trunks between them. An error if one of those has no cable."""
        domains = self.domains(sources, targets)
        wired = domains == 0
        far = domains == 2
        switched = ~wired if self.shared else domains == 1
        owners = (sources, sources, sources // self.rack, targets // self.rack, targets, targets)
        used = (far, switched, far & self.shared, far & self.shared, switched, far)
        routes = np.stack(
            [(self.trunks[kind].start + owner) * use for kind, owner, use in zip(KINDS, owners, used, strict=False)], 1
        )
        routes[wired, 1] = self.trunks["direct"].start + (sources * self.group + targets % self.group)[wired]
        if (stuck := np.flatnonzero((self.rates <= 0)[routes].any(axis=1))).size:
            source = sources[stuck[0]]
            target = targets[stuck[0]]
            if source == target:
                raise InputError(f"Chip {source} is given as its own target.")
            raise InputError(f"No working link of {self.system.title} joins chip {source} to chip {target}.")
        return routes

    def owner(self, trunk: int) -> tuple[str, int]:
        """A trunk's kind, and the chip or rack that it belongs to."""
        kind = next(kind for kind, span in self.trunks.items() if span.start <= trunk < span.stop)
        return kind, (trunk - self.trunks[kind].start) // (self.group if kind == "direct" else 1)

    @property
    def cable_rates(self) -> Array:
        """Bytes per second on one working cable of each trunk."""
        return self.rates / np.maximum(self.cables - self.dead, 1)

    def pick_cables(self, routes: Array, generator: np.random.Generator) -> Array:
        """One cable of each trunk of some routes, as a hash would pick them, dead ones included.

        The chip's own cable sets the plane, and the uplink sets the switch of the second tier, and so the downlink.
        """
        cables = self.cables[routes]
        picks = (generator.random(routes.shape) * cables).astype(np.intp)
        plane = picks[:, 1] * self.planes // cables[:, 1]
        for column in (2, 4):
            each = np.maximum(cables[:, column] // self.planes, 1)
            picks[:, column] = (plane * each + picks[:, column] % each) * (routes[:, column] > 0)
        picks[:, 3] = picks[:, 2]
        return picks

    def is_dead(self, trunks: Array, picks: Array) -> Array:
        """Whether some cables of some trunks have failed. A trunk's failures are dealt to its planes in turn."""
        plane, within = np.divmod(picks, np.maximum(self.cables[trunks] // self.planes, 1))
        return within * self.planes + plane < self.dead[trunks]

    def cut(self, *, chip: int | None = None, rack: int | None = None, ports: int = 1) -> "Topology":
        """This fabric once some of a chip's switched ports have failed, or some of a rack's uplinks."""
        if (chip is None) == (rack is None) or (rack is not None and not self.shared):
            raise InputError("Name one chip, or one rack of a fabric whose racks have uplinks.")
        if rack is None:
            kinds = ("port out", "port in")
            owner = units.as_whole("chip", chip, 0, self.chips - 1)
        else:
            kinds = ("uplink", "downlink")
            owner = units.as_whole("rack", rack, 0, self.racks - 1)
        trunks = [self.trunks[kind].start + owner for kind in kinds]
        lost = units.as_whole("ports", ports, 0, int((self.cables - self.dead)[trunks[0]]))
        dead = self.dead.copy()
        dead[trunks] += lost
        damaged = self.at_rates(self.cable_rates * (self.cables - dead))
        damaged.dead = dead
        return damaged

    def at_rates(self, rates: Array) -> "Topology":
        """This fabric with other rates on its trunks, such as what other jobs leave of them."""
        changed = copy.copy(self)
        changed.rates = rates
        return changed

    def __repr__(self) -> str:
        return f"<Topology {self.system.title!r}: {units.count(self.racks, 'rack')} of {self.rack} chips>"
