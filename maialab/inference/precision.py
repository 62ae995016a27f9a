"""Which rate a product runs at, given the formats of its operands and the formats that a chip computes in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from maialab.arrays import Real
from maialab.formats import FORMATS, Format

# Between products, activations are kept and sent in BF16.
ACTIVATION_BYTES = 2.0


class Datapath(NamedTuple):
    """How one product is computed.

    Attributes:
        peak: Operations per second.
        bits: Width of the wider operand.
        depth: Terms of each sum that the tensor unit takes at once.
        widens: Whether the vector units must first widen the stored operand.
    """

    peak: Real
    bits: float
    depth: Real
    widens: bool


@dataclass(frozen=True)
class Precision:
    """The formats that a caller asked for. `None` leaves the choice to the checkpoint and the chip."""

    weights: Format | None
    activations: Format | None
    kv: Format

    def inputs(self, weights: Format, values: Mapping[str, Any]) -> Format:
        """The format in which activations meet weights of this format."""
        wanted = self.activations or (weights if weights.name in values["compute.formats"] else FORMATS["bf16"])
        return wanted if wanted.name in values["compute.formats"] else _fallback(wanted)


def _fallback(format: Format) -> Format:
    return FORMATS["fp32" if format.element_bits > 16 else "bf16"]


def datapath(stored: Format, inputs: Format, values: Mapping[str, Any]) -> Datapath:
    """The datapath for stored weights or cache by activations. The wider operand sets the rate."""
    operand = stored
    if stored.name not in values["compute.formats"]:
        operand = inputs if inputs.element_bits > stored.element_bits else _fallback(stored)
    wider = max(operand, inputs, key=lambda format: format.element_bits)
    # Narrow native formats mix freely. Anything else is first made as wide as the product.
    mixes = operand is stored and wider.element_bits <= 8
    widens = stored.element_bits < wider.element_bits and not mixes and not values["compute.converts_in_dma"]
    # Without a tensor rate for the format, as for FP32, the vector units do the work.
    peak = values.get(f"compute.peak.{wider.datapath}", values["compute.vector"])
    depth = values["tensor.depth"]
    if f"tile.speed.{wider.datapath}" in values:
        depth = depth * _nearest_power_of_two(values[f"tile.speed.{wider.datapath}"])
    return Datapath(peak, wider.element_bits, depth, widens)


def _nearest_power_of_two(speed: Real) -> Real:
    """A tile multiplies narrow numbers faster by taking more terms of each sum at once."""
    return np.exp2(np.rint(np.log2(speed)))
