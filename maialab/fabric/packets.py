"""Transport packet by packet, on SimPy, for small cases.

It has the features that Microsoft lists for its transport, ATL. How each one works here is our own choice, after
the open literature. `packet_network` has the cables and switches, `connections` the two ends of a flow, and
`path_selection` its choice of a way.
"""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import simpy

from maialab import units
from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.fabric import flows
from maialab.fabric.topology import Topology
from maialab.fabric.transport.connections import Connection, Transport
from maialab.fabric.transport.packet_network import MAX_PACKETS, PacketNetwork
from maialab.fabric.transport.path_selection import PathSelector
from maialab.units import Quantities, Quantity

__all__ = ["Outcome", "Transport", "simulate"]

MAX_FLOWS = 4096


@dataclass(frozen=True, repr=False)
class Outcome:
    """What happened to some flows.

    Attributes:
        finish: When each flow's last packet arrived.
        arrivals: For each flow, when each of its packets was accepted, by the packet's number.
        sent, resent, dropped: Packets: all that left, repeats and losses.
        paused: Seconds for which cables were held back, summed over the cables.
        queue: Times, and at each the bytes in the longest queue in any switch.
    """

    finish: Array
    arrivals: list[Array]
    sent: int
    resent: int
    dropped: int
    paused: float
    queue: tuple[Array, Array]

    @property
    def time(self) -> float:
        """Seconds until everything has arrived."""
        return float(self.finish.max())

    @property
    def out_of_order(self) -> float:
        """The share of the packets that were accepted while an earlier one was still missing."""
        early = sum(int((times < np.maximum.accumulate(times)).sum()) for times in self.arrivals)
        return early / sum(map(len, self.arrivals))

    def __repr__(self) -> str:
        counts = f"{units.count(self.sent, 'packet')}, {self.dropped:,} lost, {self.resent:,} sent again"
        return f"<Outcome of {units.count(len(self.finish), 'flow')} in {units.show(self.time, 's')}: {counts}>"


def simulate(
    topology: Topology,
    sources: npt.ArrayLike,
    targets: npt.ArrayLike,
    sizes: Quantities,
    transport: Transport | None = None,
    *,
    loss: float = 0.0,
    fails_at: Quantity = 0.0,
    seed: int = 0,
) -> Outcome:
    """Send some flows, all starting together. The lists of chips and sizes broadcast together.

    Args:
        transport: Which features are on. By default all are.
        loss: The chance that a packet is corrupted on its way.
        fails_at: When the cables that `Topology.cut` has marked stop working. No sender is told.

    >>> from maialab.fabric import Topology
    >>> from maialab.fabric.packets import Transport
    >>> sprayed, hashed = (simulate(Topology("maia200"), 0, 4, "4 MB", Transport(spray=on)) for on in (True, False))
    >>> round(hashed.time / sprayed.time)
    7
    """
    transport = transport or Transport()
    starts, ends, nbytes = flows.checked_flows(topology, sources, targets, sizes)
    if len(starts) > MAX_FLOWS or np.ceil(nbytes / topology.values["fabric.packet"]).sum() > MAX_PACKETS / 2:
        raise InputError(f"The limit is {MAX_FLOWS:,} flows and {MAX_PACKETS // 2:,} packets. Use `fabric.flows`.")
    loss = units.as_quantity("loss", loss, "", 0, 0.9)
    fails_at = units.as_quantity("fails_at", fails_at, "s", 0, 1e3)
    flows.resources(topology, starts, ends, "hash")  # An error now, if a flow has no way left.
    routes = topology.routes(starts, ends)
    generator = flows.generator_for(seed)
    hashed = topology.pick_cables(routes, generator)
    network = PacketNetwork(simpy.Environment(), topology, transport.lossless, loss, fails_at, generator)
    connections = []
    for route, first, size, domain in zip(routes, hashed, nbytes, topology.domains(starts, ends), strict=True):
        paths = PathSelector(network, route, first, spray=transport.spray)
        connections.append(Connection(network, transport, paths, float(size), float(topology.latencies[domain])))
    network.clock.run()
    arrivals = [np.array(connection.arrivals) for connection in connections]
    if any(math.isnan(times.sum()) for times in arrivals):
        raise InputError("The flows stalled before they had finished.")
    return Outcome(
        finish=np.array([times.max() for times in arrivals]),
        arrivals=arrivals,
        sent=network.sent,
        resent=network.sent - sum(map(len, arrivals)),
        dropped=network.dropped,
        paused=network.paused,
        queue=network.longest_queues(),
    )
