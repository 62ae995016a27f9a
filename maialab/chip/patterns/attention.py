"""Decode attention, with each piece of the keys and the partial results pinned in TSRAM.

A tile takes one KV head of one request. Its queries and running sums stay put while the cache streams past once,
however many query heads share it. A context is never divided among tiles, so fewer caches than tiles leave some idle.
"""

import math
from collections.abc import Sequence

from maialab.chip.buffers import View
from maialab.chip.faults import OverflowedError, ProgramError
from maialab.chip.patterns.tiling import operand_formats
from maialab.chip.placement import split
from maialab.chip.places import MAX_INSTRUCTIONS, Cluster, Tile
from maialab.chip.program import Program, without_collection
from maialab.chip.rings import Ring, handover, made
from maialab.formats import Format, get_format
from maialab.hardware import System
from maialab.inference.step import Name
from maialab.units import as_whole

# Long enough to hide the filling of the tensor unit, and short enough that the last piece ends soon.
_PIECE_TOKENS, _PIECE_BYTES = 1024, 2**18


class _TileWork:
    """One tile's buffers, and its work on one cache."""

    def __init__(self, tile: Tile, group: int, size: int, piece: int, formats: Sequence[Format]) -> None:
        queries, cache, result = formats
        self.tile, self.chip = tile, tile.program
        self.keys, self.values = Ring(tile, "keys", (piece, size), cache), Ring(tile, "values", (size, piece), cache)
        self.queries, self.result = (
            tile.alloc("queries", (group, size), queries),
            tile.alloc("result", (group, size), result),
        )
        self.scores, self.shares = (
            Ring(tile, "scores", (group, piece), "fp32"),
            tile.alloc("shares", (group, piece), queries),
        )
        self._pending: tuple[View, View, bool] | None = None
        self.part, self.sums = (tile.alloc(name, (group, size)) for name in ("part", "sums"))
        self.state = tile.alloc("state", (group, 3))

    def step(self, staged_keys: View, staged_values: View, first: bool) -> None:
        """Fold one piece of the cache into the sums."""
        tile, chip, (tokens, size) = self.tile, self.chip, staged_keys.shape
        keys, values = self.keys.next()[:tokens], self.values.next()[:, :tokens]
        scores, shares = self.scores.next()[:, :tokens], self.shares[:, :tokens]
        tile.copy(keys, staged_keys, **handover(chip, keys, staged_keys))
        tile.matmul(scores, self.queries, keys, **handover(chip, scores, (self.queries, keys)))
        # The last piece's values come only now, so that the tensor unit never waits for a softmax.
        self._weigh()
        tile.copy(values, staged_values, **handover(chip, values, staged_values))
        tile.softmax(shares, scores, self.state, scale=size**-0.5, first=first, **handover(chip, shares, scores))
        self._pending = shares, values, first

    def _weigh(self) -> None:
        if self._pending:
            (shares, values, first), tile, chip, self._pending = self._pending, self.tile, self.chip, None
            tile.matmul(self.part, shares, values, **handover(chip, self.part, (shares, values)))
            operands = (self.part,) if first else (self.sums, self.state[:, 2:], self.part)
            tile.vector("cast" if first else "multiply_add", self.sums, *operands, **handover(chip, uses=self.part))

    def finish(self, out: View) -> None:
        """Divide by the sum of the shares, and send the result to CSRAM."""
        self._weigh()
        self.tile.vector("divide", self.result, self.sums, self.state[:, 1:2], **handover(self.chip, self.result))
        self.tile.copy(out, self.result, **handover(self.chip, out, self.result))


