"""The fullest chip's part of a mixture of experts."""

from maialab.arrays import Mask, Real, anywhere, maximum, minimum, share, times, where
from maialab.inference.matmuls import Matmuls
from maialab.inference.routing import Spread, popularity
from maialab.inference.shards import ACTIVATION_OPS, Shard
from maialab.inference.work import Load, Setting, Transfer, Work
from maialab.workloads.blocks import Experts


class ExpertsShard(Shard):
    """Whole experts dealt over `ep` groups, each cut over a group's chips.

    The router and the shared experts are dense weights, and are cut like a feed-forward network.
    """

    def __init__(self, setting: Setting, block: Experts) -> None:
        layout = setting.layout
        super().__init__(setting, block, layout.request_chips)
        self._expert = Matmuls(setting, block, block.expert_matrices, layout.expert_chips)
        self._spread = Spread(popularity(block.count, block.chosen, setting.routing), layout.ep)
        self.weight_bytes = self.weight_bytes + self._spread.held * self._expert.weight_bytes
        width = share(block.shared_width, layout.request_chips) + block.chosen * block.width / layout.request_chips
        # Each visit to an expert copies the token whole, on every chip that holds a part of that expert.
        self._copies = block.chosen * layout.expert_chips / layout.request_chips
        self._ops, self._inner = ACTIVATION_OPS * width, width + self._copies * block.hidden
        # Choosing experts, sorting tokens, the activation, and summing the experts' outputs.
        self._kernels = 5 + bool(block.shared_width)
        self._apart: Mask = layout.attention_dp > 1
        if anywhere(self._apart):
            self._gather, self._exchange = (setting.network.cost(op, layout.tp) for op in ("all-gather", "all-to-all"))
            weights = setting.model.format_of(block, block.expert_matrices[0].name, setting.precision.weights)
            self._input_bytes = block.hidden * setting.precision.inputs(weights, setting.values).bits_per_value / 8

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        touched, visits, busy, fill = self._spread.counts(load.stage_tokens)
        # Each touched expert pads its own tokens: to a whole tile if they are few, by half a tile if many.
        tile = self.setting.values["tensor.rows"]
        rows = maximum(touched * tile, visits + touched * ((tile - 1) / 2))
        routed = [product.work("experts", visits, rows, touched) for product in self._expert.products]
        for work in routed:
            work.busy, work.fill = times(busy, load.stage_fill), times(fill, load.stage_fill)
        dense = self.matmuls.works("ffn", load, load.tokens, load.rows)
        small = self.elementwise(load, kernels=self._kernels, inner=self._inner, ops=self._ops)
        # Without data-parallel attention every chip has every token already, and one all-reduce is enough.
        sends = self.summed(load)
        if anywhere(self._apart):
            sends.append(self._there_and_back(load, visits))
        return [*dense, *routed, small], sends

    def _there_and_back(self, load: Load, visits: Real) -> Transfer:
        """Tokens go to their experts and results return: to just those chips, or to all if that is faster."""
        routed = maximum(visits, load.tokens * self._copies)
        times_taken, sent = [], []
        for cost, tokens in ((self._exchange, routed), (self._gather, load.stage_tokens)):
            times_taken.append(cost.time(tokens * self._input_bytes) + cost.time(tokens * self.token_bytes))
            sent.append(tokens * (cost.sent * (self._input_bytes + self.token_bytes)))
        used = where(self._apart, 1.0, 0.0)
        # At the latency floor the two tie, and the one that sends less is used.
        first = (times_taken[0] < times_taken[1]) | ((times_taken[0] == times_taken[1]) & (sent[0] < sent[1]))
        return Transfer(times(minimum(*times_taken), used), times(where(first, *sent), used), 2 * used, load.stage_fill)
