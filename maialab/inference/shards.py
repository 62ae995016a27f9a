"""A shard is the fullest chip's part of one block: what it stores, computes and sends.

This module has what all shards share, and the simple ones. Attention is in `mixers`, and experts in `experts`.
"""

from maialab.arrays import Real, round_up, share, times, where
from maialab.inference.matmuls import Matmuls
from maialab.inference.precision import ACTIVATION_BYTES
from maialab.inference.work import Load, Setting, Transfer, Work, transfers
from maialab.workloads.blocks import Block, Embedding, FeedForward, Head

# Vector operations per value: add to the residual stream, square, sum, and scale twice.
NORM_OPS = 5.0
# Negate, exponential, add, reciprocal and two products, with the exponential costing three.
ACTIVATION_OPS = 8.0


class Shard:
    """A block's matrices cut over `chips` chips, whose partial results are summed by an all-reduce."""

    def __init__(self, setting: Setting, block: Block, chips: Real) -> None:
        self.setting = setting
        self.matmuls = Matmuls(setting, block, block.matrices, chips)
        vectors = setting.model.vector_bytes(block, block.vectors, setting.precision.weights)
        self.weight_bytes = self.matmuls.weight_bytes + vectors
        self.token_bytes = block.hidden * ACTIVATION_BYTES
        self.reduce = setting.network.cost("all-reduce", chips)

    def cache_bytes(self, context: Real) -> Real:
        """Bytes of cache or state that the chip keeps for one request."""
        return 0.0

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        """What the chip computes and sends for one microbatch, whatever its context."""
        raise NotImplementedError

    def attend(self, load: Load) -> list[Work]:
        """The rest of its work: the part that depends on the context."""
        return []

    def summed(self, load: Load) -> list[Transfer]:
        """The all-reduce of the block's output."""
        return transfers(self.reduce, load.tokens * self.token_bytes, load)

    def elementwise(self, load: Load, *, kernels: int, inner: Real, ops: Real = 0.0, kv_bytes: Real = 0.0) -> Work:
        """The norm and the other small kernels around a block. Every chip runs the norm on whole vectors.

        `inner` counts a token's values between the block's products, on this chip. They are taken to meet half
        as many small kernels as the residual stream does. A block is half of a layer.
        """
        passes = self.setting.software.activation_passes / 2
        return Work(
            "elementwise",
            units=load.tokens,
            kv_bytes=kv_bytes,
            activation_bytes=times(passes, self.token_bytes + inner * (ACTIVATION_BYTES / 2)),
            vector_ops=NORM_OPS * self.setting.model.hidden + ops,
            kernels=kernels,
            fill=load.fill,
        )


class FeedForwardShard(Shard):
    """A dense feed-forward network, cut along its width."""

    def __init__(self, setting: Setting, block: FeedForward) -> None:
        super().__init__(setting, block, setting.layout.request_chips)
        self._width = share(block.width, setting.layout.request_chips)

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        works = self.matmuls.works("ffn", load, load.tokens, load.rows)
        small = self.elementwise(load, kernels=2, inner=self._width, ops=ACTIVATION_OPS * self._width)
        return [*works, small], self.summed(load)


class EmbeddingShard(Shard):
    """The embedding table, cut along the vocabulary. A step reads one row per token."""

    def __init__(self, setting: Setting, block: Embedding) -> None:
        super().__init__(setting, block, setting.layout.request_chips)
        self._row_bytes = self.matmuls.weight_bytes / block.vocabulary

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        rows = Work("embedding", load.tokens, weight_bytes=self._row_bytes, kernels=1, busy=load.fill)
        return [rows], self.summed(load)


class HeadShard(Shard):
    """The output head, cut along the vocabulary. Of a prompt, it scores only the last token."""

    def __init__(self, setting: Setting, block: Head) -> None:
        super().__init__(setting, block, setting.layout.request_chips)
        if block.tied:
            # Only a last stage that is not also the first needs its own copy of the table.
            self.weight_bytes = self.weight_bytes - where(setting.layout.pp > 1, 0.0, self.matmuls.weight_bytes)
        self._gather = setting.network.cost("all-gather", setting.layout.request_chips)
        self._logit_bytes = block.vocabulary * ACTIVATION_BYTES

    def count(self, load: Load) -> tuple[list[Work], list[Transfer]]:
        scored = load.tokens if load.decoding else load.requests
        rows = load.rows if load.decoding else round_up(load.requests, self.setting.values["tensor.rows"])
        works = self.matmuls.works("head", load, scored, rows)
        return works, transfers(self._gather, scored * self._logit_bytes, load)
