"""A sender's choice of a path for each packet.

A sender cannot name a path. It picks one of its own ports, and a number for the switches to hash, and it learns from
the acknowledgements which numbers work. A spraying sender takes the port with the shortest queue, and on it reuses a
number that came back unmarked, or else tries the next.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from maialab._support.arrays import Array
from maialab.fabric.packet_network import Cable, Wires

# The numbers that a sender tries on each port, and the timeouts in a row after which it gives a port or a path up.
_NUMBERS = 64
_STRIKES = 4


@dataclass(eq=False, slots=True)
class _Port:
    cable: Cable
    untried: deque[int]
    good: deque[int] = field(default_factory=deque)
    strikes: int = 0


def _in_turn(cables: Array, planes: int, hashed: Array, numbers: Array) -> Array:
    """The cables that each number leads to. The hash is a good one: consecutive numbers take every cable in turn."""
    picks = np.tile(hashed, (len(numbers), 1))
    ports = cables[1]
    picks[:, 1] = (hashed[1] + numbers) % ports
    plane, within = np.divmod(picks[:, 1], max(ports // planes, 1))
    for column, stride in ((2, ports // planes), (3, ports // planes), (4, 1)):
        each = max(cables[column] // planes, 1)
        turn = hashed[column] + numbers // ports * stride + within - within[0]
        picks[:, column] = (plane * each + turn % each) % cables[column]
    return picks


class Paths:
    """The paths of one flow along a route, by number. Path 0 is `hashed`, and `rate` is the fastest that it sends."""

    def __init__(self, wires: Wires, route: Array, hashed: Array, *, spray: bool) -> None:
        topology = wires.topology
        self._wires = wires
        self.route = route
        self._spray = spray
        ports = int(topology.cables[route[1]])
        numbers = np.arange(ports * _NUMBERS)
        self._picks = _in_turn(topology.cables[route], topology.planes, hashed, numbers)
        self.rate = float((wires.cable_rates[route] * (topology.cables[route] if spray else 1))[:2].min())
        self._cables: dict[int, list[Cable]] = {}
        self._ports = [_Port(self.cables(n)[0], deque(numbers[n::ports].tolist())) for n in range(ports)]
        self._turns = deque(self._ports)
        self._failing: set[int] = set()
        self._current = self._strikes = 0

    def cables(self, path: int) -> list[Cable]:
        """The cables of a path."""
        if path not in self._cables:
            self._cables[path] = self._wires.along(self.route, self._picks[path])
        return self._cables[path]

    def next(self) -> int:
        """The path for the next packet."""
        if not self._spray:
            return self._current
        self._turns.rotate(-1)
        port = min(self._turns, key=lambda port: (port.strikes >= _STRIKES and port.strikes, port.cable.queued))
        if port.good:
            return port.good.popleft()
        for _ in range(_NUMBERS + 1):
            port.untried.rotate(-1)
            if port.untried[-1] not in self._failing:
                break
        return port.untried[-1]

    def worked(self, path: int, *, marked: bool) -> None:
        """A packet on this path was acknowledged."""
        port = self._ports[path % len(self._ports)]
        port.strikes = self._strikes = 0
        self._failing.discard(path)
        if self._spray and not marked:
            port.good.append(path)

    def failed(self, path: int) -> None:
        """A packet on this path timed out."""
        self._failing.add(path)
        self._ports[path % len(self._ports)].strikes += 1
        self._strikes += path == self._current
        if self._strikes >= _STRIKES:
            self._current = (self._current + 1) % len(self._picks)
            self._strikes = 0
