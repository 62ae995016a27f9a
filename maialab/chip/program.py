"""Writing a program for the chip, its clusters and their tiles.

Python's loops stand for the control processors' own: they unroll into instructions, and nothing runs until `run`.
Instructions on one engine run in the order written. All else is ordered by semaphores alone.

>>> import numpy as np
>>> chip = Program("maia300")
>>> x, y = chip.input("x", (4, 64), "bf16"), chip.output("y", (4, 64), "bf16")
>>> cluster = chip.clusters[0]
>>> stage, loaded = cluster.alloc("stage", (4, 64), "bf16"), chip.semaphore("loaded")
>>> _ = cluster.copy(stage, x, signal=loaded)
>>> _ = cluster.copy(y, stage, wait=loaded)
>>> float(chip.run(x=np.ones((4, 64)))["y"].sum())
256.0
"""

import gc
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import TypedDict, Unpack

import numpy.typing as npt

from maialab import names, units
from maialab.chip import dma, engines, placement, races, simulator, values
from maialab.chip.buffers import PLACEMENTS, Buffer, Memory, View
from maialab.chip.faults import ProgramError
from maialab.chip.instructions import ENGINES, Instruction, Queue, Semaphore, Step, Steps
from maialab.chip.machine import Machine, Place
from maialab.chip.noc import Noc
from maialab.chip.profile import Run
from maialab.errors import quoted
from maialab.formats import Format, get_format
from maialab.hardware import System

MAX_INSTRUCTIONS = 1_000_000

Shape = Sequence[int] | int


class Order(TypedDict, total=False):
    """What an instruction waits for before it starts, and signals when it is done."""

    wait: Steps
    signal: Steps


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the cycle collector, which would walk the whole program again and again and find nothing to free."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Unit:
    """A place as a program sees it: a memory, and a control processor that fills its engines' queues."""

    def __init__(self, program: "Program", place: Place, memory: Memory) -> None:
        self.program, self.place, self.memory = program, place, memory
        self.queues = {engine: Queue(place, engine) for engine in ENGINES[place.level]}
        self._issued = 0

    def copy(
        self,
        target: View | Sequence[View],
        source: View,
        *,
        rows: View | Sequence[int] | None = None,
        transpose: bool = False,
        urgent: bool = False,
        **order: Unpack[Order],
    ) -> Instruction:
        """Copy with this place's DMA. A tile's reshaper converts between formats on the way.

        Args:
            target: A view of the source's shape, or a flat one of its size. Several make a multicast.
            rows: Gather these rows of the source: a list, or a buffer that holds their numbers when the copy starts.
            urgent: Go ahead of other traffic on every link.
        """
        targets = list(target) if isinstance(target, list | tuple) else [target]
        self._check([*targets, source] if targets else [None])
        if isinstance(rows, View):
            self._check([rows], own=True)
        engine = dma.engine_for(self.place, targets, source)  # type: ignore[arg-type]
        copy = dma.transfer(self.program.noc, self.place, targets, source, rows, transpose=transpose, urgent=urgent)  # type: ignore[arg-type]
        return self._issue(engine, copy, **order)

    def sync(self, engine: str, **order: Unpack[Order]) -> Instruction:
        """An instruction that only waits and signals."""
        return self._issue(names.choose("engine", engine, self.queues), Instruction("sync"), **order)

    def _check(self, views: Iterable[object], *, own: bool = False) -> None:
        for view in views:
            if not isinstance(view, View):
                raise ProgramError(f"Expected a buffer or a part of one, not {quoted(view)}.")
            buffer = view.buffer
            if not buffer.live or buffer.memory not in self.program.memories:
                raise ProgramError(f"{buffer.described} has been freed, or belongs to another program.")
            if own and buffer.memory is not self.memory:
                raise ProgramError(f"{self.place.name} works on {self.memory.name}. Copy {buffer.described} there.")

    def _issue(self, engine: str, instruction: Instruction, wait: Steps = None, signal: Steps = None) -> Instruction:
        program, queue = self.program, self.queues[engine]
        waits = [s for s in program.steps(wait) if not s.absolute or s.amount > queue.tallies.get(s.semaphore, 0)]
        signals = program.steps(signal)
        # What one instruction has no room for goes into extra ones on either side of it.
        room = program.most_semaphores
        while len(waits) > room:
            self._issue(engine, Instruction("sync"), waits[:room])
            waits = waits[room:]
        if len(program.instructions) >= MAX_INSTRUCTIONS:
            raise ProgramError(f"The program has reached the limit of {MAX_INSTRUCTIONS:,} instructions.")
        if any(step.absolute for step in signals):
            raise ProgramError("so_far() is for waiting. A signal is a semaphore, or a multiple of one.")
        totals = []
        for semaphore, amount, absolute in waits:
            tally = queue.tallies.get(semaphore, 0)
            queue.tallies[semaphore] = total = max(amount, tally) if absolute else tally + amount
            totals.append((semaphore, total))
        for semaphore, amount, _ in signals[:room]:
            semaphore.planned += amount
        self._issued += 1
        instruction.waits, instruction.signals = totals, [step[:2] for step in signals[:room]]
        instruction.queue, instruction.issued = queue, self._issued * program.issue_seconds
        instruction.number, instruction.position = len(program.instructions), len(queue.instructions)
        queue.instructions.append(instruction)
        program.instructions.append(instruction)
        for view in instruction.writes:
            program.written.add(view.buffer)
        for start in range(room, len(signals), room):
            self._issue(engine, Instruction("sync"), None, signals[start : start + room])
        return instruction


