"""Tiles and clusters as a program sees them: the instructions that each can be given."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import TypedDict, Unpack

from maialab._support import names
from maialab._support.arrays import Array
from maialab._support.errors import quoted
from maialab.chip.architecture.machine import Place
from maialab.chip.engines import compute, dma
from maialab.chip.errors import ProgramError
from maialab.chip.isa.buffers import Buffer, BufferShape, Memory, View
from maialab.chip.isa.instructions import ENGINES, Instruction, Queue
from maialab.chip.isa.semaphores import Signals
from maialab.chip.programs.assembler import MAX_INSTRUCTIONS, Assembler
from maialab.formats import Format
from maialab.units import as_quantity


class Synchronization(TypedDict, total=False):
    """What an instruction waits for before it starts, and signals when it is done."""

    wait: Signals
    signal: Signals


class Unit:
    """A place as a program sees it: a memory, and a control processor that fills its engines' queues."""

    def __init__(self, program: Assembler, place: Place, memory: Memory) -> None:
        self.program = program
        self.place = place
        self.memory = memory
        self.queues = {engine: Queue(place, engine) for engine in ENGINES[place.level]}
        self._issued = 0
        self._copies: dict[Hashable, tuple[str, Instruction]] = {}

    def copy(
        self,
        target: View | Sequence[View],
        source: View,
        *,
        rows: View | Sequence[int] | None = None,
        transpose: bool = False,
        reshape: bool = False,
        urgent: bool = False,
        ahead: bool = False,
        **sync: Unpack[Synchronization],
    ) -> Instruction:
        """Copy with this place's DMA. A tile's reshaper converts between formats on the way.

        Args:
            target: A view of the source's shape, or a flat one of its size. Several make a multicast.
            rows: Gather these rows of the source: a list, or a buffer that holds their numbers when the copy starts.
            reshape: Let the target have any shape of the same size.
            urgent: Go ahead of other traffic on every link.
            ahead: Use a cluster's "prefetch" queue, which goes on while its "load" queue waits.
        """
        # Loops repeat a few kinds of copy, so each kind is priced once. Gathers and multicasts are priced each time.
        one = target[0] if type(target) is list and len(target) == 1 else target
        if rows is not None or not isinstance(one, View) or not isinstance(source, View):
            return self._issue(*self._price_copy(target, source, rows, transpose, reshape, urgent, ahead), **sync)
        home = one.buffer.memory
        origin = source.buffer.memory
        key: Hashable = (home, one.strides, origin, source.strides, not transpose, not reshape, not urgent, not ahead)
        if home.place is None or origin.place is None:
            regions = partial(dma.regions_of, self.program.noc, place=self.place)
            key = (key, regions(one, writing=True), regions(source, writing=False))
        known = self._copies.get(key)
        # Of all that pricing checks, only a buffer's being live can have changed since.
        if known is None or not one.buffer.live or not source.buffer.live:
            known = self._copies[key] = self._price_copy(one, source, None, transpose, reshape, urgent, ahead)
        engine, copy = known
        return self._issue(engine, copy.repeated((source,), (one,)), **sync)

    def _price_copy(
        self,
        target: View | Sequence[View],
        source: View,
        rows: View | Sequence[int] | None,
        transpose: bool,
        reshape: bool,
        urgent: bool,
        ahead: bool,
    ) -> tuple[str, Instruction]:
        """The engine that makes a copy, and its instruction."""
        targets: list[View] = list(target) if isinstance(target, list | tuple) else [target]  # type: ignore[list-item]
        self._check([*targets, source] if targets else [None])
        if isinstance(rows, View):
            self._check([rows], own=True)
        engine = dma.engine_for(self.place, targets, source)
        if ahead:
            if engine != "load" or "prefetch" not in self.queues:
                raise ProgramError("Only a copy into a CSRAM, by its own cluster, can run ahead.")
            engine = "prefetch"
        return engine, dma.transfer(
            self.program.noc, self.place, targets, source, rows, transpose=transpose, urgent=urgent, reshape=reshape
        )

    def scatter(self, target: View, source: View, rows: View, **sync: Unpack[Synchronization]) -> Instruction:
        """Copy each row of the source to the row of the target whose number `rows` holds when the copy starts."""
        self._check([target, source])
        self._check([rows], own=True)
        engine = dma.engine_for(self.place, [target], source)
        return self._issue(engine, dma.scatter(self.program.noc, self.place, target, source, rows), **sync)

    def sync(self, engine: str, **sync: Unpack[Synchronization]) -> Instruction:
        """An instruction that only waits and signals."""
        return self._issue(names.choose("engine", engine, self.queues), Instruction("sync"), **sync)

    def occupy(self, engine: str, name: str, seconds: float, **sync: Unpack[Synchronization]) -> Instruction:
        """Keep an engine busy with work that another model has timed, and that touches no buffer."""
        instruction = Instruction(str(name), seconds=as_quantity("seconds", seconds, "s", 0, 1e6))
        return self._issue(names.choose("engine", engine, self.queues), instruction, **sync)

    def _check(self, views: Iterable[object], *, own: bool = False) -> None:
        for view in views:
            if not isinstance(view, View):
                raise ProgramError(f"Expected a buffer or a part of one, not {quoted(view)}.")
            buffer = view.buffer
            if not buffer.live or buffer.memory not in self.program.memories:
                raise ProgramError(f"{buffer.described} has been freed, or belongs to another program.")
            if own and buffer.memory is not self.memory:
                raise ProgramError(f"{self.place.name} works on {self.memory.name}. Copy {buffer.described} there.")

    def _issue(
        self, engine: str, instruction: Instruction, wait: Signals = None, signal: Signals = None
    ) -> Instruction:
        program = self.program
        queue = self.queues[engine]
        waits = program.unmet_waits(wait, queue.tallies)
        signals = program.increments(signal)
        if program.machine.prefix:
            program.check_reach(self, engine, [step[0] for step in waits], [step[0] for step in signals])
        # What one instruction has no room for goes into extra ones on either side of it.
        slots = program.most_semaphores
        if len(waits) > slots:
            waits = waits[self._wait_ahead(engine, wait) :]
        instruction.number = len(program.instructions)
        if instruction.number >= MAX_INSTRUCTIONS:
            raise ProgramError(f"The program has reached the limit of {MAX_INSTRUCTIONS:,} instructions.")
        crowded = len(signals) > slots
        instruction.waits = waits
        instruction.signals = signals[:slots] if crowded else signals
        for semaphore, total in waits:
            queue.tallies[semaphore] = total
        for semaphore, amount in instruction.signals:
            semaphore.planned += amount
        self._issued += 1
        instruction.queue = queue
        instruction.issued = self._issued * program.issue_seconds
        instruction.position = len(queue.instructions)
        queue.instructions.append(instruction)
        program.instructions.append(instruction)
        for view in instruction.writes:
            program.written.add(view.buffer)
        for start in range(slots, len(signals), slots) if crowded else ():
            self._issue(engine, Instruction("sync"), None, program.steps(signal)[start : start + slots])
        return instruction

    def _wait_ahead(self, engine: str, wait: Signals) -> int:
        """Give the first of too many waits to instructions of their own, and say how many those took."""
        slots = self.program.most_semaphores
        tallies = self.queues[engine].tallies
        unmet = [s for s in self.program.steps(wait) if not s.absolute or s.amount > tallies.get(s.semaphore, 0)]
        taken = 0
        while len(unmet) - taken > slots:
            self._issue(engine, Instruction("sync"), unmet[taken : taken + slots])
            taken += slots
        return taken


