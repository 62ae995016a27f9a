"""A sender's choice of a path for each packet.

A sender cannot name a path. It picks one of its own ports, and an entropy value, which is a number for the
switches to hash. It learns from the acknowledgements which values work. A spraying sender takes the port with the
shortest queue, and on it reuses a value that came back unmarked, or else tries the next.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from maialab._support.arrays import Array
from maialab.fabric.transport.packet_network import Cable, PacketNetwork

_ENTROPIES_PER_PORT = 64
# After this many timeouts in a row, a sender gives a port or a path up.
_MAX_TIMEOUTS = 4


@dataclass(eq=False, slots=True)
class _Port:
    cable: Cable
    untried: deque[int]
    good: deque[int] = field(default_factory=deque)
    timeouts: int = 0


def _hashed_cables(cables: Array, planes: int, hashed: Array, entropies: Array) -> Array:
    """The cables that each entropy value leads to. The hash is ideal: consecutive values take each cable in turn."""
    picks = np.tile(hashed, (len(entropies), 1))
    ports = cables[1]
    picks[:, 1] = (hashed[1] + entropies) % ports
    plane, within = np.divmod(picks[:, 1], max(ports // planes, 1))
    for column, stride in ((2, ports // planes), (3, ports // planes), (4, 1)):
        each = max(cables[column] // planes, 1)
        turn = hashed[column] + entropies // ports * stride + within - within[0]
        picks[:, column] = (plane * each + turn % each) % cables[column]
    return picks


class PathSelector:
    """The paths of one flow along a route, by number. Path 0 is `hashed`, and `rate` is the fastest that it sends."""

    def __init__(self, network: PacketNetwork, route: Array, hashed: Array, *, spray: bool) -> None:
        topology = network.topology
        self._network = network
        self.route = route
        self._spray = spray
        ports = int(topology.cables[route[1]])
        entropies = np.arange(ports * _ENTROPIES_PER_PORT)
        self._picks = _hashed_cables(topology.cables[route], topology.planes, hashed, entropies)
        self.rate = float((network.cable_rates[route] * (topology.cables[route] if spray else 1))[:2].min())
        self._cables: dict[int, list[Cable]] = {}
        self._ports = [_Port(self.cables(n)[0], deque(entropies[n::ports].tolist())) for n in range(ports)]
        self._round_robin = deque(self._ports)
        self._failing: set[int] = set()
        self._current = self._timeouts = 0

    def cables(self, path: int) -> list[Cable]:
        """The cables of a path."""
        if path not in self._cables:
            self._cables[path] = self._network.cables_along(self.route, self._picks[path])
        return self._cables[path]

    def next(self) -> int:
        """The path for the next packet."""
        if not self._spray:
            return self._current
        self._round_robin.rotate(-1)
        port = min(
            self._round_robin, key=lambda port: (port.timeouts >= _MAX_TIMEOUTS and port.timeouts, port.cable.queued)
        )
        if port.good:
            return port.good.popleft()
        for _ in range(_ENTROPIES_PER_PORT + 1):
            port.untried.rotate(-1)
            if port.untried[-1] not in self._failing:
                break
        return port.untried[-1]

    def acknowledged(self, path: int, *, marked: bool) -> None:
        """A packet on this path was acknowledged."""
        port = self._ports[path % len(self._ports)]
        port.timeouts = self._timeouts = 0
        self._failing.discard(path)
        if self._spray and not marked:
            port.good.append(path)

    def timed_out(self, path: int) -> None:
        """A packet on this path timed out."""
        self._failing.add(path)
        self._ports[path % len(self._ports)].timeouts += 1
        self._timeouts += path == self._current
        if self._timeouts >= _MAX_TIMEOUTS:
            self._current = (self._current + 1) % len(self._picks)
            self._timeouts = 0