class WithSram(Unit):
    """A cluster or a tile."""

    def alloc(self, name: str, shape: Shape, format: str | Format = "fp32") -> Buffer:
        """A new buffer in this place's SRAM. It holds nothing until an instruction writes it."""
        return self.memory.allocate(Buffer(name, self.memory, shape, get_format(format)))

    def input(self, name: str, shape: Shape, format: str | Format = "fp32") -> Buffer:
        """A buffer that holds data at the start, as if an earlier kernel had left it here."""
        buffer = self.output(name, shape, format)
        buffer.is_input = True
        return buffer

    def output(self, name: str, shape: Shape, format: str | Format = "fp32") -> Buffer:
        """A buffer that a run's result has under its name."""
        self.program.named[str(name)] = buffer = self.memory.allocate(
            self.program.new(name, self.memory, shape, format)
        )
        return buffer

    def free(self, *buffers: Buffer) -> None:
        """Let later buffers have these ones' bytes. Semaphores must still keep the old users and the new apart."""
        for buffer in buffers:
            self._check([buffer], own=True)
            self.memory.release(buffer.buffer, written=buffer.buffer in self.program.written or buffer.buffer.is_input)


class Tile(WithSram):
    """A tensor unit, a vector processor and a DMA around a TSRAM."""

    def matmul(self, out: View, a: View, b: View, *, accumulate: bool = False, **order: Unpack[Order]) -> Instruction:
        """`out = a @ b.T` on the tensor unit, or with `accumulate`, `out += a @ b.T`. Formats may be mixed."""
        self._check((out, a, b), own=True)
        return self._issue("tensor", self.program.tensor_unit.product(out, a, b, bool(accumulate)), **order)

    def vector(self, op: str, out: View, *operands: View | float, **order: Unpack[Order]) -> Instruction:
        """One of `VECTOR_OPS` on the vector processor, in FP32, rounded to the format of `out`."""
        self._check((out, *(operand for operand in operands if isinstance(operand, View))), own=True)
        return self._issue("vector", engines.vector(self.program.machine, op, out, operands), **order)

    def softmax(
        self,
        shares: View,
        scores: View,
        state: View,
        *,
        scale: float = 1.0,
        first: bool = False,
        **order: Unpack[Order],
    ) -> Instruction:
        """One piece of a softmax along rows: `shares = exp(scale × scores − the largest so far)`.

        The three columns of `state` hold that largest value, the sum of all shares so far, and the factor by
        which this piece has shrunk the earlier ones. The `first` piece starts it afresh.
        """
        self._check((shares, scores, state), own=True)
        return self._issue(
            "vector", engines.softmax(self.program.machine, shares, scores, state, scale, first), **order
        )


