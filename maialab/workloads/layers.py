"""The layers that a config describes. Each public function is named for the first family that it reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from maialab._support.errors import InputError, UnsupportedModelError, quoted
from maialab.workloads.blocks import (
    Attention,
    Experts,
    FeedForward,
    LatentAttention,
    Layer,
    LinearAttention,
    ModelBlock,
)
from maialab.workloads.config import Config

FULL = "full_attention"
SLIDING = "sliding_attention"
CHUNKED = "chunked_attention"
LINEAR = "linear_attention"


def _attention(c: Config, *, qk_norm: bool = False, kv_heads: int = 0) -> Attention:
    kv_heads = kv_heads or c.size("num_key_value_heads", c.heads)
    if c.heads % kv_heads:
        raise InputError(f"{c.heads} query heads do not divide among {kv_heads} KV heads.")
    if c.get("head_dim") is None and c.hidden % c.heads:
        raise InputError(f"hidden_size {c.hidden} does not divide among {c.heads} heads; head_dim is missing.")
    size = c.size("head_dim", c.hidden // c.heads)
    bias = c.flag("attention_bias")
    vectors = c.hidden + 2 * size * qk_norm
    return Attention(
        hidden=c.hidden,
        heads=c.heads,
        kv_heads=kv_heads,
        head_size=size,
        bias=bias,
        output_bias=bias,
        vectors=vectors,
    )


def _mixers(
    c: Config, full: Attention, pattern: Callable[[int], str], linear: LinearAttention | None = None
) -> list[ModelBlock]:
    """Each layer's mixer, by the config's `layer_types` or else the family's pattern."""
    kinds = c.per_layer("layer_types", str) or [pattern(index) for index in range(c.layers)]
    window = c.optional("sliding_window")
    if 0 < c.optional("max_position_embeddings") < window:
        window = 0
    mixers: dict[str, ModelBlock] = {
        FULL: full,
        SLIDING: replace(full, window=window),
        CHUNKED: replace(full, window=c.optional("attention_chunk_size"), chunked=True),
        **({LINEAR: linear} if linear else {}),
    }
    if unknown := sorted(set(kinds) - set(mixers)):
        raise UnsupportedModelError(f"layers of type {quoted(unknown[0])} are not modelled in this family.")
    return [mixers[kind] for kind in kinds]


def _dense(c: Config, key: str = "intermediate_size") -> FeedForward:
    return FeedForward(hidden=c.hidden, width=c.size(key), bias=c.flag("mlp_bias"), vectors=c.hidden)


def _experts(c: Config, key: str) -> Experts:
    count = c.size("num_experts")
    chosen = c.size("num_experts_per_tok", most=count)
    return Experts(hidden=c.hidden, count=count, chosen=chosen, width=c.size(key), vectors=c.hidden)


def llama(c: Config) -> list[Layer]:
    return [(mixer, _dense(c)) for mixer in _mixers(c, _attention(c), lambda _: FULL)]


def mistral(c: Config) -> list[Layer]:
    return [(mixer, _dense(c)) for mixer in _mixers(c, _attention(c), lambda _: SLIDING)]


def mixtral(c: Config) -> list[Layer]:
    return [(mixer, _experts(c, "intermediate_size")) for mixer, _ in mistral(c)]


def llama4(c: Config) -> list[Layer]:
    # Layers with rotary positions attend within chunks. Despite its name, `no_rope_layers` flags those.
    period = c.size("no_rope_layer_interval", 4)
    rotary = c.per_layer("no_rope_layers", int) or [(i + 1) % period for i in range(c.layers)]
    mixers = _mixers(c, _attention(c), lambda i: CHUNKED if rotary[i] else FULL)
    step = c.size("interleave_moe_layer_step", 1)
    listed = c.items("moe_layers", int)
    sparse = set(range(step - 1, c.layers, step) if listed is None else listed)
    experts = replace(_experts(c, "intermediate_size"), shared_width=c.size("intermediate_size"))
    return [(m, experts if i in sparse else _dense(c, "intermediate_size_mlp")) for i, m in enumerate(mixers)]


def _qwen_mixers(c: Config, full: Attention) -> list[ModelBlock]:
    if not c.flag("use_sliding_window"):
        return _mixers(Config({**c.table, "sliding_window": None}, c.defaults), full, lambda _: FULL)
    first = c.size("max_window_layers", 28, least=0)
    return _mixers(c, full, lambda i: SLIDING if i >= first else FULL)


def _qwen_sparse(c: Config, mixers: list[ModelBlock]) -> list[Layer]:
    shared = c.optional("shared_expert_intermediate_size")
    experts = replace(_experts(c, "moe_intermediate_size"), shared_width=shared, shared_gate=bool(shared))
    dense = set(c.items("mlp_only_layers", int) or ())
    step = c.size("decoder_sparse_step", 1)
    return [(m, _dense(c) if i in dense or (i + 1) % step else experts) for i, m in enumerate(mixers)]


def qwen2(c: Config) -> list[Layer]:
    return [(m, _dense(c)) for m in _qwen_mixers(c, replace(_attention(c), bias=True, output_bias=False))]


