"""The algorithms for collectives. Microsoft names these families for its MCCL library; the schedules are ours.

Each is written once, as a reduce-scatter. Backwards it is an all-gather, and the two in turn are an all-reduce.
A broadcast scatters along the first, and gathers along the second.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt

from maialab._support import names
from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.fabric.schedules import OPS, Schedule, Stage
from maialab.fabric.topology import Topology, require_topology

MAX_RANKS = 1536

ALGORITHMS: Mapping[str, str] = {
    "one-shot": "the whole buffer goes to every rank at once",
    "direct": "each part goes straight to its owner",
    "halving": "ranks pair off, and each round halves what a rank holds",
    "hierarchical": "direct within a wired group, then within a rack, then between racks",
    "ring": "parts pass from neighbour to neighbour, round several rings at once",
}


class NotApplicableError(InputError):
    """An algorithm has no schedule for this collective or this group."""


def checked_group(topology: Topology, chips: npt.ArrayLike) -> Array:
    """The chips of a collective, in the order of their ranks."""
    require_topology(topology)
    members = topology.checked("chips", chips)
    if members.ndim != 1 or not 0 < len(members) <= MAX_RANKS:
        raise InputError(f"Expected a list of 1 to {MAX_RANKS:,} chips, such as range(8).")
    distinct, uses = np.unique(members, return_counts=True)
    if uses.max() > 1:
        raise InputError(f"Chip {distinct[uses.argmax()]} is used twice. Ranks must be on different chips.")
    return members


def schedule(op: str, algorithm: str, topology: Topology, chips: npt.ArrayLike) -> Schedule:
    """The schedule of one of `OPS` by one of `ALGORITHMS`. Rank i is on `chips[i]`.

    >>> from maialab.fabric import Topology
    >>> ring = schedule("all-reduce", "ring", Topology("maia200"), range(3))
    >>> ring.run([[1, 2], [10, 20], [100, 200]]).tolist()
    [[111, 222], [111, 222], [111, 222]]
    """
    op = names.choose("collective", op, OPS)
    algorithm = names.choose("algorithm", algorithm, ALGORITHMS)
    members = checked_group(topology, chips)
    ranks = len(members)
    lanes = 1
    if algorithm == "one-shot":
        return _one_shot(op, ranks)
    if algorithm == "ring" and op != "all-to-all":
        stages, lanes = _rings(_levels(topology, members), ranks)
    elif algorithm == "ring":
        stages = _pairwise_exchange(ranks)
    else:
        levels = _LEVELS[algorithm](topology, members)
        stages = _all_to_all_stages(levels, ranks) if op == "all-to-all" else _reduce_scatter_stages(levels, ranks)
    if op in ("all-reduce", "all-gather", "broadcast"):
        gathering = [stage.backwards() for stage in reversed(stages)]
        stages = gathering if op == "all-gather" else [*stages, *gathering]
    if op == "broadcast":
        stages = _broadcast_stages(stages, ranks, ranks * lanes)
    return Schedule(op, algorithm, ranks, tuple(stage for stage in stages if stage.source.size), ranks * lanes)


def _one_shot(op: str, ranks: int) -> Schedule:
    if op not in ("all-reduce", "broadcast"):
        raise NotApplicableError("one-shot is for an all-reduce or a broadcast.")
    source, target = np.nonzero(~np.eye(ranks, dtype=bool)[: 1 if op == "broadcast" else ranks])
    stage = Stage(source, target, 0 * source, 0 * source, adds=op == "all-reduce")
    return Schedule(op, "one-shot", ranks, (stage,) if ranks > 1 else (), 1)


def _levels(topology: Topology, members: Array) -> list[Array]:
    """Each rank's unit at every level that joins more ranks than the last: wired groups, racks, and all."""
    levels = []
    before = len(members)
    for size in (topology.group, topology.rack, topology.racks * topology.rack):
        units, unit_of = np.unique(members // size, return_inverse=True)
        if len(units) < before:
            levels.append(unit_of)
            before = len(units)
    return levels


def _halving_levels(topology: Topology, members: Array) -> list[Array]:
    """Levels of two. The nearest ranks pair off first, while there is most to send."""
    if (ranks := len(members)) & (ranks - 1):
        raise NotApplicableError(f"halving needs a power of two, not {ranks} chips.")
    position = np.argsort(np.argsort(members))
    return [position >> (step + 1) for step in range(ranks.bit_length() - 1)]


def _hierarchical_levels(topology: Topology, members: Array) -> list[Array]:
    if len(levels := _levels(topology, members)) < 2:
        raise NotApplicableError("these chips are all alike in distance, so hierarchical is the same as direct.")
    return levels


_LEVELS: Mapping[str, Callable[[Topology, Array], list[Array]]] = {
    "direct": lambda _, members: [0 * members],
    "halving": _halving_levels,
    "hierarchical": _hierarchical_levels,
}


def _reduce_scatter_stages(levels: list[Array], ranks: int) -> list[Stage]:
    """At each level, every unit sums each part in one of its inner units: the one that sits where the owner's does."""
    parts = np.arange(ranks)
    # Each rank's unit at the level below, and for each such unit and each part, the rank that holds their sum.
    inner = parts
    holders = np.broadcast_to(parts[:, None], (ranks, ranks))
    stages = []
    for unit_of in levels:
        parent = unit_of[holders[:, 0]]
        order = np.argsort(parent, kind="stable")
        counts = np.bincount(parent)
        line = np.argsort(order)[inner]
        starts = np.cumsum(counts) - counts
        # A unit that is not the size of the owner's takes the parts in turn.
        seat = np.where(counts[:, None] == counts[unit_of], line - starts[unit_of], line) % counts[:, None]
        above = holders[order[starts[:, None] + seat], parts]
        block = np.broadcast_to(parts, holders.shape)
        stages.append(Stage(holders, above[parent], block, block, adds=True).only(holders != above[parent]))
        inner = unit_of
        holders = above
    return stages


def _all_to_all_stages(levels: list[Array], ranks: int) -> list[Stage]:
    """An all-to-all, level by level: each round swaps one digit of a block's rank with that digit of its part."""
    order = np.lexsort([np.arange(ranks), *levels])
    source, block = np.indices((ranks, ranks))
    stages = []
    below = 1
    for unit_of in levels:
        sizes = np.bincount(unit_of)
        if sizes.min() < sizes.max():
            raise NotApplicableError("a hierarchical all-to-all needs groups and racks that are filled alike.")
        radix = int(sizes[0]) // below
        shift = (block // below % radix - source // below % radix) * below
        moves = Stage(order[source], order[source + shift], order[block], order[block - shift], adds=False)
        stages.append(moves.only(shift != 0))
        below *= radix
    return stages


def _pairwise_exchange(ranks: int) -> list[Stage]:
    """An all-to-all in which each rank swaps with one other in each round."""
    own = np.arange(ranks)
    odd = ranks - 1 + ranks % 2
    stages = []
    for turn in range(odd):
        # As in a tournament: among an odd number, one would sit out, and meets the rank that is left over.
        partner = (turn - own) % odd
        if odd < ranks:
            idle = turn * (odd + 1) // 2 % odd
            partner[[idle, odd]] = odd, idle
        stages.append(Stage(own, partner, partner, own, adds=False).only(partner != own))
    return stages


def _zigzag(length: int, turn: int) -> Array:
    """0, 1, −1, 2, −2, … moved on by `turn`. Over all turns of an even length, each ordered pair is adjacent once."""
    steps = np.arange(length)
    return (np.where(steps % 2, (steps + 1) // 2, -(steps // 2)) + turn) % length


def _rings(levels: list[Array], ranks: int) -> tuple[list[Stage], int]:
    """Rings that finish each unit before they leave it, and differ in which links they take and where they leave."""
    # The top level needs only one order, unless its ranks might be wired to each other.
    turned = levels[:-1] or levels
    lanes = min(int(np.bincount(turned[-1]).max()) if turned else 1, 96)
    rings = np.array([_ring(levels, np.arange(ranks), lane, len(turned))[0] for lane in range(lanes)])
    following = np.roll(rings, -1, axis=1)
    blocks = np.tile(rings * lanes + np.arange(lanes)[:, None], 2)
    views = (blocks[:, ranks - step : 2 * ranks - step] for step in range(1, ranks))
    return [Stage(rings, following, view, view, adds=True) for view in views], lanes


def _ring(levels: list[Array], members: Array, lane: int, turned: int) -> tuple[list[int], int]:
    """One ring's way through some ranks, and the lanes that pass before that way repeats."""
    if not levels:
        return members.tolist(), 1
    inner = levels[-2][members] if len(levels) > 1 else members
    ways = [_ring(levels[:-1], members[inner == unit], lane, turned) for unit in np.unique(inner)]
    period = math.lcm(*(repeat for _, repeat in ways))
    order = _zigzag(len(ways), lane // period) if len(levels) <= turned else range(len(ways))
    return [rank for index in order for rank in ways[index][0]], period * len(ways)


def _broadcast_stages(stages: list[Stage], ranks: int, blocks: int) -> list[Stage]:
    """Of an all-reduce's messages, those that carry rank 0's data to a rank that lacks it."""
    has = np.zeros((ranks, blocks), bool)
    has[0] = True
    kept = []
    for stage in stages:
        needed = stage.only(has[stage.source, stage.block] & ~has[stage.target, stage.slot])
        has[needed.target, needed.slot] = True
        kept.append(Stage(needed.source, needed.target, needed.block, needed.slot, adds=False))
    return kept
