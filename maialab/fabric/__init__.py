"""The network between chips, from a wired pair to a superpod.

1. `topology` lays the cables, and `inventory` counts the parts.
2. `flows` shares the links out fairly. `packets`, which is imported on its own, plays small cases packet by packet.
3. `algorithms` writes collectives as `schedules`, which run on real arrays, and `timing` times them on a topology.
4. `links` and `collectives` are the closed forms of the same, for arrays of designs.
5. `placement` puts jobs on chips, and `interconnect` is what a step asks. `handoff` moves a KV cache.
"""

from maialab.fabric import flows
from maialab.fabric.algorithms import schedule
from maialab.fabric.benchmark import CollectiveProfile, profile_collective
from maialab.fabric.collectives import all_gather, all_reduce, all_to_all
from maialab.fabric.handoff import handoff
from maialab.fabric.inventory import Inventory
from maialab.fabric.links import Links
from maialab.fabric.placement import Placement, share_fabric
from maialab.fabric.schedules import Schedule
from maialab.fabric.timing import Timed, choose, fastest, overlapped, timings
from maialab.fabric.topology import Topology

__all__ = [
    "CollectiveProfile",
    "Inventory",
    "Links",
    "Placement",
    "Schedule",
    "Timed",
    "Topology",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "choose",
    "fastest",
    "flows",
    "handoff",
    "overlapped",
    "packets",  # noqa: F822  (a module that is loaded on request, since SimPy is slow to import)
    "profile_collective",
    "schedule",
    "share_fabric",
    "timings",
]
