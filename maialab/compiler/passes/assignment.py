"""Assignment: which tile runs which program, and in which NUMA region each tensor lies.

The programs are sorted by where they read their largest tensor, and each cluster gets one run of them. If that cuts
the tensor as `local` placement does, every cluster reads it from its own region.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

from maialab.chip import Buffer, Cluster, Program, Tile, split
from maialab.compiler.ops import CompileError, Op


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
    """Raise if two programs store to the very same place, as they do when a kernel ignores its part of the grid."""
    owners: dict[tuple[Buffer, tuple[range, ...]], int] = {}
    for number, ops in enumerate(programs):
        for view in (op.outs[0] for op in ops if op.kind == "store" and op.rows is None):
            if owners.setdefault((view.buffer, view.ranges), number) != number:
                raise CompileError(f"two programs store to {view}, and programs must not depend on one another.")


def assign(programs: Sequence[Sequence[Op]], chip: Program, pinned: Set[Buffer]) -> Assignment:
    """Deal one launch's programs to the tiles."""
    loads = [[op.source for op in ops if op.kind == "load" and op.source.buffer not in pinned] for ops in programs]
    largest = max((view.buffer for view in loads[0]), key=lambda tensor: tensor.nbytes, default=None)
    starts = [next((view.ranges[0].start for view in views if view.buffer is largest), 0) for views in loads]
    order, count = sorted(range(len(programs)), key=starts.__getitem__), len(chip.clusters)
    waves: list[dict[Cluster, list[tuple[Tile, Sequence[Op]]]]] = []
    near: dict[Buffer, float] = {}
    for number, (cluster, share) in enumerate(zip(chip.clusters, split(len(order), count), strict=True)):
        for place, position in enumerate(share):
            wave, slot = divmod(place, len(cluster.tiles))
            waves += [{} for _ in range(wave + 1 - len(waves))]
            waves[wave].setdefault(cluster, []).append((cluster.tiles[slot], programs[order[position]]))
            # The bytes that it would read from its own region, less those from others.
            for view in loads[order[position]]:
                rows, length = view.ranges[0], view.buffer.shape[0]
                own = len(rows) * count <= 2 * length and (rows[0] + rows[-1]) * count // (2 * length) == number
                near[view.buffer] = near.get(view.buffer, 0.0) + view.nbytes * (1 if own else -1)
    return Assignment(waves, {tensor for tensor, balance in near.items() if balance > 0})
