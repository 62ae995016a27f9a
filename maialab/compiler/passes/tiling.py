"""Tiling: the size of the blocks along each axis, chosen by a cost model.

For each choice it traces one program and counts its bytes and operations. Engines work side by side, so the slowest
sets the time, after the first load and before the last operation, which nothing can overlap.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import product

from maialab import units
from maialab._support import names
from maialab.chip import Buffer, Program
from maialab.chip.engines.compute import VECTOR_OPS
from maialab.compiler.ir.launches import Launch
from maialab.compiler.ir.ops import BLOCKS, CompileError, Op
from maialab.compiler.ir.tracing import GridAxis, KernelTrace
from maialab.compiler.passes.formats import convert

MAX_PROGRAMS = 200_000
_MAX_TRACES = 60
# What an instruction is taken to cost besides its own time. Of two equal tilings, this prefers the shorter program.
_INSTRUCTION_OVERHEAD = 0.2e-9
# Overlap is never perfect, so this share of the other engines' time counts too.
_EXPOSED_SHARE = 0.1


class DoesNotFitError(CompileError):
    """No blocks are small enough."""


@dataclass(frozen=True)
class KernelTiling:
    """Block sizes by axis, the programs that they make, the bytes that one needs at once, and the estimated seconds."""

    sizes: Mapping[str, int]
    programs: int
    nbytes: float
    seconds: float
    limit: str

    def __repr__(self) -> str:
        sizes = " ".join(f"{name}={size}" for name, size in self.sizes.items()) or "fixed blocks"
        costs = f"{units.show(self.nbytes, 'B')} live at once, about {units.show(self.seconds, 's')} ({self.limit})"
        return f"{sizes}: {units.count(self.programs, 'program')}, {costs}"


def peak_bytes(ops: Sequence[Op]) -> int:
    """The most that a program's blocks hold at once, each from its first use to its last."""
    last = {view.buffer: number for number, op in enumerate(ops) for view in op.views() if view.buffer.memory is BLOCKS}
    live: set[Buffer] = set()
    held = peak = 0
    for number, op in enumerate(ops):
        used = {view.buffer for view in op.views() if view.buffer in last}
        held += sum(buffer.nbytes for buffer in used - live)
        live |= used
        peak = max(peak, held)
        for buffer in used:
            if last[buffer] == number:
                held -= buffer.nbytes
                live.remove(buffer)
    return peak


def _estimate(chip: Program, ops: Sequence[Op], programs: int, pinned: Set[Buffer]) -> tuple[float, str]:
    machine = chip.machine
    tiles = len(chip.tiles)
    engines: dict[str, float] = defaultdict(float)
    fetched: dict[Buffer, float] = defaultdict(float)
    first = last = moved = 0.0
    for op in ops:
        if op.kind in ("load", "store"):
            tensor, own = (op.source, op.outs[0]) if op.kind == "load" else (op.outs[0], op.source)
            nbytes = tensor.nbytes * own.size / tensor.size
            engine = "DMA " + op.kind
            seconds = nbytes / machine.rate("tile.dma_width")
            moved += nbytes
            fetched[tensor.buffer] += nbytes * (tensor.buffer not in pinned)
            first += nbytes * (not engines.get("tensor unit") and not engines.get("vector unit"))
        elif op.kind == "dot":
            a, b = op.reads[:2]
            engine = "tensor unit"
            seconds = chip.tensor_unit.price(a.format, b.format, *op.outs[0].shape, a.shape[1])[0]
        else:
            each = machine.values["compute.softmax_ops"] if op.kind == "softmax" else VECTOR_OPS[op.kind].ops
            work = each * max(view.size for view in op.views())
            engine = "vector unit"
            seconds = work / machine.values["tile.vector_ops"] * machine.cycle
        engines[engine] += seconds
        last = max(last, seconds * engine.endswith("unit"))
    waves = math.ceil(programs / tiles)
    busy = math.ceil(min(programs, tiles) / len(chip.clusters))
    engines["control"] = len(ops) * chip.issue_seconds
    engines["CSRAM"] = busy * moved / machine.rate("cluster.sram_width")
    limits = {name: waves * seconds for name, seconds in engines.items()}
    # Programs that run together share what they read. The largest tensor is read once, the others in each wave.
    largest = max(fetched, key=lambda tensor: tensor.nbytes * bool(fetched[tensor]))
    traffic = sum(min(programs * n, t.nbytes * (1 if t is largest else waves)) for t, n in fetched.items())
    limits["HBM"] = traffic / (machine.values["hbm.bandwidth"] * min(programs / len(chip.clusters), 1))
    limit = max(limits, key=limits.__getitem__)
    rest = _EXPOSED_SHARE * (sum(limits.values()) - limits[limit]) + _INSTRUCTION_OVERHEAD * programs * len(ops)
    return limits[limit] + first / machine.rate("tile.dma_width") + last + rest, limit


