"""How a replica is cut over chips, and why a cut may be impossible."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from maialab.arrays import Mask, Real, floor, maximum, minimum, remainder
from maialab.workloads import Model
from maialab.workloads.blocks import Attention, LatentAttention, LinearAttention

DEGREES = ("tp", "pp", "ep", "attention_dp", "cp")

# A point that fails in several ways gets the first of them.
REASONS: Mapping[str, str] = {
    "": "it fits",
    "degrees": "ep, and attention_dp × cp, must each divide tp",
    "fabric": "the fabric cannot join tp × pp chips",
    "heads": "the attention heads do not divide over tp / (attention_dp × cp) chips",
    "experts": "there are more expert groups (ep) than the model has experts",
    "layers": "there are more pipeline stages (pp) than the model has layers",
    "memory": "weights, cache and activations exceed the fullest chip's HBM",
}
REASON_CODES = {reason: float(code) for code, reason in enumerate(REASONS)}


@dataclass(frozen=True)
class Layout:
    """The parallel degrees. A replica is `pp` stages of `tp` chips, and the other three divide a stage.

    Attributes:
        ep: Groups that whole experts are spread over.
        attention_dp: Groups that requests are spread over. Each holds all the weights but the routed experts.
        cp: Parts that a request's context is cut into.
    """

    tp: Real
    pp: Real
    ep: Real
    attention_dp: Real
    cp: Real

    @cached_property
    def chips(self) -> Real:
        """Chips in the replica."""
        return self.tp * self.pp

    @cached_property
    def request_chips(self) -> Real:
        """Chips of a stage that serve one request. Dense networks and the head are cut over them."""
        return self._per(self.attention_dp)

    @cached_property
    def head_chips(self) -> Real:
        """Chips that the attention heads are cut over."""
        return self._per(self.attention_dp * self.cp)

    @cached_property
    def expert_chips(self) -> Real:
        """Chips that one expert is cut over."""
        return self._per(self.ep)

    def _per(self, groups: Real) -> Real:
        # Kept whole and positive, so that the arithmetic is safe at points that `faults` rules out.
        return maximum(floor(self.tp / groups), 1.0)

    def faults(self, model: Model, expert_slots: int) -> dict[str, Mask]:
        """Where the model cannot be cut this way, by reason."""
        chips = self.head_chips
        heads: Mask = False
        for block in model.blocks:
            if isinstance(block, Attention | LatentAttention):
                heads = heads | (remainder(block.heads, chips) > 0)
            if isinstance(block, Attention):
                # KV heads are dealt out whole, or each is copied to a whole number of chips.
                heads = heads | (remainder(maximum(chips, block.kv_heads), minimum(chips, block.kv_heads)) > 0)
            if isinstance(block, LinearAttention):
                heads = heads | (remainder(block.value_heads, chips) > 0)
        return {
            "degrees": (chips * self.attention_dp * self.cp != self.tp) | (self.expert_chips * self.ep != self.tp),
            "heads": heads,
            "experts": self.ep > expert_slots if expert_slots else False,
            "layers": self.pp > len(model.layers),
        }


def describe(degrees: Mapping[str, int]) -> str:
    """The degrees above one, as text."""
    return ", ".join(f"{name} {degree}" for name, degree in degrees.items() if degree > 1) or "one chip"
