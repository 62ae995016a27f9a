"""One step: the operators added up over the layers, down the pipeline, with the host and under the power limit."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from maialab._support.arrays import Mask, Real, ceil_div, maximum, minimum, where
from maialab.hardware.system import memory_capacity
from maialab.inference.execution.modes import Execution, TimedOperator
from maialab.inference.operators.footprint import Footprint, widest_token_bytes
from maialab.inference.operators.replica import Replica, weighted
from maialab.inference.resources.pricing import price_transfer
from maialab.inference.resources.table import UNLIMITED
from maialab.workloads.operators import Collective

# A point that fails in several ways gets the first of them.
REASONS: Mapping[str, str] = {
    "": "it fits",
    "degrees": "ep, and attention_dp × cp, must each divide tp",
    "fabric": "the fabric cannot join tp × pp chips",
    "heads": "the attention heads do not divide over tp / (attention_dp × cp) chips",
    "experts": "there are more expert groups (ep) than the model has experts",
    "layers": "there are more pipeline stages (pp) than the model has layers",
    "memory": "weights, cache and workspace exceed what the engine may use of the fullest chip's memory",
}

# An engine leaves the rest of the memory to the driver and to fragmentation.
ENGINE_MEMORY_SHARE = 0.95
# It sets aside the activations of a prompt this long, but takes smaller chunks rather than give them more than these
# shares of the memory, and of what the weights leave it.
WORKSPACE_TOKENS = 32_768
WORKSPACE_SHARE = 0.1
WORKSPACE_SHARE_OF_FREE = 2 / 3


class Sums(NamedTuple):
    """Of some operators: their seconds with nothing fetched ahead, what running ahead may save, and their joules.

    The `energy` is the fullest chip's, and the mean chip's is `energy_spared` less.
    """

    time: Real
    dma_idle: Real
    prefetch_gain: Real
    energy: Real
    energy_spared: Real

    @property
    def hidden(self) -> Real:
        """Seconds that running ahead saves: no more than the DMA has to spare, nor than the operators can use."""
        return minimum(self.dma_idle, self.prefetch_gain)


class Evaluation:
    """A step at some points.

    Args:
        memory: The share of the memory that the engine may use. None for the usual one, and infinity for no limit.

    Attributes:
        timed: The operators of each distinct block.
        hops: The hand-overs between stages, if there are any.
        whole: The sums over all the blocks.
        trip: Seconds for one microbatch's way through every stage.
        device: Seconds for all the microbatches.
        unthrottled, time: That with the host's time; and then within the power limit.
        reason: The position in `REASONS` of why the step is impossible; 0 where it is possible.
    """

    def __init__(self, replica: Replica, execution: Execution, memory: float | None) -> None:
        self.replica = replica
        self.chip = chip = execution.chip
        values = chip.values
        software = chip.software
        layout = replica.layout
        load = replica.load
        self.timed = [[execution.run(operator) for operator in block] for block in replica.operators]
        self._blocks = [Sums(*map(sum, zip(*map(self._sums, block), strict=True))) for block in self.timed]

        self.whole = self._over(replica.counts)
        self.trip = self.device = self.whole.time - self.whole.hidden
        energy = fullest_energy = self.whole.energy
        spared = self.whole.energy_spared
        self.hops: TimedOperator | None = None
        if replica.pipelined:
            self.hops, slowest_hop = self._hand_overs(execution)
            hops = self._sums(self.hops)
            stages = [self._over(stage) for stage in replica.stages]
            self.trip = self.trip + hops.time
            energy = energy + hops.energy
            spared = spared + hops.energy_spared
            slowest = reduce(maximum, (stage.time - stage.hidden for stage in stages), slowest_hop)
            if load.decoding:
                # A request's next token starts when its last has come round and the slowest stage is free.
                self.device = maximum(self.trip, load.microbatches * slowest)
            else:
                self.device = self.trip + (load.microbatches - 1) * slowest
            hottest = reduce(maximum, (stage.energy for stage in stages))
            fullest_energy = load.microbatches * (hottest + hops.energy / layout.pp)

        # Each attention group is an engine rank with a scheduler of its own, and they work side by side.
        self.host = software.step_overhead + ceil_div(load.batch, layout.attention_dp) * software.request_overhead
        self.unthrottled = self.device + self.host
        self.time = maximum(self.unthrottled, chip.power_limited_time(fullest_energy))
        idle_power = values["power.tdp"] * values["power.idle_share"]
        self.energy = (energy - spared) * (load.microbatches * layout.tp) + self.time * (idle_power * layout.chips)

        capacity = memory_capacity(values)
        share = memory or (1.0 if software.is_ideal else ENGINE_MEMORY_SHARE)
        self._unlimited = math.isinf(share)
        self.memory_limit = UNLIMITED if self._unlimited else share * capacity
        self.footprint = footprint = Footprint(replica)
        if not software.is_ideal:
            free = maximum(self.memory_limit - footprint.most_weight_bytes, 0.0)
            most = minimum(WORKSPACE_SHARE * capacity, WORKSPACE_SHARE_OF_FREE * free)
            footprint.workspace = minimum(WORKSPACE_TOKENS * widest_token_bytes(replica), most)

        self.uncuttable: Mask = reduce(or_, replica.faults.values())
        faults = replica.faults | {"fabric": chip.network.links.reaches(layout.chips) ^ True}
        self.reason: Real = (self.footprint.bytes > self.memory_limit) * float(len(REASONS) - 1)
        for code, name in reversed(list(enumerate(REASONS))[1:-1]):
            self.reason = where(faults[name], float(code), self.reason)

    def _sums(self, timed: TimedOperator) -> Sums:
        operator = timed.operator
        energy = sum(timed.price.joules.values())
        for_weights = timed.price.used.weight_bytes * self.chip.joules_per_byte_read
        spared = energy * (1 - operator.mean_load) + for_weights * (operator.mean_load - operator.mean_weights)
        return Sums(timed.time, timed.dma_idle, timed.prefetch_gain, energy, spared)

    def _over(self, counts: Sequence[Real]) -> Sums:
        return Sums(*[weighted(counts, amounts) for amounts in zip(*self._blocks, strict=True)])

    def _hand_overs(self, execution: Execution) -> tuple[TimedOperator, Real]:
        """All those of a microbatch from stage to stage, and the time of the slowest one."""
        layout = self.replica.layout
        size = self.replica.stream_bytes
        timed = [(number, cost.time(size)) for number, cost in self.chip.network.hops(layout.tp, layout.pp)]
        time = sum(number * seconds for number, seconds in timed)
        count = layout.pp - 1
        sends = Collective(ways={}, chips=layout.pp, mean_load=self.replica.load.mean_group)
        slowest = reduce(maximum, (seconds * (number > 0) for number, seconds in timed))
        return execution.start(sends, price_transfer(time, size * count, count, self.chip)), slowest

    def if_possible(self, results: Mapping[str, Real]) -> dict[str, Real]:
        """Some results, with NaN where the step is impossible."""
        unless_impossible = where(self.reason > 0, np.nan, 0.0)
        return {name: value + unless_impossible for name, value in results.items()}

    def headline(self) -> dict[str, Real]:
        """Time, energy, and the code of the reason."""
        return self.if_possible({"time": self.time, "energy": self.energy}) | {"reason": self.reason}

    def memory(self) -> dict[str, Real]:
        """The footprint of the fullest chip, wherever the model can be cut."""
        footprint = self.footprint
        results = {
            "weights": footprint.weight_bytes,
            "kv": footprint.kv_bytes,
            "workspace": footprint.workspace,
            "total": footprint.bytes,
            "max_batch": math.inf if self._unlimited else footprint.max_batch(self.memory_limit),
        }
        known = {name: where(self.uncuttable, np.nan, value) for name, value in results.items()}
        return known | {"limit": math.inf if self._unlimited else self.memory_limit}
