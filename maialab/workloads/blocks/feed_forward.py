"""The dense feed-forward network."""

from dataclasses import dataclass
from functools import cached_property

from maialab._support.arrays import ceil_div
from maialab.workloads.blocks.block import Matrix, ModelBlock
from maialab.workloads.layout import Load, Sharding
from maialab.workloads.operators import ACTIVATION_OPS, Operator


def ffn_matrices(path: str, part: str, hidden: int, width: int, *, gated: bool, bias: bool) -> tuple[Matrix, ...]:
    """A feed-forward network's matrices: three if it is gated, two if it is plain."""
    up = Matrix(f"{path}.up_proj", part, hidden, width, "outputs", bias)
    gate = Matrix(f"{path}.gate_proj", part, hidden, width, "outputs", bias, fused=True)
    down = Matrix(f"{path}.down_proj", part, width, hidden, "inputs", bias)
    return (up, gate, down) if gated else (up, down)


@dataclass(frozen=True, kw_only=True)
class FeedForward(ModelBlock):
    """One network that every token passes through, cut along its width."""

    width: int
    gated: bool = True
    bias: bool = False

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        return ffn_matrices("mlp", "ffn", self.hidden, self.width, gated=self.gated, bias=self.bias)

    def operators(self, sharding: Sharding, load: Load) -> list[Operator]:
        width = ceil_div(self.width, sharding.layout.request_chips)
        return [
            self.elementwise(load, functions=2, inner=width, ops=ACTIVATION_OPS * width),
            *self.products("ffn", sharding, load, load.tokens),
            *self.all_reduce(sharding, load, load.tokens),
        ]

    def __str__(self) -> str:
        return f"{'gated' if self.gated else 'plain'} FFN of width {self.width:,}"