def _sizes(axis: GridAxis, parts: Sequence[int]) -> list[int]:
    return sorted({min(axis.size(count), axis.length) for count in parts}, reverse=True)


def _candidate_grids(whole: KernelTrace, given: Mapping[str, int], tiles: int) -> Iterator[dict[str, int]]:
    """Sizes for the grid: those that just fill the tiles first, and then ever smaller blocks."""
    doublings = [2**n for n in range(24)]
    parts = sorted({*doublings, *(n for n in range(1, tiles + 1) if tiles % n == 0), *(tiles * n for n in doublings)})
    axes = {name: axis for name, axis in whole.grid_axes.items() if not axis.fixed}
    fixed = math.prod(axis.length for axis in whole.grid_axes.values() if axis.fixed)
    options = [[given[name]] if name in given else _sizes(axis, parts) for name, axis in axes.items()]

    def distance(sizes: Sequence[int]) -> float:
        programs = fixed * math.prod(math.ceil(a.length / size) for a, size in zip(axes.values(), sizes, strict=True))
        return math.log(programs / tiles) if programs > tiles else math.log(tiles / programs) / 3

    for sizes in sorted(product(*options), key=distance):
        yield dict(zip(axes, sizes, strict=True))


def tilings(
    launch: Launch, chip: Program, pinned: Set[Buffer], sram_share: float, *, reshaper: bool
) -> list[KernelTiling]:
    """The tilings that were tried and fit in this share of a TSRAM, with the fastest by the cost model first."""
    whole = KernelTrace(launch, {})
    values = chip.machine.values
    axes = whole.grid_axes | whole.step_axes
    for name in launch.blocks:
        if name not in axes or axes[name].fixed:
            raise names.unknown(f"axis of {launch.name}", name, [name for name in axes if not axes[name].fixed])
    # A cluster stages a block for each of its tiles, so a small CSRAM is a limit too.
    budget = sram_share * min(values["tile.sram"], values["cluster.sram"] / len(chip.clusters[0].tiles))
    loops = {name: axis for name, axis in whole.step_axes.items() if not axis.fixed and name not in launch.blocks}
    found: list[KernelTiling] = []
    least = math.inf
    traced = 0
    for grid in _candidate_grids(whole, launch.blocks, len(chip.tiles)):
        if found and traced >= _MAX_TRACES:
            break
        best = math.inf
        previous = math.inf
        before = None
        for parts in (2**n for n in range(24)):
            sizes = {**grid, **launch.blocks, **{name: min(a.size(parts), a.length) for name, a in loops.items()}}
            if sizes == before:
                break
            trace = KernelTrace(launch, sizes)
            before = sizes
            traced += 1
            ops = convert(trace.ops, chip.machine, reshaper=reshaper)
            programs = math.prod(trace.counts)
            nbytes = peak_bytes(ops)
            # Shorter steps are tried while they shrink the blocks that do not fit, or speed up those that do.
            if nbytes > budget or programs > MAX_PROGRAMS:
                if nbytes > 0.9 * previous:
                    break
                least = min(least, nbytes)
                previous = nbytes
                continue
            found.append(KernelTiling(sizes, programs, nbytes, *_estimate(chip, ops, programs, pinned)))
            if found[-1].seconds > 0.97 * best:
                break
            best = found[-1].seconds
            previous = nbytes
    if not found:
        advice = "Give smaller blocks" if launch.blocks else "Cut its largest block with an axis of `grid` or `steps`"
        raise DoesNotFitError(
            f"{launch.name} does not fit: a program needs at least {units.show(least, 'B')} at once, and may have "
            f"{units.show(budget, 'B')} of a tile's SRAM. {advice}."
        )
    return sorted(found, key=lambda tiling: tiling.seconds)
