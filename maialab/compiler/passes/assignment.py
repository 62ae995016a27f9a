"""Assignment: which tile runs which program, and in which NUMA region each tensor lies.

The programs are sorted by where they read their largest tensor, and each cluster gets one run of them. If that cuts
the tensor as `local` placement does, every cluster reads it from its own region.
"""

from collections.abc import Sequence, Set
from itertools import islice
from typing import NamedTuple

import numpy as np

from maialab.chip import Buffer, Cluster, Program, Tile, View, split
from maialab.compiler.ir.ops import CompileError, Op

# The stores of one launch that are compared with all the others.
_MAX_STORES_CHECKED = 2000


class Assignment(NamedTuple):
    """Where a launch's programs run.

    Attributes:
        waves: For each turn, each busy cluster's tiles with their programs.
        local: The tensors of which each cluster reads mostly its own rows.
    """

    waves: list[dict[Cluster, list[tuple[Tile, Sequence[Op]]]]]
    local: set[Buffer]

    def __repr__(self) -> str:
        tiles = " + ".join(str(len(programs)) for programs in self.waves[0].values())
        local = ", ".join(sorted(tensor.name for tensor in self.local)) or "nothing"
        return f"{len(self.waves)} × up to {tiles} tiles; local: {local}"


def check_independent(programs: Sequence[Sequence[Op]]) -> None:
    """Raise if one program stores what another loads or stores. Semaphores would hide that, by picking an order."""
    plain = [
        (n, op) for n, ops in enumerate(programs) for op in ops if op.kind in ("load", "store") and op.rows is None
    ]
    touches: dict[Buffer, list[tuple[int, View]]] = {op.outs[0].buffer: [] for _, op in plain if op.kind == "store"}
    for number, op in plain:
        if (view := op.source if op.kind == "load" else op.outs[0]).buffer in touches:
            touches[view.buffer].append((number, view))
    owners = {tensor: np.array([number for number, _ in own]) for tensor, own in touches.items()}
    edges = {t: np.array([[(r[0], r[-1]) for r in view.ranges] for _, view in own]) for t, own in touches.items()}
    for number, view in islice(((n, op.outs[0]) for n, op in plain if op.kind == "store"), _MAX_STORES_CHECKED):
        firsts, lasts = edges[view.buffer].T
        first, last = np.array([(r[0], r[-1]) for r in view.ranges]).T[..., None]
        for near in np.flatnonzero(((firsts <= last) & (first <= lasts)).all(axis=0) & (owners[view.buffer] != number)):
            other = touches[view.buffer][near][1]
            if all(not set(a).isdisjoint(b) for a, b in zip(view.ranges, other.ranges, strict=True)):
                raise CompileError(
                    f"{view} is stored while another program uses {other}. Programs must not depend on one another."
                )


def assign(programs: Sequence[Sequence[Op]], chip: Program, pinned: Set[Buffer]) -> Assignment:
    """Deal one launch's programs to the tiles."""
    loads = [[op.source for op in ops if op.kind == "load" and op.source.buffer not in pinned] for ops in programs]
    largest = max((view.buffer for view in loads[0]), key=lambda tensor: tensor.nbytes, default=None)
    starts = [next((view.ranges[0].start for view in views if view.buffer is largest), 0) for views in loads]
    order = sorted(range(len(programs)), key=starts.__getitem__)
    count = len(chip.clusters)
    waves: list[dict[Cluster, list[tuple[Tile, Sequence[Op]]]]] = []
    near: dict[Buffer, float] = {}
    for number, (cluster, share) in enumerate(zip(chip.clusters, split(len(order), count), strict=True)):
        for place, position in enumerate(share):
            wave, slot = divmod(place, len(cluster.tiles))
            waves += [{} for _ in range(wave + 1 - len(waves))]
            waves[wave].setdefault(cluster, []).append((cluster.tiles[slot], programs[order[position]]))
            # The bytes that it would read from its own region, less those from others.
            for view in loads[order[position]]:
                rows = view.ranges[0]
                length = view.buffer.shape[0]
                own = len(rows) * count <= 2 * length and (rows[0] + rows[-1]) * count // (2 * length) == number
                near[view.buffer] = near.get(view.buffer, 0.0) + view.nbytes * (1 if own else -1)
    return Assignment(waves, {tensor for tensor, balance in near.items() if balance > 0})
