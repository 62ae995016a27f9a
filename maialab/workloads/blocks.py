"""The halves of a decoder layer, as shapes.

A layer has a mixer, which lets a token see the tokens before it (some kind of attention), and a
feed-forward block, which works on each token alone (dense, or a mixture of experts).
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Split: TypeAlias = Literal["outputs", "inputs", "kv_heads", "none"]

# In a block's `wide` set, this stands for its norms and biases.
VECTORS = "norms and biases"


@dataclass(frozen=True)
class Matrix:
    """One weight matrix.

    Attributes:
        name: Its module's path in a Llama-style checkpoint, within the layer.
        inputs, outputs: Its shape.
        split: What tensor parallelism divides. `kv_heads` divides the outputs, but never a head.
        bias: Whether it adds a vector to its outputs.
        fused: Whether it runs in the kernel of the matrix before it.
    """

    name: str
    inputs: int
    outputs: int
    split: Split
    bias: bool = False
    fused: bool = False

    @property
    def parameters(self) -> int:
        """Weights and bias."""
        return (self.inputs + self.bias) * self.outputs


@dataclass(frozen=True, kw_only=True)
class Block:
    """What all blocks have.

    Attributes:
        hidden: Width of the residual stream.
        vectors: Parameters outside the matrices, such as norms. Every chip holds them all.
        wide: Names of the matrices that the checkpoint excludes from quantization.
    """

    hidden: int
    vectors: int = 0
    wide: frozenset[str] = frozenset()

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        """The matrices that every token passes through."""
        raise NotImplementedError

    @property
    def expert_matrices(self) -> tuple[Matrix, ...]:
        """The matrices of one routed expert."""
        return ()

    @property
    def parameters(self) -> int:
        """Stored parameters."""
        return self.vectors + sum(matrix.parameters for matrix in self.matrices)

    @property
    def active_parameters(self) -> int:
        """Parameters that one token uses."""
        return self.parameters


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    """Multi-head, grouped-query or multi-query attention, which differ only in `kv_heads`.

    Attributes:
        window: The most tokens that it looks at, and so keeps; 0 for all of them.
        chunked: Whether the window is a fixed chunk of the sequence, not the latest tokens.
        gated: Whether the query projection also makes a gate for the output.
    """

    heads: int
    kv_heads: int
    head_size: int
    window: int = 0
    chunked: bool = False
    bias: bool = False
    output_bias: bool = False
    gated: bool = False

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return (
            Matrix("self_attn.q_proj", self.hidden, queries * (1 + self.gated), "outputs", self.bias),
            Matrix("self_attn.k_proj", self.hidden, keys, "kv_heads", self.bias, fused=True),
            Matrix("self_attn.v_proj", self.hidden, keys, "kv_heads", self.bias, fused=True),
            Matrix("self_attn.o_proj", queries, self.hidden, "inputs", self.output_bias),
        )

    @property
    def cached_values(self) -> int:
        """Values cached per token: a key and a value for each KV head."""
        return 2 * self.kv_heads * self.head_size

    def __str__(self) -> str:
        kind = {1: "multi-query", self.heads: "multi-head"}.get(self.kv_heads, "grouped-query")
        reach = f", {'chunks' if self.chunked else 'window'} of {self.window:,}" if self.window else ""
        return f"{kind} attention: {self.heads} query and {self.kv_heads} KV heads of {self.head_size}{reach}"


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Block):
    """Multi-head latent attention: all heads share one compressed vector per token.

    Attributes:
        latent: Width of the compressed key and value.
        rotary: Width of the key part that carries position, which is cached beside it.
        key_size, value_size: A head's key (without the rotary part) and value, once expanded.
        query_latent: Width that queries are compressed to on the way; 0 if they are not.
    """

    heads: int
    latent: int
    rotary: int
    key_size: int
    value_size: int
    query_latent: int = 0

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        queries = self.heads * (self.key_size + self.rotary)
        query: tuple[Matrix, ...] = (Matrix("self_attn.q_proj", self.hidden, queries, "outputs"),)
        if self.query_latent:
            query = (
                Matrix("self_attn.q_a_proj", self.hidden, self.query_latent, "none", fused=True),
                Matrix("self_attn.q_b_proj", self.query_latent, queries, "outputs"),
            )
        return (
            Matrix("self_attn.kv_a_proj_with_mqa", self.hidden, self.cached_values, "none"),
            *query,
            Matrix("self_attn.kv_b_proj", self.latent, self.heads * (self.key_size + self.value_size), "outputs"),
            Matrix("self_attn.o_proj", self.heads * self.value_size, self.hidden, "inputs"),
        )

    @property
    def cached_values(self) -> int:
        """Values cached per token. There is no separate key and value."""
        return self.latent + self.rotary

    def __str__(self) -> str:
        return f"latent attention: {self.heads} heads over a latent of {self.latent} + {self.rotary}"


@dataclass(frozen=True, kw_only=True)
class LinearAttention(Block):
    """A gated delta-rule layer. It keeps a state of fixed size in place of a cache."""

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

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        values = self.value_heads * self.value_size
        return (
            Matrix("linear_attn.in_proj_qkvz", self.hidden, self.channels + values, "outputs"),
            Matrix("linear_attn.in_proj_ba", self.hidden, 2 * self.value_heads, "outputs", fused=True),
            Matrix("linear_attn.conv1d", self.convolution, self.channels, "outputs"),
            Matrix("linear_attn.out_proj", values, self.hidden, "inputs"),
        )

    @property
    def state_values(self) -> int:
        """Values in the recurrent state: a matrix for each value head."""
        return self.value_heads * self.key_size * self.value_size

    @property
    def state_bytes(self) -> int:
        """Bytes kept per request: the state, and the convolution's last inputs in 16 bits."""
        return self.state_values * self.state_bits // 8 + 2 * self.channels * (self.convolution - 1)

    def __str__(self) -> str:
        return f"linear attention: {self.value_heads} states of {self.key_size} × {self.value_size}"


