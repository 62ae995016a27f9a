"""Multi-head latent attention."""

from dataclasses import dataclass
from functools import cached_property

from maialab._support.arrays import Real, ceil_div, where
from maialab.workloads.blocks.attention import CachingBlock
from maialab.workloads.blocks.block import Matrix
from maialab.workloads.layout import Layout, Load, Sharding
from maialab.workloads.operators import CachedAttention


@dataclass(frozen=True, kw_only=True)
class LatentAttention(CachingBlock):
    """All heads share one compressed vector per token, so cutting the heads does not cut the cache.

    In decode the heads work on the latent itself, with its expansion folded into their queries and outputs.

    Attributes:
        latent: Width of the compressed key and value.
        rotary: Width of the key part that carries position, which is cached beside it.
        key_size, value_size: A head's key (without the rotary part) and value, once expanded.
        query_latent: Width that queries are compressed to on the way; 0 if they are not.
    """

    latent: int
    rotary: int
    key_size: int
    value_size: int
    query_latent: int = 0

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        queries = self.heads * (self.key_size + self.rotary)
        expanded = self.heads * (self.key_size + self.value_size)
        query: tuple[Matrix, ...] = (Matrix("self_attn.q_proj", "attention", self.hidden, queries, "outputs"),)
        if self.query_latent:
            query = (
                Matrix("self_attn.q_a_proj", "attention", self.hidden, self.query_latent, "none", fused=True),
                Matrix("self_attn.q_b_proj", "attention", self.query_latent, queries, "outputs"),
            )
        return (
            Matrix("self_attn.kv_a_proj_with_mqa", "attention", self.hidden, self.latent + self.rotary, "none"),
            *query,
            Matrix("self_attn.kv_b_proj", "attention", self.latent, expanded, "outputs"),
            Matrix("self_attn.o_proj", "attention", self.heads * self.value_size, self.hidden, "inputs"),
        )

    @property
    def head_widths(self) -> tuple[int, int]:
        return self.latent + self.rotary, self.latent

    def values_per_token(self, layout: Layout) -> Real:
        return float(self.latent + self.rotary)

    def attend(self, sharding: Sharding, load: Load) -> CachedAttention:
        layout = sharding.layout
        heads = ceil_div(self.heads, layout.head_chips)
        key_size, value_size = map(float, self.head_widths)
        attention = CachedAttention(
            kind="attention",
            caches=load.requests,
            queries=heads * load.new,
            cached=self.kept(layout, load.cached),
            scores=heads * self.scores(layout, load),
            key_size=key_size,
            value_size=value_size,
            entry_values=key_size,
            stored=sharding.precision.kv,
            arithmetic=sharding.precision.attention,
            latent=True,
            mean_load=load.mean_group,
        )
        if not load.decoding:
            # For many new tokens it is cheaper to expand the cache into keys and values, and work on those.
            narrow_key = float(self.key_size + self.rotary)
            narrow_value = float(self.value_size)
            saved = 2 * attention.scores * (key_size + value_size - narrow_key - narrow_value)
            expansion = attention.cached * heads * (2 * self.latent * (self.key_size + self.value_size))
            expands = expansion < saved
            attention.key_size = where(expands, narrow_key, key_size)
            attention.value_size = where(expands, narrow_value, value_size)
            attention.expansion_ops = where(expands, expansion, 0.0)
        return attention

    def __str__(self) -> str:
        return f"latent attention: {self.heads} heads over a latent of {self.latent} + {self.rotary}"
