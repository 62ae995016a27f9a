"""A sum over several chips' arrays, which are buffered in CSRAM and accumulated in TSRAM."""

import math

from maialab._support.files import NameOrPath
from maialab.chip.isa.numa import split
from maialab.chip.programs.program import Program
from maialab.chip.programs.ring_buffers import Ring, handover
from maialab.hardware import System
from maialab.units import as_whole

_MAX_PIECE_VALUES = 2**15


def reduction(system: System | NameOrPath, peers: int, length: int) -> Program:
    """`total = own + theirs.sum(axis=0)`, in BF16 with FP32 sums.

    `own`, of [length], starts in HBM. `theirs`, of [peers, length], arrives from the network and never touches HBM.

    >>> import numpy as np
    >>> reduction("maia300", 3, 64).run(own=np.ones(64), theirs=np.ones((3, 64)))["total"][:2].tolist()
    [4.0, 4.0]
    """
    chip = Program(system)
    peers = as_whole("peers", peers, 1, 2**16)
    length = as_whole("length", length, 1, 2**31 - 1)
    own = chip.input("own", length, "bf16")
    total = chip.output("total", length, "bf16")
    theirs = chip.remote("theirs", (peers, length), "bf16", incoming=True)
    values = chip.machine.values
    tiles = len(chip.clusters[0].tiles)
    piece = int(min(_MAX_PIECE_VALUES, values["tile.sram"] // 10, values["cluster.sram"] // (10 * tiles)))
    rounds = math.ceil(length / (piece * len(chip.tiles)))
    inboxes = [Ring(cluster, "inbox", piece * tiles, "bf16", 4) for cluster in chip.clusters]
    outboxes = [cluster.alloc("outbox", piece * tiles, "bf16") for cluster in chip.clusters]
    buffers = {
        t: (Ring(t, "term", piece, "bf16"), t.alloc("sums", piece), t.alloc("result", piece, "bf16"))
        for t in chip.tiles
    }

    for number, share in enumerate(filter(None, split(length, rounds * len(chip.clusters)))):
        turn = number % len(chip.clusters)
        cluster = chip.clusters[turn]
        inbox = inboxes[turn]
        outbox = outboxes[turn]
        parts = [(tile, part) for tile, part in zip(cluster.tiles, split(len(share), tiles), strict=True) if part]
        for peer in range(-1, peers):
            arrived = inbox.next()[: len(share)]
            mover, source = (cluster, own[share]) if peer < 0 else (chip, theirs[peer, share])
            mover.copy(arrived, source, **handover(chip, arrived))
            for tile, part in parts:
                terms, sums, _ = buffers[tile]
                term = terms.next()[: len(part)]
                so_far = sums[: len(part)]
                tile.copy(term, arrived[part], **handover(chip, term, arrived))
                tile.vector("add", so_far, 0.0 if peer < 0 else so_far, term, **handover(chip, uses=term))
        for tile, part in parts:
            so_far, result = (buffer[: len(part)] for buffer in buffers[tile][1:])
            tile.vector("cast", result, so_far, **handover(chip, result))
            tile.copy(outbox[part], result, **handover(chip, outbox, result))
        cluster.copy(total[share], outbox[: len(share)], **handover(chip, uses=outbox))
    return chip
