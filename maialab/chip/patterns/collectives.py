"""A collective's schedule as programs for several chips: messages land in CSRAM, and are summed in TSRAM."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maialab._support.files import NameOrPath
from maialab.chip.errors import ProgramError
from maialab.chip.isa.buffers import View
from maialab.chip.isa.numa import split
from maialab.chip.isa.semaphores import Semaphore, SignalCount
from maialab.chip.programs.pod import Pod, PodChip
from maialab.chip.programs.ring_buffers import Ring, handover
from maialab.fabric import Schedule, schedule
from maialab.hardware import System
from maialab.units import as_whole

_MAX_PIECE_VALUES = 2**15


class _PieceValue(NamedTuple):
    """A block's present value, and what to wait for before reading it."""

    view: View
    ready: list[SignalCount]


def collective(
    system: System | NameOrPath,
    op: str,
    chips: int | Sequence[int],
    length: int,
    algorithm: str = "direct",
    chunks: int = 1,
) -> Pod:
    """A collective on buffers of `length` BF16 values, from `x` to `y`, both in the first cluster's CSRAM.

    As in `Schedule.run`, the `x` of an all-gather and the `y` of a reduce-scatter are one rank's part. Every message
    gets a new buffer, so none needs a credit, and a large collective overflows the CSRAM.

    >>> pod = collective("maia200", "all-reduce", chips=4, length=1024)
    >>> len(pod.chips)
    4
    """
    pod = Pod(system, chips)
    plan = schedule(op, algorithm, pod.topology, pod.places).pipelined(chunks)
    length = as_whole("length", length, 1, 2**31 - 1)
    pieces = plan.blocks * plan.chunks
    if length % pieces:
        raise ProgramError(f"This schedule cuts a buffer into {pieces:,} pieces, which do not divide {length:,}.")
    ranks = [_Rank(chip, plan, length) for chip in pod.chips]
    last = np.full((plan.ranks, plan.blocks), -1)
    for number, stage in enumerate(plan.stages):
        last[stage.target, stage.slot] = number
    for turn, active in enumerate(plan.rounds()):
        for number in active:
            stage = plan.stages[number]
            chunk = turn - number
            arrivals: dict[tuple[int, int, bool], list[_PieceValue]] = defaultdict(list)
            places = (stage.block * plan.chunks + chunk, stage.slot * plan.chunks + chunk)
            columns = (stage.source, stage.target, *places, last[stage.target, stage.slot] == number)
            for source, target, piece, slot, final in zip(*(part.ravel().tolist() for part in columns), strict=True):
                inbox = ranks[target].new(f"piece {slot} from {source}", slot, final=final and not stage.adds)
                arrivals[target, slot, final].append(ranks[source].send(piece, *inbox))
            for (target, slot, final), terms in arrivals.items():
                rank = ranks[target]
                rank.held[slot] = rank.add(slot, terms, final=final) if stage.adds else terms[0]
    for rank in ranks:
        rank.finish()
    return pod


class _Rank:
    """One chip's part of a collective. `held` has the pieces of the buffer that it has a value for."""

    def __init__(self, chip: PodChip, plan: Schedule, length: int) -> None:
        self.chip = chip
        self.cluster = chip.clusters[0]
        pieces = plan.blocks * plan.chunks
        self.size = length // pieces
        own = range(chip.rank * pieces // plan.ranks, (chip.rank + 1) * pieces // plan.ranks)
        given, wanted = (own if plan.op == op else range(pieces) for op in ("all-gather", "reduce-scatter"))
        x = self.cluster.input("x", len(given) * self.size, "bf16")
        y = self.cluster.output("y", len(wanted) * self.size, "bf16")
        self._result = dict(zip(wanted, self._pieces(y), strict=True))
        self.held = {piece: _PieceValue(view, []) for piece, view in zip(given, self._pieces(x), strict=True)}
        self._piece = int(min(_MAX_PIECE_VALUES, chip.machine.values["tile.sram"] // 12))
        self._buffers = {
            t: (Ring(t, "term", self._piece, "bf16"), t.alloc("sums", self._piece), t.alloc("sum", self._piece, "bf16"))
            for t in self.cluster.tiles
        }

    def _pieces(self, view: View) -> Iterator[View]:
        return (view[start : start + self.size] for start in range(0, view.size, self.size))

    def new(self, name: str, piece: int, *, final: bool) -> tuple[View, Semaphore]:
        """Room for a piece's next value, and a semaphore to say that it has come. Its last goes into the result."""
        room = (
            self._result.pop(piece) if final and piece in self._result else self.cluster.alloc(name, self.size, "bf16")
        )
        return room, self.chip.semaphore(name)

    def send(self, piece: int, inbox: View, arrived: Semaphore) -> _PieceValue:
        """Write a piece into another chip, and raise a semaphore there."""
        self.chip.copy(inbox, self.held[piece].view, wait=self.held[piece].ready, signal=arrived)
        return _PieceValue(inbox, [arrived.so_far()])

    def add(self, piece: int, arrived: Sequence[_PieceValue], *, final: bool) -> _PieceValue:
        """Add some arrivals to a piece in FP32, each tile taking a part."""
        chip = self.chip
        tiles = self.cluster.tiles
        terms = [self.held[piece], *arrived]
        total, summed = self.new(f"sum {piece}", piece, final=final)
        parts = split(self.size, len(tiles) * -(-self.size // (len(tiles) * self._piece)), 64)
        for number, part in enumerate(filter(None, parts)):
            tile = tiles[number % len(tiles)]
            ring, sums, result = self._buffers[tile]
            so_far = sums[: len(part)]
            rounded = result[: len(part)]
            for held in terms:
                term = ring.next()[: len(part)]
                sync = handover(chip, term)
                tile.copy(term, held.view[part], wait=[*chip.steps(sync["wait"]), *held.ready], signal=sync["signal"])
                tile.vector("add", so_far, 0.0 if held is terms[0] else so_far, term, **handover(chip, uses=term))
            tile.vector("cast", rounded, so_far, **handover(chip, rounded))
            sync = handover(chip, uses=rounded)
            tile.copy(total[part], rounded, wait=sync["wait"], signal=[*chip.steps(sync["signal"]), summed])
        return _PieceValue(total, [summed.so_far()])

    def finish(self) -> None:
        """Copy to the result the pieces that no message has touched."""
        for piece, view in self._result.items():
            self.cluster.copy(view, self.held[piece].view)