@without_collection()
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
    (requests, width), (caches, context, size) = queries.shape, keys.shape
    if (
        out.shape != queries.shape
        or values.shape != (caches, size, context)
        or caches % requests
        or width % (caches // requests * size)
    ):
        raise ProgramError(f"These shapes of out, queries, keys and values do not belong together: {shapes}.")
    group, machine = width * requests // (caches * size), chip.machine
    formats = (*operand_formats(machine, keys.format, get_format(activations)), out.format)
    entry = 2 * size * max(keys.format.bits_per_value, formats[1].bits_per_value) / 8
    fits = min(
        (room * machine.values["tile.sram"] - 24 * group * size) / (2 * entry + 12 * group),
        (room * machine.values["cluster.sram"] / len(machine.tiles[0]) - 8 * group * size) / (4 * entry + 1),
    )
    unit = math.lcm(64, *(format.block or 1 for format in (*formats, keys.format)))
    if fits < unit:
        raise OverflowedError(f"{unit} tokens of a cache, with {group} queries, do not fit in the SRAM.")
    pieces = split(
        context,
        math.ceil(context / (min(int(fits), max(_PIECE_TOKENS, int(_PIECE_BYTES / entry), unit)) // unit * unit)),
        unit,
    )
    if (needed := 6 * caches * (len(pieces) + 1)) > MAX_INSTRUCTIONS:
        raise ProgramError(f"This takes about {needed:,} instructions, and the limit is {MAX_INSTRUCTIONS:,}.")
    for cluster, own in zip(chip.clusters, split(caches, len(chip.clusters)), strict=True):
        if own:
            work = [_TileWork(tile, group, size, len(pieces[0]), formats) for tile in cluster.tiles[: len(own)]]
            _on_cluster(cluster, work, own, pieces, out, queries, keys, values)


def _on_cluster(
    cluster: Cluster, work: Sequence[_TileWork], own: range, pieces: Sequence[range], *arrays: View
) -> None:
    chip, (out, queries, keys, values) = cluster.program, arrays
    (group, size), kv_heads, longest = work[0].queries.shape, keys.shape[0] // out.shape[0], len(pieces[0])
    key_ring = Ring(cluster, "staged keys", (len(work), longest, size), keys.format, 4)
    value_ring = Ring(cluster, "staged values", (len(work), size, longest), keys.format, 4)
    asked = cluster.alloc("staged queries", (len(work), group, size), queries.format)
    answered = cluster.alloc("staged results", (len(work), group, size), out.format)

    def heads_of(cache: int) -> tuple[int, range]:
        request, head = divmod(cache, kv_heads)
        return request, range(head * group * size, (head + 1) * group * size)

    for part in split(len(own), math.ceil(len(own) / len(work))):
        wave = own[part.start : part.stop]
        tiles = list(enumerate(work[: len(wave)]))
        for number, piece in enumerate(pieces):
            some_keys, some_values = (
                key_ring.next()[: len(wave), : len(piece)],
                value_ring.next()[: len(wave), :, : len(piece)],
            )
            cluster.copy(some_keys, keys[wave, piece], **handover(chip, some_keys, made(keys)))
            cluster.copy(some_values, values[wave, :, piece], **handover(chip, some_values, made(values)))
            # The cache goes first, since the queries may still be being made.
            for n, _ in tiles if number == 0 else ():
                cluster.copy(asked[n], queries[heads_of(wave[n])], **handover(chip, asked, made(queries)))
            for n, tile in tiles:
                if number == 0:
                    tile.tile.copy(tile.queries, asked[n], **handover(chip, tile.queries, asked))
                tile.step(some_keys[n], some_values[n], first=number == 0)
        for n, tile in tiles:
            tile.finish(answered[n])
        for n, _ in tiles:
            cluster.copy(out[heads_of(wave[n])], answered[n], **handover(chip, out, answered))


def attention(
    system: System | Name,
    requests: int,
    context: int,
    heads: int,
    kv_heads: int,
    size: int = 128,
    kv: str | Format = "bf16",
    *,
    placement: str | int = "local",
) -> Program:
    """A program with the inputs `queries`, `keys` and `values` and the output `out` of `attend`.

    `placement` is that of the cache.

    >>> run = attention("maia300", requests=4, context=256, heads=8, kv_heads=2).run()
    >>> run.bytes["hbm"] > 4 * 256 * 2 * 128 * 2 * 2  # at least the keys and the values
    True
    """
    chip = Program(system)
    counts = {"requests": requests, "context": context, "heads": heads, "kv_heads": kv_heads, "size": size}
    requests, context, heads, kv_heads, size = (as_whole(name, count, 1, 2**24) for name, count in counts.items())
    if heads % kv_heads:
        raise ProgramError(f"{heads} query heads do not divide among {kv_heads} KV heads.")
    keys = chip.input("keys", (requests * kv_heads, context, size), get_format(kv), placement)
    values = chip.input("values", (requests * kv_heads, size, context), get_format(kv), placement)
    queries, out = (
        chip.input("queries", (requests, heads * size), "bf16"),
        chip.output("out", (requests, heads * size), "bf16"),
    )
    attend(chip, out, queries, keys, values)
    return chip
