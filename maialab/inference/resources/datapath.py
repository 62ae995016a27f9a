"""Which rate a product runs at, given the formats of its operands and the formats that a chip computes in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from maialab._support.arrays import Real
from maialab.formats import Format
from maialab.workloads.precision import arithmetic


class Datapath(NamedTuple):
    """How one product is computed.

    Attributes:
        peak: Operations per second.
        bits: Width of the wider operand.
        depth: Terms of each sum that the tensor unit takes at once.
        widens: Whether the stored operand must first be made that wide.
    """

    peak: Real
    bits: float
    depth: Real
    widens: bool


def datapath(stored: Format, inputs: Format, values: Mapping[str, Any]) -> Datapath:
    """The datapath for stored weights or cache by activations. The wider operand sets the rate."""
    wider, widens = arithmetic(stored, inputs, values["compute.formats"])
    # Without a tensor rate for the format, as for FP32, the vector units do the work.
    peak = values.get(f"compute.peak.{wider.datapath}", values["compute.vector"])
    depth = values["tensor.depth"]
    if f"tile.speed.{wider.datapath}" in values:
        # A tile multiplies narrow numbers faster by taking more terms of each sum at once: a power of two more.
        more = np.exp2(np.rint(np.log2(values[f"tile.speed.{wider.datapath}"])))
        depth = depth * (more if isinstance(more, np.ndarray) else float(more))
    return Datapath(peak, wider.element_bits, depth, widens)
