"""What each `model_type` means: the layers that its config describes, and what it leaves unsaid.

Defaults and parameter counts follow the Hugging Face `transformers` implementation of each family.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from maialab.errors import InputError, UnsupportedModelError, quoted
from maialab.workloads.blocks import (
    Attention,
    Experts,
    FeedForward,
    LatentAttention,
    Layer,
    LinearAttention,
    Mixer,
)
from maialab.workloads.config import Config

FULL, SLIDING, CHUNKED, LINEAR = (
    "full_attention",
    "sliding_attention",
    "chunked_attention",
    "linear_attention",
)


@dataclass(frozen=True)
class Family:
    """How to read one `model_type`.

    Attributes:
        layers: Builds the layers from a config.
        defaults: Values of the keys that a config may leave out.
        renames: Replacements that turn a Llama-style module path into this family's.
        layer_norm: Whether its norms have a bias as well as a weight.
        learned_positions: Whether it stores a vector for each position.
    """

    layers: Callable[[Config], list[Layer]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    renames: Sequence[tuple[str, str]] = ()
    layer_norm: bool = False
    learned_positions: bool = False
    head_bias: bool = False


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
) -> list[Mixer]:
    """Each layer's mixer, by the config's `layer_types` or else the family's pattern."""
    kinds = c.per_layer("layer_types", str) or [pattern(index) for index in range(c.layers)]
    window = c.optional("sliding_window")
    if 0 < c.optional("max_position_embeddings") < window:
        window = 0
    mixers: dict[str, Mixer] = {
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


def _llama(c: Config) -> list[Layer]:
    return [(mixer, _dense(c)) for mixer in _mixers(c, _attention(c), lambda _: FULL)]


def _mistral(c: Config) -> list[Layer]:
    return [(mixer, _dense(c)) for mixer in _mixers(c, _attention(c), lambda _: SLIDING)]


def _mixtral(c: Config) -> list[Layer]:
    return [(mixer, _experts(c, "intermediate_size")) for mixer, _ in _mistral(c)]


def _llama4(c: Config) -> list[Layer]:
    # Layers with rotary positions attend within chunks. Despite its name, `no_rope_layers` flags those.
    period = c.size("no_rope_layer_interval", 4)
    rotary = c.per_layer("no_rope_layers", int) or [(i + 1) % period for i in range(c.layers)]
    mixers = _mixers(c, _attention(c), lambda i: CHUNKED if rotary[i] else FULL)
    step = c.size("interleave_moe_layer_step", 1)
    listed = c.items("moe_layers", int)
    sparse = set(range(step - 1, c.layers, step) if listed is None else listed)
    experts = replace(_experts(c, "intermediate_size"), shared_width=c.size("intermediate_size"))
    return [(m, experts if i in sparse else _dense(c, "intermediate_size_mlp")) for i, m in enumerate(mixers)]


def _qwen_mixers(c: Config, full: Attention) -> list[Mixer]:
    if not c.flag("use_sliding_window"):
        return _mixers(Config({**c.table, "sliding_window": None}, c.defaults), full, lambda _: FULL)
    first = c.size("max_window_layers", 28, least=0)
    return _mixers(c, full, lambda i: SLIDING if i >= first else FULL)


def _qwen_sparse(c: Config, mixers: list[Mixer]) -> list[Layer]:
    shared = c.optional("shared_expert_intermediate_size")
    experts = replace(_experts(c, "moe_intermediate_size"), shared_width=shared, shared_gate=bool(shared))
    dense, step = set(c.items("mlp_only_layers", int) or ()), c.size("decoder_sparse_step", 1)
    return [(m, _dense(c) if i in dense or (i + 1) % step else experts) for i, m in enumerate(mixers)]


def _qwen2(c: Config) -> list[Layer]:
    return [(m, _dense(c)) for m in _qwen_mixers(c, replace(_attention(c), bias=True, output_bias=False))]


def _qwen3(c: Config) -> list[Layer]:
    return [(m, _dense(c)) for m in _qwen_mixers(c, _attention(c, qk_norm=True))]


def _qwen2_moe(c: Config) -> list[Layer]:
    if c.flag("use_sliding_window") and not c.get("layer_types"):
        raise UnsupportedModelError("qwen2_moe with use_sliding_window needs layer_types to say which layers.")
    return _qwen_sparse(c, _qwen_mixers(c, replace(_attention(c), bias=c.flag("qkv_bias"), output_bias=False)))


def _qwen3_moe(c: Config) -> list[Layer]:
    kind = SLIDING if c.flag("use_sliding_window") else FULL
    return _qwen_sparse(c, _mixers(c, _attention(c, qk_norm=True), lambda _: kind))


def _qwen3_next(c: Config) -> list[Layer]:
    heads, size = c.size("linear_num_value_heads"), c.size("linear_value_head_dim")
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


def _gemma_local(c: Config, *, qk_norm: bool = False) -> list[Layer]:
    # Each half of a layer has a norm after it as well as before.
    full = _attention(c, qk_norm=qk_norm)
    period = c.size("sliding_window_pattern")
    mixers = _mixers(c, replace(full, vectors=full.vectors + c.hidden), lambda i: SLIDING if (i + 1) % period else FULL)
    return [(mixer, replace(_dense(c), vectors=2 * c.hidden)) for mixer in mixers]


def _gpt_oss(c: Config) -> list[Layer]:
    full = replace(_attention(c), vectors=c.hidden + c.heads)  # each head has a learned sink
    experts = replace(_experts(c, "intermediate_size"), bias=True)
    return [(mixer, experts) for mixer in _mixers(c, full, lambda i: FULL if i % 2 else SLIDING)]


def _dense_then_sparse(c: Config, mixers: Sequence[Mixer]) -> list[Layer]:
    if not c.optional("num_experts"):
        return [(mixer, _dense(c)) for mixer in mixers]
    experts = _experts(c, "moe_intermediate_size")
    experts = replace(experts, shared_width=experts.width * c.optional("n_shared_experts"))
    first, step = c.optional("first_k_dense_replace"), c.size("moe_layer_freq", 1)
    return [(m, _dense(c) if i < first or i % step else experts) for i, m in enumerate(mixers)]


def _deepseek(c: Config) -> list[Layer]:
    latent, query_latent = c.size("kv_lora_rank"), c.optional("q_lora_rank")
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


def _glm4_moe(c: Config) -> list[Layer]:
    full = replace(_attention(c, qk_norm=c.flag("use_qk_norm")), output_bias=False)
    return _dense_then_sparse(c, _mixers(c, full, lambda _: FULL))


def _classic(c: Config, mixer: Attention, *, norms: int, bias: bool) -> list[Layer]:
    """Layers with LayerNorm and a plain feed-forward network."""
    width = c.size("intermediate_size", 4 * c.hidden)
    ffn = FeedForward(hidden=c.hidden, width=width, gated=False, bias=bias, vectors=2 * c.hidden * (norms - 1))
    return [(replace(mixer, vectors=2 * c.hidden), ffn)] * c.layers


def _falcon(c: Config) -> list[Layer]:
    kv_heads, norms = 1 if c.flag("multi_query") else c.heads, 1 if c.flag("parallel_attn") else 2
    if c.flag("new_decoder_architecture"):
        kv_heads = c.size("num_kv_heads", c.heads)
        norms = c.size("num_ln_in_parallel_attn", 2, most=2)
    bias = c.flag("bias")
    return _classic(c, replace(_attention(c, kv_heads=kv_heads), bias=bias, output_bias=bias), norms=norms, bias=bias)


def _fused(path: str) -> list[tuple[str, str]]:
    return [(f"self_attn.{letter}_proj", path) for letter in "qkv"]


_TIED = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256, "vocab_size": 256000, "max_position_embeddings": 8192}
_GEMMA2 = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA3 = _GEMMA2 | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6}
_OLD_PATH = ("model.layers", "transformer.h")
_ONE_SHARED = ("shared_experts", "shared_expert")
_QWEN3 = Family(_qwen3, {"head_dim": 128})
_DEEPSEEK = Family(_deepseek, {"q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1})

FAMILIES: Mapping[str, Family] = {
    "deepseek_v2": Family(_deepseek, {"q_lora_rank": 1536}),
    "deepseek_v3": _DEEPSEEK,
    "falcon": Family(
        _falcon,
        _TIED | {"multi_query": True, "parallel_attn": True},
        [
            _OLD_PATH,
            *_fused("self_attention.query_key_value"),
            ("self_attn.o_proj", "self_attention.dense"),
            ("up_proj", "dense_h_to_4h"),
            ("down_proj", "dense_4h_to_h"),
        ],
        layer_norm=True,
    ),
    "gemma": Family(_llama, _GEMMA),
    "gemma2": Family(_gemma_local, _GEMMA2 | {"sliding_window_pattern": 2}),
    "gemma3": Family(lambda c: _gemma_local(c, qk_norm=True), _GEMMA3),
    "glm4_moe": Family(_glm4_moe, {"first_k_dense_replace": 1, "n_shared_experts": 1}),
    "gpt2": Family(
        lambda c: _classic(c, _attention(c), norms=2, bias=True),
        _TIED | {"attention_bias": True},
        [
            _OLD_PATH,
            *_fused("attn.c_attn"),
            ("self_attn.o_proj", "attn.c_proj"),
            ("up_proj", "c_fc"),
            ("down_proj", "c_proj"),
        ],
        layer_norm=True,
        learned_positions=True,
    ),
    "gpt_oss": Family(
        _gpt_oss,
        {"attention_bias": True, "head_dim": 64, "sliding_window": 128},
        [("mlp.gate", "mlp.router")],
    ),
    "gptj": Family(
        lambda c: _classic(c, _attention(c), norms=1, bias=True),
        {"parallel_attn": True},
        [
            _OLD_PATH,
            ("self_attn", "attn"),
            ("o_proj", "out_proj"),
            ("up_proj", "fc_in"),
            ("down_proj", "fc_out"),
        ],
        layer_norm=True,
        head_bias=True,
    ),
    "kimi_k2": _DEEPSEEK,
    "llama": Family(_llama),
    "llama4": Family(
        _llama4,
        {"attention_chunk_size": 8192, "head_dim": 128},
        [("mlp.gate", "feed_forward.router"), ("mlp", "feed_forward"), _ONE_SHARED],
    ),
    "mistral": Family(_mistral, {"sliding_window": 4096, "num_key_value_heads": 8}),
    "mixtral": Family(
        _mixtral,
        {"num_key_value_heads": 8},
        [("mlp", "block_sparse_moe"), ("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")],
    ),
    "phi3": Family(
        _mistral,
        renames=[*_fused("self_attn.qkv_proj"), ("gate_proj", "gate_up_proj"), ("up_proj", "gate_up_proj")],
    ),
    "qwen2": Family(_qwen2),
    "qwen2_moe": Family(_qwen2_moe, {"qkv_bias": True}, [_ONE_SHARED]),
    "qwen3": _QWEN3,
    "qwen3_moe": Family(_qwen3_moe),
    "qwen3_next": Family(_qwen3_next, {"head_dim": 256}, [_ONE_SHARED]),
    "qwen3_vl": _QWEN3,
    "qwen3_vl_moe": Family(_qwen3_moe),
}
