"""A compiled module: its program, and what each pass made on the way, as data and as text."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from maialab import units
from maialab._support import names
from maialab.chip import Buffer, Program, Run
from maialab.chip.simulation.interpreter import InputData
from maialab.compiler.ir.launches import Exchange, Launch
from maialab.compiler.ir.ops import Op
from maialab.compiler.ir.tracing import KernelTrace
from maialab.compiler.passes.allocation import LiveRange
from maialab.compiler.passes.assignment import Assignment
from maialab.compiler.passes.formats import convert
from maialab.compiler.passes.tiling import KernelTiling
from maialab.units import Count

PASSES = ("fusion", "pinning", "trace", "formats", "tiling", "assignment", "movement", "allocation", "semaphores")


@dataclass(frozen=True, repr=False)
class Compiled:
    """Make one with `compile`. `tilings` has those that were tried for each kernel, with the chosen one first."""

    program: Program
    launches: Sequence[Launch | Exchange]
    pinned: Set[Buffer]
    tilings: Mapping[Launch, Sequence[KernelTiling]]
    assignments: Mapping[Launch, Assignment]
    ops: Sequence[Op]
    lives: Sequence[LiveRange]
    off: Set[str]

    def run(self, /, **inputs: InputData) -> Run:
        """Simulate it, and check it for races. With no inputs it is for timing only."""
        return self.program.run(True, **inputs)

    def explain(self, name: str, place: str | None = None, most: Count = 24) -> str:
        """Up to `most` lines of what one of `PASSES` made. A place, such as "tile 0.0", narrows the last three."""
        name = names.choose("pass", name, PASSES)
        limit = units.as_whole("most", most, 1, 10**9)
        places = [unit.place.name for unit in self.program.units]
        if place is not None:
            places = [place if place in places else names.choose("place", place, places)]
        lines = list(self._at_places(name, set(places)) if name in PASSES[-3:] else self._of_launches(name))
        rest = [f"and {len(lines) - limit:,} more"] * (len(lines) > limit)
        return "\n".join(map(names.printable, lines[:limit] + rest))

    def _of_launches(self, name: str) -> Iterator[str]:
        if name == "fusion":
            yield from map(repr, self.launches)
        elif name == "pinning":
            pinned = sorted(f"{tensor.name}: {units.show(tensor.nbytes, 'B')} in each CSRAM" for tensor in self.pinned)
            yield from pinned or ["nothing"]
        for launch, tried in self.tilings.items():
            if name == "tiling":
                yield from (f"{launch.name}: {one}" for one in (tried if len(self.tilings) == 1 else tried[:1]))
            elif name == "assignment":
                yield f"{launch.name}: {self.assignments[launch]}"
            elif name in ("trace", "formats"):
                ops = KernelTrace(launch, tried[0].sizes).ops
                if name == "formats":
                    ops = convert(ops, self.program.machine, reshaper="reshaper" not in self.off)
                yield from (f"{launch.name}, first program:", *(f"  {op}" for op in ops))

    def _at_places(self, name: str, places: Set[str]) -> Iterator[str]:
        if name == "movement":
            yield from (repr(op) for op in self.ops if op.unit and op.unit.place.name in places)
        elif name == "allocation":
            yield from (
                repr(live_range)
                for live_range in self.lives
                if (at := live_range.buffer.memory.place) and at.name in places
            )
        else:
            yield from (each.listed for each in self.program.instructions if each.queue.place.name in places)

    def __repr__(self) -> str:
        kernels = units.count(len(self.tilings), "kernel")
        size = len(self.program.instructions)
        return f"<Compiled for {self.program.machine.system.title!r}: {kernels} in {units.count(size, 'instruction')}>"
