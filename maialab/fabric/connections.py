"""The two ends of a flow: the window, and what is sent again.

Acknowledgements take the path's latency, use no bandwidth and are never lost. The sender learns of a loss after a
timeout, and never times out on a packet that is only late.
"""

import math
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import simpy

from maialab.fabric.packet_network import Packet, Wires
from maialab.fabric.path_selection import Paths

# The largest window, and the timeout, in round trips.
WINDOW = 1.5
TIMEOUT = 3.0
# Packets over which the share that is marked is averaged.
_MEMORY = 64
# The share of the largest window that is won back in a round trip.
_GROWTH = 1 / 16


@dataclass(frozen=True)
class Transport:
    """Which features are on.

    Attributes:
        spray: Each packet may take another path, and a path that worked is used again. Otherwise a flow keeps to
            one, and picks another only when its own fails.
        window: Unacknowledged packets are limited. The limit falls with each that was marked or lost, the more the
            more of them there are, and otherwise rises steadily. Without it, senders never slow down.
        lossless: A full switch pauses the cable before it. Otherwise it drops packets.
        selective: Packets are accepted in any order, and only the lost are sent again. Otherwise the receiver
            discards all that follow a gap, and the sender goes back to it.
    """

    spray: bool = True
    window: bool = True
    lossless: bool = True
    selective: bool = True


class Connection:
    """One flow. `arrivals` has a time for each packet."""

    def __init__(self, wires: Wires, transport: Transport, paths: Paths, size: float, latency: float) -> None:
        self._wires = wires
        self._transport = transport
        self._paths = paths
        self._latency = latency
        values = wires.topology.values
        self._size = size
        self._payload = values["fabric.packet"]
        self._header = values["fabric.header"]
        self.arrivals = [math.nan] * math.ceil(size / self._payload)
        self._rate = paths.rate
        packet = self._payload + self._header
        self._round_trip = 2 * latency + sum(packet / cable.rate for cable in paths.cables(0))
        self._largest = max(WINDOW * self._rate * self._round_trip / packet, 2.0) if transport.window else math.inf
        self._window = self._largest
        self._flying = 0
        self._marks = 0.0
        self._waiting = deque(range(len(self.arrivals)))
        self._attempt = self._expected = 0
        self._sleep: simpy.Event | None = None
        wires.clock.process(self._send())

    def _send(self) -> Generator[simpy.Event, Any, None]:
        wires = self._wires
        clock = self._wires.clock
        # Senders that start in perfect step would meet full queues in a fixed order.
        yield clock.timeout(wires.generator.random() * self._payload / self._rate)
        while True:
            if not self._waiting or self._flying >= self._window:
                self._sleep = clock.event()
                yield self._sleep
                continue
            number = self._waiting.popleft()
            path = self._paths.next()
            nbytes = min(self._payload, self._size - number * self._payload) + self._header
            cables = self._paths.cables(path)
            self._flying += 1
            packet = Packet(self, number, self._attempt, nbytes, path, cables, self._latency / len(cables))
            if wait := wires.pace(self._paths.route, nbytes):
                yield clock.timeout(wait)
            wires.inject(packet)
            yield clock.timeout(nbytes / self._rate)

    def arrived(self, packet: Packet) -> None:
        """The receiver takes a packet or discards it, and answers."""
        early = not self._transport.selective and packet.number > self._expected
        if not early and math.isnan(self.arrivals[packet.number]):
            self.arrivals[packet.number] = self._wires.clock.now
            self._expected = self._expected + 1
        self._wires.after(self._latency, self._answered, packet, early, self._expected)

    def _answered(self, packet: Packet, early: bool, expected: int) -> None:
        self._paths.worked(packet.path, marked=packet.marked)
        if early:
            self._go_back(packet, expected)
        self._settle(congested=packet.marked)

    def lost(self, packet: Packet) -> None:
        """Nothing happens until the sender's timeout."""
        self._wires.after(TIMEOUT * self._round_trip, self._timed_out, packet)

    def _timed_out(self, packet: Packet) -> None:
        self._paths.failed(packet.path)
        if self._transport.selective:
            self._waiting.appendleft(packet.number)
        else:
            self._go_back(packet, self._expected)
        self._settle(congested=True)

    def _go_back(self, packet: Packet, number: int) -> None:
        """Start again from a gap, unless that has been done since the packet left."""
        if packet.attempt == self._attempt:
            self._attempt = self._attempt + 1
            self._waiting = deque(range(number, len(self.arrivals)))

    def _settle(self, *, congested: bool) -> None:
        self._flying -= 1
        # A few marks mean a bad path or a short queue. Only marks on most packets mean far too much traffic.
        self._marks += (congested - self._marks) / _MEMORY
        if self._transport.window:
            change = -self._marks / 2 if congested else max(self._largest * _GROWTH, 1) / self._window
            self._window = min(max(self._window + change, 1.0), self._largest)
        if self._sleep:
            self._sleep.succeed()
            self._sleep = None
