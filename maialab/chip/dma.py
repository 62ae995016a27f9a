"""Copies: which DMA may make one, the way that its bytes take, and what the reshaper does to them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from maialab.arrays import Array
from maialab.chip import placement
from maialab.chip.buffers import View
from maialab.chip.engines import port_seconds
from maialab.chip.faults import OverflowedError, ProgramError
from maialab.chip.instructions import Instruction
from maialab.chip.machine import Place
from maialab.chip.noc import NETWORK, End, Noc

# The memories that each level's DMA reaches, and how to say so.
_REACH = {
    "tile": (("tsram", "csram"), "between its own TSRAM and its cluster's CSRAM, or another tile's TSRAM"),
    "cluster": (("csram", "hbm"), "between its own CSRAM and HBM, or another cluster's CSRAM"),
    "chip": (("csram", "hbm", "network"), "between the network and a CSRAM or HBM"),
}


def engine_for(place: Place, targets: Sequence[View], source: View) -> str:
    """The queue of a place's DMA that makes a copy; an error if none can."""
    origin, homes = source.buffer.memory, [view.buffer.memory for view in targets]
    levels, rule = _REACH[place.level]
    if place.level == "chip":
        inward, outward = origin.level == "network", any(home.level == "network" for home in homes)
        allowed = inward != outward
    else:
        inward = any(home.place is place for home in homes)
        allowed = inward or origin.place is place
    for memory in (origin, *homes):
        foreign = (
            place.level == "tile" and memory.level == "csram" and memory.place and memory.place.cluster != place.cluster
        )
        if memory.level not in levels or foreign or not allowed:
            hint = " Go through the CSRAM, with the cluster's `copy`." * (
                place.level == "tile" and memory.level == "hbm"
            )
            raise ProgramError(
                f"The DMA of {place.name} copies {rule}, not from {origin.name} to {homes[0].name}.{hint}"
            )
    if len(homes) > 1 and (len(set(homes)) < len(homes) or not all(home.place for home in homes)):
        raise ProgramError("The targets of a multicast must each be in a different SRAM.")
    return ("send", "receive")[inward] if place.level == "chip" else ("store", "load")[inward]


def _ends(noc: Noc, view: View, place: Place, *, writing: bool) -> list[tuple[tuple[End, ...], float]]:
    """The ends that a view lies at, one after another, each with its share of the bytes."""
    memory, machine = view.buffer.memory, noc.machine
    if memory.level != "hbm":
        return [((memory.place or NETWORK,), 1.0)]
    if writing and view.buffer.placement == "replicated":
        return [(tuple(range(machine.regions)), 1.0)]
    return [((region,), share) for region, share in placement.shares(machine, view, machine.region_of(place.cluster))]


def transfer(
    noc: Noc,
    place: Place,
    targets: Sequence[View],
    source: View,
    rows: View | Sequence[int] | None,
    *,
    transpose: bool,
    urgent: bool,
) -> Instruction:
    """The instruction for a copy. See `Tile.copy`."""
    machine, target = noc.machine, targets[0]
    shape = _gathered(source, rows)[:: -1 if transpose else 1]
    fits = target.shape == shape or (
        target.size == np.prod(shape) and not transpose and 1 in (len(shape), len(target.shape))
    )
    if not fits or any((view.shape, view.format) != (target.shape, target.format) for view in targets[1:]):
        raise ProgramError(f"{source} gives {shape}, and {', '.join(f'{v} takes {v.shape}' for v in targets)}.")
    blocked = bool(source.format.block) and (transpose or shape[-1:] != target.shape[-1:])
    converts = blocked or target.format is not source.format
    if converts and not (place.level == "tile" and machine.values["compute.converts_in_dma"]):
        raise ProgramError(
            f"Copying {source} ({source.format.name}) to {target} ({target.format.name}) needs a reshaper, and "
            f"the DMA of {place.name} on {machine.system.title} has none."
        )
    read = source.nbytes if rows is None else source.nbytes * target.size / source.size
    # The reshaper is at the DMA's own tile, so the NoC carries the format of the other side.
    loading = len(targets) == 1 and target.buffer.memory.place is place
    carried, own = (read, target.nbytes) if loading else (target.nbytes, read)
    sinks: list[tuple[tuple[End, ...], float]]
    if len(targets) > 1:
        sinks = [(tuple(view.buffer.memory.place or NETWORK for view in targets), 1.0)]
    else:
        sinks = _ends(noc, target, place, writing=True)
    legs = tuple(
        [
            (noc.route(start, ends), carried * outgoing * incoming)
            for (start,), outgoing in _ends(noc, source, place, writing=False)
            for ends, incoming in sinks
        ]
    )
    seconds = sum([route.pace * nbytes for route, nbytes in legs])
    for view in (target, source) if rows is None else (target,):
        if view.buffer.memory.level == "tsram":
            seconds = max(seconds, port_seconds(machine, view))
    indices = (rows,) if isinstance(rows, View) else ()
    return Instruction(
        "copy" if rows is None else "gather",
        (source, *indices),
        tuple(targets),
        seconds,
        legs,
        max([route.latency for route, _ in legs]),
        urgent,
        local_bytes=own - carried,
        joules=(own - carried) * machine.figure("energy.tile_sram"),
        compute=partial(_moved, len(targets), target.shape, transpose, None if isinstance(rows, View) else rows),
        rounds=converts,
    )


def _gathered(source: View, rows: View | Sequence[int] | None) -> tuple[int, ...]:
    if rows is None:
        return source.shape
    if len(source.shape) < 2 or (len(rows.shape) if isinstance(rows, View) else np.ndim(rows)) != 1:
        raise ProgramError("A gather takes rows of a matrix, by a list of row numbers or a buffer that holds one.")
    if not isinstance(rows, View):
        _row_numbers(np.asarray(rows), source.shape[0])
    return (rows.size if isinstance(rows, View) else len(rows), *source.shape[1:])


def _row_numbers(rows: Array, count: int) -> Array:
    if rows.dtype.kind not in "iuf" or not np.all((rows >= 0) & (rows < count) & (rows == np.floor(rows))):
        raise OverflowedError(f"The row numbers of a gather must be whole, and from 0 to {count - 1:,}.")
    return rows.astype(np.intp)


def _moved(
    copies: int,
    shape: tuple[int, ...],
    transpose: bool,
    fixed: Sequence[int] | None,
    data: Array,
    rows: Array | None = None,
) -> Sequence[Array]:
    if fixed is not None or rows is not None:
        data = data[_row_numbers(np.asarray(fixed if rows is None else rows), len(data))]
    return [(data.T if transpose else data).reshape(shape)] * copies
