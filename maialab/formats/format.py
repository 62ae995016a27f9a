"""A number format: what it costs to store, and the codec that makes its bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from maialab._support.errors import InputError
from maialab.formats.codecs import Codec


@dataclass(frozen=True)
class Format:
    """A way to store a tensor: narrow elements, and scales that blocks of them share.

    `Format.of` makes one from a codec. One made from sizes alone serves the decode core, but cannot quantize.

    Attributes:
        name: What users call it, and what a system's `compute.formats` lists.
        element_bits: Bits per value in the elements.
        datapath: The `compute.peak.*` rate of a chip that computes in this format.
        block: Elements along a row that share a scale; 0 if there are no block scales.
        scale_bits: Bits that each block adds.
        tensor_scale_bits: Bits that the whole tensor adds.
        block_rows: Rows that a block spans.
        candidate: Whether it stands in for one of Maia 300's undisclosed formats.

    >>> from maialab.formats import Microscaled, Minifloat
    >>> Format.of("mxfp5", Microscaled(Minifloat(2, 2), block=32), datapath="fp6").bits_per_value
    5.25
    """

    name: str
    element_bits: float
    datapath: str
    block: int = 0
    scale_bits: float = 0
    tensor_scale_bits: int = 0
    block_rows: int = 1
    codec: Codec | None = None
    candidate: bool = False

    def __post_init__(self) -> None:
        sizes = (self.block, self.scale_bits, self.tensor_scale_bits, self.block_rows - 1)
        if not self.element_bits > 0 or min(sizes) < 0 or (self.scale_bits and not self.block):
            raise InputError(f"Format {self.name!r} needs positive sizes, and a block if it has scale bits.")

    def __hash__(self) -> int:
        # Steps are cached by format, and hashing a whole codebook would take longer than a step.
        return hash((self.name, self.element_bits, self.block))

    @classmethod
    def of(cls, name: str, codec: Codec, datapath: str = "bf16", *, candidate: bool = False) -> "Format":
        """The format that a codec makes, with its sizes counted from what the codec stores.

        >>> from maialab.formats import Microscaled, Minifloat
        >>> Format.of("mxfp5", Microscaled(Minifloat(2, 2), block=16)).bits_per_value
        5.5
        """
        return cls(
            name,
            codec.element.bits / codec.element.group,
            datapath,
            codec.block,
            scale_bits=sum(field.bits * field.count for field in codec.fields.values()),
            tensor_scale_bits=32 if codec.tensor_range else 0,
            codec=codec,
            candidate=candidate,
        )

    @property
    def bits_per_value(self) -> float:
        """Bits per value with the block scales counted. A tensor's one scale is left out."""
        return self.element_bits + (self.scale_bits / (self.block * self.block_rows) if self.block else 0)

    def nbytes(self, shape: Sequence[int]) -> int:
        """Bytes in a tensor of this shape. Blocks run along the last axis and never across a row's end.

        >>> from maialab.formats import get_format
        >>> get_format("mxfp4").nbytes((4096, 4096))
        8912896
        """
        rows = math.prod(shape[:-1])
        length = shape[-1] if shape else 1
        blocks = math.ceil(rows / self.block_rows) * math.ceil(length / self.block) if self.block else 0
        bits = rows * length * self.element_bits
        if self.codec:
            unit = self.codec.unit
            element = self.codec.element
            bits = rows * math.ceil(length / unit) * unit // element.group * element.bits
        return math.ceil((bits + blocks * self.scale_bits + self.tensor_scale_bits) / 8)