class Cluster(WithSram):
    """A CSRAM and its DMA, with some `tiles`."""

    def __init__(self, program: "Program", place: Place) -> None:
        system = program.machine.system
        super().__init__(program, place, Memory(f"the CSRAM of {place.name}", "csram", system["cluster.sram"], place))
        self.region = program.machine.region_of(place.cluster)
        self.tiles = [
            Tile(program, tile, Memory(f"the TSRAM of {tile.name}", "tsram", system["tile.sram"], tile))
            for tile in program.machine.tiles[place.cluster]
        ]


class Program(Unit):
    """A program for one chip, which has HBM, `clusters`, and the network DMA as its own `copy`.

    Args:
        broken: Tiles that do not work, as (cluster, slot).
    """

    def __init__(self, system: System | str | os.PathLike[str], broken: Iterable[tuple[int, int]] = ()) -> None:
        self.machine = machine = Machine(system, broken)
        self.noc, self.tensor_unit = Noc(machine), engines.TensorUnit(machine)
        self.issue_seconds = machine.figure("control.issue_cycles") * machine.cycle
        self.most_semaphores = int(machine.values.get("control.semaphores", MAX_INSTRUCTIONS))
        self.instructions: list[Instruction] = []
        self.semaphores: list[Semaphore] = []
        self.named: dict[str, Buffer] = {}
        self.written: set[Buffer] = set()
        super().__init__(self, machine.chip, Memory("HBM", "hbm", machine.values["hbm.capacity"]))
        self.clusters = [Cluster(self, place) for place in machine.clusters]
        self.tiles = [tile for cluster in self.clusters for tile in cluster.tiles]
        self._network = Memory("the network", "network", math.inf)
        self.memories = {self._network, *(unit.memory for unit in self.units)}
        self.region_bytes = [0.0] * machine.regions

    @property
    def units(self) -> list[Unit]:
        """The chip, its clusters and their tiles, in the order of their places' numbers."""
        return [self, *self.clusters, *self.tiles]

    def input(self, name: str, shape: Shape, format: str | Format, placement: str | int = "interleaved") -> Buffer:
        """A buffer in HBM that holds data at the start. `placement` is a key of `PLACEMENTS`, or a region."""
        buffer = self.output(name, shape, format, placement)
        buffer.is_input = True
        return buffer

    def output(self, name: str, shape: Shape, format: str | Format, placement: str | int = "interleaved") -> Buffer:
        """A buffer in HBM that starts empty. A run's result has it under its name."""
        buffer = self.new(name, self.memory, shape, format)
        placement = int(placement) if isinstance(placement, str) and placement.isdecimal() else placement
        if not isinstance(placement, Integral):
            buffer.placement = names.choose("placement", placement, PLACEMENTS, "Or give a region's number.")
        elif 0 <= int(placement) < self.machine.regions:
            buffer.placement = int(placement)
        else:
            raise ProgramError(f"{self.machine.system.title} has regions 0 to {self.machine.regions - 1}.")
        return self._in_hbm(buffer)

    def _in_hbm(self, buffer: Buffer) -> Buffer:
        buffer.address, room = self.memory.peak, self.memory.capacity / self.machine.regions
        taken = [
            used + more for used, more in zip(self.region_bytes, placement.footprint(self.machine, buffer), strict=True)
        ]
        if max(taken) > room:
            fullest = taken.index(max(taken))
            where = f"HBM region {fullest}" if self.machine.regions > 1 else ""
            raise self.memory.overflow(buffer, room - self.region_bytes[fullest], where)
        self.region_bytes, self.named[buffer.name] = taken, buffer
        self.memory.buffers.append(buffer)
        self.memory.peak += buffer.nbytes
        return buffer

    def remote(self, name: str, shape: Shape, format: str | Format, *, incoming: bool) -> Buffer:
        """A buffer on other chips: one whose data is ready to be received, or one to send to."""
        if not self.machine.figure("fabric.bandwidth"):
            raise ProgramError(f"{self.machine.system.title} has no network: its fabric.bandwidth is zero.")
        buffer = self.new(name, self._network, shape, format)
        buffer.is_input, self.named[buffer.name] = incoming, buffer
        return buffer

    def new(self, name: str, memory: Memory, shape: Shape, format: str | Format) -> Buffer:
        """A buffer, not yet allocated, under a name that no input or output has."""
        if str(name) in (*self.named, "check"):
            raise ProgramError(f"The name {quoted(name)} is taken, by another buffer or by an argument of `run`.")
        return Buffer(name, memory, shape, get_format(format))

    def semaphore(self, name: str, initial: int = 0) -> Semaphore:
        """A new semaphore, which starts with `initial` signals."""
        if not isinstance(initial, Integral) or initial < 0:
            raise ProgramError(f"A semaphore starts at a whole number, not {quoted(initial)}.")
        self.semaphores.append(Semaphore(str(name), int(initial), len(self.semaphores), int(initial)))
        return self.semaphores[-1]

    def steps(self, given: Steps) -> list[Step]:
        """The steps in a `wait` or a `signal`, without those of zero."""
        steps = []
        for item in () if given is None else given if type(given) in (list, tuple) else (given,):  # type: ignore[union-attr]
            step = Step(item, 1, False) if isinstance(item, Semaphore) else item
            if not isinstance(step, Step) or self.semaphores[step[0].number : step[0].number + 1] != [step[0]]:
                raise ProgramError(f"Expected one of this program's semaphores, not {quoted(item)}.")
            if step.amount:
                steps.append(step)
        return steps

    def barrier(self) -> None:
        """Hold back every later instruction until every earlier one is done."""
        reached = self.semaphore("barrier")
        everyone = [(unit, engine, queue) for unit in self.units for engine, queue in unit.queues.items()]
        for unit, engine, queue in everyone:
            if queue.instructions:
                unit.sync(engine, signal=reached)
        passed = self.semaphore("barrier passed")
        self.sync("send", wait=reached.so_far(), signal=passed)
        for unit, engine, _ in everyone:
            unit.sync(engine, wait=passed)

    def run(self, /, check: bool = True, **inputs: npt.ArrayLike) -> Run:
        """Simulate the program. With an array for each input it computes the outputs too; with none, only times.

        A deadlock, a race and a read of unwritten data are errors. `run(check=False, ...)` skips the last two checks,
        and shows whatever this one timing happens to give.
        """
        if not isinstance(check, bool):
            raise ProgramError("Give the inputs by name, as in run(x=array) or run(**arrays).")
        arrays = values.checked(self.named, inputs)
        queues = [queue for unit in self.units for queue in unit.queues.values() if queue.instructions]
        with without_collection():
            record = simulator.simulate(self.noc, queues, self.semaphores, len(self.instructions))
            if check:
                races.check(queues, self.semaphores, record.order, self.written)
        computes = bool(inputs) or not any(buffer.is_input for buffer in self.named.values())
        outputs = values.execute(record.order, arrays, self.named) if computes else None
        empty = frozenset(name for name, b in self.named.items() if not b.is_input and b not in self.written)
        return Run(self.noc, tuple(self.instructions), record, outputs, empty)

    def listing(self, most: int = 40) -> str:
        """The first instructions as text, with their waits and signals."""
        lines = []
        for instruction in self.instructions[:most]:
            waits = "".join(f"; after {semaphore.name} reaches {total}" for semaphore, total in instruction.waits)
            signals = "".join(f"; then {semaphore.name} += {step}" for semaphore, step in instruction.signals)
            lines.append(
                names.printable(f"#{instruction.number} {instruction.queue.name}: {instruction.text}{waits}{signals}")
            )
        rest = len(self.instructions) - most
        return "\n".join(lines + [f"and {rest:,} more"] * (rest > 0))

    def __repr__(self) -> str:
        return f"<Program for {self.machine.system.title!r}: {units.count(len(self.instructions), 'instruction')}>"
