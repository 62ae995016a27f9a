"""The fullest chip's part of an attention block."""

from maialab.arrays import Real, floor, is_exactly, maximum, minimum, round_up, share, where
from maialab.fabric.collectives import Cost
from maialab.formats import FORMATS
from maialab.inference.precision import ACTIVATION_BYTES, datapath
from maialab.inference.shards import Shard
from maialab.inference.work import Load, Setting, Transfer, Work, transfers
from maialab.workloads.blocks import Attention, LatentAttention, LinearAttention

# Vector operations per state value and token: decay, read, update and read again.
_RECURRENCE_OPS = 7.0


class CachingShard(Shard):
    """Attention over a cache: the heads are cut over some chips, and the context over others.

    Args:
        kv_heads: Separate caches on this chip.
        cached_values: Values per token in all of them.
        key_size, value_size: Widths of the two products that a head makes with each cached token.
    """

    def __init__(
        self,
        setting: Setting,
        block: Attention | LatentAttention,
        *,
        kv_heads: Real,
        cached_values: Real,
        key_size: int,
        value_size: int,
    ) -> None:
        layout, values, precision = setting.layout, setting.values, setting.precision
        super().__init__(setting, block, layout.head_chips)
        weights = setting.model.format_of(block, "self_attn.o_proj", precision.weights)
        self._path = datapath(precision.kv, precision.inputs(weights, values), values)
        self._window, self._chunked = (block.window, block.chunked) if isinstance(block, Attention) else (0, False)
        self._heads, self._kv_heads = share(block.heads, layout.head_chips), kv_heads
        self._sizes = key_size, value_size
        self._entry_bytes = cached_values * precision.kv.bits_per_value / 8
        self._widening_ops = setting.software.widening_ops * cached_values if self._path.widens else 0.0
        self._latency: Real = 0.0
        # Chips that hold parts of one context merge their heads' partial outputs.
        self._merge = setting.network.cost("all-reduce", layout.cp, stride=layout.head_chips)
        self._rejoin = setting.network.cost("all-gather", layout.cp, stride=layout.head_chips)
        self._merge_bytes = self._heads * value_size * ACTIVATION_BYTES
        if setting.model.parallel_blocks:
            self.reduce = Cost()

    def _kept(self, context: Real) -> Real:
        """Tokens of a context that this chip holds. A chunk is taken at its fullest."""
        return share(minimum(context, self._window) if self._window else context, self.setting.layout.cp)

    def cache_bytes(self, context: Real) -> Real:
        return self._kept(context) * self._entry_bytes

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        parts, tokens, rows, sends = self.setting.layout.cp, load.tokens, load.rows, []
        if not is_exactly(parts, 1):
            sends += transfers(self._merge, tokens * self._merge_bytes, load)
            if not load.decoding:
                # In decode every part projects the few new tokens itself. A prompt is shared out and rejoined.
                sends += transfers(self._rejoin, tokens * self.token_bytes, load)
                tokens = share(tokens, parts)
                rows = round_up(tokens, self.setting.values["tensor.rows"])
        projections = self.matmuls.works("projections", load, tokens, rows)
        inner = self._heads * sum(self._sizes)
        written = self.elementwise(load, kernels=2, inner=inner, kv_bytes=self._entry_bytes / parts)
        return [*projections, written], sends + transfers(self.reduce, tokens * self.token_bytes, load)

    def attend(self, load: Load) -> list[Work]:
        work = self._decode(load) if load.decoding else self._prefill(load)
        # One kernel works on slices of the context side by side, and a second merges their results.
        work.datapath, work.fill, work.kernels, work.latency = self._path, load.fill, 2, self._latency
        return [work]

    def _pair_ops(self, key_size: int, value_size: int) -> Real:
        """Padded operations for one query row and one cached token: a score, and a share of the output."""
        return 2 * (round_up(key_size, self._path.depth) + round_up(value_size, self.setting.values["tensor.columns"]))

    def _decode(self, load: Load) -> Work:
        # The unit is one cached token of one request. Only the heads that share a cache can share
        # the tensor unit's rows: other requests have other caches, so batching does not help here.
        values, queries = self.setting.values, self._heads * load.new
        rows = self._kv_heads * round_up(queries / self._kv_heads, values["tensor.rows"])
        return Work(
            "attention",
            units=load.requests * self._kept(load.cached),
            kv_bytes=self._entry_bytes,
            tensor_ops=rows * self._pair_ops(*self._sizes),
            useful_ops=queries * 2 * sum(self._sizes),
            vector_ops=queries * values["compute.softmax_ops"] + self._widening_ops,
        )

    def _prefill(self, load: Load) -> Work:
        # The unit is one request.
        values = self.setting.values
        pairs = (self._pairs(load.cached + load.new) - self._pairs(load.cached)) / self.setting.layout.cp
        queries = self._heads / self._kv_heads * load.new
        scores, read = self._heads * pairs, self._kept(load.cached)
        return Work(
            "attention",
            units=load.requests,
            kv_bytes=read * self._entry_bytes,
            tensor_ops=scores * round_up(queries, values["tensor.rows"]) / queries * self._pair_ops(*self._sizes),
            useful_ops=scores * 2 * sum(self._sizes),
            vector_ops=scores * values["compute.softmax_ops"] + read * self._widening_ops,
        )

    def _pairs(self, tokens: Real) -> Real:
        """Query and key pairs in a sequence, each token seeing itself and those in reach before it."""
        if self._chunked and self._window:
            chunks = floor(tokens / self._window)
            return chunks * _triangle(self._window) + _triangle(tokens - chunks * self._window)
        return _triangle(tokens) - (_triangle(maximum(tokens - self._window, 0.0)) if self._window else 0.0)