def _network(path: str, hidden: int, width: int, *, gated: bool, bias: bool) -> tuple[Matrix, ...]:
    up = Matrix(f"{path}.up_proj", hidden, width, "outputs", bias)
    gate = Matrix(f"{path}.gate_proj", hidden, width, "outputs", bias, fused=True)
    down = Matrix(f"{path}.down_proj", width, hidden, "inputs", bias)
    return (up, gate, down) if gated else (up, down)


@dataclass(frozen=True, kw_only=True)
class FeedForward(Block):
    """A dense feed-forward network: three matrices if it is gated, two if it is plain."""

    width: int
    gated: bool = True
    bias: bool = False

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return _network("mlp", self.hidden, self.width, gated=self.gated, bias=self.bias)

    def __str__(self) -> str:
        return f"{'gated' if self.gated else 'plain'} FFN of width {self.width:,}"


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    """A mixture of gated experts, of which a router chooses a few for each token.

    Attributes:
        count, chosen, width: Routed experts, how many a token visits, and the width of each.
        shared_width: Total width of the experts that every token visits.
        shared_gate: Whether a learned gate scales the shared expert's output.
    """

    count: int
    chosen: int
    width: int
    shared_width: int = 0
    shared_gate: bool = False
    bias: bool = False

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        router = Matrix("mlp.gate", self.hidden, self.count, "none", self.bias)
        gate = Matrix("mlp.shared_expert_gate", self.hidden, 1, "none", fused=True)
        shared = _network("mlp.shared_experts", self.hidden, self.shared_width, gated=True, bias=self.bias)
        return (router, *([gate] if self.shared_gate else []), *(shared if self.shared_width else ()))

    @property
    def expert_matrices(self) -> tuple[Matrix, ...]:
        return _network("mlp.experts", self.hidden, self.width, gated=True, bias=self.bias)

    @property
    def expert_parameters(self) -> int:
        """Parameters in one routed expert."""
        return sum(matrix.parameters for matrix in self.expert_matrices)

    @property
    def parameters(self) -> int:
        return super().parameters + self.count * self.expert_parameters

    @property
    def active_parameters(self) -> int:
        return super().parameters + self.chosen * self.expert_parameters

    def __str__(self) -> str:
        shared = f", and a shared width of {self.shared_width:,}" if self.shared_width else ""
        return f"{self.chosen} of {self.count} experts of width {self.width:,}{shared}"


@dataclass(frozen=True, kw_only=True)
class Embedding(Block):
    """The table that turns tokens into vectors. A step looks rows up; it multiplies nothing."""

    vocabulary: int

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return (Matrix("embed_tokens", self.hidden, self.vocabulary, "outputs"),)


@dataclass(frozen=True, kw_only=True)
class Head(Block):
    """The matrix that scores every word of the vocabulary. If `tied`, it is the embedding table."""

    vocabulary: int
    tied: bool = False
    bias: bool = False

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return (Matrix("lm_head", self.hidden, self.vocabulary, "outputs", self.bias),)

    @property
    def parameters(self) -> int:
        return super().parameters - self.tied * self.hidden * self.vocabulary


Mixer: TypeAlias = Attention | LatentAttention | LinearAttention
Layer: TypeAlias = tuple[Mixer, FeedForward | Experts]
