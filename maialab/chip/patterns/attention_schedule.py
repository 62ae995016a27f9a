"""Dealing caches to clusters and tiles, and cutting up the contexts of those left over, as FlashDecoding does.

Caches go whole to the clusters, and there to the tiles, for as long as there is one for each. Only the rest are cut,
since each part needs its own copy of the queries and leaves a result to be merged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from maialab.chip.architecture.machine import Machine
from maialab.chip.errors import OverflowedError
from maialab.chip.isa.numa import split
from maialab.formats import Format
from maialab.inference.resources.tiling import PIECE_BYTES, PIECE_TOKENS

_LEAST_PART_TOKENS = 256
# A deal is even enough if the busiest has no more than this times the mean.
_EVEN = 1.05
# What a tile loads for each value of a part's queries: the value in BF16, and a partial result in FP32.
_MERGE_BYTES = 6
STAGED_PIECES = 4


@dataclass(frozen=True)
class Batch:
    """Some `tokens` of some `caches`, which one cluster reads. Each cache is divided among `parts` of its tiles."""

    cluster: int
    caches: range
    tokens: range
    parts: int = 1


# The batches that cover the same caches: one, or one on each cluster.
Team = Sequence[Batch]


def parts_of(team: Team) -> int:
    """How many tiles work on each of a team's caches."""
    return sum(batch.parts for batch in team)


@dataclass(frozen=True)
class AttentionSchedule:
    """Who reads what. A tile takes a `piece` of this many tokens at a time, and every cut is on a whole `unit`."""

    teams: Sequence[Team]
    piece: int
    unit: int

    @property
    def batches(self) -> list[Batch]:
        """Those of all the teams."""
        return [batch for team in self.teams for batch in team]

    def rounds(self, batch: Batch) -> list[list[range]]:
        """A batch's tokens, in rounds of a piece for each part. The last round may be short of some."""
        count = math.ceil(len(batch.tokens) / (self.piece * batch.parts)) * batch.parts
        pieces = [batch.tokens[p.start : p.stop] for p in split(len(batch.tokens), count, self.unit) if p]
        return [pieces[start : start + batch.parts] for start in range(0, len(pieces), batch.parts)]


def deal(machine: Machine, caches: int, context: int, unit: int, merging: float) -> list[Team]:
    """The deal that leaves least to the busiest tile, if a part costs as much as `merging` more tokens.

    >>> deal(Machine("maia300"), 52, 8192, 64, 16)[1]  # the first cluster's thirteenth, for all of its twelve tiles
    [Batch(cluster=0, caches=range(12, 13), tokens=range(0, 8192), parts=12)]
    """
    clusters = len(machine.clusters)
    tiles = len(machine.tiles[0])
    least = max(_LEAST_PART_TOKENS, unit)
    mean = caches * context / (clusters * tiles)

    def load(batch: Batch) -> float:
        """Tokens for each of its tiles."""
        is_cut = batch.parts > 1 or len(batch.tokens) < context
        return math.ceil(len(batch.caches) / (tiles // batch.parts)) * (
            len(batch.tokens) / batch.parts + merging * is_cut
        )

    def best_cut(batch: Batch) -> Batch:
        most = min(tiles, len(batch.tokens) // least)
        return min((replace(batch, parts=parts) for parts in range(1, most + 1)), key=load, default=batch)

    def on_tiles(batch: Batch) -> list[Team]:
        """Whole caches for as many full waves as there are, and parts of the rest."""
        full = len(batch.caches) // tiles * tiles
        rest = best_cut(replace(batch, caches=batch.caches[full:]))
        cuts = [replace(batch, caches=batch.caches[:full]), rest]
        return [[cut] for cut in (cuts if rest.parts > 1 and load(batch) > _EVEN * mean else [batch]) if cut.caches]

    def busiest(teams: Sequence[Team]) -> float:
        return sum(load(batch) for team in teams for batch in team if batch.cluster == 0)

    dealt = _whole(machine, caches, context)
    each, extra = divmod(caches, clusters)
    apart = [team for batch in dealt for team in on_tiles(batch)]
    if not extra or each + 1 <= _EVEN * caches / clusters or context < least * clusters:
        return apart
    # Each cluster that was dealt one cache more than the others shares its last with them all.
    left = range(each, extra * (each + 1), each + 1)
    spans = split(context, clusters, unit)
    parts = best_cut(Batch(clusters - 1, left, spans[-1])).parts
    shared = [team for batch in dealt for team in on_tiles(replace(batch, caches=batch.caches[:each]))]
    shared.append([Batch(cluster, left, tokens, parts) for cluster, tokens in enumerate(spans)])
    return min(shared, apart, key=busiest)


def _whole(machine: Machine, caches: int, context: int) -> list[Batch]:
    return [Batch(c, own, range(context)) for c, own in enumerate(split(caches, len(machine.clusters))) if own]


def schedule(
    machine: Machine, shape: Sequence[int], group: int, formats: Sequence[Format], room: float
) -> AttentionSchedule:
    """The even deal of keys of a `shape`, or whole caches if the SRAM has no room for merging.

    `formats` are those of the queries and the cache in the tensor unit, of the result, and of the cache in HBM.
    """
    caches, context, size = shape
    tiles = len(machine.tiles[0])
    queries, cache, result, stored = (format.bits_per_value / 8 for format in formats)
    unit = math.lcm(64, *(format.block or 1 for format in formats))
    entry = 2 * size * max(cache, stored)

    def tokens_that_fit(teams: Sequence[Team]) -> float:
        """On a cluster that is in these teams."""
        merged = [team for team in teams if parts_of(team) > 1]
        row = 4 * (size + 3)
        # A row has room to spare for scales, and for the queries in a second format.
        in_tile = group * (size + 8) * (10 + queries + result) + row * sum(max(group, parts_of(t)) for t in merged)
        in_cluster = 12 * group * size * tiles * len(teams) + 3 * row * sum(
            (len(team[0].caches) * group + len(team)) * team[0].parts for team in merged
        )
        return min(
            (room * machine.values["tile.sram"] - in_tile) / (2 * entry + (8 + queries) * group + 1),
            (room * machine.values["cluster.sram"] - in_cluster) / (tiles * len(teams) * (STAGED_PIECES * entry + 1)),
        )

    even = deal(machine, caches, context, unit, _MERGE_BYTES * group * size / entry)
    for teams in (even, [[batch] for batch in _whole(machine, caches, context)]):
        busy = {batch.cluster for team in teams for batch in team}
        fits = min(tokens_that_fit([team for team in teams if any(b.cluster == c for b in team)]) for c in busy)
        if fits >= unit:
            return AttentionSchedule(
                teams, int(min(fits, max(PIECE_TOKENS, PIECE_BYTES / entry, unit))) // unit * unit, unit
            )
    raise OverflowedError(f"{unit} tokens of a cache, with {group} queries, do not fit in the SRAM.")