class SramUnit(Unit):
    """A cluster or a tile."""

    def alloc(self, name: str, shape: BufferShape, format: str | Format = "fp32") -> Buffer:
        """A new buffer in this place's SRAM. It holds nothing until an instruction writes it."""
        return self.memory.allocate(self.program.buffer(name, self.memory, shape, format))

    def input(self, name: str, shape: BufferShape, format: str | Format = "fp32") -> Buffer:
        """A buffer that holds data at the start, as if an earlier kernel had left it here."""
        buffer = self.output(name, shape, format)
        if buffer.heir_to:
            raise ProgramError(f"{buffer.described} would start on the bytes of a freed buffer. Make inputs first.")
        buffer.is_input = True
        return buffer

    def output(self, name: str, shape: BufferShape, format: str | Format = "fp32") -> Buffer:
        """A buffer that a run's result has under its name."""
        self.program.named[str(name)] = buffer = self.memory.allocate(
            self.program.new(name, self.memory, shape, format)
        )
        return buffer

    def free(self, *buffers: Buffer) -> None:
        """Let later buffers have these ones' bytes. Semaphores must still keep the old users and the new apart."""
        for buffer in buffers:
            self._check([buffer], own=True)
            if self.program.named.get(buffer.buffer.name) is buffer.buffer and not buffer.buffer.is_input:
                raise ProgramError(f"{buffer.buffer.described} is an output, which must last until the end.")
            self.memory.release(buffer.buffer, written=buffer.buffer in self.program.written or buffer.buffer.is_input)


