"""From a Hugging Face `config.json` to a `Model`. What cannot be modelled is refused by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maialab._support import names
from maialab._support.errors import InputError, UnsupportedModelError, quoted
from maialab._support.files import error_context
from maialab.formats import get_format
from maialab.workloads import quantization
from maialab.workloads.blocks import Embedding, Experts, Head, LatentAttention
from maialab.workloads.config import Config
from maialab.workloads.exclusions import Exclusions
from maialab.workloads.families import FAMILIES, Family
from maialab.workloads.model import Model
from maialab.workloads.precision import Checkpoint

# Keys that change what a step does, in variants that keep a known `model_type`.
_UNMODELLED = {
    "index_topk": "sparse attention with an indexer",
    "sparse_attention_config": "sparse attention",
    "block_configs": "layers that each have their own shape",
    "hybrid_override_pattern": "state-space layers",
    "cross_attention_layers": "cross-attention",
    "add_cross_attention": "cross-attention",
    "is_encoder_decoder": "an encoder",
    "use_bidirectional_attention": "bidirectional attention",
    "num_kv_shared_layers": "a KV cache shared between layers",
}
_GENERATIVE_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_INHERITED = ("torch_dtype", "quantization_config", "tie_word_embeddings")


def read_config(table: Mapping[str, Any], name: str) -> Model:
    """The model that a parsed `config.json` describes."""
    outer = Config(table)
    architectures = outer.items("architectures", str)
    text = outer.section("text_config") or outer
    kind, family = _family(text.get("model_type") or outer.get("model_type"))
    if architectures and not any(architecture.endswith(_GENERATIVE_SUFFIXES) for architecture in architectures):
        raise UnsupportedModelError(f"the architecture {quoted(architectures[0])} does not generate text.")
    inherited = {key: outer.get(key) for key in _INHERITED if text.get(key) is None and outer.get(key) is not None}
    config = Config({**text.table, **inherited}, family.defaults)
    for key, mechanism in _UNMODELLED.items():
        if config.get(key):
            raise UnsupportedModelError(f"{key} asks for {mechanism}, which is not modelled.")
    model = _shapes(config, family, kind, name)
    for key, block_type in (("num_experts", Experts), ("kv_lora_rank", LatentAttention)):
        if config.optional(key) > 1 and not any(isinstance(block, block_type) for block in model.blocks):
            raise UnsupportedModelError(f"{key} is set, but no layer of this {kind} model would use it.")
    if scheme := config.section("quantization_config"):
        with error_context("quantization_config"):
            return _quantized(model, scheme, family)
    return model


def _family(model_type: object) -> tuple[str, Family]:
    if not isinstance(model_type, str):
        raise InputError("it has no model_type, so it is not a Hugging Face config.json.")
    kind = names.find(model_type.removesuffix("_text"), FAMILIES)
    if kind is None:
        raise UnsupportedModelError(
            f"the architecture {quoted(model_type)} is not modelled. These are: {', '.join(FAMILIES)}."
        )
    return kind, FAMILIES[kind]


def _shapes(config: Config, family: Family, kind: str, name: str) -> Model:
    hidden = config.hidden
    vocabulary = config.size("vocab_size")
    positions = config.size("max_position_embeddings") if family.learned_positions else 0
    dtype = config.get("torch_dtype")
    with error_context("torch_dtype"):
        checkpoint = Checkpoint(get_format(str(dtype or "bf16").removeprefix("torch.")))
    return Model(
        name,
        kind,
        Embedding(hidden=hidden, vocabulary=vocabulary, vectors=positions * hidden),
        tuple(family.layers(config)),
        Head(
            hidden=hidden,
            vocabulary=vocabulary,
            tied=config.flag("tie_word_embeddings"),
            bias=family.head_bias,
            vectors=hidden * (1 + family.layer_norm),
        ),
        checkpoint,
        parallel_blocks=family.layer_norm and config.flag("parallel_attn"),
        max_context=config.optional("max_position_embeddings"),
        notes=() if dtype else ("The config names no dtype, so unquantized weights are taken to be bf16.",),
    )


def _quantized(model: Model, scheme: Config, family: Family) -> Model:
    head = quantization.quantizes_head(scheme) and not model.head.tied
    checkpoint = Checkpoint(model.checkpoint.dtype, quantization.quantized_format(scheme), head)
    patterns = quantization.excluded_patterns(scheme)
    if not patterns:
        return replace(model, checkpoint=checkpoint)
    exclusions = Exclusions(patterns, family.renames, len(model.layers))
    embedding = exclusions.mark(model.embedding, "model.")
    output = exclusions.mark(model.head, "")
    layers = tuple(
        (exclusions.mark(mixer, f"model.layers.{index}."), exclusions.mark(ffn, f"model.layers.{index}."))
        for index, (mixer, ffn) in enumerate(model.layers)
    )
    return replace(model, embedding=embedding, layers=layers, head=output, checkpoint=checkpoint)
