"""What the units of one chip share while their program is written: its instructions, semaphores and buffers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Protocol

from maialab._support.errors import quoted
from maialab.chip.architecture.machine import Machine
from maialab.chip.architecture.noc import Noc
from maialab.chip.engines import compute
from maialab.chip.errors import ProgramError
from maialab.chip.isa.buffers import Buffer, BufferShape, Memory
from maialab.chip.isa.instructions import Instruction, Queue
from maialab.chip.isa.semaphores import Semaphore, SignalCount, Signals
from maialab.formats import Format, get_format

MAX_INSTRUCTIONS = 1_000_000


class HasQueues(Protocol):
    """A tile, a cluster or a chip, with the queue of each of its engines."""

    queues: dict[str, Queue]


class Assembler:
    """The program so far. The chips of a pod are assembled `beside` one another, into one list of instructions."""

    def __init__(self, machine: Machine, beside: "Assembler | None" = None) -> None:
        self.machine = machine
        self.noc: Noc = Noc(machine, beside.noc.links if beside else None)
        self.tensor_unit = compute.TensorUnit(machine)
        self.issue_seconds = machine.figure("control.issue_cycles") * machine.cycle
        self.most_semaphores = int(machine.values.get("control.semaphores", MAX_INSTRUCTIONS))
        self.instructions: list[Instruction] = beside.instructions if beside else []
        self.semaphores: list[Semaphore] = beside.semaphores if beside else []
        self.written: set[Buffer] = beside.written if beside else set()
        self.named: dict[str, Buffer] = {}
        self.memories: set[Memory] = set()

    def new(self, name: str, memory: Memory, shape: BufferShape, format: str | Format) -> Buffer:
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

    def steps(self, given: Signals) -> list[SignalCount]:
        """The steps in a `wait` or a `signal`, without those of zero."""
        steps = []
        for item in () if given is None else given if type(given) in (list, tuple) else (given,):  # type: ignore[union-attr]
            step = SignalCount(item, 1, False) if isinstance(item, Semaphore) else item
            if not isinstance(step, SignalCount) or self.semaphores[step[0].number : step[0].number + 1] != [step[0]]:
                raise ProgramError(f"Expected one of this program's semaphores, not {quoted(item)}.")
            if step.amount:
                steps.append(step)
        return steps

    def check_reach(
        self, unit: HasQueues, engine: str, waits: Sequence[Semaphore], signals: Sequence[Semaphore]
    ) -> None:
        """Raise if an instruction cannot reach one of its semaphores. On a single chip it always can."""
