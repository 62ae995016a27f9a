"""Which instructions are sure to finish before which others start, whatever the timing.

Semaphores only count up, so the question has an exact answer: hold x back for ever, let all else run, and see
whether y can start. That takes a pass over the program for each x. Vector clocks answer it for all pairs in one
pass, provided that every wait is released by the same signals in any timing. That is checked as they are made, and
where it fails, the exact test is used.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from maialab._support.arrays import Array
from maialab.chip.errors import ProgramError
from maialab.chip.isa.instructions import Instruction, Queue
from maialab.chip.isa.semaphores import Semaphore

MAX_REPLAYED = 30_000_000


class _SignalHistory:
    """A semaphore's signals so far.

    Attributes:
        totals, seen: After each signal, the count, and what all the signals up to it have seen.
        cuts: If several queues signal it, the numbers of signals that somebody waits for.
        cut, witness: The latest of those that has been reached, and an instruction that has waited for it.
    """

    __slots__ = ("_since", "_within", "cut", "cuts", "seen", "totals", "witness")

    def __init__(self, totals: list[int], cuts: set[int] | None) -> None:
        self.totals = totals
        self.cuts = cuts
        self.cut = 0
        self.seen: list[Array] = []
        self.witness: tuple[int, int] | None = None
        self._since: dict[int, int] = {}
        self._within: dict[int, int] = {}

    def add(self, clock: Array, lane: int, position: int) -> bool:
        """Note a signal. It must come after all those within the last cut, or it could take the place of one."""
        witness = self.witness
        seen = self.seen
        follows = bool(witness and clock.item(witness[0]) > witness[1]) or all(
            clock.item(other) > last for other, last in self._within.items()
        )
        seen.append(np.maximum(seen[-1], clock) if seen else clock)
        self._since[lane] = position
        if self.cuts and len(seen) in self.cuts:
            self.cut = len(seen)
            self.witness = None
            self._within = self._since
            self._since = {}
        return follows


class HappensBefore:
    """The happens-before relation that a program's semaphores guarantee."""

    def __init__(self, queues: Sequence[Queue], semaphores: Sequence[Semaphore], order: Sequence[Instruction]) -> None:
        self.lane = {queue: lane for lane, queue in enumerate(queues)}
        self._queues = queues
        self._semaphores = semaphores
        self._order = order
        self._replays: dict[Instruction, list[int]] = {}
        self._totals: list[list[int]] = [[] for _ in semaphores]
        self._cuts: dict[Semaphore, set[int]] = {}
        counts = [semaphore.initial for semaphore in semaphores]
        senders = dict[Semaphore, Queue]()
        # Semaphores whose waits different signals could release. They order nothing in the clocks.
        self.ambiguous: set[Semaphore] = set()
        shared: set[Semaphore] = set()
        waited: dict[Semaphore, set[int]] = defaultdict(set)
        for instruction in order:
            for semaphore, step in instruction.signals:
                counts[semaphore.number] = count = counts[semaphore.number] + step
                self._totals[semaphore.number].append(count)
                if senders.setdefault(semaphore, instruction.queue) is not instruction.queue:
                    shared.add(semaphore)
            for semaphore, total in instruction.waits:
                waited[semaphore].add(total)
        for semaphore in shared:
            totals = self._totals[semaphore.number]
            wanted = {t for t in waited[semaphore] if t > semaphore.initial}
            self._cuts[semaphore] = {bisect_left(totals, total) + 1 for total in wanted}
            # If a large step overshoots a total, some of the signals before it were not needed.
            if not wanted <= set(totals):
                self.ambiguous.add(semaphore)

    def clocks(self) -> Iterator[tuple[Instruction, Array]]:
        """Each instruction, with how many of every other queue's are sure to have finished before it.

        If `ambiguous` has grown by the end, the clocks promised too much, and must be made again.
        """
        lanes = self.lane
        ignored = frozenset(self.ambiguous)
        maximum = np.maximum
        current = [np.zeros(len(lanes), np.int32)] * len(lanes)
        histories = [_SignalHistory(self._totals[s.number], self._cuts.get(s)) for s in self._semaphores]
        for instruction in self._order:
            lane = lanes[instruction.queue]
            clock = current[lane]
            for semaphore, total in instruction.waits:
                if total > semaphore.initial and semaphore not in ignored:
                    history = histories[semaphore.number]
                    count = bisect_left(history.totals, total) + 1
                    clock = maximum(clock, history.seen[count - 1])
                    if count == history.cut:
                        history.witness = history.witness or (lane, instruction.position)
            # The queue's own entry matters only to others. A clock that a wait has just made is not shared yet.
            if instruction.signals:
                clock = clock.copy() if clock is current[lane] else clock
                clock[lane] = instruction.position + 1
            current[lane] = clock
            yield instruction, clock
            for semaphore, _ in instruction.signals:
                history = histories[semaphore.number]
                if history.cuts is None:
                    history.seen.append(clock)
                elif not history.add(clock, lane, instruction.position):
                    self.ambiguous.add(semaphore)

    def is_before(self, first: Instruction, second: Instruction) -> bool:
        """The exact test."""
        if first not in self._replays:
            if (len(self._replays) + 1) * len(self._order) > MAX_REPLAYED:
                names = ", ".join(sorted({semaphore.name for semaphore in self.ambiguous})[:3])
                raise ProgramError(
                    f"The program is too tangled to be checked for races: the signals of {names} come from several "
                    "queues, which can overtake one another. Give each queue or each buffer its own semaphore."
                )
            self._replays[first] = self._reached_without(first)
        return self._replays[first][self.lane[second.queue]] <= second.position

    def _reached_without(self, held: Instruction) -> list[int]:
        """How many instructions of each queue can start if one never finishes."""
        counts = [semaphore.initial for semaphore in self._semaphores]
        started = [0] * len(self._queues)
        waiters = defaultdict[int, list[Queue]](list)
        ready = list(self._queues)
        while ready:
            lane = self.lane[queue := ready.pop()]
            while started[lane] < len(queue.instructions):
                instruction = queue.instructions[started[lane]]
                if short := [s.number for s, total in instruction.waits if counts[s.number] < total]:
                    waiters[short[0]].append(queue)
                    break
                started[lane] += 1
                if instruction is held:
                    break
                for semaphore, step in instruction.signals:
                    counts[semaphore.number] += step
                    ready += waiters.pop(semaphore.number, [])
        return started