class Tile(SramUnit):
    """A tensor unit, a vector unit and a DMA around a TSRAM."""

    def matmul(
        self,
        out: View,
        a: View,
        b: View,
        *,
        accumulate: bool = False,
        transpose: bool = True,
        **sync: Unpack[Synchronization],
    ) -> Instruction:
        """`out = a @ b.T` on the tensor unit, or with `accumulate`, `out += a @ b.T`. Formats may be mixed.

        With `transpose=False` it is `a @ b`, so that one buffer can be both the keys and the values of attention.
        """
        self._check((out, a, b), own=True)
        priced = self.program.priced
        key = ("matmul", out.strides, a.strides, b.strides, not accumulate, not transpose)
        known = priced.get(key)
        if known is None:
            known = priced[key] = self.program.tensor_unit.product(out, a, b, bool(accumulate), bool(transpose))
        return self._issue("tensor", known.repeated((a, b, out) if accumulate else (a, b), (out,)), **sync)

    def vector(
        self,
        op: str,
        out: View,
        *operands: View | Array | float,
        shapes: Sequence[tuple[int, ...]] | None = None,
        **sync: Unpack[Synchronization],
    ) -> Instruction:
        """An operation such as "add" or "exp" on the vector unit, in FP32, rounded to the format of `out`.

        Operands broadcast as in numpy. One may be a number, or an array that the unit is taken to generate, as it
        would a mask. With `shapes`, each is read as that shape, and `out` need only have the right size. The
        error for an unknown `op` lists the others.
        """
        views = tuple([operand for operand in operands if isinstance(operand, View)])
        self._check((out, *views), own=True)
        program = self.program
        if len(views) < len(operands) or shapes:
            # Plain numbers are part of what it computes, so it is no other instruction's repeat.
            return self._issue("vector", compute.vector(program.machine, op, out, operands, shapes), **sync)
        key = ("vector", op, out.strides, *[view.strides for view in views])
        known = program.priced.get(key)
        if known is None:
            known = program.priced[key] = compute.vector(program.machine, op, out, views)
        return self._issue("vector", known.repeated(views, (out,)), **sync)

    def softmax(
        self,
        shares: View,
        scores: View,
        state: View,
        *,
        scale: float = 1.0,
        first: bool = False,
        **sync: Unpack[Synchronization],
    ) -> Instruction:
        """One piece of a softmax along rows: `shares = exp(scale × scores − the largest so far)`.

        The three columns of `state` hold that largest value, the sum of all shares so far, and the factor by
        which this piece has shrunk the earlier ones. The `first` piece starts it afresh.
        """
        self._check((shares, scores, state), own=True)
        program = self.program
        if type(scale) is not float:
            # It may be no number at all, and then it makes no key.
            return self._issue("vector", compute.softmax(program.machine, shares, scores, state, scale, first), **sync)
        key = ("softmax", shares.strides, scores.strides, state.strides, scale, not first)
        known = program.priced.get(key)
        if known is None:
            known = program.priced[key] = compute.softmax(program.machine, shares, scores, state, scale, first)
        return self._issue("vector", known.repeated((scores,) if first else (scores, state), (shares, state)), **sync)


class Cluster(SramUnit):
    """A CSRAM and its DMA, with some `tiles`."""

    tiles: list[Tile]

    def __init__(self, program: Assembler, place: Place) -> None:
        system = program.machine.system
        super().__init__(program, place, Memory(f"the CSRAM of {place.name}", "csram", system["cluster.sram"], place))
        self.region = program.machine.region_of(place.cluster)
        self.tiles = [
            Tile(program, tile, Memory(f"the TSRAM of {tile.name}", "tsram", system["tile.sram"], tile))
            for tile in program.machine.tiles[place.cluster]
        ]
