"""Decode attention, with each piece of the keys and the partial results pinned in TSRAM.

A tile takes one KV head of one request, or a part of its context if whole ones would leave tiles idle. Its queries
and running sums stay put while the cache streams past once, however many query heads share it. The parts' sums meet
in CSRAM at the end, where each tile merges those of a few queries.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from maialab._support.files import NameOrPath
from maialab.chip.errors import ProgramError
from maialab.chip.isa.buffers import Home, View
from maialab.chip.isa.numa import split
from maialab.chip.patterns.attention_schedule import (
    STAGED_PIECES,
    AttentionSchedule,
    ClusterWork,
    MergeGroup,
    parts_of,
    schedule,
)
from maialab.chip.patterns.tiling import operand_formats
from maialab.chip.programs.assembler import MAX_INSTRUCTIONS
from maialab.chip.programs.program import Program, gc_paused
from maialab.chip.programs.ring_buffers import Ring, handover, unless_input
from maialab.chip.programs.tiles_and_clusters import Cluster, Tile
from maialab.formats import Format, get_format
from maialab.hardware import System
from maialab.units import as_whole


class _TileAttention:
    """One tile's buffers, and its work on one cache or a part of one."""

    def __init__(self, tile: Tile, group: int, size: int, piece: int, formats: Sequence[Format]) -> None:
        queries, cache, result = formats
        self.tile = tile
        self.chip = tile.program
        self.keys = Ring(tile, "keys", (piece, size), cache)
        self.values = Ring(tile, "values", (size, piece), cache)
        self.queries = tile.alloc("queries", (group, size), queries)
        self.result = tile.alloc("result", (group, size), result)
        self.scores = Ring(tile, "scores", (group, piece), "fp32")
        self.shares = tile.alloc("shares", (group, piece), queries)
        self._unconverted: View | None = None
        self._pending: tuple[View, View, bool] | None = None
        self.part, self.sums = (tile.alloc(name, (group, size)) for name in ("part", "sums"))
        self.state = tile.alloc("state", (group, 3))
        self.last_state = tile.alloc("last state", (group, 2))

    def start(self, staged_queries: View) -> None:
        """Fetch the queries. If the DMA cannot convert them, the vector unit does."""
        tile = self.tile
        chip = self.chip
        format = staged_queries.format
        if format is self.queries.format or chip.machine.values["compute.converts_in_dma"]:
            tile.copy(self.queries, staged_queries, **handover(chip, self.queries, staged_queries))
            return
        self._unconverted = given = self._unconverted or tile.alloc("given queries", self.queries.shape, format)
        tile.copy(given, staged_queries, **handover(chip, given, staged_queries))
        tile.vector("cast", self.queries, given, **handover(chip, self.queries, given))

    def step(self, staged_keys: View, staged_values: View, first: bool) -> None:
        """Fold one piece of the cache into the sums."""
        tile = self.tile
        chip = self.chip
        tokens, size = staged_keys.shape
        keys = self.keys.next()[:tokens]
        values = self.values.next()[:, :tokens]
        scores = self.scores.next()[:, :tokens]
        shares = self.shares[:, :tokens]
        tile.copy(keys, staged_keys, **handover(chip, keys, staged_keys))
        tile.matmul(scores, self.queries, keys, **handover(chip, scores, (self.queries, keys)))
        # The last piece's values come only now, so that the tensor unit never waits for a softmax.
        self._accumulate_values()
        tile.copy(values, staged_values, **handover(chip, values, staged_values))
        tile.softmax(shares, scores, self.state, scale=size**-0.5, first=first, **handover(chip, shares, scores))
        self._pending = shares, values, first

    def _accumulate_values(self) -> None:
        if self._pending:
            shares, values, first = self._pending
            tile = self.tile
            chip = self.chip
            self._pending = None
            tile.matmul(self.part, shares, values, **handover(chip, self.part, (shares, values)))
            operands = (self.part,) if first else (self.sums, self.state[:, 2:], self.part)
            tile.vector("cast" if first else "multiply_add", self.sums, *operands, **handover(chip, uses=self.part))

    def finish(self, out: View) -> None:
        """Divide by the sum of the shares, and send the result to CSRAM."""
        self._accumulate_values()
        self.tile.vector("divide", self.result, self.sums, self.state[:, 1:2], **handover(self.chip, self.result))
        self.tile.copy(out, self.result, **handover(self.chip, out, self.result))

    def send_partial(self, partial: View) -> None:
        """Send a part's result to CSRAM. A query's row has its weighted values, sum of shares and largest score."""
        self._accumulate_values()
        tile = self.tile
        chip = self.chip
        size = self.sums.shape[1]
        tile.vector("cast", self.last_state[:, :1], self.state[:, 1:2], **handover(chip, self.last_state))
        tile.vector("cast", self.last_state[:, 1:], self.state[:, :1], **handover(chip, self.last_state))
        tile.vector("cast", self.part, self.sums, **handover(chip, self.part))
        tile.copy(partial[:, size:], self.last_state, **handover(chip, partial, self.last_state))
        tile.copy(partial[:, :size], self.part, **handover(chip, partial, self.part))

    def merge(self, out: View, partials: View) -> None:
        """Make `out`, [queries, size], from `partials`, [parts, queries, size + 2]. Both are in CSRAM."""
        tile = self.tile
        chip = self.chip
        parts, count, width = partials.shape
        group, size = self.sums.shape
        most = min(count, max(group // parts, 1))
        inbox = tile.alloc("partials", (parts, most, width))
        tops = tile.alloc("largest", (parts, most, 1))
        for some in split(count, math.ceil(count / most)):
            rows = inbox[:, : len(some)]
            largest = tops[:, : len(some)]
            result = self.result[: len(some)]
            sums = rows[:, :, : size + 1]
            weights = rows[:, :, size + 1 :]
            tile.copy(rows, partials[:, some], **handover(chip, inbox, partials))
            tile.vector("cast", largest, weights, wait=handover(chip, uses=inbox)["wait"])
            # A part's sums shrink by exp(its largest score − the largest of all), as within the online softmax.
            tile.vector("subtract", weights, weights, self._tree_reduce("maximum", largest))
            tile.vector("exp", weights, weights)
            tile.vector("multiply", sums, sums, weights)
            total = self._tree_reduce("add", sums)
            tile.vector("divide", result, total[:, :size], total[:, size:], **handover(chip, result, inbox))
            tile.copy(out[some], result, **handover(chip, out, result))

    def _tree_reduce(self, op: str, view: View) -> View:
        """Reduce along the first axis in place, by halves."""
        left = view.shape[0]
        while half := left // 2:
            self.tile.vector(op, view[:half], view[:half], view[left - half : left])
            left -= half
        return view[0]


@gc_paused()
def attend(
    chip: Program,
    out: View,
    queries: View,
    keys: View,
    values: View,
    *,
    activations: str | Format = "bf16",
    room: float = 1.0,
) -> None:
    """Add one layer's attention for one new token of each request to a program. All four are in HBM.

    Args:
        out, queries: [requests, heads × size].
        keys: [requests × KV heads, context, size].
        values: [requests × KV heads, size, context], so that their blocks run along the summed axis too.
        activations: The format of the queries and the shares in the tensor unit.
        room: The share of each SRAM to use.

    With equal scores, the result is the mean of the values:

    >>> import numpy as np
    >>> from maialab.chip import Program
    >>> chip = Program("maia300")
    >>> keys, values = chip.input("keys", (1, 64, 32), "bf16"), chip.input("values", (1, 32, 64), "bf16")
    >>> attend(chip, chip.output("out", (1, 32), "bf16"), chip.input("queries", (1, 32), "bf16"), keys, values)
    >>> counting = np.tile(np.arange(64), (1, 32, 1))
    >>> float(chip.run(queries=np.ones((1, 32)), keys=np.ones(keys.shape), values=counting)["out"][0, 0])
    31.5
    """
    shapes = [view.shape for view in (out, queries, keys, values)]
    if [len(shape) for shape in shapes] != [2, 2, 3, 3]:
        raise ProgramError(f"Attention takes two matrices and two caches of three axes, not {shapes}.")
    requests, width = queries.shape
    caches, context, size = keys.shape
    if (
        out.shape != queries.shape
        or values.shape != (caches, size, context)
        or caches % requests
        or width % (caches // requests * size)
    ):
        raise ProgramError(f"These shapes of out, queries, keys and values do not belong together: {shapes}.")
    group = width * requests // (caches * size)
    formats = (*operand_formats(chip.machine, keys.format, get_format(activations)), out.format)
    plan = schedule(chip.machine, keys.shape, group, (*formats, keys.format), room)
    if (needed := 6 * caches * (math.ceil(context / plan.piece) + 1)) > MAX_INSTRUCTIONS:
        raise ProgramError(f"This takes about {needed:,} instructions, and the limit is {MAX_INSTRUCTIONS:,}.")
    work = {
        number: _ClusterAttention(cluster, plan, own, formats, out, queries, keys, values)
        for number, cluster in enumerate(chip.clusters)
        if (own := [item for item in plan.work_items if item.cluster == number])
    }
    unmerged = []
    for merge_group in plan.merge_groups:
        if parts_of(merge_group) == 1:
            work[merge_group[0].cluster].stream(merge_group[0], None)
            continue
        shape = (merge_group[0].parts, len(merge_group[0].caches) * group, size + 2)
        partials = [chip.clusters[item.cluster].alloc("partials", shape) for item in merge_group]
        for item, partial in zip(merge_group, partials, strict=True):
            work[item.cluster].stream(item, partial)
        unmerged.append((merge_group, partials))
    for merge_group, partials in unmerged:
        for item, rows in zip(merge_group, split(partials[0].shape[1], len(merge_group)), strict=True):
            if rows:
                work[item.cluster].merge(merge_group, partials, rows)


class _ClusterAttention:
    """One cluster's copies to and from HBM, and the work that it gives its tiles."""

    def __init__(
        self,
        cluster: Cluster,
        plan: AttentionSchedule,
        work_items: Sequence[ClusterWork],
        formats: Sequence[Format],
        *arrays: View,
    ) -> None:
        self.cluster = cluster
        self.chip = cluster.program
        self.plan = plan
        self.out, self.queries, self.keys, self.values = arrays
        caches, _, self.size = self.keys.shape
        self.group = self.out.size // (caches * self.size)
        piece = max(len(plan.rounds(item)[0][0]) for item in work_items)
        busy = cluster.tiles[: max(len(item.caches) * item.parts for item in work_items)]
        self.tiles = [_TileAttention(tile, self.group, self.size, piece, formats) for tile in busy]

    def _heads(self, cache: int, first: int, count: int) -> tuple[int, range]:
        """The index in `queries` and `out` of some of a cache's query heads."""
        request, start = divmod((cache * self.group + first) * self.size, self.out.shape[1])
        return request, range(start, start + count * self.size)

    def _rectangles(self, caches: range) -> Iterator[tuple[slice, tuple[range, range]]]:
        """Some caches as the fewest rectangles of `queries` and `out`: the caches in each, and its index."""
        width = self.group * self.size
        per_request = self.out.shape[1] // width
        first = 0
        while first < len(caches):
            request, head = divmod(caches[first], per_request)
            neighbours = len(caches) - first if caches.step == 1 else 1
            heads = min(neighbours, per_request - head)
            requests = neighbours // per_request if heads == per_request else 1
            rectangle = range(request, request + requests), range(head * width, (head + heads) * width)
            yield slice(first, first + requests * heads), rectangle
            first += requests * heads

    def stream(self, item: ClusterWork, partials: View | None) -> None:
        """Attend to a work item's caches, in waves of as many caches as there are tiles for.

        The results go to HBM, or to `partials`, [parts, caches × group, size + 2], if they are to be merged.
        """
        cluster = self.cluster
        chip = self.chip
        group = self.group
        size = self.size
        format = self.keys.format
        waves = split(len(item.caches), math.ceil(len(item.caches) / (len(self.tiles) // item.parts)))
        rounds = self.plan.rounds(item)
        most = len(waves[0])
        longest = sum(map(len, rounds[0]))
        key_ring = Ring(cluster, "staged keys", (most, longest, size), format, STAGED_PIECES)
        value_ring = Ring(cluster, "staged values", (most, size, longest), format, STAGED_PIECES)
        # A wave's queries come while the wave before it is still at work.
        depth = min(len(waves), 2)
        query_ring = Ring(cluster, "staged queries", (most, group, size), self.queries.format, depth)
        staged_results = partials or cluster.alloc("staged results", (most, group, size), self.out.format)
        for wave in waves:
            staged_queries = query_ring.next()
            caches = item.caches[wave.start : wave.stop]
            assignments = list(zip(self.tiles, product(range(len(wave)), range(item.parts)), strict=False))
            for number, pieces in enumerate(rounds):
                tokens = range(pieces[0].start, pieces[-1].stop)
                keys = key_ring.next()[: len(wave), : len(tokens)]
                values = value_ring.next()[: len(wave), :, : len(tokens)]
                cluster.copy(keys, self.keys[caches, tokens], **handover(chip, keys, unless_input(self.keys)))
                # The keys go first, since the queries may still be being made.
                for some, index in self._rectangles(caches) if number == 0 else ():
                    cluster.copy(
                        staged_queries[some],
                        self.queries[index],
                        reshape=True,
                        **handover(chip, staged_queries, unless_input(self.queries)),
                    )
                cluster.copy(
                    values, self.values[caches, :, tokens], **handover(chip, values, unless_input(self.values))
                )
                for tile, (n, part) in assignments:
                    if number == 0:
                        tile.start(staged_queries[n])
                    if part < len(pieces):
                        own = slice(pieces[part].start - tokens.start, pieces[part].stop - tokens.start)
                        tile.step(keys[n, own], values[n, :, own], first=number == 0)
            for tile, (n, part) in assignments:
                if partials:
                    tile.send_partial(partials[part, wave[n] * group : (wave[n] + 1) * group])
                else:
                    tile.finish(staged_results[n])
            for some, index in () if partials else self._rectangles(caches):
                cluster.copy(
                    self.out[index], staged_results[some], reshape=True, **handover(chip, self.out, staged_results)
                )

    def merge(self, merge_group: MergeGroup, partials: Sequence[View], rows: range) -> None:
        """Merge some rows of the partial results of a merge group's clusters, and send them to HBM."""
        cluster = self.cluster
        chip = self.chip
        group = self.group
        parts = merge_group[0].parts
        gathered = partials[0]
        if len(merge_group) > 1:
            gathered = cluster.alloc("gathered partials", (parts_of(merge_group), len(rows), self.size + 2))
            for n, theirs in enumerate(partials):
                cluster.copy(gathered[n * parts : (n + 1) * parts], theirs[:, rows], **handover(chip, gathered, theirs))
        merged = cluster.alloc("merged results", (len(rows), self.size), self.out.format)
        for tile, some in zip(self.tiles, split(len(rows), len(self.tiles)), strict=True):
            if some:
                tile.merge(merged[some], gathered[:, some])
        for n, cache in enumerate(merge_group[0].caches):
            if own := range(max(rows.start, n * group), min(rows.stop, (n + 1) * group)):
                target = self.out[self._heads(cache, own.start - n * group, len(own))]
                result = merged[own.start - rows.start : own.stop - rows.start]
                cluster.copy(target, result, **handover(chip, self.out, merged))


def attention(
    system: System | NameOrPath,
    requests: int,
    context: int,
    heads: int,
    kv_heads: int,
    size: int = 128,
    kv: str | Format = "bf16",
    *,
    placement: str | int = "local",
    activations: str | Format | None = None,
) -> Program:
    """A program with the inputs `queries`, `keys` and `values` and the output `out` of `attend`.

    Args:
        placement: That of the cache. Its "local" parts are those that each cluster reads.
        activations: The format of the queries and the shares. By default it is the cache's, if that has elements of
            8 bits and the chip computes in it, and otherwise BF16.

    >>> run = attention("maia300", requests=4, context=256, heads=8, kv_heads=2).run()
    >>> run.bytes["hbm"] > 4 * 256 * 2 * 128 * 2 * 2  # at least the keys and the values
    True
    """
    chip = Program(system)
    counts = {"requests": requests, "context": context, "heads": heads, "kv_heads": kv_heads, "size": size}
    requests, context, heads, kv_heads, size = (as_whole(name, count, 1, 2**24) for name, count in counts.items())
    if heads % kv_heads:
        raise ProgramError(f"{heads} query heads do not divide among {kv_heads} KV heads.")
    kv = get_format(kv)
    bf16 = get_format("bf16")
    shape = (requests * kv_heads, context, size)
    if activations is None:
        activations = kv if kv.element_bits == 8 and chip.machine.system.computes_in(kv) else bf16
    formats = (*operand_formats(chip.machine, kv, get_format(activations)), bf16, kv)
    key_homes: list[Home] = []
    for item in schedule(chip.machine, shape, heads // kv_heads, formats, 1.0).work_items:
        runs = [item.caches] if item.caches.step == 1 else [range(cache, cache + 1) for cache in item.caches]
        key_homes += [(item.cluster, (caches, item.tokens)) for caches in runs]
    value_homes: list[Home] = [(cluster, (caches, range(size), tokens)) for cluster, (caches, tokens) in key_homes]
    keys = chip.dealt_input("keys", shape, kv, placement, key_homes)
    values = chip.dealt_input("values", (requests * kv_heads, size, context), kv, placement, value_homes)
    queries = chip.input("queries", (requests, heads * size), "bf16")
    out = chip.output("out", (requests, heads * size), "bf16")
    attend(chip, out, queries, keys, values, activations=activations)
    return chip
