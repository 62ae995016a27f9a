"""Linear attention, which keeps a recurrent state."""

from dataclasses import dataclass
from functools import cached_property

from maialab._support.arrays import Mask, Real, remainder
from maialab.workloads.blocks.block import Matrix, ModelBlock
from maialab.workloads.layout import Layout, Load, Sharding
from maialab.workloads.operators import Operator, Streaming

# Operations per state value and token: decay, read, update and read again.
_RECURRENCE_OPS = 7.0


@dataclass(frozen=True, kw_only=True)
class LinearAttention(ModelBlock):
    """A gated delta-rule layer. Its state has a fixed size, and is read and written whole at each step."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    convolution: int
    state_bits: int = 32

    @property
    def channels(self) -> int:
        """Width of the queries, keys and values together, over which the short convolution runs."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        values = self.value_heads * self.value_size
        return (
            Matrix("linear_attn.in_proj_qkvz", "attention", self.hidden, self.channels + values, "outputs"),
            Matrix("linear_attn.in_proj_ba", "attention", self.hidden, 2 * self.value_heads, "outputs", fused=True),
            Matrix("linear_attn.conv1d", "norms", self.convolution, self.channels, "outputs"),
            Matrix("linear_attn.out_proj", "attention", values, self.hidden, "inputs"),
        )

    @property
    def state_values(self) -> int:
        """Values in the recurrent state: a matrix for each value head."""
        return self.value_heads * self.key_size * self.value_size

    @property
    def state_bytes(self) -> int:
        """Bytes kept per request: the state, and the convolution's last inputs in 16 bits."""
        return self.state_values * self.state_bits // 8 + 2 * self.channels * (self.convolution - 1)

    def chips(self, layout: Layout) -> Real:
        return layout.head_chips

    def indivisible(self, layout: Layout) -> Mask:
        return remainder(self.value_heads, layout.head_chips) > 0

    def cache_bytes(self, sharding: Sharding, context: Real) -> Real:
        return self.state_bytes / sharding.layout.head_chips

    def operators(self, sharding: Sharding, load: Load) -> list[Operator]:
        chips = sharding.layout.head_chips
        ops = load.tokens * (_RECURRENCE_OPS * self.state_values / chips)
        update = Streaming(
            kind="attention",
            kv_bytes=load.requests * (2 * self.state_bytes / chips),
            # A prompt is processed in chunks, which turns the recurrence into matrix products.
            vector_ops=ops if load.decoding else 0.0,
            tensor_ops=0.0 if load.decoding else ops,
            mean_load=load.mean_group,
        )
        *inward, outward = self.products("projections", sharding, load, load.tokens)
        inner = (self.channels + self.value_heads * self.value_size) / chips
        norm = self.elementwise(load, functions=2, inner=inner)
        return [norm, *inward, update, outward, *self.all_reduce(sharding, load, load.tokens)]

    def __str__(self) -> str:
        return f"linear attention: {self.value_heads} states of {self.key_size} × {self.value_size}"
