"""What each `model_type` means: how its layers are built, and what its config leaves unsaid.

Defaults and parameter counts follow the Hugging Face `transformers` implementation of each family.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from maialab.workloads import layers
from maialab.workloads.blocks import Layer
from maialab.workloads.config import Config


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


def _fused(path: str) -> list[tuple[str, str]]:
    return [(f"self_attn.{letter}_proj", path) for letter in "qkv"]


_TIED = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256, "vocab_size": 256000, "max_position_embeddings": 8192}
_GEMMA2 = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA3 = _GEMMA2 | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6}
_TRANSFORMER_H_RENAME = ("model.layers", "transformer.h")
_SHARED_EXPERT_RENAME = ("shared_experts", "shared_expert")
_QWEN3 = Family(layers.qwen3, {"head_dim": 128})
_DEEPSEEK = Family(layers.deepseek, {"q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1})

FAMILIES: Mapping[str, Family] = {
    "deepseek_v2": Family(layers.deepseek, {"q_lora_rank": 1536}),
    "deepseek_v3": _DEEPSEEK,
    "falcon": Family(
        layers.falcon,
        _TIED | {"multi_query": True, "parallel_attn": True},
        [
            _TRANSFORMER_H_RENAME,
            *_fused("self_attention.query_key_value"),
            ("self_attn.o_proj", "self_attention.dense"),
            ("up_proj", "dense_h_to_4h"),
            ("down_proj", "dense_4h_to_h"),
        ],
        layer_norm=True,
    ),
    "gemma": Family(layers.llama, _GEMMA),
    "gemma2": Family(layers.gemma2, _GEMMA2 | {"sliding_window_pattern": 2}),
    "gemma3": Family(partial(layers.gemma2, qk_norm=True), _GEMMA3),
    "glm4_moe": Family(layers.glm4_moe, {"first_k_dense_replace": 1, "n_shared_experts": 1}),
    "gpt2": Family(
        layers.gpt2,
        _TIED | {"attention_bias": True},
        [
            _TRANSFORMER_H_RENAME,
            *_fused("attn.c_attn"),
            ("self_attn.o_proj", "attn.c_proj"),
            ("up_proj", "c_fc"),
            ("down_proj", "c_proj"),
        ],
        layer_norm=True,
        learned_positions=True,
    ),
    "gpt_oss": Family(
        layers.gpt_oss,
        {"attention_bias": True, "head_dim": 64, "sliding_window": 128},
        [("mlp.gate", "mlp.router")],
    ),
    "gptj": Family(
        layers.gptj,
        {"parallel_attn": True},
        [
            _TRANSFORMER_H_RENAME,
            ("self_attn", "attn"),
            ("o_proj", "out_proj"),
            ("up_proj", "fc_in"),
            ("down_proj", "fc_out"),
        ],
        layer_norm=True,
        head_bias=True,
    ),
    "kimi_k2": _DEEPSEEK,
    "llama": Family(layers.llama),
    "llama4": Family(
        layers.llama4,
        {"attention_chunk_size": 8192, "head_dim": 128},
        [("mlp.gate", "feed_forward.router"), ("mlp", "feed_forward"), _SHARED_EXPERT_RENAME],
    ),
    "mistral": Family(layers.mistral, {"sliding_window": 4096, "num_key_value_heads": 8}),
    "mixtral": Family(
        layers.mixtral,
        {"num_key_value_heads": 8},
        [("mlp", "block_sparse_moe"), ("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")],
    ),
    "phi3": Family(
        layers.mistral,
        renames=[*_fused("self_attn.qkv_proj"), ("gate_proj", "gate_up_proj"), ("up_proj", "gate_up_proj")],
    ),
    "qwen2": Family(layers.qwen2),
    "qwen2_moe": Family(layers.qwen2_moe, {"qkv_bias": True}, [_SHARED_EXPERT_RENAME]),
    "qwen3": _QWEN3,
    "qwen3_moe": Family(layers.qwen3_moe),
    "qwen3_next": Family(layers.qwen3_next, {"head_dim": 256}, [_SHARED_EXPERT_RENAME]),
    "qwen3_vl": _QWEN3,
    "qwen3_vl_moe": Family(layers.qwen3_moe),
}
