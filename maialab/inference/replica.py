"""A model laid out on chips, before any load: its shards, its stages, and whether it is possible at all."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from maialab.arrays import Mask, Real, is_exactly, maximum, times, total, where
from maialab.inference.experts import ExpertsShard
from maialab.inference.layout import REASON_CODES
from maialab.inference.mixers import AttentionShard, LatentShard, LinearShard
from maialab.inference.pipeline import stage_counts
from maialab.inference.precision import ACTIVATION_BYTES
from maialab.inference.pricing import Rates
from maialab.inference.shards import EmbeddingShard, FeedForwardShard, HeadShard, Shard
from maialab.inference.work import Load, Setting, Transfer
from maialab.workloads import blocks

_SHARDS: dict[type[blocks.Block], Callable[[Setting, Any], Shard]] = {
    blocks.Embedding: EmbeddingShard,
    blocks.Attention: AttentionShard,
    blocks.LatentAttention: LatentShard,
    blocks.LinearAttention: LinearShard,
    blocks.FeedForward: FeedForwardShard,
    blocks.Experts: ExpertsShard,
    blocks.Head: HeadShard,
}


def weighted(counts: Iterable[Real], amounts: Iterable[Real]) -> Real:
    """The sum of each block's amount times how many of that block there are."""
    return total(times(amount, count) for count, amount in zip(counts, amounts, strict=True))


class Replica:
    """One copy of the model on `tp × pp` chips.

    Attributes:
        shards, counts: The fullest chip's part of each distinct block, and how many the model has of each.
        stages: Those counts for each pipeline stage that could be the slowest or the fullest.
        stage_weights: Bytes of weights on a chip of each of those stages.
        reason: The code of the reason why it is impossible; 0 where it is possible.
        uncuttable: Where the model cannot even be cut this way, so that it has no size per chip.
    """

    def __init__(self, setting: Setting) -> None:
        model, layout, links = setting.model, setting.layout, setting.links
        self.setting, self.rates = setting, Rates(setting)
        self.shards = [_SHARDS[type(block)](setting, block) for block in model.blocks]
        self.counts: Sequence[Real] = [float(count) for count in model.blocks.values()]
        self.pipelined = not is_exactly(layout.pp, 1)
        self._hops = setting.network.hops(layout.tp, layout.pp) if self.pipelined else []
        self.stages = stage_counts(model, layout.pp) if self.pipelined else [self.counts]
        self.stage_weights = [weighted(stage, (s.weight_bytes for s in self.shards)) for stage in self.stages]
        faults = layout.faults(model, model.experts and model.experts + setting.routing.redundant)
        self.uncuttable: Mask = reduce(lambda a, b: a | b, faults.values())
        faults["fabric"] = links.reaches(layout.chips) ^ True
        self.reason: Real = 0.0
        for name, code in reversed(REASON_CODES.items()):
            self.reason = where(faults.get(name, False), code, self.reason)

    def hops(self, load: Load) -> tuple[Transfer, Real]:
        """All the hand-overs of a microbatch from stage to stage, and the time of the slowest one."""
        size, count = load.tokens * (self.setting.model.hidden * ACTIVATION_BYTES), self.setting.layout.pp - 1
        timed = [(number, cost.time(size)) for number, cost in self._hops]
        everything = Transfer(total(number * time for number, time in timed), size * count, count, load.fill)
        return everything, reduce(maximum, (time * (number > 0) for number, time in timed))
