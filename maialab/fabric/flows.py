"""Transport at the level of flows: no packets, only each flow's fair share of the links that it crosses.

The shares are max-min fair: no flow can go faster without slowing one that is no faster than itself. A sprayed flow
spreads evenly over the working cables of each trunk, so the trunk is one resource. A hashed flow keeps to one cable.
Wired peers use their direct cables. Headers and latency are left out.
"""

from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from maialab import units
from maialab._support import names
from maialab._support.arrays import Array, common_shape
from maialab._support.errors import InputError
from maialab.fabric.topology import Topology, require_topology
from maialab.units import Count, Quantities

__all__ = ["finish", "rates"]

ROUTINGS: Mapping[str, str] = {
    "spray": "each packet may take another path",
    "hash": "a hash gives each flow one path",
}
MAX_FLOWS = 2_000_000
# `finish` shares the links out again each time that a flow ends. This limits the flows in all those rounds together.
MAX_SHARINGS = 50_000_000
_CLOSE = 1e-9


def fair_rates(paths: Array, capacities: Array) -> Array:
    """The max-min fair rate of each flow, given a row of the links that it crosses, and each link's capacity.

    A link is a bottleneck once no flow on it is offered less elsewhere. All such links are settled in one round.

    >>> fair_rates(np.array([[0, 1], [0, 2], [3, 1], [3, 1]]), np.array([10.0, 6, 99, 99])).tolist()
    [2.0, 8.0, 2.0, 2.0]
    """
    rates = np.zeros(len(paths))
    left = capacities.astype(float)
    waiting = np.arange(len(paths))
    width = paths.shape[1]
    while waiting.size:
        links = paths[waiting]
        shares = left / np.maximum(np.bincount(links.ravel(), minlength=len(left)), 1)
        offers = shares[links].min(axis=1)
        lowest = np.full(len(left), np.inf)
        np.minimum.at(lowest, links.ravel(), np.repeat(offers, width))
        settled = (shares <= lowest * (1 + _CLOSE))[links].any(axis=1)
        rates[waiting[settled]] = offers[settled]
        left = np.maximum(left - np.bincount(links[settled].ravel(), np.repeat(offers[settled], width), len(left)), 0)
        waiting = waiting[~settled]
    return rates


def is_fair(paths: Array, capacities: Array, rates: Array) -> bool:
    """Whether rates are max-min fair: no link is overfull, and each flow is the fastest on some full link."""
    each = np.repeat(rates, paths.shape[1])
    loads = np.bincount(paths.ravel(), each, len(capacities))
    fastest = np.zeros(len(capacities))
    np.maximum.at(fastest, paths.ravel(), each)
    held = (loads >= capacities * (1 - 1e-6))[paths] & (rates[:, None] >= fastest[paths] * (1 - 1e-6))
    return bool(np.all(loads <= capacities * (1 + 1e-6)) and held.any(axis=1).all())


def checked_flows(
    topology: Topology, sources: npt.ArrayLike, targets: npt.ArrayLike, sizes: Quantities = 1.0
) -> tuple[Array, Array, Array]:
    """A caller's flows as three flat arrays of one length."""
    require_topology(topology)
    nbytes = units.as_quantities("sizes", sizes, "B", 1, 1e18)
    given = {"sources": topology.checked("sources", sources), "targets": topology.checked("targets", targets)}
    shape = common_shape(given | {"sizes": nbytes})
    if not 0 < np.prod(shape, dtype=float) <= MAX_FLOWS:
        raise InputError(f"Give from 1 to {MAX_FLOWS:,} flows.")
    first, second, third = (np.broadcast_to(column, shape).ravel() for column in (*given.values(), nbytes))
    return first, second, third


def generator_for(seed: Count) -> np.random.Generator:
    """The source of the hashes. Flows and packets with one seed are hashed alike."""
    return np.random.default_rng(units.as_seed(seed))


def resources(
    topology: Topology, sources: Array, targets: Array, routing: str = "spray", seed: int = 0
) -> tuple[Array, Array]:
    """The arguments of `fair_rates` for some flows. A flow that is hashed on to a dead cable is hashed again."""
    routes = topology.routes(sources, targets)
    generator = generator_for(seed)
    if names.choose("routing", routing, ROUTINGS) == "spray":
        used, paths = np.unique(routes, return_inverse=True)
        return paths.reshape(routes.shape), topology.rates[used]
    picks = topology.pick_cables(routes, generator)
    for _ in range(100_000):
        if not (lost := topology.is_dead(routes, picks).any(axis=1)).any():
            cables = routes * float(topology.cables.max()) + picks
            _, first, paths = np.unique(cables, return_index=True, return_inverse=True)
            return paths.reshape(routes.shape), topology.cable_rates[routes.ravel()[first]]
        picks[lost] = topology.pick_cables(routes[lost], generator)
    raise InputError(f"No plane still works all the way from chip {sources[lost][0]} to chip {targets[lost][0]}.")


def rates(
    topology: Topology, sources: npt.ArrayLike, targets: npt.ArrayLike, *, routing: str = "spray", seed: int = 0
) -> Array:
    """Bytes per second for each flow while all of them are sending. The two lists of chips broadcast together.

    >>> from maialab.fabric import Topology
    >>> few, everyone = np.arange(16), np.arange(96)
    >>> [round(rates(Topology("maia300"), chips, chips + 96)[0] / 1e9) for chips in (few, everyone)]
    [750, 267]
    """
    return fair_rates(*resources(topology, *checked_flows(topology, sources, targets)[:2], routing, seed))


def finish(
    topology: Topology,
    sources: npt.ArrayLike,
    targets: npt.ArrayLike,
    sizes: Quantities,
    *,
    routing: str = "spray",
    seed: int = 0,
) -> Array:
    """When each flow's last byte arrives, one latency included, if all start together. An end frees its share.

    >>> from maialab.fabric import Topology
    >>> (1e3 * finish(Topology("maia300"), [1, 2], 96, ["1 GB", "2 GB"])).round(1).tolist()
    [2.7, 4.0]
    """
    starts, ends, left = checked_flows(topology, sources, targets, sizes)
    paths, capacities = resources(topology, starts, ends, routing, seed)
    times = np.zeros(len(left))
    sending = np.arange(len(left))
    now = 0.0
    budget = MAX_SHARINGS
    while sending.size:
        if (budget := budget - len(sending)) < 0:
            raise InputError("These flows end at too many different times. Give fewer flows, or use `rates`.")
        shares = fair_rates(paths[sending], capacities)
        needed = left / shares
        now += (step := needed.min())
        going = needed > step * (1 + _CLOSE)
        times[sending[~going]] = now
        sending = sending[going]
        left = (left - shares * step)[going]
    return times + topology.latencies[topology.domains(starts, ends)]
