"""Cables and switches, packet by packet.

Each cable has a queue in front of it, and sends one packet at a time. A switch may mark a packet that joins a long
queue. A lossy switch drops one that finds the queue full. A lossless switch pauses a cable while it holds a buffer's
worth from it, which also stops whatever else is waiting for that cable. The sender stops at once, but what is already
on the wire still arrives, and goes into headroom beyond the buffer, as in Ethernet's priority flow control.

Switches cut through: a packet may start on a free cable before its tail has come in.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVarTuple

import numpy as np
import simpy

from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.fabric.topology import Topology

MAX_PACKETS = 2_000_000
# The shares of a port's buffer between which the chance of a mark rises from none to certainty.
ECN_THRESHOLDS = (0.2, 0.8)
_QUEUE_SAMPLES = 200
Arguments = TypeVarTuple("Arguments")


class FlowEndpoints(Protocol):
    """What the network tells a flow."""

    def arrived(self, packet: "Packet") -> None:
        """A packet has reached the receiver."""

    def lost(self, packet: "Packet") -> None:
        """A packet will never arrive."""


@dataclass(eq=False, slots=True)
class Packet:
    """`path` is the number of its `cables` among those that its sender knows, and `delay` the latency of each."""

    endpoints: FlowEndpoints
    number: int
    attempt: int
    nbytes: float
    path: int
    cables: Sequence["Cable"]
    delay: float
    hop: int = 0
    marked: bool = False


class Cable:
    """One direction of a link. `held` is the bytes from it that the next switch has received and not passed on."""

    def __init__(self, network: "PacketNetwork", rate: float, *, will_fail: bool) -> None:
        self.network = network
        self.rate = rate
        self.will_fail = will_fail
        self.queue: deque[Packet] = deque()
        self.queued = self.held = 0.0
        self._wakeup: simpy.Event | None = None
        network.clock.process(self._send())

    def wake(self) -> None:
        """There may be something to send, or room to send it to."""
        if self._wakeup:
            self._wakeup.succeed()
            self._wakeup = None

    def _send(self) -> Generator[simpy.Event, Any, None]:
        network = self.network
        clock = network.clock
        queue = self.queue
        while True:
            if not queue or (network.lossless and self.held >= network.buffer):
                since = clock.now if queue else None
                self._wakeup = clock.event()
                yield self._wakeup
                network.paused += 0.0 if since is None else clock.now - since
                continue
            packet = queue.popleft()
            yield clock.timeout(packet.nbytes / self.rate)
            self.queued -= packet.nbytes
            if packet.hop:
                network.log.append((clock.now, self.queued + packet.nbytes))
                (before := packet.cables[packet.hop - 1]).held -= packet.nbytes
                before.wake()
            if self.will_fail and clock.now >= network.fails_at:
                network.drop(packet)
                continue
            packet.hop += 1
            network.after(max(packet.delay - self._cut_through_lead(packet), 0.0), network.forward, packet)

    def _cut_through_lead(self, packet: Packet) -> float:
        """How long before its tail arrives a packet can start on its next cable, without running out of bytes."""
        if packet.hop == len(packet.cables):
            return 0.0
        return packet.nbytes / max(self.rate, packet.cables[packet.hop].rate)


class PacketNetwork:
    """The cables that some flows use, made as they are first needed, and the counts of what happened on them."""

    def __init__(
        self,
        clock: simpy.Environment,
        topology: Topology,
        lossless: bool,
        loss: float,
        fails_at: float,
        generator: np.random.Generator,
    ) -> None:
        self.clock = clock
        self.topology = topology
        self.generator = generator
        self.lossless = lossless
        self.loss = loss
        self.fails_at = fails_at
        self.buffer: float = topology.values["fabric.buffer"]
        self.cable_rates = topology.cable_rates
        self.sent = self.dropped = 0
        self.paused = 0.0
        self.log: list[tuple[float, float]] = []
        self._paced: dict[int, float] = {}
        self._cables: dict[tuple[int, int], Cable] = {}

    def cables_along(self, route: Array, picks: Array) -> list[Cable]:
        """The cables of one path. Where ports are shared, a chip's exit and entry are limits, and not cables."""
        columns = slice(1, -1) if self.topology.shared else slice(None)
        keys = [key for key in zip(route[columns].tolist(), picks[columns].tolist(), strict=True) if key[0]]
        for trunk, cable in keys:
            if (trunk, cable) not in self._cables:
                will_fail = bool(self.topology.is_dead(np.array(trunk), np.array(cable)))
                self._cables[trunk, cable] = Cable(self, float(self.cable_rates[trunk]), will_fail=will_fail)
        return [self._cables[key] for key in keys]

    def pace(self, route: Array, nbytes: float) -> float:
        """How long a packet must wait, so that its sender's exit and its receiver's entry keep to their limits."""
        wait = 0.0
        now = self.clock.now
        for trunk in (route.item(0), route.item(-1)) if self.topology.shared and route.item(0) else ():
            start = max(self._paced.get(trunk, 0.0), now)
            self._paced[trunk] = start + nbytes / self.cable_rates.item(trunk)
            wait = max(wait, start - now)
        return wait

    def after(self, delay: float, action: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        """Do something later."""
        self.clock.timeout(delay).callbacks.append(lambda _: action(*arguments))

    def inject(self, packet: Packet) -> None:
        """A sender hands a packet to its port."""
        self.sent += 1
        if self.sent > MAX_PACKETS:
            raise InputError(f"The flows had not finished after {MAX_PACKETS:,} packets, most of them repeats.")
        self.forward(packet)

    def forward(self, packet: Packet) -> None:
        """A packet joins the queue for its next cable, or arrives."""
        if packet.hop == len(packet.cables):
            corrupted = self.loss and self.generator.random() < self.loss
            return self.drop(packet) if corrupted else packet.endpoints.arrived(packet)
        cable = packet.cables[packet.hop]
        if not self.lossless and packet.hop and cable.queued >= self.buffer:
            return self.drop(packet)
        fill = cable.queued / self.buffer
        low, high = ECN_THRESHOLDS
        if packet.hop and fill > low and not packet.marked and self.generator.uniform(low, high) < fill:
            packet.marked = True
        if packet.hop:
            packet.cables[packet.hop - 1].held += packet.nbytes
        cable.queue.append(packet)
        cable.queued += packet.nbytes
        return cable.wake()

    def drop(self, packet: Packet) -> None:
        """Lose a packet."""
        self.dropped += 1
        packet.endpoints.lost(packet)

    def longest_queues(self) -> tuple[Array, Array]:
        """The middles of some equal spans of time, and the longest queue that a packet left in each."""
        times, queued = np.array(self.log or [(self.clock.now, 0.0)]).T
        longest = np.zeros(_QUEUE_SAMPLES)
        width = times.max() / _QUEUE_SAMPLES
        np.maximum.at(longest, np.minimum(times / width, _QUEUE_SAMPLES - 1).astype(np.intp), queued)
        return (np.arange(_QUEUE_SAMPLES) + 0.5) * width, longest