def _triangle(n: Real) -> Real:
    return n * (n + 1) / 2


class AttentionShard(CachingShard):
    """Attention with KV heads. With more chips than KV heads, each chip still holds a whole one."""

    def __init__(self, setting: Setting, block: Attention) -> None:
        kv_heads, size = share(block.kv_heads, setting.layout.head_chips), block.head_size
        super().__init__(
            setting,
            block,
            kv_heads=kv_heads,
            cached_values=2 * size * kv_heads,
            key_size=size,
            value_size=size,
        )


class LatentShard(CachingShard):
    """Latent attention. Every head needs the whole latent, so cutting the heads does not cut the cache.

    In decode the heads work on the latent itself, with its expansion folded into their queries and outputs.
    """

    def __init__(self, setting: Setting, block: LatentAttention) -> None:
        width = block.cached_values
        super().__init__(setting, block, kv_heads=1.0, cached_values=width, key_size=width, value_size=block.latent)
        self._block = block
        self._latency = setting.software.latent_latency

    def _prefill(self, load: Load) -> Work:
        # For many new tokens it is cheaper to expand the cache into keys and values, and work on those.
        work, block = super()._prefill(load), self._block
        narrower = (block.key_size + block.rotary + block.value_size) / sum(self._sizes)
        expansion = self._kept(load.cached) * self._heads * 2 * block.latent * (block.key_size + block.value_size)
        expanded = work.tensor_ops * narrower + expansion
        work.useful_ops = where(expanded < work.tensor_ops, work.useful_ops * narrower + expansion, work.useful_ops)
        work.tensor_ops = minimum(expanded, work.tensor_ops)
        return work


class LinearShard(Shard):
    """Linear attention. Its state is read and written whole at each step, whatever the context."""

    def __init__(self, setting: Setting, block: LinearAttention) -> None:
        chips = setting.layout.head_chips
        super().__init__(setting, block, chips)
        self._state_bytes = block.state_bytes / chips
        self._inner = (block.channels + block.value_heads * block.value_size) / chips
        self._ops = _RECURRENCE_OPS * block.state_values / chips
        weights = setting.model.format_of(block, "linear_attn.out_proj", setting.precision.weights)
        self._path = datapath(FORMATS["bf16"], setting.precision.inputs(weights, setting.values), setting.values)

    def cache_bytes(self, context: Real) -> Real:
        return self._state_bytes

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        state = Work("attention", load.requests, kv_bytes=2 * self._state_bytes, kernels=1, fill=load.fill)
        if load.decoding:
            state.vector_ops = self._ops * load.new
        else:
            # A prompt is processed in chunks, which turns the recurrence into matrix products.
            state.tensor_ops = state.useful_ops = self._ops * load.new
            state.datapath = self._path
        projections = self.matmuls.works("projections", load, load.tokens, load.rows)
        return [*projections, state, self.elementwise(load, kernels=2, inner=self._inner)], self.summed(load)
