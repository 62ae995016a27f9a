"""Finding races and reads of unwritten data, from what the semaphores guarantee and not from one run's timing.

A buffer is cut into cells along the edges of all its accesses. Each cell remembers its last writer, and its readers
since then.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import product

from maialab.chip.errors import ProgramError, RaceError, UnwrittenError
from maialab.chip.isa.buffers import Box, Buffer, View
from maialab.chip.isa.instructions import Instruction, Queue
from maialab.chip.isa.semaphores import Semaphore
from maialab.chip.simulation.happens_before import HappensBefore

MAX_CELL_VISITS = 20_000_000


class _ShadowCell:
    __slots__ = ("readers", "writer")

    def __init__(self) -> None:
        self.writer: Instruction | None = None
        self.readers: dict[Queue, Instruction] = {}


def _assign_cells(boxes: dict[Box, list[_ShadowCell]], budget: list[int]) -> None:
    """Give each of a buffer's boxes its cells."""
    if len(boxes) == 1:
        next(iter(boxes.values())).append(_ShadowCell())
        return
    spans = []
    for along in zip(*boxes, strict=True):
        distinct = set(along)
        _charge_visits(budget, sum(len(taken) for taken in distinct if taken.step > 1))
        edges = {edge for taken in distinct for piece in _runs(taken) for edge in (piece.start, piece.stop)}
        rank = {edge: position for position, edge in enumerate(sorted(edges))}
        spans.append(
            {r: [i for piece in _runs(r) for i in range(rank[piece.start], rank[piece.stop])] for r in distinct}
        )
    cells: dict[tuple[int, ...], _ShadowCell] = defaultdict(_ShadowCell)
    for box, own in boxes.items():
        sides = [span[taken] for span, taken in zip(spans, box, strict=True)]
        _charge_visits(budget, math.prod(map(len, sides)) - 1)
        own += map(cells.__getitem__, product(*sides))


def _runs(taken: range) -> Iterable[range]:
    return [range(taken.start, taken[-1] + 1)] if taken.step == 1 else (range(i, i + 1) for i in taken)


def _charge_visits(budget: list[int], visits: int) -> None:
    budget[0] -= visits
    if budget[0] < 0:
        raise ProgramError(
            f"Its accesses overlap in over {MAX_CELL_VISITS:,} pieces, which is the limit for finding races. "
            "run(check=False) skips that check."
        )


class _RaceDetector:
    """One pass over a program, in an order that it could run in."""

    def __init__(self, happens_before: HappensBefore, order: Sequence[Instruction], written: Set[Buffer]) -> None:
        self._happens_before = happens_before
        self._lane = happens_before.lane
        boxes: dict[Buffer, dict[Box, list[_ShadowCell]]] = defaultdict(lambda: defaultdict(list))
        # The cells of every access in turn. An input that nothing writes needs none.
        self._accesses = [
            boxes[view.buffer][view.ranges] if not view.buffer.is_input or view.buffer in written else ()
            for instruction in order
            for view in instruction.reads + instruction.writes
        ]
        self._cells = boxes
        budget = [MAX_CELL_VISITS]
        for own in boxes.values():
            _assign_cells(own, budget)
        _charge_visits([MAX_CELL_VISITS], sum(map(len, self._accesses)) - len(self._accesses))
        # The last access from each queue to each buffer whose bytes another has taken over.
        self._last: dict[Buffer, dict[Queue, Instruction]] = {old: {} for new in boxes for old in new.heir_to}
        for instruction in order if self._last else ():
            for view in instruction.reads + instruction.writes:
                if view.buffer in self._last:
                    self._last[view.buffer][instruction.queue] = instruction
        self._order = order

    def run(self) -> None:
        accesses = iter(self._accesses)
        lane = self._lane
        for instruction, clock in self._happens_before.clocks():
            queue = instruction.queue
            seen = clock.item
            for view in instruction.reads:
                for cell in next(accesses):
                    if (writer := cell.writer) is None:
                        if not view.buffer.is_input:
                            raise self._unwritten(instruction, view, cell)
                    elif writer.queue is not queue and seen(lane[writer.queue]) <= writer.position:
                        self._confirm(writer, "writes", instruction, "reads", view.buffer)
                    cell.readers[queue] = instruction
            for view in instruction.writes:
                for cell in next(accesses):
                    # The readers all follow the last writer, so it matters only if there are none.
                    for other in cell.readers.values() or self._previous_users(cell, view.buffer):
                        if other.queue is not queue and seen(lane[other.queue]) <= other.position:
                            did = "reads" if cell.readers else "writes" if cell.writer else "uses a freed buffer under"
                            self._confirm(other, did, instruction, "writes", view.buffer)
                    cell.writer = instruction
                    cell.readers.clear()

    def _previous_users(self, cell: _ShadowCell, buffer: Buffer) -> Iterable[Instruction]:
        return (cell.writer,) if cell.writer else [i for old in buffer.heir_to for i in self._last[old].values()]

    def _confirm(self, first: Instruction, did: str, second: Instruction, does: str, buffer: Buffer) -> None:
        if not self._happens_before.is_before(first, second):
            raise _race(first, did, second, does, buffer)

    def _unwritten(self, reader: Instruction, view: View, cell: _ShadowCell) -> ProgramError:
        # It may have overtaken its writer, and then the fault is the missing semaphore.
        own = self._cells[view.buffer]
        for writer in self._order[self._order.index(reader) + 1 :]:
            if any(part.buffer is view.buffer and cell in own[part.ranges] for part in writer.writes):
                if not self._happens_before.is_before(reader, writer):
                    return _race(writer, "writes", reader, "reads", view.buffer)
                break
        return UnwrittenError(f"{reader} reads {view.buffer.described}, where nothing has been written yet.")


def _race(first: Instruction, did: str, second: Instruction, does: str, buffer: Buffer) -> RaceError:
    return RaceError(
        f"Race on {buffer.described}: {first} {did} it, and {second} {does} it. No semaphore makes one wait for "
        "the other, so the result depends on the timing."
    )


def check(
    queues: Sequence[Queue], semaphores: Sequence[Semaphore], order: Sequence[Instruction], written: Set[Buffer]
) -> None:
    """Raise unless the program gives one result under every timing, and reads only what has been written."""
    happens_before = HappensBefore(queues, semaphores, order)
    while True:
        doubted = len(happens_before.ambiguous)
        _RaceDetector(happens_before, order, written).run()
        if len(happens_before.ambiguous) == doubted:
            return
