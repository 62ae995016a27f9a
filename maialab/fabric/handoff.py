"""Moving a KV cache from the chips that made it to those that will use it."""

from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from maialab._support import names
from maialab.fabric import flows
from maialab.fabric.topology import Topology
from maialab.units import Quantities

PATHS: Mapping[str, str] = {
    "fabric": "from memory to memory over the accelerators' own network",
    "card": "streamed over the host link, a scale-out card and the far host link, all at once",
    "host": "copied whole to the host's memory, then sent by the card, then copied in",
}


def handoff(
    topology: Topology, sources: npt.ArrayLike, targets: npt.ArrayLike, size: Quantities, path: str = "fabric"
) -> float:
    """Seconds until each of some chips has handed `size` bytes to its counterpart, by one of `PATHS`.

    >>> from maialab.fabric import Topology
    >>> pod = Topology("maia300")
    >>> [round(handoff(pod, 0, 96, "1 GB", path) * 1e3, 1) for path in ("fabric", "card", "host")]
    [1.3, 20.0, 35.7]
    """
    if (path := names.choose("path", path, PATHS)) == "fabric":
        return float(flows.finish(topology, sources, targets, size).max())
    starts, ends, sizes = flows.checked_flows(topology, sources, targets, size)
    values = topology.values
    busiest = max(float(np.bincount(chips, sizes).max()) for chips in (starts, ends))
    legs = [busiest / values[key] for key in ("host.bandwidth", "host.card_bandwidth", "host.bandwidth")]
    seconds = max(legs) + values["host.latency"] if path == "card" else sum(legs) + len(legs) * values["host.latency"]
    return float(seconds + values["fabric.cross_latency"])
