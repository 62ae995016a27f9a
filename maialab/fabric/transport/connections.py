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

from maialab.fabric.transport.packet_network import Packet, PacketNetwork
from maialab.fabric.transport.path_selection import PathSelector

# The largest window, and the timeout, in round trips.
MAX_WINDOW_RTTS = 1.5
TIMEOUT_RTTS = 3.0
# Packets over which the share that is marked is averaged.
_ECN_AVERAGING_PACKETS = 64
# The share of the largest window that is won back in a round trip.
_ADDITIVE_INCREASE = 1 / 16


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

    def __init__(
        self, network: PacketNetwork, transport: Transport, paths: PathSelector, size: float, latency: float
    ) -> None:
        self._network = network
        self._transport = transport
        self._paths = paths
        self._latency = latency
        values = network.topology.values
        self._size = size
        self._payload = values["fabric.packet"]
        self._header = values["fabric.header"]
        self.arrivals = [math.nan] * math.ceil(size / self._payload)
        self._rate = paths.rate
        packet = self._payload + self._header
        self._round_trip = 2 * latency + sum(packet / cable.rate for cable in paths.cables(0))
        self._max_window = (
            max(MAX_WINDOW_RTTS * self._rate * self._round_trip / packet, 2.0) if transport.window else math.inf
        )
        self._window = self._max_window
        self._in_flight = 0
        self._marked_share = 0.0
        self._send_queue = deque(range(len(self.arrivals)))
        self._attempt = self._expected = 0
        self._wakeup: simpy.Event | None = None
        network.clock.process(self._send())

    def _send(self) -> Generator[simpy.Event, Any, None]:
        network = self._network
        clock = network.clock
        # Senders that start in perfect step would meet full queues in a fixed order.
        yield clock.timeout(network.generator.random() * self._payload / self._rate)
        while True:
            if not self._send_queue or self._in_flight >= self._window:
                self._wakeup = clock.event()
                yield self._wakeup
                continue
            number = self._send_queue.popleft()
            path = self._paths.next()
            nbytes = min(self._payload, self._size - number * self._payload) + self._header
            cables = self._paths.cables(path)
            self._in_flight += 1
            packet = Packet(self, number, self._attempt, nbytes, path, cables, self._latency / len(cables))
            if wait := network.pace(self._paths.route, nbytes):
                yield clock.timeout(wait)
            network.inject(packet)
            yield clock.timeout(nbytes / self._rate)

    def arrived(self, packet: Packet) -> None:
        """The receiver takes a packet or discards it, and answers."""
        out_of_order = not self._transport.selective and packet.number > self._expected
        if not out_of_order and math.isnan(self.arrivals[packet.number]):
            self.arrivals[packet.number] = self._network.clock.now
            self._expected += 1
        self._network.after(self._latency, self._acknowledged, packet, out_of_order, self._expected)

    def _acknowledged(self, packet: Packet, out_of_order: bool, expected: int) -> None:
        self._paths.acknowledged(packet.path, marked=packet.marked)
        if out_of_order:
            self._go_back(packet, expected)
        self._update_window(congested=packet.marked)

    def lost(self, packet: Packet) -> None:
        """Nothing happens until the sender's timeout."""
        self._network.after(TIMEOUT_RTTS * self._round_trip, self._timed_out, packet)

    def _timed_out(self, packet: Packet) -> None:
        self._paths.timed_out(packet.path)
        if self._transport.selective:
            self._send_queue.appendleft(packet.number)
        else:
            self._go_back(packet, self._expected)
        self._update_window(congested=True)

    def _go_back(self, packet: Packet, number: int) -> None:
        """Start again from a gap, unless that has been done since the packet left."""
        if packet.attempt == self._attempt:
            self._attempt += 1
            self._send_queue = deque(range(number, len(self.arrivals)))

    def _update_window(self, *, congested: bool) -> None:
        self._in_flight -= 1
        # A few marks mean a bad path or a short queue. Only marks on most packets mean far too much traffic.
        self._marked_share += (congested - self._marked_share) / _ECN_AVERAGING_PACKETS
        if self._transport.window:
            change = (
                -self._marked_share / 2 if congested else max(self._max_window * _ADDITIVE_INCREASE, 1) / self._window
            )
            self._window = min(max(self._window + change, 1.0), self._max_window)
        if self._wakeup:
            self._wakeup.succeed()
            self._wakeup = None
