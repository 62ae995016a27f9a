"""A language model as shapes: no weights, only how many there are and where."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from maialab.arrays import Real, minimum, total
from maialab.formats import FORMATS, Format, get_format
from maialab.units import as_count
from maialab.workloads.blocks import (
    VECTORS,
    Attention,
    Block,
    Embedding,
    Experts,
    Head,
    LatentAttention,
    Layer,
    LinearAttention,
    Matrix,
)

MAX_TOKENS = 1e9

# Checkpoints leave these wide without saying so: they are not linear modules, or too sensitive.
_NEVER_QUANTIZED = {VECTORS, "embed_tokens", "mlp.gate", "mlp.shared_expert_gate", "linear_attn.conv1d"}


@dataclass(frozen=True)
class Checkpoint:
    """The formats that a model's weights are published in.

    Attributes:
        dtype: The format of whatever is not quantized.
        quantized: The format of the rest, if there is any.
        quantized_head: Whether that takes in the output head.
    """

    dtype: Format = FORMATS["bf16"]
    quantized: Format | None = None
    quantized_head: bool = False

    def __str__(self) -> str:
        return f"{self.quantized.name} and {self.dtype.name}" if self.quantized else self.dtype.name


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The text model of a checkpoint. Make one with `load_model`.

    Vision towers and multi-token-prediction layers are left out: a decode step does not run them.

    Attributes:
        parallel_blocks: Whether a layer's two halves read the same input, and so share one all-reduce.
        max_context: The longest context that the config declares; 0 if it declares none.
        notes: What had to be assumed because the config does not say.
        files: The readers' files that it was loaded from.

    >>> from maialab import load_model
    >>> model = load_model("deepseek-v3")
    >>> round(model.parameters / 1e9), int(model.kv_bytes(context=1, kv="bf16"))
    (671, 70272)
    """

    name: str
    family: str
    embedding: Embedding
    layers: tuple[Layer, ...]
    head: Head
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    parallel_blocks: bool = False
    max_context: int = 0
    source: str = ""
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    @cached_property
    def blocks(self) -> Mapping[Block, int]:
        """Each distinct block, and how many of it there are. The model is evaluated once for each."""
        return Counter([self.embedding, *(block for layer in self.layers for block in layer), self.head])

    @property
    def hidden(self) -> int:
        """Width of the residual stream."""
        return self.embedding.hidden

    @property
    def parameters(self) -> int:
        """Stored parameters. A router's balancing bias, which is not trained by gradient, is not counted."""
        return sum(count * block.parameters for block, count in self.blocks.items())

    @property
    def active_parameters(self) -> int:
        """Parameters on one token's path, counting the whole embedding table."""
        return sum(count * block.active_parameters for block, count in self.blocks.items())

    @property
    def experts(self) -> int:
        """Routed experts in a layer that has them; 0 for a dense model."""
        return max((block.count for block in self.blocks if isinstance(block, Experts)), default=0)

    def context_notes(self, context: float) -> list[str]:
        """A warning, if a context is longer than the model was made for."""
        if 0 < self.max_context < context:
            return [f"The context is longer than the {self.max_context:,} tokens that the model's config declares."]
        return []

    def format_of(self, block: Block, name: str, weights: Format | None) -> Format:
        """The format of one of a block's matrices, or of its `VECTORS`, when `weights` is asked for."""
        if name in block.wide:
            return self.checkpoint.dtype
        if weights:
            return weights
        wide = name in _NEVER_QUANTIZED or (name == "lm_head" and not self.checkpoint.quantized_head)
        return self.checkpoint.dtype if wide else self.checkpoint.quantized or self.checkpoint.dtype

    def matrix_bytes(self, block: Block, matrix: Matrix, weights: Format | None) -> float:
        """Bytes in one whole matrix with its scales and bias."""
        stored = self.format_of(block, matrix.name, weights).nbytes((matrix.outputs, matrix.inputs))
        return stored + self.vector_bytes(block, matrix.bias * matrix.outputs, weights)

    def vector_bytes(self, block: Block, values: int, weights: Format | None) -> float:
        """Bytes in this many of a block's norm or bias values."""
        return values * self.format_of(block, VECTORS, weights).bits_per_value / 8

    def weight_bytes(self, weights: str | Format | None = None) -> int:
        """Bytes in all the weights, unsharded, scales included. `None` means the checkpoint's own formats."""
        format = None if weights is None else get_format(weights)
        stored = 0.0
        for block, count in self.blocks.items():
            copies = [(matrix, 1) for matrix in block.matrices]
            if isinstance(block, Experts):
                copies += [(matrix, block.count) for matrix in block.expert_matrices]
            if isinstance(block, Head) and block.tied:
                copies = []
            matrices = sum(n * self.matrix_bytes(block, matrix, format) for matrix, n in copies)
            stored += count * (matrices + self.vector_bytes(block, block.vectors, format))
        return math.ceil(stored)

    def kv_bytes(self, context: object, kv: str | Format = "bf16", *, reserve_full: bool = False) -> Any:
        """Bytes of cache and state that one request needs, unsharded: an int, or an array of them.

        >>> from maialab import load_model
        >>> load_model("llama-3.1-70b").kv_bytes(context=1, kv="fp8")
        163840

        Args:
            context: Tokens cached.
            kv: The cache's format. Block scales count; a recurrent state keeps its own format.
            reserve_full: Count what an engine reserves if it gives windowed layers the full context too.
        """
        tokens = as_count("context", context, 0, MAX_TOKENS)
        value_bytes = get_format(kv).bits_per_value / 8
        parts: list[Real] = [0 * tokens]
        for block, count in self.blocks.items():
            if isinstance(block, LinearAttention):
                parts.append(count * block.state_bytes)
            elif isinstance(block, Attention | LatentAttention):
                window = block.window if isinstance(block, Attention) and not reserve_full else 0
                kept = minimum(tokens, window) if window else tokens
                parts.append(count * block.cached_values * value_bytes * kept)
        needed = total(parts)
        return np.ceil(needed).astype(np.int64) if isinstance(needed, np.ndarray) else math.ceil(needed)

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: {len(self.layers)} layers, {self.parameters:,} parameters>"