def qwen3(c: Config) -> list[Layer]:
    return [(m, _dense(c)) for m in _qwen_mixers(c, _attention(c, qk_norm=True))]


def qwen2_moe(c: Config) -> list[Layer]:
    if c.flag("use_sliding_window") and not c.get("layer_types"):
        raise UnsupportedModelError("qwen2_moe with use_sliding_window needs layer_types to say which layers.")
    return _qwen_sparse(c, _qwen_mixers(c, replace(_attention(c), bias=c.flag("qkv_bias"), output_bias=False)))


def qwen3_moe(c: Config) -> list[Layer]:
    kind = SLIDING if c.flag("use_sliding_window") else FULL
    return _qwen_sparse(c, _mixers(c, _attention(c, qk_norm=True), lambda _: kind))


def qwen3_next(c: Config) -> list[Layer]:
    heads = c.size("linear_num_value_heads")
    size = c.size("linear_value_head_dim")
    linear = LinearAttention(
        hidden=c.hidden,
        key_heads=c.size("linear_num_key_heads"),
        value_heads=heads,
        key_size=c.size("linear_key_head_dim"),
        value_size=size,
        convolution=c.size("linear_conv_kernel_dim"),
        state_bits=16 if c.get("mamba_ssm_dtype") in ("bfloat16", "float16") else 32,
        vectors=c.hidden + 2 * heads + size,
    )
    full = replace(_attention(c, qk_norm=True), gated=True)
    period = c.size("full_attention_interval", 4)
    return _qwen_sparse(c, _mixers(c, full, lambda i: LINEAR if (i + 1) % period else FULL, linear))


def gemma2(c: Config, *, qk_norm: bool = False) -> list[Layer]:
    # Each half of a layer has a norm after it as well as before.
    full = _attention(c, qk_norm=qk_norm)
    period = c.size("sliding_window_pattern")
    mixers = _mixers(c, replace(full, vectors=full.vectors + c.hidden), lambda i: SLIDING if (i + 1) % period else FULL)
    return [(mixer, replace(_dense(c), vectors=2 * c.hidden)) for mixer in mixers]


def gpt_oss(c: Config) -> list[Layer]:
    full = replace(_attention(c), vectors=c.hidden + c.heads)  # each head has a learned sink
    experts = replace(_experts(c, "intermediate_size"), bias=True)
    return [(mixer, experts) for mixer in _mixers(c, full, lambda i: FULL if i % 2 else SLIDING)]


def _dense_then_sparse(c: Config, mixers: Sequence[ModelBlock]) -> list[Layer]:
    if not c.optional("num_experts"):
        return [(mixer, _dense(c)) for mixer in mixers]
    experts = _experts(c, "moe_intermediate_size")
    experts = replace(experts, shared_width=experts.width * c.optional("n_shared_experts"))
    first = c.optional("first_k_dense_replace")
    step = c.size("moe_layer_freq", 1)
    return [(m, _dense(c) if i < first or i % step else experts) for i, m in enumerate(mixers)]


def deepseek(c: Config) -> list[Layer]:
    latent = c.size("kv_lora_rank")
    query_latent = c.optional("q_lora_rank")
    mixer = LatentAttention(
        hidden=c.hidden,
        heads=c.heads,
        latent=latent,
        rotary=c.size("qk_rope_head_dim", least=0),
        key_size=c.size("qk_nope_head_dim"),
        value_size=c.size("v_head_dim"),
        query_latent=query_latent,
        vectors=c.hidden + latent + query_latent,
    )
    return _dense_then_sparse(c, [mixer] * c.layers)


def glm4_moe(c: Config) -> list[Layer]:
    full = replace(_attention(c, qk_norm=c.flag("use_qk_norm")), output_bias=False)
    return _dense_then_sparse(c, _mixers(c, full, lambda _: FULL))


def _classic(c: Config, mixer: Attention, *, norms: int, bias: bool) -> list[Layer]:
    """Layers with LayerNorm and a plain feed-forward network."""
    width = c.size("intermediate_size", 4 * c.hidden)
    ffn = FeedForward(hidden=c.hidden, width=width, gated=False, bias=bias, vectors=2 * c.hidden * (norms - 1))
    return [(replace(mixer, vectors=2 * c.hidden), ffn)] * c.layers


def falcon(c: Config) -> list[Layer]:
    kv_heads = 1 if c.flag("multi_query") else c.heads
    norms = 1 if c.flag("parallel_attn") else 2
    if c.flag("new_decoder_architecture"):
        kv_heads = c.size("num_kv_heads", c.heads)
        norms = c.size("num_ln_in_parallel_attn", 2, most=2)
    bias = c.flag("bias")
    return _classic(c, replace(_attention(c, kv_heads=kv_heads), bias=bias, output_bias=bias), norms=norms, bias=bias)


def gpt2(c: Config) -> list[Layer]:
    return _classic(c, _attention(c), norms=2, bias=True)


def gptj(c: Config) -> list[Layer]:
    return _classic(c, _attention(c), norms=1, bias=True)
