"""Attention over a KV cache."""

from dataclasses import dataclass, replace
from functools import cached_property

from maialab._support.arrays import Mask, Real, anywhere, ceil_div, floor, maximum, minimum, remainder
from maialab.workloads.blocks.block import Matrix, ModelBlock, collective
from maialab.workloads.layout import Layout, Load, Sharding
from maialab.workloads.operators import ACTIVATION_BYTES, CachedAttention, Operator


@dataclass(frozen=True, kw_only=True)
class CachingBlock(ModelBlock):
    """What all attention over a cache has: its heads are cut over some chips, and its context over others.

    Attributes:
        window: The most tokens that it looks at, and so keeps; 0 for all of them.
        chunked: Whether the window is a fixed chunk of the sequence, not the latest tokens.
    """

    heads: int
    window: int = 0
    chunked: bool = False

    def values_per_token(self, layout: Layout) -> Real:
        """Values that the fullest chip caches for a token."""
        raise NotImplementedError

    def attend(self, sharding: Sharding, load: Load) -> CachedAttention:
        """The operator that reads the cache."""
        raise NotImplementedError

    @property
    def head_widths(self) -> tuple[int, int]:
        """Of a head's query and of its output, as they meet the cache in decode."""
        raise NotImplementedError

    @property
    def cached_values(self) -> int:
        """Values cached per token, unsharded."""
        return int(self.values_per_token(Layout()))

    def chips(self, layout: Layout) -> Real:
        return layout.head_chips

    def indivisible(self, layout: Layout) -> Mask:
        return remainder(self.heads, layout.head_chips) > 0

    def cache_bytes(self, sharding: Sharding, context: Real) -> Real:
        return self.kept(sharding.layout, context) * self._entry_bytes(sharding)

    def unwindowed(self) -> ModelBlock:
        return replace(self, window=0)

    def _entry_bytes(self, sharding: Sharding) -> Real:
        return self.values_per_token(sharding.layout) * (sharding.precision.kv.bits_per_value / 8)

    def kept(self, layout: Layout, context: Real) -> Real:
        """Tokens of a context that the fullest chip holds. A chunk is taken at its fullest."""
        return ceil_div(minimum(context, float(self.window)) if self.window else context, layout.cp)

    def scores(self, layout: Layout, load: Load) -> Real:
        """One head's scores for one request, on that chip. In a prompt each token sees itself and those before it."""
        if load.decoding:
            return load.new * self.kept(layout, load.cached)
        return (self._pairs(load.cached + load.new) - self._pairs(load.cached)) / layout.cp

    def _pairs(self, tokens: Real) -> Real:
        if self.chunked and self.window:
            chunks = floor(tokens / self.window)
            return chunks * _triangle(self.window) + _triangle(tokens - chunks * self.window)
        return _triangle(tokens) - (_triangle(maximum(tokens - self.window, 0.0)) if self.window else 0.0)

    def operators(self, sharding: Sharding, load: Load) -> list[Operator]:
        layout = sharding.layout
        rows = load.tokens
        heads = ceil_div(self.heads, layout.head_chips)
        merge: list[Operator] = []
        if anywhere(layout.cp > 1):
            # Chips that hold parts of one context merge their heads' partial outputs.
            sizes = {"all-reduce": load.tokens * (heads * self.head_widths[1] * ACTIVATION_BYTES)}
            if not load.decoding:
                # In decode every part projects the few new tokens itself. A prompt is shared out and rejoined.
                sizes["all-gather"] = load.tokens * (self.hidden * ACTIVATION_BYTES)
                rows = ceil_div(rows, layout.cp)
            for name, size in sizes.items():
                merge += collective({name: size}, layout.cp, load.mean_group, stride=layout.head_chips)
        written = self._entry_bytes(sharding) / layout.cp
        *inward, outward = self.products("projections", sharding, load, rows)
        return [
            self.elementwise(load, functions=2, inner=heads * sum(self.head_widths), kv_bytes=written),
            *inward,
            self.attend(sharding, load),
            *merge,
            outward,
            *([] if sharding.parallel_blocks else self.all_reduce(sharding, load, rows)),
        ]


def _triangle(n: Real) -> Real:
    return n * (n + 1) / 2


@dataclass(frozen=True, kw_only=True)
class Attention(CachingBlock):
    """Multi-head, grouped-query or multi-query attention, which differ only in `kv_heads`.

    With more chips than KV heads, each chip still holds a whole one.

    Attributes:
        gated: Whether the query projection also makes a gate for the output.
    """

    kv_heads: int
    head_size: int
    bias: bool = False
    output_bias: bool = False
    gated: bool = False

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        size = self.head_size
        queries = self.heads * size
        keys = self.kv_heads * size
        return (
            Matrix("self_attn.q_proj", "attention", self.hidden, queries * (1 + self.gated), "outputs", self.bias),
            Matrix("self_attn.k_proj", "attention", self.hidden, keys, "outputs", self.bias, fused=True, unit=size),
            Matrix("self_attn.v_proj", "attention", self.hidden, keys, "outputs", self.bias, fused=True, unit=size),
            Matrix("self_attn.o_proj", "attention", queries, self.hidden, "inputs", self.output_bias),
        )

    @property
    def head_widths(self) -> tuple[int, int]:
        return self.head_size, self.head_size

    def values_per_token(self, layout: Layout) -> Real:
        return ceil_div(self.kv_heads, layout.head_chips) * (2 * self.head_size)

    def indivisible(self, layout: Layout) -> Mask:
        # KV heads are dealt out whole, or each is copied to a whole number of chips.
        chips = layout.head_chips
        kv_heads = float(self.kv_heads)
        return super().indivisible(layout) | (remainder(maximum(chips, kv_heads), minimum(chips, kv_heads)) > 0)

    def attend(self, sharding: Sharding, load: Load) -> CachedAttention:
        layout = sharding.layout
        kv_heads = ceil_div(self.kv_heads, layout.head_chips)
        group = ceil_div(self.heads, layout.head_chips) / kv_heads
        return CachedAttention(
            kind="attention",
            caches=load.requests * kv_heads,
            queries=group * load.new,
            cached=self.kept(layout, load.cached),
            scores=group * self.scores(layout, load),
            key_size=float(self.head_size),
            value_size=float(self.head_size),
            entry_values=2.0 * self.head_size,
            stored=sharding.precision.kv,
            arithmetic=sharding.precision.attention,
            mean_load=load.mean_group,
        )

    def __str__(self) -> str:
        kind = {1: "multi-query", self.heads: "multi-head"}.get(self.kv_heads, "grouped-query")
        reach = f", {'chunks' if self.chunked else 'window'} of {self.window:,}" if self.window else ""
        return f"{kind} attention: {self.heads} query and {self.kv_heads} KV heads of {self.head_size}{reach}"
