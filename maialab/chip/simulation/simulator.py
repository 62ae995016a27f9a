"""Playing a program's queues on SimPy.

Each queue is a process. It waits for its control processor and its semaphores, keeps its engine busy, and signals.
A DMA is free for its next copy once the last byte has left, so that the latencies of successive copies overlap.
"""

from bisect import insort
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import simpy

from maialab.chip.architecture.machine import Place
from maialab.chip.architecture.noc import Noc, Route
from maialab.chip.errors import DeadlockError
from maialab.chip.isa.buffers import Buffer
from maialab.chip.isa.instructions import Instruction, Queue
from maialab.chip.isa.semaphores import Semaphore
from maialab.chip.simulation.contention import ReservationTable
from maialab.chip.simulation.deadlocks import explain

SIGNAL_BYTES = 32

_Process = Generator[simpy.Event, Any, None]


@dataclass(frozen=True)
class ExecutionRecord:
    """What happened to each instruction, by its number.

    Attributes:
        start, end: When its engine took it up, and was free again.
        done: When its data had arrived, and its signals left.
        held_by: The instruction whose signal it last waited for, if one kept it from starting.
        order: The instructions as they ended.
    """

    start: list[float]
    end: list[float]
    done: list[float]
    held_by: list[Instruction | None]
    order: list[Instruction]


# The count that it makes, when it leaves, who sends it, and how long it queues on its way to each listener.
_Signal = tuple[int, float, Instruction, dict[Place, float] | None]


class _SemaphoreState:
    """A semaphore during a run."""

    __slots__ = ("count", "listeners", "signals", "waiters")

    def __init__(self, semaphore: Semaphore) -> None:
        self.count = semaphore.initial
        self.signals: list[_Signal] = []
        self.waiters: list[tuple[int, simpy.Event]] = []
        self.listeners: list[Place] = []

    def wait_for(self, total: int, wake: simpy.Event) -> simpy.Event:
        """Have an event fire when the count reaches a total."""
        insort(self.waiters, (total, wake), key=itemgetter(0))
        return wake

    def wake(self) -> None:
        """Fire the events whose totals have been reached."""
        while self.waiters and self.waiters[0][0] <= self.count:
            self.waiters.pop(0)[1].succeed()


class _ChipSimulation:
    def __init__(self, noc: Noc, queues: Sequence[Queue], semaphores: Sequence[Semaphore], count: int) -> None:
        machine = noc.machine
        self.noc = noc
        self.clock = simpy.Environment()
        self.record = ExecutionRecord([0.0] * count, [0.0] * count, [0.0] * count, [None] * count, [])
        self.counters = [_SemaphoreState(semaphore) for semaphore in semaphores]
        self.signal_seconds = machine.figure("control.signal_cycles") * machine.cycle
        self._delays: dict[Place, dict[Place, float]] = {}
        self._wires: dict[tuple[Place, Place], Route] = {}
        self.shared_plane = not machine.values.get("noc.control_plane", True)
        if self.shared_plane:
            self._route_signals(queues)
        self.links = ReservationTable(len(noc.links))

    def _route_signals(self, queues: Sequence[Queue]) -> None:
        for queue in queues:
            for semaphore in queue.tallies:
                if queue.place not in (listeners := self.counters[semaphore.number].listeners):
                    listeners.append(queue.place)
        for queue in queues:
            for semaphore in dict.fromkeys(s for instruction in queue.instructions for s, _ in instruction.signals):
                for place in self.counters[semaphore.number].listeners:
                    if wires := self.noc.between(queue.place, place):
                        costs = tuple((link.number, 1 / link.rate) for link in wires)
                        self._wires[queue.place, place] = Route({}, costs, 0.0, 0.0)

    def _signal_queueing(self, sender: Instruction, counter: _SemaphoreState, now: float) -> dict[Place, float]:
        """How long a signal waits behind data on its way to each place."""
        routes = {place: self._wires.get((sender.queue.place, place)) for place in counter.listeners}
        reserve = self.links.reserve_urgent if sender.urgent else self.links.reserve
        return {
            place: max(reserve(route, SIGNAL_BYTES, now)) - now if route else 0.0 for place, route in routes.items()
        }

    def run_queue(self, queue: Queue) -> _Process:
        """One engine's process. This loop is where a simulation's time goes, so it keeps what it needs in locals."""
        clock = self.clock
        links = self.links
        counters = self.counters
        place = queue.place
        record = self.record
        timeout = clock.timeout
        delays = self._delays.setdefault(place, {})
        consumed: dict[Semaphore, int] = {}
        now = done = 0.0
        arrivals: dict[Buffer, float] = {}
        for instruction in queue.instructions:
            ready = instruction.issued
            blocker = None
            # A copy cannot read what an earlier one on this queue is still filling, but a scatter need not wait.
            for view in instruction.reads if arrivals else ():
                if view.buffer in arrivals and view not in instruction.writes:
                    ready = max(ready, arrivals[view.buffer])
            if ready < now:
                ready = now
            for semaphore, total in instruction.waits:
                counter = counters[semaphore.number]
                if counter.count < total:
                    yield counter.wait_for(total, clock.event())
                signals = counter.signals
                position = consumed.get(semaphore, 0)
                count = signals[position - 1][0] if position else semaphore.initial
                while count < total:
                    count, time, sender, queued = signals[position]
                    if (origin := sender.queue.place) not in delays:
                        delays[origin] = self.signal_seconds + self.noc.delay(self.noc.between(origin, place))
                    time += delays[origin] + queued[place] if queued else delays[origin]
                    if time > ready:
                        ready = time
                        blocker = sender
                    position += 1
                consumed[semaphore] = position
            start = now = ready if ready > (present := clock.now) else present
            # A copy reserves its links when it starts. Other work needs no event until its end.
            for route, nbytes in instruction.legs:
                if now > present:
                    yield timeout(now - present)
                ends = (links.reserve_urgent if instruction.urgent else links.reserve)(route, nbytes, now)
                known = links.urgent_count
                end = max(ends)
                while end > now:
                    yield timeout(end - now)
                    now = end
                    if links.urgent_count > known and not instruction.urgent:
                        known = links.delay_for_urgent(route, ends, known)
                        end = max(ends)
                present = now
            if (end := start + instruction.seconds) > present + 1e-15:
                yield timeout(end - present)
                now = end

            number = instruction.number
            if now + instruction.latency > done:
                done = now + instruction.latency
            for view in instruction.writes if instruction.legs else ():
                arrivals[view.buffer] = done
            record.start[number] = start
            record.end[number] = now
            record.done[number] = done
            record.held_by[number] = blocker
            record.order.append(instruction)
            for semaphore, step in instruction.signals:
                counter = counters[semaphore.number]
                counter.count = count = counter.count + step
                queued = self._signal_queueing(instruction, counter, now) if self.shared_plane else None
                counter.signals.append((count, done, instruction, queued))
                if counter.waiters and counter.waiters[0][0] <= count:
                    counter.wake()


def simulate(noc: Noc, queues: Sequence[Queue], semaphores: Sequence[Semaphore], count: int) -> ExecutionRecord:
    """Play the `count` instructions of some queues. Every instruction runs once at most, so it always ends."""
    simulation = _ChipSimulation(noc, queues, semaphores, count)
    for queue in queues:
        simulation.clock.process(simulation.run_queue(queue))
    simulation.clock.run()
    if len(simulation.record.order) < count:
        counts = {semaphore: simulation.counters[semaphore.number].count for semaphore in semaphores}
        raise DeadlockError(explain(queues, set(simulation.record.order), counts))
    return simulation.record
