"""A checkpoint's tensors as the inputs of `Layers`: joined, in their formats, and with the matrices packed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from maialab.arrays import Array
from maialab.chip.values import Given
from maialab.compiler.layers import blocks_of
from maialab.formats import FORMATS, Format, Packed
from maialab.reference import Network

EMBEDDING = "model.embed_tokens.weight"
_MATRICES = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "output": ("self_attn.o_proj",),
    "gate": ("mlp.gate_proj",),
    "up": ("mlp.up_proj",),
    "down": ("mlp.down_proj",),
}


def stored_format(network: Network) -> Format:
    """BF16 if that holds the checkpoint's values exactly, and otherwise FP32."""
    narrow = not any((np.ascontiguousarray(w).view(np.uint32) & 0xFFFF).any() for w in network.weights.values())
    return FORMATS["bf16" if narrow else "fp32"]


def _matrices(network: Network) -> Iterator[tuple[str, list[str]]]:
    for index in range(len(network.model.layers)):
        for name, parts in _MATRICES.items():
            yield f"{index}.{name}", [f"model.layers.{index}.{part}" for part in parts]


def inputs_of(network: Network, weights: Format, others: Format) -> dict[str, Given]:
    """The layers' matrices in one format, and the embedding, the head, the gains and the biases in another."""
    given = network.weights
    inputs: dict[str, Given] = {"embedding": Packed(given[EMBEDDING], others), "last norm": given["model.norm.weight"]}
    inputs["head"] = inputs["embedding"] if network.model.head.tied else Packed(given["lm_head.weight"], others)
    for name, parts in _matrices(network):
        inputs[name] = Packed(np.concatenate([given[f"{part}.weight"] for part in parts]), weights)
        if f"{parts[0]}.bias" in given:
            inputs[f"{name} bias"] = np.concatenate([given[f"{part}.bias"] for part in parts])
    for index in range(len(network.model.layers)):
        layer, (shape, _) = f"model.layers.{index}.", blocks_of(network.model, index)
        inputs[f"{index}.first norm"] = given[layer + "input_layernorm.weight"]
        inputs[f"{index}.second norm"] = given[layer + "post_attention_layernorm.weight"]
        if layer + "self_attn.q_norm.weight" in given:
            gains = [given[f"{layer}self_attn.{kind}_norm.weight"] for kind in "qk"]
            inputs[f"{index}.head norms"] = np.repeat(gains, [shape.heads, shape.kv_heads], axis=0)
    return inputs


def as_stored(network: Network, inputs: Mapping[str, Given]) -> Network:
    """The network with the very matrices that some inputs hold, for the numpy forward pass."""
    weights: dict[str, Array] = dict(network.weights)
    for name, parts in _matrices(network):
        edges = np.cumsum([len(weights[f"{part}.weight"]) for part in parts])
        pieces = np.split(inputs[name][:], edges[:-1])  # type: ignore[index]
        weights |= {f"{part}.weight": piece for part, piece in zip(parts, pieces, strict=True)}
    return replace(network, weights=weights)
