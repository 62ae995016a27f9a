"""Pinning: a small temporary stays in CSRAM, with a copy in every cluster, and never goes to HBM."""

from collections.abc import Sequence

from maialab.chip import Buffer, Machine
from maialab.compiler.ir.launches import Exchange, Launch
from maialab.compiler.module import Module
from maialab.compiler.passes.fusion import touched

# The share of a CSRAM that the pinned tensors may fill at any one time.
MAX_CSRAM_SHARE = 0.2


def pin(module: Module, launches: Sequence[Launch | Exchange], machine: Machine) -> set[Buffer]:
    """The temporaries to pin: each in turn, if there is room for it from its first launch to its last."""
    live_ranges: dict[Buffer, list[int]] = {}
    for number, launch in enumerate(launches):
        removed = launch.epilogues if isinstance(launch, Launch) else ()
        for tensor in touched(launch):
            if module.roles[tensor] == "temporary" and tensor not in removed:
                live_ranges.setdefault(tensor, [number, number])[1] = number
    pinned = set()
    used = [0] * len(launches)
    for tensor in (tensor for tensor in module.roles if tensor in live_ranges):
        first, last = live_ranges[tensor]
        if max(used[first : last + 1]) + tensor.nbytes <= MAX_CSRAM_SHARE * machine.values["cluster.sram"]:
            pinned.add(tensor)
            used[first : last + 1] = [nbytes + tensor.nbytes for nbytes in used[first : last + 1]]
    return pinned
